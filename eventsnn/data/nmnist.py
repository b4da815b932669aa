"""N-MNIST's event files (Orchard et al. 2015)."""

from pathlib import Path

import numpy as np

from eventsnn.checks import real_number, whole_number
from eventsnn.data.dataset import Dataset
from eventsnn.data.reading import reading, require_size
from eventsnn.errors import DataError, FileError, SettingError
from eventsnn.files import PathLike
from eventsnn.model import Spikes

SIDE = 34
NEURONS = 2 * SIDE * SIDE
DIGITS = tuple("0123456789")
EVENT_BYTES = 5


def nmnist_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[0-9]/*.[bB][iI][nN]") if not path.name.startswith("."))


def read_nmnist(folder: PathLike, *, dt: float = 1.0, steps: int | None = None) -> Dataset:
    """Read ``Train`` or ``Test``, which holds a folder of ``.bin`` files for each digit.

    Neurons are numbered ``[polarity, y, x]``, as NIR graphs take them. A step counts the events of `dt` ms. All
    samples last `steps`: by default as long as the longest, or else later events are left out.
    """
    dt = real_number("dt", dt, 0.001, error=SettingError)
    if not (files := nmnist_files(Path(folder))):
        raise FileError(f"{folder} has no files such as 7/00001.bin. Give N-MNIST's folder Train or Test.")
    limit = None if steps is None else whole_number("steps", steps, 1, error=SettingError)
    samples = [_recording(file, dt, limit) for file in files]
    return Dataset(Spikes.stack(samples).replace(lengths=None), [file.parent.name for file in files], DIGITS)


def _recording(path: Path, dt: float, steps: int | None) -> Spikes:
    with reading(path, "an N-MNIST recording"):
        require_size(path, size := path.stat().st_size)
        if not size or size % EVENT_BYTES:
            raise ValueError(f"it has {size:,} bytes, and an event takes {EVENT_BYTES}")
        x, y, high, middle, low = np.fromfile(path, np.uint8).reshape(-1, EVENT_BYTES).T.astype(np.int32)
        if (far := max(x.max(), y.max())) >= SIDE:
            raise DataError(f"An event lies at pixel {far}, and N-MNIST has {SIDE} a side. Check the folder.")
    microseconds = (high & 0x7F) << 16 | middle << 8 | low
    step = (microseconds / (1000 * dt) + 1e-9).astype(np.int32)
    steps = steps or int(step.max()) + 1
    neuron, kept = ((high >> 7) * SIDE + y) * SIDE + x, step < steps
    return Spikes(step=step[kept], neuron=neuron[kept], shape=(steps, NEURONS))
