"""Quantiles of a mixture of any SciPy distribution. Native kernels do the commonest, faster."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import elementwise


def search_quantiles(
    distribution: Callable[..., Any],
    parameters: tuple[np.ndarray, ...],
    probabilities: np.ndarray,
) -> np.ndarray:
    """[probability, ...] of the equal mixture along the first axis of ``parameters``."""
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
