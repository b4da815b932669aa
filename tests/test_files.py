import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import eventsnn as es
from eventsnn.files import changing, recover, temporary_folder, write_atomically


def write_together(folder, contents):
    with changing(folder) as write:
        write(contents, ())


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


def texts(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()
    }


def kills(folder, work):
    """Copies of `folder`, as a kill after each rename or removal of the `work` would leave it."""
    copies = []

    def copying(function):
        def change(*args, **kwargs):
            function(*args, **kwargs)
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))

        return change

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink", "rmdir"):
            patch.setattr(os, name, copying(getattr(os, name)))
        work()
    return list(map(Path, copies))


OLD = dict.fromkeys(["summary.json", "a", "deep/gone"], "old")
NEW = dict.fromkeys(["summary.json", "a", "other/new"], "new")


@pytest.fixture
def killed(tmp_path):
    write_together(live := tmp_path / "live", OLD)

    def replace():
        with changing(live) as write:
            write(NEW, ["deep/gone"])

    return kills(live, replace)


def recovered(folder):
    """Its files after a recovery, which gives the same if it is killed at any step and done again."""
    again = kills(folder, lambda: recover(folder))
    for copy in again:
        shown = {name: text for name, text in texts(copy).items() if ".partial" not in name}
        assert len(set(shown.values()) - {"mine"}) <= 1
        assert "summary.json" not in shown or shown == texts(folder) or "mine" in shown.values()
        recover(copy)
        assert texts(copy) == texts(folder)
    return texts(folder)


def test_a_killed_change_is_undone_before_its_commit_and_finished_after_it(killed):
    found = list(map(recovered, killed))

    assert found == [OLD] * len(OLD) + [NEW] * (len(found) - len(OLD))
    assert not (killed[-1] / "deep").exists()


@pytest.mark.parametrize("name", ["a", "deep/gone", "other/new"])
def test_recovering_keeps_what_was_written_since_the_kill(killed, name):
    for folder in killed:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine")

        assert recovered(folder) in (OLD | {name: "mine"}, NEW | {name: "mine"})


@pytest.mark.parametrize("renames", range(7))
@pytest.mark.parametrize("mine", [{}, {"a": "mine"}])
def test_a_result_that_release_0_2_left_half_replaced_is_put_back(tmp_path, renames, mine):
    folder = tmp_path / "out"
    leaving = [(name, f".eventsnn.partial/earlier-{k}") for k, name in enumerate(OLD)]
    arriving = [(f".eventsnn.partial/new-{k}", name) for k, name in enumerate(reversed(NEW), len(OLD))]
    journal = {"moves": leaving + arriving, "checksums": dict.fromkeys(NEW, zlib.crc32(b"new"))}
    staged = {source: "new" for source, _ in arriving} | {".eventsnn.partial/moves.json": json.dumps(journal)}
    for name, text in (OLD | staged).items():
        write_atomically(folder / name, text)
    for source, target in journal["moves"][:renames]:
        os.renames(folder / source, folder / target)
    for name, text in mine.items():
        (folder / name).write_text(text)

    assert recovered(folder) == OLD | mine


def test_an_edited_record_of_moves_reaches_nothing_outside(tmp_path):
    write_together(tmp_path, {"outside/keep": "mine", "out/.eventsnn.partial/planted": "theirs"})
    (tmp_path / "out/link").symlink_to(tmp_path / "outside")
    (tmp_path / "outside/empty").mkdir()
    names = ["../outside/keep", "link/keep", "link/empty/file"]
    moves = [[f".eventsnn.partial/{k}", name] for k, name in enumerate(names)]
    moves += [["../outside/new", ".eventsnn.partial/planted"]]
    plan = {"moves": moves, "checksums": dict.fromkeys(names, zlib.crc32(b"mine"))}
    (tmp_path / "out/.eventsnn.partial/moves.json").write_text(json.dumps(plan))

    recover(tmp_path / "out")

    assert {path.name for path in (tmp_path / "outside").iterdir()} == {"keep", "empty"}


def test_a_model_s_file_has_the_usual_permissions_and_is_not_held_once_it_is_loaded(tmp_path):
    network = es.feedforward([300, 200])
    path = network.save(tmp_path / "a.esnn")
    weights = es.load(path).projections[0].weights

    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    (tmp_path / "plain").touch()

    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert np.array_equal(weights, network.projections[0].weights)
    with pytest.raises(ValueError, match="WRITEABLE"):
        weights.flags.writeable = True


def test_sparse_weights_and_delays_of_extended_precision_are_saved(tmp_path):
    wide = sparse.csr_array(np.eye(3, dtype=np.longdouble))
    network = es.Network(
        {"in": es.Input(3), "out": es.LIF(3)}, [es.Projection("in", "out", wide, delay=wide)]
    )

    (loaded,) = es.load(network.save(tmp_path / "a.esnn")).projections

    assert loaded.values.tolist() == loaded.delays.tolist() == [1, 1, 1]


@pytest.mark.parametrize("write", ["write_atomically(path, bytes(100_000))", "network.save(path)"])
def test_a_write_that_the_system_cuts_short_leaves_the_earlier_file(tmp_path, write):
    write_atomically(tmp_path / "file", "old")
    script = f"""
import resource, sys
from eventsnn.files import write_atomically
from eventsnn.model import feedforward
path, network = sys.argv[1], feedforward([100, 100])
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
{write}
"""
    # Without -B, the limit would cut a file of bytecode short too.
    command = [sys.executable, "-B", "-c", script, tmp_path / "file"]
    done = subprocess.run(command, capture_output=True, text=True)

    assert f"FileError: Cannot write to {tmp_path / 'file'}: File too large" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
