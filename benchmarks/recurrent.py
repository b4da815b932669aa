"""Large recurrent networks in eventsnn, Brian2's C++ standalone mode and ANNarchy, on the same synapses.

All record every spike. Ours is the whole call of `simulate`; a peer's is its simulation loop alone, at its better
thread count. "Loop to loop" takes the time of a 10 ms call off ours. ANNarchy runs CUBA only, in the Python that
--annarchy names.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pooch
from large_networks import MODELS
from scipy import sparse
from timing import digest_of, machine, print_table, race

import eventsnn as es
from eventsnn.runtime.threads import cores

HERE = Path(__file__).parent


def ours(model, dtype, rounds):
    began = time.perf_counter()
    network = model.network(dtype)
    es.simulate(network, **model.drive(0.01))
    prepare, drive = time.perf_counter() - began, model.drive(model.seconds)
    runs = {"run": drive, "start": model.drive(0.01)}
    best = race(
        {name: partial(es.simulate, network, **given, progress=False) for name, given in runs.items()}, rounds
    )
    spikes = es.simulate(network, **model.drive(model.peer_seconds), progress=False).counts["cells"].sum()
    return best | {"prepare": prepare, "spikes": int(spikes)}


def brian2(model, dtype, threads, folder, options):
    import brian2_peer

    rounds = 1 if model.kind == "quiet" else options.rounds
    return brian2_peer.measure(brian2_peer.lif_objects, model, dtype, threads, folder, rounds)


def annarchy(model, dtype, threads, folder, options):
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "v_init.npy", model.v_init())
    for target, weights in zip(("exc", "inh"), model.synapses("float64"), strict=True):
        sparse.save_npz(folder / target, weights, compressed=False)
    settings = json.dumps([dtype, threads, model.peer_seconds, options.rounds])
    # Its build looks for cmake and Python on the path.
    environment = os.environ | {"PATH": f"{Path(options.annarchy).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [options.annarchy, HERE / "annarchy_peer.py", folder, settings]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def at_its_best(peer, name, dtype, options):
    """A peer's builds are kept for as long as its script and the networks stay the same."""
    model = MODELS[name]
    sources = [HERE / f"{peer.__name__}_peer.py", HERE / "large_networks.py"]
    wiring = [weights.indices for weights in model.synapses("float32")]
    digest = digest_of(*(path.read_bytes() for path in sources), *wiring)
    results = {
        threads: peer(
            model,
            dtype,
            threads,
            options.cache / f"{peer.__name__}-{name}-{dtype}-{threads}-{digest}",
            options,
        )
        for threads in sorted({1, cores()})
    }
    threads = min(results, key=lambda threads: results[threads]["run"])
    return results[threads] | {"threads": threads}


def cells(found, model, our_pace):
    if found is None:
        return ["", ""]
    pace = found["run"] / model.peer_seconds
    return [f"{pace:.3g} ({found['threads']} thread{'s' * (found['threads'] > 1)})", f"{pace / our_pace:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--dtypes", nargs="+", choices=["float64", "float32"], default=["float64", "float32"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--annarchy", default=sys.executable, help="a Python that has ANNarchy")
    parser.add_argument(
        "--cache", type=Path, default=pooch.os_cache("eventsnn") / "peers", help="for 10 GB of builds"
    )
    options = parser.parse_args()
    has_annarchy = not subprocess.run(
        [options.annarchy, "-c", "import ANNarchy"], capture_output=True
    ).returncode
    if not has_annarchy:
        print(
            f"ANNarchy is skipped: {options.annarchy} cannot import it. Name another Python with --annarchy."
        )

    speeds, details = [], []
    for name in options.models:
        for dtype in options.dtypes:
            model = MODELS[name]
            wanted = has_annarchy and model.kind == "cuba"
            found = [
                ours(model, dtype, options.rounds),
                at_its_best(brian2, name, dtype, options),
                at_its_best(annarchy, name, dtype, options) if wanted else None,
            ]
            pace = found[0]["run"] / model.seconds
            speeds.append(
                [
                    model.title,
                    dtype,
                    f"{pace:.3g}",
                    *(c for one in found[1:] for c in cells(one, model, pace)),
                ]
            )
            columns = [
                " / ".join(format(one[key], form) for one in found if one)
                for key, form in (("prepare", ".1f"), ("spikes", ","))
            ]
            loop = (found[0]["run"] - found[0]["start"]) / (model.seconds - 0.01)
            details.append([model.title, dtype, *columns, cells(found[1], model, loop)[1]])
            print(*speeds[-1], *columns, file=sys.stderr)
    print(f"{machine()}. Seconds for each simulated second:\n")
    print_table(
        ["network", "dtype", "eventsnn", "Brian2", "times as fast", "ANNarchy", "times as fast"], speeds
    )
    print("\neventsnn / Brian2 / ANNarchy:\n")
    print_table(
        ["network", "dtype", "seconds to build and compile", "spikes", "times Brian2, loop to loop"], details
    )


if __name__ == "__main__":
    main()
