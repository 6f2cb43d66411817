"""The twin of cpp/core/likelihoods/general.hpp. Slopes are by differences, but a mixture's."""

import math

import numpy as np

from saltus.backends.numba import laws, mixture
from saltus.backends.numba.formulas import LOG_SQRT_TWO_PI
from saltus.backends.numba.jit import kernel
from saltus.backends.numba.likelihoods import predict as predict_plain
from saltus.backends.numba.source import Tile
from saltus.data.rows import Fact
from saltus.lowering.program import Formula
from saltus.model.likelihoods.base import LikelihoodFamily as Family

_STEP = 1e-6
_UPPER, _SIZE, _CONSTANT, _PRESENT = map(int, list(Fact)[:4])


@kernel
def _law(
    formula: Formula, k: int, point: np.ndarray, known: float, size: float
) -> tuple[laws.Law, float]:
    """With the log chance of a hurdle's zero. ``point`` is the first output, the second, the
    hurdle's and the log of the scale."""
    family, f, scale, log_zero = formula.family, point[0], math.exp(point[3]), -math.inf
    exposure = size
    if formula.hurdle:
        unit = laws.softplus(max(point[2], -50.0))
        log_zero = -size * unit
        exposure *= math.expm1(-unit) / math.expm1(log_zero)
    if family == Family.LOCATION_SCALE:
        varies = formula.outputs > (1 + formula.hurdle) * len(formula.floors)
        scale = math.sqrt(scale**2 + known + (math.exp(min(2 * point[1], 87.0)) if varies else 0))
    elif family == Family.BETA:
        f = min(max(f, -30.0), 30.0)
    elif family != Family.BINOMIAL:
        f += math.log(exposure) + formula.shifts[k]
    return (family, formula.df, f, scale, size), log_zero


@kernel
def _log_prob(formula: Formula, k: int, point: np.ndarray, row: tuple[float, ...]) -> float:
    """Of one target. A mixture's own term is left out."""
    y, upper, known, size = row
    law, log_zero = _law(formula, k, point, known, size)
    if upper < y:
        return log_zero
    total = math.log(-math.expm1(log_zero))
    if formula.hurdle and laws.is_count(formula.family):
        total -= math.log(-math.expm1(laws.log_prob(law, 0.0, 0.0)))
    return total if formula.family == Family.MIXTURE else total + laws.log_prob(law, y, upper)


@kernel
def _ordinal(extras: np.ndarray, f: float, label: int) -> float:
    low, high = -math.inf, np.float64(extras[0]) - 2
    for c in range(1, label + 1):
        low = high
        high += math.exp(extras[c]) * 4 / (len(extras) + 1) if c < len(extras) else math.inf
    return mixture.logistic_mass(low - f, high - f, high - low)[0]


@kernel
def _covariance(formula: Formula, extras: np.ndarray, i: int, j: int) -> float:
    count, total = len(formula.floors), 0.0
    for m in range(min(i, j) + 1):
        left = 1.0 if m == i else extras[count + i * (i - 1) // 2 + m]
        total += left * (1.0 if m == j else extras[count + j * (j - 1) // 2 + m])
    return total * math.exp(np.float64(extras[i]) + extras[j]) + (i == j) * formula.floors[i] ** 2


@kernel
def _joint_log_prob(
    formula: Formula, point: np.ndarray, tile: Tile, r: int, work: np.ndarray
) -> float:
    """Of all the row's targets, by Cholesky's method. ``point`` is the outputs and the extras."""
    count, total = len(formula.floors), 0.0
    if formula.family == Family.ORDINAL:
        return _ordinal(point[1:], point[0], int(tile.targets[0, r]))
    work[:] = 0
    for i in range(count):
        if not tile.facts[_PRESENT * count + i, r]:
            continue
        residual = tile.targets[i, r] - point[i]
        for j in range(i + 1):
            entry = _covariance(formula, point[count:], i, j) + (i == j) * tile.errors[i, r]
            for m in range(j):
                entry -= work[i, m] * work[j, m]
            if i == j:
                work[i, i] = math.sqrt(entry)
            elif work[j, j]:
                work[i, j] = entry / work[j, j]
                residual -= work[i, j] * work[count, j]
        work[count, i] = residual / work[i, i]
        total -= work[count, i] ** 2 / 2 + math.log(work[i, i]) + LOG_SQRT_TWO_PI
    return total


@kernel
def _score_jointly(formula: Formula, tile: Tile, outputs: np.ndarray, extras: np.ndarray) -> None:
    count = len(outputs)
    point, work = np.empty(count + len(extras)), np.empty((count + 1, count))
    for r in range(outputs.shape[1]):
        for c in range(len(point)):
            point[c] = outputs[c, r] if c < count else extras[c - count]
        tile.fits[0, r] += _joint_log_prob(formula, point, tile, r, work)
        for c in range(len(point)):
            here, slope = point[c], 0.0
            for sign in (1, -1):
                point[c] = here + sign * _STEP
                slope += sign * _joint_log_prob(formula, point, tile, r, work) / (2 * _STEP)
            point[c] = here
            if c < count:
                outputs[c, r] = slope
            else:
                tile.by_extras[c - count, r] = slope


@kernel
def _fill(point: np.ndarray, own: np.ndarray, scale: float) -> None:
    point[0], point[1], point[2] = own[0], own[min(1, len(own) - 1)], own[-1]
    point[3] = math.log(scale)


@kernel
def score(
    formula: Formula, k: int, scale: float, tile: Tile, outputs: np.ndarray, extras: np.ndarray
) -> None:
    """As the plain ``score``. The slopes in the extras go into ``tile.by_extras[extra, row]``."""
    count, family, fits = len(formula.floors), formula.family, tile.fits
    for r in range(outputs.shape[1]):
        fits[0, r], fits[1, r] = tile.facts[_CONSTANT * count + k, r], 0.0
    if family in (Family.ORDINAL, Family.MULTIVARIATE_GAUSSIAN):
        if k == count - 1:
            _score_jointly(formula, tile, outputs, extras)
        return
    point, work = np.empty(4), np.empty((4, formula.components))
    first, end = k * len(extras) // count, (k + 1) * len(extras) // count
    for r in range(outputs.shape[1]):
        own, facts = outputs[k::count, r], tile.facts[k::count, r]
        y, upper = np.float64(tile.targets[k, r]), np.float64(facts[_UPPER])
        row = y, upper, np.float64(tile.errors[k, r]), np.float64(facts[_SIZE])
        _fill(point, own, scale)
        if family == Family.MIXTURE and facts[_PRESENT] and upper >= y:
            by_extras = tile.by_extras[first:end, r]
            fits[0, r] += mixture.score(
                own, extras[first:end], formula.floors[k], y, upper, by_extras, work
            )
        else:
            own[:], tile.by_extras[first:end, r] = 0, 0
        if not facts[_PRESENT] or (family == Family.MIXTURE and not formula.hurdle):
            continue
        fits[0, r] += _log_prob(formula, k, point, row)
        base = 0 if family == Family.MIXTURE else len(own) - formula.hurdle
        for c in range(4):
            if not (c < base or (c == 2 and formula.hurdle) or (c == 3 and formula.scales >= 0)):
                continue
            here, slope = point[c], 0.0
            for sign in (1, -1):
                point[c] = here + sign * _STEP
                slope += sign * _log_prob(formula, k, point, row) / (2 * _STEP)
            point[c] = here
            if c == 3:
                fits[1, r] = slope
            else:
                own[c if c < 2 else -1] = slope


@kernel
def predict(
    formula: Formula, k: int, scale: float, tile: Tile, outputs: np.ndarray, extras: np.ndarray,
    means: np.ndarray, aleatorics: np.ndarray,
) -> None:  # fmt: skip
    count, family, point = len(formula.floors), formula.family, np.empty(4)
    if family == Family.BERNOULLI:
        predict_plain(formula, k, scale, outputs, means, aleatorics)
        return
    own_extras = extras[k * len(extras) // count : (k + 1) * len(extras) // count]
    for r in range(outputs.shape[1]):
        own = outputs[k::count, r]
        if family == Family.ORDINAL:
            for c in range(len(extras) + 1):
                log_p = _ordinal(extras, np.float64(own[0]), c)
                means[r, c], aleatorics[r, c] = math.exp(log_p), -math.exp(log_p) * log_p
            continue
        _fill(point, own, scale)
        law, log_zero = _law(formula, k, point, 0.0, np.float64(tile.facts[_SIZE * count + k, r]))
        if family == Family.MIXTURE:
            mean, variance = mixture.moments(own, own_extras, formula.floors[k], formula.knots[k])
        elif family == Family.MULTIVARIATE_GAUSSIAN:
            mean, variance = point[0], _covariance(formula, extras, k, k)
        else:
            mean, variance = laws.moments(law)
        share = -math.expm1(log_zero)
        if formula.hurdle and laws.is_count(family):
            share /= -math.expm1(laws.log_prob(law, 0.0, 0.0))
        means[r, k], aleatorics[r, k] = share * mean, share * (variance + (1 - share) * mean**2)
