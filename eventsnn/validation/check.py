"""`validate`: the engine against an independent reference."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from eventsnn.data import Dataset
from eventsnn.engine.encoding import refuse_raw_samples
from eventsnn.engine.inference import encode, predict
from eventsnn.errors import DataError, ModelError, SettingError
from eventsnn.model import Network
from eventsnn.progress import progress_bar
from eventsnn.validation.drive import Drive, drive_of
from eventsnn.validation.verdict import Validation


def validate(
    network: Network,
    inputs: Any = None,
    *,
    steps: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Validation:
    """Run the network in the engine and in Brian2, both in float64, and compare every spike and voltage.

    Brian2 has no integer arithmetic, so a quantised network is held to the reader of its parameter file.

    Parameters
    ----------
    inputs
        What `simulate` takes, or a `Dataset`, all of whose samples are encoded and compared.
    seed
        For `Background` input, whose draws Brian2 is given.
    """
    if not isinstance(network, Network):
        raise ModelError(f"validate takes an es.Network, not a {type(network).__name__}.")
    if isinstance(inputs, Dataset) and steps is not None:
        raise SettingError(f"steps is {steps!r}, but a Dataset's samples set their own length. Leave it out.")
    if not isinstance(inputs, Dataset):
        refuse_raw_samples(network, inputs)
    if network.arithmetic is not None:
        return _validate_integer(network, inputs, steps)

    from eventsnn.validation.lockstep import Lockstep, Tally, batch_size
    from eventsnn.validation.runtime import b2

    samples, take = _samples(network, inputs, steps)
    size, tally = batch_size(network, take(0, 1).steps), Tally()
    changed = 0 if len(network.inputs) == 1 else None
    with progress_bar("Validating", samples, progress) as advance:
        for start in range(0, samples, size):
            drive = take(start, start + size)
            Lockstep(network, drive, start, tally, seed).run(threads, advance)
            if changed is not None:
                changed += _changed_predictions(network, drive, threads)
    return Validation(
        f"Brian2 {b2.__version__}",
        samples,
        tally.spikes,
        tally.mismatches,
        tally.first,
        tally.voltage_error,
        tally.roundings,
        tally.float32_spikes,
        changed,
    )


def _samples(network: Network, inputs: Any, steps: int | None) -> tuple[int, Callable[[int, int], Drive]]:
    """Return the number of samples, and a function that gives a range of them."""

    def encoded(start: int, stop: int) -> Drive:
        part = inputs.take(np.arange(start, min(stop, len(inputs))))
        return drive_of(network, encode(network, part.x), None)

    if isinstance(inputs, Dataset):
        found = len(inputs), encoded
    else:
        drive = drive_of(network, inputs, steps)
        found = drive.batch, drive.take
    if not found[0]:
        raise DataError("The input to validate has no samples. Give at least one.")
    return found


def _changed_predictions(network: Network, drive: Drive, threads: int | None) -> int:
    encoded, spikes = network.replace(encoder=None, scaling=None), drive.inputs[network.inputs[0]]
    double, single = (
        predict(encoded, spikes, dtype=dtype, threads=threads) for dtype in ("float64", "float32")
    )
    return int(np.count_nonzero(double != single))


def _validate_integer(network: Network, inputs: Any, steps: int | None) -> Validation:
    from eventsnn import export

    if steps is not None:
        inputs = drive_of(network, inputs, steps).inputs
    with tempfile.TemporaryDirectory() as folder:
        check = export.write(network, folder, inputs, formats=["params"]).checks["params"]
    reference = "the reader of its parameter file"
    return Validation(reference, check.samples, check.spikes, check.mismatches, check.first_mismatch)
