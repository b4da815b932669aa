"""The network of docs/tutorial-stdp.md at full size: 400 excitatory neurons learn MNIST by STDP, without labels.

    python benchmarks/stdp_digits.py [FOLDER OF MNIST] [--test] [--picture FILE]

It scores the validation part, on which the settings were chosen, and the test part only if asked.
"""

import argparse
import time

import numpy as np
from timing import machine

import eventsnn as es

NEURONS, LABELLED = 400, 10_000
SHOWN, PAUSE = 700, 300  # steps of 0.5 ms
AT_ONCE = 500  # images in one run


def unit_length(images):
    return images / np.linalg.norm(images, axis=1, keepdims=True)


def untrained(pixels, size):
    excitatory = es.Neurons(
        size,
        """
        dv/dt = (-65 - v + ge * (0 - v) + gi * (-100 - v)) / 100 : 1 (unless refractory)
        dge/dt = -ge / 1
        dgi/dt = -gi / 2
        dtheta/dt = -theta * theta_decay
        """,
        threshold="v > -52 + theta",
        reset="v = -65; theta += theta_plus",
        refractory=5,
        method="euler",
        parameters={"theta_plus": 0.05, "theta_decay": 1e-7},
        initial={"v": -65},
    )
    stdp = es.Plasticity("dx/dt = -x / 20", on_pre="x += 1", on_post="w += 0.005 * (x * 2.5 / 24 - w)")
    weights = np.random.default_rng(0).random((pixels, size)) ** 3
    weights *= 2.5 / np.linalg.norm(weights, axis=0)
    return es.Network(
        {"input": es.Input(pixels), "exc": excitatory, "inh": es.LIF(size)},
        [
            es.Projection("input", "exc", weights, receptor="ge", plasticity=stdp),
            es.Projection("exc", "inh", 2 * np.eye(size)),
            es.Projection("inh", "exc", 17 * (1 - np.eye(size)), receptor="gi"),
        ],
        dt=0.5,
        output="exc",
        encoder=es.Poisson(SHOWN, peak=0.6),
    )


def learn(network, images):
    """Show the images one after another, and return the network with its weights and thresholds fixed."""
    state, period = None, SHOWN + PAUSE
    for first in range(0, len(images), AT_ONCE):
        batch = es.encode(network, images[first : first + AT_ONCE])
        steps, shape = batch.sample * period + batch.step, (batch.batch * period, batch.neurons)
        series = es.Spikes(step=steps, neuron=batch.neuron, shape=shape)
        run = es.simulate(network, series, state=state, record=[], progress=False)
        state = run.state
    fixed = run.network.with_projection("input->exc", plasticity=None)
    fixed = fixed.with_parameters("exc", theta_plus=0, theta_decay=0)
    cells = fixed.populations["exc"].replace(initial={"v": -65, "theta": state.variables["exc.theta"][0]})
    return fixed.replace(populations=fixed.populations | {"exc": cells})


def votes_of(network, images, labels):
    """``[neurons, digits]``: each neuron stands for the digit that makes it fire most."""
    counts = es.scores(network, images)
    favourite = np.argmax([counts[labels == digit].mean(axis=0) for digit in range(10)], axis=0)
    members = np.eye(10)[favourite] * counts.any(axis=0)[:, None]
    return members / np.maximum(members.sum(axis=0), 1)


def accuracy(network, votes, part):
    scores = es.scores(network, unit_length(part.x)) @ votes
    return np.mean((scores.argmax(axis=1) == part.y) & scores.any(axis=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--picture", help="where to save the receptive fields")
    options = parser.parse_args()

    began, data = time.perf_counter(), es.load_dataset("mnist", options.folder)
    images = unit_length(data.train.x)
    network = learn(untrained(images.shape[1], NEURONS), images)
    votes = votes_of(network, images[:LABELLED], data.train.y[:LABELLED])
    print(machine())
    for name in ["validation", "test"][: 1 + options.test]:
        print(f"{name}: {accuracy(network, votes, getattr(data, name)):.2%}")
    print(f"{time.perf_counter() - began:.0f} s in all, and {time.process_time():.0f} s of processor time")
    if options.picture:
        es.plot.receptive_fields(network, "exc", shape=(28, 28)).figure.savefig(options.picture, dpi=80)


if __name__ == "__main__":
    main()
