"""How wide and how high each population's surrogate derivative is."""

from collections.abc import Iterable

from eventsnn.engine.schedule import Stage
from eventsnn.model import Network
from eventsnn.model.gain import voltage_span
from eventsnn.training.settings import STEEPNESS, Settings

# The tails carry a gradient round a cycle through neurons that are far from firing. With an area of 1 it grows at
# every turn as soon as the recurrent weights have learned anything, even while the network itself is stable.
_NARROWER_ON_A_CYCLE = 3


def surrogate_shapes(
    network: Network, stages: Iterable[Stage], settings: Settings
) -> dict[str, dict[str, float]]:
    """For each population, the ``steepness`` and ``height`` of ``height * surrogate(steepness * distance)``."""
    shapes = {}
    for stage in stages:
        narrows = stage.cyclic and settings.normalize and settings.steepness is None
        for name in stage.populations:
            span = voltage_span(network.populations[name]) if settings.normalize else 1
            height = (settings.steepness or STEEPNESS[settings.surrogate]) / span
            shapes[name] = {"steepness": height * (_NARROWER_ON_A_CYCLE if narrows else 1), "height": height}
    return shapes
