"""Quantiles of the mixture over draws, beyond those that the kernels find unaided."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from saltus.backends.contract import StudentTCdf


@functools.lru_cache(maxsize=32)
def fit_student_t_cdf(df: float) -> StudentTCdf:
    z = np.r_[0, np.geomspace(0.01, 1e6, 200)]
    z = z[special.stdtr(df, -z) > 1e-37]
    t = 1 / (1 + z / np.sqrt(1 + z**2 / df) / 4)
    ratio = special.stdtr(df, -z) * np.exp(df / 2 * np.log1p(z**2 / df)) / t
    fit = np.polynomial.polynomial.polyfit(1 - t, ratio, 7, w=1 / ratio)
    return StudentTCdf(df, 1 / (np.sqrt(df - 2) * special.beta(df / 2, 0.5)), tuple(fit.tolist()))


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
