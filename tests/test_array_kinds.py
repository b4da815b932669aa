"""Every public argument that is an array, in every kind of array that a user may bring.

A kind either gives the result of the clean array or is refused with an `es.Error`. The caller's array is neither
changed nor kept.
"""

import dataclasses
import inspect
import tempfile
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import sparse

import eventsnn as es
from eventsnn.model.populations import Group

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


def read_only_view(values):
    memory = bytearray(values.tobytes())
    return np.frombuffer(memoryview(memory).toreadonly(), values.dtype).reshape(values.shape), memory


def unaligned(values):
    memory = bytearray(b"\0" + values.tobytes())
    return np.frombuffer(memory, values.dtype, offset=1).reshape(values.shape), memory


def table(values):
    return {1: pd.Series, 2: pd.DataFrame}[values.ndim](values, index=range(len(values), 0, -1))


# Each returns the same values: alone, or with the memory that they lie in.
MUST_WORK = {
    "read-only": read_only_view,
    "unaligned": unaligned,
    "strided": lambda values: np.repeat(values, 2, axis=-1)[..., ::2],
    "reversed": lambda values: np.flip(np.flip(values).copy()),
    "Fortran": lambda values: np.array(values, order="F"),
    "big-endian": lambda values: values.astype(values.dtype.newbyteorder(">")),
    "nothing masked": lambda values: np.ma.masked_array(values, False, copy=True),
    "list": lambda values: values.tolist(),
    "table": lambda values: table(values) if values.ndim < 3 else None,
    "nullable table": lambda values: table(values).convert_dtypes() if values.ndim < 3 else None,
    "object": lambda values: values.astype(object),
}
DTYPES = (bool, "u1", "i1", "i4", "i8", "u8", "f2", "f4", "f8", "longdouble", complex)

RANDOM = np.random.default_rng(0)
FRAMES = RANDOM.integers(0, 2, (2, 6, 4)).astype(float)
SAMPLES = np.array([[1.0, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 1], [0, 1, 1, 1]])
LABELS, INDICES, PAIR = np.array([0, 1, 0, 1]), np.array([2, 0]), np.array([1, 0])
WEIGHTS, EACH = np.array([[1.0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]]), np.array([1.0, 1, 1])
PLACES = np.array([[0.0, 0], [100, 100], [127, 0]])  # their sums overflow 8 bits
EVENTS = np.array([(0, 1, 1, 0), (1500, 0, 1, 1)], [("t", "i8"), ("x", "i2"), ("y", "i2"), ("p", "i1")])

NET = es.feedforward([4, 3, 2], encoder=es.Poisson(steps=6), weight_range=(0.2, 1))
BARE, HIDDEN, DATA = NET.replace(encoder=None), list(NET.populations)[1], es.Dataset(SAMPLES, LABELS)


@cache
def run():
    return es.simulate(BARE, FRAMES, record=[HIDDEN, f"{HIDDEN}.v"])


@cache
def chip():
    return es.quantize(BARE, FRAMES)


@cache
def classifier():
    return es.SpikingClassifier(3, encoder=NET.encoder, epochs=1).fit(SAMPLES, LABELS)


def used(weights, **options):
    """What becomes of weights everywhere, since a projection keeps their dtype."""
    edge = es.Projection("in", "out", weights, **options)
    network = es.Network(
        {"in": es.Input(edge.weights.shape[0]), "out": es.LIF(edge.weights.shape[1])}, [edge]
    )
    with tempfile.TemporaryDirectory() as folder:
        stored = es.load(network.save(Path(folder) / "model.esnn"))
    frames = FRAMES[..., : edge.weights.shape[0]]
    return edge, es.simulate(stored, frames, dtype="float32").spikes, es.quantize(network, frames)


def streamed(method, given):
    stream = es.Stream(BARE)
    return getattr(stream, method)(given), stream


def exported(function, inputs):
    with tempfile.TemporaryDirectory() as folder:
        if function is es.export.verify:
            es.export.write(chip(), folder, FRAMES, formats="params")
        return function(chip(), folder, inputs, formats="params").summary()


def learnt(x, y=LABELS):
    return es.train(NET, es.Dataset(x, y), epochs=1).network


def drawn(function, *arguments, **options):
    return function(*arguments, **options, ax=Figure().subplots())


def spikes(**given):
    columns = {"sample": PAIR, "step": PAIR, "neuron": PAIR, "count": [1, 2], "lengths": None}
    return es.Spikes(**columns | given, shape=(2, 200, 300))


def state(variables):
    return es.simulate(
        BARE, FRAMES, state=run().state.replace(variables=run().state.variables | variables)
    ).counts


def keywords(function, clean, *arguments, names, **fixed):
    def call(name, given):
        return function(*arguments, **fixed | {name: given})

    return {name: (clean, partial(call, name)) for name in names.split()}


def wiring(function, *arguments, **fixed):
    return keywords(function, np.eye(3), *arguments, names="weight delay", seed=0, **fixed)


def of_samples(function, *arguments):
    return {"samples": (SAMPLES, lambda x: function(NET, x, *arguments))}


def of_neurons(function, *arguments):
    return {"neurons": (INDICES, lambda i: function(*arguments, run(), HIDDEN, neurons=i))}


LOW = {"v_threshold": 2, "reset": "subtract"}
connect, plot = es.connect, es.plot

# For each public name, and each of its arguments that is an array: the clean array, and a call with it.
TABLE = {
    "LIF": keywords(
        es.LIF, EACH, 3, **LOW,
        names="v_threshold v_reset v_drop v_min tau_mem tau_syn resistance v_rest v_init bias refractory "
        "adaptation tau_adapt",
    ),
    "Neurons": {
        "parameters": (EACH, lambda x: es.Neurons(3, "dv/dt = -v / tau", parameters={"tau": x})),
        "initial": (EACH, lambda x: es.Neurons(3, "dv/dt = -v", initial={"v": x})),
        "refractory": (EACH, lambda x: es.Neurons(3, "dv/dt = 1", threshold="v > 1", refractory=x)),
    },
    "Plasticity": {
        "parameters": (EACH, lambda x: es.Plasticity("dx/dt = -x / tau", parameters={"tau": x})),
        "initial": (EACH, lambda x: es.Plasticity("dx/dt = -x", initial={"x": x})),
    },
    "IntegerLIF": keywords(
        es.IntegerLIF, EACH.astype(int), 3, **LOW, v_decay=1,
        names="v_threshold v_reset v_drop v_min v_decay i_decay gain v_gain bias v_init refractory adaptation "
        "w_decay v_scale",
    ),
    "Rate": keywords(es.Rate, EACH, 3, names="bias"),
    "Projection": {
        "weights": (WEIGHTS, used),
        "negative weights": (np.where(WEIGHTS, 127.0, -128), used),
        "delay": (WEIGHTS, lambda delay: used(WEIGHTS, delay=delay)),
        "sparse delay": (WEIGHTS, lambda delay: es.Projection("a", "b", sparse.csr_array(WEIGHTS), delay=delay)),
        "bias": (EACH, lambda bias: used(WEIGHTS, bias=bias)),
    },
    "Conv": {"kernel": (WEIGHTS.reshape(2, 2, 1, 3), lambda kernel: es.Conv(kernel, (2, 2, 1)))},
    "Scaling": keywords(es.Scaling, EACH, names="offset scale", offset=0, scale=1),
    "Scaling.spanning": {"samples": (np.array([[-100.0, 0], [100, 1]]), es.Scaling.spanning)},
    "FilterBank": {
        "coefficients": (
            np.array(es.FilterBank(8000).coefficients), lambda given: es.FilterBank(8000, coefficients=given)
        ),
    },
    "feedforward": {"sizes": (np.array([4, 3, 2]), es.feedforward)},
    "Spikes": {
        **keywords(spikes, PAIR * 127, names="step neuron"),
        **keywords(spikes, PAIR, names="sample count"),
        **keywords(spikes, PAIR + 2, names="lengths"),
    },
    "Spikes.from_dense": {"counts": (FRAMES, es.Spikes.from_dense)},
    "Spikes.stack": {"samples": (FRAMES[0], lambda one: es.Spikes.stack([one, FRAMES[1]]))},
    "Spikes.take": {"samples": (PAIR, lambda chosen: spikes().take(chosen))},
    "Dataset": {"x": (SAMPLES, lambda x: es.Dataset(x, LABELS)), "y": (LABELS, partial(es.Dataset, SAMPLES))},
    "Dataset.take": {"indices": (INDICES, DATA.take)},
    "EventRecording": {"source": (EVENTS, partial(es.EventRecording, sensor=(2, 2)))},
    "Probe": {
        "neurons": (INDICES, lambda i: es.simulate(BARE, FRAMES, record=es.Probe(f"{HIDDEN}.v", i))),
        "weights": (PAIR, lambda w: es.simulate(BARE, FRAMES, record=es.Probe(f"{HIDDEN}.v", PAIR, weights=w))),
    },
    "Network.with_parameters": {
        "neurons": (PAIR, lambda i: BARE.with_parameters(HIDDEN, i, bias=1)),
        "values": (PAIR, lambda bias: BARE.with_parameters(HIDDEN, PAIR, bias=bias)),
    },
    "Network.with_projection": {"weights": (WEIGHTS, lambda w: BARE.with_projection(f"input->{HIDDEN}", weights=w))},
    "Network.with_silenced": {"neurons": (PAIR, partial(BARE.with_silenced, HIDDEN))},
    "Background": {"rate": (PAIR, lambda rate: es.Background(HIDDEN, rate, 1))},
    "State": {"variables": (WEIGHTS[:2], lambda v: state({f"{HIDDEN}.v": v}))},
    "simulate": {
        "inputs": (FRAMES, partial(es.simulate, BARE)),
        "one sample": (FRAMES[0], partial(es.simulate, BARE)),
        "integer": (FRAMES, lambda frames: es.simulate(chip(), frames)),
    },
    "vjp": {
        "inputs": (FRAMES, lambda frames: es.vjp(BARE, frames)[1](np.ones(run().output.shape))),
        "d_output": (FRAMES[..., : BARE.populations[BARE.output].size], lambda d: es.vjp(BARE, FRAMES)[1](d)),
    },
    "Stream.step": {"frame": (SAMPLES[0], partial(streamed, "step"))},
    "Stream.step_events": {"neurons": (INDICES, partial(streamed, "step_events"))},
    "Stream.run": {"inputs": (FRAMES[0], partial(streamed, "run"))},
    "encode": of_samples(es.encode),
    "predict": of_samples(es.predict),
    "scores": of_samples(es.scores) | {"sequences": (FRAMES, partial(es.scores, BARE))},
    "cost": of_samples(es.cost),
    "count_operations": of_samples(es.count_operations),
    "responses": of_samples(es.responses, HIDDEN),
    "evaluate": {"dataset": (SAMPLES, lambda x: es.evaluate(NET, es.Dataset(x, LABELS)))},
    "train": {"data": (SAMPLES, learnt), "labels": (LABELS, partial(learnt, SAMPLES))},
    "SpikingClassifier.fit": {
        "X": (SAMPLES, lambda x: es.SpikingClassifier(3, encoder=NET.encoder, epochs=1).fit(x, LABELS).network_),
        "y": (
            LABELS,
            lambda y: es.SpikingClassifier(3, encoder=NET.encoder, epochs=1).fit(SAMPLES, y).network_.projections,
        ),
    },
    "SpikingClassifier.predict": {"X": (SAMPLES, lambda x: classifier().predict(x))},
    "SpikingClassifier.predict_proba": {"X": (SAMPLES, lambda x: classifier().predict_proba(x))},
    "tradeoff": {"margins": (EACH, partial(es.tradeoff, NET, DATA))},
    "firing_rates": of_neurons(es.firing_rates),
    "interval_cv": of_neurons(es.interval_cv),
    "population_activity": of_neurons(es.population_activity),
    "to_neo": {"neurons": (INDICES, lambda i: list(map(np.array, es.to_neo(run(), neurons=i))))},
    "compare": {
        "run_b": (FRAMES[..., :3], lambda other: es.compare(run(), other, population=HIDDEN)),
        "inputs": (FRAMES, lambda given: es.compare(run(), FRAMES[..., :3], population=HIDDEN, inputs=given)),
    },
    "explain": {
        "inputs": (FRAMES[0], lambda given: es.explain(BARE, given, run().spikes[HIDDEN].take(0), population=HIDDEN)),
        "recording": (FRAMES[0, :, :3], partial(es.explain, BARE, FRAMES[0], population=HIDDEN)),
    },
    "margins": {"inputs": (FRAMES, partial(es.margins, BARE))},
    "quantize": {"data": (FRAMES, partial(es.quantize, BARE))},
    "robustness": {
        name: (clean, lambda given, name=name: es.robustness(NET, DATA, **{"bits": 4, "mismatch": (), name: given}))
        for name, clean in {"calibration": FRAMES, "bits": np.array([4]), "mismatch": np.array([0.5])}.items()
    },
    "validate": {"inputs": (FRAMES, lambda given: es.validate(chip(), given))},
    "to_brian2": {"inputs": (FRAMES[0], lambda given: es.to_brian2(BARE, given) and None)},
    "export.write": {"inputs": (FRAMES, partial(exported, es.export.write))},
    "export.verify": {"inputs": (FRAMES, partial(exported, es.export.verify))},
    "connect.random": wiring(connect.random, 3, 3, 0.9),
    "connect.fixed_in_degree": wiring(connect.fixed_in_degree, 3, 3, 2),
    "connect.fixed_out_degree": wiring(connect.fixed_out_degree, 3, 3, 2),
    "connect.fixed_total": wiring(connect.fixed_total, 3, 3, 7),
    "connect.one_to_one": wiring(connect.one_to_one, 3),
    "connect.from_networkx": keywords(connect.from_networkx, EACH, nx.cycle_graph(3), names="weight delay"),
    "connect.from_matrix": {
        # A table's index names its neurons, so only the values are given.
        "matrix": (np.eye(3) * 100, lambda m: connect.from_matrix(m.to_numpy() if hasattr(m, "columns") else m)),
        **keywords(connect.from_matrix, np.full(3, 100.0), np.eye(3), names="weight delay"),
    },
    "connect.from_edges": {
        "edges": (PAIR * 127, lambda sources: connect.from_edges((sources, PAIR * 100))),
        **keywords(connect.from_edges, np.full(3, 100.0), ([0, 0, 1], [1, 1, 0]), names="weight delay"),
    },
    "connect.distance": {
        **wiring(connect.distance, PLACES, PLACES, 130),
        **keywords(
            connect.distance, PLACES, names="sources targets", sources=PLACES, targets=PLACES, radius=130, seed=0
        ),
        **keywords(connect.distance, np.full(2, 120.0), PLACES, PLACES, 30, names="period", seed=0),
    },
    "plot.raster": of_neurons(drawn, plot.raster),
    "plot.rate": of_neurons(drawn, plot.rate),
    "plot.voltage": {"neurons": (INDICES, lambda i: drawn(plot.voltage, run(), neurons=i))},
    "plot.confusion": {"counts": (np.eye(2, dtype=int), partial(drawn, plot.confusion))},
    "plot.dendrogram": {"points": (PLACES, partial(drawn, plot.dendrogram))},
    "plot.image": {"sample": (SAMPLES, partial(drawn, plot.image))},
}  # fmt: skip

# Public names that take no array. What takes a Dataset sees only what that has checked.
WITHOUT_ARRAYS = """
    export.Runner.distance export.Runner.judge export.Runner.resume
    Arithmetic Camera Constant Delta Encoder EnergyModel ImageLayout Input Latency Network Poisson
    PopulationCode Range Schema Splits Target SpikingClassifier Stream Conv.pool Projection.shaped Comparison
    Cost Evaluation Explanation Fit Operations Run Sweep Tradeoff Validation check_fit from_brian2 load
    load_dataset read_heidelberg read_nmnist sweep to_networkx to_nir to_pandas connect.Synapses export.Check
    connect.Exponential connect.LogNormal connect.Normal connect.Uniform export.Export export.Format
    export.Format.render export.Format.runners
    export.Runner export.Runner.step export.Runner.wrong_ends plot.accuracy plot.circuit
    plot.error plot.gradients plot.hinton plot.loss plot.mapping plot.matrix plot.metrics plot.metrics_table
    plot.outputs plot.overlay plot.pareto plot.receptive_fields plot.tradeoff plot.weight_change plot.weights
"""
KEEPS = {"Dataset"}  # documented, because samples may fill the memory or be mapped from a file
# Here booleans choose, and so mean something else than 0 and 1.
MASKS = {"indices", "neurons", "Spikes.take"}
CLASS_LABELS = (
    "SpikingClassifier.fit",
    "y",
)  # as in scikit-learn, they may be text, and not numbers as objects
CASES = [(name, argument) for name, arguments in TABLE.items() for argument in arguments]


def contents(result):
    """Copy out all that a result holds, as a flat list of arrays and plain values."""
    if isinstance(result, Axes):
        texts = [text.get_text() for text in (*result.texts, *result.get_yticklabels())]
        result = (
            [line.get_xydata() for line in result.lines],
            [one.get_array() for one in result.images],
            texts,
        )
    elif isinstance(result, es.EventRecording):
        result = result.read()
    elif isinstance(result, es.Stream):
        result = result.state
    if dataclasses.is_dataclass(result):
        result = [getattr(result, field.name) for field in dataclasses.fields(result)]
    if isinstance(result, Mapping):
        result = list(result.items())
    if isinstance(result, list | tuple):
        return [value for part in result for value in contents(part)]
    if sparse.issparse(result):
        result = result.toarray()
    return [np.array(result, float) if isinstance(result, np.ndarray | np.number | float) else result]


def assert_same(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(theirs, np.ndarray):
            np.testing.assert_allclose(np.asarray(ours, float), theirs, rtol=1e-5, strict=True)
        else:
            assert ours == theirs


def kinds_of(clean, chooses):
    """Yield each kind's name, the array, and whether it may be refused."""
    if clean.dtype.names:
        for kind in list(MUST_WORK)[:7]:
            yield kind, MUST_WORK[kind](clean), False
        return
    for kind, make in MUST_WORK.items():
        if (given := make(clean)) is not None:
            yield kind, given, False
    for dtype in DTYPES[chooses:]:
        with np.errstate(all="ignore"):
            given = clean.astype(dtype)
        if (given == clean).all():
            whole = clean.dtype.kind == "i"
            yield dtype, given, given.dtype.kind in ("bfc" if whole else "c")


def check(call, given, expected, may_refuse, keeps):
    given, memory = given if isinstance(given, tuple) else (given, None)
    before = np.array(given)
    try:
        result = call(given)
    except es.Error:
        if may_refuse:
            return
        raise
    assert np.array_equal(np.array(given), before), "it was changed"
    if memory is not None and not keeps:
        memory[:] = b"\1" * len(memory)
    elif isinstance(given, np.ndarray) and not keeps:
        given[...] = 7
    assert_same(contents(result), expected)


@pytest.mark.parametrize(("name", "argument"), CASES)
def test_every_kind_of_array_gives_the_clean_result_or_is_refused(name, argument):
    clean, call = TABLE[name][argument]
    expected, faults = contents(call(clean.copy())), {}
    for kind, given, may_refuse in kinds_of(clean, bool({name, argument} & MASKS)):
        try:
            check(
                call,
                given,
                expected,
                may_refuse or ((name, argument), kind) == (CLASS_LABELS, "object"),
                name in KEEPS,
            )
        except Exception as error:
            faults[kind] = f"{type(error).__name__}: {' '.join(str(error).split()):.200}"
    assert not faults, "".join(f"\n{kind}: {fault}" for kind, fault in faults.items())


@pytest.mark.parametrize(("name", "argument"), CASES)
def test_masked_values_and_text_are_refused_and_empty_arrays_do_no_harm(name, argument):
    clean, call = TABLE[name][argument]
    masked = np.ma.masked_array(clean, np.arange(clean.size).reshape(clean.shape) == 0)
    with pytest.raises(es.Error, match="mask"):
        call(masked)
    if (name, argument) != CLASS_LABELS:
        with pytest.raises(es.Error):
            call(np.full(clean.shape, "x" if name != "connect.from_edges" else None))
    for axis in range(clean.ndim):
        try:
            call(clean.take([], axis))
        except es.Error as error:
            assert str(error)  # noqa: PT017


def public_callables():
    for prefix, module in {"": es, "connect.": connect, "export.": es.export, "plot.": plot}.items():
        for name in module.__all__:
            one = getattr(module, name)
            if callable(one) and not (inspect.isclass(one) and issubclass(one, Exception)):
                yield prefix + name, one


def test_every_public_name_is_in_the_table_or_takes_no_array():
    names = set()
    for name, one in public_callables():
        names.add(name)
        for key, method in inspect.getmembers(one, inspect.isroutine) if inspect.isclass(one) else ():
            # The methods of `Group` declare a neuron model to the package. Users do not call them.
            internal = (
                key.startswith("_") or key == "replace" or (issubclass(one, Group) and key in vars(Group))
            )
            own = not internal and method.__module__.startswith("eventsnn")
            if own and any("Any" in str(p.annotation) for p in inspect.signature(method).parameters.values()):
                names.add(f"{name}.{key}")
    assert names == {*TABLE, *WITHOUT_ARRAYS.split()}
