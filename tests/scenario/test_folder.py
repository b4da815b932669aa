import json
from pathlib import Path

import pytest

import eventsnn as es
from eventsnn.scenario.folder import files_in, publish


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def result(folder, *names, passed=True, listed=()):
    summary = {"eventsnn": "0", "passed": passed, "files": [*names, *listed, "summary.json"]}
    return write(folder, dict.fromkeys(names, folder.name) | {"summary.json": json.dumps(summary)})


def contents(folder):
    return {name: (folder / name).read_text() for name in files_in(folder)}


@pytest.fixture
def out(tmp_path):
    out = publish(result(tmp_path / "old", "model", "export/a", "export/float/b"), tmp_path / "out", True)
    return write(out, {"notes.txt": "mine", "export/mine.c": "mine"})


def test_a_result_replaces_all_of_the_earlier_one_and_nothing_else(out, tmp_path):
    new = result(tmp_path / "new", "model")

    publish(new, out, True)

    assert contents(out) == contents(new) | {"notes.txt": "mine", "export/mine.c": "mine"}
    assert not (out / "export/float").exists()


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("move", range(7))
def test_a_fault_at_any_move_leaves_the_earlier_result(out, tmp_path, monkeypatch, move, fault):
    before, replace, moves = contents(out), Path.replace, iter(range(100))

    def failing(source, target):
        if next(moves) == move:
            raise fault
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises((KeyboardInterrupt, es.FileError)):
        publish(result(tmp_path / "new", "model", "report"), out, True)

    assert contents(out) == before


def test_a_failed_result_lies_beside_a_good_one_until_the_next_good_one(out, tmp_path):
    before = contents(out)

    assert publish(result(tmp_path / "bad", "model", passed=False), out, False) == out / "failed"
    assert contents(out).items() > before.items()

    publish(result(tmp_path / "new", "model"), out, True)
    assert not (out / "failed").exists()


def test_a_result_that_finds_a_users_file_in_its_way_goes_beside_it(out, tmp_path):
    before, new = contents(out), result(tmp_path / "new", "model", "export/mine.c")

    assert publish(new, out, True) == out / "result-2"

    assert contents(out).items() > before.items()
    assert contents(out / "result-2") == contents(new)


def test_an_edited_list_of_files_reaches_nothing_outside(tmp_path):
    outside = write(tmp_path / "outside", {"keep": "mine"})
    out = result(tmp_path / "out", listed=["../outside/keep", str(outside / "keep"), "link/keep", ".", 3])
    (out / "link").symlink_to(outside)

    publish(result(tmp_path / "new", "model"), out, True)

    assert contents(outside) == {"keep": "mine"}
