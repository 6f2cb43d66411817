"""The regressor's likelihood, where the user names none."""

import numpy as np
import pandas as pd

from saltus import likelihoods
from saltus.data.observations import Observations
from saltus.data.shape import examine, is_plain
from saltus.data.targets import TargetCoding, typical_values
from saltus.model.likelihoods.base import Likelihood
from saltus.model.likelihoods.multivariate import MAX_TARGETS

_COMPONENTS, _NOISE_DF = 3, 8.0
_SKEWED, _CORRELATED = 1.0, 0.3
_MOST_WARPED_TARGETS = 16  # beyond which the mixtures' outputs would dwarf the network


def _by_support(y: np.ndarray, exposed: bool) -> Likelihood | None:
    """A family with one scale for all rows, if the targets are far from symmetric numbers."""
    from scipy import stats

    if y.min() < 0 or not y.any():
        return None
    zeros, skewed = np.mean(y == 0), np.ptp(y) > 0 and stats.skew(examine(y).values) > _SKEWED
    if likelihoods.Poisson.support.contains(y).all() and (exposed or zeros > 0.02):
        return likelihoods.NegativeBinomial()
    if not (exposed or skewed or zeros > 0.02):
        return None
    base = likelihoods.Beta() if y.max() < 1 and not exposed else likelihoods.Gamma()
    return likelihoods.Hurdle(base) if zeros else base


def _symmetric(values: np.ndarray, varies: bool) -> Likelihood:
    """On a skewed target, only constant normal noise has the mean for its centre."""
    skews = []
    for y in values.T:
        shape = examine(y[np.isfinite(y)]) if np.isfinite(y).any() else None
        skews.append(0 if shape is None else pd.Series(shape.values.repeat(shape.rows)).skew())
    if np.any(np.abs(skews) > _SKEWED):
        return likelihoods.Gaussian()
    return (likelihoods.Heteroscedastic if varies else likelihoods.StudentT)(_NOISE_DF)


def _move_together(values: np.ndarray) -> bool:
    """Whether several plain targets are correlated.

    Taken one by one, the noise that they share would pass for signal, and the network would fit it.
    """
    if not 1 < values.shape[1] <= MAX_TARGETS or not all(
        is_plain(y[~np.isnan(y)]) for y in values.T
    ):
        return False
    return bool(
        (pd.DataFrame(values).corr().abs() > _CORRELATED).to_numpy().sum() > values.shape[1]
    )


def choose(given: Observations, optimised: bool) -> Likelihood:
    """An optimiser would shrink an input-dependent noise onto the rows that it happens to fit."""
    if given.trials is not None:
        return likelihoods.Binomial()
    values = typical_values(likelihoods.Gaussian(), given).astype(np.float64)
    exposed, finite = given.exposure is not None, values[np.isfinite(values)]
    if given.y_error is not None:
        return _symmetric(values, varies=not optimised)
    if not (optimised or given.beside) and _move_together(values):
        return likelihoods.MultivariateGaussian()
    if not (optimised or exposed or values.shape[1] > _MOST_WARPED_TARGETS):
        return likelihoods.Mixture(_COMPONENTS, warped=True)
    found = _by_support(finite, exposed)
    if found is None and exposed:
        raise ValueError("exposure needs counts or amounts, but y is negative or always zero.")
    if found is None or (found.hurdle and given.y_upper is not None):
        return _symmetric(values, varies=False)
    return found


def describe(coding: TargetCoding) -> str:
    if not coding.warps:
        return f"{coding.likelihood.support.description}, by {coding.likelihood}"
    shapes = "; ".join(warp.describe() for warp in coding.warps)
    together = ", and correlated between the targets" * (coding.count > 1)
    count = getattr(coding.likelihood, "components", 1)
    kind = f"a mixture of up to {count} parts, whose shape" if count > 1 else "small, and its size"
    return f"{shapes}. The noise is {kind} may follow the inputs{together}"
