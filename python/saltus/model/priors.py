"""Priors on a group of weights, and hyperpriors on their scales. All are centred on zero."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import ClassVar, TypeAlias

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


class Prior:
    """What every prior offers. A scale of ``None`` is learned, around ``1 / sqrt(fan-in)``."""

    family: ClassVar[PriorFamily]
    scale: Scale | None

    def __post_init__(self) -> None:
        check_scale(self.scale)

    def default_scale(self, fan_in: int) -> Scale:
        # The Gamma keeps a whole layer from sticking near zero.
        return GammaPrecision(1.0, 1 / fan_in)

    def resolved(self, fan_in: int) -> "Prior":
        """With its scale spelled out."""
        return replace(self, scale=self.scale or self.default_scale(fan_in))  # type: ignore[type-var]


@dataclass(frozen=True)
class Normal(Prior):
    """Normal weights, with standard deviation ``scale``."""

    scale: Scale | None = None
    family = PriorFamily.NORMAL


@dataclass(frozen=True)
class Laplace(Prior):
    """Weights with density ``exp(-|w| / scale) / (2 scale)``."""

    scale: Scale | None = None
    family = PriorFamily.LAPLACE


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Cauchy(Prior):
    """Cauchy weights: Student-t with one degree of freedom."""

    scale: Scale | None = None
    family = PriorFamily.STUDENT_T


@dataclass(frozen=True)
class Horseshoe(Prior):
    """Normal weights, each with its own half-Cauchy multiple of ``scale``.

    Most weights shrink to almost nothing, and a few are left alone (Carvalho, Polson and
    Scott 2010).
    """

    scale: Scale | None = None
    family = PriorFamily.NORMAL

    def default_scale(self, fan_in: int) -> Scale:
        # This one must be free to go near zero.
        return HalfCauchy(fan_in**-0.5)


@dataclass(frozen=True)
class ARD:
    """Automatic relevance determination: one learned multiple of the scale for each input.

    The weights leaving an input that does not help shrink together (Neal 1996). Given as the prior
    of all groups, it applies to every layer's weights, and the biases get ``prior`` alone.
    """

    prior: Prior = Normal()
    local: Hyperprior = HalfCauchy(1.0)

    def __post_init__(self) -> None:
        arguments.instance("prior", self.prior, Prior, "priors.Normal()")
        if not isinstance(self.local, Hyperprior):
            raise TypeError(f"local must be a GammaPrecision or HalfCauchy, but is {self.local!r}.")

    def resolved(self, fan_in: int) -> "ARD":
        return replace(self, prior=self.prior.resolved(fan_in))
