"""Priors on weights, and hyperpriors on their scales."""

from saltus.model.priors import (
    ARD,
    Cauchy,
    GammaPrecision,
    HalfCauchy,
    Horseshoe,
    Laplace,
    Normal,
    StudentT,
)

__all__ = [
    "ARD", "Cauchy", "GammaPrecision", "HalfCauchy", "Horseshoe", "Laplace", "Normal", "StudentT",
]  # fmt: skip
