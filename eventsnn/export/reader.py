"""A plain reader and simulator of ``params.json``, which follows docs/params-format.md and nothing else.

It is the oracle for the engine's integer step, so it must import nothing from eventsnn. It needs only NumPy,
and may be copied.
"""

import json
import unicodedata
from collections import deque
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

MAX_NEURONS = 2**30
MAX_DELAY = 100_000
MAX_STEPS = 1_000_000
ENCODERS = ("poisson", "latency", "constant", "populationcode", "delta", "filterbank")


class FormatError(ValueError):
    """The file does not follow the format."""


def read(path: str | PathLike[str]) -> "Model":
    try:
        return Model(json.loads(Path(path).read_bytes()))
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error
    except KeyError as error:
        raise FormatError(f"{path} lacks the field {error}.") from error
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise FormatError(f"{path} is damaged, cut short or not a parameter file ({error}).") from error


def _whole(
    part: Any, field: str, *shapes: tuple[int, ...], low: int = -(2**31), high: int = 2**31 - 1
) -> Any:
    """The field's integers, which must have one of the shapes, if any is given."""
    values = np.array(part[field])
    if values.size and (values.dtype.kind != "i" or values.min() < low or values.max() > high):
        raise FormatError(f"{field!r} must hold whole numbers from {low} to {high}.")
    if shapes and values.shape not in shapes:
        raise FormatError(f"{field!r} has the shape {values.shape}, not {' or '.join(map(str, shapes))}.")
    return values.astype(np.int64)


def _real(part: Any, field: str, *shapes: tuple[int, ...]) -> Array:
    values = np.array(part[field])
    if values.dtype.kind not in "if" or values.shape not in shapes or not np.isfinite(values).all():
        raise FormatError(
            f"{field!r} must hold finite numbers, in the shape {' or '.join(map(str, shapes))}."
        )
    return values.astype(float)


def _choice(part: Any, field: str, allowed: Any) -> Any:
    if part[field] not in list(allowed):
        raise FormatError(f"{field!r} is {part[field]!r}, and this reader knows {list(allowed)}.")
    return part[field]


class Population:
    def __init__(self, part: Any, size: int) -> None:
        def each(owner: Any, field: str, **limits: int) -> Any:
            return _whole(owner, field, (), (size,), **limits)

        self.size = size
        self.v_init, self.v_decay = each(part, "v_init"), each(part, "v_decay", low=0)
        self.bias, self.v_gain = each(part, "bias"), each(part, "v_gain")
        self.v_min = None if part["v_min"] is None else each(part, "v_min")
        self.receptors = [(each(one, "decay", low=0), each(one, "gain")) for one in part["receptors"]]
        firing = part["firing"]
        self.fires = firing is not None
        if not self.fires:
            return
        self.threshold, self.strict = each(firing, "threshold"), _choice(firing, "rule", (">", ">=")) == ">"
        self.reset = _choice(firing, "reset", ("value", "subtract", "none"))
        self.v_reset = each(firing, "v_reset") if self.reset == "value" else None
        self.v_drop = each(firing, "v_drop", low=1) if self.reset == "subtract" else None
        self.max_spikes = _whole(firing, "max_spikes", (), low=1, high=1 if self.v_drop is None else 2**15)
        self.refractory, self.adaptation = each(firing, "refractory", low=0), each(firing, "adaptation")
        self.w_decay = each(firing, "w_decay", low=0)


class ProjectionReader:
    """`lags` holds, for each delay, a matrix, a kernel, or lists of synapses sorted by target."""

    def __init__(self, part: Any, sizes: Mapping[str, int], populations: Mapping[str, Population]) -> None:
        self.source, self.target = _choice(part, "source", sizes), _choice(part, "target", populations)
        self.receptor = _choice(part, "receptor", [*range(len(populations[self.target].receptors)), "v"])
        sources, self.size = sizes[self.source], sizes[self.target]
        self.bias = _whole(part, "bias", (), (self.size,))
        self.kind = _choice(part, "kind", ("dense", "sparse", "conv"))
        weights = _whole(part, "weights", *[(sources, self.size)] * (self.kind == "dense"))
        delays = _whole(part, "delay", (), *[weights.shape] * (self.kind != "conv"), low=0, high=MAX_DELAY)
        # No neuron's weights add up to more. A matrix's and a kernel's last axis is the target.
        self.reach = float(abs(weights).sum(tuple(range(max(weights.ndim - 1, 1)))).max(initial=0))
        self.lags: dict[int, Any] = {}
        if self.kind == "conv":
            self._check_convolution(part, weights, sources)
        if self.kind != "sparse" and not delays.ndim:
            self.lags[int(delays)] = weights.astype(np.float32 if self.reach < 2**24 else float)
            return

        if self.kind == "dense":
            self.kind, (source, target) = "sparse", np.indices(weights.shape).reshape(2, -1)
        else:
            starts = _whole(part, "starts", (sources + 1,), low=0, high=weights.size)
            if weights.ndim != 1 or starts[0] or starts[-1] != weights.size or (np.diff(starts) < 0).any():
                raise FormatError("'starts' must rise from 0 to the length of the list 'weights'.")
            source = np.repeat(np.arange(sources), np.diff(starts))
            target = _whole(part, "targets", weights.shape, low=0, high=self.size - 1)
        weights, delays = weights.ravel(), np.broadcast_to(delays, weights.shape).ravel()
        order = np.lexsort((target, delays))
        for chosen in np.split(order, np.flatnonzero(np.diff(delays[order])) + 1) if order.size else ():
            targets, firsts = np.unique(target[chosen], return_index=True)
            self.lags[int(delays[chosen[0]])] = source[chosen], weights[chosen], targets, firsts

    def _check_convolution(self, part: Any, kernel: Array, sources: int) -> None:
        self.image = _whole(part, "source_shape", (3,), low=1, high=2**15)
        self.stride, self.padding = _whole(part, "stride", (2,), low=1), _whole(part, "padding", (2,), low=0)
        self.groups = int(_whole(part, "groups", (), low=1))
        _, _, depth, maps = kernel.shape
        self.map = (self.image[:2] + 2 * self.padding - kernel.shape[:2]) // self.stride + 1
        sides = self.image.prod() == sources and self.map.min() > 0 and self.map.prod() * maps == self.size
        if not sides or depth * self.groups != self.image[2] or maps % self.groups:
            raise FormatError(f"The convolution from {self.source!r} does not fit its populations.")

    def keep_rows(self, sources: int) -> None:
        """Hold the weights as a whole matrix too, for a rule that takes one source at a time."""
        if self.kind == "conv" or len(self.lags) > 1 or self.bias.any():
            raise FormatError(f"With the rule 'xylo', {self.source!r} needs a matrix, one delay and no bias.")
        self.rows = {lag: self.sums(lag, np.eye(sources, dtype=np.int64)) for lag in self.lags}
        for lag, rows in self.rows.items() if self.kind == "sparse" else ():
            if np.count_nonzero(rows) < np.count_nonzero(self.lags[lag][1]):
                raise FormatError(f"With the rule 'xylo', {self.source!r} may have one synapse for a pair.")

    def sums(self, lag: int, sent: Array) -> Array:
        """What the synapses with this delay make of ``[batch, sources]``."""
        if self.kind == "sparse":
            sources, weights, targets, firsts = self.lags[lag]
            found = np.zeros((len(sent), self.size), np.int64)
            found[:, targets] = np.add.reduceat(sent[:, sources] * weights, firsts, axis=1)
            return found
        # NumPy multiplies float matrices far faster, and floats are exact for whole numbers up to a size.
        largest = self.reach * max(int(sent.max()), -int(sent.min()), 1)
        exact = np.float32 if largest < 2**24 else float if largest < 2**53 else np.int64
        sent, weights = sent.astype(exact), self.lags[lag].astype(exact, copy=False)
        return (sent @ weights if self.kind == "dense" else self._convolve(sent, weights)).astype(np.int64)

    def _convolve(self, sent: Array, kernel: Array) -> Array:
        (py, px), (sy, sx), (rows, columns) = self.padding, self.stride, self.map
        tall, wide, depth, maps = kernel.shape
        image = np.pad(sent.reshape(-1, *self.image), ((0, 0), (py, py), (px, px), (0, 0)))
        found = np.zeros((self.groups, len(sent) * rows * columns, maps // self.groups), sent.dtype)
        for dy, dx in np.ndindex(tall, wide):
            seen = image[:, dy::sy, dx::sx][:, :rows, :columns].reshape(-1, self.groups, depth)
            found += seen.swapaxes(0, 1) @ kernel[dy, dx].reshape(depth, self.groups, -1).swapaxes(0, 1)
        return found.swapaxes(0, 1).reshape(len(sent), -1)


class EncoderReader:
    def __init__(self, part: Any, inputs: int, latency: int = 0) -> None:
        self.kind = kind = _choice(part, "kind", ENCODERS)
        self.group = 2 if kind == "delta" else 1
        self.timed = kind in ("delta", "filterbank")
        if kind == "filterbank":
            self.group, self.hop = (int(_whole(part, key, (), low=1, high=4096)) for key in ("bands", "hop"))
            names = ("b", "a1", "a2", "floor", "adaptation", "gain", "ceiling")
            self.rows = [_whole(part["coefficients"], name, (self.group,)) for name in names]
        if not self.timed:
            self.steps = int(_whole(part, "steps", (), low=1, high=MAX_STEPS))
            self.length = self.steps + latency
        if kind in ("poisson", "populationcode"):
            self.seed = int(_whole(part, "seed", (), low=0, high=2**32 - 1))
            self.peak = float(_real(part, "peak", ())) if kind == "poisson" else 1.0
        if kind == "populationcode":
            self.group = int(_whole(part, "neurons", (), low=2))
            self.width = np.float32(_real(part, "width", ()))
        if kind in ("latency", "delta"):
            self.threshold = float(_real(part, "threshold", ()))
        if kind == "delta":
            self.fires_at = float(_real(part, "fires_at", ()))
        if kind == "constant":
            self.levels = int(_whole(part, "levels", (), low=1, high=2**15 - 1))
        self.features, left = divmod(inputs, self.group)
        if left:
            raise FormatError(f"The encoder's groups of {self.group} do not fit {inputs} inputs.")

    def __call__(self, x: Array) -> Array:
        if self.timed:
            return self._modulate(x.astype(float)) if self.kind == "delta" else self._hear(x)
        if not ((x >= 0) & (x <= 1)).all():
            raise ValueError("The encoder takes features from 0 to 1.")
        x = x.astype(np.float32)
        if self.kind == "constant":
            return np.rint(x * np.float32(self.levels)).astype(np.int16)[:, None].repeat(self.length, axis=1)
        if self.kind == "latency":
            due = np.rint((1 - x) * np.float32(self.steps - 1))[:, None] == np.arange(self.length)[:, None]
            return np.asarray(due & (x > np.float32(self.threshold))[:, None]).view(np.uint8)
        if self.kind == "populationcode":
            place = x * np.float32(self.group - 1)
            near = [np.maximum(1 - abs(place - np.float32(k)) / self.width, 0) for k in range(self.group)]
            x = np.stack(near, axis=2).reshape(len(x), -1)
        limits = np.floor(x * np.float32(self.peak * 2**24))
        keys = _branch(_mix(np.array([self.seed], np.uint32)), self.length)[0]
        draws = (_branch(keys, x.shape[1]) >> 8).astype(np.float32)
        return np.asarray(draws < limits[:, None]).view(np.uint8)

    def _hear(self, x: Array) -> Array:
        if x.ndim != 3 or x.shape[2] != 1 or (x != x.astype(np.int16)).any():
            raise ValueError("The encoder takes 16-bit whole numbers, [batch, time, 1].")
        b, a1, a2, floor, adaptation, gain, ceiling = self.rows
        sent = np.zeros((len(x), x.shape[1] // self.hop, self.group), np.uint8)
        w1 = w2 = mean = charge = np.zeros((len(x), self.group), np.int64)
        for t in range(sent.shape[1]):
            energy = np.zeros_like(w1)
            for sample in x[:, t * self.hop : (t + 1) * self.hop].astype(np.int64).swapaxes(0, 1):
                w = (b * (sample * 256) + a1 * w1 + a2 * w2) >> 29
                energy += abs(w - w2) >> 6
                w1, w2 = w, w1
            energy = np.maximum(energy, 1)
            top = np.frexp(energy)[1] - 1
            level = np.maximum(256 * (top - 1) + (energy * 256 >> top) - floor, 0)
            charge = charge + np.minimum(np.maximum(level - (mean * adaptation >> 8), 0) * gain, ceiling)
            sent[:, t], charge = divmod(charge, 2**16)
            mean = mean + ((level - mean) >> 3)
        return sent

    def _modulate(self, x: Array) -> Array:
        if x.ndim != 3 or x.shape[2] != self.features:
            raise ValueError(f"The encoder takes signals, [batch, time, {self.features}].")
        sent, level = np.zeros((*x.shape[:2], 2 * self.features), np.uint8), x[:, 0]
        for t in range(x.shape[1]):
            sent[:, t, 0::2] = up = x[:, t] - level >= self.fires_at
            sent[:, t, 1::2] = down = level - x[:, t] >= self.fires_at
            level = np.where(up, level + self.threshold, np.where(down, level - self.threshold, level))
        return sent


class Model:
    """A checked parameter file."""

    def __init__(self, file: Any) -> None:
        _choice(file, "format", ["eventsnn-params"])
        if _choice(file, "version", [1, 2]) == 1:
            file = _as_version_2(file)
        arithmetic = file["arithmetic"]
        self.rule = _choice(arithmetic, "rule", ("generic", "loihi", "xylo"))
        self.max_input = int(_whole(arithmetic, "max_input", (), low=1))
        self.rounding = _choice(arithmetic, "rounding", ("zero", "floor", "nearest"))
        self.state_bits = int(_whole(arithmetic, "state_bits", (), low=2, high=32))
        self.decay_bits = int(_whole(arithmetic, "decay_bits", (), low=2, high=30))
        self.dt = float(_real(file, "dt", ()))

        groups = [*file["inputs"], *file["populations"]]
        sizes = {part["name"]: int(_whole(part, "size", (), low=1, high=MAX_NEURONS)) for part in groups}
        if len(sizes) != len(groups) or not all(isinstance(name, str) for name in sizes):
            raise FormatError("Every input and population needs a name of its own.")
        self.inputs = {part["name"]: sizes[part["name"]] for part in file["inputs"]}
        self.populations = {
            part["name"]: Population(part, sizes[part["name"]]) for part in file["populations"]
        }
        self.projections = [ProjectionReader(part, sizes, self.populations) for part in file["projections"]]
        place = {name: k for k, name in enumerate(sizes)}
        self.onto: dict[tuple[str, Any], list[ProjectionReader]] = {}
        for one in self.projections:
            self.onto.setdefault((one.target, one.receptor), []).append(one)
            if one.receptor != "v" and 0 in one.lags and place[one.source] >= place[one.target]:
                raise FormatError(
                    f"{one.source!r} feeds {one.target!r} with no delay, so it must come first."
                )
            if self.rule == "xylo" and one.receptor != "v":
                one.keep_rows(sizes[one.source])

        self.schema = file["schema"]
        self.output = _choice(file, "output", sizes)
        self.readout = _choice(file, "readout", ("count", "mean", "peak", "final"))
        self.latency = int(_whole(file, "latency", (), low=0, high=MAX_DELAY))
        self.classes = None if file["classes"] is None else tuple(file["classes"])
        self.scaling, self.encoder = file["scaling"], None
        if self.scaling is not None or file["encoder"] is not None:
            (self.features,) = self.inputs.values()
        if file["encoder"] is not None:
            self.encoder = EncoderReader(file["encoder"], self.features, self.latency)
            self.features = self.encoder.features
        if self.scaling is not None:
            self.offset, self.scale = (
                _real(self.scaling, key, (), (self.features,)) for key in ("offset", "scale")
            )
            self.bins = _real(self.scaling, "bins", (0,), (len(self.scaling["bins"]), 4)).reshape(-1, 4)
            if not np.isin(self.bins[:, 0], np.arange(self.features)).all():
                raise FormatError(f"Each row of 'bins' must begin with a feature below {self.features}.")

    def features_of(self, row: Mapping[str, Any]) -> list[float]:
        """Turn a table's row, by column name, into a raw sample. ``None`` stands for an empty cell."""
        found: list[float] = []
        for column in self.schema["used"]:
            cell, categories = row[column["name"]], column["categories"]
            if categories:
                marks = [name == cell for name in categories]
                marks = marks if any(marks) else [name == _folded(str(cell or "")) for name in categories]
                found, empty = [*found, *map(float, marks)], not any(marks)
            else:
                found, empty = [*found, column["fill"] if cell is None else float(cell)], cell is None
            found += [float(empty)] * column["marks_empty"]
        return found

    def encode(self, samples: Any) -> Array:
        """Turn raw samples into counts, ``[batch, steps, inputs]``. Signals must all have one length."""
        x = np.asarray(samples)
        if self.encoder is not None and not self.encoder.timed:
            x = x.reshape(len(x), self.features)
        if self.scaling is not None:
            raw, x = x.astype(float), np.clip((x.astype(float) - self.offset) * self.scale, 0, 1)
            for feature, side, edge, level in self.bins:
                x[..., int(feature)][side * (raw[..., int(feature)] - edge) > 0] = level
            x = x.astype(np.float32)
        if self.encoder is not None and not self.encoder.timed:
            return self.encoder(x)
        return np.pad(x if self.encoder is None else self.encoder(x), ((0, 0), (0, self.latency), (0, 0)))

    def run(self, inputs: Any) -> Array:
        """Return what the output sends, for ``[batch, steps, inputs]`` or a dictionary of those by name."""
        inputs = inputs if isinstance(inputs, Mapping) else dict.fromkeys(self.inputs, inputs)
        batch, steps, _ = np.shape(next(iter(inputs.values())))
        simulation = Simulation(self, batch)
        sent = (simulation.step({name: x[:, t] for name, x in inputs.items()}) for t in range(steps))
        return np.stack([one[self.output] for one in sent], axis=1)

    def read_out(self, output: Array) -> Array:
        """Return the scores, ``[batch, neurons]``."""
        output = output[:, self.latency :]
        if not output.shape[1]:
            return np.zeros(output.shape[::2])
        if self.readout in ("count", "mean"):
            return np.asarray(output.sum(1, np.int64) / (output.shape[1] if self.readout == "mean" else 1))
        return np.asarray(output.max(1) if self.readout == "peak" else output[:, -1], float)

    def predict(self, samples: Any) -> Array:
        """Return each raw sample's class, or -1 where there is no answer."""
        parts = (samples[first : first + 128] for first in range(0, len(samples), 128))
        scores = np.concatenate([self.read_out(self.run(self.encode(part))) for part in parts])
        shared = (scores == scores.max(1, keepdims=True)).sum(1) > 1
        return np.where(shared | (scores == 0).all(1), -1, scores.argmax(1))


def _as_version_2(file: Any) -> Any:
    scaling, encoder = file["scaling"], file["encoder"]
    return file | {
        "latency": 0,
        "scaling": scaling and scaling | {"bins": []},
        "encoder": encoder and encoder | {"fires_at": encoder.get("threshold")},
    }


def _folded(name: str) -> str:
    plain = unicodedata.normalize("NFKC", name).casefold().removesuffix(".")
    return plain if len(plain) > 2 or plain in ("no", "ok") else name


def _mix(a: Array) -> Array:
    a = (a ^ (a >> 16)) * np.uint32(0x7FEB352D)
    a = (a ^ (a >> 15)) * np.uint32(0x846CA68B)
    return np.asarray(a ^ (a >> 16))


def _branch(keys: Array, count: int) -> Array:
    return _mix(keys[:, None] + np.arange(1, count + 1, dtype=np.uint32) * np.uint32(0x9E3779B9))


class Simulation:
    """A batch of samples under way. `state` holds ``"cells.v"``, ``"cells.i0"``, ``"cells.w"`` and so on."""

    def __init__(self, model: Model, batch: int) -> None:
        self.model, self.batch = model, batch
        self.state: dict[str, Array] = {}
        for name, cells in model.populations.items():
            zeros = np.zeros((batch, cells.size), np.int64)
            keys = ["w", "wait", *(f"i{k}" for k in range(len(cells.receptors)))]
            self.state |= {f"{name}.{key}": zeros for key in keys} | {f"{name}.v": zeros + cells.v_init}
        longest = dict.fromkeys([*model.inputs, *model.populations], 0)
        for projection in model.projections:
            longest[projection.source] = max(longest[projection.source], *projection.lags, 0)
        self.past: dict[str, deque[Array]] = {name: deque(maxlen=steps) for name, steps in longest.items()}

    def step(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """Take ``[batch, neurons]`` counts for each input, and return what everything sent."""
        sent = {}
        for name, size in self.model.inputs.items():
            given = np.asarray(inputs[name])
            if given.shape != (self.batch, size) or (given.dtype.kind == "f" and (given % 1 != 0).any()):
                raise ValueError(f"The input {name!r} must be whole counts, shaped {(self.batch, size)}.")
            if max(given.max(), -int(given.min())) > self.model.max_input:
                raise ValueError(f"The input {name!r} must hold counts up to {self.model.max_input}.")
            sent[name] = given.astype(np.int64) if given.dtype.kind == "f" else given.copy()
        for name, cells in self.model.populations.items():
            sent[name] = self._fire(name, cells, sent)
        for name, cells in self.model.populations.items():
            self._settle(name, cells, sent)
        for name, values in sent.items():
            self.past[name].appendleft(values)
        return sent

    def _saturate(self, x: Array) -> Array:
        limit = 2 ** (self.model.state_bits - 1)
        return np.asarray(np.minimum(np.maximum(x, -limit + (self.model.rule == "loihi")), limit - 1))

    def _decay(self, x: Array, factor: Array) -> Array:
        bits, rounding = self.model.decay_bits, self.model.rounding
        if self.model.rule == "xylo":
            lost = x * (2**bits - factor) >> bits
            return np.asarray(x - np.where(lost == 0, x > 0, lost))
        if rounding == "zero":
            return np.asarray(np.sign(x) * (abs(x) * factor >> bits))
        return np.asarray((x * factor + (2 ** (bits - 1) if rounding == "nearest" else 0)) >> bits)

    def _sum(self, name: str, receptor: int | str, sent: Mapping[str, Array]) -> Array:
        total = np.zeros((), np.int64)
        for projection in self.model.onto.get((name, receptor), ()):
            total, past = total + projection.bias, self.past[projection.source]
            for lag in projection.lags:
                if lag <= len(past):
                    total = total + projection.sums(lag, past[lag - 1] if lag else sent[projection.source])
        return total.astype(np.int32).astype(np.int64)

    def _add_in_order(self, name: str, k: int, gain: Array, sent: Mapping[str, Array]) -> Array:
        current = self.state[f"{name}.i{k}"]
        for projection in self.model.onto.get((name, k), ()):
            past = [sent.get(projection.source), *self.past[projection.source]]
            for lag, rows in projection.rows.items():
                if lag < len(past) and (counts := past[lag]) is not None:
                    for source in np.flatnonzero(counts.any(0)):
                        current = self._saturate(current + counts[:, source, None] * (gain * rows[source]))
        return current

    def _charge(self, name: str, cells: Population, sent: Mapping[str, Array]) -> Array:
        state, rule, half = self.state, self.model.rule, 2 ** (self.model.state_bits - 1)
        v, total = state[f"{name}.v"], np.zeros((), np.int64)
        for k, (decay, gain) in enumerate(cells.receptors):
            if rule == "xylo":
                current = self._decay(self._add_in_order(name, k, gain, sent), decay)
            else:
                current = self._decay(state[f"{name}.i{k}"], decay) + gain * self._sum(name, k, sent)
                current = half - (half - current) % (2 * half) if rule == "loihi" else self._saturate(current)
            state[f"{name}.i{k}"], total = current, total + current
        kept = self._decay(v, cells.v_decay)
        if rule == "xylo":
            leak = np.where(kept - v == half, -half, kept - v)
            return self._saturate(v + self._saturate(self._saturate(leak + total) + cells.bias))
        return self._saturate(kept + total + cells.bias)

    def _fire(self, name: str, cells: Population, sent: Mapping[str, Array]) -> Array:
        state, u = self.state, self._charge(name, cells, sent)
        if cells.v_min is not None:
            u = np.maximum(u, cells.v_min)
        if not cells.fires and self.model.rule != "generic":
            highest = 2 ** (self.model.state_bits - 1) - (64 if self.model.rule == "loihi" else 2)
            u = np.where(u > highest, 0, u)
        resting = state[f"{name}.wait"] > 0
        state[f"{name}.v"] = v = np.where(resting, state[f"{name}.v"], u)
        if not cells.fires:
            return v
        state[f"{name}.w"] = w = self._decay(state[f"{name}.w"], cells.w_decay)
        excess = v - (cells.threshold + w) - cells.strict
        count = 1 if cells.max_spikes == 1 else np.minimum(excess // cells.v_drop + 1, cells.max_spikes)
        return np.asarray(((excess >= 0) & ~resting) * count, np.int64)

    def _settle(self, name: str, cells: Population, sent: Mapping[str, Array]) -> None:
        state, n = self.state, sent[name]
        v, wait = state[f"{name}.v"], state[f"{name}.wait"]
        if (jumps := self._sum(name, "v", sent)).any():
            deaf = cells.fires and (wait > 0) | ((n > 0) & (cells.refractory > 0))
            v = np.where(deaf, v, self._saturate(v + cells.v_gain * jumps))
        if cells.fires:
            if cells.v_reset is not None:
                v = np.where(n > 0, cells.v_reset, v)
            if cells.v_drop is not None:
                v = self._saturate(v - n * cells.v_drop)
            state[f"{name}.w"] = self._saturate(state[f"{name}.w"] + n * cells.adaptation)
            state[f"{name}.wait"] = np.maximum(np.where(n > 0, cells.refractory, wait) - 1, 0)
        state[f"{name}.v"] = v
