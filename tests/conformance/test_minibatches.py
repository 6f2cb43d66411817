"""The shuffle, dropout, Adam, the variational bound and Langevin dynamics, in the kernels."""

import numpy as np
import pytest
from scipy import sparse

import saltus as sl
from saltus import likelihoods, priors
from saltus.backends.backend import Backend
from saltus.backends.contract import Batching, Dynamics, Move
from tests.cases import Linear, sample, sine
from tests.conformance.harness import Rig

TWIN = Backend("numba", 1)


def rows_read(backend, rows, batching, steps, chains=1):
    """Each step's row, [chain, step]. Its target is its number, so the objective tells which."""
    model = sl.Model(sl.MLP((), bias=False), priors.Normal(1.0), likelihoods.Gaussian(1.0), False)
    rig = Rig(backend, model, np.zeros(rows), np.arange(rows), chains, by_rows=True)
    rig.chains.weights[:] = 0
    objective = np.concatenate(
        [rig.optimize(np.zeros(part), batching).objective for part in steps], axis=1
    )
    constant = -(rows + 1) * np.log(2 * np.pi) / 2
    return np.round(np.sqrt(np.abs(2 * (constant - objective) / rows))).astype(int)


@pytest.mark.parametrize(
    ("rows", "batching"), [(2, Batching(1)), (203, Batching(1)), (203, Batching(1, 8, 51))]
)
def test_each_epoch_reads_every_row_once_in_a_new_order(backend, rows, batching):
    order = rows_read(backend, rows, batching, [rows + 1, 2 * rows - 1], chains=2).reshape(6, rows)
    assert np.all(np.sort(order) == np.arange(rows))
    assert rows == 2 or len(np.unique(order, axis=0)) == 6
    np.testing.assert_array_equal(order[:3].ravel(), rows_read(TWIN, rows, batching, [3 * rows])[0])


def test_the_shuffle_is_even_and_a_window_keeps_to_its_blocks():
    order = rows_read(TWIN, 20, Batching(1), [20 * 4000]).reshape(-1, 20)
    for counts in (np.bincount(order[:, 0]), np.bincount((order[:, 1] - order[:, 0]) % 20)[1:]):
        assert np.all(np.abs(counts - counts.mean()) < 4.5 * np.sqrt(counts.mean()))
    windows = rows_read(TWIN, 1024, Batching(1, 16, 128), [1024]).reshape(8, 128) // 16
    assert [len(set(window)) for window in windows] == [8] * 8
    assert np.ptp(windows[0]) > 8


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_an_epoch_of_estimates_adds_up_to_the_whole(backend, store):
    X, y = sine(210)
    rig = Rig(
        backend, sl.Model(sl.MLP((5,))), store(X), y, 1, 0, np.arange(210) % 4 + 1, by_rows=True
    )
    parts = rig.optimize(np.zeros(3), Batching(70)).objective
    assert np.ptp(parts) > 1
    assert parts.mean() == pytest.approx(
        rig.optimize(np.zeros(1), Batching()).objective[0, 0], rel=1e-5
    )


@pytest.mark.parametrize("activation", ["relu", "tanh", "gelu"])
@pytest.mark.parametrize(
    ("batch", "dropout", "variational"), [(37, 0.3, False), (0, 0.3, False), (600, 0, True)]
)
def test_optimize_follows_the_twin(backend, activation, batch, dropout, variational):
    model, results = sl.Model(sl.MLP((11, 30), activation), priors.StudentT()), []
    for each in (backend, TWIN):
        rig = Rig(each, model, *sine(700), chains=2, by_rows=True)
        log_sds = np.full_like(rig.chains.weights, -3) if variational else None
        schedule = rig.optimize(np.full(3, 1e-4), Batching(batch, dropout=dropout), log_sds)
        results.append(
            [schedule.objective, schedule.moments[:, ::2], rig.chains.weights, rig.chains.events]
        )
    for mine, twin in zip(*results, strict=True):
        assert np.linalg.norm(mine - twin) <= 1e-3 * np.linalg.norm(twin)


def test_dropout_drops_each_row_at_its_rate_and_keeps_the_mean(backend):
    """One unit of value 1 leads to a target of 0, so a row that keeps it has a known residual."""
    model = sl.Model(
        sl.MLP((1,), "relu", False), priors.Normal(1.0), likelihoods.Gaussian(1.0), False
    )
    rig = Rig(backend, model, np.ones(500), np.zeros(500), by_rows=True)
    rig.chains.weights[:] = 1
    objective = rig.optimize(np.zeros(40), Batching(dropout=0.2)).objective[0]
    kept = -2 * (objective + 1 + 502 * np.log(2 * np.pi) / 2) * 0.8**2
    assert kept.mean() == pytest.approx(400, abs=4 * np.sqrt(80 / 40))
    assert 0.6 < kept.std() / np.sqrt(80) < 1.4


def test_the_divergence_from_the_prior_is_summed_over_weights(backend):
    model = sl.Model(sl.MLP(()), priors.Normal(1.0), likelihoods.Gaussian(1.0), standardize=False)
    rig = Rig(backend, model, np.eye(25), np.zeros(25), sample_weight=np.zeros(25))
    rig.chains.weights[:] = 1
    schedule = rig.optimize(np.zeros(2), Batching(), np.zeros((1, 26), np.float32))
    assert schedule.objective.mean() == pytest.approx(-13, abs=1e-4)


def test_adam_finds_the_mode(backend):
    linear = Linear()
    rig = Rig(backend, linear.model, linear.X, linear.y, chains=2)
    rig.optimize(np.geomspace(0.1, 1e-4, 1500), Batching())
    np.testing.assert_allclose(rig.chains.weights, [linear.mean] * 2, atol=2e-3)


@pytest.mark.parametrize(("momentum", "peak"), [(0.0, 1.0), (0.9, 2.0)])
def test_langevin_dynamics_follow_the_twin(backend, momentum, peak):
    dynamics = Dynamics(
        Move.LANGEVIN,
        excess_temperature=0.1,
        batching=Batching(50),
        momentum=momentum,
        peak=peak,
        rescale_rate=1.0,
    )
    results = []
    for each in (backend, TWIN):
        rig = Rig(each, sl.Model(sl.MLP((9,)), priors.ARD()), *sine(203), chains=2, by_rows=True)
        power = np.zeros_like(rig.chains.weights)
        trace = (
            rig.stretch_metric(0, 200)
            .tune(0.02, 7)
            .advance(dynamics, 3, squared_gradients=power, gains=np.ones((3, 1)))
        )
        results.append(
            [trace.weights, trace.scales, power, trace.statistic("step_size"), rig.chains.rows_read]
        )
    for mine, twin in zip(*results, strict=True):
        assert np.linalg.norm(mine - twin) <= 2e-3 * np.linalg.norm(twin)


@pytest.mark.long
@pytest.mark.parametrize("sampler", [sl.SGLD, sl.SGHMC])
@pytest.mark.parametrize("variance", [0.01, 1.0, 100.0])
@pytest.mark.parametrize(("share", "warmup"), [(0.2, 0), (0.6, 0), (0.2, 20), (None, 20)])
def test_langevin_samplers_recover_a_variance(backend, sampler, variance, share, warmup):
    """Rows of zeros leave the prior. Warm-up brings the preconditioner."""
    model = sl.Model(
        sl.MLP((), bias=False), priors.Normal(variance**0.5), likelihoods.Gaussian(1.0), False
    )
    step = share and share * (variance if sampler is sl.SGLD else variance**0.5)
    options = {"chains": 1, "warmup": warmup, "draws": 300, "backend": backend.name}
    posterior = sample(
        model, np.zeros((4, 40)), np.zeros(4), sampler(2, steps=16, step_size=step), **options
    )
    assert posterior.theta[:, 20:].var() == pytest.approx(variance, rel=0.08)
    assert warmup or posterior.stats["step_size"][0, -1] == pytest.approx(step)
