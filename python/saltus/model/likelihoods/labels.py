"""Labels, whose outputs are logits."""

from dataclasses import dataclass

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
