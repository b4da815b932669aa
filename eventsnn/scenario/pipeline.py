"""The main job: train, evaluate, validate, quantise, export, verify, report."""

import dataclasses
import json
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

import eventsnn as es
from eventsnn.analysis.evaluation import Evaluation
from eventsnn.analysis.metrics import class_metrics
from eventsnn.analysis.operations import SAMPLES_TO_COUNT
from eventsnn.data import Dataset, Splits
from eventsnn.data.predictions import class_names, write_columns
from eventsnn.data.splitting import spread
from eventsnn.files import PathLike, write_atomically
from eventsnn.model import Network, file
from eventsnn.quantization.calibration import refuse_what_has_no_integer_form
from eventsnn.report import write_report
from eventsnn.report.material import MATERIAL
from eventsnn.report.page import SUMMARY_VERSION, deployed
from eventsnn.report.structure import structure
from eventsnn.report.text import to_json
from eventsnn.scenario import folder as result_folder
from eventsnn.scenario.building import build, load_data, training_keywords
from eventsnn.scenario.figures import choose_samples, with_snapshots
from eventsnn.scenario.schema import Scenario

TRAINED = (result_folder.SUMMARY, "model.esnn", "scenario.resolved.toml", "predictions.csv")
PROVEN = ("model.int.esnn", "report.html", MATERIAL)
TRADEOFF_SAMPLES = 2000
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
    device: str = "cpu",
    threads: int | None = None,
    progress: bool | None = None,
    announce: Callable[[str], None] = lambda doing: None,
) -> Result:
    """Do a scenario's job and put its files in `folder`. `announce` hears of each stage and choice."""
    folder = Path(folder)
    result_folder.require_room(folder, TRAINED if train_only else TRAINED + PROVEN, full=not train_only)
    with tempfile.TemporaryDirectory(prefix="eventsnn-") as scratch:
        job = _Job(scenario, Path(scratch), device, threads, progress, announce)
        network, data = job.train()
        if not train_only:
            job.prove(network, data)
        elif job.chip:
            job.quantize(network, data)
        job.finish(data, report=not train_only)
        result = Result(result_folder.publish(job.folder, folder, job.summary["passed"]), job.summary)
    if checkpoint := scenario.train.checkpoint:  # type: ignore[attr-defined]
        Path(checkpoint).unlink(missing_ok=True)
    return result


def _compared(network: Network) -> dict[str, bool]:
    """Where no neuron can fire, a check's ``spikes`` counts the values other than 0."""
    return {"spiking": any(population.spiking for population in network.populations.values())}


@dataclasses.dataclass
class _Job:
    scenario: Scenario
    folder: Path
    device: str
    threads: int | None
    progress: bool | None
    announce: Callable[[str], None]
    chip: Network | None = None  # set if the network was trained for its target

    def __post_init__(self) -> None:
        self.summary: dict[str, Any] = {
            "version": SUMMARY_VERSION,
            "eventsnn": version("eventsnn"),
            "passed": True,
            "problems": [],
            "accuracy": dict.fromkeys(("train", "validation", "float", "integer")),
            "seconds": {},
            "evaluation": {},
            "skipped": {},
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
            data = load_data(scenario, self.progress)
            for note in data.notes:
                self.announce(note)
            keywords = training_keywords(scenario, data)
            network, data = build(scenario, data)
            # Pruning may yet make it fit, and training for a target checks that itself.
            if scenario.quantize.enabled and not any(
                map(keywords.get, ("target", "bits", "sparsity", "fan_out"))
            ):
                es.check_fit(network, scenario.quantize.target, bits=scenario.quantize.bits).require()
            for name in scenario.export.formats if scenario.export.enabled else ():
                if not es.export.FORMATS[name].takes_integers:
                    es.export.FORMATS[name].render(network)  # refuses now what it would after the training
            if scenario.export.options:
                from eventsnn.export.c import check_options

                check_options(network, **scenario.export.options)
            options = scenario.report.build()
            material = choose_samples(options, network, data, keywords["input_shape"])
        self.summary["data"] = {"source": scenario.data.source, "notes": data.notes} | {
            name: len(part or ()) for name, part in data.parts.items()
        }
        self.fit = partial(
            es.train,
            network,
            data,
            device=self.device,
            threads=self.threads,
            progress=self.progress,
            **keywords,
        )
        with self.stage("train", f"Training on {len(data.train):,} samples"):
            fit = self.fit()
        self.chip = fit.network if fit.network.arithmetic else None
        last = fit.history[-1].batch if fit.history else 0
        self.material = with_snapshots(material, options, fit.snapshots, last)
        self.summary["training"] = {"device": self.device, "stopped": fit.stopped, "problems": fit.problems}
        self.summary["history"] = [dataclasses.asdict(record) for record in fit.history]
        with self.stage("evaluate", "Evaluating"):
            for name, part in (("train", data.train), ("validation", data.validation), ("float", data.test)):
                found = self.evaluate(name, fit.master, part)
            if found and data.test:
                if fit.network is not fit.master:  # The master's answers are not those that were trained for.
                    found = es.evaluate(fit.network, data.test, threads=self.threads)
                write_columns(
                    self.folder / "predictions.csv",
                    sample=range(len(data.test)),
                    label=class_names(network, data.test.y),
                    prediction=class_names(network, found.predictions),
                )
            self.require_answers("float", fit.master, data)
        fit.master.save(self.folder / "model.esnn")
        return fit.master, data

    def prove(self, network: Network, data: Splits) -> None:
        self.validate(network, data)
        self.export_all(network, self.quantize(network, data), data)
        if "tradeoff" in self.scenario.report.build().figures:
            self.trade_off(network, data)

    def skip(self, stage: str, reason: str | None = None) -> None:
        self.summary["skipped"][stage] = reason = reason or f"{stage}.enabled is false."
        self.announce(f"Skipping {stage}: {reason}")

    def no_check(self, stage: str) -> dict[str, Any]:
        return {"passed": None, "spikes": 0, "skipped": self.summary["skipped"][stage]}

    def validate(self, network: Network, data: Splits) -> None:
        if self.scenario.validation.enabled:
            samples = spread(data.test or data.train, self.scenario.validation.samples)
            with self.stage("validate", f"Comparing with Brian2 on {len(samples):,} samples"):
                try:
                    validation = es.validate(network, samples, threads=self.threads, progress=self.progress)
                except es.UnsupportedError as error:
                    self.skip("validate", str(error))
                else:
                    self.summary["brian2"] = validation.summary() | _compared(network)
                    self.summary["passed"] &= validation.passed
                    return
        else:
            self.skip("validate")
        self.summary["brian2"] = self.no_check("validate")

    def quantize(self, network: Network, data: Splits) -> Network | None:
        settings = self.scenario.quantize
        if not settings.enabled and not self.chip:
            self.skip("quantize")
            return None
        try:
            refuse_what_has_no_integer_form(network)
        except es.UnsupportedError as error:
            self.skip("quantize", str(error))
            return None
        with self.stage("quantize", f"Quantising for {settings.target}"):
            chip = self.chip or es.quantize(network, data.train, **settings.model_dump(exclude={"enabled"}))
            parts = {"integer": data.test, "integer_validation": data.validation, "integer_train": data.train}
            names = [name for name, part in parts.items() if part]
            # The master's figures say little of a network that was trained in integers.
            for name in names if self.chip else names[:1]:
                self.evaluate(name, chip, parts[name])
            self.require_answers("integer", chip, data)
            chip.save(self.folder / "model.int.esnn")
        return chip

    def export_all(self, network: Network, chip: Network | None, data: Splits) -> None:
        settings, self.summary["exports"] = self.scenario.export, {}
        if not settings.enabled:
            self.skip("export")
            self.summary["exports"] = dict.fromkeys(settings.formats, self.no_check("export"))
            return
        samples = spread(data.test or data.train, settings.samples)
        with self.stage("export", f"Exporting, and verifying on {len(samples):,} samples"):
            integer = [name for name in settings.formats if es.export.FORMATS[name].takes_integers]
            if chip is None:
                self.summary["exports"] = dict.fromkeys(integer, self.no_check("quantize"))
            elif integer:
                self.export(chip, "export", samples, integer, "")
            if floats := [name for name in settings.formats if es.export.FORMATS[name].takes_floats]:
                samples = spread(samples, self.scenario.validation.samples)
                self.export(network, "export/float", samples, floats, "_float")

    def evaluate(self, name: str, network: Network, part: Dataset | None) -> Evaluation | None:
        if not part:
            return None
        # The device is for training. An integer network's arithmetic may be one that only the CPU has.
        device = self.device if network.arithmetic is None else "cpu"
        evaluation = es.evaluate(network, part, device=device, threads=self.threads)
        self.summary["accuracy"][name] = evaluation.accuracy
        fields = ("samples", "correct", "ties", "silent", "spikes", "confusion")
        self.summary["evaluation"][name] = {field: getattr(evaluation, field) for field in fields}
        self.summary["evaluation"][name]["metrics"] = class_metrics(evaluation)
        return evaluation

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
        options = self.scenario.export.options if "c" in formats else {}
        checks = es.export.write(network, self.folder / place, samples, formats=formats, **options)
        for name, check in checks.summary().items():
            self.summary["exports"][name + suffix] = check
        self.summary["passed"] &= checks.passed

    def measure(self, network: Network, data: Splits) -> None:
        size, samples = structure(network), spread(data.test or data.train, SAMPLES_TO_COUNT)
        self.summary["size"] = {
            key: size[key] for key in ("neurons", "weights", "weight_bits", "weight_bytes")
        }
        cost = es.cost(network, samples.x, threads=self.threads)
        self.summary |= {"operations": cost.operations.summary(), "cost": cost.summary()}

    def trade_off(self, network: Network, data: Splits) -> None:
        """Accuracy against operations, on the samples that settings are chosen on."""
        name = "validation" if data.validation else "train"
        samples = spread(data.validation or data.train, TRADEOFF_SAMPLES)
        with self.stage("tradeoff", "Weighing accuracy against operations"):
            found = es.tradeoff(network, samples, threads=self.threads)
            curves = {"steps": found.fixed, "early-exit margin": found.early, "rate penalty": []}
            for penalty in self.scenario.report.build().rate_penalties:
                again = self.fit(rate_penalty=penalty, checkpoint=None).master
                whole = es.tradeoff(again, samples, [], threads=self.threads).fixed[-1]
                curves["rate penalty"] = [
                    *curves["rate penalty"],
                    dataclasses.replace(whole, setting=penalty),
                ]
        points = {key: list(map(dataclasses.asdict, curve)) for key, curve in curves.items()}
        self.summary["tradeoff"] = {"part": name, "samples": len(samples), "curves": points}

    def finish(self, data: Splits, report: bool) -> None:
        write_atomically(self.folder / "scenario.resolved.toml", tomli_w.dumps(self.scenario.tables()))
        self.summary["libraries"] = {"python": platform.python_version()} | {
            name: version(name) for name in LIBRARIES
        }
        if report:
            with self.stage("report", "Writing the report"):
                self.measure(deployed(self.folder, self.summary), data)
                self.summary["report"] = dataclasses.asdict(self.scenario.report.build())
                file.write(self.material, self.folder / MATERIAL)
                write_report(self.folder, json.loads(to_json(self.summary)))
        self.summary["files"] = [*result_folder.files_in(self.folder), result_folder.SUMMARY]
        self.summary = json.loads(to_json(self.summary))
        write_atomically(self.folder / result_folder.SUMMARY, to_json(self.summary) + "\n")
