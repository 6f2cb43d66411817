"""Saved posteriors and estimators."""

import os
import subprocess
import sys

import numpy as np
import pytest

import saltus as sl
from saltus import likelihoods, priors
from tests.api.test_approximations import EVERY, fit_briefly
from tests.cases import LIKELIHOODS, PAIRS, PRIORS, SMALL, sample, sine, targets_for
from tests.estimators.tables import houses, quick


def reloaded(fit, folder):
    fit.save(folder / "model.saltus")
    return sl.load(folder / "model.saltus")


def assert_same(loaded, posterior, X):
    np.testing.assert_array_equal(loaded.predict_draws(X), posterior.predict_draws(X))
    for name in ("weights", "scales", "stats", "info"):
        np.testing.assert_equal(getattr(loaded, name), getattr(posterior, name))
    assert (loaded.model, loaded.method, loaded.rows) == (
        posterior.model,
        posterior.method,
        posterior.rows,
    )
    assert repr(loaded.diagnose()) == repr(posterior.diagnose())
    np.testing.assert_array_equal(loaded.relevance(), posterior.relevance())


@pytest.mark.parametrize("method", [sl.NUTS, *EVERY])
def test_every_method_round_trips(method, tmp_path):
    X, y = sine()
    posterior = (
        sample(SMALL, X, y, sl.NUTS(), warmup=5, draws=5)
        if method is sl.NUTS
        else fit_briefly(SMALL, X, y, method)
    )
    assert_same(reloaded(reloaded(posterior, tmp_path), tmp_path), posterior, X)


@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
def test_every_prior_and_likelihood_round_trips(prior, likelihood, tmp_path):
    X, prior, likelihood = sine(30)[0], PRIORS[prior], LIKELIHOODS[likelihood]
    y = targets_for(likelihood, 30, 2, np.random.default_rng(0))[0]
    posterior = sample(sl.Model(sl.MLP((3,)), {"w0": prior}, likelihood), X, y, warmup=5, draws=5)
    assert_same(reloaded(posterior, tmp_path), posterior, X)


def test_an_estimator_keeps_its_preprocessing_and_settings(tmp_path):
    X, y = houses()
    settings = {
        "method": sl.Laplace(epochs=50),
        "prior": {"w0": priors.Normal(0.5)},
        "warm_start": True,
    }
    fit = quick(sl.BNNClassifier, X, y > 300, class_weight={True: 2, False: 1}, **settings)
    loaded = reloaded(fit, tmp_path)
    assert loaded.get_params() == fit.get_params()
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.predict_proba(X))
    np.testing.assert_array_equal(loaded.class_prior_, fit.class_prior_)
    np.testing.assert_array_equal(
        loaded.fit(X, y > 300).predict_proba(X), fit.fit(X, y > 300).predict_proba(X)
    )
    np.testing.assert_array_equal(
        reloaded(fit.posterior_, tmp_path).predict(X).proba, fit.posterior_.predict(X).proba
    )


def test_a_file_holds_no_rows_and_takes_them_back_for_loo(tmp_path):
    sizes = []
    for rows in (300, 30_000):
        posterior = sample(SMALL, *sine(rows), sl.HMC(steps=2), warmup=5, draws=20)
        loaded = reloaded(posterior, tmp_path)
        sizes.append((tmp_path / "model.saltus").stat().st_size)
    assert sizes[1] < sizes[0] + 1000  # for the words of the verdict
    with pytest.raises(ValueError, match="with_data"):
        loaded.loo()
    with pytest.raises(ValueError, match=r"other data.*it had 30,000 rows"):
        loaded.with_data(*sine(300))
    posterior = sample(SMALL, *sine(), warmup=5, draws=20)
    assert reloaded(posterior, tmp_path).with_data(*sine()).loo().elpd == posterior.loo().elpd


def test_a_model_from_any_backend_predicts_the_same_in_a_new_process(backend, tmp_path):
    posterior = sample(
        sl.Model(sl.MLP((3,)), likelihood=likelihoods.StudentT()),
        *sine(30),
        warmup=3,
        draws=3,
        backend=backend.name,
    )
    posterior.save(tmp_path / "model")
    code = "import sys, saltus; fit = saltus.load(sys.argv[1]);"
    code += "print(fit.predict([0.5]).mean[0], 'pandas' in sys.modules)"
    mean, imported = subprocess.check_output(
        [sys.executable, "-c", code, tmp_path / "model"], text=True
    ).split()
    assert float(mean) == pytest.approx(posterior.predict([0.5]).mean[0], abs=1e-5)
    assert imported == "False"


def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    path, posterior = tmp_path / "model", sample(SMALL, *sine(30), warmup=3, draws=3)
    path.write_text("old")
    path.chmod(0o640)

    def full(_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match="No space"):
            posterior.save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")
    posterior.save(path)
    assert path.stat().st_mode & 0o777 == 0o640
    with pytest.raises(FileNotFoundError, match="no folder"):
        posterior.save(tmp_path / "absent" / "model")
