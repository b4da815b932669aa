"""The settings that a sweep tries."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from eventsnn.checks import real_number, whole_number
from eventsnn.errors import SettingError
from eventsnn.scenario.loading import parse_change

MAX_RUNS = 10_000
UNUSED_TABLES = ("validate", "export", "report")

_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"(log:)?\s*({_NUMBER})\s*\.\.\s*({_NUMBER})", re.IGNORECASE)


@dataclass(frozen=True)
class Range:
    """Values for a sweep to draw from, in place of a list.

    Parameters
    ----------
    low, high
        The ends, both included. If both are whole numbers, so are the draws.
    log
        Whether to draw evenly in the logarithm, as suits a learning rate. `low` must then be above 0.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        what = f"A {'logarithmic ' * self.log}range's"
        real_number(f"{what} low end", self.low, 0 if self.log else -math.inf, error=SettingError, above=True)
        real_number(f"{what} high end", self.high, self.low, error=SettingError, above=True)

    def at(self, share: float) -> float:
        """The value so far, from 0 to 1, along the range. Four digits make it easy to type again."""
        whole = isinstance(self.low, Integral) and isinstance(self.high, Integral)
        low, high = self.low, self.high + whole
        value = low * (high / low) ** share if self.log else low + share * (high - low)
        if whole:
            return int(min(math.floor(value), self.high))
        digits = 3 - math.floor(math.log10(min(high - low, value) if self.log else high - low))
        return float(min(max(round(value, digits), low), high))


def parse_values(texts: Sequence[str]) -> dict[str, Any]:
    """Read each ``key=a,b,c``, ``key=low..high`` or ``key=log:low..high``."""
    values: dict[str, Any] = {}
    for text in texts:
        key, listed = parse_change(text)[0], text.partition("=")[2].strip()
        if key in values:
            raise SettingError(f"--set gives {key} twice. Give all its values at once, as in {key}=a,b.")
        if found := _RANGE.fullmatch(listed):
            low, high = (int(end) if end.lstrip("+-").isdigit() else float(end) for end in found.group(2, 3))
            values[key] = Range(low, high, bool(found[1]))
            continue
        try:
            values[key] = tomllib.loads(f"values = [{listed}]")["values"]
        except (ValueError, RecursionError):
            values[key] = [parse_change(f"{key}={one}")[1] for one in listed.split(",") if one.strip()]
    return values


def checked_seeds(seeds: Any, first: int) -> list[int]:
    """A number of seeds counts up from the scenario's own."""
    if not isinstance(seeds, Sequence | np.ndarray):
        count = whole_number("The number of seeds", seeds, 1, MAX_RUNS, SettingError)
        return [(first + place) % 2**32 for place in range(count)]
    whole_number("The number of seeds", len(seeds), 1, MAX_RUNS, SettingError)
    return list(dict.fromkeys(whole_number("A seed", seed, 0, 2**32 - 1, SettingError) for seed in seeds))


def alternatives(values: Mapping[str, Any]) -> dict[str, Range | list[Any]]:
    """Each key's range, or its distinct values as TOML would give them."""
    if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
        raise SettingError(f"The values are {values!r}. Give them by key, as in {{'quantize.bits': [4, 8]}}.")
    found: dict[str, Range | list[Any]] = {}
    for key, given in values.items():
        if isinstance(given, Range):
            found[key] = given
        else:
            listed = given if isinstance(given, list | tuple | range | np.ndarray) else [given]
            whole_number(f"The number of values of {key}", len(listed), 1, MAX_RUNS, SettingError)
            found[key] = _distinct(listed)
        if varies(found[key]) and key == "seed":
            raise SettingError("seed has several values. Repeat every setting with --seeds N, or seeds=.")
        if varies(found[key]) and key.partition(".")[0] in UNUSED_TABLES:
            raise SettingError(
                f"{key} has several values, but a sweep only trains, quantises and evaluates. Leave it out."
            )
    return found


def varies(values: Range | list[Any]) -> bool:
    return isinstance(values, Range) or len(values) > 1


def settings(
    space: Mapping[str, Range | list[Any]], samples: int | None, repeats: int, seed: int
) -> list[dict[str, Any]]:
    """Every combination of the lists, for each of `samples` draws from the ranges."""
    ranges = {key: one for key, one in space.items() if isinstance(one, Range)}
    lists = {key: one for key, one in space.items() if not isinstance(one, Range)}
    if ranges and samples is None:
        raise SettingError(
            f"{next(iter(ranges))} is a range. Say how often to draw from it, with --samples N."
        )
    if samples is not None and not ranges:
        raise SettingError("--samples draws from ranges, and there is none. Give one, as in key=0.1..0.5.")
    draws = 1 if samples is None else whole_number("samples", samples, 1, error=SettingError)
    if (runs := draws * repeats * math.prod(map(len, lists.values()))) > MAX_RUNS:
        raise SettingError(
            f"The sweep has {runs:,} runs, and at most {MAX_RUNS:,} are allowed. "
            "Give fewer values or seeds, or draw --samples from ranges."
        )
    # A stream for each key, so that more samples, or another key, keep the earlier draws.
    shares = {key: np.random.default_rng([seed, *key.encode()]).random(draws) for key in ranges}
    found = []
    for draw, chosen in itertools.product(range(draws), itertools.product(*lists.values())):
        setting = {key: one.at(float(shares[key][draw])) for key, one in ranges.items()}
        setting |= zip(lists, chosen, strict=True)
        found.append({key: setting[key] for key in space})
    return _distinct(found)


def _distinct(values: Any) -> list[Any]:
    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)

    return [json.loads(text) for text in dict.fromkeys(json.dumps(value, default=plain) for value in values)]
