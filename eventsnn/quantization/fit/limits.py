"""Whether a network fits a target: every limit beside what the network needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from eventsnn.errors import SettingError, UnsupportedError
from eventsnn.interop.nir_plan import NodePlan, is_pooling, refuse_what_nir_lacks
from eventsnn.model import Conv, Network
from eventsnn.model.network import refuse_plasticity, require_network
from eventsnn.model.weights import longest_delay
from eventsnn.quantization import importers, latency
from eventsnn.quantization.calibration import obstacles_to_integers
from eventsnn.quantization.features import FEATURES, OF_NEURONS, is_unknown_model, uses
from eventsnn.quantization.fit import demands
from eventsnn.quantization.targets import Target, TargetLike, load_target


def columns(rows: list[list[str]]) -> list[str]:
    """Line cells up: the first of each row to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def bulleted(heading: str, items: Iterable[object]) -> str:
    """A list under its heading, or nothing if it is empty."""
    lines = "".join(f"\n- {item}" for item in items)
    return lines and heading + lines


@dataclass(frozen=True)
class Limit:
    """`remedy` is empty where the network keeps to the limit."""

    what: str
    needs: int | str
    allows: int | str
    remedy: str = ""

    def __str__(self) -> str:
        what, needs, allows = self.cells()
        if allows == "none" and needs.startswith("in "):
            return f"{what}, {needs}: the target has none. {self.remedy}"
        return f"{what}: needs {needs}, allows {allows}. {self.remedy}".rstrip()

    def cells(self) -> list[str]:
        return [
            self.what,
            *(f"{one:,}" if isinstance(one, int) else one for one in (self.needs, self.allows)),
        ]


@dataclass(frozen=True)
class TargetFit:
    """`latency` is the number of steps by which the target's output is late."""

    target: Target
    limits: tuple[Limit, ...]
    latency: int

    @property
    def failures(self) -> list[Limit]:
        return [limit for limit in self.limits if limit.remedy]

    @property
    def fits(self) -> bool:
        return not self.failures

    @property
    def refusal(self) -> str:
        """All the reasons at once, or nothing if the network fits."""
        return bulleted(f"The network does not fit {self.target.name}:", self.failures)

    @property
    def verdict(self) -> str:
        name = self.target.name + (f" ({self.target.title})" if self.target.title else "")
        if self.failures:
            return f"{name}: does not fit, for {len(self.failures)} reason{'s' * (len(self.failures) > 1)}."
        return f"{name}: fits{' its documented limits' * (self.target.rule == 'none')}."

    def require(self) -> None:
        if self.refusal:
            raise UnsupportedError(self.refusal)

    def summary(self) -> dict[str, Any]:
        return {
            "fits": self.fits,
            "checked_by": self.target.checked_by or None,
            "latency": self.latency,
            "limits": [asdict(limit) for limit in self.limits],
        }

    def __str__(self) -> str:
        target, rows = self.target, [["", "needs", "allows"], *(limit.cells() for limit in self.limits)]
        lines = [self.verdict]
        for line, remedy in zip(columns(rows), ["", *(limit.remedy for limit in self.limits)], strict=True):
            lines += [line + (remedy and f"  FAILS. {remedy}")] * bool(self.limits)
        if self.latency:
            lines.append(
                f"The output is {self.latency} step{'s' * (self.latency > 1)} later than in the float network."
            )
        if target.rule == "xylo":
            lines.append(
                f"Its hidden neurons fire in bursts, so train with max_spikes={target.max_spikes or 1}."
            )
        if target.rule == "none":
            lines.append(
                "It is reached through NIR. The limits are its documents' and its importer's; no emulator checked it."
            )
        elif target.checked_by:
            lines.append(f"Its arithmetic is tested against {target.checked_by}.")
        return "\n".join(lines)


def check_fit(network: Network, target: TargetLike, *, bits: int | None = None) -> TargetFit:
    """List a target's limits beside what the network needs, trained or not, float or integer.

    `bits` is the width of a weight: by default the network's own, or 8 if the target has that many.
    """
    require_network("check_fit", network, SettingError)
    refuse_plasticity(network, "check_fit")
    fit = check_limits(network, target, bits=bits)
    if network.arithmetic is not None or fit.target.rule == "none":
        return fit
    formless = (
        Limit("arithmetic", "floats", "integers", reason) for reason in obstacles_to_integers(network)
    )
    return replace(fit, limits=(*formless, *fit.limits))


def check_limits(network: Network, target: TargetLike, *, bits: int | None = None) -> TargetFit:
    """`check_fit` for a caller that has its own answer to a network without an integer form."""
    network, target = latency.with_merged_synapses(network), load_target(target)
    bits = target.width(network.arithmetic.weight_bits if network.arithmetic and bits is None else bits)
    late, plan = latency.lags(network, target), NodePlan(network)
    limits = [
        Limit(what, needs, allows, remedy if needs > allows else "")
        for what, allows, measure, remedy in demands.listed(plan, target, bits)
        if allows is not None
        for needs in [int(measure())]
    ]
    limits += [*_timing(network, target, late), *_features(plan, target)]
    if network.arithmetic is not None and target.rule not in ("generic", network.arithmetic.rule):
        remedy = "Start from the float network that this came from."
        limits.append(Limit("arithmetic", f"{network.arithmetic.target}'s", "its own", remedy))
    elif target.rule == "none" and (
        any(map(is_unknown_model, network.populations.values())) or not any(limit.remedy for limit in limits)
    ):
        try:
            refuse_what_nir_lacks(plan)
        except UnsupportedError as error:
            limits.append(Limit("a NIR file", "more", "what NIR holds", str(error)))
    return TargetFit(target, tuple(limits), late[network.output] if late else 0)


def _timing(network: Network, target: Target, late: dict[str, int] | None) -> Iterator[Limit]:
    if late is None:
        remedy = f"Give each projection on the cycle delay={target.latency * network.dt:g}."
        yield Limit("steps a projection on a cycle", "fewer", f"{target.latency} or more", remedy)
    elif network.arithmetic is not None and any(late.values()):
        yield Limit("latency in the delays", "none", "its own", "Quantise the float network for this target.")
    if target.max_delay is None:
        return
    late, longest = late or dict.fromkeys(network.populations, 0), 0
    for part in network.projections:
        steps = longest_delay(part, network.dt) + late[part.target] - late[part.source]
        longest = max(longest, steps - latency.least_delay(network, part, target))
    remedy = "Shorten the delays or raise dt." if target.max_delay else "Remove the delays."
    remedy += " A projection that skips a layer must wait for that layer too." * bool(target.latency)
    yield Limit(
        "steps of delay beyond the latency", longest, target.max_delay, remedy * (longest > target.max_delay)
    )


def _features(plan: NodePlan, target: Target) -> Iterator[Limit]:
    network, free = plan.network, importers.fused_pooling(plan, target.pooling)
    found = chain(
        uses(network) if target.lacks else (),
        importers.uses(plan) if importers.IMPORTER_FEATURES.keys() & target.lacks else (),
    )
    users: dict[str, dict[str, None]] = defaultdict(dict)
    for feature, name in found:
        if feature in target.lacks and not (name in free and feature in ("graded", "convolution")):
            users[_as_pooling(plan, target, feature, name) or feature][name] = None
    told = FEATURES | _pooling_features(target)
    for feature in dict.fromkeys([*target.lacks, *users]):
        (words, remedy), names = told[feature], list(map(repr, users[feature]))
        needs = ", ".join(names[:3] + ["..."] * (len(names) > 3))
        yield Limit(words, f"in {needs}" if names else "none", "none", remedy if names else "")


def _as_pooling(plan: NodePlan, target: Target, feature: str, name: str) -> str | None:
    """A pooling layer takes none of `feedforward`'s keywords, so it needs other remedies."""
    cells, weights = plan.network.populations[name], [part.weights for part in plan.incoming[name]]
    if len(weights) != 1 or not isinstance(weights[0], Conv) or not is_pooling(weights[0]):
        return None
    if np.all(cells.parameters.get("tau_mem") == plan.network.dt):
        return "pooling-neurons" if feature in OF_NEURONS or feature == "mixed-resets" else None
    return "other-pooling" if not cells.has_state and target.pooling and feature == "graded" else None


def _pooling_features(target: Target) -> dict[str, tuple[str, str]]:
    instead = "give that layer the activation 'linear', or " * bool(target.pooling)
    return {
        "pooling-neurons": (
            "pooling by neurons that leak and reset to 0",
            f"For a layer such as 'p2', {instead}put a convolution with a stride in its place, such as '16c2s2'.",
        ),
        "other-pooling": (
            "pooling that is no plain sum of spikes",
            f"Pool spiking neurons over squares with a side of {' or '.join(map(str, target.pooling))}, "
            "with no bias or overlap. After a mean, use reset='subtract'.",
        ),
    }
