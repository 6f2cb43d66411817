"""Saltus samples the posterior of a Bayesian neural network."""

import importlib
from typing import TYPE_CHECKING, Any

from saltus import likelihoods, priors
from saltus.backends import available_backends
from saltus.bridges.networks import from_sklearn, from_torch
from saltus.inference.approximate import approximate
from saltus.inference.approximations import MAP, MLE, VI, Dropout, Ensemble, Evidence, Laplace
from saltus.inference.density import sample_density
from saltus.inference.prior_draws import sample_prior
from saltus.inference.sample import resume, sample
from saltus.inference.samplers import HMC, MAMS, MCLMC, NUTS, SGHMC, SGLD
from saltus.inference.target import Target
from saltus.loading import load
from saltus.model.arrays import DataWarning
from saltus.model.model import Model
from saltus.model.network import MLP
from saltus.posterior.diagnosis import Diagnosis, SamplingWarning
from saltus.posterior.loo import Loo, compare
from saltus.posterior.posterior import Posterior
from saltus.posterior.predictive import ClassPredictive, NumericPredictive, Predictive

if TYPE_CHECKING:
    from saltus import plots, scores
    from saltus.estimators.classifier import BNNClassifier
    from saltus.estimators.regressor import BNNRegressor

__version__ = "0.2.0"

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
    "BNNClassifier",
    "BNNRegressor",
    "ClassPredictive",
    "DataWarning",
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
    "from_sklearn",
    "from_torch",
    "likelihoods",
    "load",
    "plots",
    "priors",
    "resume",
    "sample",
    "sample_density",
    "sample_prior",
    "scores",
]


def __getattr__(name: str) -> Any:
    """These bring in scikit-learn, pandas or Matplotlib, so they wait until they are asked for."""
    if name in ("plots", "scores"):
        return importlib.import_module(f"saltus.{name}")
    if name in ("BNNClassifier", "BNNRegressor"):
        return getattr(importlib.import_module(f"saltus.estimators.{name[3:].lower()}"), name)
    raise AttributeError(f"module 'saltus' has no attribute {name!r}")
