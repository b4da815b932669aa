"""The jobs of test_concurrency.py. As a script it plays one of the scenes that need a new process."""

import faulthandler
import hashlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import eventsnn as es

X = np.random.default_rng(0).random((48, 20))
SPIKES = np.random.default_rng(1).random((30, 20)) < 0.4


def new_network():
    return es.feedforward([20, 24, 3], encoder=es.Poisson(12))


def simulate(network):
    return es.simulate(network, np.stack([SPIKES, SPIKES[::-1]]), threads=2).output


def predict(network):
    return es.predict(network, X, threads=2)


def train(network):
    fit = es.train(network, es.Dataset(X, X[:, :3].argmax(1)), epochs=2, batch_size=16, threads=2)
    return fit.network.projections[0].weights


def stream(network):
    live = es.Stream(network)
    return np.array([live.step(frame) for frame in SPIKES])


def quantize(network):
    return es.quantize(network, SPIKES, bits=4).projections[0].weights


def export(network):
    with tempfile.TemporaryDirectory() as folder:
        result = es.export.write(es.quantize(network, SPIKES), folder, SPIKES, formats=["params", "onnx"])
        assert result.passed, result
        return np.frombuffer(b"".join(file.read_bytes() for file in result.files), np.uint8)


JOBS = [simulate, predict, train, stream, quantize, export]


def digest(job, network=None):
    result = job(network or new_network())
    assert result.any()
    return hashlib.sha256(result.tobytes()).hexdigest()


def at_once(jobs, network=None):
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait()
        return digest(job, network)

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def fork(work):
    """Fork now, and return a function that has the child do `work`. A child that hangs shows where, and dies."""
    ours, theirs = multiprocessing.Pipe()
    if not (child := os.fork()):
        try:
            ours.close()
            theirs.recv()
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(120)
            theirs.send(work())
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    theirs.close()

    def result():
        ours.send("go")
        os.waitpid(child, 0)
        return ours.recv()

    return result


def first_calls():
    return at_once(JOBS)


def forks_in_a_first_call():
    """Fork as a thread imports the engine, first uses NetworkX, imports the compiler, and traces a kernel."""
    reached, children = threading.Semaphore(0), []
    moments = {("traced.py", "<module>"), ("mathimpl.py", "<module>"), ("step.py", "step")}
    moments.add(("decorators.py", "compile"))

    def watch(frame, event, argument):
        moment = os.path.basename(frame.f_code.co_filename), frame.f_code.co_name  # noqa: PTH119 (for speed)
        if moment in moments:
            moments.remove(moment)
            reached.release()
            time.sleep(0.1)

    threading.settrace(watch)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(digest, simulate)
        for _ in range(4):
            assert reached.acquire(timeout=120), moments
            children.append(fork(lambda: digest(simulate)))
        return [first.result(), *(child() for child in children)]


def forks_during_work():
    """One thread stands still in a cached property, which is locked before Python 3.12. Two go through the jobs."""
    import networkx

    class Stalling(networkx.DiGraph):
        def __getattribute__(self, name):
            if name == "_node":
                inside.set()
                done.wait()
            return super().__getattribute__(name)

    def work(jobs):
        while not done.is_set():
            for job in jobs:
                digest(job)

    def every_job():
        return [digest(job) for job in JOBS]

    every_job()
    inside, done = threading.Event(), threading.Event()
    with ThreadPoolExecutor(3) as pool:
        try:
            workers = [pool.submit(work, jobs) for jobs in (JOBS, JOBS[::-1])]
            children = []
            for _ in range(4):
                time.sleep(0.03)
                children.append(fork(every_job))
            workers.append(pool.submit(lambda: Stalling().nodes))
            assert inside.wait(120)
            children.append(fork(every_job))
        finally:
            done.set()
        for worker in workers:
            worker.result()
    return [child() for child in children]


def forks_between_two_locks():
    """A thread holds one lock and asks for the next only once the fork waits, as `validate` does to compile."""
    from eventsnn.locks import fork_safe_lock

    def nest(outer, inner):
        with outer:
            inside.release()
            time.sleep(0.1)
            with inner:
                return True

    locks, inside, found = [fork_safe_lock(), fork_safe_lock()], threading.Semaphore(0), []
    faulthandler.dump_traceback_later(120, exit=True)
    with ThreadPoolExecutor(1) as pool:
        for order in (locks, locks[::-1]):
            nested = pool.submit(nest, *order)
            inside.acquire()
            found += [fork(lambda: all(lock.acquire(blocking=False) for lock in locks))(), nested.result()]
    return found


if __name__ == "__main__":
    sys.setswitchinterval(1e-4)
    print(json.dumps(globals()[sys.argv[1]]()))
