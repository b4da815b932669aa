"""A network's output, and the function that takes a gradient back from it: its vector-Jacobian product."""

import copy
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from eventsnn.checks import Array, finite, numbers, whole_number
from eventsnn.compiler.random import fold_in, mix
from eventsnn.errors import DataError, SettingError, UnsupportedError
from eventsnn.model import Network, Spikes
from eventsnn.ops.neurons.lowering import checked_cast
from eventsnn.runtime.compiled_vjp import VjpCall, VjpOptions, VjpPool
from eventsnn.runtime.differentiable import require_gradient
from eventsnn.runtime.input_checks import scales_input
from eventsnn.runtime.input_order import aligned_input
from eventsnn.runtime.lowered_network import LoweredNetwork
from eventsnn.runtime.plan import resolve_dtype
from eventsnn.runtime.short_term import with_factors
from eventsnn.runtime.simulation import input_sources
from eventsnn.runtime.surrogates import Surrogate


def vjp(
    network: Network,
    inputs: Any = None,
    *,
    wrt: str | Collection[str] | None = None,
    surrogate: str = Surrogate.kind,
    steepness: float | None = Surrogate.steepness,
    normalize: bool = Surrogate.normalize,
    steps: int | None = None,
    dtype: Any = None,
    threads: int | None = None,
    seed: int = 0,
) -> tuple[Array, Callable[[Any], dict[str, Any]]]:
    """Run a float network, and return its output and a function that backpropagates through that run.

    The output is ``simulate(network, inputs).output``. ``backward(d_output)`` takes the gradient of a loss by that
    output, and returns the loss's gradients with respect to name. It may be called any number of times.

    - ``"input->hidden1"``: by a projection's weights. An array like them, a sparse array with their pattern, or an
      array like a `Conv`'s kernel. Further projections between the same populations end in ``#2``, ``#3``, ...
    - ``"input->hidden1.bias"``, ``"hidden1.bias"``, ``"hidden1.tau_mem"``, ...: by a projection's bias, and by each
      parameter that a population's step depends on. One number a neuron, summed over the batch.
    - ``"input"``: by what an Input was given, as a dense array of that shape.

    Parameters
    ----------
    inputs, steps, dtype, threads, seed
        As for `simulate`. The number of threads changes no bit of a gradient.
    wrt
        The names to differentiate with respect to. By default all; leaving out a wide Input saves the most time.
    surrogate, steepness, normalize
        The derivative that stands in for a spike's, as for `train`.
    """
    if getattr(network, "arithmetic", None) is not None:
        raise UnsupportedError(
            "The network is quantised, and integers have no gradient. Differentiate the float one, or give train "
            "a target."
        )
    if not isinstance(wrt, str | Collection | None):
        raise SettingError(f"wrt is {wrt!r}. Give a list of names.")
    options = VjpOptions(
        None if wrt is None else (wrt,) if isinstance(wrt, str) else tuple(map(str, wrt)),
        Surrogate(surrogate, steepness, normalize),
        None if threads is None else whole_number("threads", threads, 1, 1024, SettingError),
    )
    dtype = resolve_dtype(network, dtype)
    require_gradient(network)
    lowered = LoweredNetwork(running := with_factors(network), dtype)
    feeds, batch, steps, lengths = input_sources(network, lowered.dtype, inputs, steps, None)
    root = mix(np.array([whole_number("seed", seed, 0, 2**32 - 1, SettingError)], np.uint32))
    keys = fold_in(root, np.arange(len(lengths), dtype=np.uint32))  # as `simulate` draws its background
    call = VjpCall(network, running, lowered, feeds, lengths, steps, keys)
    pool = VjpPool.of(call, options)

    with pool.borrowed(call) as compiled:
        saved = pool.tape_memory()
        output = compiled.forward(call, saved)
        slopes = _scaling_slopes(network, inputs, compiled.backward_plan.inputs)
    if not saved.size:  # The backward pass reads the input again, and the caller may overwrite theirs.
        call = call._replace(feeds=copy.deepcopy(feeds))
    if not np.isfinite(output).all():
        raise DataError(f"The output overflowed {lowered.dtype}. Lower the weights or the input.")
    axis = 0 if batch is None else slice(None)
    whole_shape, shape = output.shape, output[axis].shape

    def backward(d_output: Any) -> dict[str, Any]:
        """Return a loss's gradients with respect to name, given its gradient with respect to the output."""
        given = finite("d_output", d_output, DataError)
        if given.shape != shape:
            raise DataError(f"d_output has shape {given.shape}. It must have the output's, {shape}.")
        given = checked_cast("d_output", given, lowered.dtype, DataError).reshape(whole_shape)
        with pool.borrowed(call) as compiled:
            gradients = compiled.backward(call, saved, given)
        for name in gradients.keys() & network.inputs:
            gradients[name] = gradients[name][axis]
        for name, slope in slopes.items():
            gradients[name] *= slope
        return gradients

    weakref.finalize(backward, pool.spare.append, saved)
    return (output[axis].astype(np.int32) if network.output in lowered.spiking else output[axis]), backward


def _scaling_slopes(network: Network, inputs: Any, names: Collection[str]) -> dict[str, Array]:
    """The derivative of the network's scaling, at those of these Inputs' arrays that are raw samples."""
    scaling, slopes = network.scaling, {}
    for name in names if scales_input(network) else ():
        given = inputs.get(name) if isinstance(inputs, Mapping) else inputs
        if scaling and not isinstance(given, Spikes | None):
            raw = numbers("The input", aligned_input(network, name, given), DataError)
            linear = np.asarray((raw - scaling.offset) * scaling.scale, np.float32)
            # Where the two differ, the value is clipped or binned.
            slopes[name] = np.where(scaling(raw) == linear, scaling.scale, 0)
    return slopes
