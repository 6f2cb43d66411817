"""The estimators as scikit-learn expects them."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import saltus as sl
from saltus import likelihoods, priors
from saltus.estimators.defaults import METHODS
from tests.cases import sine
from tests.estimators.tables import houses, quick

pytestmark = pytest.mark.filterwarnings("ignore::saltus.SamplingWarning")
_RANDOM = "weighted and repeated rows give different draws"


@parametrize_with_checks(
    [sl.BNNRegressor(effort=0.02), sl.BNNClassifier(effort=0.02)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": _RANDOM for kind in ("dense", "sparse")
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_pipelines_searches_clones_and_pickles():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(PolynomialFeatures(), sl.BNNClassifier(effort=0.03, method=sl.HMC()))
    assert cross_val_score(pipeline, X, y, cv=3).mean() > 0.9
    search = GridSearchCV(pipeline, {"bnnclassifier__method": ["map", "laplace"]}, cv=2).fit(X, y)
    for copy in (pickle.loads(pickle.dumps(search)), clone(search).fit(X, y)):
        np.testing.assert_array_equal(copy.predict_proba(X), search.predict_proba(X))


@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs_and_is_named(method):
    X, y = houses()
    fit = quick(sl.BNNRegressor, X, y, method=method, effort=0.1)
    assert fit.method_.lower() == method
    assert fit.score(*houses(seed=1)) > 0.7


def test_auto_is_exact_until_the_table_is_too_large():
    random = np.random.default_rng(0)
    X = random.standard_normal((20_000, 4))
    assert quick(sl.BNNRegressor, X[:2000], X[:2000, 0], effort=0.2).method_ == "MAMS"
    assert quick(sl.BNNRegressor, X, X[:, 0], effort=0.01).method_ == "SGHMC"


SETTINGS = {
    "effort": 0.06, "hidden_layer_sizes": (5,), "activation": "relu", "prior": priors.Normal(1.0),
    "random_state": 1, "backend": "numba",
}  # fmt: skip


@pytest.mark.parametrize(
    ("estimator", "name", "value"),
    [
        *((sl.BNNRegressor, *setting) for setting in SETTINGS.items()),
        (sl.BNNRegressor, "likelihood", likelihoods.Gaussian()),
        (sl.BNNClassifier, "class_weight", "balanced"),
        (sl.BNNClassifier, "class_proportions", "balanced"),
    ],
)
def test_every_setting_changes_the_result_and_a_bad_one_is_refused(estimator, name, value):
    X, y = sine(40)
    y = y > 0.5 if estimator is sl.BNNClassifier else y
    plain, changed = (
        quick(estimator, X, y, **each).posterior_.theta for each in ({}, {name: value})
    )
    assert not np.array_equal(plain, changed)
    with pytest.raises((TypeError, ValueError), match=name.split("_")[0] + "|seed"):
        quick(estimator, X, y, **{name: "nonsense"})


def test_threads_change_no_result():
    one, two = (quick(sl.BNNRegressor, *houses(), n_jobs=n) for n in (1, -1))
    np.testing.assert_array_equal(one.posterior_.theta, two.posterior_.theta)


def test_a_warm_start_keeps_the_scaling_and_takes_less_work():
    X, y = houses(300)
    fit = quick(sl.BNNRegressor, X[:150], y[:150], warm_start=True, effort=0.2)
    encoder, first = fit.encoder_, fit.posterior_
    cold = quick(sl.BNNRegressor, X, y, effort=0.2)
    fit.fit(X, y)
    assert fit.encoder_ is encoder
    assert (
        fit.posterior_._fit.lowered.targets.scaling.center
        == first._fit.lowered.targets.scaling.center
    )
    assert fit.posterior_.stats["n_steps"].sum() < 0.6 * cold.posterior_.stats["n_steps"].sum()
    X_new, y_new = houses(seed=1)
    warm_score, cold_score = (each.predictive(X_new).log_prob(y_new).mean() for each in (fit, cold))
    assert warm_score > cold_score - 0.1

    classifier = quick(sl.BNNClassifier, X[:50], X.town[:50], warm_start=True)
    with pytest.raises(ValueError, match="first fit's classes"):
        classifier.fit(X, X.garden)
    assert classifier.classes_.tolist() == ["Hills", "Old Town", "harbour"]
