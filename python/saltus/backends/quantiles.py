"""Quantiles of the mixture over draws, beyond those that the kernels find unaided."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from saltus.backends.contract import StudentTCdf

_LARGEST = 1e150


@functools.lru_cache(maxsize=32)
def fit_student_t_cdf(df: float) -> StudentTCdf:
    z = np.r_[0, np.geomspace(0.01, 1e6, 200)]
    z = z[special.stdtr(df, -z) > 1e-37]
    t = 1 / (1 + z / np.sqrt(1 + z**2 / df) / 4)
    ratio = special.stdtr(df, -z) * np.exp(df / 2 * np.log1p(z**2 / df)) / t
    fit = np.polynomial.polynomial.polyfit(1 - t, ratio, 7, w=1 / ratio)
    return StudentTCdf(df, 1 / (np.sqrt(df - 2) * special.beta(df / 2, 0.5)), tuple(fit.tolist()))


def _search_counts(
    distribution: Callable[..., Any], parameters: list[np.ndarray], probabilities: np.ndarray
) -> np.ndarray:
    """By bisection, on a log scale, since far from the data the draws' means span many decades."""
    means, variances = distribution(*parameters).stats("mv")
    quantiles = np.empty((len(probabilities), means.shape[1]))
    for level, probability in enumerate(probabilities):
        # Chebyshev's inequality brackets each draw's quantile, and so the mixture's.
        reach = np.sqrt(variances / min(probability, 1 - probability))
        low = np.floor((means - reach).min(axis=0)) - 1
        high = np.ceil(np.minimum(means + reach, _LARGEST).max(axis=0))
        while len(open_ := np.flatnonzero(high - low > np.maximum(1, 1e-12 * np.abs(high)))):
            below, above = low[open_], high[open_]
            middle = np.sinh((np.arcsinh(below) + np.arcsinh(above)) / 2)
            middle = np.clip(np.floor(middle), below + 1, above - 1)
            mass = distribution(*(each[:, open_] for each in parameters)).cdf(middle)
            # SciPy gives NaN for some enormous counts, which lie as good as at their means.
            mass = np.where(np.isnan(mass), middle >= means[:, open_], mass)
            enough = mass.mean(axis=0) >= probability
            low[open_], high[open_] = np.where(enough, (below, middle), (middle, above))
        quantiles[level] = high
    return quantiles


def search_quantiles(
    distribution: Callable[..., Any], parameters: tuple[np.ndarray, ...], probabilities: np.ndarray
) -> np.ndarray:
    """[probability, ...] of a mixture of SciPy's, along the first axis of ``parameters``."""
    from scipy.optimize import elementwise

    parameters = np.broadcast_arrays(*parameters)
    draws, *shape = parameters[0].shape
    flat = [parameter.reshape(draws, -1) for parameter in parameters]
    entries = np.arange(flat[0].shape[1])
    typical = distribution(*(np.median(parameter, axis=0) for parameter in flat))
    if hasattr(typical.dist, "pmf"):
        return _search_counts(distribution, flat, probabilities).reshape(-1, *shape)
    width = (typical.ppf(0.75) - typical.ppf(0.25)) / 8 + flat[0].std(axis=0) / 2

    def excess(x: np.ndarray, entry: np.ndarray, probability: np.ndarray) -> np.ndarray:
        components = distribution(*(parameter[:, entry.astype(int)] for parameter in flat))
        return components.cdf(x).mean(axis=0) - probability

    quantiles = np.empty((len(probabilities), len(entries)))
    for level, probability in enumerate(probabilities):
        guess, arguments = typical.ppf(probability), (entries, probability)
        bracket = elementwise.bracket_root(excess, guess - width, guess + width, args=arguments)
        options = {"args": arguments, "tolerances": {"xrtol": 1e-8}}
        quantiles[level] = elementwise.find_root(excess, bracket.bracket, **options).x
    return quantiles.reshape(-1, *shape)
