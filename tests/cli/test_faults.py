"""Every command that writes is killed, interrupted and left without space at each step of its writing."""

import builtins
import errno
import io
import itertools
import os
import shutil
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest

import eventsnn as es
from eventsnn.cli import main
from eventsnn.files import recover
from eventsnn.scenario.sweep.local import Processes

SCENARIO = """
data = { source = "data.npz", validation = 0 }
encoder = { steps = 8 }
network = { hidden = [4] }
train = { batches = 12, learning_rate = 0.1 }
validate = { enabled = false }
export = { formats = ["params"], samples = 8 }
report = { figures = [] }
"""
# What leaves the earlier result, and what is then to replace it. They run in a folder beside their input.
COMMANDS = {
    "run": ("run ../a.toml --set export.formats=['params','nir']", "run ../a.toml --set seed=1"),
    "train": ("train ../a.toml", "train ../a.toml --set seed=1"),
    "sweep": ("sweep ../a.toml --set quantize.bits=6", "sweep ../a.toml --set quantize.bits=8"),
    "export": ("export ../a.esnn ../data.npz --format onnx", "export ../b.esnn ../data.npz --format onnx"),
    "quantize": ("quantize ../a.esnn ../data.npz -o c.esnn", "quantize ../b.esnn ../data.npz -o c.esnn"),
    "simulate": ("simulate ../a.esnn ../data.npz -o a.npz", "simulate ../b.esnn ../data.npz -o a.npz"),
    "report": ("run ../a.toml", "report out"),
    "init": ("init digits", "init lines"),
}
NEED_SPACE = ("open", "mkdir", "fsync", "replace", "rename")


def eventsnn(line):
    with pytest.raises(SystemExit) as ended:
        main(line.split())
    return ended.value.code


def tree(folder):
    """Each file's content, and None for each folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def shown(files, aside=False):
    """The files that a user sees. Those `aside` are a trained network that waits for its run to end."""
    return {
        name: content
        for name, content in files.items()
        if content is not None and ".partial" not in name and name.startswith("out/failed/") == aside
    }


def plant(folder, files):
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name, content in sorted(files.items()):
        (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)


@contextmanager
def at_each_step(root, hook):
    """Call ``hook(name)`` before each change to the files under `root`, and after opening one to write."""
    inside = []

    def call(name):
        if not inside:
            inside.append(name)
            try:
                hook(name)
            finally:
                inside.clear()

    def watched(name, function):
        def change(path, *args, **kwargs):
            ours = isinstance(path, int) or not os.path.isabs(path) or str(path).startswith(str(root))  # noqa: PTH117
            if name == "open":
                ours &= not isinstance(path, int) and bool(
                    set(kwargs.get("mode", args[0] if args else "r")) & set("wxa")
                )
            if ours and not (name == "mkdir" and Path(path).exists()):
                call(name)
            result = function(path, *args, **kwargs)
            if ours and name == "open":
                call("opened")
            return result

        return change

    with pytest.MonkeyPatch.context() as patch:
        for module, name in (
            *((os, name) for name in ("mkdir", "fsync", "replace", "rename", "unlink", "rmdir")),
            (io, "open"),
            (builtins, "open"),
        ):
            patch.setattr(module, name, watched(name, getattr(module, name)))
        yield


@pytest.fixture(params=COMMANDS)
def job(request, tmp_path, monkeypatch):
    """The command, and the folders that it works in, one of which holds an earlier result."""
    y = np.arange(24) % 2
    np.savez(tmp_path / "data.npz", x=np.eye(2)[y], y=y)
    (tmp_path / "a.toml").write_text(SCENARIO)
    for seed, name in enumerate("ab"):
        network = es.feedforward([2, 4, 2], encoder=es.Poisson(steps=8), seed=seed)
        es.train(network, es.Dataset(np.eye(2)[y], y), batches=2).network.save(tmp_path / f"{name}.esnn")
    here, temporary = tmp_path / "here", tmp_path / "temporary"
    here.mkdir()
    temporary.mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setattr(os, "fsync", lambda _: None)  # It stays a step, but no test need wait for the disk.
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(
        Processes,
        "as_completed",
        lambda _, work, data, tasks: ((k, work(data[name], task)) for k, (name, task) in enumerate(tasks)),
    )
    first, second = COMMANDS[request.param]
    assert eventsnn(first) == 0
    return second, here, temporary


def test_a_kill_leaves_nothing_half_written_or_mixed_and_the_next_command_clears_up(job):
    line, here, temporary = job
    before, moments = tree(here), []
    # A killed process leaves the disk as it is at that moment.
    with at_each_step(here.parent, lambda name: moments.append((tree(here), tree(temporary)))):
        assert eventsnn(line) == 0
    old, new = shown(before), shown(tree(here))
    replaced = [name for name in old if new.get(name) != old[name]]

    assert len(moments) >= 5
    for files, _ in itertools.groupby(files for files, _ in moments):
        visible = shown(files)
        assert all(content in (old.get(name), new.get(name)) for name, content in visible.items())
        assert len({visible[name] == old[name] for name in replaced if name in visible}) <= 1
        assert (
            "out/summary.json" not in replaced or "out/summary.json" not in visible or visible in (old, new)
        )
        plant(here, files)
        for folder in {here, *filter(Path.is_dir, [*here.glob("[!.]*"), here / "out/failed"])}:
            recover(folder)
        found = shown(tree(here))
        assert found.items() >= old.items() or found == new
        if waiting := shown(tree(here), aside=True):
            assert waiting["out/failed/model.esnn"] == new["out/model.esnn"]

    # One moment for each way in which the two folders can be littered.
    littered = {
        (*sorted(set(files) - set(before)), bool(scratch)): (files, scratch) for files, scratch in moments
    }
    for files, scratch in littered.values():
        plant(here, files)
        plant(temporary, scratch)
        assert eventsnn(line) == 0
        assert tree(here).keys() >= new.keys() == shown(tree(here)).keys()
        assert not [name for name in tree(here) if ".partial" in name or "failed" in name]
        assert not tree(temporary)


@pytest.mark.parametrize("fault", ["full disk", "Ctrl-C"])
def test_a_fault_at_any_step_leaves_the_earlier_result(job, fault, capsys):
    line, here, temporary = job
    before, steps = tree(here), []
    with at_each_step(here.parent, steps.append):
        assert eventsnn(line) == 0
    names = shown(tree(here)).keys()
    count = sum(name in NEED_SPACE for name in steps)

    assert count >= 4
    # Both faults unwind alike, so a long command needs only a few of the second.
    for last in range(0, count, 1 if fault == "full disk" else 1 + count // 10):
        plant(here, before)
        plant(temporary, {})
        numbers = itertools.count()

        def fail(name, numbers=numbers, last=last):
            number = next(numbers) if name in NEED_SPACE else -1
            if number == last and fault == "Ctrl-C":
                raise KeyboardInterrupt
            # The disk stays full, but a rename that goes back needs no space.
            if fault == "full disk" and (number == last or (number > last and name != "replace")):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        capsys.readouterr()
        with at_each_step(here.parent, fail), suppress(KeyboardInterrupt):
            status = eventsnn(line)

        assert status == {"full disk": 2, "Ctrl-C": 130}[fault]
        assert fault == "Ctrl-C" or "No space left on device. Free some space" in capsys.readouterr().err
        assert tree(here).items() >= before.items()
        assert shown(tree(here)).keys() <= names | shown(before).keys()
        assert not [name for name in tree(here) if ".partial" in name]
        assert not tree(temporary)
