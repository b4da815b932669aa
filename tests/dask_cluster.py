"""A real scheduler and workers, each a process with a working folder of its own, on loopback only."""

import json
import os
import subprocess
import sys
import time

# Without an address for the dashboard, Dask serves its health checks on every interface.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
PATIENCE = 90  # seconds


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"Waited {PATIENCE} s in vain."
        time.sleep(0.05)


class DaskCluster:
    def __init__(self, folder):
        self.folder, self.processes, self.client = folder, [], None

    def __enter__(self):
        from distributed import Client

        file = self.folder / "scheduler.json"
        try:
            self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
            wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
            self.address = json.loads(file.read_text())["address"]
            self.client = Client(self.address, set_as_default=False)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *failure):
        if self.client:
            self.client.close(timeout=5)
        for process in self.processes:
            process.kill()
            process.wait()

    def add_workers(self, count, **environment):
        total = len(self.client.nthreads()) + count
        options = [self.address, "--no-nanny", "--nthreads", "1", "--local-directory", "."]
        workers = [self._start("worker", *options, **environment) for _ in range(count)]
        wait_until(lambda: len(self.client.nthreads()) == total)
        return workers

    def _start(self, role, *options, **environment):
        place = self.folder / f"{role}-{len(self.processes)}"
        place.mkdir()
        with (place / "log").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", role, *options, *LOOPBACK],
                cwd=place,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} | environment,
                stdout=log,
                stderr=log,
            )
        self.processes.append(process)
        return process
