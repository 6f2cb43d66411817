"""Indexing past 2**31 elements. Zeros that are never written take no memory."""

import numpy as np
import pytest

import saltus as sl
from saltus import priors
from saltus.backends.backend import choose_local
from saltus.backends.contract import Draws, Readout
from saltus.data.arrays import PANEL_ROWS
from saltus.data.rows import Data, Sparse, Strided
from tests.conformance.harness import Rig

INPUTS = 1023
ROWS = 2**31 // INPUTS // PANEL_ROWS * PANEL_ROWS + 2 * PANEL_ROWS


@pytest.fixture
def rig():
    model = sl.Model(
        sl.MLP((), bias=False), priors.Normal(1e6), sl.likelihoods.Gaussian(1.0), False
    )
    return Rig(choose_local("cpu", 2), model, np.eye(2, INPUTS), [0, 1])


def with_a_last_input_of_two(kind):
    """All others are zero."""
    if kind == "panels":
        panels = np.zeros((ROWS // PANEL_ROWS, INPUTS + 1, PANEL_ROWS), np.float32)
        panels[-1, -2, -1] = 2
        return panels
    if kind == "strided":
        values = np.zeros((ROWS, INPUTS), np.uint8)
        values[-1, -1] = 2
        return Strided(values, np.zeros(INPUTS), np.ones(INPUTS))
    # Entries before the first row's belong to earlier rows, of which these are a part.
    columns, entries = np.zeros(2**31 + 9, np.int32), np.zeros(2**31 + 9, np.float32)
    columns[-1], entries[-1] = INPUTS - 1, 2
    return Sparse(np.r_[np.full(ROWS, 2**31 + 8), 2**31 + 9], columns, entries, None, INPUTS)


@pytest.mark.parametrize("kind", ["panels", "strided", "sparse"])
def test_two_billion_inputs(rig, kind):
    targets = np.zeros((ROWS // PANEL_ROWS, 2, PANEL_ROWS), np.float32)
    targets[:, 1] = 1
    rig.data = Data(ROWS, with_a_last_input_of_two(kind), targets, np.array([[0, 0, ROWS]], float))
    expected = np.r_[np.zeros(INPUTS - 1), -4 * rig.chains.weights[0, -1]]
    np.testing.assert_allclose(rig.evaluate().weight_gradient[0], expected, atol=1e-6)


def test_two_billion_weights_in_the_draws(rig):
    weights, out = np.zeros((ROWS, INPUTS), np.float32), np.empty((ROWS, 2, 1), np.float32)
    weights[-1, :2] = 3, 4
    rig.engine.forward(rig.data, Draws(weights, np.ones((ROWS, 1))), Readout.OUTPUTS, out)
    assert out[-1].ravel().tolist() == [3, 4]
    assert not out[:-1].any()


@pytest.mark.slow
def test_two_billion_results():
    """They take 9 GB."""
    count, model = 46_400, sl.Model(sl.MLP((), bias=False), standardize=False)
    rig = Rig(choose_local("cpu", 2), model, np.arange(count), np.zeros(count), chains=count)
    last = rig.outputs()[-1, :, 0]
    np.testing.assert_allclose(last, rig.chains.weights[-1] * np.arange(count), rtol=1e-6)
