"""The log density and its gradient, against the float64 reference."""

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

import saltus as sl
from saltus import likelihoods, priors
from saltus.model.network import ACTIVATIONS
from tests import reference
from tests.cases import LIKELIHOODS, PRIORS, targets_for
from tests.conformance.general import CASES

WIDTHS = st.integers(1, 20) | st.sampled_from([31, 32, 33, 64, 65, 100])


def compare(backend, model, rows, inputs, columns, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, inputs)).astype(np.float32).astype(np.float64)
    y, outputs = targets_for(model.likelihood, rows, columns, random)
    weights = random.integers(1, 9, rows) / 4
    target = model.bind(X, y, sample_weight=weights, backend=backend.name)
    floor = target._bound.targets.floors
    truth = reference.Reference(model, X, y, weights, outputs, floor)
    assert target.size == truth.size == len(target.names)

    theta = random.standard_normal(truth.size) / 2
    for name, part in truth.split(theta).items():
        part /= np.sqrt(len(part)) if name in model.groups and name[0] == "w" else 1
    theta = theta.astype(np.float32).astype(np.float64)
    if model.network.activation == "relu":
        # At a kink, rounding decides the slope.
        hidden = reference.layer_sums(model.network, truth.split(theta), X)[:-1]
        assume(all(np.all((np.abs(sums) > 2e-6) | (sums == 0)) for sums in hidden))
        assume(model.network.bias or all(np.all(sums != 0) for sums in hidden))

    (value,), (gradient,) = target.value_and_grad(theta[None])
    assert value == pytest.approx(truth.value(theta), rel=1e-5, abs=1e-4)
    expected = truth.split(truth.gradient(theta))
    for name, part in truth.split(gradient).items():
        error = np.linalg.norm(part - expected[name])
        assert error <= 1e-4 * max(np.linalg.norm(expected[name]), 1), name


@settings(max_examples=120)
@given(
    rows=st.integers(2, 300) | st.sampled_from([63, 64, 65, 513, 1100]),
    inputs=WIDTHS,
    hidden=st.lists(WIDTHS, max_size=4),
    columns=st.integers(1, 9),
    activation=st.sampled_from(ACTIVATIONS),
    bias=st.booleans(),
    prior=st.sampled_from(list(PRIORS)),
    likelihood=st.sampled_from(list(LIKELIHOODS)),
)
# Packed weights and outer products; several segments of rows; a short tile of a wide layer.
@example(700, 130, [150, 70], 4, "tanh", True, "normal-gamma", "categorical")
@example(20_000, 9, [70], 1, "silu", True, "student", "gaussian-gamma")
@example(5, 90, [131], 17, "gelu", False, "ard", "gaussian-cauchy")
def test_generated_shapes(
    backend, rows, inputs, hidden, columns, activation, bias, prior, likelihood
):
    network = sl.MLP(hidden, activation, bias)
    model = sl.Model(network, PRIORS[prior], LIKELIHOODS[likelihood], standardize=False)
    compare(backend, model, rows, inputs, columns)


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_every_prior_with_every_likelihood(backend, prior, likelihood):
    model = sl.Model(sl.MLP((7,)), PRIORS[prior], LIKELIHOODS[likelihood], standardize=False)
    compare(backend, model, rows=70, inputs=3, columns=2)


def test_the_tables_of_cases_cover_the_public_classes():
    hyperpriors = {"GammaPrecision", "HalfCauchy"}
    assert {type(p).__name__ for p in PRIORS.values()} == set(priors.__all__) - hyperpriors
    cases = *LIKELIHOODS.values(), *(likelihood for likelihood, _ in CASES.values())
    assert {type(p).__name__ for p in cases} == set(likelihoods.__all__) - {"Custom"}


@pytest.mark.parametrize("likelihood", [likelihoods.Gaussian(), likelihoods.NegativeBinomial()])
def test_the_slope_of_a_floored_scale(backend, likelihood):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((50, 2)), random.integers(4, size=50)
    target = sl.Model(sl.MLP((3,)), likelihood=likelihood).bind(X, y, backend=backend.name)
    theta = np.tile(random.standard_normal(target.size) / 2, (3, 1))
    theta[:, -1] = -1.5 + np.array([-0.01, 0, 0.01])
    values, gradients = target.value_and_grad(theta)
    assert gradients[1, -1] == pytest.approx((values[2] - values[0]) / 0.02, rel=2e-3)


@pytest.mark.parametrize(
    "likelihood",
    [
        "gaussian-gamma",
        *(
            pytest.param(name, marks=pytest.mark.long)
            for name in ("heteroscedastic", "categorical", "poisson")
        ),
    ],
)
def test_energy_differences_at_a_million_rows(backend, likelihood):
    random = np.random.default_rng(0)
    rows, network = 10**6, sl.MLP((8,))
    model = sl.Model(network, PRIORS["normal-gamma"], LIKELIHOODS[likelihood], standardize=False)
    X = random.standard_normal((rows, 4)).astype(np.float32).astype(np.float64)
    outputs = targets_for(model.likelihood, 9, 1, random)[1]
    truth = reference.Reference(model, X, np.zeros(rows), 1.0, outputs)
    theta = random.standard_normal(truth.size) / 2
    sums = reference.layer_sums(network, truth.split(theta), X)[-1]
    y = reference.simulate(model.likelihood, sums, np.exp(theta[-1]), random).astype(np.float32)
    target = model.bind(X, y, backend=backend.name)
    truth.y, truth.floor = y.astype(np.float64), target._bound.targets.floors

    # Several posterior sds apart.
    thetas = (theta + 3e-3 * random.standard_normal((4, truth.size))).astype(np.float32)
    errors = target.value_and_grad(thetas)[0] - [truth.value(t.astype(np.float64)) for t in thetas]
    assert np.ptp(errors) < 0.01


@pytest.mark.parametrize("likelihood", [likelihoods.Poisson(), likelihoods.NegativeBinomial(0.01)])
def test_large_counts_keep_their_precision(backend, likelihood):
    random = np.random.default_rng(0)
    X = random.standard_normal((2000, 1)).astype(np.float32).astype(np.float64)
    y = random.poisson(np.exp(10 + X[:, 0] / 2))
    model = sl.Model(sl.MLP(()), priors.Normal(10.0), likelihood, standardize=False)
    truth = reference.Reference(model, X, y, 1.0, 1)
    thetas = ([0.5, 10] + 2e-4 * random.standard_normal((4, 2))).astype(np.float32)
    values = model.bind(X, y, backend=backend.name).value_and_grad(thetas)[0]
    assert np.ptp(values - [truth.value(t.astype(np.float64)) for t in thetas]) < 0.02


@pytest.mark.parametrize("likelihood", [likelihoods.Bernoulli(), likelihoods.Categorical()])
def test_logits_of_a_thousand_stay_finite(backend, likelihood):
    model = sl.Model(sl.MLP((), bias=False), priors.Normal(1e6), likelihood, standardize=False)
    target = model.bind([[1.0], [-1.0], [1.0], [-1.0]], [0, 0, 1, 1], backend=backend.name)
    theta = np.array([[0.0, 1000.0][-target.size :]])
    (value, base), (gradient, _) = target.value_and_grad(np.r_[theta, 0 * theta])
    assert value - base == pytest.approx(-2000 + 4 * np.log(2), abs=0.01)
    assert gradient[-1] == pytest.approx(-2)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_is_seen(backend, activation):
    model = sl.Model(sl.MLP((5, 5), activation), priors.Normal(1.0), likelihoods.Categorical())
    target = model.bind(np.eye(3), [0, 1, 2], backend=backend.name)
    theta = np.ones((1, target.size))
    theta[0, 0] = np.nan
    value, gradient = target.value_and_grad(theta)
    assert np.isnan(value[0])
    assert np.isnan(gradient[0, -1])
