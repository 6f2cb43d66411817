"""Quantiles of a weighted mixture over draws.

``levels`` is [level, entry], and the weights and each of the parameters are [draw, entry].
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_LARGEST = 1e150
_ROUGH_DRAWS, _MOST_STEPS = 48, 200
# On the log odds of the level. A last step about squares it.
_TOLERANCE = 0.01


def _logit(p: np.ndarray) -> np.ndarray:
    return np.log(p) - np.log1p(-p)


def _newton(
    cdf: Callable[..., Any], level: np.ndarray, x: np.ndarray, reach: np.ndarray, *mixture: Any
) -> np.ndarray:
    """On the log odds, which are nearly straight. A step stays within reach, and in the bracket."""
    x, reach, wanted = x.copy(), reach.copy(), _logit(level)
    low, high, open_ = np.full_like(x, -np.inf), np.full_like(x, np.inf), np.arange(len(x))
    for _ in range(_MOST_STEPS):
        weights, *parameters = mixture if len(open_) == len(x) else (a[:, open_] for a in mixture)
        here = x[open_]
        mass, density = (np.einsum("de,de->e", weights, each) for each in cdf(here, *parameters))
        error = wanted[open_] - _logit(mass := mass.clip(0, 1))
        low[open_] = below = np.where(error > 0, here, low[open_])
        high[open_] = above = np.where(error > 0, high[open_], here)
        step = np.nan_to_num(error * mass * (1 - mass) / density, nan=np.inf)
        step = np.copysign(np.minimum(np.abs(step), reach[open_]), error)
        reach[open_] *= 2
        # Steps that merely hop from end to end give way to bisection.
        inside = np.abs(step) <= 0.7 * (above - below)
        x[open_] = np.where(inside, here + step, (below + above) / 2)
        close = np.abs(error) < np.where(
            inside & (np.abs(step) < reach[open_] / 200), _TOLERANCE, 1e-5
        )
        x[open_] = np.where(np.abs(error) < 1e-5, here, x[open_])
        open_ = open_[~close & (np.abs(x[open_] - here) > 1e-13 * np.abs(here))]
        if not len(open_):
            break
    return x


def by_newton(
    cdf: Callable[..., Any],
    moments: Callable[..., Any],
    levels: np.ndarray,
    weights: np.ndarray,
    parameters: Sequence[np.ndarray],
) -> np.ndarray:
    """``cdf`` gives the density too. A few of the draws bring the search close."""
    some = slice(None, None, len(weights) // _ROUGH_DRAWS + 1)
    rough = [weights[some] / weights[some].sum(axis=0), *(each[some] for each in parameters)]
    means, sds = moments(*rough[1:])
    mean = np.sum(rough[0] * means, axis=0)
    sd = np.sqrt(np.sum(rough[0] * ((means - mean) ** 2 + sds**2), axis=0))
    found = np.empty(levels.shape)
    with np.errstate(all="ignore"):
        for at, level in enumerate(levels):
            found[at] = _newton(cdf, level, mean + 0.55 * sd * _logit(level), sd, *rough)
            if some.step > 1:
                found[at] = _newton(cdf, level, found[at], sd, weights, *parameters)
    return found


def _by_bisection(
    distribution: Callable[..., Any], level: np.ndarray, weights: np.ndarray, parameters: Any
) -> np.ndarray:
    """Of counts, on a log scale, since far from the data the draws' means span many decades."""
    means, variances = distribution(*parameters).stats("mv")
    # Chebyshev's inequality brackets each draw's quantile, and so the mixture's.
    reach = np.sqrt(variances / np.minimum(level, 1 - level))
    low = np.floor((means - reach).min(axis=0)) - 1
    high = np.ceil(np.minimum(means + reach, _LARGEST).max(axis=0))
    while len(open_ := np.flatnonzero(high - low > np.maximum(1, 1e-12 * np.abs(high)))):
        below, above = low[open_], high[open_]
        middle = np.sinh((np.arcsinh(below) + np.arcsinh(above)) / 2)
        middle = np.clip(np.floor(middle), below + 1, above - 1)
        mass = distribution(*(each[:, open_] for each in parameters)).cdf(middle)
        # SciPy gives NaN for some enormous counts, which lie as good as at their means.
        mass = np.where(np.isnan(mass), middle >= means[:, open_], mass)
        enough = np.sum(weights[:, open_] * mass, axis=0) >= level[open_]
        low[open_], high[open_] = np.where(enough, (below, middle), (middle, above))
    return high


def by_bracketing(
    distribution: Callable[..., Any],
    levels: np.ndarray,
    weights: np.ndarray,
    parameters: Sequence[np.ndarray],
) -> np.ndarray:
    """For any of SciPy's distributions."""
    from scipy.optimize import elementwise

    typical = distribution(*(np.median(parameter, axis=0) for parameter in parameters))
    if hasattr(typical.dist, "pmf"):
        return np.array([_by_bisection(distribution, each, weights, parameters) for each in levels])
    width = (typical.ppf(0.75) - typical.ppf(0.25)) / 8 + parameters[0].std(axis=0) / 2

    def excess(x: np.ndarray, entry: np.ndarray, level: np.ndarray) -> np.ndarray:
        at = entry.astype(int)
        components = distribution(*(parameter[:, at] for parameter in parameters))
        return np.sum(weights[:, at] * components.cdf(x), axis=0) - level

    found = np.empty(levels.shape)
    for at, level in enumerate(levels):
        guess, arguments = typical.ppf(level), (np.arange(len(level)), level)
        bracket = elementwise.bracket_root(excess, guess - width, guess + width, args=arguments)
        options = {"args": arguments, "tolerances": {"xrtol": 1e-8}}
        found[at] = elementwise.find_root(excess, bracket.bracket, **options).x
    return found
