"""Instructions, flash and RAM of the exported C on an emulated Cortex-M4: 784-256-10 on MNIST.

    python benchmarks/cortex_m4.py [MNIST_FOLDER]

QEMU counts the instructions, so the figures do not depend on this machine or its load.
"""

import sys
import tempfile

from timing import print_table

import eventsnn as es
from eventsnn.export.c import run_firmware

IMAGES = 100


def rows(network, data, bits):
    chip, test = es.quantize(network, data.train, bits=bits), data.test.take(slice(IMAGES))
    with tempfile.TemporaryDirectory() as folder:
        machines = ["host", "sanitizers", "cortex-m4", "cortex-m4-portable"]
        check = es.export.write(chip, folder, test, formats="c", run_on=machines).checks["c"]
        if not check.passed:
            sys.exit(str(check))
        for path in ("portable", "DSP") if bits == 8 else ("portable",):
            run = run_firmware(chip, folder, test.x, portable=path == "portable")
            assert (run.answers == es.predict(chip, test.x)).all()
            figures = (
                run.network_instructions.sum() / run.steps.sum(),
                run.encoder_instructions.sum() / run.steps.sum(),
                run.code_bytes,
                run.constant_bytes,
                run.state_bytes + run.other_ram_bytes,
                (run.answers == test.y).sum(),
            )
            yield bits, path, *(f"{figure:,.0f}" for figure in figures)


def main():
    data = es.load_dataset("mnist", *sys.argv[1:2])
    network = es.feedforward([784, 256, 10], encoder=es.Poisson(steps=25), seed=0)
    network = es.train(network, data.train, epochs=2, batch_size=128).network
    header = ["bits", "path", "instructions a step", "encoder", "code, B", "constants, B", "RAM, B"]
    found = [row for bits in (8, 4, 2) for row in rows(network, data, bits)]
    print_table([*header, f"right, of {IMAGES}"], found)


if __name__ == "__main__":
    main()
