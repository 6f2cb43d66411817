"""Noise of any shape. cpp/core/likelihoods/mixture.hpp says what the outputs and extras are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus import arguments
from saltus.model.likelihoods.base import Array, LikelihoodFamily, Outputs, Smooth
from saltus.model.likelihoods.location_scale import rounding_floors

LOGISTIC_SD = np.pi / np.sqrt(3)


def _softplus(size: Array) -> Array:
    size = np.maximum(size, -15)
    return np.maximum(size, 0) + np.log1p(np.exp(-np.abs(size)))


@dataclass(frozen=True)
class Mixture(Smooth):
    """Skewed or several-peaked noise: logistic components, whose weights, centres and scales come
    from the network as far as the data call for that.

    Args:
        warped: Whether to pass the mixture through a rising map that is fitted to ``y``. That gives
            it the target's bounds, point masses, whole numbers and overall skew, and several
            targets a Gaussian copula.
    """

    components: int = 2
    warped: bool = False
    family = LikelihoodFamily.MIXTURE
    location_scale, columns = True, ("y_upper",)

    def __post_init__(self) -> None:
        arguments.whole("components", self.components, 1, 16)
        arguments.flag("warped", self.warped)

    def output_count(self, targets: int, classes: int) -> int:
        return (3 * self.components - 1) * targets

    def extra_count(self, targets: int, classes: int) -> int:
        return 2 * (3 * self.components - 2) * targets

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return rounding_floors(y, weights, sd) / LOGISTIC_SD

    def output_units(self, center: Array, sd: Array, bias: bool) -> tuple[Any, Any]:
        return 0.0, 1.0

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        """The components' weights, then their locations, then the inverses of their scales."""
        count, targets = self.components, len(at.shifts)
        first, *rest = np.moveaxis(at.values.reshape(*at.values.shape[:2], -1, targets), 2, 0)
        offsets, gains = at.extras.reshape(-1, 1, targets, 2, len(rest)).transpose(3, 4, 0, 1, 2)
        features = [a + b / 2 * output for a, b, output in zip(offsets, gains, rest, strict=True)]
        shifts, (base, *spreads) = features[: count - 1], features[count - 1 : 2 * count - 1]
        odds: list[Any] = [
            1.0,
            *(np.exp(each.clip(-300, 300)) for each in features[2 * count - 1 :]),
        ]
        total = sum(odds, np.zeros_like(first))
        inverses = (1 / (_softplus(base + each) + at.floors) for each in (0, *spreads))
        return *(each / total for each in odds), *(first + each for each in (0, *shifts)), *inverses

    def _components(self, parameters: tuple[Array, ...]) -> list[tuple[Array, ...]]:
        return [parameters[j :: self.components] for j in range(self.components)]

    def latent_moments(self, *parameters: Array) -> tuple[Array, Array]:
        parts: Any = self._components(parameters)
        mean: Any = sum(weight * location for weight, location, _ in parts)
        squares = (
            w * ((at - mean) ** 2 + (LOGISTIC_SD / inverse) ** 2) for w, at, inverse in parts
        )
        return mean, np.sqrt(sum(squares))

    def latent_cdf(self, latent: Array, *parameters: Array) -> tuple[Array, Array]:
        cdf, density = np.zeros((2, *np.broadcast_shapes(latent.shape, parameters[0].shape)))
        for weight, location, inverse in self._components(parameters):
            below = 1 / (1 + np.exp((location - latent) * inverse))
            cdf += (mass := weight * below)
            density += mass * (1 - below) * inverse
        return cdf, density

    def ppf(self, levels: Array, *parameters: Array) -> Array:
        flat = [each.reshape(1, -1) for each in np.broadcast_arrays(levels, *parameters)]
        found = self.quantiles(flat[0], np.ones_like(flat[0]), *flat[1:])
        return found.reshape(parameters[0].shape)

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        shape = parameters[0].shape
        left, noise, result = random.random(shape), random.logistic(size=shape), np.empty(shape)
        for weight, location, inverse in self._components(parameters):
            np.copyto(result, location + noise / inverse, where=left >= 0)
            left -= weight
        return result
