"""The twin of cpp/core's activations, in float32, and of its priors, in float64."""

import math
from typing import Any

import numpy as np

from saltus.backends.numba.jit import kernel
from saltus.lowering.program import HyperpriorFamily
from saltus.model.graph import Activation
from saltus.model.priors import PriorFamily

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
# The fits of cpp/core/math.hpp. Unlike the library's tanh and erfc, they vectorise.
_LIMIT = np.float32(7.9)
_P = tuple(np.float32(c) for c in (1159592.58, 155998.351, 4153.24689, 25.5886617, 0.0179616639))
_Q = tuple(np.float32(c) for c in (1159592.58, 542529.171, 30384.0372, 397.506498, 1.0))
_QUARTER, _PEAK = np.float32(0.25), np.float32(math.exp(-LOG_SQRT_TWO_PI))
_MILLS = tuple(
    np.float32(c)
    for c in (0.0644788343, -0.383033559, 0.742260507, -0.515812668, 0.505725562, 0.0825415816,
              0.260053367, 0.246945264, 0.250155178)
)  # fmt: skip


@kernel
def _tanh(x: np.float32) -> np.float32:
    x = _LIMIT if x > _LIMIT else (-_LIMIT if x < -_LIMIT else x)
    s = x * x
    numerator = _P[0] + s * (_P[1] + s * (_P[2] + s * (_P[3] + s * _P[4])))
    return x * numerator / (_Q[0] + s * (_Q[1] + s * (_Q[2] + s * (_Q[3] + s * _Q[4]))))


@kernel
def _standard_normal(x: np.float32) -> tuple[np.float32, np.float32]:
    """The density and the distribution function, to 2e-7. The exponential is made of a tanh."""
    half = _tanh(_QUARTER * x * x)
    density = _PEAK * (_ONE - half) / (_ONE + half) if _QUARTER * x * x < _LIMIT else _ZERO
    t, tail = _ONE / (_ONE + _QUARTER * abs(x)), _ZERO
    for coefficient in _MILLS:
        tail = (tail + coefficient) * t
    return density, density * tail if x < _ZERO else _ONE - density * tail


@kernel
def activate(activation: int, values: np.ndarray, slopes: np.ndarray) -> None:
    if activation == Activation.TANH:
        for j in range(len(values)):
            value = _tanh(values[j])
            values[j], slopes[j] = value, _ONE - value * value
    elif activation == Activation.RELU:
        for j in range(len(values)):
            x = values[j]
            values[j], slopes[j] = _ZERO if x < _ZERO else x, _ONE if x > _ZERO else _ZERO
    elif activation == Activation.SILU:
        for j in range(len(values)):
            gate = _HALF + _HALF * _tanh(_HALF * values[j])
            value = values[j] * gate
            values[j], slopes[j] = value, gate + value * (_ONE - gate)
    elif activation == Activation.GELU:
        for j in range(len(values)):
            x = values[j]
            density, cdf = _standard_normal(x)
            values[j], slopes[j] = x * cdf, cdf + x * density
    elif activation == Activation.SIGMOID:
        for j in range(len(values)):
            value = _HALF + _HALF * _tanh(_HALF * values[j])
            values[j], slopes[j] = value, value - value * value
    else:
        slopes[:] = _ONE


@kernel
def student_t_normaliser(df: float) -> float:
    return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2


@kernel
def penalty(family: int, df: float, z: float) -> tuple[float, float]:
    """Minus a prior's log density at unit scale, less its constant, and the derivative of that."""
    if family == PriorFamily.NORMAL:
        return z * z / 2, z
    if family == PriorFamily.LAPLACE:
        return abs(z), np.sign(z)
    if family == PriorFamily.FLAT:
        return 0.0, 0.0
    return (df + 1) / 2 * math.log1p(z * z / df), (df + 1) * z / (df + z * z)


@kernel
def prior_normaliser(family: int, df: float) -> float:
    if family == PriorFamily.NORMAL:
        return -LOG_SQRT_TWO_PI
    if family == PriorFamily.FLAT:
        return 0.0
    return -math.log(2) if family == PriorFamily.LAPLACE else student_t_normaliser(df)


@kernel
def log_hyperprior(hyperprior: Any, scale: float) -> tuple[float, float]:
    """The density of a log scale, and its derivative."""
    if hyperprior.family == HyperpriorFamily.GAMMA_PRECISION:
        shape, scaled = hyperprior.first, hyperprior.second / (scale * scale)
        value = math.log(2) + shape * math.log(scaled) - scaled - math.lgamma(shape)
        return value, 2 * (scaled - shape)
    if hyperprior.family == HyperpriorFamily.HALF_CAUCHY:
        ratio = scale / hyperprior.first
        return math.log(2 / math.pi * ratio / (1 + ratio**2)), (1 - ratio**2) / (1 + ratio**2)
    return 0.0, 0.0
