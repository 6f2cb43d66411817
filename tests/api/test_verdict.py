"""The verdict looks at the data."""

import re

import numpy as np
import pytest
from scipy import special

import saltus as sl
from saltus import likelihoods as L
from tests.cases import sample

SHORT = {"warmup": 150, "draws": 100}


def rows(seed, count=400):
    random = np.random.default_rng(seed)
    X = random.standard_normal((count, 3))
    return random, X, np.sin(X[:, 0]) + 0.5 * X[:, 1]


def good(seed):
    random, X, f = rows(seed)
    likelihood, y = [
        (L.Gaussian(), random.normal(f, 0.5)),
        (L.Poisson(), random.poisson(np.exp(f - 0.5))),
        (L.Hurdle(L.Gamma()), random.gamma(2, np.exp(f)) * (random.logistic(f) > 0)),
        (L.Categorical(), np.digitize(random.logistic(2 * f), [-1, 1])),
        (L.Mixture(2, warped=True), np.maximum(random.normal(f, 0.5), 0)),
    ][seed % 5]
    return sample(sl.Model(sl.MLP((8,)), likelihood=likelihood), X, y, **SHORT).diagnose()


def test_good_fits_pass():
    verdicts = [good(seed) for seed in range(20)]
    assert sum(bool(verdict.misfits) for verdict in verdicts) <= 1
    assert all(len(verdict.checks) + len(verdict.misfits) >= 4 for verdict in verdicts)


def planted():
    random, X, f = rows(0, 800)
    noise, tight = random.standard_normal(800), sl.priors.Normal(0.07)
    zeros = (random.random(800) < 0.2) * random.gamma(4, 250 * np.exp(f))
    return X, {
        "Total": ({"likelihood": L.StudentT()}, zeros),
        "Calibration: .* claims": ({"likelihood": L.Gaussian(0.2)}, f + 0.5 * noise),
        "Calibration: 100% of rows are inside": ({"likelihood": L.Gaussian(3.0)}, f + 0.5 * noise),
        "Calibration.* claims": (
            {"likelihood": L.Poisson()},
            random.negative_binomial(1, 1 / (1 + np.exp(f + 2))),
        ),
        "Calibration in the .* quarter": ({}, f + 0.2 * np.exp(0.7 * f) * noise),
        "Bias in the": ({"network": sl.MLP(())}, X[:, 0] + 0.3 * X[:, 0] ** 2 + 0.3 * noise),
        "explains nothing": ({}, noise),
        "and a linear model": ({"prior": sl.priors.Normal(0.05)}, X[:, 0] + noise),
        "given the right label": (
            {"prior": tight, "likelihood": L.Bernoulli()},
            random.random(800) < special.expit(5 * f),
        ),
    }


@pytest.mark.parametrize("finding", planted()[1])
def test_a_planted_misfit_fails(finding):
    X, cases = planted()
    settings, y = cases[finding]
    verdict = sample(sl.Model(**{"network": sl.MLP((8,))} | settings), X, y, **SHORT).diagnose()
    assert not verdict.ok
    assert re.search(finding, " ".join(verdict.misfits)), verdict
    assert "cannot be trusted" in verdict.sentences()[0]


def test_it_claims_only_what_it_checked():
    (random, X, f), (_, X_new, f_new) = rows(0), rows(1)
    y, y_new, model = random.normal(f, 0.5), random.normal(f_new, 0.5), sl.Model(sl.MLP((8,)))
    few = sample(model, X[:20], y[:20]).diagnose()
    assert "not checked against data" in few.sentences()[0]
    laplace = sl.approximate(model, X, y, progress=False)
    assert not laplace.diagnose().checks
    assert "400 held-out rows" in laplace.diagnose(X_new, y_new).checks[0]
    assert laplace.diagnose(X_new, y_new).ok
    assert not laplace.diagnose(X_new, y_new + 1).ok
