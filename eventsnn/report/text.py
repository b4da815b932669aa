"""A run's summary as JSON, and its verdict in words, which the command and the page share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pydantic_core

FORMAT_NAMES = {"params": "Parameter file", "onnx": "ONNX, integer", "onnx_float": "ONNX, float"}


class Finding(NamedTuple):
    """One line of the verdict. `status` is "passed", "failed", "skipped", or empty for a plain figure."""

    subject: str
    value: str
    detail: str
    status: str = ""


def to_json(value: Any) -> str:
    """Return strict JSON: NumPy's values become plain ones, and an infinity or a NaN becomes null."""
    plain = pydantic_core.to_json(value, indent=2, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return plain.decode()


def accuracies(summary: Mapping[str, Any]) -> Iterator[Finding]:
    subjects = {
        "float": "Test accuracy, float",
        "integer": "Test accuracy, integer",
        "validation": "Validation accuracy",
        "train": "Training accuracy",
    }
    for name, subject in subjects.items():
        if counts := summary["evaluation"].get(name):
            detail = f"{counts['correct']:,} of {counts['samples']:,}"
            if counts["ties"] or counts["silent"]:
                detail += f"; no answer for {counts['ties']:,} tied and {counts['silent']:,} silent"
            yield Finding(subject, f"{summary['accuracy'][name]:.2%}", detail)


def checks(summary: Mapping[str, Any]) -> Iterator[Finding]:
    named = {"Brian2": summary["brian2"]} if "brian2" in summary else {}
    named |= {FORMAT_NAMES.get(name, name): check for name, check in summary.get("exports", {}).items()}
    for subject, check in named.items():
        if check.get("skipped"):
            yield Finding(subject, "skipped", check["skipped"], "skipped")
            continue
        status = "passed" if check["passed"] else "failed"
        yield Finding(subject, status, _detail(check), status)


def _detail(check: Mapping[str, Any]) -> str:
    if not check["spikes"] and not check["mismatches"]:
        return "no neuron fired, so there was no spike to compare"
    detail = f"{check['mismatches']:,} mismatches in {check['samples']:,} samples, {check['spikes']:,} spikes"
    if check.get("roundings"):
        detail += f"; {check['roundings']:,} roundings at threshold"
    return detail + (f"; the first: {check['first_mismatch']}" if check.get("first_mismatch") else "")


def verdict(summary: Mapping[str, Any]) -> str:
    """Return the findings as aligned lines."""
    findings = [*accuracies(summary), *checks(summary)]
    width = max(len(finding.subject) for finding in findings)
    return "\n".join(f"{found.subject:<{width}}  {found.value:>7}  {found.detail}" for found in findings)
