"""Compiles users' Python functions with Numba, into callbacks for the CPU's kernels.

A callback's context starts with a flag. Once the function has raised, that is set, its arguments
follow, and every later call gives NaN at once. Calling the function again from Python, on those
arguments, then raises the exception itself.
"""

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from saltus.backends.callbacks import Callback
from saltus.lowering.binding import BoundModel
from saltus.model.likelihoods.custom import Custom

_FLOATS, _DOUBLES = types.CPointer(types.float32), types.CPointer(types.float64)
_POINTS, _STEP, _TOLERANCE = 50, 1e-5, 1e-4


def _jitted(function: Any, **options: Any) -> Any:
    """From a plain function, or afresh from a compiled one. A cfunc would swallow exceptions."""
    source = getattr(function, "py_func", None) or getattr(function, "__wrapped__", function)
    return numba.njit(error_model="numpy", **options)(source)


@functools.lru_cache(maxsize=32)
def _compile_likelihood(log_prob: Callable[..., Any], width: int, targets: int) -> tuple[Any, Any]:
    function = _jitted(log_prob, fastmath={"contract", "arcp"}, forceinline=True)

    gather, gather_y = _gatherer(width), _gatherer(targets) if targets > 1 else _first

    @numba.njit(error_model="numpy")
    def rows(y: Any, outputs: Any, stride: int, fits: Any, count: int) -> None:
        for row in range(count):
            result = function(gather_y(y, row, stride), *gather(outputs, row, stride))
            fits[row] = result[0]
            for k in range(width):
                outputs[k * stride + row] = result[1:][k]

    @numba.cfunc(types.void(_DOUBLES, _FLOATS, _FLOATS, types.int64, _FLOATS, types.int64))
    def callback(context: Any, y: Any, outputs: Any, stride: int, fits: Any, count: int) -> None:
        if context[0] == 0:
            for row in range(count):
                fits[row] = np.inf
            try:
                rows(y, outputs, stride, fits, count)
                return
            except Exception:
                row = 0
                while row + 1 < count and fits[row] != np.inf:
                    row += 1
                context[0] = 1
                for k in range(targets):
                    context[1 + k] = y[k * stride + row]
                for k in range(width):
                    context[1 + targets + k] = outputs[k * stride + row]
        for row in range(count):
            fits[row] = np.nan

    return function, callback


@numba.njit(forceinline=True)
def _first(values: Any, row: int, stride: int) -> Any:
    return np.float64(values[row])


def _as_argument(y: np.ndarray) -> Any:
    return tuple(y.tolist()) if len(y) > 1 else float(y[0])


def _gatherer(width: int) -> Any:
    """A row's outputs or targets, as a tuple of this length."""
    if width == 0:
        return numba.njit(forceinline=True)(lambda outputs, row, stride: ())
    rest = _gatherer(width - 1)
    return numba.njit(forceinline=True)(
        lambda outputs, row, stride: (
            np.float64(outputs[row]),
            *rest(outputs, row + stride, stride),
        )
    )


def likelihood_callback(custom: Custom, targets: int) -> Callback:
    function, callback = _compile_likelihood(custom.log_prob, custom.outputs, targets)
    context = np.zeros(1 + targets + custom.outputs)

    def check() -> None:
        if context[0]:
            function(_as_argument(context[1 : 1 + targets]), *context[1 + targets :])
            raise RuntimeError(f"log_prob raised an exception at {context[1:]}, but not again.")

    return Callback(callback.ctypes, context, check)


def check_derivatives(bound: BoundModel) -> None:
    """Against differences, at some of the targets and at outputs like a chain's first."""
    custom, random = bound.program.likelihood.custom, np.random.default_rng(0)
    function, width = _jitted(custom.log_prob), custom.outputs
    y = np.unique(bound.data.targets_and_weights()[0], axis=0)
    for target in map(_as_argument, y[np.linspace(0, len(y) - 1, _POINTS).astype(int)]):
        outputs = random.standard_normal(width) / 2
        result = function(target, *outputs)
        if np.shape(result) != (1 + width,):
            raise TypeError(
                f"log_prob must return the log probability and {width} derivative(s), but "
                f"returns {result!r}."
            )
        for k, shift in enumerate(_STEP * np.eye(width)):
            above = function(target, *outputs + shift)[0]
            below = function(target, *outputs - shift)[0]
            slopes = (above - result[0]) / _STEP, (result[0] - below) / _STEP
            # At a kink, anything between the two sides will do.
            margin = _TOLERANCE * (1 + abs(slopes[0])) + 1e-10 * abs(result[0])
            if not min(slopes) - margin <= result[1 + k] <= max(slopes) + margin:
                raise ValueError(
                    f"log_prob's derivative in output {k} is {result[1 + k]:.6g} at y={target} "
                    f"and outputs {outputs.round(3).tolist()}, but differences give "
                    f"{np.mean(slopes):.6g}."
                )


@functools.lru_cache(maxsize=32)
def _compile_density(log_density: Any) -> tuple[Any, Any]:
    function = _jitted(log_density)
    function.compile(types.float64(_DOUBLES, _DOUBLES, types.int64))
    function.disable_compile()

    @numba.njit
    def evaluate(theta: np.ndarray, gradient: np.ndarray) -> float:
        return function(theta.ctypes, gradient.ctypes, len(theta))

    @numba.cfunc(types.void(_DOUBLES, _FLOATS, _DOUBLES, _FLOATS, _DOUBLES))
    def callback(context: Any, weights: Any, _: Any, gradient: Any, sums: Any) -> None:
        size = int(context[1])
        origin, failure = numba.carray(context, 2 + 2 * size)[2:].reshape(2, size)
        sums[0], sums[1] = np.nan, 0
        if context[0] == 0:
            theta, slopes = origin + numba.carray(weights, size), np.zeros(size)
            try:
                sums[0] = evaluate(theta, slopes)
            except Exception:
                context[0], failure[:] = 1, theta
            numba.carray(gradient, size)[:] = slopes

    return evaluate, callback


def density_callback(log_density: Any, origin: np.ndarray) -> Callback:
    """From a cfunc. The kernels' weights are offsets from ``origin``."""
    evaluate, callback = _compile_density(log_density)
    context = np.r_[0, len(origin), origin, origin]

    def check() -> None:
        if context[0]:
            evaluate(context[-len(origin) :], np.zeros(len(origin)))
            raise RuntimeError("log_density raised an exception, but not again at the same point.")

    return Callback(callback.ctypes, context, check)
