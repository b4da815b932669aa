"""Record what Lava makes of the seeded networks' exported files: `make lava-vectors`."""

import hashlib
import subprocess
import tempfile
from pathlib import Path

import h5py
import numpy as np
from random_chips import LOIHI_CASES, loihi

import eventsnn as es

ROOT = Path(__file__).parents[1]
PYTHON = ROOT / ".venv-lava/bin/python"
VECTORS = ROOT / "tests/export/lava_vectors.npz"


def digest(folder, spikes):
    """Of all that Lava is given, however HDF5 lays it out."""
    listed = [spikes.tolist()]

    def add(name, part):
        if isinstance(part, h5py.Dataset):
            listed.append((name, np.asarray(part).tolist()))

    with h5py.File(folder / "model.net") as file:
        file.visititems(add)
    return hashlib.sha256(repr(listed).encode()).hexdigest()


def run_lava(folder, spikes):
    np.save(folder / "input.npy", spikes)
    files = [folder / name for name in ("model.net", "input.npy", "output.npz")]
    subprocess.run([PYTHON, ROOT / "export/run_lava.py", *files], check=True, timeout=600)
    with np.load(files[-1]) as found:
        return dict(found)


if __name__ == "__main__":
    vectors = {"version": 1}
    for seed, loud in LOIHI_CASES:
        network, spikes = loihi(seed, loud)
        with tempfile.TemporaryDirectory() as scratch:
            es.export.write(network, scratch, spikes, formats=["netx"])
            found = run_lava(Path(scratch), spikes) | {"digest": digest(Path(scratch), spikes)}
        vectors |= {f"{seed}/{name}": values for name, values in found.items()}
    np.savez_compressed(VECTORS, **vectors)
