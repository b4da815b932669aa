"""The NIR format: ``model.nir``, checked by importing it again and running what comes of it."""

from pathlib import Path

import numpy as np

from eventsnn.checks import Array
from eventsnn.engine.simulation import simulate
from eventsnn.engine.state import State
from eventsnn.errors import FileError
from eventsnn.export.comparison import Runner
from eventsnn.interop.nir_export import Exporter, to_bytes
from eventsnn.interop.nir_file import places, read_graph
from eventsnn.interop.nir_import import Importer
from eventsnn.model import LIF, Network
from eventsnn.quantization.replay import Batch, Values, variables

FILE = "model.nir"


def render(network: Network) -> dict[str, bytes]:
    return {FILE: to_bytes(network)}


def runners(network: Network, folder: Path) -> list[Runner]:
    return [_Imported(network, folder / FILE)]


class _Imported(Runner):
    def __init__(self, network: Network, path: Path) -> None:
        self.path, self.dtype = path, network.dtype
        graph, written = read_graph(path), Exporter(network)
        importer = Importer(path, graph, graph.settings.get("dt", network.dt), {})
        self.read = importer.network()
        # For each population of the original: the one that stands for it, and where its neurons are there.
        self.twins: dict[str, tuple[str, Array]] = {}
        for name, order in written.order.items():
            twin = importer.names.get(written.aliases.get(name, name))
            if twin is None or self.read.populations[twin].size != order.size:
                raise FileError(f"{path} has no {name!r} of {order.size} neurons. Export the network again.")
            self.twins[name] = twin, places(order.size, importer.channels[twin])[np.argsort(order)]
        self.names = variables(network)
        self.inputs = {name: np.argsort(self.twins[name][1]) for name in network.inputs}
        # With no reset, one step from the same state shows how near its threshold each neuron came.
        self.spiking = {
            name: cells
            for name, cells in self.read.populations.items()
            if isinstance(cells, LIF) and cells.spiking
        }
        unreset = {
            name: one.replace(reset="none", v_drop=None, max_spikes=1) for name, one in self.spiking.items()
        }
        self.unreset = self.read.replace(populations=dict(self.read.populations) | unreset)

    def begin(self, batch: Batch) -> None:
        self.state: State | None = None

    def step(self, inputs: Values) -> Values:
        fed = {self.twins[name][0]: inputs[name][:, None, order] for name, order in self.inputs.items()}
        run, bare = (
            simulate(one, fed or None, steps=1, state=self.state, record=names, dtype=self.dtype, threads=1)
            for one, names in (
                (self.read, variables(self.read)),
                (self.unreset, [f"{n}.v" for n in self.spiking]),
            )
        )
        self.state = run.state
        found = fed | {name: spikes.to_dense() for name, spikes in run.spikes.items()} | dict(run.traces)
        found |= {
            f"{n}.margin": bare.traces[f"{n}.v"] - cells.v_threshold for n, cells in self.spiking.items()
        }
        values = dict(inputs)
        for name in (*self.names, *(f"{name}.margin" for name in self.twins)):
            owner, dot, variable = name.partition(".")
            twin, where = self.twins[owner]
            if (key := twin + dot + variable) in found:
                values[name] = found[key].reshape(-1, where.size)[:, where]
        return values
