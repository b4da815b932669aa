import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import eventsnn as es
from eventsnn.files import recover, temporary_folder, write_atomically, write_together


def test_writers_that_race_leave_one_whole_set_of_files(tmp_path):
    def write(number):
        write_together(tmp_path, dict.fromkeys(["a", "deep/b", "c"], str(number)))
        write_atomically(tmp_path / "single", str(number) * 1000)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(10, 50)))

    assert {path.name for path in tmp_path.rglob("*")} == {"a", "deep", "b", "c", "single"}
    assert len({(tmp_path / name).read_text() for name in ["a", "deep/b", "c"]}) == 1
    assert (text := (tmp_path / "single").read_text()) == text[:2] * 1000


def test_a_folder_in_a_files_place_is_refused_and_kept(tmp_path):
    write_together(tmp_path, {"a": "old", "b/mine": "mine"})

    with pytest.raises(es.FileError, match="is a folder"):
        write_together(tmp_path, {"a": "new", "b": "new"})

    assert [(tmp_path / name).read_text() for name in ("a", "b/mine")] == ["old", "mine"]


def test_the_temporary_folder_of_a_killed_process_is_removed_and_that_of_a_living_one_is_not(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    script = (
        "from eventsnn.files import *\nwith temporary_folder() as folder: print(folder, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
    ) as process:
        process.stdout.readline()
        with temporary_folder():
            assert len(list(tmp_path.iterdir())) == 2
        process.kill()

    assert len(list(tmp_path.iterdir())) == 1
    with temporary_folder():
        pass
    assert not list(tmp_path.iterdir())


def test_an_edited_record_of_moves_reaches_nothing_outside(tmp_path):
    write_together(tmp_path, {"outside/keep": "mine", "out/.eventsnn.partial/planted": "theirs"})
    (tmp_path / "out/link").symlink_to(tmp_path / "outside")
    (tmp_path / "outside/empty").mkdir()
    names = ["../outside/keep", "link/keep", "link/empty/file"]
    moves = [[f".eventsnn.partial/{k}", name] for k, name in enumerate(names)]
    moves += [["../outside/new", ".eventsnn.partial/planted"]]
    (tmp_path / "out/.eventsnn.partial/moves.json").write_text(json.dumps(moves))

    recover(tmp_path / "out")

    assert {path.name for path in (tmp_path / "outside").iterdir()} == {"keep", "empty"}


def test_a_write_that_the_system_cuts_short_leaves_the_earlier_file(tmp_path):
    write_atomically(tmp_path / "file", "old")
    script = """
import resource, sys
from eventsnn.files import write_atomically
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
write_atomically(sys.argv[1], bytes(100_000))
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "file"], capture_output=True, text=True)

    assert f"FileError: Cannot write to {tmp_path / 'file'}: File too large" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
