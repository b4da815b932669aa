"""Scaling and encoding for a float network, whose raw samples are floats too."""

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.c import FLOAT32, FLOAT64, UINT32
from eventsnn.compiler.random import PROBABILITY_BITS, mix
from eventsnn.compiler.trace import Value, clip, maximum, where
from eventsnn.export.c.body import Body
from eventsnn.export.c.text import Code, block, each
from eventsnn.model import Constant, Delta, Latency, Network, Poisson, PopulationCode, Scaling
from eventsnn.ops.encoders.kernels import latency_fires, poisson_fires, poisson_limit


def encoding(code: Code, network: Network, features: int) -> list[str]:
    """The body of ``encode``. A feature that is not finite becomes an input that ``step`` refuses."""
    encoder, body = network.encoder, Body(code)
    group, flat = encoder.group if encoder else 1, encoder is not None and not encoder.timed
    inputs = [f"input[f * {group} + {k}]" for k in range(group)]
    lines = [f"if (!isfinite(raw[f])) {{ {' = '.join(inputs)} = NAN; continue; }}"]
    x = body.input("raw[f]", network.dtype)
    if network.scaling is not None:
        lines += _scaled(code, network.scaling, x, features)
        x = body.input("x", FLOAT32)
    elif flat:
        x = clip(x, 0, 1).astype(FLOAT32)

    if isinstance(encoder, Delta):
        level = f"{code.member('levels', FLOAT64, features)}[f]"
        x = x.astype(FLOAT64)
        before = where(body.input("s->steps", np.int64) > 0, body.input(level, FLOAT64), x)
        up, down = (gap >= encoder.fires_at for gap in (x - before, before - x))
        after = before + (up.astype(FLOAT64) - down.astype(FLOAT64)) * encoder.threshold
        results = {f"{level} = {{}};": after, f"{inputs[0]} = {{}};": up, f"{inputs[1]} = {{}};": down}
        lines += body.statements(results)
    elif flat:
        lines.append(
            each("n", group, *body.statements({f"input[f * {group} + n] = {{}};": _sent(body, encoder, x)}))
        )
    else:
        lines += body.statements({"input[f] = {};": x})
    return ["(void)s;", each("f", features, *lines)]


def _scaled(code: Code, scaling: Scaling, raw: Value, features: int) -> list[str]:
    """Define ``x``."""
    body = raw.tracer
    assert isinstance(body, Body)
    offset, scale = (body.stored(f"raw_{name}", getattr(scaling, name), "f") for name in ("offset", "scale"))
    lines = body.statements(
        {"float x = {};": clip((raw.astype(FLOAT64) - offset) * scale, 0, 1).astype(FLOAT32)}
    )
    if scaling.bins is None:
        return lines
    bins: Array = scaling.bins[np.argsort(scaling.bins[:, 0], kind="stable")]
    starts = code.table("bin_start", np.searchsorted(bins[:, 0], np.arange(features + 1)))
    sides, edges = code.table("bin_side", bins[:, 1].astype(int)), code.table("bin_edge", bins[:, 2], FLOAT64)
    levels = code.table("bin_level", bins[:, 3], FLOAT32)
    binning = f"if ({sides}[b] * (raw[f] - {edges}[b]) > 0) x = {levels}[b];"
    return [*lines, block(f"for (uint32_t b = {starts}[f]; b < {starts}[f + 1]; b++)", binning)]


def _rint(x: Value) -> Value:
    """For a float32 from 0 to 2**23. The sum has no bit left for a fraction."""
    return x + 2.0**23 - 2.0**23


def _sent(body: Body, encoder: object, x: Value) -> Value:
    """What neuron ``n`` of feature ``f`` sends."""
    step = body.input("s->steps", np.int64)
    if isinstance(encoder, Constant):
        return _rint(x * encoder.levels) / encoder.levels
    if isinstance(encoder, Latency):
        return latency_fires(_rint((1 - x) * (encoder.steps - 1)), step) & (x > encoder.threshold)
    assert isinstance(encoder, Poisson | PopulationCode)
    if isinstance(encoder, PopulationCode):
        x = maximum(1 - abs(x * (encoder.neurons - 1) - body.input("(float)n", FLOAT32)) / encoder.width, 0)
    scale = (encoder.peak if isinstance(encoder, Poisson) else 1) * 2**PROBABILITY_BITS
    key = body.lift(int(mix(np.array([encoder.seed], UINT32))[0]), UINT32)
    return poisson_fires(key, step, body.input(f"f * {encoder.group} + n", UINT32), poisson_limit(x, scale))
