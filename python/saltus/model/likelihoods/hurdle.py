"""A point mass at zero, beside another likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus import arguments
from saltus.model.likelihoods.base import LABELS, Array, Likelihood, Outputs
from saltus.model.priors import Scale

_FROM_BASE = "family", "location_scale", "log_link", "scale_name", "df", "components"


@dataclass(frozen=True)
class Hurdle(Likelihood):
    """Zero, or else a value from ``base``, which for counts is cut off below 1.

    Each target has one more output, the last: the log odds that it is not zero, in one unit of
    exposure.
    """

    base: Likelihood
    plain, hurdle = False, True

    def __post_init__(self) -> None:
        base = self.base
        arguments.instance("base", base, Likelihood, "likelihoods.Gamma()")
        unfit = base.support is LABELS or base.hurdle or getattr(base, "warped", False)
        if unfit or "y_upper" not in base.columns or "trials" in base.columns:
            raise ValueError(f"Hurdle needs a base for numbers, amounts or counts, not {base}.")
        support = base.support._replace(contains=self._contains)
        if not base.support.contains(np.zeros(1)):
            support = support._replace(description=f"0 or {support.description}")
        facts = {name: getattr(base, name, None) for name in _FROM_BASE}
        vars(self).update(facts, support=support, columns=base.columns)

    def _contains(self, y: Array) -> Array:
        return (y == 0) | self.base.support.contains(y)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hurdle, (self.base,)

    @property
    def given_scale(self) -> Scale | None:
        return self.base.given_scale

    def output_count(self, targets: int, classes: int) -> int:
        return self.base.output_count(targets, classes) + targets

    def extra_count(self, targets: int, classes: int) -> int:
        return self.base.extra_count(targets, classes)

    def latent(self, y: Array) -> Array:
        return self.base.latent(y)

    def constant(self, y: Array, size: Array) -> Array:
        return self.base.constant(y, size)

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return self.base.floors(y, weights, sd)

    def output_units(self, center: Array, sd: Array, bias: bool) -> tuple[Any, Any]:
        count = self.base.output_count(len(sd), 0)
        offset, factor = (
            np.broadcast_to(a, count) for a in self.base.output_units(center, sd, bias)
        )
        return np.r_[offset, 0 * sd], np.r_[factor, np.ones_like(sd)]

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        """The chance of passing, and the base's. See `Exposure` in the kernels' general.hpp."""
        values, odds = np.split(at.values, [-len(at.shifts)], axis=-1)
        unit = np.logaddexp(0, np.maximum(odds, -50))
        chance = -np.expm1(-at.size * unit)
        size = -at.size * np.expm1(-unit) / chance
        return chance, *self.base.parameters(at._replace(values=values, size=size))

    def _parts(self, chance: Array, *rest: Array) -> tuple[Array, Array, Array]:
        """The factor on the base's cdf, that cdf at zero, and the mass below zero."""
        at_zero = self.base.cdf(np.zeros(1), *rest)
        if self.support.discrete:
            return chance / np.maximum(1 - at_zero, 1e-12), at_zero, 0 * chance
        return chance, at_zero, chance * at_zero

    def cdf(self, y: Array, *parameters: Array) -> Array:
        factor, at_zero, below = self._parts(*parameters)
        above = factor * (self.base.cdf(y, *parameters[1:]) - at_zero)
        negative = np.maximum(below + above, 0)
        return np.where(y < 0, negative, np.minimum(below + above + 1 - parameters[0], 1))

    def _of_base(self, levels: Array, zero: Array, *parts: Array) -> tuple[Array, Array]:
        """The base's levels, and where the quantile is zero instead."""
        factor, at_zero, below = parts
        is_zero = (below <= levels) & (levels <= below + zero)
        own = at_zero + (levels - below - zero * (levels > below)) / factor
        return np.where(is_zero, 0.5, own).clip(1e-15, 1 - 1e-15), is_zero

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        own, is_zero = self._of_base(levels, 1 - parameters[0], *self._parts(*parameters))
        return np.where(is_zero, 0, self.base.ppf(own, *parameters[1:]))

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        levels = random.random(parameters[0].shape)
        if self.support.discrete:
            return self.ppf(levels, *parameters)
        return np.where(levels < parameters[0], self.base.simulate(random, *parameters[1:]), 0)

    def quantiles(self, levels: Array, weights: Array, *parameters: Array) -> Array:
        factor, at_zero, below = self._parts(*parameters)
        total = np.sum(weights * factor, axis=0)
        shares = weights * factor / total
        zero, below = (np.sum(weights * each, axis=0) for each in (1 - parameters[0], below))
        own, is_zero = self._of_base(levels, zero, total, np.sum(shares * at_zero, axis=0), below)
        found, some = np.zeros(levels.shape), ~is_zero.all(axis=0)
        if some.any():
            found[:, some] = self.base.quantiles(
                *(a[:, some] for a in (own, shares, *parameters[1:]))
            )
        return np.where(is_zero, 0, found)
