"""Each projection as a function that adds its source's events to ``sums``."""

import numpy as np

from eventsnn.checks import Array
from eventsnn.compiler.backends.c import INT32, UINT32, type_name
from eventsnn.compiler.trace import clip
from eventsnn.export.c import dense
from eventsnn.export.c.body import Body
from eventsnn.export.c.queues import SpikeQueue
from eventsnn.export.c.text import Code, block, each, narrowest, quoted
from eventsnn.model import Conv, Network, Projection
from eventsnn.model.timing import delay_steps
from eventsnn.model.weights import longest_delay, shortest_delay, sum_range, synapse_list, to_dense
from eventsnn.ops.dense.saturating import saturating_terms
from eventsnn.ops.layouts import weights_in


def deepest_read(projection: Projection, network: Network) -> int:
    """How many steps back it reads its source's queue. Integer sums can wait in a ring, and floats cannot."""
    return (shortest_delay if network.arithmetic else longest_delay)(projection, network.dt)


class Delivery:
    """One into a `saturating` current also tracks where its lower and upper bound would end, behind the sums."""

    def __init__(self, code: Code, network: Network, place: int, queue: SpikeQueue) -> None:
        self.code, self.network, self.queue, self.name = code, network, queue, f"w{place}"
        self.projection = projection = network.projections[place]
        self.dtype, self.floats, self.type = (
            network.dtype,
            network.arithmetic is None,
            type_name(network.dtype),
        )
        values, lag = weights_in(projection, self.dtype), shortest_delay(projection, network.dt)
        self.bits = 8 * self.dtype.itemsize
        if not self.floats:
            self.low, self.high = low, high = int(values.min(initial=0)), int(values.max(initial=0))
            self.bits = next(n for n in (2, 4, 8, 16) if -(2 ** (n - 1)) <= low and high < 2 ** (n - 1))
            self.sum_range = sum_range(projection, values, queue.low, queue.high)
        self.saturating = saturating_terms(network, projection)
        self.later = delay_steps(projection.delays, network.dt) - lag  # steps beyond the shortest delay
        self.function = f"deliver{place}" if values.any() else ""
        if self.function:
            what = f"/* {quoted(projection.source)} to {quoted(projection.target)} */\n"
            head = f"static void {self.function}({code.state_arg}, {self.type} *sums)"
            by_delay = self.floats and self.later.any()
            lines = [self._by_delay()] if by_delay else [*queue.read_bucket(lag), *self._lines()]
            code.functions.append(what + block(head, *lines))

    def _lines(self) -> list[str]:
        weights, values = self.projection.weights, self.projection.values
        if isinstance(weights, Conv):
            return [self._convolution(weights)]
        (sources, targets), synapses = weights.shape, int(np.count_nonzero(values))
        listed = synapses * (self.bits + 8 * narrowest(0, targets - 1).itemsize)
        listed += (sources + 1) * 8 * narrowest(0, synapses).itemsize
        width = targets if self.floats else dense.padded(targets)
        if (
            self.saturating
            or self.later.any()
            or self.projection.has_repeats
            or listed < sources * width * self.bits
        ):
            return self._csr()
        if self.floats:
            return dense.deliver_floats(
                self.code, self.name, to_dense(weights).astype(self.dtype), self.queue
            )
        return dense.deliver(self.code, self.name, to_dense(weights), self.bits, self.queue)

    def _packed(self, values: Array) -> str:
        """Store a list of weights, and return the expression for number ``n``."""
        if self.bits >= 8:
            return f"{self.code.table(self.name, values, self.dtype if self.floats else None)}[n]"
        bits, per_byte, zero = self.bits, 8 // self.bits, 2 ** (self.bits - 1)
        fields = np.pad(values.ravel().astype(np.int32) + zero, (0, -values.size % per_byte))
        packed = (fields.reshape(-1, per_byte) << np.arange(0, 8, bits)).sum(1)
        table = self.code.table(self.name, packed, np.dtype(np.uint8))
        return f"((({table}[n / {per_byte}] >> (n % {per_byte} * {bits})) & {2**bits - 1}) - {zero})"

    def _events(self, *lines: str) -> str:
        count = f"const {self.type} count = counts[e];" if self.queue.graded else ""
        return each("e", "events", "const uint32_t source = neurons[e];", count, *lines)

    def _times_count(self, weight: str) -> str:
        return f"{weight} * count" if self.queue.graded else weight

    def _csr(self) -> list[str]:
        """The weights as CSR."""
        code, name, (rows, size) = self.code, self.name, self.projection.weights.shape
        sources, targets, values, _ = synapse_list(self.projection)
        first = code.table(f"{name}_starts", np.searchsorted(sources, np.arange(rows + 1)))
        target = f"{code.table(f'{name}_targets', targets)}[n]"
        weight, ending = self._times_count(self._packed(values)), []
        lines = [f"sums[{target}] += {weight};"]
        if self.saturating:
            lines = self._saturating(target, weight, self.saturating[0], dense.padded(size))
        elif self.later.any():
            later, depth = self.later[self.projection.values != 0], int(self.later.max()) + 1
            ring, head = code.member(f"{name}_due", INT32, depth, size), code.member(f"{name}_head", UINT32)
            lines = [
                f"const uint32_t slot = {head} + {code.table(f'{name}_delays', later)}[n];",
                f"{ring}[slot < {depth} ? slot : slot - {depth}][{target}] += {weight};",
            ]
            ending = [
                each("j", size, f"sums[j] += {ring}[{head}][j];", f"{ring}[{head}][j] = 0;"),
                f"{head} = ({head} + 1) % {depth};",
            ]
        loop = block(f"for (uint32_t n = {first}[source], end = {first}[source + 1]; n < end; n++)", *lines)
        return [self._events(loop), *ending]

    def _by_delay(self) -> str:
        """Floats add up by delay, and then by source. So a source's synapses are sorted by delay, and searched."""
        code, name = self.code, self.name
        sources, targets, values, delays = synapse_list(self.projection)
        lags, groups = np.unique(delay_steps(delays, self.network.dt), return_inverse=True)
        order = np.lexsort((groups, sources))
        first = code.table(f"{name}_starts", np.searchsorted(sources, np.arange(self.queue.size + 1)))
        group, target = (
            code.table(f"{name}_groups", groups[order]),
            code.table(f"{name}_targets", targets[order]),
        )
        search = block(
            "for (uint32_t high = end; n < high;)",
            "const uint32_t middle = n + (high - n) / 2;",
            f"if ({group}[middle] < g) n = middle + 1; else high = middle;",
        )
        adding = f"sums[{target}[n]] += {self._times_count(self._packed(values[order]))};"
        events = self._events(
            f"uint32_t n = {first}[source];",
            f"const uint32_t end = {first}[source + 1];",
            search,
            f"for (; n < end && {group}[n] == g; n++) {adding}",
        )
        return each(
            "g", lags.size, *self.queue.read_bucket(f"{code.table(f'{name}_delays', lags)}[g]"), events
        )

    def _saturating(self, target: str, weight: str, gain: int, stride: int) -> list[str]:
        assert self.network.arithmetic is not None
        body, limit = Body(self.code), 2 ** (self.network.arithmetic.state_bits - 1)
        reach = min(max(-self.low, self.high) * max(-self.queue.low, self.queue.high), 2**31 - 1)
        move, results = body.read("move", -reach, reach, np.int64) * gain, {}
        for end in (f"sums[j + {stride}]", f"sums[j + {2 * stride}]"):
            moved = body.read(end, -limit, limit - 1, np.int64) + move
            results[end + " = {};"] = clip(moved, -limit, limit - 1)
        lines = [f"const uint32_t j = {target};", f"const int32_t move = {weight};", "sums[j] += move;"]
        return lines + body.statements(results)

    def _convolution(self, conv: Conv) -> str:
        (tall, wide, depth, maps), (_, width, channels) = conv.kernel.shape, conv.source_shape
        (rows, columns, _), per_group = conv.target_shape, maps // conv.groups
        (sy, sx), (py, px) = conv.stride, conv.padding

        def taps(tap: str, at: str, extent: int, stride: int, places: int, *lines: str) -> str:
            head = f"for (uint32_t {tap} = {at} % {stride}; {tap} < {extent} && {tap} <= {at}; {tap} += {stride})"
            place = f"const uint32_t to_{at} = ({at} - {tap}) / {stride};"
            return block(head, place, f"if (to_{at} >= {places}) continue;", *lines)

        adding = [
            f"{self.type} *const out = sums + (to_y * {columns} + to_x) * {maps} + first;",
            f"uint32_t n = ((dy * {wide} + dx) * {depth} + c % {depth}) * {maps} + first;",
            each("m", per_group, f"out[m] += {self._times_count(self._packed(conv.kernel))};", "n++;"),
        ]
        return self._events(
            f"const uint32_t y = source / {width * channels} + {py}, x = source / {channels} % {width} + {px};",
            f"const uint32_t c = source % {channels}, first = c / {depth} * {per_group};",
            taps("dy", "y", tall, sy, rows, taps("dx", "x", wide, sx, columns, *adding)),
        )
