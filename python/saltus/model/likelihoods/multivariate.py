"""Correlated noise. cpp/core/likelihoods/multivariate.hpp says what the extras are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.model.likelihoods.base import Array, Likelihood, LikelihoodFamily, Outputs
from saltus.model.likelihoods.location_scale import rounding_floors

MAX_TARGETS = 64


def _covariance(extras: Array, floors: Array) -> Array:
    count = len(floors)
    factor = np.tile(np.eye(count), (*extras.shape[:-1], 1, 1))
    factor[(..., *np.tril_indices(count, -1))] = extras[..., count:]
    factor *= np.exp(extras[..., :count, None].clip(-15, 15))
    return factor @ factor.mT + np.diag(floors**2)


@dataclass(frozen=True)
class MultivariateGaussian(Likelihood):
    """Normal noise, with one covariance between the targets for all rows."""

    family = LikelihoodFamily.MULTIVARIATE_GAUSSIAN
    plain, location_scale, columns = False, True, ("y_error",)

    def extra_count(self, targets: int, classes: int) -> int:
        if targets > MAX_TARGETS:
            raise ValueError(
                f"MultivariateGaussian takes at most {MAX_TARGETS} targets, but y has {targets:,}."
            )
        return targets * (targets + 1) // 2

    def named_extras(self, extras: Array, sd: Array, floors: Array) -> dict[str, Array]:
        return {"covariance": _covariance(extras, floors) * np.outer(sd, sd)}

    def floors(self, y: Array, weights: Array, sd: Array) -> Array:
        return rounding_floors(y, weights, sd)

    def parameters(self, at: Outputs) -> tuple[Array, ...]:
        """The mean, the sd, and each column of a square root of the covariance."""
        covariance = _covariance(at.extras, at.floors)
        values, vectors = np.linalg.eigh(covariance)
        root = vectors * np.sqrt(np.abs(values))[..., None, :]
        return at.values, np.sqrt(np.linalg.diagonal(covariance)), *np.moveaxis(root, -1, 0)

    def distribution(self, *parameters: Array) -> Any:
        from scipy import stats

        return stats.norm(*parameters[:2])

    def simulate(self, random: np.random.Generator, *parameters: Array) -> Array:
        mean, _, *root = parameters
        return sum((each * random.standard_normal((*mean.shape[:-1], 1)) for each in root), mean)

    @property
    def kernel_quantiles(self) -> bool:
        return True
