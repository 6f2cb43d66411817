"""The twin of cpp/core's activations, likelihoods and priors. All but the first are in float64."""

import math

import numpy as np

from saltus.backends.numba.jit import kernel
from saltus.model.likelihoods import Observation
from saltus.model.network import ACTIVATIONS
from saltus.model.priors import Family
from saltus.model.table import ScaleLaw

LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
_TANH, _RELU, _SILU, _GELU = (ACTIVATIONS.index(name) for name in ("tanh", "relu", "silu", "gelu"))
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
    if activation == _TANH:
        for j in range(len(values)):
            value = _tanh(values[j])
            values[j], slopes[j] = value, _ONE - value * value
    elif activation == _RELU:
        for j in range(len(values)):
            x = values[j]
            values[j], slopes[j] = _ZERO if x < _ZERO else x, _ONE if x > _ZERO else _ZERO
    elif activation == _SILU:
        for j in range(len(values)):
            gate = _HALF + _HALF * _tanh(_HALF * values[j])
            value = values[j] * gate
            values[j], slopes[j] = value, gate + value * (_ONE - gate)
    elif activation == _GELU:
        for j in range(len(values)):
            x = values[j]
            density, cdf = _standard_normal(x)
            values[j], slopes[j] = x * cdf, cdf + x * density
    else:
        for j in range(len(values)):
            value = _HALF + _HALF * _tanh(_HALF * values[j])
            values[j], slopes[j] = value, value - value * value


@kernel
def _exp(x: float) -> float:
    """Stays inside float32, like the native one."""
    return math.exp(87.0 if x > 87 else (-87.0 if x < -87 else x))


@kernel
def _digamma(x: float) -> float:
    total = 0.0
    while 0 < x < 10:
        total -= 1 / x
        x += 1
    s = 1 / (x * x)
    return total + math.log(x) - 0.5 / x - s * (1 / 12 - s * (1 / 120 - s / 252))


@kernel
def _student_t_normaliser(df: float) -> float:
    return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - math.log(df * math.pi) / 2


@kernel
def score(
    kind: int, df: float, shift: float, scale: float, k: int,
    outputs: np.ndarray, y: np.ndarray, known: np.ndarray, fits: np.ndarray,
) -> None:  # fmt: skip
    """Target k's log likelihood into ``fits[0]``, and its slope in the log scale into ``fits[1]``.

    ``outputs[column, row]`` is overwritten with the gradient.
    """
    f, log_scale = outputs[k], math.log(scale)
    fits[1] = 0.0
    if kind == Observation.GAUSSIAN:
        for r in range(len(f)):
            z = (np.float64(y[r]) - f[r]) / scale
            fits[0, r], fits[1, r] = -z * z / 2 - log_scale - LOG_SQRT_TWO_PI, z * z - 1
            f[r] = z / scale
    elif kind == Observation.MEASURED:
        for r in range(len(f)):
            residual, variance = np.float64(y[r]) - f[r], scale * scale + known[r]
            square = residual * residual / variance
            fits[0, r] = -(square + math.log(variance)) / 2 - LOG_SQRT_TWO_PI
            f[r], fits[1, r] = residual / variance, (square - 1) * scale * scale / variance
    elif kind == Observation.HETEROSCEDASTIC:
        log_sd = outputs[k + len(outputs) // 2]
        for r in range(len(f)):
            learned, residual = _exp(2.0 * log_sd[r]), np.float64(y[r]) - f[r]
            variance = learned + scale * scale + known[r]
            square = residual * residual / variance
            fits[0, r] = -(square + math.log(variance)) / 2 - LOG_SQRT_TWO_PI
            f[r], log_sd[r] = residual / variance, (square - 1) * learned / variance
    elif kind == Observation.STUDENT_T or kind == Observation.HEAVY_HETEROSCEDASTIC:
        constant, varies = _student_t_normaliser(df), kind != Observation.STUDENT_T
        log_sd = outputs[k + varies * len(outputs) // 2]
        for r in range(len(f)):
            learned = _exp(2.0 * log_sd[r]) if varies else 0.0
            total = math.sqrt(learned + scale * scale + known[r])
            z = (np.float64(y[r]) - f[r]) / total
            pull = (df + 1) * z / (df + z * z)
            fits[0, r] = constant - math.log(total) - (df + 1) / 2 * math.log1p(z * z / df)
            # Without a second output, the next line overwrites this.
            log_sd[r] = (pull * z - 1) * learned / total**2
            f[r], fits[1, r] = pull / total, (pull * z - 1) * (scale / total) ** 2
    elif kind == Observation.BERNOULLI:
        for r in range(len(f)):
            sign = 2.0 * y[r] - 1
            margin = sign * f[r]
            odds = _exp(-abs(margin))
            fits[0, r] = (0.0 if margin > 0 else margin) - math.log1p(odds)
            f[r] = sign * (1.0 if margin < 0 else odds) / (1 + odds)
    elif kind == Observation.CATEGORICAL:
        for r in range(len(f)):
            top, total, label = np.float64(outputs[0, r]), 0.0, int(y[r])
            for c in range(len(outputs)):
                top = max(top, outputs[c, r])
            chosen = outputs[label, r] - top
            for c in range(len(outputs)):
                outputs[c, r] = odds = _exp(outputs[c, r] - top)
                total += odds
            for c in range(len(outputs)):
                outputs[c, r] = (c == label) - outputs[c, r] / total
            fits[0, r] = chosen - math.log(total)
    elif kind == Observation.POISSON:
        for r in range(len(f)):
            mean = _exp(f[r] + shift)
            fits[0, r] = y[r] * (f[r] + shift) - mean - math.lgamma(y[r] + 1.0)
            f[r] = y[r] - mean
    else:
        size = 1 / (scale * scale)
        for r in range(len(f)):
            count, mean = np.float64(y[r]), _exp(f[r] + shift)
            log_share = -math.log1p(mean / size)
            ways = math.lgamma(count + size) - math.lgamma(size) - math.lgamma(count + 1)
            fits[0, r] = ways + size * log_share - count * math.log1p(size / mean)
            pull = (count - mean) / (mean + size)
            fits[1, r] = -2 * size * (_digamma(count + size) - _digamma(size) + log_share - pull)
            f[r] = size * pull


@kernel
def predict(
    kind: int, df: float, shift: float, scale: float, k: int,
    outputs: np.ndarray, means: np.ndarray, spreads: np.ndarray,
) -> None:  # fmt: skip
    """Target k's columns of ``means[row, column]`` and ``spreads[row, column]``."""
    for r in range(outputs.shape[1]):
        f, variance = 1.0 * outputs[k, r], scale * scale
        if kind == Observation.BERNOULLI:
            for label in range(2):
                p = 1 / (1 + _exp(-f if label else f))
                means[r, 2 * k + label], spreads[r, 2 * k + label] = p, -p * math.log(p)
        elif kind == Observation.CATEGORICAL:
            top, total = np.float64(outputs[:, r].max()), 0.0
            for c in range(len(outputs)):
                total += _exp(outputs[c, r] - top)
            for c in range(len(outputs)):
                p = _exp(outputs[c, r] - top) / total
                means[r, c], spreads[r, c] = p, -p * math.log(p)
        else:
            if kind == Observation.HETEROSCEDASTIC or kind == Observation.HEAVY_HETEROSCEDASTIC:
                variance += _exp(2.0 * outputs[k + len(outputs) // 2, r])
            if kind == Observation.STUDENT_T or kind == Observation.HEAVY_HETEROSCEDASTIC:
                variance *= df / (df - 2) if df > 2 else math.inf
            elif kind == Observation.POISSON or kind == Observation.NEGATIVE_BINOMIAL:
                f = _exp(f + shift)
                variance = f if kind == Observation.POISSON else f + variance * f * f
            means[r, k], spreads[r, k] = f, variance


@kernel
def penalty(family: int, df: float, z: float) -> tuple[float, float]:
    """Minus a prior's log density at unit scale, less its constant, and the derivative of that."""
    if family == Family.NORMAL:
        return z * z / 2, z
    if family == Family.LAPLACE:
        return abs(z), np.sign(z)
    return (df + 1) / 2 * math.log1p(z * z / df), (df + 1) * z / (df + z * z)


@kernel
def prior_normaliser(family: int, df: float) -> float:
    if family == Family.NORMAL:
        return -LOG_SQRT_TWO_PI
    return -math.log(2) if family == Family.LAPLACE else _student_t_normaliser(df)


@kernel
def log_hyperprior(law: int, parameters: np.ndarray, scale: float) -> tuple[float, float]:
    """The density of a log scale, and its derivative."""
    if law == ScaleLaw.GAMMA_PRECISION:
        shape, scaled = parameters[0], parameters[1] / (scale * scale)
        value = math.log(2) + shape * math.log(scaled) - scaled - math.lgamma(shape)
        return value, 2 * (scaled - shape)
    if law == ScaleLaw.HALF_CAUCHY:
        ratio = scale / parameters[0]
        return math.log(2 / math.pi * ratio / (1 + ratio**2)), (1 - ratio**2) / (1 + ratio**2)
    return 0.0, 0.0
