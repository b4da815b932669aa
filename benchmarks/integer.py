"""What integers cost on MNIST at 784-256-10: in accuracy, and in time.

    python benchmarks/integer.py FOLDER [--validation]

FOLDER holds MNIST. The networks that are trained for their arithmetic start from the float one. With --validation
the accuracies are those on which the settings were chosen, and the test set is left alone.
"""

import argparse

import numpy as np
from timing import machine, print_table, race

import eventsnn as es

TRAINING = {"batch_size": 128, "label_smoothing": 0.1, "progress": False}
FLOAT_EPOCHS = 8
RETRAINED = {
    "2 bits, trained for it": {"bits": 2, "epochs": 4, "learning_rate": 1e-3},
    "90% pruned, 8 bits": {"bits": 8, "sparsity": 0.9, "epochs": 5},
    "Loihi's arithmetic, trained for it": {"target": "loihi", "epochs": 2, "learning_rate": 3e-4},
}
TIMED_STEPS = 100


def accuracies(trained, train, held_out):
    networks = {"float": trained}
    networks |= {f"{bits} bits, no retraining": es.quantize(trained, train, bits=bits) for bits in (8, 4)}
    networks |= {name: es.train(trained, train, **TRAINING, **own).network for name, own in RETRAINED.items()}
    found = {name: 100 * es.evaluate(network, held_out).accuracy for name, network in networks.items()}
    rows = [
        [name, f"{accuracy:.2f}%", f"{found['float'] - accuracy:.2f}"] for name, accuracy in found.items()
    ]
    print_table([f"{len(held_out):,} samples, 25 steps", "accuracy", "points lost"], rows)


def times(trained, train, held_out):
    network = trained.replace(encoder=es.Poisson(TIMED_STEPS))
    targets = {"float": {}, "8 bits": {"bits": 8}, "Loihi": {"target": "loihi"}}
    some = train.take(np.arange(128))
    networks = {name: es.quantize(network, some, **own) if own else network for name, own in targets.items()}
    inference = race({name: lambda one=one: es.predict(one, held_out.x) for name, one in networks.items()})
    training = race(
        {
            name: lambda own=own: es.train(network, train, epochs=1, **TRAINING, **own)
            for name, own in targets.items()
        },
        rounds=2,
    )
    rows = [
        [
            f"{work}, µs a sample",
            f"{1e6 * seconds['float'] / count:.1f}",
            *(
                f"{1e6 * seconds[name] / count:.1f} ({seconds[name] / seconds['float']:.2f} x)"
                for name in [*targets][1:]
            ),
        ]
        for work, seconds, count in (
            ("inference", inference, len(held_out)),
            ("training", training, len(train)),
        )
    ]
    print_table([f"{TIMED_STEPS} steps", *targets], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    data = es.load_dataset("mnist", arguments.folder)
    held_out = data.validation if arguments.validation else data.test
    untrained = es.feedforward([784, 256, 10], encoder=es.Poisson(steps=25), seed=0)
    trained = es.train(untrained, data.train, epochs=FLOAT_EPOCHS, **TRAINING).network
    print(machine(), end="\n\n")
    accuracies(trained, data.train, held_out)
    print()
    times(trained, data.train, held_out)


if __name__ == "__main__":
    main()
