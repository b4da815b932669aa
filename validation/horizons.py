"""How long the engine follows Brian2 on chaotic networks. Run ``python -m validation.horizons``."""

import argparse
from functools import partial

import brian2 as b2

from . import brunel, cuba, twins

SETTLED = 200  # ms


def row(name, build, make_twin, seconds):
    model, steps = build(), round(seconds * 1000 / twins.DT)
    twin = make_twin(model)
    expected = twins.run_in_brian2(model, steps)
    cells = [name, f"{seconds:g} s", f"{expected.step.size:,}"]
    for dtype in ("float64", "float32"):
        spikes = twins.run_twin(twin, model, steps, dtype)
        if (first := twins.first_difference(spikes, expected)) is None:
            cells.append("none")
        else:
            distance = twins.distance_to_threshold(build(), twin, *first)
            cells.append(f"{first[0] * twins.DT:.1f} ms, {distance:.0e} mV")
    pairs = zip(*(twins.statistics(side, SETTLED) for side in (expected, spikes)), strict=True)
    print("|", " | ".join([*cells, *(f"{a:.2f} / {b:.2f}" for a, b in pairs)]), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuba-seconds", type=float, default=10)
    parser.add_argument("--brunel-seconds", type=float, default=0.5)
    parser.add_argument("--brunel-size", type=int, default=2500)
    parser.add_argument("--target", default="numpy", help="Brian2's code generation target")
    options = parser.parse_args()
    b2.prefs.codegen.target = options.target

    print("| network | run | spikes | float64 parts | float32 parts | rate (Hz) | CV | fluctuation |")
    print("|---" * 8 + "|")
    row("CUBA, 4,000", cuba.build, twins.cuba, options.cuba_seconds)
    size, seconds = options.brunel_size, options.brunel_seconds
    for regime in brunel.REGIMES:
        build = partial(brunel.build, regime, size, seconds * b2.second)
        row(f"Brunel, {size:,}, {regime}", build, partial(twins.brunel, regime=regime), seconds)
