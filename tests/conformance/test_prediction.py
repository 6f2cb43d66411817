"""``forward`` and ``summarize``, through the public API and against the float64 reference."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import saltus as sl
from saltus import likelihoods
from saltus.model.likelihoods.base import LABELS
from saltus.model.likelihoods.counts import COUNTS
from saltus.model.network import ACTIVATIONS
from tests import reference
from tests.cases import LIKELIHOODS, PRIORS, sample, sine, targets_for

ROWS, DRAWS = 150, 40


def prior_draws(backend, likelihood, columns, network=None):
    """Widely different draws, the rows, and each draw's outputs from its weights in data units."""
    random = np.random.default_rng(0)
    X = 5 + 3 * random.standard_normal((ROWS, 4))
    y, _ = targets_for(likelihood, ROWS, columns, random)
    y = 10 + 4 * y if likelihood.location_scale else y
    model = sl.Model(network or sl.MLP((9, 5)), PRIORS["normal-fixed"], likelihood)
    posterior = sl.sample_prior(model, X, y, draws=DRAWS, backend=backend.name)
    weights = {name: values[0].astype(np.float64) for name, values in posterior.weights.items()}
    outputs = reference.layer_sums(model.network, weights, X)[-1]
    noise = posterior.scales.get(likelihood.scale_name, np.zeros((1, DRAWS)))[0].reshape(DRAWS, -1)
    return posterior, X, y.reshape(ROWS, -1), outputs, noise


def components(likelihood, outputs, noise):
    noise = noise[:, None]
    if isinstance(likelihood, likelihoods.Heteroscedastic):
        mean, log_sd = np.split(outputs, 2, axis=-1)
        scale = np.exp(log_sd)
        return stats.t(likelihood.df, mean, scale) if likelihood.df else stats.norm(mean, scale)
    if isinstance(likelihood, likelihoods.StudentT):
        return stats.t(likelihood.df, outputs, noise)
    if isinstance(likelihood, likelihoods.Poisson):
        return stats.poisson(np.exp(outputs))
    if isinstance(likelihood, likelihoods.NegativeBinomial):
        return stats.nbinom(noise**-2, 1 / (1 + np.exp(outputs) * noise**2))
    return stats.norm(outputs, noise)


def close(actual, expected, tolerance=2e-4):
    assert actual.dtype == np.float64
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("hidden", [(), (7,), (130, 90)])
def test_each_draws_function(backend, hidden, activation, bias):
    network = sl.MLP(hidden, activation, bias)
    posterior, X, _, outputs, _ = prior_draws(backend, likelihoods.Gaussian(), 3, network)
    np.testing.assert_allclose(posterior.predict_draws(X)[0], outputs, atol=2e-5 * outputs.std())


def test_raw_outputs(backend):
    posterior, X, _, outputs, _ = prior_draws(backend, likelihoods.Categorical(), 4)
    record = posterior._fit
    close(record.predictor(record.lowered.new_rows(X)).outputs(), outputs)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_log_prob_is_the_mixtures(backend, name, columns):
    posterior, X, y, outputs, noise = prior_draws(backend, LIKELIHOODS[name], columns)
    terms = [
        reference.row_log_likelihood(LIKELIHOODS[name], draw, y, scale)
        for draw, scale in zip(outputs, noise, strict=True)
    ]
    close(posterior.predict(X).log_prob(y), special.logsumexp(terms, axis=0) - np.log(DRAWS))


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("name", [k for k, v in LIKELIHOODS.items() if v.support is not LABELS])
def test_moments_and_quantiles_are_the_mixtures(backend, name, columns):
    likelihood = LIKELIHOODS[name]
    posterior, X, _, outputs, noise = prior_draws(backend, likelihood, columns)
    predictive, predictor = posterior.predict(X), components(likelihood, outputs, noise)
    close(predictive.mean, predictor.mean().mean(0).squeeze())
    close(predictive.epistemic_std, predictor.mean().std(0).squeeze())
    close(predictive.aleatoric_std, np.sqrt(predictor.var().mean(0)).squeeze())
    close(predictive.std, np.hypot(predictive.epistemic_std, predictive.aleatoric_std))

    levels = [1e-4, 0.051, 0.503, 0.91, 1 - 1e-4]
    for level, quantile in zip(levels, predictive.quantile(levels), strict=True):
        quantile = quantile.reshape(ROWS, columns)
        below = predictor.cdf(quantile).mean(0)
        if likelihood.support is COUNTS:
            assert np.all(below >= level - 1e-6)
            assert np.all(predictor.cdf(quantile - 1).mean(0) < level + 1e-6)
        else:
            np.testing.assert_allclose(below, level, atol=2e-3 * min(level, 1 - level))


@pytest.mark.parametrize(
    ("name", "columns"), [("categorical", 4), ("bernoulli", 1), ("bernoulli", 3)]
)
def test_class_summaries(backend, name, columns):
    posterior, X, _, outputs, _ = prior_draws(backend, LIKELIHOODS[name], columns)
    logits = outputs if name == "categorical" else np.stack([0 * outputs, outputs], -1).squeeze()
    proba, predictive = special.softmax(logits, axis=-1), posterior.predict(X)
    close(posterior.predict_draws(X)[0], proba)
    close(predictive.proba, proba.mean(0))
    np.testing.assert_array_equal(predictive.label, proba.mean(0).argmax(-1))
    entropy = stats.entropy(proba.mean(0), axis=-1)
    close(predictive.entropy, entropy)
    close(predictive.mutual_information, entropy - stats.entropy(proba, axis=-1).mean(0))
    close(np.array(predictive.proba_interval(0.8)), np.quantile(proba, [0.1, 0.9], axis=0))


@pytest.mark.parametrize("network", [sl.MLP((9, 5)), sl.MLP((131, 17, 3), "relu", False)])
def test_a_draw_is_one_function(backend, network):
    posterior, X, *_ = prior_draws(backend, likelihoods.Gaussian(), 1, network)
    together = posterior.predict_draws(np.tile(X, (5, 1)))
    # BLAS, behind Numba, may round differently at another batch size.
    tolerance = 1e-5 * together.std() if backend.name == "numba" else 0
    for row in (0, 77, 149):
        alone = posterior.predict_draws(X[row : row + 1])[..., 0]
        np.testing.assert_allclose(alone, together[..., row + 2 * ROWS], atol=tolerance, rtol=0)
    np.testing.assert_array_equal(posterior.predict_draws(np.tile(X, (5, 1))), together)


def test_summaries_do_not_depend_on_threads(backend):
    posterior, X, y, *_ = prior_draws(backend, likelihoods.Gaussian(), 1, sl.MLP((40, 40)))
    X, y, results = np.tile(X, (9, 1)), np.tile(y, (9, 1)), []
    for threads in (1, 3):
        record = replace(posterior._fit, backend=replace(backend, threads=threads))
        predictive = sl.Posterior(record).predict(X)
        results.append(
            [predictive.mean, predictive.std, predictive.log_prob(y), *predictive.interval()]
        )
    np.testing.assert_array_equal(*results)


def test_quantiles_of_components_that_nearly_agree(backend):
    """The search then stops after one step."""
    X, y = sine(ROWS)
    for likelihood in (likelihoods.Gaussian(), *map(likelihoods.StudentT, (1.5, 2.2, 5, 8, 1e6))):
        model = sl.Model(sl.MLP(()), likelihood=likelihood)
        fit = sample(model, X, y, chains=1, warmup=20, draws=DRAWS, backend=backend.name)
        noise = fit.scales["noise"][0][:, None]
        predictor = components(likelihood, fit.predict_draws(X)[0][..., None], noise)
        for level in (1e-3, 0.05, 0.4):
            below = predictor.cdf(fit.predict(X).quantile(level)[:, None]).mean(0)
            np.testing.assert_allclose(below, level, rtol=1e-4)


@pytest.mark.parametrize("likelihood", [likelihoods.Poisson(), likelihoods.NegativeBinomial()])
def test_quantiles_of_counts_from_none_to_many_thousands(likelihood):
    X = np.linspace(-4, 9, ROWS)
    y = np.random.default_rng(0).poisson(np.exp(X))
    fit = sample(sl.Model(sl.MLP(()), likelihood=likelihood), X, y, chains=1, draws=DRAWS)
    noise = fit.scales.get("dispersion", np.zeros((1, DRAWS)))[0][:, None]
    predictor = components(likelihood, np.log(fit.predict_draws(X)[0][..., None]), noise)
    for level, end in zip((0.05, 0.95), fit.predict(X).interval(0.9), strict=True):
        assert np.all(predictor.cdf(end[:, None]).mean(0) >= level - 1e-5)
        assert np.all(predictor.cdf(end[:, None] - 1).mean(0) < level + 1e-5)
