"""The commands that take a saved network."""

import dataclasses
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import eventsnn as es
from eventsnn.cli.common import (
    INPUT,
    AsJson,
    Data,
    Device,
    Dt,
    Force,
    Method,
    Model,
    Reset,
    Samples,
    Source,
    Threads,
    finish,
    load,
)
from eventsnn.cli.mpi import launched

if TYPE_CHECKING:
    from eventsnn.cli.inputs import CommandInput

Steps = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many steps to run without INPUT.")]
Bits = Annotated[
    int | None, typer.Option(help="The width of a weight. By default 8, if the target has so many.")
]

DEFAULT_STEPS = 1000
COST_SAMPLES = 10_000


def simulate(
    model: Model,
    source: Source = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .csv file for predictions, or an .npz for the output's events."
        ),
    ] = None,
    data: Data = None,
    steps: Steps = None,
    samples: Samples = None,
    seed: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="For backgrounds and noise. By default the state's, or else 0."
        ),
    ] = None,
    record: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A folder for each spiking population's .npz file.")
    ] = None,
    state: Annotated[Path | None, typer.Option(metavar="FILE", help="A saved state to go on from.")] = None,
    save_state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to save the state at the end.")
    ] = None,
    device: Device = "cpu",
    threads: Threads = None,
    dt: Dt = None,
    method: Method = None,
    reset: Reset = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run a network: its spikes and its predictions. Under mpiexec, the processes share it."""
    with (processes := launched()) or nullcontext():
        from eventsnn.cli.simulation import SimulateCommand

        network = load(model, dt, method, reset)
        given = _given(network, source, data, samples, steps)
        files = state, output, record, save_state
        facts, text = SimulateCommand(
            model, network, given, steps or DEFAULT_STEPS, seed, *files, force, device, threads, processes
        )()
    finish(facts, text, as_json)


def validate(
    model: Model,
    source: Source = None,
    data: Data = None,
    steps: Steps = None,
    samples: Samples = 100,
    threads: Threads = None,
    dt: Dt = None,
    method: Method = None,
    reset: Reset = None,
    as_json: AsJson = False,
) -> None:
    """Compare every spike and voltage with Brian2's."""
    from eventsnn.export.probes import stimulus

    network = load(model, dt, method, reset)
    if given := _given(network, source, data, samples, steps):
        validation = es.validate(network, given.every_input, threads=threads)
    elif network.inputs and steps is None:
        validation = es.validate(network, stimulus(network), threads=threads)
    else:
        validation = es.validate(network, steps=steps or DEFAULT_STEPS, threads=threads)
    finish(validation.summary(), str(validation), as_json, failed=not validation.passed)


def robustness(
    model: Model,
    source: Annotated[str, INPUT],
    data: Data = None,
    samples: Samples = 1000,
    draws: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many chips to draw for each mismatch.")
    ] = 5,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="For the mismatch.")] = 0,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Measure what an imperfect device would cost.

    It tries float32, other steps, fewer bits and mismatch between neurons.
    """
    from eventsnn.cli.inputs import read_input

    network = load(model)
    calibration, test = read_input(network, source, data)
    if not test.has_labels:
        raise es.DataError(
            f"{source} has no labels, so it gives no accuracy. Give samples with their classes."
        )
    test = test.at_most(samples)
    options: dict[str, Any] = {"draws": draws, "seed": seed, "threads": threads}
    found = es.robustness(network, test.data, calibration=calibration.inputs, **options)
    facts = found.summary() | {"accuracy_on": test.scope}
    finish(facts, f"{found}\nThe accuracies are on {test.described}.", as_json)


def quantize(
    model: Model,
    source: Source = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default MODEL, ending in .int.esnn.")
    ] = None,
    target: Annotated[str, typer.Option(help="A built-in target's name, or a TOML file.")] = "generic",
    bits: Bits = None,
    scales: Annotated[str | None, typer.Option(help="One for each 'neuron', or each 'layer'.")] = None,
    tolerance: Annotated[
        float | None, typer.Option(help="The accuracy that may be lost. By default 0.01, which is one point.")
    ] = None,
    data: Data = None,
    threads: Threads = None,
    dt: Dt = None,
    method: Method = None,
    reset: Reset = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Turn a float network into integers, and say the cost."""
    from eventsnn.cli.inputs import read_input
    from eventsnn.model import file
    from eventsnn.outputs import Origin, file_digest
    from eventsnn.outputs.networks import NetworkDestination
    from eventsnn.quantization import cost

    network, output = load(model, dt, method, reset), output or model.with_suffix(".int.esnn")
    destination = NetworkDestination(output.parent, Origin("quantize", file_digest(model)), force)
    destination.check_writable([output.name])
    if source is None and network.inputs:
        raise es.SettingError("Quantising is calibrated on samples. Give INPUT after the model.")
    calibration, test = read_input(network, source, data) if source else (None, None)
    options: dict[str, Any] = {"target": target, "bits": bits, "scales": scales, "tolerance": tolerance}
    try:
        chip = es.quantize(network, calibration and calibration.inputs, threads=threads, **options)
    except es.AccuracyError as error:
        verdict: Any = error.verdict
        facts = {"passed": False, "quantization": verdict.summary()}
        return finish(facts, f"FAILED, and nothing is saved. {error}", as_json, failed=True)
    test = test and test.at_most(COST_SAMPLES)
    found = cost(network, chip, test and test.inputs, threads=threads)
    if test and not test.has_labels:
        found = dataclasses.replace(
            found, accuracy_float=None, accuracy_integer=None, predictions_changed=None
        )
    destination.write({output.name: file.to_bytes(chip)})
    facts = found.summary() | {"accuracy_on": test and test.scope, "file": str(output)}
    scope = f"\nThe accuracies are on {test.described}." if test and test.has_labels else ""
    return finish(facts, f"{found}{scope}\nSaved {output}.", as_json)


def export(
    model: Model,
    source: Source = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The files' folder.")] = Path("export"),
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="params, onnx, c, netx, xylo, fpga, nir or brian2; may be repeated. By default the target's.",
        ),
    ] = None,
    prefix: Annotated[
        str | None, typer.Option(help="Of the C files and their names. By default snn.")
    ] = None,
    unit: Annotated[
        float | None, typer.Option(help="The C takes each feature times this. By default the model's own.")
    ] = None,
    run_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Where to check the C: host, sanitizers, cortex-m4 or cortex-m4-portable."
        ),
    ] = None,
    verify_only: Annotated[
        bool, typer.Option("--verify-only", help="Write nothing: check the files that are in the folder.")
    ] = False,
    data: Data = None,
    samples: Samples = 1000,
    threads: Threads = None,
    dt: Dt = None,
    method: Method = None,
    reset: Reset = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write files for a device, and verify them by running them."""
    network = load(model, dt, method, reset)
    given = _given(network, source, data, samples)
    chosen = ",".join(formats).lower().replace(",", " ").split() if formats else None
    options: dict[str, Any] = {"prefix": prefix, "unit": unit, "run_on": run_on}
    options = {name: value for name, value in options.items() if value is not None}
    job = es.export.verify if verify_only else partial(es.export.write, force=force)
    checks = job(network, output, given and given.every_input, formats=chosen, threads=threads, **options)
    facts = {name: getattr(checks, name) for name in ("passed", "failed", "unchecked", "files")}
    facts["exports"] = checks.summary()
    saved = "".join(f"\nSaved {file}." for file in checks.files)
    finish(facts, f"{checks}{saved}", as_json, failed=checks.failed, unchecked=bool(checks.unchecked))


def inspect(
    model: Model,
    target: Annotated[
        str | None,
        typer.Option(help="List every limit of this target: a built-in one's name, or a TOML file."),
    ] = None,
    bits: Bits = None,
    dt: Dt = None,
    method: Method = None,
    reset: Reset = None,
    as_json: AsJson = False,
) -> None:
    """Show a network's structure, size and fit to each target."""
    from eventsnn.quantization import TARGETS
    from eventsnn.report.structure import structure

    network = load(model, dt, method, reset)
    facts = structure(network)
    size = f"{facts['neurons']:,} neurons, {facts['weights']:,} weights in {facts['weight_bytes']:,} bytes"
    classes = f"\nClasses: {list(network.classes)}" if network.classes else ""
    # A check of fit needs static synapses, and a rule may hold more than the memory does.
    unasked = [] if any(one.is_rule or one.plasticity for one in network.projections) else TARGETS
    fits = [es.check_fit(network, one, bits=bits) for one in (unasked if target is None else [target])]
    verdicts = [fit.verdict for fit in fits] + ["--target lists a target's limits, and the remedies."]
    facts["targets"] = {fit.target.name: fit.summary() for fit in fits}
    shown = "\n".join(verdicts) if target is None else str(fits[0])
    failed = target is not None and not fits[0].fits
    finish(facts, f"{network!r}\n{size}{classes}\n\n{shown}", as_json, failed=failed)


def _given(
    network: "es.Network",
    source: str | None,
    data: Path | None,
    samples: int | None,
    steps: int | None = None,
) -> "CommandInput | None":
    from eventsnn.cli.inputs import read_input

    if source is None:
        if data is not None:
            raise es.SettingError(
                f"--data says where a data set lies. Name it too, as in: mnist --data {data}"
            )
        return None
    if steps is not None:
        raise es.SettingError(f"--steps is {steps}, but INPUT sets its own length. Give one or the other.")
    return read_input(network, source, data)[1].at_most(samples)
