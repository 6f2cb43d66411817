"""Saltus samples the posterior of a Bayesian neural network."""

from saltus import likelihoods, priors
from saltus.backends import available_backends
from saltus.inference.approximate import approximate
from saltus.inference.approximations import MAP, MLE, VI, Dropout, Ensemble, Evidence, Laplace
from saltus.inference.prior_draws import sample_prior
from saltus.inference.run import sample
from saltus.inference.samplers import HMC, MAMS, MCLMC, NUTS, SGHMC, SGLD
from saltus.inference.target import Target
from saltus.model.model import Model
from saltus.model.network import MLP
from saltus.posterior.diagnosis import Diagnosis, SamplingWarning
from saltus.posterior.loo import Loo, compare
from saltus.posterior.posterior import Posterior
from saltus.posterior.predictive import ClassPredictive, NumericPredictive, Predictive

__version__ = "0.1.0"

__all__ = [
    "HMC",
    "MAMS",
    "MAP",
    "MCLMC",
    "MLE",
    "MLP",
    "NUTS",
    "SGHMC",
    "SGLD",
    "VI",
    "ClassPredictive",
    "Diagnosis",
    "Dropout",
    "Ensemble",
    "Evidence",
    "Laplace",
    "Loo",
    "Model",
    "NumericPredictive",
    "Posterior",
    "Predictive",
    "SamplingWarning",
    "Target",
    "approximate",
    "available_backends",
    "compare",
    "likelihoods",
    "priors",
    "sample",
    "sample_prior",
]
