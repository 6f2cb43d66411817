"""Likelihoods: how targets arise from a network's outputs."""

from saltus.model.likelihoods.counts import NegativeBinomial, Poisson
from saltus.model.likelihoods.custom import Custom
from saltus.model.likelihoods.labels import Bernoulli, Categorical
from saltus.model.likelihoods.location_scale import Gaussian, Heteroscedastic, StudentT

__all__ = [
    "Bernoulli", "Categorical", "Custom", "Gaussian", "Heteroscedastic", "NegativeBinomial",
    "Poisson", "StudentT",
]  # fmt: skip
