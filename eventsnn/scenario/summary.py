"""What a run finds, gathered stage by stage for ``summary.json``."""

import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import eventsnn as es
from eventsnn.analysis.evaluation import Evaluation
from eventsnn.analysis.metrics import class_metrics
from eventsnn.report.result import SUMMARY_VERSION

LIBRARIES = ("numpy", "scipy", "numba", "brian2", "onnx", "onnxruntime")


class Summary(dict[str, Any]):
    def __init__(self, announce: Callable[[str], None]) -> None:
        self.announce = announce
        super().__init__(
            version=SUMMARY_VERSION,
            eventsnn=es.__version__,
            passed=True,
            problems=[],
            accuracy=dict.fromkeys(("train", "validation", "float", "integer")),
            seconds={},
            evaluation={},
            skipped={},
            libraries={"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
        )

    @contextmanager
    def stage(self, name: str, doing: str = "") -> Iterator[None]:
        if doing:
            self.announce(f"{doing} ...")
        start = time.perf_counter()
        yield
        self["seconds"][name] = round(self["seconds"].get(name, 0) + time.perf_counter() - start, 3)

    def skip(self, stage: str, reason: str | None = None) -> None:
        self["skipped"][stage] = reason = reason or f"{stage}.enabled is false."
        self.announce(f"Skipping {stage}: {reason}")

    def no_check(self, skipped_stage: str) -> dict[str, Any]:
        return {"passed": None, "spikes": 0, "skipped": self["skipped"][skipped_stage]}

    def fail(self, problem: str) -> None:
        self["passed"] = False
        self["problems"].append(problem)

    def add_evaluation(self, name: str, found: Evaluation) -> None:
        fields = ("samples", "correct", "ties", "silent", "spikes", "confusion")
        self["accuracy"][name] = found.accuracy
        self["evaluation"][name] = {field: getattr(found, field) for field in fields}
        self["evaluation"][name]["metrics"] = class_metrics(found)
