"""What each released format stored still loads, predicts as it did, and goes on.

The files were written by the release that brought in their format, and must never be replaced.
"""

import dataclasses
import json
import shutil

import numpy as np
import pytest

import saltus as sl
from saltus import priors
from saltus.io import schema
from saltus.io.directory import Directory
from tests.cases import sample
from tests.estimators.tables import houses
from tests.networks import CASES
from tests.storage import stored
from tests.storage.stored import LENGTH, counts, labelled, numbers

pytestmark = pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")
X, Y, WEIGHTS = numbers()


@pytest.fixture(params=sorted(stored.FOLDER.glob("format-*")), ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def summary(fit, name):
    rows = (
        houses(4, 1)[0] if name.startswith(("regressor", "class", "estim")) else numbers(1)[0][:4]
    )
    p = fit.predictive(rows) if hasattr(fit, "predictive") else fit.predict(rows)
    return p.proba if hasattr(p, "proba") else [p.mean, p.std, *p.interval(0.8)]


def test_each_predicts_as_it_did_and_again_once_saved_anew(folder):
    for name, expected in json.loads((folder / "predictions.json").read_text()).items():
        fit = sl.load(next(folder.glob(f"{name}*")))
        np.testing.assert_allclose(summary(fit, name), expected, rtol=2e-4, atol=2e-5, err_msg=name)
        fit.save(folder / "anew")
        again = summary(sl.load(folder / "anew"), name)
        np.testing.assert_allclose(again, expected, rtol=2e-4, atol=2e-5, err_msg=name)


def test_every_layer_and_a_sequence_estimator_predict_as_they_did():
    folder = stored.FOLDER / "format-2"
    for name, expected in json.loads((folder / "networks.json").read_text()).items():
        fit = sl.load(folder / f"network-{name}.saltus")
        rows = CASES[name.removeprefix("estimator-")].rows(3, seed=1)
        mean = fit.predict(rows) if hasattr(fit, "predictive") else fit.predict(rows).mean
        np.testing.assert_allclose(mean, expected, rtol=2e-4, atol=2e-5, err_msg=name)


def test_the_commands_file_keeps_its_findings(folder):
    fit, expected = (
        sl.load(folder / "command.saltus"),
        json.loads((folder / "command.json").read_text()),
    )
    mean, std = fit.predict(houses(5, seed=1)[0], return_std=True)
    np.testing.assert_allclose([mean, std], [expected["mean"], expected["std"]], rtol=1e-4)
    assert fit.assessment_.target == "price"
    assert fit.posterior_.diagnose().draws == fit.posterior_.chains * fit.posterior_.draws


def test_a_posterior_is_extended_under_the_priors_that_it_began_with(folder, monkeypatch):
    def extended():
        loaded = sl.load(folder / "posterior.saltus").with_data(X, Y, WEIGHTS)
        return loaded.extend(8, progress=False)

    first = extended()
    assert (first.draws, first.model) == (16, stored.MODEL)
    target = stored.MODEL.bind(X, Y, sample_weight=WEIGHTS)
    np.testing.assert_allclose(target.value_and_grad(first.theta)[0], first.stats["lp"], atol=0.01)
    monkeypatch.setattr(priors.Normal, "default_scale", lambda *_: 1e-3)
    np.testing.assert_array_equal(extended().theta, first.theta)


def test_a_laplace_fit_starts_a_sampler(folder):
    laplace = sl.load(folder / "laplace.saltus").with_data(X, Y[:, 0])
    assert np.isfinite([laplace.loo().elpd, laplace.info["log_evidence"]]).all()
    still = sl.HMC(steps=1, step_size=1e-6)
    moved = sample(stored.PLAIN, X, Y[:, 0], still, init=laplace, warmup=0, draws=1)
    np.testing.assert_allclose(moved.predict(X).mean, laplace.predict(X).mean, atol=1e-3)


def test_estimators_refit_from_where_they_were(folder):
    for name, (frame, y) in {"regressor": houses(), "classifier": labelled()}.items():
        fit = sl.load(folder / f"{name}.saltus").set_params(warm_start=True)
        before = fit.score(frame, y)
        assert fit.fit(frame, y).score(frame, y) > before - 0.1 > 0.5


def test_a_run_stopped_in_sampling_keeps_its_draws_and_ends(folder):
    before = sl.load(folder / "in-sampling").theta
    posterior = sl.resume(folder / "in-sampling", X, Y, sample_weight=WEIGHTS, progress=False)
    assert before.shape[1] < posterior.draws == 12
    np.testing.assert_array_equal(posterior.theta[:, : before.shape[1]], before)
    np.testing.assert_array_equal(sl.load(folder / "in-sampling").theta, posterior.theta)
    assert posterior.stats["acceptance_rate"][:, -4:].mean() > 0.5


def test_an_estimators_run_goes_on_through_either_door(folder):
    path = folder / "estimator-in-sampling"
    other, before = shutil.copytree(path, folder / "other"), sl.load(path).draws
    settings = {"effort": 0.02, "hidden_layer_sizes": (4,), "directory": path, "resume": True}
    posterior = sl.BNNRegressor(**settings).fit(*houses()).posterior_
    direct = sl.resume(other, *houses(), progress=False)
    assert direct.draws > before
    np.testing.assert_array_equal(direct.theta, posterior.theta[:, : direct.draws])


@pytest.mark.parametrize(
    ("name", "model", "data"),
    [("in-warmup", stored.LINEAR, counts()), ("in-adam", stored.PLAIN, (X, Y[:, 0]))],
)
def test_a_run_stopped_in_warmup_reaches_the_posterior(folder, name, model, data):
    posterior = sl.resume(folder / name, *data, progress=False)
    assert posterior.draws == LENGTH["draws"] // LENGTH["thin"]
    exact = sample(model, *data).predict(data[0])
    assert np.median(np.abs(posterior.predict(data[0]).mean - exact.mean) / exact.std) < 0.3


def test_a_phase_that_this_release_lacks_restarts_warmup_from_the_chains(tmp_path):
    sample(stored.LINEAR, *counts(), directory=tmp_path, **LENGTH)
    with Directory.open(tmp_path) as directory:
        directory.state.phase, directory.state.kept = "anneal 3", 0
        directory.checksums = [0, 0, 0]
        directory.state.chains.step_size[:] = 1e9
        directory.save(directory.state)
    assert sl.resume(tmp_path, *counts(), progress=False).stats["acceptance_rate"].mean() > 0.5


def test_the_schema_stores_every_field_of_its_classes():
    from saltus.estimators.saving import TAGS
    from saltus.tabular.encoder import TAGS as OF_TABLES

    for kind, names in {**TAGS, **OF_TABLES}.values():
        fields = getattr(kind, "_fields", None) or [f.name for f in dataclasses.fields(kind)]
        assert sorted(names.split()) == sorted(fields), kind
    public = {
        getattr(m, name) for m in (sl.priors, sl.likelihoods, sl.layers) for name in m.__all__
    }
    assert public - {kind for kind, _ in schema.TAGS.values()} == {sl.likelihoods.Custom}
