"""The main job, and the order of its stages: train, validate, quantise, export, evaluate, report."""

import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import tomli_w

import eventsnn as es
from eventsnn.files import PathLike, as_path, temporary_folder, write_atomically
from eventsnn.model import file
from eventsnn.report.result import INTEGER_MODEL, MATERIAL, MODEL, PAGE, PREDICTIONS, SCENARIO, SUMMARY
from eventsnn.scenario.building import build, load_data, training_keywords
from eventsnn.scenario.figures import choose_samples, with_snapshots
from eventsnn.scenario.folder import Result, publish, require_room
from eventsnn.scenario.proving import Proof
from eventsnn.scenario.rehearsal import rehearse
from eventsnn.scenario.schema import Scenario
from eventsnn.scenario.summary import Summary

TRAINED = (SUMMARY, MODEL, SCENARIO, PREDICTIONS)
PROVEN = (INTEGER_MODEL, PAGE, MATERIAL)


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
    folder, summary, options = as_path(folder, "The folder"), Summary(announce), scenario.report.build()
    require_room(folder, TRAINED if train_only else TRAINED + PROVEN, full=not train_only)
    with temporary_folder() as scratch:
        with summary.stage("data", f"Loading {scenario.data.source}"):
            files = {SCENARIO: tomli_w.dumps(scenario.tables()).encode()}
            write_atomically(scratch / SCENARIO, files[SCENARIO])
            data = load_data(scenario, progress)
            for note in data.notes:
                announce(note)
            keywords = training_keywords(scenario, data)
            network, data = build(scenario, data)
            material = choose_samples(options, network, data, keywords["input_shape"])
            if not train_only:
                rehearse(scenario, network, data)
        sizes = {name: len(part or ()) for name, part in data.parts.items()}
        summary["data"] = {"source": scenario.data.source, "notes": data.notes, **sizes}

        train = partial(
            es.train, network, data, device=device, threads=threads, progress=progress, **keywords
        )
        with summary.stage("train", f"Training on {len(data.train):,} samples"):
            fit = train()
        summary["training"] = {"device": device, "stopped": fit.stopped, "problems": fit.problems}
        summary["history"] = [dataclasses.asdict(record) for record in fit.history]
        chip = fit.network if fit.network.arithmetic else None
        files |= {MODEL: file.to_bytes(fit.master)} | ({INTEGER_MODEL: file.to_bytes(chip)} if chip else {})

        with _keeping(files, summary, folder):
            write_atomically(scratch / MODEL, files[MODEL])
            proof = Proof(scenario, data, fit.master, chip, summary, scratch, device, threads, progress)
            with proof.evaluating(beside_checks=not train_only):
                if not train_only:
                    proof.validate()
                    proof.quantize()
                    proof.export()
                elif chip:
                    proof.quantize()
            if not train_only:
                if "tradeoff" in options.figures:
                    proof.trade_off(lambda penalty: train(rate_penalty=penalty, checkpoint=None).master)
                last = fit.history[-1].batch if fit.history else 0
                proof.report(with_snapshots(material, options, fit.snapshots, last))
            result = publish(_contents(scratch), summary, folder)
    for path in result.edited:
        announce(f"A file of the earlier result had been changed. It is kept as {path}.")
    if checkpoint := keywords["checkpoint"]:
        Path(checkpoint).unlink(missing_ok=True)
    return result


def _contents(folder: Path) -> dict[str, bytes]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@contextmanager
def _keeping(trained: Mapping[str, bytes], summary: Summary, folder: Path) -> Iterator[None]:
    """An error after the training must not cost it. The network is kept beside the result, or anywhere."""
    try:
        yield
    except Exception as error:
        summary.fail(f"The run did not end: {error}")
        summary.pop("exports", None)
        kept = None
        with suppress(es.FileError):
            kept = publish(trained, summary, folder, aside=True)
        with suppress(es.FileError, OSError):
            kept = kept or publish(trained, summary, Path(tempfile.mkdtemp(prefix="eventsnn-trained-")))
        if kept:
            error.add_note(f"The trained network is kept, unchecked, as {kept.folder / MODEL}.")
        raise
