"""The built-in data sets, and `load_dataset`."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from eventsnn.data.arrays import SUFFIXES, Samples, read_arrays
from eventsnn.data.dataset import Dataset, Splits, class_indices
from eventsnn.data.download import Download, fetch
from eventsnn.data.idx import read_idx_folder
from eventsnn.data.splitting import hold_out
from eventsnn.errors import DataError, FileError, SettingError
from eventsnn.files import PathLike
from eventsnn.model import Spikes

VALIDATION_SHARE = 0.1
MAX_VALIDATION_SAMPLES = 5000
TEST_SHARE = 0.2

NUMERALS = tuple("0123456789")
CLOTHES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
BUILT_IN = {"digits": NUMERALS, "mnist": NUMERALS, "fashion-mnist": CLOTHES}
DOWNLOADS = {
    "mnist": Download(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        {
            "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Download(
        ("https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",),
        {
            "train-images-idx3-ubyte.gz": "md5:8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "md5:25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "md5:bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "md5:bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
}

Parts = tuple[Dataset, Dataset | None]


def load_dataset(
    name: PathLike,
    path: PathLike | None = None,
    *,
    validation: float | None = None,
    test: float | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Splits:
    """Load and split ``"digits"``, ``"mnist"``, ``"fashion-mnist"``, an IDX folder or an ``.npz`` file.

    Images of the built-in sets and of IDX folders come flat, as float32 in 0..1.

    Parameters
    ----------
    path
        The folder that holds a built-in set's files. Without it they are downloaded, once.
    validation
        The share of the training part to hold out. By default a tenth, and at most 5,000 samples.
    test
        The share to hold out first, for data with no test part of its own. By default a fifth.
    seed
        Chooses the samples that are held out. The test part of a built-in set is the same for every seed.
    """
    source = spelt_as_built_in(str(name), BUILT_IN)
    if path is not None and source not in DOWNLOADS:
        raise SettingError(f"A path is for {' and '.join(DOWNLOADS)}; {source!r} takes none. Leave it out.")
    if source == "digits":
        rest, test_part = _digits(), None
    elif source in DOWNLOADS:
        folder = fetch(source, DOWNLOADS[source], progress) if path is None else Path(path).expanduser()
        rest, test_part = read_idx_folder(folder)
    else:
        rest, test_part = _from_path(Path(source).expanduser())

    if test_part is None:
        share = TEST_SHARE if test is None else test
        rest, test_part = hold_out(rest, share, 0 if source in BUILT_IN else seed, "The test share")
    elif test is not None:
        raise SettingError(f"The test share is {test!r}, but {source} has its own test part. Leave it out.")
    if validation is None:
        validation = min(VALIDATION_SHARE, MAX_VALIDATION_SAMPLES / max(len(rest), 1))
    train, validation_part = hold_out(rest, validation, seed, "The validation share")

    # Pixels stay bytes until they are split, so that the large float array is made only once.
    pixels = (source in BUILT_IN or Path(source).expanduser().is_dir()) and train.x.dtype == np.uint8

    def finish(part: Dataset) -> Dataset:
        x = np.divide(part.x, 255, dtype=np.float32) if pixels else part.x
        return Dataset(x, part.y, BUILT_IN.get(source, part.classes))

    return Splits(finish(train), *(finish(part) if part else None for part in (validation_part, test_part)))


def labelled(samples: Samples, classes: Sequence[str] | None) -> Dataset:
    """Return a file's samples with their labels numbered as in `classes`.

    Numbers name a class where every class has a number for a name; otherwise they are its index.
    """
    labels = samples.labels
    if labels is not None and classes is not None and all(name.lstrip("-").isdigit() for name in classes):
        labels = class_indices("A label", labels, classes)
    dense = samples.encoded and not isinstance(samples.x, Spikes)
    return Dataset(Spikes.from_dense(samples.x) if dense else samples.x, labels, classes)


def spelt_as_built_in(source: str, names: Collection[str]) -> str:
    """Take ``"MNIST"`` for ``"mnist"``, unless a file or a folder has that name."""
    return source.lower() if source.lower() in names and not Path(source).exists() else source


def neither_file_nor_name(path: Path, kind: str, names: Collection[str]) -> FileError:
    close = get_close_matches(path.name.lower(), list(names), n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "Check the path."
    return FileError(f"{path} is no file and no built-in {kind} ({', '.join(names)}). {hint}")


def _digits() -> Dataset:
    # Importing scikit-learn takes a second; reading the table that it ships takes a hundredth of that.
    package = find_spec("sklearn")
    if package is None or package.origin is None:
        raise FileError("The digits come with scikit-learn. Install it: pip install scikit-learn")
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", np.float32, delimiter=",")
    return Dataset(table[:, :-1] / 16, table[:, -1])


def _from_path(path: Path) -> Parts:
    if path.is_dir():
        return read_idx_folder(path)
    if path.suffix.lower() not in SUFFIXES:
        if path.exists():
            raise FileError(
                f"{path} is of no known kind. Give an .npy or .npz file, or a folder of IDX files."
            )
        raise neither_file_nor_name(path, "data set", BUILT_IN)
    train, test = read_arrays(path)
    labels = [part.labels for part in (train, test) if part is not None]
    if any(part is None for part in labels):
        raise DataError(f"{path} has no labels. Save them too, as in np.savez(path, x=samples, y=labels).")
    classes = tuple(map(str, np.unique(np.concatenate([part for part in labels if part is not None]))))
    return labelled(train, classes), None if test is None else labelled(test, classes)
