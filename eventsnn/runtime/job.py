"""A checked call of `simulate`, as a device receives it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from eventsnn.checks import Array
from eventsnn.model import Network, Spikes
from eventsnn.ops.encoders.sources import Source
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.recording import Probe, Trace
from eventsnn.runtime.state import State


@dataclass(frozen=True)
class SimulationJob:
    """The device fills the arrays of `traces`, `counts` and `finals`, and the last four dictionaries.

    `variables` and `past_events` are the checked parts of the `state` to start from. `leading` is the shape of a
    recording, less its neurons.
    """

    network: Network
    lowered: LoweredNetwork
    feeds: Mapping[str, Source]
    lengths: Array
    leading: tuple[int, ...]
    seed: int
    state: State | None
    variables: Mapping[str, Array] | None
    past_events: Mapping[str, Source]
    probes: list[Probe]
    traces: Mapping[str, Trace]
    counts: Mapping[str, Array]
    finals: Mapping[tuple[str, str], Array]
    spikes: dict[str, Spikes] = field(default_factory=dict)
    in_flight: dict[str, Spikes] = field(default_factory=dict)
    deferred: dict[str, Array] = field(default_factory=dict)
    synapses: dict[str, Array] = field(default_factory=dict)

    @property
    def samples(self) -> int:
        return len(self.lengths)

    @property
    def steps(self) -> int:
        return self.leading[-1]

    @property
    def origin(self) -> int:
        return self.state.step if self.state else 0
