"""What ``eventsnn simulate`` finds and writes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import eventsnn as es
from eventsnn.analysis.operations import SAMPLES_TO_COUNT
from eventsnn.checks import one_of
from eventsnn.cli.inputs import CommandInput
from eventsnn.data.arrays import as_npz
from eventsnn.data.predictions import as_csv, class_names
from eventsnn.data.splitting import spread
from eventsnn.errors import SettingError
from eventsnn.model import Network, file
from eventsnn.outputs import Destination, Origin, file_digest
from eventsnn.report import text
from eventsnn.runtime.processes import ProcessGroup

SHOWN_PREDICTIONS = 20


@dataclass
class SimulateCommand:
    """The command's options. `steps` is for a run with nothing `given`.

    Among several `processes`, all take part in the run, and the first alone predicts, reports and writes.
    """

    model: Path
    network: Network
    given: CommandInput | None
    steps: int
    seed: int | None
    state: Path | None
    output: Path | None
    record: Path | None
    save_state: Path | None
    force: bool
    device: str
    threads: int | None
    processes: ProcessGroup | None

    def __post_init__(self) -> None:
        if self.given and self.given.bypasses_encoder:
            self.network = self.network.replace(encoder=None, scaling=None, units=None)
        self.data = (self.given.whole or self.given.data) if self.given else None
        self.predicts = self.given is not None and self.state is None and self.seed is None
        self.table: Path | None = None
        self.recordings: list[tuple[Path, str]] = []
        if output := self.output:
            if (
                one_of(f"The ending of {output}", output.suffix.lower(), (".csv", ".npz"), SettingError)
                == ".npz"
            ):
                self.recordings.append((output, self.network.output))
            elif self.predicts:
                self.table = output
            else:
                need = "begin anew. Leave out --state and --seed" if self.given else "need INPUT. Give it"
                raise SettingError(f"{output} is for predictions, which {need}, or write an .npz file.")
        if self.record:
            spiking = (name for name, population in self.network.populations.items() if population.spiking)
            self.recordings += [(self.record / f"{quote(name, safe=' ')}.npz", name) for name in spiking]

    def __call__(self) -> tuple[dict[str, Any], str]:
        """Return the facts, and their text."""
        leads = not (self.processes and self.processes.rank)
        destinations = self._destinations() if leads else []
        if self.processes:
            self.processes.barrier()  # The check puts back a state that a killed job was replacing.
        run = self._run() if not self.predicts or self.recordings or self.save_state else None
        if not leads:
            return {}, ""

        samples = len(self.data) if self.data else 1
        facts: dict[str, Any] = {"samples": samples}
        lines = [f"{samples:,} samples" if self.given else f"{self.steps:,} steps of {self.network.dt:g} ms"]
        if self.given is None and self.network.inputs:
            lines += ["Its input is silent, because no INPUT was given."]
        contents: dict[Path, bytes | str] = {}
        if run:
            contents |= {path: as_npz(run.spikes[name]) for path, name in self.recordings}
            contents |= {self.save_state: file.to_bytes(run.state)} if self.save_state else {}
        if run and not self.predicts:
            facts["spikes"] = {
                name: int(counts.sum()) / run.state.samples for name, counts in run.counts.items()
            }
            if not self.network.synapse_models:
                facts["operations"] = es.Operations.of(run).summary()
        else:
            self._predict(facts, lines, contents)
        lines += [f"Spikes a sample in {name}: {mean:,.1f}" for name, mean in facts["spikes"].items()]
        if "operations" in facts:
            lines += ["{}: {} ({})".format(*text.operations(facts["operations"]))]
        for place in destinations:
            place.write(_within(place.folder, contents))
        lines += [f"Saved {path}." for path in (self.output, self.record, self.save_state) if path]
        return facts, "\n".join(lines)

    def _destinations(self) -> list[Destination]:
        """Checked before the work. The state's comes last, so that it never runs ahead of the recordings."""
        paths = [*filter(None, [self.save_state, self.table]), *(path for path, _ in self.recordings)]
        resolved = [path.resolve() for path in paths]
        if twice := [path for path in resolved if resolved.count(path) > 1]:
            raise SettingError(f"Two of --output, --record and --save-state name {twice[0]}. Change one.")
        origin = Origin("simulate", file_digest(self.model) if paths else "")
        places = [
            Destination(folder, origin, self.force) for folder in dict.fromkeys(p.parent for p in paths)
        ]
        for place in places:
            place.check_writable(list(_within(place.folder, dict.fromkeys(paths))))
        return places[::-1]

    def _run(self) -> es.Run:
        counted = [] if self.predicts or self.network.synapse_models else es.Operations.record(self.network)
        return es.simulate(
            self.network,
            es.encode(self.network, self.data.x) if self.data else None,
            steps=None if self.data else self.steps,
            state=es.State.load(self.state) if self.state else None,
            record=[name for _, name in self.recordings] + counted,
            seed=self.seed,
            device=self.device,
            threads=self.threads,
            comm=self.processes,
        )

    def _predict(self, facts: dict[str, Any], lines: list[str], contents: dict[Path, bytes | str]) -> None:
        network, given, data, device, threads = self.network, self.given, self.data, self.device, self.threads
        assert given is not None
        assert data is not None
        found = es.evaluate(network, data, device=device, threads=threads)
        judged = es.evaluate(network, given.data, device=device, threads=threads) if given.whole else found
        facts |= {
            field: getattr(found, field) for field in ("spikes", "ties", "silent", "outside", "predictions")
        }
        facts |= {"classes": network.classes, "accuracy": judged.accuracy if given.has_labels else None}
        facts |= {"accuracy_samples": judged.samples, "accuracy_on": given.scope}
        if not network.synapse_models:
            work = es.count_operations(network, spread(data, SAMPLES_TO_COUNT).x, threads=threads)
            facts["operations"] = work.summary()
        answers = class_names(network, found.predictions)
        shown = " ".join(answer or "-" for answer in answers[:SHOWN_PREDICTIONS])
        lines += [f"Predictions: {shown}{' ...' * (len(answers) > SHOWN_PREDICTIONS)}"]
        lines += [f"Accuracy: {judged.accuracy:.2%} on {given.described}"] * given.has_labels
        lines += [f"No answer: {found.ties:,} tied, {found.silent:,} silent"]
        if self.table:
            origin = dict(data.origin)
            contents[self.table] = as_csv(
                {"sample": origin.pop("file", range(len(answers))), "prediction": answers, **origin}
            )


def _within(folder: Path, files: Mapping[Path, Any]) -> dict[str, Any]:
    return {path.name: value for path, value in files.items() if path.parent == folder}
