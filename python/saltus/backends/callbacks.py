"""Functions that the CPU's kernels call back: a user's likelihood, or a whole external gradient."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_FLOATS, _DOUBLES = ctypes.POINTER(ctypes.c_float), ctypes.POINTER(ctypes.c_double)
# As `ExternalGradient` in cpp/network/program.hpp: context, weights, scales, gradient and sums.
_SIGNATURE = ctypes.CFUNCTYPE(None, _DOUBLES, _FLOATS, _DOUBLES, _FLOATS, _DOUBLES)


class Callback(NamedTuple):
    function: Any  # a ctypes function
    context: np.ndarray  # float64, its first argument
    # No exception can cross a kernel, so the function fails by giving NaN. This is called once the
    # kernel has returned, and raises what the function met.
    check: Callable[[], None]


def external_gradient(
    one_pass: Callable[..., None], size: int, scale_count: int, targets: int
) -> Callback:
    """``one_pass(weights, scales, gradient, sums)`` fills the last two, which start as NaN."""
    errors: list[BaseException] = []
    lengths = size, scale_count, size, 2 * targets

    def call(_: Any, *pointers: Any) -> None:
        shapes = [(length,) for length in lengths]
        weights, scales, gradient, sums = map(np.ctypeslib.as_array, pointers, shapes)
        sums[:] = np.nan
        try:
            if not errors:
                one_pass(weights, scales, gradient, sums)
        except BaseException as error:
            sums[:] = np.nan
            errors.append(error)

    def check() -> None:
        if errors:
            raise errors[0]

    return Callback(_SIGNATURE(call), np.zeros(1), check)
