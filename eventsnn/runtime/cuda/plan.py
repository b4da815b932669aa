"""A network made ready to run on the GPU, or refused."""

from typing import Any

import numpy as np

from eventsnn.errors import UnsupportedError
from eventsnn.model import Network
from eventsnn.model.network import refuse_plasticity
from eventsnn.model.timing import delay_steps
from eventsnn.ops.cuda.buffers import width_of
from eventsnn.ops.cuda.synapses import CudaSynapses
from eventsnn.ops.dense.cuda import CudaDense
from eventsnn.ops.sparse.cuda import CudaSparse
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.schedule import stages


def uncovered(what: str) -> UnsupportedError:
    return UnsupportedError(f"The GPU does not cover {what}. Use device='cpu'.")


class CudaPlan(LoweredNetwork):
    """The weights of all `synapses` lie in one flat array of `size` elements."""

    def __init__(self, network: Network, dtype: np.dtype[Any]) -> None:
        refuse_plasticity(network, "the GPU")
        super().__init__(network, dtype)
        self.network, self.stages = network, stages(network)
        self._refuse_uncovered()
        self.synapses: list[CudaSynapses] = []
        self.size = 0
        for projection in self.projections:
            delays = delay_steps(projection.delays, self.dt)
            layout = CudaDense if CudaDense.suits(projection, delays) else CudaSparse
            self.synapses.append(layout(projection, delays, self.size))
            self.size += self.synapses[-1].size

    def _refuse_uncovered(self) -> None:
        if self.arithmetic is not None and self.arithmetic.rule == "xylo":
            raise uncovered(f"currents that saturate after every source, as {self.arithmetic.target}'s do")
        for background in self.network.background:
            raise uncovered(f"background input ({background.label})")
        for name in (name for name, cell in self.cells.items() if cell.model.softmax):
            raise uncovered(f"the softmax of {name!r}")
        for name in (name for stage in self.stages for name in stage.split_updates):
            raise uncovered(f"a cycle without delay, as through the jumps of {name!r}")
        if self.output not in self.cells:
            raise uncovered(f"an Input as the output ({self.output!r})")

    @property
    def step_elements(self) -> int:
        """An upper bound on the array elements that one step of one sample needs."""
        rows = {name: len(cell.model.state + cell.model.inputs) for name, cell in self.cells.items()}
        return sum(width_of(one.size) * (3 + 2 * rows.get(name, 0)) for name, one in self.populations.items())
