"""The GPU against the CPU."""

import os
import subprocess
import sys

import numpy as np
import pytest
import random_chips
from numpy.testing import assert_allclose, assert_array_equal
from random_equations import random_equations
from random_networks import random_input, random_network

import eventsnn as es

real = pytest.mark.real_gpu
SIZES = [(2, 7), pytest.param((37, 300), marks=real)]  # samples, steps
RANDOM = np.random.default_rng(0)


def covered(seed, kind=random_network, **switches):
    """The first random network from this seed on that has nothing which the GPU refuses."""
    from eventsnn.runtime.schedule import stages

    for attempt in range(seed * 100, seed * 100 + 100):
        network = kind(attempt, **switches)
        softmax = any(getattr(cells, "activation", "") == "softmax" for cells in network.populations.values())
        if not softmax and not any(stage.split_updates for stage in stages(network)):
            return network
    raise AssertionError


def assert_same_runs(gpu, cpu):
    assert cpu.counts["layer0"].any()
    assert (gpu.spikes, gpu.state.in_flight) == (cpu.spikes, cpu.state.in_flight)
    for part in ("traces", "counts"):
        np.testing.assert_equal(dict(getattr(gpu, part)), dict(getattr(cpu, part)))
    np.testing.assert_equal(gpu.state.variables, cpu.state.variables)


def learned(network):
    biases = [np.ravel(cells.bias) for cells in network.populations.values() if hasattr(cells, "bias")]
    biases += [np.ravel(edge.bias) for edge in network.projections if edge.bias is not None]
    return np.concatenate([*(edge.values.ravel() for edge in network.projections), *biases])


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("seed", "dtype"), [(0, "float64"), (1, "float32"), (2, "float64")])
def test_a_float_network_gives_the_cpus_bits_and_goes_on_from_its_state(seed, dtype, size):
    network = covered(seed, rate=False)
    inputs, later = (random_input(network, k, batch=size[0], steps=size[1]) for k in (0, 1))
    record = [*network.populations, es.Probe("layer0.v", [2, 0], every=3)]
    start = es.simulate(network, later, dtype=dtype).state
    gpu, cpu = (es.simulate(network, inputs, state=start, record=record, device=d) for d in ("cuda", "cpu"))
    assert_same_runs(gpu, cpu)
    assert_same_runs(*(es.simulate(network, later, state=run.state) for run in (gpu, cpu)))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("seed", range(6))
def test_random_equations_give_the_cpus_bits(seed, size, monkeypatch):
    monkeypatch.setattr("eventsnn.runtime.cuda.simulation._BLOCK_STEPS", size[1] // 2)
    network = covered(seed, random_equations, background=False, dtype=["float64", "float32"][seed % 2])
    inputs, earlier = (random_input(network, k, batch=size[0], steps=size[1]) for k in (0, 1))
    definition = network.populations["layer0"].definition
    names = *definition.variables, *definition.subexpressions, *definition.temporaries, "threshold.refractory"
    options = {"record": ["layer0", *(f"layer0.{name}" for name in names)]}
    options["state"] = es.simulate(network, earlier, seed=seed).state
    assert_same_runs(*(es.simulate(network, inputs, device=d, **options) for d in ("cuda", "cpu")))


def noisy_network():
    """Conductances that jump after a delay, noise, and a function of time."""
    equations = """
        dv/dt = (g * (3 - v) - v + drive + wave) / tau + sigma * xi : 1 (unless refractory)
        dg/dt = -g / tau_g
        wave = 0.3 * sin(t)
        """
    parameters = {"drive": 0.9, "tau": [3, 4, 5], "tau_g": 2, "sigma": 0.2}
    firing = {"threshold": "v > 1", "reset": "v = 0.2 * rand()", "refractory": 2}
    cells = es.Neurons(3, equations, parameters=parameters, bounds={"drive": (0.9, 0.901)}, **firing)
    random = np.random.default_rng(0)
    projections = [
        es.Projection("in", "layer0", random.random((4, 3)), receptor="g", bias=0.01),
        es.Projection("layer0", "layer0", random.normal(0, 0.3, (3, 3)), receptor="v", delay=2),
        es.Projection("layer0", "out", random.normal(size=(3, 2))),
    ]
    return es.Network({"in": es.Input(4), "layer0": cells, "out": es.LIF(2, v_threshold=None)}, projections)


def test_noise_gives_the_cpus_scores_in_any_batches(monkeypatch):
    network, x = noisy_network(), np.ones((6, 7, 4)) / 4
    expected = es.scores(network, x)
    assert len(np.unique(expected, axis=0)) > 3
    monkeypatch.setattr("eventsnn.inference.cuda.batch_size", lambda *sizes: 4)
    assert_array_equal(es.scores(network, x, device="cuda"), expected)


@pytest.mark.parametrize("cyclic", [False, True])
def test_equations_and_their_parameters_take_the_cpus_steps(cyclic):
    network = noisy_network()
    network = network if cyclic else network.replace(projections=network.projections[::2])
    data = es.Dataset(np.random.default_rng(0).random((4, 9, 4)) < 0.4, [0, 1, 0, 1])
    names = ["drive", "tau", "tau_g", "sigma"]
    options = {"epochs": 2, "batch_size": 4, "dtype": "float64", "surrogate": "exp(-z**2)"}
    options |= {"learn": ["weights", "bias", "tau_mem", *names], "shared": ["tau_g", "sigma"]}
    gpu, cpu = (es.train(network, data, device=device, **options) for device in ("cuda", "cpu"))
    assert min(cpu.history[-1].gradient_norms.values()) > 0
    assert gpu.history[-1].gradient_norms == pytest.approx(cpu.history[-1].gradient_norms, rel=1e-9)
    assert_allclose(learned(gpu.network), learned(cpu.network), rtol=0, atol=1e-11)
    for name in ("layer0", "out"):
        ours, expected = (fit.network.populations[name].parameters for fit in (gpu, cpu))
        for field in expected:
            assert_allclose(ours[field], expected[field], rtol=1e-10, strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the simulator's NumPy
def test_a_state_that_diverges_is_named():
    network = es.Network({"cells": es.Neurons(2, "dv/dt = v**2", initial={"v": [0, 9]})})
    with pytest.raises(es.DataError, match="'cells': v of neuron 1 became NaN or infinite by step 19 "):
        es.simulate(network, steps=20, device="cuda")


def test_jumps_round_a_cycle_without_delay_are_refused():
    network = noisy_network()
    network = network.replace(projections=[edge.replace(delay=0) for edge in network.projections])
    with pytest.raises(es.UnsupportedError, match=r"a cycle without delay.*'layer0'"):
        es.simulate(network, steps=2, device="cuda")


def test_weighted_probes_and_what_a_changed_network_must_carry_over_are_refused():
    loop = es.Projection("a", "a", np.ones((2, 2)), delay=3)
    network = es.Network({"a": es.LIF(2, bias=2, tau_syn=5)}, [loop])
    state = es.simulate(network, steps=2).state

    for changed, record, named in (
        (network, es.Probe("a.v", weights=1), "a probe with weights"),
        (network.without("a->a"), None, r"a\.i0, which nothing feeds"),
        (network.with_added(loop), None, "newer than spikes in flight"),
    ):
        with pytest.raises(es.UnsupportedError, match=named):
            es.simulate(changed, steps=1, state=state, record=record, device="cuda")


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("seed", range(3))
def test_an_integer_network_gives_the_cpus_bits(seed, size):
    network = covered(seed + 10, rate=False, real_input=False, integrators=False, several_inputs=False)
    chip = es.quantize(network, random_input(network, seed))
    inputs = es.Spikes.from_dense(random_input(network, seed, batch=size[0], steps=size[1]))
    assert_same_runs(*(es.simulate(chip, inputs, device=device) for device in ("cuda", "cpu")))


@pytest.mark.parametrize("size", SIZES)
def test_loihis_overflows_give_the_cpus_bits_and_xylos_are_refused(size):
    chip, spikes = random_chips.loihi(3, loud=True)
    inputs, record = spikes[:, : 2 * size[1]], ["layer0", "layer0.v", "layer0.i0"]
    gpu, cpu = (es.simulate(chip, inputs, record=record, device=device) for device in ("cuda", "cpu"))
    assert_same_runs(gpu, cpu)
    assert abs(np.diff(cpu.traces["layer0.i0"], axis=1)).max() > 2**23
    with pytest.raises(es.UnsupportedError, match="saturate after every source"):
        es.simulate(*random_chips.xylo(0, loud=False), device="cuda")


def test_no_weights_are_laid_out_for_the_cpu(monkeypatch):
    network, inputs = es.feedforward([3, 2]), np.ones((1, 2, 3))
    expected = es.simulate(network.replace(), inputs).output
    monkeypatch.delattr("eventsnn.runtime.plan.lay_out")
    assert_array_equal(es.simulate(network, inputs, device="cuda").output, expected)
    assert_array_equal(es.scores(network, inputs, device="cuda"), expected.astype(float).mean(axis=1))


def test_a_network_without_input_runs():
    network = es.Network({"layer0": es.LIF(3, bias=[0.2, 0.5, 2], refractory=2)})
    assert_same_runs(*(es.simulate(network, steps=12, device=device) for device in ("cuda", "cpu")))


@pytest.mark.parametrize(
    ("encoder", "readout"),
    [(es.Poisson(7, 0.8, 3), "mean"), (es.Latency(6), "peak"), (es.Constant(4), "count")],
)
def test_each_encoder_and_readout_gives_the_cpus_scores(encoder, readout):
    network, x = (
        es.feedforward([9, 6, 3], encoder=encoder, readout=readout, weight_std=0.8),
        RANDOM.random((3, 9)),
    )
    assert es.scores(network, x).any()
    assert_array_equal(es.scores(network, x, device="cuda"), es.scores(network, x))
    gpu, cpu = (es.evaluate(network, es.Dataset(x, [0, 1, 2]), device=device) for device in ("cuda", "cpu"))
    assert (gpu.spikes, gpu.correct) == (cpu.spikes, cpu.correct)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("encoder", [es.Delta(3000), es.FilterBank(8000, bands=2, hop=16)])
def test_encoders_of_signals_give_the_cpus_scores_and_steps(encoder, ragged):
    hop = getattr(encoder, "hop", 1)
    x = np.random.default_rng(0).integers(-9000, 9000, (2, 6 * hop, 1), np.int16)
    network = es.feedforward([2, 3, 2], encoder=encoder, weight_range=(0.2, 1) if hop == 1 else (0, 0.1))
    data = es.Dataset([x[0, : 4 * hop], x[1]] if ragged else x, [0, 1])
    assert es.scores(network, data.x).any()
    assert_array_equal(es.scores(network, data.x, device="cuda"), es.scores(network, data.x))
    options = {"epochs": 1, "optimizer": "sgd", "dtype": "float64"}
    gpu, cpu = (es.train(network, data, device=device, **options) for device in ("cuda", "cpu"))
    assert_allclose(learned(gpu.network), learned(cpu.network), rtol=0, atol=1e-11)


@pytest.mark.parametrize("size", [(3, 14), pytest.param((50, 43), marks=real)])
@pytest.mark.parametrize(
    ("seed", "readout", "settings"),
    [
        (3, "mean", {"optimizer": "sgd"}),
        (4, "peak", {"optimizer": "sgd", "dropout": 0.3, "rate_penalty": 2, "target_rate": 0.1}),
        (5, "final", {"loss": "squared-error", "keep_signs": True, "weight_decay": 0.1}),
        (6, "count", {"optimizer": "rmsprop", "class_weights": "balanced", "surrogate": "sigmoid"}),
    ],
)
def test_float64_training_takes_the_cpus_steps(seed, readout, settings, size):
    network = covered(seed, several_inputs=False).replace(readout=readout)
    inputs = random_input(network, seed, batch=size[0], steps=size[1])
    data = es.Dataset([inputs[0, :4], *inputs[1:]], np.arange(size[0]) % 2)
    options = {"epochs": 1, "batch_size": size[0] // 3 + 1, "dtype": "float64", **settings}
    gpu, cpu = (es.train(network, data, device=device, **options) for device in ("cuda", "cpu"))
    for field, expected in vars(cpu.history[0]).items():
        assert getattr(gpu.history[0], field) == (expected and pytest.approx(expected, rel=1e-10)), field
    assert cpu.history[0].gradient_norms["layer0.bias"] > 0
    assert_allclose(learned(gpu.network), learned(cpu.network), rtol=0, atol=1e-11)


@pytest.mark.parametrize("readout", ["mean", "final"])
def test_delayed_cycles_with_every_clipping_rule_take_the_cpus_steps(readout):
    random = np.random.default_rng(1)

    def edge(source, target, delay, sources=3):
        return es.Projection(source, target, random.uniform(-0.2, 0.9, (sources, 3)), delay=delay)

    populations = {"in": es.Input(4), "a": es.LIF(3), "b": es.LIF(3), "out": es.LIF(3, v_threshold=None)}
    projections = [
        edge("b", "a", random.integers(2, 5, (3, 3))),  # It is first, so the input cannot be hoisted.
        edge("in", "a", 0, sources=4),
        edge("a", "b", 1),
        edge("b", "b", 3),
        edge("a", "out", 0),
        edge("b", "out", random.integers(1, 3, (3, 3))),
    ]
    network = es.Network(populations, projections, readout=readout, latency=2)
    data = es.Dataset(random.random((5, 9, 4)) < 0.6, np.arange(5) % 3)
    options = {"epochs": 1, "batch_size": 3, "optimizer": "sgd", "dtype": "float64"}
    clipping = {"clip_norm": 0.1, "clip_value": 0.01, "weight_bounds": (-0.1, 0.8)}
    gpu, cpu = (es.train(network, data, device=d, **options, **clipping) for d in ("cuda", "cpu"))
    assert min(cpu.history[0].gradient_norms.values()) > 0
    assert gpu.history[0].gradient_norms == pytest.approx(cpu.history[0].gradient_norms, rel=1e-10)
    assert_allclose(learned(gpu.network), learned(cpu.network), rtol=0, atol=1e-13)
    for rule in clipping:
        others = {name: value for name, value in clipping.items() if name != rule}
        without = es.train(network, data, **options, **others)
        assert abs(learned(without.network) - learned(cpu.network)).max() > 1e-9, rule


@pytest.mark.parametrize("loss", ["cross-entropy", "squared-error"])
def test_a_model_in_volts_takes_the_cpus_steps(loss):
    network = es.feedforward([5, 4, 2], v_threshold=0.02)
    first, last = network.projections
    network = network.replace(projections=[first, last.replace(weights=last.weights / 1000)])
    random = np.random.default_rng(0)
    y = np.arange(4) % 2 if loss == "cross-entropy" else random.normal(size=(4, 2)) / 1000
    data = es.Dataset(random.random((4, 6, 5)) < 0.5, y)
    options = {"epochs": 2, "loss": loss, "optimizer": "sgd", "dtype": "float64"}
    gpu, cpu = (es.train(network, data, device=device, **options) for device in ("cuda", "cpu"))
    assert gpu.history[-1].loss == pytest.approx(cpu.history[-1].loss, rel=1e-10)
    assert 0 < abs(gpu.network.projections[1].weights).max() < 0.01
    assert_allclose(learned(gpu.network), learned(cpu.network), rtol=1e-9, atol=1e-15)


def test_an_unstable_cycle_is_dampened_as_on_the_cpu(monkeypatch):
    # Any gradient counts as grown, since a real explosion takes too long in the simulator.
    monkeypatch.setattr("eventsnn.training.monitor._SAMPLES", 2)
    monkeypatch.setattr("eventsnn.training.diagnosis.GROWTH", 1e-9)
    network = es.feedforward([5, 4, 2], recurrent=True)
    data = es.Dataset(np.random.default_rng(0).random((2, 6, 5)) < 0.5, [0, 1])
    options = {"epochs": 4, "optimizer": "sgd", "dtype": "float64"}
    with pytest.warns(es.TrainingWarning, match="surrogate half as high"):
        gpu, cpu = (es.train(network, data, device=device, **options) for device in ("cuda", "cpu"))
    norms = [[record.gradient_norms["hidden1.bias"] for record in fit.history] for fit in (gpu, cpu)]
    assert norms[0] == pytest.approx(norms[1], rel=1e-9)
    assert norms[0][-1] < norms[0][0] / 4
    assert_allclose(learned(gpu.network), learned(cpu.network), rtol=0, atol=1e-11)


@pytest.mark.parametrize(
    ("sizes", "samples", "steps"), [([9, 7, 3], 4, 5), pytest.param([700, 1024, 20], 256, 50, marks=real)]
)
def test_mixed_precision_returns_the_network_that_its_forward_pass_ran(sizes, samples, steps):
    network = es.feedforward(sizes, recurrent=True, encoder=None)
    data = es.Dataset(RANDOM.random((samples, steps, sizes[0])) < 0.3, np.arange(samples) % 3)
    options = {"epochs": 3, "batch_size": samples, "optimizer": "sgd", "snapshot_every": 1}
    fit = es.train(network, data, device="cuda", **options)
    for record in fit.history:
        cpu = es.train(fit.snapshots[record.batch - 1], data, **options | {"epochs": 1}).history[0]
        assert record.rates == cpu.rates != {"hidden1": 0}
        assert record.loss == pytest.approx(cpu.loss, rel=1e-12)
        assert record.gradient_norms == pytest.approx(cpu.gradient_norms, rel=0.03)


@real
def test_a_seed_gives_the_same_weights_twice_and_they_classify():
    digits, network = es.load_dataset("digits"), es.feedforward([64, 200, 10], encoder=es.Poisson(25))
    first, second = (es.train(network, digits, epochs=20, device="cuda") for _ in range(2))
    assert_array_equal(learned(first.network), learned(second.network))
    assert (
        first.history[-1].validation_accuracy == es.evaluate(first.network, digits.validation).accuracy > 0.94
    )


@real
def test_too_little_memory_is_named():
    data = es.Dataset(np.ones((4096, 4)), np.zeros(4096, int))
    with pytest.raises(es.DeviceError, match=r"too little memory.*batch_size"):
        es.train(
            es.feedforward([4, 8192, 2], encoder=es.Poisson(10_000)), data, batch_size=4096, device="cuda"
        )


@pytest.mark.parametrize(
    ("network", "settings", "named"),
    [
        ({"output_activation": "softmax"}, {}, "softmax of 'output'"),
        ({}, {"learn": "delay"}, "input->hidden1.delay"),
        ({}, {"shift": 1}, "augmentation"),
        ({}, {"bits": 8}, "for a target"),
        ({}, {"sparsity": 0.5}, "pruning"),
        ({"readout": "count"}, {"rule": "perceptron"}, "perceptron"),
    ],
)
def test_what_it_does_not_cover_is_refused_by_name(network, settings, named):
    with pytest.raises(es.UnsupportedError, match=named):
        es.train(
            es.feedforward([4, 3, 2], encoder=es.Poisson(), **network),
            es.Dataset(np.eye(4), [0, 1, 0, 1]),
            device="cuda",
            **settings,
        )


def test_without_a_gpu_it_says_so_and_does_not_fall_back():
    script = "import eventsnn as es; es.simulate(es.feedforward([2, 2]), steps=1, device='cuda')"
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "0", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "DeviceError: device='cuda' finds no NVIDIA driver or no GPU" in done.stderr
