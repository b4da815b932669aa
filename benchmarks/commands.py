"""Every command, and the bridges to Brian2, beside a baseline.

    python benchmarks/commands.py run --mnist FOLDER    # where `eventsnn run` spends its time, and start-up
    python benchmarks/commands.py small                 # each command on a table of 300 rows, 7-13-3
    python benchmarks/commands.py large                 # on 6,000 samples of 100 classes, 301-1999-100
    python benchmarks/commands.py brian2                # es.validate and es.from_brian2

A command is timed as a whole process. Its baseline is a process too, which does the bare job through the Python
functions: no checks beforehand, no summary, no page. Each time is the best of two, so the first may compile.
"""

import argparse
import json
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import machine, print_table

HEADER = ["work", "eventsnn", "peer or baseline", "its time", "times as fast"]
SIZES = {
    "small": {"data": "table.csv", "hidden": 13, "steps": 5, "epochs": 3},
    "large": {"data": "arrays.npz", "hidden": 1999, "steps": 11, "epochs": 1},
}
SCENARIO = """
data = {{ source = "{data}" }}
encoder = {{ kind = "poisson", steps = {steps} }}
network = {{ hidden = [{hidden}] }}
train = {{ epochs = {epochs} }}
"""
TRAIN = """
data = es.load_dataset("{data}")
sizes = [data.train.x.shape[1], {hidden}, data.train.y.max() + 1]
net = es.feedforward(sizes, encoder=es.Poisson(steps={steps})).replace(scaling=es.Scaling.spanning(data.train.x))
fit = lambda seed=0: es.train(net, data, epochs={epochs}, seed=seed).network
def judge(net):
    return [es.evaluate(net, part) for part in data.parts.values()]
"""
LOAD = """
net, data = es.load("out/model.esnn"), es.load_dataset("{data}", validation=0, test=0).train
"""
# A command line, and the same job in Python.
JOBS = {
    "run a.toml": TRAIN
    + "net = fit(); judge(net); few = data.test.take(slice(100)); es.validate(net, few)\n"
    + "chip = es.quantize(net, data.train); es.evaluate(chip, data.test)\n"
    + "es.export.write(chip, 'a', data.test.take(slice(1000))); es.export.write(net, 'b', few)",
    "train a.toml -o trained": TRAIN + "net = fit(); judge(net); net.save('a.esnn')",
    "sweep a.toml --seeds 2 -o sweep-{round}": TRAIN
    + "for seed in 0, 1:\n    judge(one := fit(seed)); judge(es.quantize(one, data.train))",
    "simulate out/model.esnn {data}": LOAD + "es.evaluate(net, data)",
    "validate out/model.esnn {data}": LOAD + "es.validate(net, data.take(slice(100)))",
    "quantize out/model.esnn {data} -o b.esnn": LOAD
    + "from eventsnn.quantization import cost; cost(net, chip := es.quantize(net, data), data); chip.save('a.esnn')",
    "export out/model.int.esnn {data} --samples 300": LOAD
    + "es.export.write(es.load('out/model.int.esnn'), 'a', data.take(slice(300)))",
    "robustness out/model.esnn {data} --samples 200 --draws 2": LOAD
    + "es.robustness(net, data.take(slice(200)), calibration=data, draws=2)",
    "compare out/model.esnn spikes.npy out/model.esnn": "import numpy; net = es.load('out/model.esnn')\n"
    + "es.compare(*(es.simulate(net, numpy.load('spikes.npy')) for _ in 'ab'))",
    "inspect out/model.esnn": "from eventsnn.quantization import TARGETS; net = es.load('out/model.esnn')\n"
    + "[es.check_fit(net, name) for name in TARGETS]",
    "report out": "from eventsnn.report import redraw; redraw('out')",
}


def clock():
    """With EVENTSNN_BENCHMARK_CPU set, the CPU time of this process and its children, for a busy machine."""
    if "EVENTSNN_BENCHMARK_CPU" in os.environ:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return time.perf_counter()


def seconds(job):
    began = clock()
    job()
    return clock() - began


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{arguments}\n{done.stdout}{done.stderr}")


def command(line):
    python("-m", "eventsnn", *shlex.split(line))


def row(work, ours, baseline, theirs, rounds=2):
    """`ours` and `theirs` take the number of the round, and take turns."""
    times = [[seconds(lambda job=job, k=k: job(k)) for job in (ours, theirs)] for k in range(rounds)]
    mine, other = np.min(times, axis=0)
    return [work, f"{mine:.2f} s", baseline, f"{other:.2f} s", f"{other / mine:.2f}"]


def stages(mnist):
    lines = {"digits": "run digits"} | (
        {"mnist": f"run mnist --data {shlex.quote(str(mnist))}"} if mnist else {}
    )
    found = {}
    for name, line in lines.items():
        tries = []
        for _ in range(2):
            whole = seconds(lambda line=line: command(line))
            each = json.loads(Path("out/summary.json").read_text())["seconds"]
            rest = {
                "starting and ending": whole - sum(each.values()),
                "all but training": whole - each["train"],
            }
            tries.append(each | rest | {"whole command": whole})
        found[name] = min(tries, key=lambda one: one["whole command"])
    print_table(
        ["stage", *(f"`run {name}`" for name in found)],
        [[stage, *(f"{one[stage]:.2f} s" for one in found.values())] for stage in found["digits"]],
    )
    print()
    helps = ["--help", "run --help", "export --help"]
    bare = ("Python importing Typer", lambda _: python("-c", "import typer"))
    print_table(HEADER, [row(f"`{line}`", lambda _, line=line: command(line), *bare, 5) for line in helps])


def commands(size):
    random, sizes = np.random.default_rng(0), SIZES[size]
    samples, features, classes = (300, 7, 3) if size == "small" else (6000, 301, 100)
    y = np.arange(samples) % classes
    x = (random.random((classes, features)) ** 6)[y] * random.random((samples, features))
    if size == "small":
        rows = (
            ",".join([*(f"{value:.4f}" for value in one), f"class {k}"]) for one, k in zip(x, y, strict=True)
        )
        Path("table.csv").write_text("\n".join([",".join("abcdefg") + ",label", *rows]))
    else:
        np.savez("arrays.npz", x=x.astype(np.float32), y=y)
    np.save("spikes.npy", random.random((50 if size == "small" else 5000, features)) < 0.1)
    Path("a.toml").write_text(SCENARIO.format(**sizes))
    return [
        row(
            f"`{line.split()[0]}`, {size}",
            lambda k, line=line: command(line.format(round=k, **sizes)),
            "the bare job in Python",
            lambda _, script=script: python("-c", "import eventsnn as es\n" + script.format(**sizes)),
        )
        for line, script in JOBS.items()
    ]


def brian2():
    import brian2 as b2

    import eventsnn as es
    from validation import cuba

    b2.prefs.codegen.target = "numpy"

    def alone(model, steps):
        """Brian2 on the model as its users write it, keeping what `validate` compares."""
        model.restore()
        model.run(steps * cuba.DT, namespace={})

    def one_by_one(network, spikes):
        for sample in spikes:
            es.to_brian2(network, sample).run()

    for size, steps in ((101, 5000), (20_001, 1000)):
        model = cuba.build(size)
        model.add(b2.StateMonitor(model["cells"], "v", True, dt=cuba.DT))
        model.store()
        yield row(
            f"`from_brian2`, CUBA of {size:,}",
            lambda _, model=model: es.from_brian2(model),
            "Brian2 preparing to run it",
            lambda _, model=model: model.run(0 * b2.ms, namespace={}),
        )
        network = es.from_brian2(model).network
        yield row(
            f"`validate`, CUBA of {size:,}, {steps:,} steps",
            lambda _, network=network, steps=steps: es.validate(network, steps=steps),
            "Brian2 alone, recording",
            lambda _, model=model, steps=steps: alone(model, steps),
        )
    for sizes, samples, steps in (([7, 13, 3], 1, 5), ([301, 1999, 100], 10, 50)):
        network = es.feedforward(sizes, tau_syn=5)
        spikes = np.random.default_rng(0).random((samples, steps, sizes[0])) < 0.1
        yield row(
            f"`validate`, {'-'.join(map(str, sizes))}, {samples} x {steps} steps",
            lambda _, network=network, spikes=spikes: es.validate(network, spikes),
            "Brian2 alone, sample by sample",
            lambda _, network=network, spikes=spikes: one_by_one(network, spikes),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["run", *SIZES, "brian2"])
    parser.add_argument("--mnist", type=lambda text: Path(text).resolve(), help="the folder of MNIST's files")
    options = parser.parse_args()
    sys.path.append(str(Path(__file__).resolve().parents[1]))
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.part == "run":
            stages(options.mnist)
        else:
            print_table(HEADER, list(brian2()) if options.part == "brian2" else commands(options.part))
