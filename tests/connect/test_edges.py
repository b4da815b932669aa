import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import eventsnn as es
from eventsnn import connect

EXPECTED = [[0, 0.5, 0], [0, 0, -1.25], [2, 0, 0]]


def test_edges_come_in_any_order_and_repeats_stay_apart():
    ends = [2, 0, 1, 0], [0, 1, 2, 1]
    built = connect.from_edges(ends, weight=[2, 0.25, -1.25, 0.25], delay=[3, 4, 2, 1])
    assert_array_equal(built.weights.toarray(), EXPECTED)
    assert_array_equal(built.delay.data, [4, 1, 2, 3])
    assert_array_equal(connect.from_edges(ends, weight=3, shape=(3, 9)).weights.data, [3, 3, 3, 3])
    assert (
        connect.from_edges(([], []), shape=(2, 3), weight=[], delay=[]).projection("a", "b").values.size == 0
    )


def test_a_table_may_name_its_neurons():
    table = pd.DataFrame({"Post": ["a", "b", "c"], "Pre": ["c", "a", "b"], "Weight": [2, 0.5, -1.25]})
    built = connect.from_edges(table)
    assert built.names == ("a", "b", "c")
    assert_array_equal(built.weights.toarray(), EXPECTED)
    assert_array_equal(connect.from_edges(table, names="dcba").weights.toarray()[:0:-1, :0:-1], EXPECTED)


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight\n0,1,0.5\n1,2,-1.25\n2,0,2\n",
        "\ufeffMy wiring\r\n\r\nTARGET;SOURCE;Weight\r\n1;0;0,5\r\n;;\r\n2;1;-1,25\r\n0;2;2\r\n",
        "0 1 0.5\n1 2 -1.25\n2 0 2\n",
        "# saved by NetworkX\na b 0.5\nb c -1.25\nc a 2\n",
        "pre\tpost\tweight\na\tb\t0.5\nb\tc\t-1.25\nc\ta\t2",
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "edges.csv").write_bytes(text.encode())
    assert_array_equal(connect.from_edges(tmp_path / "edges.csv").weights.toarray(), EXPECTED)


def test_a_header_above_names_is_no_edge_and_long_identifiers_stay_apart(tmp_path):
    path, first = tmp_path / "edges.csv", 720575940600000001
    path.write_text("from,to\na,b\n")
    assert connect.from_edges(path).names == ("a", "b")
    path.write_text(f"pre,post\n{first},{first + 1}\n")
    assert_array_equal(connect.from_edges(path, names=[first, first + 1]).weights.toarray(), [[0, 1], [0, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pre,post,weight\n0,1,1\n1,2,\n", "line 3"),
        ("pre,post,weight\na,b,1\n,c,1\n", "line 3"),
        ("pre,post\n0,1\n1,2\n2,3\n3,l\n", "line 5 has 'l'"),
        ("pre,post,count\n0,1,4\n", "weight='count'"),
        ("pre,post,weight,delay (s)\n0,1,4,2\n", r"delay \(s\)"),
        ("one,other,weight\n0,1,4\n", "source= and target="),
        ("pre,post\nAVAL,AVM\nAVM,aval\n", "both 'AVAL' and 'aval'"),
        ("pre,post\n0,-1\n", "target.* is -1"),
        ("pre,post\n0,720575940600000001\n", "names="),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "edges.csv").write_text(text)
    with pytest.raises(es.Error, match=message):
        connect.from_edges(tmp_path / "edges.csv")


def test_the_connectome_of_c_elegans_keeps_every_synapse(data_folder):
    path = data_folder / "connectome" / "celegans.csv"
    built, table = connect.from_edges(path, weight="synapses"), pd.read_csv(path, sep="\t")
    assert built.weights.sum() == table["synapses"].sum()
    assert built.weights[built.names.index("ADAL"), built.names.index("AIBR")] == 2


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_a_graph_gives_its_adjacency_matrix(kind):
    graph = kind()
    graph.add_node("alone")
    graph.add_weighted_edges_from([(5, (1, 2), 2.0), (5, (1, 2), 3.0), (5, 5, 7.0), ("b", 5, -1.0)])
    built = connect.from_networkx(graph)
    assert built.names == tuple(graph)
    assert built.weights.nnz == graph.to_directed().number_of_edges()
    assert_array_equal(built.weights.toarray(), nx.to_numpy_array(graph))
    graph.add_edge("b", "alone")
    with pytest.raises(es.ModelError, match="has no 'weight'"):
        connect.from_networkx(graph)


def test_a_network_goes_to_networkx_and_back():
    loop = connect.random(6, 6, 0.5, seed=0, weight=-1, delay=lambda i, j, rng: 1 + i + j)
    pool = es.Conv.pool((2, 2, 6))
    network = es.Network(
        {"in": es.Input(24), "cells": es.LIF(6)},
        [
            es.Projection("in", "cells", pool),
            loop.projection("cells", "cells"),
            es.Projection("in", "cells", np.eye(24, 6)),
        ],
    )
    coarse = es.to_networkx(network)
    assert coarse.nodes["cells"] == {"kind": "LIF", "size": 6}
    assert [edge["synapses"] for edge in coarse["in"]["cells"].values()] == [24, 6]

    back = connect.from_networkx(es.to_networkx(network, "neurons"))
    assert back.names[24] == ("cells", 0)
    assert_array_equal(back.weights[:24, 24:].toarray(), pool.to_sparse().toarray() + np.eye(24, 6))
    assert_array_equal(back.weights[24:, 24:].toarray(), loop.weights.toarray())
    assert_array_equal(back.delay[24:, 24:].toarray(), loop.delay.toarray())


@pytest.mark.parametrize("size", [7, 2**30])
def test_many_repeated_edges_keep_their_order(size):
    random = np.random.default_rng(0)
    i, j, weights = random.integers(9, size=300), size - 1 - random.integers(7, size=300), random.random(300)
    built = connect.from_edges((i, j), shape=(9, size), weight=weights).weights.tocoo()
    order = np.lexsort((j, i))
    assert_array_equal([*built.coords, built.data], [i[order], j[order], weights[order]])


def test_repeats_go_from_a_sparse_matrix_to_networkx_and_back():
    matrix = sparse.coo_array(([3, 0, -1, 2, 1], ([1, 1, 0, 0, 0], [0, 1, 1, 1, 1])))
    built = connect.from_matrix(matrix, delay=[3, 1, 2, 4])
    graph = es.to_networkx(es.Network({"a": es.LIF(2)}, [built.projection("a", "a")]), "neurons")

    assert list(graph["a", 0]["a", 1]) == [0, (0, 1), (0, 2)]
    for one in (built, connect.from_networkx(graph)):
        assert_array_equal([one.weights.data, one.delay.data], [[-1, 2, 1, 3], [3, 1, 2, 4]])
        assert one.weights.max(axis=1).toarray().tolist() == [2, 3]


def test_an_identifier_is_not_taken_for_an_index():
    with pytest.raises(es.ModelError, match="looks like a label"):
        connect.from_edges(([0, 1], [1, 10**9]))


@pytest.mark.parametrize("text", ["0, 1, 5\n1, 2, 6\n2, 0, 7\n", "0e0,1,5\n1E+00,2,6\n2.000,0,7\n"])
def test_padded_commas_and_other_spellings_of_an_index_change_no_edge(tmp_path, text):
    (path := tmp_path / "edges.csv").write_text(text)
    assert_array_equal(connect.from_edges(path).weights.toarray(), [[0, 5, 0], [0, 0, 6], [7, 0, 0]])


def test_a_file_that_lost_its_line_ends_is_no_edge_list(tmp_path):
    (path := tmp_path / "edges.csv").write_text("a,b,c" * 600)
    with pytest.raises(es.DataError, match="1,201 columns"):
        connect.from_edges(path)
