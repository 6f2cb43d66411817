"""Likelihoods: how targets arise from a network's outputs."""

from saltus.model.likelihoods.amounts import Beta, Gamma, LogNormal, Weibull
from saltus.model.likelihoods.counts import Binomial, NegativeBinomial, Poisson
from saltus.model.likelihoods.custom import Custom
from saltus.model.likelihoods.hurdle import Hurdle
from saltus.model.likelihoods.labels import Bernoulli, Categorical, Ordinal
from saltus.model.likelihoods.location_scale import Gaussian, Heteroscedastic, StudentT
from saltus.model.likelihoods.mixture import Mixture
from saltus.model.likelihoods.multivariate import MultivariateGaussian

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Custom", "Gamma", "Gaussian",
    "Heteroscedastic", "Hurdle", "LogNormal", "Mixture", "MultivariateGaussian", "NegativeBinomial",
    "Ordinal", "Poisson", "StudentT", "Weibull",
]  # fmt: skip
