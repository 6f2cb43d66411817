"""Every layer, on every backend that has it, against the float64 reference."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse

import saltus as sl
from saltus import layers, priors
from saltus.approximations.curvature import covered
from saltus.backends.backend import Backend
from saltus.backends.contract import Batching, Draws, Pullback, Readout
from saltus.lowering.dense import droppable
from saltus.model.layers import ShapeError
from tests import reference_layers
from tests.cases import LIKELIHOODS, PRIORS
from tests.conformance import geweke
from tests.conformance.harness import Rig
from tests.conftest import BACKENDS
from tests.networks import CASES, TINY, Case

on_the_host = pytest.mark.parametrize(
    "backend", [name for name, each in BACKENDS.items() if each.name != "cuda"], indirect=True
)


def rig_of(backend, case, rows, by_rows=False, X=None, chains=1):
    X = case.rows(rows) if X is None else X
    model = sl.Model(case.network, priors.Normal(1.0), sl.likelihoods.Gaussian(1.0), False)
    y = np.random.default_rng(1).standard_normal((rows, 2))
    return Rig(backend, model, X, y, chains, by_rows=by_rows), X, y


def reference(rig, weights, X):
    groups = {name: block.of(weights) for name, block in rig.bound.layout.weights.items()}
    return reference_layers.outputs(rig.bound.specification.network, groups, X)


def check(backend, case, rows, by_rows=False):
    """The outputs, and each group's gradient along a random direction."""
    rig, X, y = rig_of(backend, case, rows, by_rows)
    weights, random = rig.chains.weights[0].astype(np.float64), np.random.default_rng(2)
    expected = reference(rig, weights, X)
    assert rig.outputs()[0] == pytest.approx(expected, abs=1e-4 * max(np.abs(expected).max(), 1))
    gradient = rig.evaluate().weight_gradient[0] + weights
    for name, block in rig.bound.layout.weights.items():
        step = np.zeros(len(weights))
        block.of(step)[...] = random.standard_normal(block.shape)
        above, below = (
            -np.sum((y - reference(rig, weights + h * step, X)) ** 2) / 2 for h in (1e-7, -1e-7)
        )
        scale = np.abs(gradient) @ np.abs(step) + 1e-2 * np.abs(gradient).max() + 1
        assert gradient @ step == pytest.approx((above - below) / 2e-7, abs=3e-4 * scale), name


def test_the_cases_hold_every_layer():
    kinds = {
        type(each).__name__
        for case in CASES.values()
        for top in case.network.layers
        for each in top.walk()
    }
    assert kinds == set(layers.__all__)


@on_the_host
@pytest.mark.parametrize(("rows", "by_rows"), [(1, False), (37, True), (150, False)])
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients(backend, name, rows, by_rows):
    check(backend, CASES[name], rows, by_rows)


@st.composite
def generated(draw):
    def size(most, axes=0):
        one = st.integers(1, most)
        return one | st.tuples(one, one) if axes == 2 else one

    axes, activation = draw(size(2)), st.sampled_from([None, "tanh", "relu", "silu"])
    convolution, channels = (layers.Conv1D, layers.Conv2D)[axes - 1], draw(st.integers(3, 13))
    padding = st.sampled_from(["valid", "same", 1, 3])
    same = st.just(channels)
    keeps_shape = (
        st.builds(convolution, same, size(4, axes), activation, padding=st.just("same"))
        | st.builds(layers.Dense, same, activation)
        | st.just(layers.LayerNorm())
    )
    if axes == 1:
        keeps_shape |= st.builds(
            draw(st.sampled_from([layers.LSTM, layers.GRU])), same, st.just(True)
        )
    sliding = st.builds(convolution, same, size(5, axes), activation, size(4, axes), padding)
    pools = st.builds(layers.AveragePool, size(3, axes)) | st.builds(layers.MaxPool, size(3, axes))
    blocks = st.builds(layers.Residual, st.lists(keeps_shape, min_size=1, max_size=2))
    body = draw(st.lists(keeps_shape | sliding | pools | blocks, max_size=3))
    shape = (*(draw(size(70 if axes == 1 else 12)) for _ in range(axes)), draw(size(7)))
    shortest = draw(st.integers(0, shape[0] - 1)) if axes == 1 else 0
    ends = [layers.GlobalAveragePool(), *[layers.GRU(2), layers.LSTM(3)] * (axes == 1)]
    end = draw(st.sampled_from(ends + [layers.Flatten()] * (not shortest)))
    return Case(sl.Sequential([draw(sliding), *body, end]), shape, shortest)


@on_the_host
@settings(max_examples=120)
@given(generated(), st.sampled_from([3, 20, 70]))
def test_generated_shapes(backend, case, rows):
    try:
        check(backend, case, 3 if case.shortest else rows)
    except ShapeError:
        assume(False)


@on_the_host
@pytest.mark.parametrize(
    ("size", "stride", "padding", "shape"),
    [
        (3, 1, "valid", (9, 13)),
        (3, 1, "same", (8, 8)),
        ((5, 3), (2, 1), (1, 5), (17, 3)),
        ((4, 3), 1, "same", (35, 9)),
    ],
)
def test_wide_layers_with_three_taps(backend, size, stride, padding, shape):
    """The cpu backend takes these by Winograd's method, first and later in a network."""
    wide = layers.Conv2D(19, size, "silu", stride, padding)
    for before in ([], [layers.Dense(17, "tanh")]):
        network = sl.Sequential([*before, wide, layers.GlobalAveragePool()])
        check(backend, Case(network, (*shape, 17)), 70)


@on_the_host
@pytest.mark.parametrize("name", ["flat", "skip"])
def test_sparse_rows_give_what_dense_ones_do(backend, name):
    X = CASES[name].rows(90) * (CASES[name].rows(90, 1) > 0.5)
    model, y = sl.Model(CASES[name].network), X.sum(axis=1)
    dense, compressed = (
        Rig(backend, model, each, y).evaluate() for each in (X, sparse.csr_array(X))
    )
    assert compressed.weight_gradient == pytest.approx(dense.weight_gradient, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_threads_change_no_bit(name):
    one, three = (
        rig_of(Backend("cpu", threads), CASES[name], 2300)[0].evaluate() for threads in (1, 3)
    )
    assert np.array_equal(one.weight_gradient, three.weight_gradient)


@on_the_host
@pytest.mark.parametrize("name", CASES)
def test_a_linearised_network_follows_its_dense_layers(backend, name):
    rig, X, _ = rig_of(backend, CASES[name], 70)
    center = rig.chains.weights[0]
    step = np.random.default_rng(3).standard_normal(len(center)) * covered(rig.bound)
    out = np.empty((1, 70, 2), np.float32)
    draws = Draws((center + step).astype(np.float32)[None], np.ones((1, 2)), center)
    rig.engine.forward(rig.data, draws, Readout.OUTPUTS, out)
    here, there = (reference(rig, center + h * step, X) for h in (0, 1e-7))
    assert out[0] == pytest.approx(here + (there - here) / 1e-7, rel=1e-3, abs=2e-3)


@pytest.mark.parametrize("name", CASES)
def test_the_twin_drops_the_same_units_and_reports_the_same_ones(name):
    results = []
    for backend in (Backend("cpu", 1), BACKENDS["numba"]):
        rig = rig_of(backend, CASES[name], 100, by_rows=True)[0]
        units = np.empty((2, 1, 100, rig.program.hidden_units), np.float32)
        cotangents = np.ones((1, 100, 2), np.float32)
        rig.engine.pullback(rig.data, Pullback(rig.chains.weights, cotangents, None, *units))
        schedule = rig.optimize(np.zeros(3), Batching(70, dropout=0.3))
        results.append(np.r_[units.ravel(), schedule.objective[0], schedule.moments[0, 0]])
    assert results[0] == pytest.approx(results[1], rel=2e-3, abs=2e-3)


@pytest.mark.parametrize("name", CASES)
def test_dropout_in_a_fit_is_the_zeroing_of_weights_in_its_draws(name):
    """On one row, so that one set of masks holds for the whole objective."""
    rig, X, y = rig_of(Backend("cpu", 1), CASES[name], 1, by_rows=True)
    weights, random = rig.chains.weights[0], np.random.default_rng(0)
    fitted, plain = (
        rig.optimize(np.zeros(n), Batching(dropout=p)).objective[0]
        for n, p in ((3000, 0.5), (1, 0))
    )
    draws = np.tile(weights, (3000, 1))
    for block in droppable(rig.program, draws):
        block *= 2 * random.integers(2, size=(*block.shape[:2], 1))
    out = np.empty((3000, 1, 2), np.float32)
    rig.engine.forward(rig.data, Draws(draws, np.ones((3000, 2))), Readout.OUTPUTS, out)
    drawn = (
        plain + (np.sum((reference(rig, weights, X) - y) ** 2) - np.sum((out - y) ** 2, (1, 2))) / 2
    )
    assert fitted.std() > 1e-3
    assert fitted.mean() == pytest.approx(drawn.mean(), abs=4.5 * drawn.std() / 1500**0.5)


@on_the_host
@pytest.mark.parametrize(
    "sampler",
    [pytest.param(k, marks=() if k == "hmc" else pytest.mark.slow) for k in geweke.SAMPLERS],
)
@pytest.mark.parametrize("name", TINY)
def test_geweke(backend, name, sampler):
    options = {
        "case": TINY[name],
        "replicates": 60 if backend.name == "numba" else 150,
        "rounds": 6,
    }
    z = geweke.worst_z(backend, PRIORS["ard"], LIKELIHOODS["gaussian-gamma"], sampler, **options)
    assert z < geweke.LIMIT
