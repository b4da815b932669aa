"""Run Brian2's own examples, unedited, and hold `es.from_brian2` to each of their runs.

    python -m validation.brian2_examples brian2-2.9.0/examples [frompapers/Brunel_2000.py ...]

Each has a process of its own, in a folder with only its data files, with a time limit, no display and no network.
In it, Brian2 runs on its NumPy target, also where the example asks for standalone mode, and pools of processes
work one job at a time.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import brian2 as b2
from matplotlib import animation

import eventsnn as es

from .agreement import Comparison, DisagreementError

AGREES, NO_RUN = "agrees", "runs nothing"


class Verdict(BaseException):
    """Ends an example, whatever it catches."""


class Example:
    """Stands in for Brian2's `run`, and for the standalone device's."""

    def __init__(self):
        self.agreements, self.standalone, self.deferring, self.deferred = [], False, False, []

    def run(self, network, duration, report=None, report_period=None, namespace=None, profile=None, level=0):
        if namespace is None:
            namespace = b2.core.namespace.get_local_namespace(level + 1)
        if not self.deferring:
            self.compare(network, duration, namespace, profile)
            return
        if not self.deferred:
            b2.Network.store(network, "as built")
        self.deferred.append((network, set(network.objects), duration, namespace))

    def set_device(self, *_, build_on_run=True, **__):
        self.standalone, self.deferring = True, not build_on_run

    def build(self, run=True, **_):
        if run:
            self.run_built()

    def run_built(self, run_args=None, **_):
        """Between deferred runs, only changes of constants are kept. No example makes others."""
        network, objects, *_ = self.deferred[0]
        network.objects = set(objects)
        b2.Network.restore(network, "as built")
        for variable, value in (run_args or {}).items():
            variable[:] = value
        for network, objects, duration, namespace in self.deferred:
            network.objects = set(objects)
            self.compare(network, duration, namespace)

    def compare(self, network, duration, namespace, profile=None):
        if not float(duration):
            return
        b2.prefs.codegen.target = "numpy"
        which = f"in run {len(self.agreements) + 1}, " * bool(self.agreements)
        try:
            comparison = Comparison(network, duration, namespace, profile)
        except es.Error as error:
            raise Verdict(f"refused: {which}{error}") from None
        try:
            self.agreements.append(comparison.agreement())
        except (DisagreementError, es.Error) as error:
            raise Verdict(f"differs: {which}{error}") from None

    def summary(self):
        runs = self.agreements
        if not runs:
            return NO_RUN
        if not any(run.changes for run in runs):
            return "idle: nothing changes, so nothing agrees"
        spikes, traces = sum(run.spikes for run in runs), min(run.traces for run in runs)
        what = f"{spikes:,} spikes and {traces:,} traces over {sum(run.ms for run in runs):g} ms"
        what += f" in {len(runs)} runs" * (len(runs) > 1)
        fault = max(run.fault for run in runs)
        how = f"in distribution, by a test that fails {fault} times the noise" if fault else "step for step"
        if rate := max(run.rate_fault for run in runs):
            how += f" on Brian2's Poisson spikes, which ours match by a test that fails {rate} times the rate"
        remarks = [
            *dict.fromkeys(run.remark for run in runs if run.remark),
            *["not in standalone mode"] * self.standalone,
        ]
        return "; ".join([f"{AGREES}: {what}, {how}", *remarks])


def refuse_network(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise OSError("the examples have no network")


def verdict(path):
    """Run one example in this process, which it leaves unfit for anything else."""
    example = Example()
    sys.addaudithook(refuse_network)
    b2.Network.run = lambda *arguments, level=0, **options: example.run(
        *arguments, level=level + 1, **options
    )
    b2.set_device = example.set_device
    device = type(b2.get_device())
    device.build, device.run = staticmethod(example.build), staticmethod(example.run_built)
    pool = SimpleNamespace(map=lambda function, jobs: list(map(function, jobs)))
    multiprocessing.Pool = lambda *_, **__: contextlib.nullcontext(pool)
    animation.FuncAnimation = (
        mock.Mock()
    )  # One example draws its frames in a way that Matplotlib has dropped.
    b2.prefs.codegen.target = "numpy"
    b2.seed(0)
    sys.argv, sys.path[:0] = [str(path)], [str(path.parent)]
    try:
        runpy.run_path(str(path), run_name="__main__")
    except Verdict as end:
        return str(end)
    except Exception as error:
        return f"cannot run: after {len(example.agreements)} runs, {type(error).__name__}: {error}"
    return example.summary()


def verdict_apart(path, limit):
    with tempfile.TemporaryDirectory() as folder:
        for data in (*path.parent.glob("*.npy"), *path.parent.glob("*.mplstyle")):
            shutil.copy(data, folder)
        environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
        paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment |= {
            "MPLBACKEND": "Agg",
            "JOBLIB_MULTIPROCESSING": "0",
            "PYTHONPATH": os.pathsep.join(paths),
        }
        result = Path(folder, "verdict.txt")
        command = [
            sys.executable,
            "-m",
            __spec__.name,
            str(path.parent),
            path.name,
            "--verdict-to",
            str(result),
        ]
        try:
            ended = subprocess.run(
                command,
                cwd=folder,
                env=environment,
                timeout=limit,
                stdin=subprocess.DEVNULL,
                capture_output=True,
            )
        except subprocess.TimeoutExpired:
            return f"cannot run: it takes more than {limit:g} s"
        return (
            result.read_text()
            if result.exists()
            else f"cannot run: its process ended with {ended.returncode}"
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="Brian2's examples")
    parser.add_argument("names", nargs="*", help="only these, by their paths in the folder")
    parser.add_argument("--limit", type=float, default=600, help="seconds for each")
    parser.add_argument("--record", type=Path, help="a file to add each result to; the count is of all in it")
    parser.add_argument("--verdict-to", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    folder = options.folder.resolve()
    paths = [folder / name for name in options.names] or sorted(folder.rglob("*.py"))
    if not paths or not all(path.is_file() for path in paths):
        parser.error(f"{folder} does not hold those examples")
    if options.verdict_to:
        options.verdict_to.write_text(" ".join(verdict(paths[0]).split()))
        return
    verdicts = {}
    for path in paths:
        name, start = str(path.relative_to(folder)), os.times().children_user
        runs = re.search(r"\brun\(", path.read_text("utf-8"))
        verdicts[name] = verdict_apart(path, options.limit) if runs else NO_RUN
        print(f"{name}: {verdicts[name]}", flush=True)
        if options.record:
            seconds = round(os.times().children_user - start)
            with options.record.open("a") as file:
                print(json.dumps({"name": name, "verdict": verdicts[name], "cpu_s": seconds}), file=file)
    if options.record:
        results = map(json.loads, options.record.read_text().splitlines())
        verdicts = {one["name"]: one["verdict"] for one in results}
    simulations = [one for one in verdicts.values() if one != NO_RUN]
    print(f"{sum(one.startswith(AGREES) for one in simulations)} of {len(simulations)} import and agree")


if __name__ == "__main__":
    main()
