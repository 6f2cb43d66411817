"""Counts of events, and of successes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.model.likelihoods.base import (
    Array,
    Likelihood,
    LikelihoodFamily,
    Outputs,
    Support,
    bounded_exp,
)
from saltus.model.priors import Scale

MAX_COUNT = 2**24  # float32 holds every whole number up to here
# Below this a negative binomial is a Poisson, and its normaliser starts to lose precision.
SMALLEST_DISPERSION = 1e-3
# The chance of a zero must not underflow, and far more terms would take longer than a search.
_MOST_SUMMED_MEAN, _MOST_TERMS = 600, 3000
_CACHED_TERMS = 1 << 16
_HUGE = 1e18  # NumPy draws no Poisson of a larger mean, and float32 could not tell it from its mean


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y <= MAX_COUNT) & (y % 1 == 0)


COUNTS = Support(f"a whole number from 0 to {MAX_COUNT:,}", _is_count, True, (0, np.inf))


class _Panjer(Likelihood):
    """Its first parameters are the mean, and the variance's excess over the squared mean."""

    support = COUNTS

    def quantiles(self, levels: Array, weights: Array, *parameters: Array) -> Array:
        """Adds up the probabilities, by Panjer's recursion ``p(k) = p(k - 1) (a + b / k)``."""
        means, found = parameters[0], np.full(levels.shape, np.nan)
        small = np.flatnonzero(means.max(axis=0) < _MOST_SUMMED_MEAN)
        # Entries that need about as many terms go together.
        small = small[np.argsort(means.mean(axis=0)[small])]
        for run in np.array_split(small, len(small) * len(means) // _CACHED_TERMS + 1):
            mean, excess, level = means.T[run], parameters[1].T[run], levels[:, run]
            spread = np.maximum(excess * mean, -1 + 1e-12)
            spread[spread == 0] = 1e-20
            a, b = spread / (1 + spread), (mean - spread) / (1 + spread)
            log_zero = -mean * np.log1p(spread) / spread
            terms = np.exp(log_zero) * weights.T[run]
            below = np.where(log_zero.min(axis=1, initial=0) > -700, terms.sum(axis=1), np.nan)
            counts, bounded = np.zeros(level.shape), np.any(excess < 0)
            for k in range(1, _MOST_TERMS):
                if not (short := below < level).any():
                    break
                counts += short
                ratio = a + b * (1 / k)
                terms *= ratio.clip(0) if bounded else ratio
                below += terms.sum(axis=1)
            found[:, run] = np.where(below >= level, counts, np.nan)
        if (rest := np.isnan(found).any(axis=0)).any():
            left = (each[:, rest] for each in (levels, weights, *parameters))
            found[:, rest] = super().quantiles(*left)
        return found


class _Counts(_Panjer):
    log_link, columns = True, ("y_upper", "exposure")

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        return bounded_exp(at.values + at.shifts) * at.size, at.noise**2 * bool(self.scale_name)

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return np.full(len(sd), SMALLEST_DISPERSION)

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        rates, excess = parameters
        if self.scale_name:
            rates = rates * random.gamma(1 / excess, excess)
        return np.where(rates < _HUGE, random.poisson(np.minimum(rates, _HUGE)), rates.round())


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


@dataclass(frozen=True)
class Binomial(_Panjer):
    """How many of a row's ``trials`` succeed. The output is the log odds of a success."""

    family = LikelihoodFamily.BINOMIAL
    plain, columns = False, ("y_upper", "trials")

    def constant(self, y: Array, size: Array) -> Array:
        from scipy import stats

        return stats.binom.logpmf(y, size, y / np.maximum(size, 1))

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        return at.size / (1 + bounded_exp(-at.values)), -1 / np.maximum(at.size, 1), at.size

    def distribution(self, *parameters: Array) -> Any:
        from scipy import stats

        mean, excess, trials = parameters
        return stats.binom(trials.astype(np.int64), np.minimum(-mean * excess, 1))
