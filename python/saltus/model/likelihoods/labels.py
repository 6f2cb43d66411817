"""Labels, whose outputs are logits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from saltus.model.likelihoods.base import LABELS, Array, Likelihood, LikelihoodFamily, bounded_exp


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Two labels. The output is the log odds of the later one in sorted order."""

    family = LikelihoodFamily.BERNOULLI
    support, class_count = LABELS, 2

    def information(self, outputs: Array, variance: Array, shifts: Array) -> Array:
        return 1 / (2 + bounded_exp(outputs) + bounded_exp(-outputs))

    def mean_jacobian(self, outputs: Array, shifts: Array) -> Array:
        slopes = self.information(outputs, shifts, shifts)[..., None, :]
        return np.kron(np.eye(len(shifts)), [[-1], [1]]) * slopes


@dataclass(frozen=True)
class Categorical(Likelihood):
    """Any number of labels, with one logit for each, in sorted order."""

    family = LikelihoodFamily.CATEGORICAL
    support, several_targets = LABELS, False

    def output_count(self, targets: int, classes: int) -> int:
        return classes

    def information_root(
        self, outputs: Array, variance: Array, shifts: Array, vectors: Array
    ) -> Array:
        from scipy import special

        proba = special.softmax(outputs, axis=-1)
        scaled = np.sqrt(proba) * vectors
        return scaled - proba * scaled.sum(axis=-1, keepdims=True)

    def mean_jacobian(self, outputs: Array, shifts: Array) -> Array:
        from scipy import special

        proba = special.softmax(outputs, axis=-1)
        return proba[..., None] * (np.eye(proba.shape[-1]) - proba[..., None, :])


@dataclass(frozen=True)
class Ordinal(Likelihood):
    """Ordered labels, by the ordered logit. A larger output makes the later ones more likely.

    Args:
        order: The labels, from first to last. By default, numbers are sorted, and an ordered
            categorical keeps its order.
    """

    order: tuple[Any, ...] | None = None
    family = LikelihoodFamily.ORDINAL
    support, several_targets, plain = LABELS, False, False

    def __post_init__(self) -> None:
        if self.order is not None:
            object.__setattr__(self, "order", tuple(np.asarray(self.order, dtype=object).tolist()))
            if len(set(self.order)) != len(self.order):
                raise ValueError(f"order names a label twice: {self.order}.")

    def extra_count(self, targets: int, classes: int) -> int:
        return classes - 1

    def named_extras(self, extras: Array, sd: Array, floors: Array) -> dict[str, Array]:
        gaps = np.exp(extras[..., 1:].clip(-30, 30)) * 4 / (extras.shape[-1] + 1)
        return {"cut_points": np.concatenate([extras[..., :1] - 2, gaps], axis=-1).cumsum(axis=-1)}
