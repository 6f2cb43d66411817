"""Priors on a group of weights, and hyperpriors on their scales."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from saltus import arguments


class PriorFamily(IntEnum):
    """A weight's density at unit scale."""

    NORMAL = 0
    LAPLACE = 1
    STUDENT_T = 2
    FLAT = 3


@dataclass(frozen=True)
class GammaPrecision:
    """A learned scale whose precision, ``1 / scale**2``, is Gamma with this shape and rate."""

    shape: float
    rate: float

    def __post_init__(self) -> None:
        arguments.positive("shape", self.shape)
        arguments.positive("rate", self.rate)


@dataclass(frozen=True)
class HalfCauchy:
    """A learned scale with a half-Cauchy prior, whose median is ``scale``."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        arguments.positive("scale", self.scale)


Hyperprior: TypeAlias = GammaPrecision | HalfCauchy
Scale: TypeAlias = float | Hyperprior


def check_scale(scale: Scale | None) -> None:
    if scale is not None and not isinstance(scale, Hyperprior):
        arguments.positive("scale", scale)


class Spread(NamedTuple):
    """What a default scale is made from."""

    precision: float  # of a typical weight
    shape: float = 1.0  # of the Gamma around that


def _checked_mean(mean: Any) -> Any:
    if isinstance(mean, Mapping):
        return {name: _checked_mean(each) for name, each in mean.items()}
    values = np.array(mean)
    if values.dtype.kind not in "fiu" or not np.all(np.abs(values) <= arguments.LARGEST):
        raise ValueError(f"mean must hold finite numbers, but is {mean!r}.")
    return values.astype(np.float64)


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(v, second[k]) for k, v in first.items())
    return np.array_equal(first, second)


@dataclass(frozen=True, eq=False)
class Prior:
    """What every prior offers.

    Args:
        scale: In standardised units. ``None`` is learned, around ``1 / sqrt(fan-in)``.
        mean: A number, an array of the group's shape, or a dict of those by group. It is in the
            data's units, as ``init`` and ``Posterior.weights`` are. ``None`` is zero in
            standardised units.
    """

    family: ClassVar[PriorFamily]
    mean: Any = field(default=None, kw_only=True, repr=False)
    if TYPE_CHECKING:
        scale: Scale | None = field(init=False)

    def __post_init__(self) -> None:
        check_scale(self.scale)
        if self.mean is not None:
            object.__setattr__(self, "mean", _checked_mean(self.mean))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _same(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash((type(self), self.scale))

    def with_mean(self, mean: Any) -> Self:
        return replace(self, mean=mean)

    def default_scale(self, spread: Spread) -> Scale:
        # The Gamma keeps a whole layer from sticking near zero.
        return GammaPrecision(float(spread.shape), spread.shape / spread.precision)

    def resolved(self, spread: Spread) -> "Prior":
        """With its scale spelled out."""
        fields: dict[str, Any] = {"scale": self.scale or self.default_scale(spread)}
        return replace(self, **fields)


@dataclass(frozen=True, eq=False)
class Normal(Prior):
    """Normal weights, with standard deviation ``scale``."""

    scale: Scale | None = None
    family = PriorFamily.NORMAL


@dataclass(frozen=True, eq=False)
class Laplace(Prior):
    """Weights with density ``exp(-|w| / scale) / (2 scale)``."""

    scale: Scale | None = None
    family = PriorFamily.LAPLACE


@dataclass(frozen=True, eq=False)
class StudentT(Prior):
    """Student-t weights, with ``df`` degrees of freedom."""

    df: float = 4.0
    scale: Scale | None = None
    family = PriorFamily.STUDENT_T

    def __post_init__(self) -> None:
        super().__post_init__()
        check_df(self.df)


def check_df(df: float) -> None:
    arguments.positive("df", df, 1e-3, 1e6)


@dataclass(frozen=True, eq=False)
class Cauchy(Prior):
    """Cauchy weights: Student-t with one degree of freedom."""

    scale: Scale | None = None
    family = PriorFamily.STUDENT_T


@dataclass(frozen=True, eq=False)
class Horseshoe(Prior):
    """Normal weights, each with its own half-Cauchy multiple of ``scale``.

    Most weights shrink to almost nothing, and a few are left alone (Carvalho, Polson and
    Scott 2010).
    """

    scale: Scale | None = None
    family = PriorFamily.NORMAL

    def default_scale(self, spread: Spread) -> Scale:
        # This one must be free to go near zero.
        return HalfCauchy(spread.precision**-0.5)


@dataclass(frozen=True)
class ARD:
    """Automatic relevance determination: one learned multiple of the scale for each input.

    The weights leaving an input that does not help shrink together (Neal 1996). A convolution's or
    a recurrent layer's inputs are its channels. Given as the prior of all groups, it applies to
    every layer's weights, and the biases get ``prior`` alone.
    """

    prior: Prior = Normal()
    local: Hyperprior = HalfCauchy(1.0)

    def __post_init__(self) -> None:
        arguments.instance("prior", self.prior, Prior, "priors.Normal()")
        if not isinstance(self.local, Hyperprior):
            raise TypeError(f"local must be a GammaPrecision or HalfCauchy, but is {self.local!r}.")

    @property
    def mean(self) -> Any:
        return self.prior.mean

    def with_mean(self, mean: Any) -> Self:
        return replace(self, prior=self.prior.with_mean(mean))

    def resolved(self, spread: Spread) -> "ARD":
        return replace(self, prior=self.prior.resolved(spread))
