"""Likelihoods: how targets arise from a network's outputs."""

from saltus.model.likelihoods import (
    Bernoulli,
    Categorical,
    Custom,
    Gaussian,
    Heteroscedastic,
    NegativeBinomial,
    Poisson,
    StudentT,
)

__all__ = [
    "Bernoulli",
    "Categorical",
    "Custom",
    "Gaussian",
    "Heteroscedastic",
    "NegativeBinomial",
    "Poisson",
    "StudentT",
]
