"""`validate`: the engine against an independent reference."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eventsnn.cluster import connected
from eventsnn.data import Dataset
from eventsnn.errors import DataError, ModelError, SettingError
from eventsnn.files import temporary_folder
from eventsnn.inference.encoding import refuse_raw_samples
from eventsnn.inference.prediction import encode_samples, predict
from eventsnn.model import Network
from eventsnn.progress import Advance, progress_bar
from eventsnn.validation.drive import Drive, drive_of
from eventsnn.validation.verdict import Validation

_MOST_IN_A_PART = 4096  # samples that a worker checks in integers at once


def validate(
    network: Network,
    inputs: Any = None,
    *,
    steps: int | None = None,
    threads: int | None = None,
    seed: int = 0,
    target: str = "numpy",
    progress: bool | None = None,
    client: Any = None,
) -> Validation:
    """Run the network in the engine and in Brian2, both in float64, and compare every spike and voltage.

    Of `Neurons`, every variable and subexpression is compared, and Brian2 starts each step from the engine's variables.
    Of plastic projections, every weight and variable is compared.

    Brian2 has no integer arithmetic, so a quantised network is held to the reader of its parameter file.

    Parameters
    ----------
    inputs
        What `simulate` takes, or a `Dataset`, all of whose samples are encoded and compared.
    steps
        How long to run without input.
    threads
        For the engine's side. By default as many as pay.
    seed
        For `Background` input and noise, whose draws Brian2 is given.
    target
        Brian2's: ``"numpy"``, or ``"cython"``, which needs a C++ compiler and compiles each new kind of model.
    client
        A Dask ``Client``, or a scheduler's address, whose workers share the samples.
    """
    if not isinstance(network, Network):
        raise ModelError(f"validate takes an es.Network, not a {type(network).__name__}.")
    if isinstance(inputs, Dataset) and steps is not None:
        raise SettingError(f"steps is {steps!r}, but a Dataset's samples set their own length. Leave it out.")
    if not isinstance(inputs, Dataset):
        refuse_raw_samples(network, inputs)
    if network.arithmetic is not None:
        if client is None:
            return _validate_integer(network, inputs, steps, threads)
        samples, take = _samples(network, inputs, steps)
        with connected(client) as cluster:
            parts = [
                (part.start, take(part.start, part.stop)) for part in cluster.parts(samples, _MOST_IN_A_PART)
            ]
            return _merged(cluster.map(_validate_integer_part, network, parts))

    from eventsnn.validation.lockstep import batch_size
    from eventsnn.validation.runtime import checked_target

    checked_target(target)
    samples, take = _samples(network, inputs, steps)
    size = batch_size(network, _drive(network, take(0, 1)).steps)
    batches = ((start, take(start, start + size)) for start in range(0, samples, size))
    check = partial(_validate_batch, seed=seed, target=target, threads=threads)
    if client is None:
        with progress_bar("Validating", samples, progress) as advance:
            return _merged([check(network, batch, advance=advance) for batch in batches])
    with connected(client) as cluster, cluster.importing("eventsnn.validation.runtime"):
        return _merged(
            cluster.map(partial(check, threads=1 if threads is None else threads), network, list(batches))
        )


def _validate_batch(
    network: Network,
    batch: tuple[int, Dataset | Drive],
    seed: int,
    target: str,
    threads: int | None,
    advance: Advance = lambda amount: None,
) -> Validation:
    """No batch depends on another, so it does not matter where each runs."""
    from eventsnn.validation.lockstep import Lockstep, LockstepTally
    from eventsnn.validation.runtime import b2

    drive, tally = _drive(network, batch[1]), LockstepTally()
    Lockstep(network, drive, batch[0], tally, seed, target).run(threads, advance)
    can_predict = len(network.inputs) == 1 and tally.float32_spikes is not None
    return Validation(
        f"Brian2 {b2.__version__}",
        drive.batch,
        tally.spikes,
        tally.mismatches,
        tally.first,
        tally.voltage_error,
        tally.roundings,
        tally.float32_spikes,
        _changed_predictions(network, drive, threads) if can_predict else None,
        _can_fire(network),
    )


def _validate_integer_part(network: Network, batch: tuple[int, Dataset | Drive]) -> Validation:
    start, part = batch
    found = _validate_integer(network, part if isinstance(part, Dataset) else part.inputs, None, 1)
    return (
        replace(found, first=f"counting from sample {start}, {found.first}")
        if start and found.first
        else found
    )


def _merged(found: Sequence[Validation]) -> Validation:
    def over(name: str, combine: Callable[[list[Any]], Any] = sum) -> Any:
        values = [value for one in found if (value := getattr(one, name)) is not None]
        return combine(values) if values else None

    counts = ("samples", "spikes", "mismatches", "roundings", "float32_spikes", "float32_predictions")
    return Validation(
        reference=over("reference", lambda names: " and ".join(dict.fromkeys(names))),
        first=over("first", lambda firsts: firsts[0]),
        voltage_error=over("voltage_error", lambda errors: float(np.max(errors))),
        spiking=over("spiking", any),
        **{name: over(name) for name in counts},
    )


def _samples(
    network: Network, inputs: Any, steps: int | None
) -> tuple[int, Callable[[int, int], Dataset | Drive]]:
    """Return the number of samples, and a function that gives a range of them."""
    found: tuple[int, Callable[[int, int], Dataset | Drive]]
    if isinstance(inputs, Dataset):
        found = len(inputs), lambda start, stop: inputs.take(slice(start, stop))
    else:
        drive = drive_of(network, inputs, steps)
        found = drive.batch, drive.take
    if not found[0]:
        raise DataError("The input to validate has no samples. Give at least one.")
    return found


def _drive(network: Network, part: Dataset | Drive) -> Drive:
    return drive_of(network, encode_samples(network, part.x), None) if isinstance(part, Dataset) else part


def _changed_predictions(network: Network, drive: Drive, threads: int | None) -> int:
    encoded, spikes = network.replace(encoder=None, scaling=None), drive.inputs[network.inputs[0]]
    double, single = (
        predict(encoded, spikes, dtype=dtype, threads=threads) for dtype in ("float64", "float32")
    )
    return int(np.count_nonzero(double != single))


def _validate_integer(network: Network, inputs: Any, steps: int | None, threads: int | None) -> Validation:
    from eventsnn import export

    if steps is not None:
        inputs = drive_of(network, inputs, steps).inputs
    with temporary_folder() as folder:
        check = export.write(network, folder, inputs, formats=["params"], threads=threads).checks["params"]
    reference = "the reader of its parameter file"
    return Validation(
        reference,
        check.samples,
        check.spikes,
        check.mismatches,
        check.first_mismatch,
        spiking=_can_fire(network),
    )


def _can_fire(network: Network) -> bool:
    return any(population.spiking for population in network.populations.values())
