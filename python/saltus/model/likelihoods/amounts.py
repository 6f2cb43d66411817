"""Amounts and times, which the kernels see as their logs, and shares, as their log odds."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.model.likelihoods.base import (
    Array,
    LikelihoodFamily,
    Outputs,
    Smooth,
    Support,
    bounded_exp,
)
from saltus.model.likelihoods.counts import SMALLEST_DISPERSION
from saltus.model.priors import Scale

POSITIVE = Support("a number above 0", lambda y: y > 0, ends=(0, np.inf))
SHARES = Support("between 0 and 1", lambda y: (y > 0) & (y < 1), ends=(0, 1))


@dataclass(frozen=True)
class _Scaled(Smooth):
    scale: Scale | None = None

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return np.full(len(sd), SMALLEST_DISPERSION)

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        return self.ppf(random.random(parameters[0].shape), *parameters)


class _Amounts(_Scaled):
    """Its parameters are the output, with the exposure, and the scale."""

    support, log_link, columns = POSITIVE, True, ("y_upper", "exposure")

    def latent(self, y: Array) -> Array:
        return np.log(y)

    def from_latent(self, latent: Array) -> Array:
        return np.exp(np.minimum(latent, 700))

    def constant(self, y: Array, size: Array) -> Array:
        return -np.log(y)

    def output_units(self, center: Array, sd: Array, bias: bool) -> tuple[Any, Any]:
        return np.log(sd), np.ones_like(sd)

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        return at.values + np.log(at.size), at.noise

    def latent_moments(self, *parameters: Array) -> tuple[Array, Array]:
        return parameters[0], parameters[1]


@dataclass(frozen=True)
class LogNormal(_Amounts):
    """Amounts whose log is normal. The output is the log of their median.

    Args:
        scale: The sd of the log: a number or a hyperprior. By default it is ``HalfCauchy(1)``.
    """

    family, scale_name = LikelihoodFamily.LOG_NORMAL, "noise"

    def latent_cdf(self, latent: Array, *parameters: Array) -> tuple[Array, Array]:
        from scipy import special

        z = (latent - parameters[0]) / parameters[1]
        return special.ndtr(z), np.exp(-z * z / 2) / (np.sqrt(2 * np.pi) * parameters[1])

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        from scipy import special

        return self.from_latent(parameters[0] + parameters[1] * special.ndtri(levels))


@dataclass(frozen=True)
class Weibull(_Amounts):
    """Times to an event. The output is the log of the time by which 63% of them have come.

    Args:
        scale: One over the usual shape, so 1 for a constant hazard. It is as for ``LogNormal``.
    """

    family, scale_name = LikelihoodFamily.WEIBULL, "noise"

    def latent_cdf(self, latent: Array, *parameters: Array) -> tuple[Array, Array]:
        hazard = bounded_exp((latent - parameters[0]) / parameters[1])
        return -np.expm1(-hazard), hazard * np.exp(-hazard) / parameters[1]

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        return self.from_latent(parameters[0] + parameters[1] * np.log(-np.log1p(-levels)))


@dataclass(frozen=True)
class Gamma(_Amounts):
    """Amounts whose sd is in proportion to their mean. The output is the log of their mean.

    Args:
        scale: The sd over the mean. It is as for ``LogNormal``.
    """

    family, scale_name = LikelihoodFamily.GAMMA, "dispersion"

    def latent_cdf(self, latent: Array, *parameters: Array) -> tuple[Array, Array]:
        from scipy import special

        shape = parameters[1] ** -2
        log_x = np.minimum(latent - parameters[0], 600) + np.log(shape)
        x = np.exp(log_x)
        return special.gammainc(shape, x), np.exp(shape * log_x - x - special.gammaln(shape))

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        from scipy import special

        shape = parameters[1] ** -2
        return self.from_latent(parameters[0]) * special.gammaincinv(shape, levels) / shape

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        return self.from_latent(parameters[0]) * random.gamma(
            parameters[1] ** -2, parameters[1] ** 2
        )


@dataclass(frozen=True)
class Beta(_Scaled):
    """Shares between 0 and 1. The output is the log odds of their mean.

    Args:
        scale: The dispersion. The usual two shapes add up to ``1 / scale**2``.
    """

    family, scale_name = LikelihoodFamily.BETA, "dispersion"
    support, columns = SHARES, ("y_upper",)

    def latent(self, y: Array) -> Array:
        return np.log(y) - np.log1p(-y)

    def from_latent(self, latent: Array) -> Array:
        return 1 / (1 + np.exp(np.minimum(-latent, 700)))

    def constant(self, y: Array, size: Array) -> Array:
        return -np.log(y) - np.log1p(-y)

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        odds = np.exp(at.values.clip(-30, 30))
        second = at.noise**-2 / (1 + odds)
        return odds * second, second

    def latent_moments(self, *parameters: Array) -> tuple[Array, Array]:
        a, b = parameters
        return np.log(a / b), np.sqrt(1 / a + 1 / b).clip(max=30)

    def latent_cdf(self, latent: Array, *parameters: Array) -> tuple[Array, Array]:
        from scipy import special

        a, b = parameters
        # From the nearer end, where a share keeps its digits.
        near = np.where(latent < 0, (a, b), (b, a))
        tail = special.betainc(*near, special.expit(-np.abs(latent)))
        logs = a * special.log_expit(latent) + b * special.log_expit(-latent)
        return np.where(latent < 0, tail, 1 - tail), np.exp(logs - special.betaln(a, b))

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        from scipy import special

        return special.betaincinv(*parameters, levels)

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        return random.beta(parameters[0], parameters[1])
