"""Data as users really bring it, and the errors for data that is wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import saltus as sl
from saltus import likelihoods, priors
from tests.cases import SMALL, sample, sine

X, Y = sine(40)
WIDE = np.c_[X, X**2, np.cos(X)]
SHORT = {"chains": 2, "warmup": 10, "draws": 8}
CLASSIFIER = sl.Model(sl.MLP((4,)), likelihood=likelihoods.Categorical())


def changed(values, index, value):
    values = np.array(values, dtype=object if isinstance(value, str | None) else float)
    values[index] = value
    return values


@pytest.mark.parametrize("y", [Y[:, None], Y.tolist(), pd.Series(Y), pd.DataFrame({"y": Y})])
def test_every_form_of_y_gives_the_same_draws(y):
    posterior = sample(SMALL, X, y, **SHORT)
    np.testing.assert_array_equal(posterior.theta, sample(SMALL, X, Y, **SHORT).theta)
    assert posterior.predict(X).mean.shape == posterior.predict(X).log_prob(y).shape == (40,)


def read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        read_only,
        lambda X: X.astype(">f8"),
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X.astype(object),
    ],
)
def test_every_form_of_x_gives_the_same_draws(form):
    expected = sample(SMALL, WIDE, Y, **SHORT).theta
    np.testing.assert_array_equal(sample(SMALL, form(WIDE), Y, **SHORT).theta, expected)


def test_one_axis_is_one_input():
    posterior = sample(SMALL, X[:, 0], Y, **SHORT)
    np.testing.assert_array_equal(posterior.predict(X[:, 0]).mean, posterior.predict(X).mean)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(WIDE, columns=["a", "b", "c"])
    posterior = sample(SMALL, frame, Y, **SHORT)
    shuffled = frame[["c", "a", "b"]].assign(note="text")
    np.testing.assert_array_equal(posterior.predict(shuffled).mean, posterior.predict(frame).mean)
    with pytest.raises(ValueError, match=r"lacks the column.*'b'"):
        posterior.predict(frame[["a", "c"]])


def test_a_prediction_keeps_the_rows_that_it_was_given():
    posterior, rows = sample(SMALL, X, Y, **SHORT), X.copy()
    predictive = posterior.predict(rows)
    rows[:] = 0
    np.testing.assert_array_equal(predictive.mean, posterior.predict(X).mean)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": Y[None]}, r"y has shape \(1, 40\), but X has shape \(40, 3\)"),
        ({"y": Y[:-1]}, r"y has shape \(39,\), but X has shape \(40, 3\)"),
        ({"y": changed(Y, 5, np.inf)}, "y has inf at row 5 "),
        ({"y": changed(Y, 5, "tall")}, "y has 'tall' at row 5 .*Categorical"),
        ({"X": changed(WIDE, (7, 2), np.nan)}, "X has NaN at row 7, column 2 "),
        ({"X": changed(WIDE, (7, 2), None)}, "X has NaN at row 7, column 2 "),
        ({"X": changed(WIDE, (3, 1), "n/a")}, "X has 'n/a' at row 3, column 1 "),
        ({"X": np.ma.masked_equal(WIDE, WIDE[4, 0])}, "row 4, column 0 .* masked"),
        ({"X": WIDE[:0], "y": Y[:0]}, "X has no rows"),
        ({"X": WIDE[:, :0]}, "X has no columns"),
        ({"X": WIDE[..., None]}, r"X must have shape \(rows, inputs\)"),
        ({"X": [[1, 2], [3]], "y": [1, 2]}, "X must have rows of one length"),
        ({"X": WIDE + 1j}, "X must hold real numbers"),
        ({"y": sparse.csr_array(WIDE)}, "y is sparse"),
        ({"sample_weight": changed(np.ones(40), 9, -1)}, "sample_weight has -1.0 at row 9 "),
        ({"sample_weight": np.ones(4)}, r"sample_weight has shape \(4,\)"),
        ({"model": sl.MLP()}, "model must be something like sl.Model"),
        (
            {"model": sl.Model(standardize=False), "X": WIDE * 1e30},
            "X has .* row 0, column 0 .*float32",
        ),
        ({"model": sl.Model(likelihood=likelihoods.Poisson())}, "y has .* row 0 .*whole number"),
        ({"model": CLASSIFIER}, "does not hold labels"),
        ({"model": CLASSIFIER, "y": ["a"] * 40}, "at least 2 classes"),
        ({"model": CLASSIFIER, "y": changed(["a", "b"] * 20, 3, None)}, "y has None at row 3 "),
        ({"model": CLASSIFIER, "y": ["a", "b", np.nan, "a"] * 10}, "y has NaN at row 2 "),
        (
            {"model": sl.Model(likelihood=likelihoods.Bernoulli()), "y": np.arange(40) % 3},
            "exactly 2",
        ),
        ({"sampler": "nuts"}, "sampler must be something like"),
        ({"backend": "gpu"}, "backend must be one of .*cpu"),
        ({"chains": 0}, "chains must be from 1"),
        ({"draws": 2.5}, "draws must be a whole number"),
        ({"warmup": -1}, "warmup must be from 0"),
        ({"thin": 501}, "thin must be from 1 to 500"),
        ({"threads": 0}, "threads must be from 1"),
        ({"seed": -1}, "seed must be from 0"),
        ({"init": np.zeros(3)}, r"init has shape \(3,\)"),
        ({"init": np.full(41, np.nan)}, "init has NaN"),
        ({"init": {"w0": 0}}, "init has the groups"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sl.sample(**{"model": SMALL, "X": WIDE, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: sl.MLP((5, 0)), "hidden must be from 1"),
        (lambda: sl.MLP(activation="swish"), "activation must be one of tanh, relu"),
        (lambda: priors.Normal(0.0), "scale must be positive"),
        (lambda: priors.Laplace(np.nan), "scale must be positive"),
        (lambda: priors.StudentT(-1, 1.0), "df must be positive"),
        (lambda: priors.GammaPrecision(1, 0), "rate must be positive"),
        (lambda: priors.ARD(priors.Normal(), local=1.0), "local must be"),
        (lambda: likelihoods.Gaussian(-1), "scale must be positive"),
        (lambda: sl.Model(prior={"w7": priors.Normal()}), "w0, b0, w1, b1, but is 'w7'"),
        (lambda: sl.Model(prior={"b0": priors.ARD()}), "biases have no inputs"),
        (lambda: sl.Model(prior=priors.HalfCauchy()), "prior must be something like"),
        (lambda: sl.Model(likelihood=likelihoods.Gaussian), "likelihood must be something like"),
        (lambda: sl.HMC(steps=0), "steps must be from 1"),
        (lambda: sl.MAMS(step_size=-1), "step_size must be positive"),
        (lambda: sl.NUTS(target_accept=1), "target_accept must lie"),
    ],
)
def test_a_bad_description_is_named(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


@pytest.mark.parametrize(
    "arguments",
    [
        {"draws": 2 * 10**9},
        {"chains": 10**9},
        {"model": sl.Model(sl.MLP((10**6, 10**6)))},
        {"model": sl.Model(sl.MLP((40_000, 40_000)), priors.Horseshoe())},
    ],
)
def test_a_run_too_large_for_memory_is_refused_before_it_starts(arguments, monkeypatch):
    monkeypatch.setattr("saltus.api.fitting.guess", None)
    with pytest.raises(MemoryError, match=r"GiB|limit"):
        sl.sample(**{"model": SMALL, "X": WIDE, "y": Y} | arguments)


def test_bad_rows_to_predict_at_are_named():
    posterior = sample(SMALL, WIDE, Y, **SHORT)
    with pytest.raises(ValueError, match=r"X has shape \(3,\), but the model needs \(rows, 3\)"):
        posterior.predict(WIDE[0])
    with pytest.raises(ValueError, match="X has NaN at row 1, column 0"):
        posterior.predict(changed(WIDE, (1, 0), np.nan))
    with pytest.raises(ValueError, match=r"y has shape \(40, 2\)"):
        posterior.predict(WIDE).log_prob(np.c_[Y, Y])
    with pytest.raises(ValueError, match="draws must be from 1 to 16"):
        posterior.predict(WIDE, draws=17)


@pytest.mark.parametrize(
    "labels", [[-1, 1], [3, 7, 42], ["cat", "dog", "emu"], [False, True], [0.5, 1.5]]
)
@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, pd.Categorical])
def test_labels_round_trip(labels, wrap):
    codes = np.arange(60) % len(labels)
    x, y = codes + np.linspace(0, 0.1, 60), wrap([labels[code] for code in codes])
    binary = [likelihoods.Bernoulli()] * (len(labels) == 2)
    for likelihood in [likelihoods.Categorical(), *binary]:
        posterior = sample(sl.Model(sl.MLP((4,)), likelihood=likelihood), x, y, warmup=40, draws=20)
        predictive = posterior.predict(x)
        assert posterior.classes.tolist() == labels
        assert predictive.label.tolist() == list(y)
        expected = np.log(predictive.proba[np.arange(60), codes])
        np.testing.assert_allclose(predictive.log_prob(y), expected, atol=1e-5)


def test_a_class_with_one_row_is_kept_and_an_unknown_one_is_refused():
    y = ["rare"] + ["a", "b", "c"] * 13
    predictive = sample(CLASSIFIER, WIDE, y, **SHORT).predict(WIDE)
    assert predictive.classes.tolist() == ["a", "b", "c", "rare"]
    assert np.isfinite(predictive.log_prob(y)).all()
    with pytest.raises(ValueError, match=r"y has 'd' at row 39 .* classes"):
        predictive.log_prob([*y[:-1], "d"])


@pytest.mark.parametrize(
    "likelihood",
    [
        likelihoods.Gaussian(),
        likelihoods.Heteroscedastic(),
        likelihoods.Categorical(),
        likelihoods.NegativeBinomial(),
    ],
)
def test_weight_two_repeats_a_row_and_weight_zero_drops_it(backend, likelihood):
    model, y = sl.Model(sl.MLP((5,)), likelihood=likelihood), np.round(Y + 2)
    weights = np.arange(40) % 3
    inputs = np.where(weights[:, None] == 0, 1e20, WIDE)
    weighted = model.bind(inputs, y, sample_weight=weights, backend=backend.name)
    repeated = model.bind(WIDE.repeat(weights, 0), y.repeat(weights), backend=backend.name)
    theta = np.random.default_rng(0).standard_normal((2, repeated.size)) / 2
    for ours, theirs in zip(
        weighted.value_and_grad(theta), repeated.value_and_grad(theta), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


def test_an_arrow_table_and_polars_weights_are_what_their_arrays_are():
    import polars
    import pyarrow

    random = np.random.default_rng(0)
    X, y, weights = random.normal(size=(30, 2)), random.normal(size=30), random.random(30)
    options = {"warmup": 5, "draws": 5}
    plain = sample(SMALL, X, y, sample_weight=weights, **options)
    table = pyarrow.table({"a": X[:, 0], "b": X[:, 1], "y": y})
    inputs, weights = table.select(["a", "b"]), polars.Series(weights)
    arrow = sample(SMALL, inputs, table["y"], sample_weight=weights, **options)
    assert arrow.columns == ("a", "b")
    np.testing.assert_array_equal(
        arrow.predict(table.select(["y", "b", "a"])).mean, plain.predict(X).mean
    )


def test_a_horseshoe_that_cannot_fit_is_refused_before_it_takes_memory():
    import tracemalloc

    model = sl.Model(sl.MLP((20_000, 20_000)), sl.priors.Horseshoe())
    tracemalloc.start()
    with pytest.raises(MemoryError):
        sample(model, np.zeros((10, 2)), np.zeros(10), draws=10**5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
