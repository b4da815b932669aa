import os

import numpy as np
import pytest
from PIL import Image

import eventsnn as es
from eventsnn.data.images import read_images


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_folders_name_the_classes_and_the_parts(tmp_path):
    save(tmp_path / "Train/dark/a.png", np.full((4, 6), 51, np.uint8))
    save(tmp_path / "Train/dark/b.PNG", np.full((4, 6), 51 * 257, np.uint16))
    save(tmp_path / "Train/light/more/c.bmp", np.full((8, 12), 255, np.uint8))
    save(tmp_path / "test/light/clear.png", np.zeros((4, 6, 4), np.uint8))
    (tmp_path / "Train/dark/._a.png").write_text("left by macOS")
    (tmp_path / "notes.md").write_text("mine")

    data = es.load_dataset(tmp_path, validation=0)

    assert (data.schema.shape, data.train.classes) == ((4, 6, 1), ("dark", "light"))
    np.testing.assert_allclose(data.train.x, np.repeat([[0.2], [0.2], [1]], 24, axis=1))
    assert (data.train.y.tolist(), data.test.y.tolist(), data.test.x.min()) == ([0, 0, 1], [1], 1)
    assert "'notes.md'" in data.notes[0]
    assert "resized to 6 x 4" in data.notes[1]


def test_a_stray_or_damaged_image_is_named(tmp_path):
    save(tmp_path / "a.png", np.zeros((2, 2), np.uint8))
    with pytest.raises(es.DataError, match=r"a\.png lies in no class"):
        es.load_dataset(tmp_path)

    (tmp_path / "one").mkdir()
    (tmp_path / "a.png").rename(tmp_path / "one/a.png").write_text("cut")
    with pytest.raises(es.FileError, match=r"a\.png is damaged"):
        es.load_dataset(tmp_path)


def test_linked_folders_are_read_once_and_each_sample_knows_its_file(tmp_path):
    for name in ("set/train/a/1.png", "elsewhere/2.png"):
        save(tmp_path / name, np.zeros((2, 2), np.uint8))
    (tmp_path / "set/train/b").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/train/a/again").symlink_to(tmp_path / "set")

    train = es.load_dataset(tmp_path / "set", test=0, validation=0).train

    assert train.origin["file"].tolist() == ["train/a/1.png", "train/b/2.png"]


def test_a_class_that_cannot_be_read_is_not_left_out(tmp_path, monkeypatch):
    for name in ("a/1.png", "locked/2.png"):
        save(tmp_path / name, np.zeros((2, 2), np.uint8))

    def scandir(path, allowed=os.scandir):
        if str(path).endswith("locked"):  # Permissions would not stop root.
            raise PermissionError(13, "Permission denied")
        return allowed(path)

    monkeypatch.setattr(os, "scandir", scandir)
    with pytest.raises(es.FileError, match="locked: Permission denied"):
        es.load_dataset(tmp_path)


def test_images_of_mixed_forms_are_trained_on_as_new_ones_are_read(tmp_path):
    random = np.random.default_rng(0)
    for k, shape in enumerate([(4, 6), (4, 6), (6, 4), (6, 4, 3), (6, 4), (6, 4, 4), (6, 4), (90, 70)]):
        save(tmp_path / f"a/{k}.png", random.integers(256, size=shape, dtype=np.uint8))

    data = es.load_dataset(tmp_path, test=0, validation=0)

    assert data.schema.shape == (6, 4, 3)
    new = read_images(sorted(tmp_path.glob("a/*")), data.schema)
    np.testing.assert_array_equal(np.rint(255 * data.train.x), new)
