"""Two additions to Brian2's state updaters. Each stands alone, since an exported script holds a copy of it."""

from typing import Any

import numpy as np

from eventsnn.validation.runtime import b2


def with_given_noise(method: str, prefix: str = "es_") -> Any:
    """Brian2's method, in which the noise ``xi_0`` takes its normal deviate from the variable ``es_draw0``."""

    def abstract_code(*arguments: Any, **keywords: Any) -> str:
        lines = getattr(b2, method)(*arguments, **keywords).splitlines()
        return "\n".join(line.replace("randn()", f"{prefix}draw{line.split()[0][3:]}") for line in lines)

    return abstract_code


def exponential_step(group: Any, names: list[str], prefix: str = "es_") -> Any:
    """Return the exact step of linear equations, ``x += (exp(A dt) - 1) / (A dt) * (dt dx/dt)``.

    The group's state updater leaves ``dt dx/dt`` in ``es_change0`` and so on, and ``A dt`` in ``es_slope0x0``.
    """
    from scipy.linalg import expm

    n, arrays = len(names), {name: group.variables[name].get_value for name in group.variables}
    known, factors = np.full((len(group), n, n), np.nan), np.zeros((len(group), n, n))

    def step() -> None:
        slopes = np.zeros_like(known)
        for row, column in np.ndindex(n, n):
            slopes[:, row, column] = arrays.get(f"{prefix}slope{row}x{column}", float)()
        if (changed := (slopes != known).any(axis=(1, 2))).any():
            distinct, which = np.unique(slopes[changed], axis=0, return_inverse=True)
            blocks = np.zeros((len(distinct), 2 * n, 2 * n))
            # The corner avoids SciPy's shortcut for triangular matrices, which close time constants upset.
            blocks[:, :n, :n], blocks[:, :n, n:], blocks[:, -1, 0] = distinct, np.eye(n), 1e-300
            known[:], factors[changed] = slopes, expm(blocks)[which.ravel(), :n, n:]
        changes = np.einsum("nrc,cn->rn", factors, [arrays[f"{prefix}change{row}"]() for row in range(n)])
        for name, change in zip(names, changes, strict=True):
            arrays[name]()[:] += change

    return step
