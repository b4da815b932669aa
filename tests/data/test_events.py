import json
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import eventsnn as es
from eventsnn.cli import app
from eventsnn.data.arrays import read_arrays
from eventsnn.data.events import aedat

TONIC = [("x", int), ("y", int), ("t", int), ("p", int)]
SENSOR = (50, 30)


def random_events(count, seed=0, sensor=SENSOR, microseconds=500_000):
    random, events = np.random.default_rng(seed), np.zeros(count, TONIC)
    for name, limit in zip("xytp", (*sensor, microseconds, 2), strict=True):
        events[name] = random.integers(limit, size=count)
    events["t"].sort()
    events["t"][:1] = 0
    return events


def histogram(events, dt=1, sensor=SENSOR):
    counts = np.zeros((events["t"].max() // (1000 * dt) + 1, *sensor[::-1], 2), int)
    np.add.at(counts, (events["t"] // (1000 * dt), events["y"], events["x"], events["p"]), 1)
    return counts


def write(path, events, kind, sensor=SENSOR):
    """Encode with faery, which shares no code with our reading of DAT files and headers."""
    faery = pytest.importorskip("faery")
    theirs = np.zeros(events.size, faery.EVENTS_DTYPE)
    for name, ours in zip(("t", "x", "y", "on"), "txyp", strict=True):
        theirs[name] = events[ours]
    version = {} if kind == "aedat4" else {"version": kind}
    path = path.with_suffix({"aedat4": ".aedat4", "dat2": ".dat"}.get(kind, ".raw"))
    faery.events_stream_from_array(theirs, sensor).to_file(path, **version)
    return path


@pytest.mark.parametrize(
    ("name", "sensor", "count", "shape"),
    [
        ("davis346.aedat4", None, 117_667, (260, 346, 2)),
        ("evt3.raw", None, 219_596, (720, 1280, 2)),
        ("ncars.dat", (120, 100), 2_009, (100, 120, 2)),
    ],
)
def test_published_recordings_have_their_known_counts(data_folder, name, sensor, count, shape):
    pytest.importorskip("faery")
    recording = es.EventRecording(data_folder / "events" / name, sensor=sensor)
    coarse = es.EventRecording(data_folder / "events" / name, sensor=sensor, dt=0.7, downsample=7)
    assert (recording.read().count.sum(), recording.shape) == (count, shape)
    assert sum(chunk.count.sum() for chunk in coarse.chunks(3)) == count


@pytest.mark.parametrize("kind", ["aedat4", "evt2", "evt3", "dat2"])
def test_every_format_gives_the_histogram_and_notices_a_cut(tmp_path, kind):
    events = random_events(150_000)
    recording = es.EventRecording(path := write(tmp_path / "a", events, kind), dt=2)
    expected = histogram(events, 2).reshape(250, -1)
    assert recording.shape == (30, 50, 2)
    assert_array_equal(recording.read().to_dense(), expected)
    assert_array_equal(np.concatenate([chunk.to_dense() for chunk in recording.chunks(7)]), expected)

    whole = path.read_bytes()
    for length in (len(whole) // 2 | 1, len(whole) // 2 & ~1, 5):
        if kind != "aedat4" and (len(whole) - length) % 2 == 0 and length > 5:
            continue
        path.write_bytes(whole[:length])
        with pytest.raises(es.FileError, match="cut short"):
            es.EventRecording(path).read()
    path.write_bytes(b"")
    with pytest.raises(es.FileError, match="is empty"):
        es.EventRecording(path)


@pytest.mark.parametrize(
    ("field", "cause"), [("table", "points outside"), ("packet", "reaches past its end"), ("text", "utf-8")]
)
def test_an_aedat_file_s_offsets_are_checked_before_faery_follows_them(tmp_path, field, cause):
    path = write(tmp_path / "a", random_events(10), "aedat4")
    damaged = bytearray(path.read_bytes())
    first_packet = 18 + int.from_bytes(damaged[14:18], "little")
    damaged[{"table": 19, "packet": first_packet + 7, "text": damaged.index(b"<node") + 2}[field]] ^= 0xFF
    path.write_bytes(damaged)
    with pytest.raises(es.FileError, match=cause):
        es.EventRecording(path)


def test_an_aedat_recording_that_was_never_closed_is_read(tmp_path):
    path = write(tmp_path / "a", random_events(10), "aedat4")
    content = path.read_bytes()
    index = aedat._index(content[18:])
    path.write_bytes(content[: index + 3].replace(index.to_bytes(8, "little"), b"\xff" * 8, 1))
    assert es.EventRecording(path).read().count.sum() == 10


def test_cropping_and_downsampling_keep_every_event_inside():
    events = random_events(5000)
    shuffled = np.random.default_rng(0).permutation(events)
    recording = es.EventRecording(shuffled, sensor=(*SENSOR, 1), crop=(3, 4, 10, 7), downsample=4)
    padded = np.pad(histogram(events)[:, 4:11, 3:13].sum(axis=-1), [(0, 0), (0, 1), (0, 2)])
    assert recording.shape == (2, 3, 1)
    assert_array_equal(recording.read().to_dense(), padded.reshape(-1, 2, 4, 3, 4).sum((2, 4)).reshape(-1, 6))


def test_bins_follow_the_recordings_span_and_not_its_events():
    events = np.array([(0, 0, 250_000, 1), (0, 0, 900_000, -1)], TONIC)
    spikes = es.EventRecording(events, sensor=(1, 1), dt=200).read()
    assert (spikes.steps, spikes.step.tolist(), spikes.neuron.tolist()) == (5, [1, 4], [1, 0])
    window = es.EventRecording(events, sensor=(1, 1), dt=0.1, start=249.7, duration=100)
    assert [(chunk.steps, chunk.step.tolist()) for chunk in window.chunks(600)] == [(600, [3]), (400, [])]


def dat(path, times, header=b"% Version 2\n% Width 4\n% Height 4\n"):
    path.write_bytes(header + b"\0\x08" + np.array([(t, 1) for t in times], "<u4").tobytes())
    return path


def test_a_dat_files_clock_wraps_round(tmp_path):
    recording = es.EventRecording(dat(tmp_path / "A.DAT", [2**32 - 1000, 5000]))
    assert recording.read().step.tolist() == [(2**32 - 1000) // 1000, (2**32 + 5000) // 1000]


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda path: dat(path, []), {}, "a.dat: The recording holds no events"),
        (lambda path: dat(path, [0], b"% Version 2\n"), {"sensor": (1, 1)}, "x=1, y=0, outside the sensor"),
        (lambda path: dat(path, [0]), {"sensor": (8, 8)}, "4 x 4 pixels, not 8 x 8"),
        (lambda path: dat(path, [0], b"% Version 2\n"), {}, r"Give sensor=\(width"),
        (lambda path: dat(path, [0], b""), {}, "Prophesee's header"),
        (lambda path: dat(path, [0]), {"crop": (2, 0, 3, 1)}, "crop's width is 3"),
        (lambda path: path, {}, "Cannot read"),
        (lambda path: np.array([(0, 0, 16 * 10**14, 0)], TONIC), {"sensor": (1, 1)}, "give start"),
        (lambda path: np.array([(0, 0, -5, 0)], TONIC), {"sensor": (1, 1)}, "before the beginning"),
        (lambda path: np.zeros((5, 4)), {}, "fields t"),
        (lambda path: np.array([(0, 0.25, 1)], [(n, float) for n in "xtp"]), {}, "whole microseconds"),
    ],
)
def test_a_bad_recording_gets_a_clear_error(tmp_path, make, options, message):
    with pytest.raises(es.Error, match=message):
        es.EventRecording(make(tmp_path / "a.dat"), **options).read()


def test_without_faery_the_error_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "faery", None)
    (tmp_path / "a.aedat4").write_bytes(b"#!AER-DAT4.0\r\n")
    with pytest.raises(es.UnsupportedError, match='pip install "faery'):
        es.EventRecording(tmp_path / "a.aedat4")


def test_heidelbergs_half_precision_seconds_do_not_overflow(tmp_path):
    with h5py.File(path := tmp_path / "shd.h5", "w") as file:
        times = file.create_dataset("spikes/times", (2,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (2,), h5py.vlen_dtype(np.uint16))
        times[0], units[0], times[1], units[1] = [0.5, 1.25], [3, 699], [0.0, 0.0, 0.0], [1, 1, 1]
        file["labels"], file["extra/keys"] = np.array([1, 0], np.uint16), [b"null", b"eins"]
    data = es.load_dataset(path, test=path, validation=0).test
    assert (data.x.step.tolist(), data.x.count.tolist()) == ([500, 1250, 0], [1, 1, 3])
    assert (data.y.tolist(), data.classes, data.x.lengths.tolist()) == ([1, 0], ("null", "eins"), [1251, 1])
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(es.FileError, match="cut short"):
        es.read_heidelberg(path)


def heidelberg(path, times, units):
    with h5py.File(path, "w") as file:
        for name, values in (("times", times), ("units", units)):
            file.create_dataset(f"spikes/{name}", (1,), h5py.vlen_dtype(values.dtype))[0] = values
        file["labels"] = [0]
    return path


@pytest.mark.parametrize("duration", [None, 333.3])
def test_heidelbergs_times_give_the_same_events_in_any_precision(tmp_path, duration):
    random = np.random.default_rng(0)
    times, units = random.random(5000).astype("f2"), random.integers(700, size=5000)
    kept = times.astype(float) * 1000 < (duration or np.inf)
    step = np.rint(times[kept].astype(float) * 1e6) // 700
    for kind in ("f2", "f8"):
        path = heidelberg(tmp_path / "a.h5", times.astype(kind), units.astype(kind))
        found = es.read_heidelberg(path, dt=0.7, duration=duration).x
        assert found == es.Spikes(
            step=step, neuron=units[kept], shape=(1, int(step.max()) + 1 if not duration else 477, 700)
        )


@pytest.mark.parametrize(
    ("time", "unit"), [(-0.5, 1), (np.nan, 1), (np.inf, 1), (3000, 1), (1, 700), (1, -1), (1, 0.5)]
)
def test_heidelbergs_impossible_events_are_named(tmp_path, time, unit):
    path = heidelberg(tmp_path / "a.h5", np.array([0, time], "f2"), np.array([0, unit]))
    with pytest.raises(es.DataError, match=r"Sample 0: (times|units)\[1\]"):
        es.read_heidelberg(path, dt=0.001)


def test_what_else_a_heidelberg_file_holds_is_left_alone(tmp_path):
    path = heidelberg(tmp_path / "a.h5", np.array([0.5, 0.25], "f2"), np.array([3, 4]))
    with h5py.File(path, "a") as file:
        file["y"], file["extra/kind"] = h5py.SoftLink("/labels"), np.dtype("f2")
        file.create_dataset("audio", (10**5, 10**5), "f4", chunks=(1, 1000))

    assert es.read_heidelberg(path).x.step.tolist() == [250, 500]


def test_a_trained_network_bins_new_recordings_as_it_did_its_own(tmp_path):
    for number in range(16):
        events = random_events(300, number, (4, 8), 50_000)
        events["x"] += 4 * (number % 2)
        (folder := tmp_path / "data" / ("left", "right")[number % 2]).mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{number}.npy", events)
    settings = ["data.sensor=[8,8]", "data.downsample=2", "network.dt=5", "train.batches=40"]
    command = [
        "train",
        str(tmp_path / "data"),
        "-o",
        str(tmp_path / "out"),
        *(f"--set={s}" for s in settings),
    ]
    assert CliRunner().invoke(app, command).exit_code == 0

    model = tmp_path / "out/model.esnn"
    found = CliRunner().invoke(app, ["simulate", str(model), str(tmp_path / "data"), "--json"])
    assert es.load(model).schema == es.Camera(8, 8, downsample=2)
    assert json.loads(found.stdout)["accuracy"] == 1
    one = CliRunner().invoke(app, ["simulate", str(model), str(folder / "15.npy"), "--json"])
    assert json.loads(one.stdout)["accuracy"] == 1


def test_one_sample_may_have_a_scalar_label(tmp_path):
    np.savez(tmp_path / "one.npz", step=[0], neuron=[1], shape=(5, 3), y=7)
    np.savez(tmp_path / "row.npz", x=[0.1, 0.2, 0.3], y="cat")
    assert read_arrays(tmp_path / "one.npz")[0].labels.tolist() == [7]
    row = read_arrays(tmp_path / "row.npz")[0]
    assert (row.x.shape, row.labels.tolist()) == ((1, 3), ["cat"])


@pytest.mark.parametrize("duration", [None, 100])
def test_a_wall_clock_is_not_taken_for_years_of_silence(duration):
    events = np.array([(0, 0, 17 * 10**14 + 2000 * k, 1) for k in range(3)], TONIC)
    with pytest.raises(es.DataError, match="give start=1700000000000"):
        next(es.EventRecording(events, sensor=(1, 1), duration=duration).chunks())
    found = es.EventRecording(events, sensor=(1, 1), duration=duration, start=1700000000000).read()
    assert found.step.tolist() == [0, 2, 4]
