"""Likelihoods. Their formulas are in cpp/core/likelihood.hpp; here is what Python must know."""

from collections.abc import Callable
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
    CUSTOM = 9


class Likelihood:
    """What every likelihood offers."""

    observation: ClassVar[Observation]
    takes: ClassVar[Literal["numbers", "counts", "labels", "values"]]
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

    def mean_jacobian(self, outputs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """The slope of each predicted mean in each output, [..., column, output]."""
        slopes = _exp(outputs + shifts) if self.takes == "counts" else np.ones_like(outputs)
        return np.eye(len(shifts), outputs.shape[-1]) * slopes[..., None, :]


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = _exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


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

    def mean_jacobian(self, outputs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        slopes = self.information(outputs, shifts, shifts)[..., None, :]
        return np.kron(np.eye(len(shifts)), [[-1], [1]]) * slopes


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Any number of labels, with one logit for each, in sorted order."""

    observation = Observation.CATEGORICAL
    takes = "labels"

    def information_root(
        self, outputs: np.ndarray, variance: np.ndarray, shifts: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        proba = _softmax(outputs)
        scaled = np.sqrt(proba) * vectors
        return scaled - proba * scaled.sum(axis=-1, keepdims=True)

    def mean_jacobian(self, outputs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        proba = _softmax(outputs)
        return proba[..., None] * (np.eye(proba.shape[-1]) - proba[..., None, :])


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


@dataclass(frozen=True)
class Custom(Likelihood):
    """Your own likelihood for one numeric target, which it sees as it is. It needs the cpu backend.

    Args:
        log_prob: ``log_prob(y, *outputs)`` for one row: returns the log probability, and its
            derivative in each output. Numba compiles it, and differences check it.
        predictive: ``predictive(*outputs)`` for arrays: returns the frozen SciPy distribution of y.
        outputs: How many the network has.
    """

    log_prob: Callable[..., Any]
    predictive: Callable[..., Any]
    outputs: int = 1
    observation = Observation.CUSTOM
    takes = "values"

    def __post_init__(self) -> None:
        arguments.whole("outputs", self.outputs, 1, 16)
        for name in ("log_prob", "predictive"):
            if not callable(getattr(self, name)):
                raise TypeError(f"{name} must be a function, but is {getattr(self, name)!r}.")

    def at(self, outputs: np.ndarray) -> Any:
        """The distribution, [..., 1], at ``outputs[..., output]``."""
        return self.predictive(*np.split(outputs, self.outputs, axis=-1))

    def mean_jacobian(self, outputs: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        steps = 1e-5 * np.eye(self.outputs)
        slopes = [(self.at(outputs + h).mean() - self.at(outputs - h).mean()) / 2e-5 for h in steps]
        return np.stack(slopes, axis=-1)
