"""The engine's kernels. Each is ``kernel(a, start, stop)`` over a range of steps, and runs through `Call`."""
