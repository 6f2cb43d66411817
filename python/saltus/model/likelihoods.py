"""Likelihoods. Their formulas are in cpp/core/likelihood.hpp; here is what Python must know."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, Literal

import numpy as np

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


class Likelihood:
    """What every likelihood offers."""

    observation: ClassVar[Observation]
    takes: ClassVar[Literal["numbers", "counts", "labels"]]
    # The key of its scale in `Posterior.scales`, if it has one.
    scale_name: ClassVar[str | None] = None
    # Whether the mixture over draws is one of normals, whose quantiles the kernels find.
    is_normal: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_scale(getattr(self, "scale", None))

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        """The frozen SciPy distribution of a numeric target, given one draw's prediction."""
        from scipy import stats

        return stats.norm(mean, np.sqrt(variance))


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
    is_normal = True


@dataclass(frozen=True)
class Heteroscedastic(Likelihood):
    """Normal noise whose log standard deviation is a second output of the network."""

    observation = Observation.HETEROSCEDASTIC
    takes = "numbers"
    is_normal = True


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


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Two labels. The output is the log odds of the later one in sorted order."""

    observation = Observation.BERNOULLI
    takes = "labels"


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Any number of labels, with one logit for each, in sorted order."""

    observation = Observation.CATEGORICAL
    takes = "labels"


@dataclass(frozen=True)
class Poisson(Likelihood):
    """Counts. The output is the log of their mean."""

    observation = Observation.POISSON
    takes = "counts"

    def distribution(self, mean: np.ndarray, variance: np.ndarray, scale: np.ndarray) -> Any:
        from scipy import stats

        return stats.poisson(mean)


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
