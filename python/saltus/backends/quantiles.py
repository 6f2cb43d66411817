"""Quantiles of the mixture over draws, beyond those that the kernels find unaided."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from saltus.backends.contract import Tails
from saltus.model.arrays import chunks

# The chance of a zero must not underflow, and far more terms would take longer than a search.
_MOST_SUMMED_MEAN, _MOST_TERMS = 600, 3000


@functools.lru_cache(maxsize=32)
def fit_tails(df: float) -> Tails:
    z = np.r_[0, np.geomspace(0.01, 1e6, 200)]
    z = z[special.stdtr(df, -z) > 1e-37]
    t = 1 / (1 + z / np.sqrt(1 + z**2 / df) / 4)
    ratio = special.stdtr(df, -z) * np.exp(df / 2 * np.log1p(z**2 / df)) / t
    fit = np.polynomial.polynomial.polyfit(1 - t, ratio, 7, w=1 / ratio)
    return Tails(df, 1 / (np.sqrt(df - 2) * special.beta(df / 2, 0.5)), tuple(fit.tolist()))


def count_quantiles(means: np.ndarray, variances: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[level, entry] of Poisson or negative binomial [draw, entry]; NaN where the counts are large.

    It adds up the probabilities from zero, by Panjer's recursion ``p(k) = p(k - 1) (a + b / k)``.
    """
    quantiles = np.full((len(levels), means.shape[1]), np.nan)
    small = np.flatnonzero(means.max(axis=0) < _MOST_SUMMED_MEAN)
    # Entries that need about as many terms go together.
    small = small[np.argsort(means.mean(axis=0)[small])]
    for run in chunks(means.T, len(small)):
        mean, variance = (each.T[small[run]].astype(np.float64) for each in (means, variances))
        share = np.clip(mean / variance, 1e-30, 1 - 1e-12)
        a, b = 1 - share, mean * share - (1 - share)
        terms, counts = np.exp(mean * share * np.log(share) / a), np.zeros((len(levels), len(mean)))
        below = terms.mean(axis=1)
        for k in range(1, _MOST_TERMS):
            if below.min() >= levels.max():
                break
            counts += below < levels[:, None]
            terms *= a + b * (1 / k)
            below += terms.mean(axis=1)
        quantiles[:, small[run]] = np.where(below >= levels[:, None], counts, np.nan)
    return quantiles


def search_quantiles(
    distribution: Callable[..., Any],
    parameters: tuple[np.ndarray, ...],
    probabilities: np.ndarray,
) -> np.ndarray:
    """[probability, ...] of a mixture of SciPy's, along the first axis of ``parameters``."""
    from scipy.optimize import elementwise

    parameters = np.broadcast_arrays(*parameters)
    draws, *shape = parameters[0].shape
    flat = [parameter.reshape(draws, -1) for parameter in parameters]
    entries = np.arange(flat[0].shape[1])
    typical = distribution(*(np.median(parameter, axis=0) for parameter in flat))
    discrete = hasattr(typical.dist, "pmf")
    width = (typical.ppf(0.75) - typical.ppf(0.25)) / 8 + flat[0].std(axis=0) / 2 + discrete

    def excess(x: np.ndarray, entry: np.ndarray, probability: np.ndarray) -> np.ndarray:
        components = distribution(*(parameter[:, entry.astype(int)] for parameter in flat))
        return components.cdf(x).mean(axis=0) - probability

    quantiles = np.empty((len(probabilities), len(entries)))
    for level, probability in enumerate(probabilities):
        guess, arguments = typical.ppf(probability), (entries, probability)
        bracket = elementwise.bracket_root(excess, guess - width, guess + width, args=arguments)
        # A step function's bracket holds one whole number once it is narrower than 1.
        tolerances = {"xatol": 0.99, "xrtol": 0.0} if discrete else {"xrtol": 1e-8}
        root = elementwise.find_root(excess, bracket.bracket, args=arguments, tolerances=tolerances)
        stepped = np.floor(np.where(root.f_x == 0, root.x, root.bracket[1]))
        quantiles[level] = stepped if discrete else root.x
    return quantiles.reshape(-1, *shape)
