"""The twin of cpp/core/likelihoods/mixture.hpp, for one target of one row.

``own`` are the target's outputs, and ``extras`` its offsets and then its gains.
"""

import math

import numpy as np

from saltus.backends.numba.jit import kernel
from saltus.backends.numba.laws import softplus


@kernel
def logistic_mass(low: float, high: float, width: float) -> tuple[float, float, float]:
    """Its log, and the slopes in the location and the log scale. With no width, the density's."""
    low, high = min(max(low, -1e9), 1e9), min(max(high, -1e9), 1e9)
    below, above = 1 / (1 + math.exp(-low)), 1 / (1 + math.exp(high))
    value, by_scale = -softplus(low) - softplus(-high), low * below - high * above
    if width == 0:
        return value, below - above, by_scale - 1
    width = min(width, 80.0)
    return (
        value + math.log(-math.expm1(-width)),
        below - above,
        by_scale - width / math.expm1(width),
    )


@kernel
def _feature(own: np.ndarray, extras: np.ndarray, c: int) -> float:
    return extras[c - 1] + extras[len(extras) // 2 + c - 1] / 2 * np.float64(own[c])


@kernel
def _component(own: np.ndarray, extras: np.ndarray, floor: float, j: int) -> tuple[float, ...]:
    """Its location, scale and log odds."""
    count = (len(extras) + 4) // 6
    location, size, logit = np.float64(own[0]), _feature(own, extras, count), 0.0
    if j:
        location += _feature(own, extras, j)
        size += _feature(own, extras, count + j)
        logit = _feature(own, extras, 2 * count - 1 + j)
    return location, softplus(max(size, -15.0)) + floor, logit


@kernel
def score(
    own: np.ndarray, extras: np.ndarray, floor: float, y: float, upper: float,
    by_extras: np.ndarray, work: np.ndarray,
) -> float:  # fmt: skip
    """It overwrites ``own`` with the slopes. ``work`` is [4, component]."""
    count, total, all_odds = work.shape[1], -math.inf, -math.inf
    for j in range(count):
        location, scale, logit = _component(own, extras, floor, j)
        width = (upper - y) / scale if upper > y else 0.0
        mass = logistic_mass((y - location) / scale, (upper - location) / scale, width)
        work[0, j], work[1, j] = logit + mass[0] - (0 if width else math.log(scale)), logit
        work[2, j], work[3, j] = mass[1] / scale, -mass[2] * math.expm1(floor - scale) / scale
        total, all_odds = np.logaddexp(total, work[0, j]), np.logaddexp(all_odds, logit)
    by_location = by_extras[count - 1] = 0.0
    for j in range(count):
        share = math.exp(work[0, j] - total)
        by_location += share * work[2, j]
        by_extras[count - 1] += share * work[3, j]
        if j:
            by_extras[j - 1], by_extras[count + j - 1] = share * work[2, j], share * work[3, j]
            by_extras[2 * count - 2 + j] = share - math.exp(work[1, j] - all_odds)
    features = 3 * count - 2
    for c in range(features):
        by_extras[features + c] = by_extras[c] * own[c + 1] / 2
        own[c + 1] = by_extras[c] * extras[features + c] / 2
    own[0] = by_location
    return total - all_odds


@kernel
def _through_knots(knots: np.ndarray, location: float, scale: float) -> tuple[float, float]:
    value, slope, shift, square = location, 1.0, 0.0, 0.0
    for i, (at, left, right, before, after) in enumerate(knots):
        if location >= at:
            value, slope = right + after * (location - at), after
        elif i == 0:
            value, slope = left + before * (location - at), before
    for at, left, right, before, after in knots:
        sign, odds = 1.0 if location < at else -1.0, math.exp(-abs(location - at) / scale)
        mass, log = odds / (1 + odds), math.log1p(odds)
        series = 0.0  # With Landen's identity, for the dilogarithm.
        for n in range(16 if odds > 1e-3 else 3, 0, -1):
            series = mass * (series + 1 / (n * n))
        jump = sign * mass * (right - left)
        shift += jump + (after - before) * scale * log
        square += jump * (left + right - 2 * value)
        square += 2 * ((right - value) * after - (left - value) * before) * scale * log
        square += sign * (after**2 - before**2) * scale**2 * (2 * series + log * log)
    return value + shift, square + (math.pi * slope * scale) ** 2 / 3 - shift**2


@kernel
def moments(
    own: np.ndarray, extras: np.ndarray, floor: float, knots: np.ndarray
) -> tuple[float, float]:
    total = first = second = 0.0
    for j in range((len(extras) + 4) // 6):
        location, scale, logit = _component(own, extras, floor, j)
        (mean, variance), odds = _through_knots(knots, location, scale), math.exp(min(logit, 300.0))
        total, first, second = (
            total + odds,
            first + odds * mean,
            second + odds * (variance + mean**2),
        )
    return first / total, max(second / total - (first / total) ** 2, 0.0)
