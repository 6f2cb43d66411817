"""The twin of cpp/core/likelihoods, in float64.

Each ``_score`` puts target k's log likelihood into ``fits[0]``, and its slope in the log scale into
``fits[1]``. It overwrites ``outputs[column, row]`` with the gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from saltus.backends.numba.formulas import LOG_SQRT_TWO_PI, student_t_normaliser
from saltus.backends.numba.jit import kernel
from saltus.lowering.program import Formula
from saltus.model.likelihoods.base import LikelihoodFamily


class Observed(NamedTuple):
    """Target k of some rows, at one noise scale."""

    k: int
    scale: float
    y: np.ndarray
    known: np.ndarray  # variances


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
def precision_factors_out(formula: Formula) -> bool:
    """Whether the noise is normal, and the same for all rows."""
    return formula.stiffens and formula.df == 0 and not formula.general


@kernel
def _score_location_scale(
    formula: Formula, seen: Observed, outputs: np.ndarray, fits: np.ndarray
) -> None:
    (k, scale, y, known), df, targets = seen, formula.df, len(formula.floors)
    varies, log_scale = formula.outputs > targets, math.log(scale)
    f, log_sd = outputs[k], outputs[k + varies * targets]
    if precision_factors_out(formula):
        for r in range(len(f)):
            z = (np.float64(y[r]) - f[r]) / scale
            fits[0, r], fits[1, r] = -z * z / 2 - log_scale - LOG_SQRT_TWO_PI, z * z - 1
            f[r] = z / scale
        return
    constant = student_t_normaliser(df) if df else 0.0
    for r in range(len(f)):
        learned, residual = _exp(2.0 * log_sd[r]) if varies else 0.0, np.float64(y[r]) - f[r]
        variance = learned + scale * scale + known[r]
        # Without a second output, the gradient in the first overwrites that in `log_sd`.
        if df:
            total = math.sqrt(variance)
            z = residual / total
            pull = (df + 1) * z / (df + z * z)
            fits[0, r] = constant - math.log(total) - (df + 1) / 2 * math.log1p(z * z / df)
            log_sd[r] = (pull * z - 1) * learned / total**2
            f[r], fits[1, r] = pull / total, (pull * z - 1) * (scale / total) ** 2
        else:
            square = residual * residual / variance
            fits[0, r] = -(square + math.log(variance)) / 2 - LOG_SQRT_TWO_PI
            log_sd[r] = (square - 1) * learned / variance
            f[r], fits[1, r] = residual / variance, (square - 1) * scale * scale / variance


@kernel
def _score_bernoulli(y: np.ndarray, f: np.ndarray, fits: np.ndarray) -> None:
    for r in range(len(f)):
        sign = 2.0 * y[r] - 1
        margin = sign * f[r]
        odds = _exp(-abs(margin))
        fits[0, r] = (0.0 if margin > 0 else margin) - math.log1p(odds)
        f[r] = sign * (1.0 if margin < 0 else odds) / (1 + odds)


@kernel
def _score_categorical(y: np.ndarray, outputs: np.ndarray, fits: np.ndarray) -> None:
    for r in range(outputs.shape[1]):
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


@kernel
def _score_poisson(y: np.ndarray, shift: float, f: np.ndarray, fits: np.ndarray) -> None:
    for r in range(len(f)):
        mean = _exp(f[r] + shift)
        fits[0, r] = y[r] * (f[r] + shift) - mean - math.lgamma(y[r] + 1.0)
        f[r] = y[r] - mean


@kernel
def _score_negative_binomial(
    y: np.ndarray, shift: float, scale: float, f: np.ndarray, fits: np.ndarray
) -> None:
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
def score(formula: Formula, seen: Observed, outputs: np.ndarray, fits: np.ndarray) -> None:
    family, f, shift = formula.family, outputs[seen.k], formula.shifts[seen.k]
    fits[1] = 0.0
    if family == LikelihoodFamily.LOCATION_SCALE:
        _score_location_scale(formula, seen, outputs, fits)
    elif family == LikelihoodFamily.BERNOULLI:
        _score_bernoulli(seen.y, f, fits)
    elif family == LikelihoodFamily.CATEGORICAL:
        _score_categorical(seen.y, outputs, fits)
    elif family == LikelihoodFamily.POISSON:
        _score_poisson(seen.y, shift, f, fits)
    elif family == LikelihoodFamily.NEGATIVE_BINOMIAL:
        _score_negative_binomial(seen.y, shift, seen.scale, f, fits)
    else:
        raise NotImplementedError("This likelihood has no Numba twin.")


@kernel
def predict(
    formula: Formula, k: int, scale: float, outputs: np.ndarray, means: np.ndarray,
    aleatorics: np.ndarray,
) -> None:  # fmt: skip
    """Target k's columns of ``means[row, column]`` and ``aleatorics[row, column]``."""
    family, df, targets = formula.family, formula.df, len(formula.floors)
    for r in range(outputs.shape[1]):
        f, variance = 1.0 * outputs[k, r], scale * scale
        if family == LikelihoodFamily.LOCATION_SCALE:
            variance += _exp(2.0 * outputs[k + targets, r]) if formula.outputs > targets else 0.0
            inflation = df / (df - 2) if df > 2 else (math.inf if df else 1.0)
            means[r, k], aleatorics[r, k] = f, variance * inflation
        elif family == LikelihoodFamily.BERNOULLI:
            for label in range(2):
                p = 1 / (1 + _exp(-f if label else f))
                means[r, 2 * k + label], aleatorics[r, 2 * k + label] = p, -p * math.log(p)
        elif family == LikelihoodFamily.CATEGORICAL:
            top, total = np.float64(outputs[:, r].max()), 0.0
            for c in range(len(outputs)):
                total += _exp(outputs[c, r] - top)
            for c in range(len(outputs)):
                p = _exp(outputs[c, r] - top) / total
                means[r, c], aleatorics[r, c] = p, -p * math.log(p)
        elif family == LikelihoodFamily.POISSON:
            means[r, k] = aleatorics[r, k] = _exp(f + formula.shifts[k])
        elif family == LikelihoodFamily.NEGATIVE_BINOMIAL:
            mean = _exp(f + formula.shifts[k])
            means[r, k], aleatorics[r, k] = mean, mean + variance * mean * mean
        else:
            raise NotImplementedError("This likelihood has no Numba twin.")
