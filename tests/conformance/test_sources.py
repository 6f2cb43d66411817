"""However the rows are stored, the density and the predictions are the same."""

import numpy as np
import pytest
from scipy import sparse, stats

import saltus as sl
from saltus import likelihoods, priors
from saltus.backends.contract import Draws, Pullback, Readout
from saltus.data.rows import ELEMENTS, Sparse, Strided
from tests import reference
from tests.conformance.harness import Rig

MODEL = sl.Model(sl.MLP((9, 5), "silu"), likelihood=likelihoods.StudentT())


def table(rows=150, inputs=21, seed=0):
    random = np.random.default_rng(seed)
    X = random.integers(100, size=(rows, inputs)) * (random.random((rows, inputs)) < 0.2)
    return X.astype(np.float64), random.standard_normal(rows)


def assert_same_results(rig, expected):
    for mine, theirs in zip(rig.evaluate()[2:5], expected.evaluate()[2:5], strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=2e-4, atol=2e-5 * np.abs(theirs).max())
    np.testing.assert_allclose(rig.outputs(), expected.outputs(), atol=2e-4)


@pytest.mark.parametrize("element", ELEMENTS, ids=str)
@pytest.mark.parametrize("layout", ["rows", "columns", "reversed", "narrow"])
def test_a_memory_map_is_read_in_place(backend, element, layout, tmp_path):
    X, y = table()
    np.save(tmp_path / "X.npy", X.astype(element, order="F" if layout == "columns" else "C"))
    view = {"reversed": np.s_[::-1, ::-2], "narrow": np.s_[:, 2:8]}.get(layout, np.s_[:])
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")[view]
    rig = Rig(backend, MODEL, mapped, y, chains=2, by_rows=True)
    assert isinstance(rig.data.features, Strided)
    assert np.shares_memory(rig.data.features.values, mapped)
    assert_same_results(rig, Rig(backend, MODEL, X[view], y, chains=2))


@pytest.mark.parametrize("hidden", [(), (20,), (3, 4)])
@pytest.mark.parametrize(("bias", "standardize"), [(True, True), (False, True), (True, False)])
@pytest.mark.parametrize("rows", [70, pytest.param(3000, marks=pytest.mark.long)])
def test_sparse_rows_give_what_dense_ones_do(backend, hidden, bias, standardize, rows):
    X, y = table(rows)
    X[:, 0], X[:, 1] = 0, 3
    X[:, 2] += 1.7e9 * (standardize and bias)
    weights = np.arange(rows) % 3
    model = sl.Model(sl.MLP(hidden, bias=bias), standardize=standardize)
    rig, dense = (
        Rig(backend, model, each / 50, y, 2, 0, weights) for each in (sparse.coo_array(X), X)
    )
    assert isinstance(rig.data.features, Sparse)
    assert len(rig.data.features.entries) < X.size / 3
    assert_same_results(rig, dense)


@pytest.mark.parametrize(
    "likelihood",
    [
        likelihoods.Gaussian(priors.HalfCauchy()),
        likelihoods.StudentT(4.0, priors.HalfCauchy()),
        likelihoods.Heteroscedastic(),
    ],
)
def test_known_errors_add_to_the_noise_in_quadrature(backend, likelihood):
    random = np.random.default_rng(0)
    X = random.standard_normal((70, 2))
    y = random.standard_normal((70, 2))
    errors = random.random((70, 2))
    model = sl.Model(sl.MLP((4,)), priors.Normal(1.0), likelihood, standardize=False)
    target = model.bind(X, y, y_error=errors, backend=backend.name)
    truth = reference.Reference(
        model, X, y, 1.0, target._bound.program.outputs, target._bound.targets.floors
    )

    def value(theta):
        parts = truth.split(theta)
        outputs = reference.layer_sums(model.network, parts, X)[-1]
        noise = np.hypot(truth._scale(parts, "noise"), errors)
        rows = reference.row_log_likelihood(likelihood, outputs, y, noise)
        scales = np.exp(theta[target._weights :])
        priors_ = stats.norm.logpdf(theta[: target._weights]).sum()
        return rows.sum() + priors_ + np.sum(stats.halfcauchy.logpdf(scales) + np.log(scales))

    theta = random.standard_normal(target.size) / 2
    log_density, gradient = target.value_and_grad(theta)
    assert log_density == pytest.approx(value(theta), rel=1e-5)
    expected = [
        reference.slope(lambda h, e=e: value(theta + h * e), 0.0) for e in np.eye(len(theta))
    ]
    np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-3)


def reference_sums(rig, weights):
    groups = {
        name: block.of(weights.astype(np.float64))
        for name, block in rig.bound.layout.weights.items()
    }
    return reference.layer_sums(
        rig.bound.specification.network, groups, rig.data.inputs().astype(np.float64)
    )


NETWORKS = [
    sl.MLP(()),
    sl.MLP((7,), "relu"),
    sl.MLP((9, 70, 5), "gelu", bias=False),
    sl.MLP((6, 6)),
]


@pytest.mark.parametrize("network", NETWORKS, ids=str)
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_a_linearised_draw_follows_the_tangent(backend, network, store):
    X, y = table(300)
    rig = Rig(
        backend, sl.Model(network, likelihood=likelihoods.Heteroscedastic()), store(X), y, chains=3
    )
    center, *weights = rig.chains.weights / 2
    out = np.empty((2, 300, 2), np.float32)
    rig.engine.forward(
        rig.data, Draws(np.array(weights), np.ones((2, 1)), center), Readout.OUTPUTS, out
    )
    direction = np.array(weights, np.float64) - center
    tangent = reference.slope(lambda h: reference_sums(rig, center + h * direction)[-1], 0.0, 1e-8)
    np.testing.assert_allclose(out, reference_sums(rig, center)[-1] + tangent, atol=2e-4)


@pytest.mark.parametrize("network", NETWORKS, ids=str)
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_pullback_gives_gradients_values_and_deltas(backend, network, store):
    X, y = table(300)
    rig = Rig(
        backend, sl.Model(network, likelihood=likelihoods.Heteroscedastic()), store(X), y, chains=2
    )
    random, weights = np.random.default_rng(1), rig.chains.weights / 2
    cotangents = random.standard_normal((2, 300, 2), dtype=np.float32)
    values, deltas = np.empty((2, 2, 300, rig.program.hidden_units), np.float32)
    gradient = np.empty_like(weights)
    rig.engine.pullback(rig.data, Pullback(weights, cotangents, gradient))
    rig.engine.pullback(rig.data, Pullback(weights, cotangents, None, values, deltas))

    direction = random.standard_normal(weights.shape)
    along = reference.slope(lambda h: reference_sums(rig, weights + h * direction)[-1], 0.0, 1e-8)
    np.testing.assert_allclose(
        (gradient * direction).sum(1), (along * cotangents).sum((1, 2)), rtol=2e-3
    )
    if network.hidden:
        sums = np.concatenate(reference_sums(rig, weights)[:-1], axis=-1)
        np.testing.assert_allclose(
            values, reference.ACTIVATIONS[network.activation](sums), atol=1e-4
        )
        first = rig.data.inputs().T @ deltas[..., : network.hidden[0]]
        np.testing.assert_allclose(rig.bound.layout.weights["w0"].of(gradient), first, atol=5e-3)
