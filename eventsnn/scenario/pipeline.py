"""The main job: train, evaluate, validate, quantise, export, verify, report."""

import dataclasses
import json
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

import eventsnn as es
from eventsnn.data import Dataset, Splits, load_dataset
from eventsnn.data.arrays import write_events
from eventsnn.data.splitting import spread
from eventsnn.files import PathLike, write_atomically
from eventsnn.model import Network
from eventsnn.report import write_report
from eventsnn.report.text import to_json
from eventsnn.scenario import folder as result_folder
from eventsnn.scenario.building import build, training_keywords
from eventsnn.scenario.schema import Scenario

SUMMARY_VERSION = 1
TRAINED = (result_folder.SUMMARY, "model.esnn", "scenario.resolved.toml")
PROVEN = ("model.int.esnn", "report.html", "sample.npz")
LIBRARIES = ("numpy", "scipy", "numba", "brian2", "onnx", "onnxruntime")


@dataclasses.dataclass(frozen=True)
class Result:
    """Where a run's files lie, and what its ``summary.json`` holds."""

    folder: Path
    summary: dict[str, Any]

    @property
    def passed(self) -> bool:
        return bool(self.summary["passed"])


def run(
    scenario: Scenario,
    folder: PathLike,
    *,
    train_only: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
    announce: Callable[[str], None] = lambda doing: None,
) -> Result:
    """Do a scenario's job and put its files in `folder`. `announce` hears of each stage and choice."""
    folder = Path(folder)
    result_folder.require_room(folder, TRAINED if train_only else TRAINED + PROVEN, full=not train_only)
    with tempfile.TemporaryDirectory(prefix="eventsnn-") as scratch:
        job = _Job(scenario, Path(scratch), threads, progress, announce)
        network, data = job.train()
        if not train_only:
            job.prove(network, data)
        job.finish(network, data, report=not train_only)
        return Result(result_folder.publish(job.folder, folder, job.summary["passed"]), job.summary)


@dataclasses.dataclass
class _Job:
    scenario: Scenario
    folder: Path
    threads: int | None
    progress: bool | None
    announce: Callable[[str], None]

    def __post_init__(self) -> None:
        self.summary: dict[str, Any] = {
            "version": SUMMARY_VERSION,
            "eventsnn": version("eventsnn"),
            "passed": True,
            "problems": [],
            "accuracy": dict.fromkeys(("train", "validation", "float", "integer")),
            "seconds": {},
            "evaluation": {},
        }

    @contextmanager
    def stage(self, name: str, doing: str) -> Iterator[None]:
        self.announce(f"{doing} ...")
        start = time.perf_counter()
        yield
        self.summary["seconds"][name] = round(time.perf_counter() - start, 3)

    def train(self) -> tuple[Network, Splits]:
        scenario = self.scenario
        with self.stage("data", f"Loading {scenario.data.source}"):
            data = load_dataset(
                scenario.data.source,
                **scenario.data.model_dump(exclude={"source"}, exclude_defaults=True),
                seed=scenario.seed,
                progress=self.progress,
            )
            for note in data.notes:
                self.announce(note)
            keywords = training_keywords(scenario, data)
            network, data = build(scenario, data)
        self.summary["data"] = {"source": scenario.data.source, "notes": data.notes} | {
            name: len(part or ()) for name, part in data.parts.items()
        }
        with self.stage("train", f"Training on {len(data.train):,} samples"):
            fit = es.train(
                network,
                data,
                threads=self.threads,
                progress=self.progress,
                **keywords,
            )
        self.summary["history"] = [dataclasses.asdict(record) for record in fit.history]
        with self.stage("evaluate", "Evaluating"):
            for name, part in (("train", data.train), ("validation", data.validation), ("float", data.test)):
                self.evaluate(name, fit.network, part)
            self.require_answers("float", fit.network, data)
        fit.network.save(self.folder / "model.esnn")
        return fit.network, data

    def prove(self, network: Network, data: Splits) -> None:
        scenario = self.scenario
        samples = spread(data.test or data.train, scenario.validation.samples)
        with self.stage("validate", f"Comparing with Brian2 on {len(samples):,} samples"):
            try:
                validation = es.validate(network, samples, threads=self.threads, progress=self.progress)
            except es.UnsupportedError as error:
                self.summary["brian2"] = {"passed": None, "spikes": 0, "skipped": str(error)}
            else:
                self.summary["brian2"] = validation.summary()
                self.summary["passed"] &= validation.passed

        with self.stage("quantize", f"Quantising to {scenario.quantize.bits} bits"):
            chip = es.quantize(network, data.train, **scenario.quantize.model_dump())
            self.evaluate("integer", chip, data.test)
            self.require_answers("integer", chip, data)
            chip.save(self.folder / "model.int.esnn")

        samples = spread(data.test or data.train, scenario.export.samples)
        with self.stage("export", f"Exporting, and verifying on {len(samples):,} samples"):
            self.summary["exports"] = {}
            self.export(chip, "export", samples, scenario.export.formats, "")
            if "onnx" in scenario.export.formats:
                self.export(
                    network, "export/float", spread(samples, scenario.validation.samples), ["onnx"], "_float"
                )

    def evaluate(self, name: str, network: Network, part: Dataset | None) -> None:
        if part:
            evaluation = es.evaluate(network, part, threads=self.threads)
            self.summary["accuracy"][name] = evaluation.accuracy
            fields = ("samples", "correct", "ties", "silent", "spikes", "confusion")
            self.summary["evaluation"][name] = {field: getattr(evaluation, field) for field in fields}

    def require_answers(self, kind: str, network: Network, data: Splits) -> None:
        """Files that agree with a network that says nothing are of no use, however exact."""
        samples = spread(data.train, self.scenario.export.samples)
        found = es.evaluate(network, samples, threads=self.threads)
        if found.ties + found.silent == found.samples:
            self.summary["passed"] = False
            self.summary["problems"].append(
                f"The {kind} network answers no sample: of {found.samples:,}, {found.ties:,} are tied and "
                f"{found.silent:,} silent. Give it more encoder.steps, train.epochs or quantize.bits, or a lower "
                "network.v_threshold."
            )

    def export(self, network: Network, place: str, samples: Dataset, formats: list[str], suffix: str) -> None:
        checks = es.export.write(network, self.folder / place, samples, formats=formats)
        self.summary["exports"] |= {name + suffix: check for name, check in checks.summary().items()}
        self.summary["passed"] &= checks.passed

    def finish(self, network: Network, data: Splits, report: bool) -> None:
        write_atomically(self.folder / "scenario.resolved.toml", tomli_w.dumps(self.scenario.tables()))
        self.summary["libraries"] = {"python": platform.python_version()} | {
            name: version(name) for name in LIBRARIES
        }
        if report:
            with self.stage("report", "Writing the report"):
                write_events(
                    self.folder / "sample.npz", es.encode(network, (data.test or data.train).take([0]).x)
                )
                write_report(self.folder, json.loads(to_json(self.summary)))
        self.summary["files"] = [*result_folder.files_in(self.folder), result_folder.SUMMARY]
        self.summary = json.loads(to_json(self.summary))
        write_atomically(self.folder / result_folder.SUMMARY, to_json(self.summary) + "\n")
