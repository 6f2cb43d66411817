"""Saltus samples the posterior of a Bayesian neural network."""

import importlib
from typing import TYPE_CHECKING, Any

from saltus import layers, likelihoods, priors
from saltus.api.density import sample_density
from saltus.api.model import Model
from saltus.api.posterior import Posterior
from saltus.api.sample import approximate, resume, sample, sample_prior
from saltus.api.target import Target
from saltus.approximations.methods import MAP, MLE, VI, Dropout, Ensemble, Evidence, Laplace
from saltus.backends.backend import available_backends
from saltus.bridges.sklearn_networks import from_sklearn
from saltus.bridges.torch_networks import from_torch
from saltus.data.arrays import DataWarning
from saltus.loading import load
from saltus.mcmc.minibatch import SGHMC, SGLD
from saltus.mcmc.samplers import HMC, MAMS, MCLMC, NUTS
from saltus.model.network import MLP, Sequential
from saltus.posterior.diagnosis import Diagnosis, SamplingWarning
from saltus.posterior.loo import Loo, compare
from saltus.posterior.predictive import ClassPredictive, NumericPredictive, Predictive

if TYPE_CHECKING:
    from saltus import plots, scores
    from saltus.estimators.classifier import BNNClassifier
    from saltus.estimators.regressor import BNNRegressor

__version__ = "0.3.0"

__all__ = [
    "HMC", "MAMS", "MAP", "MCLMC", "MLE", "MLP", "NUTS", "SGHMC", "SGLD", "VI", "BNNClassifier",
    "BNNRegressor", "ClassPredictive", "DataWarning", "Diagnosis", "Dropout", "Ensemble",
    "Evidence", "Laplace", "Loo", "Model", "NumericPredictive", "Posterior", "Predictive",
    "SamplingWarning", "Sequential", "Target", "approximate", "available_backends", "compare",
    "from_sklearn", "from_torch", "layers", "likelihoods", "load", "plots", "priors", "resume",
    "sample", "sample_density", "sample_prior", "scores",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """These bring in scikit-learn, pandas or Matplotlib, so they wait until they are asked for."""
    if name in ("plots", "scores"):
        return importlib.import_module(f"saltus.{name}")
    if name in ("BNNClassifier", "BNNRegressor"):
        return getattr(importlib.import_module(f"saltus.estimators.{name[3:].lower()}"), name)
    raise AttributeError(f"module 'saltus' has no attribute {name!r}")
