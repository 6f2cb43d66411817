"""The twin of cpp/core/adam.hpp."""

import math

import numpy as np

from saltus.backends.numba.conditional import Conditional, condition, estimate, prior_constant
from saltus.backends.numba.formulas import LOG_SQRT_TWO_PI
from saltus.backends.numba.jit import kernel
from saltus.backends.numba.random import draw_normals
from saltus.backends.numba.source import Batch


@kernel
def _step(
    values: np.ndarray, gradient: np.ndarray, moments: np.ndarray, sizes: np.ndarray, rate: float
) -> None:
    mean, square = moments[0], moments[1]
    for j in range(len(values)):
        mean[j] = 0.9 * mean[j] + 0.1 * gradient[j]
        square[j] = 0.99 * square[j] + 0.01 * gradient[j] ** 2
        values[j] += rate * sizes[j] * mean[j] / (math.sqrt(square[j]) + 1e-18)


@kernel
def optimize(
    p: Conditional, batch: Batch, stream: np.ndarray, cancel: np.ndarray, sizes: np.ndarray,
    rates: np.ndarray, means: np.ndarray, log_sds: np.ndarray, moments: np.ndarray,
    objective: np.ndarray,
) -> None:  # fmt: skip
    """``means`` is the density's own position, unless there are ``log_sds``."""
    condition(p)
    constant, position, gradient = prior_constant(p), p.position, p.gradient
    normals, slopes = np.zeros(-(-len(log_sds) // 64) * 64), np.empty(len(log_sds))
    ones = np.ones_like(sizes)
    for step, rate in enumerate(rates):
        if cancel[0]:
            return
        entropy = 0.0
        if step % 2:
            normals *= -1
        elif len(log_sds):
            draw_normals(stream, normals)
        for j, log_sd in enumerate(log_sds):
            position[j] = means[j] + math.exp(log_sd) * normals[j]
            entropy += log_sd + normals[j] ** 2 / 2 + LOG_SQRT_TWO_PI
        estimate(p, batch, stream)
        objective[step] = p.log_density[0] + constant + entropy
        length = usual = 0.0
        for j in range(len(log_sds)):
            length += (gradient[j] * sizes[j]) ** 2
            usual += moments[1, j] * sizes[j] ** 2
        trust = min(10 * math.sqrt(usual / length), 1.0) if usual > 0 else 1.0
        for j, log_sd in enumerate(log_sds):
            gradient[j] = trust * (gradient[j] + normals[j] / math.exp(log_sd))
            slopes[j] = gradient[j] * math.exp(log_sd) * normals[j]
        _step(means, gradient, moments, sizes, rate)
        if len(log_sds):
            _step(log_sds, slopes, moments[2:], ones, rate)
