"""Users' own likelihoods and densities."""

import itertools
import math

import numba
import numpy as np
import pytest
from numba import types
from scipy import stats

import saltus as sl
from saltus import likelihoods, priors
from saltus.backends.backend import instruction_sets
from tests.cases import SMALL, sample, sine

pytestmark = pytest.mark.skipif(not instruction_sets(), reason="needs the cpu backend")


def gaussian(y, f):
    return -2 * (y - f) ** 2 - math.log(0.5 * math.sqrt(2 * math.pi)), 4 * (y - f)


def varying(y, mean, log_sd):
    z = (y - mean) * math.exp(-log_sd)
    return -z * z / 2 - log_sd - math.log(2 * math.pi) / 2, z * math.exp(-log_sd), z * z - 1


def poisson(y, f):
    return y * f - math.exp(f) - math.lgamma(y + 1), y - math.exp(f)


GAUSSIAN = likelihoods.Custom(gaussian, lambda f: stats.norm(f, 0.5))
PAIRS = [
    (GAUSSIAN, likelihoods.Gaussian(0.5)),
    (
        likelihoods.Custom(varying, lambda mean, log_sd: stats.norm(mean, np.exp(log_sd)), 2),
        likelihoods.Heteroscedastic(),
    ),
    (likelihoods.Custom(poisson, lambda f: stats.poisson(np.exp(f))), likelihoods.Poisson()),
]


@pytest.mark.parametrize("instruction_set", instruction_sets())
@pytest.mark.parametrize("pair", PAIRS)
def test_a_custom_likelihood_does_what_the_built_in_one_does(pair, instruction_set, monkeypatch):
    monkeypatch.setenv("SALTUS_INSTRUCTION_SET", instruction_set)
    X, y = sine(70)
    y = np.round(3 * np.abs(y)) if isinstance(pair[1], likelihoods.Poisson) else y
    options = {"warmup": 0, "draws": 5, "sample_weight": np.arange(70) % 3 + 1}
    own, built_in = (
        sample(
            sl.Model(sl.MLP((5,)), priors.Normal(1.0), each, False),
            X,
            y,
            sl.HMC(steps=3, step_size=0.01),
            init=np.linspace(-0.5, 0.5, 16 + 6 * (pair is PAIRS[1])),
            **options,
        )
        for each in pair
    )
    np.testing.assert_allclose(own.theta, built_in.theta, atol=1e-4)
    np.testing.assert_allclose(own.stats["lp"], built_in.stats["lp"], rtol=1e-4)
    results = [
        (p.mean, p.std, *p.interval(), p.log_prob(y)) for p in (own.predict(X), built_in.predict(X))
    ]
    np.testing.assert_allclose(*results, atol=1e-3)
    np.testing.assert_allclose(
        own.functions(3).gradient(X), built_in.functions(3).gradient(X), atol=1e-3
    )
    assert own.predict(X).sample(2).shape == (2, 70)


def test_a_custom_likelihood_samples_and_serves_vi():
    model, (X, y) = sl.Model(sl.MLP((8,)), likelihood=GAUSSIAN), sine()
    for posterior in (
        sl.sample(model, X, y, progress=False),
        sl.approximate(model, X, y, sl.VI(), progress=False),
    ):
        assert np.abs(posterior.predict(X).mean - np.sin(X[:, 0])).mean() < 0.2


def fussy(y, f):
    if f > 3:
        raise OverflowError("the output is too large")
    return -((y - f) ** 2) / 2, y - f


@pytest.mark.parametrize(
    ("log_prob", "options", "error", "message"),
    [
        (
            lambda y, f: (-((y - f) ** 2), y - f),
            {},
            ValueError,
            "derivative in output 0 .*differences give",
        ),
        (lambda y, f: -((y - f) ** 2), {}, TypeError, "1 derivative"),
        (fussy, {}, OverflowError, "too large"),
        (gaussian, {"backend": "numba"}, ValueError, "needs backend='cpu'"),
        (gaussian, {"directory": "run"}, TypeError, "never hold"),
    ],
)
def test_a_faulty_likelihood_reaches_the_caller(
    log_prob, options, error, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    X, y = sine()
    with pytest.raises(error, match=message):
        sample(
            sl.Model(SMALL.network, likelihood=likelihoods.Custom(log_prob, stats.norm)),
            X,
            y + 5,
            **options,
        )
    assert not list(tmp_path.iterdir())


MEAN = np.array([1e6, -3.0, 0.0])
COVARIANCE = np.array([[1.0, 9.0, 0], [9.0, 100.0, 0], [0, 0, 1e-4]])
PRECISION = np.linalg.inv(COVARIANCE)
SIGNATURE = types.float64(types.CPointer(types.float64), types.CPointer(types.float64), types.int64)


def normal(theta):
    gradient = PRECISION @ (MEAN - theta)
    return (theta - MEAN) @ gradient / 2, gradient


@numba.cfunc(SIGNATURE)
def compiled_normal(theta, gradient, size):
    total = 0.0
    for i in range(size):
        gradient[i] = 0
        for j in range(size):
            gradient[i] += PRECISION[i, j] * (MEAN[j] - theta[j])
        total += (theta[i] - MEAN[i]) * gradient[i] / 2
    return total


@pytest.mark.parametrize(
    ("density", "sampler"),
    [(normal, sl.NUTS()), (compiled_normal, sl.MAMS()), (compiled_normal, sl.HMC())],
)
def test_any_density_is_sampled(density, sampler):
    result = sl.sample_density(density, MEAN + 3, sampler, warmup=150, progress=False)
    whitened = (result.theta - MEAN).reshape(-1, 3) @ np.linalg.cholesky(PRECISION)
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.15)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=0.17)
    assert result.r_hat.max() < 1.02
    assert result.stats["lp"][0, 0] == pytest.approx(normal(result.theta[0, 0])[0], abs=1e-4)


def test_one_nan_in_warm_up_does_not_cap_the_step_size():
    def step_size(bad_call):
        calls = itertools.count()

        def log_density(x):
            return (np.nan, x * np.nan) if next(calls) == bad_call else (-x @ x / 2, -x)

        options = {"chains": 1, "draws": 1, "progress": False}
        return sl.sample_density(log_density, np.ones(9), **options).stats["step_size"].item()

    clean = step_size(None)
    assert all(step_size(call) > 0.7 * clean for call in (50, 700, 1500))


def test_a_bounded_density_keeps_to_its_support():
    def exponential(theta):
        return (-theta.sum() if theta.min() > 0 else -np.inf), -np.ones(2)

    theta = sl.sample_density(
        exponential, [1, 1], sl.HMC(steps=4), warmup=200, draws=3000, progress=False
    ).theta
    assert theta.min() > 0
    assert theta.mean() == pytest.approx(1, abs=0.25)
    with pytest.raises(ValueError, match="not finite at init"):
        sl.sample_density(exponential, [1, -1])


def brittle(theta, gradient, size):
    if theta[0] > 1:
        raise ZeroDivisionError("past the edge")
    gradient[0] = -theta[0]
    return -(theta[0] ** 2) / 2


@pytest.mark.parametrize("compiled", [False, True])
def test_an_exception_in_a_density_reaches_the_caller(compiled):
    density = (
        numba.cfunc(SIGNATURE)(brittle)
        if compiled
        else lambda theta: (brittle(theta, [0], 1), -theta)
    )
    with pytest.raises(ZeroDivisionError, match="past the edge"):
        sl.sample_density(density, [0.0], progress=False)
    with pytest.raises(TypeError, match="a number and a gradient"):
        sl.sample_density(lambda theta: 0.0, [0.0])
