"""Targets as data: a chip's arithmetic, latency and limits, built in or from a user's TOML file."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from eventsnn.checks import INT32_MAX, one_of, whole_number
from eventsnn.data.toml import read_toml
from eventsnn.errors import Error, FileError, SettingError, UnsupportedError
from eventsnn.model import Arithmetic
from eventsnn.model.arithmetic import RULES, WIDEST
from eventsnn.quantization.features import FEATURES

VERSION = 1
MAX_FILE_BYTES = 2**16
SCALES = ("neuron", "layer")
_WIDTHS = WIDEST | {"sum_bits": 32}
_STEPS = ("latency", "input_latency", "max_delay", "padding")
_LATER_KEYS = ("strides", "padding", "input_side", "map_side", "pooling")


@dataclass(frozen=True, kw_only=True)
class Target:
    """What a device computes and holds: its arithmetic, its latency, the features it lacks, and its sizes.

    The fields are the keys of a target's TOML file, and docs/targets.md explains each. A limit of ``None`` is none.
    """

    name: str
    title: str = ""
    checked_by: str = ""

    rule: str = "generic"  # "none" for a device that is only checked for fit
    weight_bits: int = 16
    state_bits: int | None = None
    decay_bits: int | None = None
    sum_bits: int = 32
    rounding: str = "zero"
    scales: str = "neuron"

    latency: int = 0
    input_latency: int = 0
    max_delay: int | None = None

    lacks: Sequence[str] = ()
    max_input: int | None = None
    max_spikes: int | None = None
    output_spikes: int | None = None
    receptors: int | None = None
    output_receptors: int | None = None

    inputs: int | None = None
    hidden: int | None = None
    outputs: int | None = None
    neurons: int | None = None
    fan_in: int | None = None
    fan_out: int | None = None
    hidden_synapses: int | None = None
    input_reach: int | None = None
    output_reach: int | None = None
    memory_bytes: int | None = None
    cores: int | None = None
    core_neurons: int | None = None
    core_bytes: int | None = None
    kernel: int | None = None
    strides: Sequence[int] = ()
    padding: int | None = None
    input_side: int | None = None
    map_side: int | None = None
    pooling: Sequence[int] = ()
    channels: int | None = None
    destinations: int | None = None
    kernel_memories: Sequence[int] = ()
    neuron_memories: Sequence[int] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            key, value = field.name, getattr(self, field.name)
            what = f"Target {key}"
            if isinstance(field.default, tuple):
                if not isinstance(value, list | tuple):
                    raise SettingError(f"{what} is {value!r}. Give a list.")
                object.__setattr__(self, key, tuple(value))
            elif field.type is str:
                if not isinstance(value, str):
                    raise SettingError(f"{what} is {value!r}. Give text, in quotes.")
            elif value is not None or field.default is not None:
                low = 2 if key in _WIDTHS else 0 if key in _STEPS else 1
                whole_number(
                    what, value, low, _WIDTHS.get(key, 10**4 if key in _STEPS else 2**62), SettingError
                )
        one_of("Target rule", self.rule, (*RULES, "none"), SettingError)
        one_of("Target scales", self.scales, SCALES, SettingError)
        for feature in self.lacks:
            one_of("A feature in Target lacks", feature, FEATURES, SettingError)
        for key in ("strides", "pooling", "kernel_memories", "neuron_memories"):
            for size in getattr(self, key):
                whole_number(f"A size in Target {key}", size, 1, error=SettingError)
        if len(self.kernel_memories) != len(self.neuron_memories):
            raise SettingError(
                "Target kernel_memories and neuron_memories need one entry each for every core."
            )
        if self.rule in ("loihi", "xylo") and None in (self.state_bits, self.decay_bits):
            raise SettingError(
                f"Target rule={self.rule!r} needs state_bits and decay_bits. Use a chip as base."
            )
        self.arithmetic(2, 24, 16)
        if self.kernel_memories and not self.pooling:
            object.__setattr__(self, "pooling", (1, 2, 4))

    @property
    def stored(self) -> dict[str, Any]:
        """The keys for a digest. Those that came after version 1 stay out while unset, so that earlier digests hold."""
        return {
            key: value
            for key, value in vars(self).items()
            if key not in _LATER_KEYS or value not in (None, ())
        }

    def choose(self, bits: int | None, scales: str | None) -> tuple[int, bool]:
        """Return the width of a weight and whether a layer has one scale, for a target that is quantised here."""
        if self.rule == "none":
            raise UnsupportedError(
                f"{self.name} is quantised by its maker's tools. Export the float network with the format 'nir'."
            )
        allowed = SCALES[SCALES.index(self.scales) :]
        scales = one_of(
            f"For {self.name}, scales", self.scales if scales is None else scales, allowed, SettingError
        )
        return self.width(bits), scales == "layer"

    def width(self, bits: int | None) -> int:
        return whole_number("bits", min(8, self.weight_bits) if bits is None else bits, 2, 16, SettingError)

    def arithmetic(self, bits: int, state_bits: int, decay_bits: int) -> Arithmetic:
        """The target's own widths go before those given."""
        return Arithmetic(
            self.name,
            bits,
            self.state_bits or state_bits,
            self.decay_bits or decay_bits,
            self.rounding,
            "generic" if self.rule == "none" else self.rule,
            min(self.max_input or INT32_MAX, INT32_MAX),
        )


TargetLike = str | os.PathLike[str] | Target
TARGETS: dict[str, Target] = {}


def _described(table: dict[str, Any], **defaults: Any) -> Target:
    table = dict(table)
    base = vars(TARGETS[one_of("base", table.pop("base"), TARGETS, SettingError)]) if "base" in table else {}
    for key in table:
        one_of("A key", key, ["base", "version", *(field.name for field in fields(Target))], SettingError)
    return Target(**base | defaults | table)


for _name, _table in tomllib.loads(Path(__file__).with_name("targets.toml").read_text("utf-8")).items():
    TARGETS[_name] = _described(_table, name=_name)


def load_target(target: TargetLike) -> Target:
    """Return a built-in target by its name, or the one that a TOML file describes."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str | os.PathLike) or Path(target).suffix.lower() != ".toml":
        name = target.lower() if isinstance(target, str) else target
        return TARGETS[one_of("The target, unless it is a .toml file,", name, TARGETS, SettingError)]
    table = read_toml(Path(target), "a target's description", MAX_FILE_BYTES)
    if (version := table.pop("version", VERSION)) != VERSION:
        raise FileError(
            f"{target} has version {version!r}, and this eventsnn reads {VERSION}. "
            + ("Upgrade eventsnn." if isinstance(version, int) else f"Write version = {VERSION}.")
        )
    if "name" not in table or table["name"] in list(TARGETS):
        raise SettingError(f'{target} needs a name that no built-in target has, as in name = "my-chip".')
    try:
        return _described(table, title="", checked_by="")
    except Error as error:
        raise SettingError(f"{target}: {error}") from error
