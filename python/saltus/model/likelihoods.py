"""Likelihoods. Their formulas are in cpp/core/likelihood.hpp; here is what Python must know."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal

import numpy as np

from saltus.model import arguments
from saltus.model.priors import Scale, check_df, check_scale


class Observation(IntEnum):
    """As in cpp/core/records.hpp."""

    GAUSSIAN = 0
    HETEROSCEDASTIC = 1
    STUDENT_T = 2
    BERNOULLI = 3
    CATEGORICAL = 4
    POISSON = 5
    NEGATIVE_BINOMIAL = 6
    MEASURED = 7  # a Gaussian, on rows with known errors
    HEAVY_HETEROSCEDASTIC = 8


class Likelihood:
    """What every likelihood offers."""

    observation: ClassVar[Observation]
    takes: ClassVar[Literal["numbers", "counts", "labels"]]
    # The key of its scale in `Posterior.scales`, if it has one.
    scale_name: ClassVar[str | None] = None

    @property
    def code(self) -> Observation:
        """The kernels' formula."""
        return self.observation

    def __post_init__(self) -> None:
        check_scale(getattr(self, "scale", None))

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        """The frozen SciPy distribution of a numeric target, given one draw's prediction."""
        from scipy import stats

        return stats.norm(mean, np.sqrt(variance))

    def information(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        """The Fisher information in each of ``outputs[row, output]``, given the squared scale."""
        return np.broadcast_to(1 / variance, outputs.shape)

    def information_root(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """A square root of each row's information matrix, times ``vectors[..., row, output]``."""
        return np.sqrt(self.information(outputs, variance, shifts)) * vectors


def _exp(x: np.ndarray) -> np.ndarray:
    """Within the range that the kernels keep to."""
    return np.exp(x.clip(-87, 87))


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """Normal noise of one standard deviation for each target.

    Args:
        scale: A number, in the units of ``y``; or a hyperprior, in standardised units. By default
            it is ``HalfCauchy(1)``, and cannot fall below the precision to which ``y`` is recorded.
    """

    scale: Scale | None = None
    observation = Observation.GAUSSIAN
    takes = "numbers"
    scale_name = "noise"


@dataclass(frozen=True)
class Heteroscedastic(Likelihood):
    """Noise whose log scale is a second output of the network.

    Args:
        df: For Student-t noise, which outliers sway less. By default it is normal.
    """

    df: float | None = None
    observation = Observation.HETEROSCEDASTIC
    takes = "numbers"

    def __post_init__(self) -> None:
        if self.df is not None:
            arguments.positive("df", self.df, 2.01, 1e6)

    @property
    def code(self) -> Observation:
        return self.observation if self.df is None else Observation.HEAVY_HETEROSCEDASTIC

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        from scipy import stats

        if self.df is None:
            return super().distribution(mean, variance, scale)
        return stats.t(self.df, mean, np.sqrt(variance * (1 - 2 / self.df)))

    def information(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        learned, tails = _exp(2 * outputs[:, len(shifts) :]), 1 / (self.df or np.inf)
        total = learned + variance
        return np.c_[(1 + tails) / total, 2 * (learned / total) ** 2] / (1 + 3 * tails)


@dataclass(frozen=True)
class StudentT(Likelihood):
    """Heavy-tailed noise, for targets with outliers. ``scale`` is as for ``Gaussian``."""

    df: float = 4.0
    scale: Scale | None = None
    observation = Observation.STUDENT_T
    takes = "numbers"
    scale_name = "noise"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_df(self.df)

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        from scipy import stats

        return stats.t(self.df, mean, scale)

    def information(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        return (self.df + 1) / (self.df + 3) * super().information(outputs, variance, shifts)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Two labels. The output is the log odds of the later one in sorted order."""

    observation = Observation.BERNOULLI
    takes = "labels"

    def information(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        return 1 / (2 + _exp(outputs) + _exp(-outputs))


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Any number of labels, with one logit for each, in sorted order."""

    observation = Observation.CATEGORICAL
    takes = "labels"

    def information_root(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        odds = _exp(outputs - outputs.max(axis=1, keepdims=True))
        proba = odds / odds.sum(axis=1, keepdims=True)
        scaled = np.sqrt(proba) * vectors
        return scaled - proba * scaled.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts. The output is the log of their mean."""

    observation = Observation.POISSON
    takes = "counts"

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        from scipy import stats

        return stats.poisson(mean)

    def information(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        return _exp(outputs + shifts)


@dataclass(frozen=True)
class NegativeBinomial(Likelihood):
    """Counts with variance ``mean + (scale * mean)**2``. The output is the log of their mean.

    Args:
        scale: The dispersion: a number or a hyperprior. By default it is ``HalfCauchy(1)``.
    """

    scale: Scale | None = None
    observation = Observation.NEGATIVE_BINOMIAL
    takes = "counts"
    scale_name = "dispersion"

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        from scipy import stats

        return stats.nbinom(scale**-2, 1 / (1 + mean * scale**2))

    def information(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray
    ) -> np.ndarray:
        return 1 / (_exp(-outputs - shifts) + variance)
