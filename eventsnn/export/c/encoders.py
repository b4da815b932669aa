"""From raw samples to the input, and from the scores to the answer.

For an integer network, what the engine computes in floats from one feature becomes a lookup table over its integer
values, so the two cannot round differently. Random draws and the filter bank are traced.
"""

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.c import INT32, UINT32, Type
from eventsnn.compiler.random import PROBABILITY_BITS, bernoulli, fold_in, mix
from eventsnn.compiler.ranges import holds, limits
from eventsnn.compiler.trace import clip, equal
from eventsnn.errors import UnsupportedError
from eventsnn.export.c import real_encoders
from eventsnn.export.c.body import Body
from eventsnn.export.c.text import Code, block, each, encoded, quoted
from eventsnn.inference.encoding import tuning_curves
from eventsnn.model import Constant, FilterBank, Latency, Network, Poisson, PopulationCode, Scaling
from eventsnn.ops.encoders import filter_bank
from eventsnn.quantization.units import ranges

MAX_TABLE = 2**20
LOOKUP_ENCODERS = Poisson | PopulationCode | Latency | Constant


def add_encoder(code: Code, network: Network, unit: Array | None, count: Type) -> Type:
    """Add ``encode`` and ``classify``, and return the type of a raw value."""
    encoder, prefix, upper = network.encoder, code.prefix, code.prefix.upper()
    inputs, floats = (
        sum(network.populations[name].size for name in network.inputs),
        network.arithmetic is None,
    )
    features = encoder.features(inputs) if encoder else inputs
    length, loop = (
        ", uint32_t length",
        f"for (; length >= {upper}_HOP; length -= {upper}_HOP, raw += {upper}_HOP)",
    )
    silence = [
        "memset(s->input, 0, sizeof s->input);",
        each("t", f"{upper}_LATENCY", f"if ({prefix}_step(s, s->input)) return {upper}_NO_ANSWER;"),
    ] * bool(network.latency)
    if isinstance(encoder, FilterBank) and network.scaling is None:
        code.macros |= {"RATE": encoder.rate, "HOP": encoder.hop}
        dtype, lines = np.dtype(np.int16), _filter_bank(code, encoder)
        what = f"the next {upper}_HOP samples of sound"
        whole = "`length` samples of sound. Those after the last whole step are not heard"
    elif isinstance(encoder, LOOKUP_ENCODERS):
        code.macros |= {"FEATURES": features, "STEPS": encoder.steps + network.latency}
        what = f"a sample: {upper}_FEATURES values"
        if unit is None:
            dtype, lines = count, real_encoders.encoding(code, network, features)
        else:
            code.macros["UNITS"] = f'"{format_units(unit)}"'
            dtype, lines = _lookup_table(code, network, unit)
            what += f", each the feature times its unit in {upper}_UNITS"
        whole, silence, length, loop = what, [], "", f"for (uint32_t t = 0; t < {upper}_STEPS; t++)"
    elif floats and not isinstance(encoder, FilterBank):
        code.macros["HOP"] = features
        dtype, lines = count, real_encoders.encoding(code, network, features)
        what, whole = (
            f"the next {upper}_HOP values of a signal",
            f"a signal of `length` values, {upper}_HOP a step",
        )
    else:
        part = network.scaling if encoder is None or isinstance(encoder, FilterBank) else encoder
        raise UnsupportedError(
            f"The network's {type(part).__name__} computes in floats, which the C export cannot repeat exactly. "
            "Export network.replace(encoder=None, scaling=None), and give the C spike counts."
        )
    buffer, seeded = code.member("input", count, inputs), network.is_random
    head = f"{code.state_arg}, const {prefix}_raw *raw"
    code.public(
        f"Write the coming step's {'input' if floats else 'counts'} to `input`, from {what}. "
        "Call it once before each step.",
        f"void {prefix}_encode({head}, {prefix}_count *input)",
        *lines,
    )
    code.public(
        f"Reset, {'seed, ' * seeded}encode, run and answer, for {whole}.",
        f"int32_t {prefix}_classify({head}{length}{', uint32_t seed, uint32_t sample' * seeded})",
        f"{prefix}_reset(s);",
        f"{prefix}_seed(s, seed, sample);" * seeded,
        block(
            loop,
            f"{prefix}_encode(s, raw, {buffer});",
            f"if ({prefix}_step(s, {buffer})) return {upper}_NO_ANSWER;",
        ),
        *silence,
        f"return {prefix}_answer(s);",
    )
    return dtype


def format_units(unit: Array) -> str:
    return ",".join(
        repr(one).removesuffix(".0") for one in (unit[:1] if np.ptp(unit) == 0 else unit).tolist()
    )


def _filter_bank(code: Code, encoder: FilterBank) -> list[str]:
    kept = {name: code.member(f"band_{name}", INT32, encoder.bands) for name in filter_bank.STATE}
    filtering, firing = Body(code), Body(code)
    p, q = (
        {name: body.stored(f"band_{name}", row) for name, row in filter_bank.coefficients(encoder).items()}
        for body in (filtering, firing)
    )
    old, filtered = ({name: body.read(name, *limits(INT32)) for name in kept} for body in (filtering, firing))
    new = filter_bank.listen(p, old, filtering.read("raw[n]", *limits(np.dtype(np.int16))))
    count, after = filter_bank.fire(q, filtered)
    results = {f"{place}[j] = {{}};": after[name] for name, place in kept.items()}
    return [
        each(
            "j",
            encoder.bands,
            *(f"int32_t {name} = {place}[j];" for name, place in kept.items()),
            each(
                "n",
                encoder.hop,
                *filtering.statements({f"{k} = {{}};": new[k] for k in new if new[k] is not old[k]}),
            ),
            *firing.statements(results | {f"input[j] = ({code.prefix}_count){{}};": count}),
        )
    ]


def _lookup_table(code: Code, network: Network, unit: Array) -> tuple[Type, list[str]]:
    encoder, scaling = network.encoder, network.scaling or Scaling(0, 1)
    assert isinstance(encoder, LOOKUP_ENCODERS)
    low, high = ranges(network)
    settings = np.broadcast_arrays(
        np.floor(low * unit), np.ceil(high * unit), unit, scaling.offset, scaling.scale
    )
    kinds, kind = np.unique(np.stack(settings, axis=1), axis=0, return_inverse=True)
    sizes = kinds[:, 1] - kinds[:, 0] + 1
    if sizes.sum() * encoder.group > MAX_TABLE or not abs(kinds[:, :2]).max() < 2**31:
        raise UnsupportedError(
            f"The features take {sizes.sum():,.0f} whole values, up to {abs(kinds[:, :2]).max():,.0f}. The C encoder "
            f"holds {MAX_TABLE // encoder.group:,}, of 32 bits. Give the export a smaller unit."
        )
    x = np.concatenate([Scaling(*one[3:])(np.arange(one[0], one[1] + 1) / one[2]) for one in kinds])
    firsts, lasts = kinds[kind, :2].T.astype(np.int64)
    starts = (np.cumsum(sizes) - sizes)[kind].astype(np.int64)
    dtype = np.dtype(
        np.uint8 if network.scaling is None and holds(np.dtype(np.uint8), 0, lasts.max()) else INT32
    )

    body, group = Body(code), encoder.group
    feature = "j" if group == 1 else f"j / {group}"
    first, last, start = (
        body.stored(f"raw_{name}", values, feature)
        for name, values in (("first", firsts), ("last", lasts), ("start", starts))
    )
    place = clip(body.read(f"raw[{feature}]", *limits(dtype), np.int64), first, last) - first + start
    row = "place" if group == 1 else f"place * {group} + j % {group}"
    lines, opening = body.statements({"uint32_t place = (uint32_t){};": place}), ["(void)s;"]
    if scaling.bins is not None:
        lines.append(_binning(code, scaling.bins, unit, feature, x.size))
        x = np.concatenate([x, scaling.bins[:, 3].astype(np.float32)])

    if isinstance(encoder, Constant):
        sent = body.stored("levels", np.rint(x * np.float32(encoder.levels)).astype(np.int32), row)
    elif isinstance(encoder, Latency):
        times = np.rint((1 - x) * np.float32(encoder.steps - 1))
        times = np.where(x > np.float32(encoder.threshold), times + 1, 0).astype(np.int64)
        sent = equal(body.stored("times", times, row), body.read("s->steps + 1", 1, 2**62, np.int64))
    else:
        chances, peak = (
            (x, encoder.peak) if isinstance(encoder, Poisson) else (tuning_curves(x[:, None], encoder), 1)
        )
        limit = np.floor(chances * np.float32(peak * 2**PROBABILITY_BITS)).astype(UINT32)
        keying, seeded = Body(code), int(mix(np.array([encoder.seed], UINT32))[0])
        key = fold_in(keying.lift(seeded, UINT32), keying.read("(uint32_t)s->steps", *limits(UINT32), UINT32))
        opening = ["uint32_t key;", block("", *keying.statements({"key = {};": key})).lstrip()]
        key, j = (body.read(name, *limits(UINT32), UINT32) for name in ("key", "j"))
        sent = bernoulli(key, j, body.stored("chances", limit, row))
        # A draw is most of the work, and most features of an image are 0.
        lines.append(f"if (!k.chances[{row}]) {{ input[j] = 0; continue; }}")
    lines.append("(void)raw, (void)place;")  # Ranges may leave nothing to read.
    lines += body.statements({f"input[j] = ({code.prefix}_count){{}};": sent})
    return dtype, [*opening, each("j", unit.size * group, *lines)]


def _binning(code: Code, bins: Array, unit: Array, feature: str, first_place: int) -> str:
    """The loop that gives an outlier the place of its bin's level, which follow the table from `first_place` on."""
    order = np.argsort(bins[:, 0], kind="stable")
    owner, side, edge, _ = bins[order].T
    # The last whole value, times `side`, that stays out of the bin. The product may have rounded either way.
    near = np.floor(side * edge * unit[owner.astype(int)]) + np.array([[-1], [0], [1]])
    outside = near[0] + (near[1:] / unit[owner.astype(int)] <= side * edge).sum(0)
    starts, sides, ends, places = (
        code.table(f"bin_{name}", values.astype(np.int64))
        for name, values in (
            ("start", np.searchsorted(owner, np.arange(unit.size + 1))),
            ("side", side),
            ("edge", outside.clip(-(2**32), 2**32)),
            ("place", first_place + order),
        )
    )
    return block(
        f"for (uint32_t b = {starts}[{feature}]; b < {starts}[{feature} + 1]; b++)",
        f"if ((int64_t){sides}[b] * raw[{feature}] > {ends}[b]) place = {places}[b];",
    )


def _add_finite(code: Code) -> None:
    loops = (
        each("j", shape[0], f"if (!isfinite(s->{name}[j])) return 0;")
        for name, (dtype, shape, note) in code.state.members.items()
        if dtype.kind == "f" and note  # Scratch space has none.
    )
    code.public(
        "Whether all variables and scores are finite. If not, the model has diverged.",
        f"int {code.prefix}_finite(const {code.state_arg})",
        *loops,
        "return 1;",
    )


def add_answer(code: Code, network: Network) -> int:
    """Add ``answer`` and the classes' names, and return the bytes that those take."""
    prefix, upper = code.prefix, code.prefix.upper()
    code.macros["NO_ANSWER"] = "(-1)"
    floats, score, opening = network.arithmetic is None, "s->scores[j]", ["int64_t highest = INT64_MIN;"]
    if floats:
        _add_finite(code)
        opening = [f"if (!{prefix}_finite(s)) return {upper}_NO_ANSWER;", "double highest = -INFINITY;"]
        score += " / (double)s->steps" * (network.readout == "mean")  # That can round two sums to a tie.
    code.public(
        f"The output with the highest score so far, or {upper}_NO_ANSWER if two share it or all scores are 0"
        f"{', or if the state is not finite' * floats}.",
        f"int32_t {prefix}_answer(const {code.state_arg})",
        *opening,
        f"int32_t answer = {upper}_NO_ANSWER, heard = 0;",
        each(
            "j",
            f"{upper}_OUTPUTS",
            "heard |= s->scores[j] != 0;",
            f"if ({score} == highest) answer = {upper}_NO_ANSWER;",
            f"if ({score} > highest) {{ highest = {score}; answer = (int32_t)j; }}",
        ),
        f"return heard ? answer : {upper}_NO_ANSWER;",
    )
    if network.classes is None:
        return 0
    width = max(len(encoded(name)) for name in network.classes) + 1
    names = f"const char {prefix}_classes[{upper}_OUTPUTS][{width}]"
    code.declarations.append(f"/* The name of each answer, in UTF-8. */\nextern {names};")
    code.functions.append(block(f"{names} =", *(quoted(name) + "," for name in network.classes)) + ";")
    return width * len(network.classes)
