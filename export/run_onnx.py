"""Run an exported network with onnxruntime and NumPy alone.

    python run_onnx.py out/export/step.onnx input.npy output.npy
    python run_onnx.py out/export/sequence.onnx input.npy output.npy

The input is encoded: ``[batch, steps, neurons]`` or ``[steps, neurons]``. For a network with several Inputs,
give an .npz file that holds an array for each, by its name.
"""

import argparse
import os
import sys

# Unless told before it loads, onnxruntime stores an identifier of this machine and reports to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime

DTYPES = {
    "tensor(uint8)": "uint8",
    "tensor(int32)": "int32",
    "tensor(float)": "float32",
    "tensor(double)": "float64",
}


def checked(declared, values):
    """Return `values` as the graph takes them, refusing those that the cast would change."""
    dtype, neurons = np.dtype(DTYPES[declared.type]), declared.shape[-1]
    if values.ndim not in (2, 3) or values.shape[-1] != neurons or not values.size:
        raise ValueError(f"{declared.name} has shape {values.shape}. It must be [batch, steps, {neurons}].")
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if not np.isfinite(cast).all() or (dtype.kind != "f" and (cast != values).any()):
        raise ValueError(f"{declared.name} holds values that are not finite {dtype} numbers.")
    return cast.reshape(-1, *values.shape[-2:])


def run(path, inputs):
    """Return the output, ``[batch, steps, neurons]``, for a dictionary of the graph's inputs."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    states = [value for value in session.get_inputs() if value.name.startswith("state.")]
    driven = [value for value in session.get_inputs() if not value.name.startswith("state.")]
    if set(inputs) != {value.name for value in driven}:
        raise ValueError(f"The graph takes {[value.name for value in driven]}, and got {list(inputs)}.")
    inputs = {value.name: checked(value, inputs[value.name]) for value in driven}
    if len({values.shape[:2] for values in inputs.values()}) > 1:
        raise ValueError("The inputs must agree in batch and steps.")
    if len(driven[0].shape) == 3:
        return session.run(["output"], inputs)[0]

    # step.onnx: the state starts as zeros, and comes back after the output in the order in which it went in.
    batch, steps, _ = inputs[driven[0].name].shape
    state = {value.name: np.zeros([batch, *value.shape[1:]], DTYPES[value.type]) for value in states}
    outputs = []
    for step in range(steps):
        output, *after = session.run(None, {name: values[:, step] for name, values in inputs.items()} | state)
        state = dict(zip(state, after, strict=True))
        outputs.append(output)
    return np.stack(outputs, axis=1)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("graph", help="step.onnx or sequence.onnx")
    parser.add_argument("input", help="an .npy or .npz file")
    parser.add_argument("output", help="the .npy file to write, [batch, steps, neurons]")
    arguments = parser.parse_args()
    try:
        loaded = np.load(arguments.input)
        single = isinstance(loaded, np.ndarray)
        inputs = {"input": loaded} if single else {f"input.{name}": loaded[name] for name in loaded}
        np.save(arguments.output, run(arguments.graph, inputs))
    except Exception as error:  # onnxruntime's errors have no base of their own
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
