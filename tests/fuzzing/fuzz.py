"""Feed damaged files to every reader, under caps on memory and time. It needs Linux.

    python tests/fuzzing/fuzz.py [--inputs N] [--seed S] [--only READER ...] [--keep FOLDER]

An input must give a result or an es.Error. Anything else is a fault: another exception, a crash, a hang, or memory
that the file's size does not explain. The exit status is 1 if there was one.
"""

import argparse
import multiprocessing
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil
from damage import damaged
from subjects import SUBJECTS, write_samples

import eventsnn as es
from eventsnn.export.reader import FormatError

PACKAGE = f"{Path(es.__file__).parent}{os.sep}"
HEADROOM_BYTES = 2**31  # that a process may take on top of what it has after a sound file
READING_BYTES = 2**28  # that reading one of these small files may touch
SECONDS = {"read": 5, "use": 60}  # of CPU. Using a model may compile kernels


def inputs(subject, place, seed, first, count):
    """Yield each number and the file that is damaged until the next is asked for."""
    samples = {path: path.read_bytes() for path in sorted(place.glob(subject.samples))}
    for number in range(first, count):
        random = Random(f"{seed} {number}")
        path, content = random.choice(list(samples)), None
        while content is None:
            with suppress(Exception):  # Not every format can hold every kind of damage.
                content = damaged(path.name, samples[path], random)
        path.write_bytes(content)
        yield number, path
        path.write_bytes(samples[path])


def peak():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def described(error):
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([one for one in frames if one.filename.startswith(PACKAGE)] or frames)[-1]
    return f"{type(error).__name__} at {frame.filename.removeprefix(PACKAGE)}:{frame.lineno}\t{str(error)[:150]!a}"


def hidden_fault(error):
    """Readers call any exception damage. A failed allocation is not, nor a slip in what interprets a table."""
    while error := error.__cause__:
        slip = isinstance(error, LookupError | TypeError | AttributeError | ArithmeticError)
        if isinstance(error, MemoryError) or (slip and re.search("tables|recordings", described(error))):
            return described(error)
    return None


def outcome(subject, path):
    """Return "accepted", "refused", or the fault."""
    before, after, verdict = peak(), None, "accepted"
    try:
        signal.setitimer(signal.ITIMER_PROF, SECONDS["read"])
        result, after = subject.read(path), peak()
        signal.setitimer(signal.ITIMER_PROF, SECONDS["use"])
        subject.use(result)
    except (es.Error, FormatError) as error:
        verdict = hidden_fault(error) or "refused"
    except BaseException as error:
        verdict = described(error)
    signal.setitimer(signal.ITIMER_PROF, 0)
    taken = (after or peak()) - before
    return f"reading took memory\t{taken >> 20} MiB" if taken > READING_BYTES else verdict


def work(subject, place, seed, first, count, pipe):
    """Report on inputs until they end, or until one has raised the peak of memory, which would hide the next."""
    for path in place.glob(subject.samples):
        content = path.read_bytes()
        subject.use(subject.read(path))
        path.write_bytes(content)
    for stream in (1, 2):  # Libraries complain there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    cap, start = psutil.Process().memory_info().vms + HEADROOM_BYTES, peak()
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for number, path in inputs(subject, place, seed, first, count):
        pipe.send((number, None))
        pipe.send((number, outcome(subject, path)))
        if peak() - start > READING_BYTES:
            return


def outcomes(subject, samples, seed, count):
    """Yield each input's number and outcome. A new process goes on where one died."""
    context, first = multiprocessing.get_context("fork"), 0
    while first < count:
        with tempfile.TemporaryDirectory() as scratch:
            place = Path(shutil.copytree(samples, Path(scratch, "samples")))
            ours, theirs = context.Pipe(duplex=False)
            worker = context.Process(target=work, args=(subject, place, seed, first, count, theirs))
            worker.start()
            theirs.close()
            number = None
            with suppress(EOFError):
                while True:
                    number, verdict = ours.recv()
                    if verdict:
                        yield number, verdict
            worker.join()
            if number is None:
                raise RuntimeError(f"A sound file of {subject.samples} was not read.")
            if verdict is None:
                yield (
                    number,
                    "it hung" if worker.exitcode == -signal.SIGPROF else f"it crashed with {worker.exitcode}",
                )
            first = number + 1


def keep(subject, samples, seed, number, folder):
    place = Path(shutil.copytree(samples, folder / f"{seed}-{number}", dirs_exist_ok=True))
    return next(inputs(subject, place, seed, number, number + 1))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--inputs", type=int, default=1000, help="for each reader")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), metavar="READER")
    parser.add_argument("--keep", type=Path, help="a folder for the first file of each fault")
    options, faults = parser.parse_args(), []
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch:
        write_samples(samples := Path(scratch))
        print("| reader | accepted | refused | faults |\n|---|---|---|---|", flush=True)
        for name in options.only:
            counts = Counter()
            for number, verdict in outcomes(SUBJECTS[name], samples, options.seed, options.inputs):
                kind = verdict.partition("\t")[0]
                counts[kind] += 1
                if kind not in ("accepted", "refused") and counts[kind] == 1:
                    where = options.keep and keep(
                        SUBJECTS[name], samples, options.seed, number, options.keep / name.replace(" ", "-")
                    )
                    faults.append(f"{name}, {where or f'input {number}'}: {verdict}")
            fine = counts.pop("accepted", 0), counts.pop("refused", 0)
            print(f"| {name} | {fine[0]:,} | {fine[1]:,} | {counts.total()} |", flush=True)
    print(*faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
