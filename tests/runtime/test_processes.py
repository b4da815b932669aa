"""One network on several MPI processes, all on this machine. Most checks are those of mpi_job.py."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import mpi_job
import numpy as np
import psutil
import pytest
from mpi_job import assert_same_state, mixed_network

import eventsnn as es
from eventsnn.cli import main, mpi
from eventsnn.data.arrays import read_arrays
from eventsnn.ops.buffers import Queue
from eventsnn.runtime import partitions
from eventsnn.runtime.program import Program

SIMULATE = sys.executable, "-m", "eventsnn", "simulate"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def mpiexec(tmp_path):
    """Start a job in the test's folder. Terminating the launcher ends any that is left."""
    started = []

    def start(processes, *command):
        launcher = Path(sysconfig.get_path("scripts"), "mpiexec")
        started.append(subprocess.Popen([launcher, "-n", str(processes), *command], cwd=tmp_path, **PIPES))
        return started[-1]

    yield start
    for job in started:
        job.terminate()
        job.communicate()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run ``eventsnn simulate`` on the mixed network in this process, and return its status and what it said."""
    monkeypatch.chdir(tmp_path)
    mixed_network().save("net.esnn")

    def run(*options):
        mpi.launched.cache_clear()
        with pytest.raises(SystemExit) as ended:
            main(["simulate", "net.esnn", *map(str, options)])
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_four_processes_pass_every_check(mpiexec, tmp_path, monkeypatch):
    # Otherwise each process would compile the kernels.
    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    for job in mpi_job.jobs().values():
        es.simulate(**job, threads=2, state=es.simulate(**job, threads=1).state)
    job = mpiexec(4, sys.executable, "-m", "mpi4py", mpi_job.__file__, tmp_path)
    said = job.communicate(timeout=600)
    assert job.returncode == 0, said[1]
    assert len(list(tmp_path.glob("*.[0-3]"))) == 4 * len(mpi_job.CHECKS)


def test_the_manuals_script_runs_and_a_later_exception_ends_the_job(mpiexec, tmp_path):
    page = (Path(__file__).parents[2] / "docs/large-networks.md").read_text("utf-8")
    more = "    raise OSError('disk full')\nes.simulate(network, steps=1, comm=MPI.COMM_WORLD)"
    (tmp_path / "script.py").write_text(page.partition("```py\n")[2].partition("```")[0] + more)
    job = mpiexec(2, sys.executable, "script.py")
    out, err = job.communicate(timeout=300)
    assert re.match(r"Run\(.*cells: [1-9][\d,]+\)\n", out), err
    assert es.State.load(tmp_path / "state.esnn").step == 1000
    assert (job.returncode, err.count("OSError: disk full")) == (1, 1)


def test_the_command_goes_on_under_mpiexec_and_one_process_reports(command, mpiexec):
    assert command("--steps", 40, "--seed", 9, "--save-state", "state.esnn")[0] == 0
    options = (
        "--steps",
        "60",
        "--state",
        "state.esnn",
        "--save-state",
        "state.esnn",
        "--record",
        "spikes",
        "--json",
    )
    out, err = mpiexec(2, *SIMULATE, "net.esnn", *options).communicate(timeout=300)

    whole = es.simulate(mixed_network(), steps=100, seed=9)
    assert json.loads(out)["spikes"]["cells"] == (whole.spikes["cells"].step >= 40).sum() > 0, err
    assert_same_state(es.State.load("state.esnn"), whole.state)
    assert sorted(path.name for path in Path("spikes").glob("*.npz")) == ["cells.npz", "noisy.npz"]
    with np.load("spikes/noisy.npz") as stored:
        assert np.array_equal(
            stored["neuron"], whole.spikes["noisy"].neuron[whole.spikes["noisy"].step >= 40]
        )


def test_an_error_in_the_first_process_ends_the_command_with_one_message(command, mpiexec):
    Path("mine.npz").write_text("precious")
    job = mpiexec(2, *SIMULATE, "net.esnn", "-o", "mine.npz")
    out, err = job.communicate(timeout=300)
    assert (job.returncode, out, len(err.splitlines())) == (2, "", 1)
    assert "mine.npz exists" in err


def test_a_killed_process_ends_the_job_and_leaves_the_state(command, mpiexec):
    command("--steps", 10, "--save-state", "state.esnn")
    saved = Path("state.esnn").read_bytes()
    job = mpiexec(2, *SIMULATE, "net.esnn", "--steps", "1000000000", "--save-state", "state.esnn")

    def joined():
        family = psutil.Process(job.pid).children(recursive=True)
        ranks = [one for one in family if "net.esnn" in one.cmdline()]
        return [one for one in ranks if any("llvmlite" in part.path for part in one.memory_maps())]

    while len(ranks := joined()) < 2:
        assert job.poll() is None
        time.sleep(0.1)
    ranks[1].kill()
    job.communicate(timeout=60)
    assert job.returncode != 0
    assert Path("state.esnn").read_bytes() == saved


def test_without_mpi4py_a_launched_command_refuses_to_run_copies(command, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "3")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    status, said = command()
    assert status == 2
    assert "one of 3 processes" in said
    assert "pip install" in said


def test_another_librarys_launcher_is_noticed(command):
    done = subprocess.run([*SIMULATE, "net.esnn"], env=os.environ | {"OMPI_COMM_WORLD_SIZE": "3"}, **PIPES)
    assert done.returncode == 2
    assert "but MPI counts 1" in done.stderr


def test_input_with_a_seed_gives_spikes_and_no_predictions(command):
    np.savez("frames.npz", input=(frames := np.random.default_rng(0).random((2, 30, 20)) < 0.1))
    status, said = command("frames.npz", "--seed", 4, "--record", "spikes")
    assert (status, "Predictions" in said) == (0, False)
    assert (
        read_arrays(Path("spikes/cells.npz"))[0].x
        == es.simulate(mixed_network(), frames, seed=4).spikes["cells"]
    )
    assert "Leave out --state and --seed" in command("frames.npz", "--seed", 4, "-o", "answers.csv")[1]
    assert "Two of --output" in command("-o", "cells.npz", "--record", ".")[1]


@pytest.mark.skipif(sys.platform != "linux", reason="It is about Linux's huge pages.")
def test_a_large_queue_takes_memory_only_where_it_is_written():
    before = psutil.Process().memory_info().rss
    queue = Queue.of(64, 10**6, np.float32, False)
    queue.neurons[:: queue.stride] = 1
    assert psutil.Process().memory_info().rss - before < queue.neurons.nbytes / 10


def test_what_is_no_communicator_is_refused():
    with pytest.raises(es.SettingError, match="comm is 2"):
        es.simulate(mixed_network(), steps=1, comm=2)


def test_a_thread_that_fails_before_its_kernel_leaves_none_waiting(monkeypatch):
    def run(program, start, stop, run=Program.run):
        if not program.leads:
            raise MemoryError
        run(program, start, stop)

    monkeypatch.setattr(partitions, "_NANOSECONDS_WORTH_AN_EXCHANGE", 1e-9)
    monkeypatch.setattr(partitions, "cores", lambda: 2)
    monkeypatch.setattr(Program, "run", run)
    with pytest.raises(MemoryError):
        es.simulate(mixed_network(), steps=100, threads=2)
