"""The data and settings behind the stored files. Changing them would orphan those files."""

from pathlib import Path

import numpy as np
import pandas as pd

import saltus as sl
from saltus import likelihoods, priors
from tests.estimators.tables import houses

FOLDER = Path(__file__).parent
MODEL = sl.Model(
    sl.MLP((4, 3), "silu"),
    {"w0": priors.ARD(), "w1": priors.Horseshoe(), "b2": priors.Laplace(2.0)},
    likelihoods.StudentT(5.0),
)
LINEAR = sl.Model(sl.MLP(()), likelihood=likelihoods.NegativeBinomial())
PLAIN = sl.Model(sl.MLP((5,)))
LENGTH = {"chains": 2, "warmup": 40, "draws": 24, "thin": 2}


def numbers(seed=0):
    """A frame, two targets and weights, of which some are zero."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-2, 2, (60, 2)), columns=["u", "v"])
    y = np.c_[np.sin(X.u), X.u * X.v] + 0.2 * random.standard_normal((60, 2))
    return X, y, np.arange(60) % 4


def counts(seed=0):
    X = numbers(seed)[0].to_numpy()
    return X, np.random.default_rng(seed).poisson(np.exp(1 + X[:, 0] / 2))


def labelled(seed=0):
    X, price = houses(120, seed)
    return X, np.where(price > 380, "dear", np.where(price > 260, "fair", "cheap"))
