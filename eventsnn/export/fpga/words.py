"""The layout of each image's words, and their text."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from eventsnn.checks import Array
from eventsnn.errors import FileError

FORMAT, VERSION = "eventsnn-fpga", 1
MANIFEST, HEADER = "fpga.json", "fpga_parameters.vh"
ROUNDINGS = ("zero", "floor", "nearest")
RESETS = ("none", "value", "subtract")
GAIN_BITS = 24
MAX_WORDS = 2**22
DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)

Parameters = Mapping[str, int]
Layout = Mapping[str, tuple[int, bool]]  # each field's width and whether it is signed, highest bits first
Words = dict[str, Array]


def file_name(image: str) -> str:
    return f"fpga_{image}.hex"


def layouts(p: Parameters) -> dict[str, tuple[int, Layout]]:
    """Return each image's number of words and their fields. lif_core.v unpacks them in this order."""
    state, decay, wait = (p["STATE_BITS"], True), (p["DECAY_BITS"] + 1, False), (p["WAIT_BITS"], False)
    flag, number, pointer = (1, False), (32, True), (p["POINTER_BITS"], False)
    steps, lanes = p["SAMPLES"] * p["STEPS"], p["NEURONS"] * p["LANES"]
    neuron = {
        **dict.fromkeys(("v_init", "bias", "v_min", "threshold", "v_reset", "adaptation"), state),
        "v_decay": decay,
        "w_decay": decay,
        "v_drop": number,
        "max_spikes": (p["COUNT_BITS"], False),
        "refractory": wait,
        "reset": (2, False),
        "inclusive": flag,
    }
    synapse = {
        "delay": (p["DELAY_BITS"], False),
        "lane": (p["LANE_BITS"], False),
        "weight": (p["WEIGHT_BITS"], True),
    }
    return {
        "neurons": (p["NEURONS"], neuron),
        "lanes": (lanes, {"bias": number, "gain": (GAIN_BITS, True), "decay": decay, "kept": flag}),
        "fanout": (p["INPUTS"] + p["NEURONS"], {"first": pointer, "end": pointer}),
        "synapses": (p["SYNAPSES"], synapse),
        "golden_input": (steps * p["INPUTS"], {"count": number}),
        "golden_state": (steps * p["NEURONS"], {"sent": number, "v": state, "w": state, "wait": wait}),
        "golden_currents": (steps * lanes, {"i": state}),
        "golden_output": (steps * p["OUTPUTS"], {"sent": number}),
    }


def header(p: Parameters) -> str:
    lines = [f"// {FORMAT}, version {VERSION}", *(f"localparam {key} = {value};" for key, value in p.items())]
    return "\n".join(lines) + "\n"


def _places(layout: Layout) -> tuple[int, list[tuple[str, int, int, int]]]:
    """The digits of a word, and for each piece of a field: its name, digit, bit in that digit and own bit."""
    total = sum(width for width, _ in layout.values())
    digits, low, pieces = -(-total // 4), total, []
    for name, (width, _) in layout.items():
        low -= width
        for digit in range(low // 4, (low + width - 1) // 4 + 1):
            pieces.append((name, digits - 1 - digit, max(low - 4 * digit, 0), max(4 * digit - low, 0)))
    return digits, pieces


def pack(words: Words, count: int, layout: Layout) -> bytes:
    """Return one hexadecimal word a line, with negative numbers in two's complement."""
    digits, pieces = _places(layout)
    fields = {
        name: words[name].ravel().astype(np.int64) & 2**width - 1 for name, (width, _) in layout.items()
    }
    nibbles = np.zeros((count, digits), np.uint8)
    for name, digit, shift, bit in pieces:
        nibbles[:, digit] |= (fields[name] >> bit << shift & 15).astype(np.uint8)
    return np.hstack([DIGITS[nibbles], np.full((count, 1), ord("\n"), np.uint8)]).tobytes()


def unpack(path: Path, count: int, layout: Layout) -> Words:
    digits, pieces = _places(layout)
    lines = path.read_bytes().lower().split()
    values = np.full(256, 16, np.uint8)
    values[DIGITS] = range(16)
    nibbles = values[np.frombuffer(b"".join(lines), np.uint8)]
    if len(lines) != count or set(map(len, lines)) != {digits} or nibbles.max() > 15:
        raise FileError(f"{path} must hold {count:,} words of {digits} hexadecimal digits. Export it again.")
    nibbles, words = nibbles.reshape(count, digits), {name: np.zeros(count, np.int64) for name in layout}
    for name, digit, shift, bit in pieces:
        words[name] |= nibbles[:, digit].astype(np.int64) >> shift << bit
    for name, (width, signed) in layout.items():
        half = 2 ** (width - 1) * signed
        words[name] = (words[name] + half & 2**width - 1) - half
    return words
