"""Counts, whose output is the log of their mean."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.model.likelihoods.base import Array, Likelihood, LikelihoodFamily, Support, bounded_exp
from saltus.model.priors import Scale

MAX_COUNT = 2**24  # float32 holds every whole number up to here
# Below this a negative binomial is a Poisson, and its normaliser starts to lose precision.
_SMALLEST_DISPERSION = 1e-3
# The chance of a zero must not underflow, and far more terms would take longer than a search.
_MOST_SUMMED_MEAN, _MOST_TERMS = 600, 3000
_CACHED_TERMS = 1 << 16
_HUGE = 1e18  # NumPy draws no Poisson of a larger mean, and float32 could not tell it from its mean


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y <= MAX_COUNT) & (y % 1 == 0)


COUNTS = Support(f"a whole number from 0 to {MAX_COUNT:,}", _is_count, discrete=True)


class _Counts(Likelihood):
    """Its parameters are the mean, and the variance's excess as a share of the squared mean."""

    support, log_link = COUNTS, True

    def parameters(self, outputs: Array, noise: Array, shifts: Array) -> tuple[Array, ...]:
        return bounded_exp(outputs + shifts), noise**2 * bool(self.scale_name)

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return np.full(len(sd), _SMALLEST_DISPERSION)

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        rates, excess = parameters
        if self.scale_name:
            rates = rates * random.gamma(1 / excess, excess)
        return np.where(rates < _HUGE, random.poisson(np.minimum(rates, _HUGE)), rates.round())

    def quick_quantiles(self, levels: Array, *parameters: Array) -> Array:
        """Adds up the probabilities, by Panjer's recursion ``p(k) = p(k - 1) (a + b / k)``."""
        means, quantiles = parameters[0], super().quick_quantiles(levels, *parameters)
        small = np.flatnonzero(means.max(axis=0) < _MOST_SUMMED_MEAN)
        # Entries that need about as many terms go together.
        small = small[np.argsort(means.mean(axis=0)[small])]
        for run in np.array_split(small, len(small) * len(means) // _CACHED_TERMS + 1):
            mean, excess = (each.T[run] for each in parameters)
            share = np.clip(1 / (1 + excess * mean), 1e-30, 1 - 1e-12)
            a, b = 1 - share, mean * share - (1 - share)
            terms = np.exp(mean * share * np.log(share) / a)
            below, counts = terms.mean(axis=1), np.zeros((len(levels), len(run)))
            for k in range(1, _MOST_TERMS):
                if below.min(initial=1) >= levels.max():
                    break
                counts += below < levels[:, None]
                terms *= a + b * (1 / k)
                below += terms.mean(axis=1)
            quantiles[:, run] = np.where(below >= levels[:, None], counts, np.nan)
        return quantiles


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts. The output is the log of their mean."""

    family = LikelihoodFamily.POISSON

    def distribution(self, *parameters: Array) -> Any:
        from scipy import stats

        return stats.poisson(parameters[0])

    def information(self, outputs: Array, variance: Array, shifts: Array) -> Array:
        return bounded_exp(outputs + shifts)


@dataclass(frozen=True)
class NegativeBinomial(_Counts):
    """Counts with variance ``mean + (scale * mean)**2``. The output is the log of their mean.

    Args:
        scale: The dispersion: a number or a hyperprior. By default it is ``HalfCauchy(1)``.
    """

    scale: Scale | None = None
    family = LikelihoodFamily.NEGATIVE_BINOMIAL
    scale_name = "dispersion"

    def distribution(self, *parameters: Array) -> Any:
        from scipy import stats

        mean, excess = parameters
        return stats.nbinom(1 / excess, 1 / (1 + mean * excess))

    def information(self, outputs: Array, variance: Array, shifts: Array) -> Array:
        return 1 / (bounded_exp(-outputs - shifts) + variance)
