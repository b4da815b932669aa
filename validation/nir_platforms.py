"""Print every platform's recording from the NIR paper against ours: python validation/nir_platforms.py FOLDER.

FOLDER holds lif/ and braille/, with the paper's graphs and recordings, and braille/input.npz.
"""

import sys
from pathlib import Path

import numpy as np

import eventsnn as es
from eventsnn.analysis.explanation import describe


def row(task, platform, network, inputs, recording, **where):
    found = es.compare(es.simulate(network, inputs), recording, inputs=inputs, **where)
    ours, theirs = next(iter(found.distances.values())).spikes
    first, verdict = "none", ""
    if found.first:
        first = f"step {found.first.step}, neuron {found.first.neuron} ({found.margin:+.2g})"
        why = es.explain(network, inputs, recording, **where)
        verdict = f"**{describe(why.changes)}**"
        if not why.reproduced:
            verdict = f"none; {why.differences} places differ with {describe(why.changes)}"
        verdict += f" (or {len(why.alternatives)} more)" * (why.reproduced and bool(why.alternatives))
    print(
        f"| {task} | {platform} | {ours}, {theirs} | {found.differences} | {first} | {verdict} |", flush=True
    )


def main(folder):
    print("| network | platform | spikes: ours, theirs | places | first difference | convention |")
    print("|---" * 6 + "|")
    network = es.load(folder / "lif/lif_norse.nir", dt=0.1, method="euler")
    inputs = np.loadtxt(folder / "lif/lif_exact.csv", delimiter=",")[:, :1]
    for path in sorted(folder.glob("lif/*.csv")):
        row("LIF", path.stem.removeprefix("lif_"), network, inputs, path, column="3")
    inputs = np.load(folder / "braille/input.npz")["x"]
    for name, reset in (("bias_zero", "value"), ("noBias_subtract", "subtract")):
        network = es.load(folder / f"braille/braille_noDelay_{name}.nir", dt=0.1, method="euler", reset=reset)
        for path in sorted(folder.glob(f"braille/*_{name}.npy")):
            task, platform = f"Braille, {name.split('_')[1]}", path.name.split("_")[0]
            row(task, platform, network, inputs, path, population="lif1_lif")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
