"""The integrator, the transitions and the optimiser."""

import numpy as np
import pytest
from scipy import stats

import saltus as sl
from saltus import likelihoods, priors
from saltus.backends.backend import Backend
from saltus.backends.contract import Dynamics, Move
from tests.cases import EXACT_SAMPLERS, LIKELIHOODS, PAIRS, PRIORS, Linear, sine, targets_for
from tests.conformance.harness import Rig

FIXED = sl.Model(sl.MLP((6, 5)), priors.Normal(1.0), likelihoods.Gaussian(0.5))
KINDS = {
    "hmc": Dynamics(step_jitter=0.2, length_jitter=0.5),
    "mams": Dynamics(isokinetic=True, step_jitter=0.2, length_jitter=0.5),
    "nuts": Dynamics(Move.NUTS, max_tree_depth=4),
    "mclmc": Dynamics(Move.UNADJUSTED, isokinetic=True, energy_variance=1e-3),
}


def moving(backend, isokinetic, rank):
    """A chain without friction or accept step, which makes ``advance`` the bare integrator."""
    rig = Rig(backend, FIXED, *sine(40)).stretch_metric(rank, curvature=20)
    velocity = np.random.default_rng(2).standard_normal(rig.program.size)
    rig.chains.velocity[:] = velocity / np.sqrt(np.mean(velocity**2))
    return rig, Dynamics(Move.UNADJUSTED, isokinetic=isokinetic)


@pytest.mark.parametrize("rank", [0, 6])
@pytest.mark.parametrize("isokinetic", [False, True])
def test_the_integrator_is_reversible(backend, isokinetic, rank):
    rig, dynamics = moving(backend, isokinetic, rank)
    start, velocity = rig.chains.weights.copy(), rig.chains.velocity.copy()
    rig.tune(0.05, 25, np.inf).advance(dynamics)
    assert np.abs(rig.chains.weights - start).max() > 0.1
    rig.chains.velocity *= -1
    rig.advance(dynamics)
    np.testing.assert_allclose(rig.chains.weights, start, atol=2e-5)
    np.testing.assert_allclose(-rig.chains.velocity, velocity, atol=3e-4)


@pytest.mark.parametrize("rank", [0, 6])
@pytest.mark.parametrize("isokinetic", [False, True])
def test_the_energy_error_is_of_second_order(backend, isokinetic, rank):
    errors = []
    for steps in (8, 16, 32):
        rig = Rig(backend, FIXED, *sine(40), chains=8).stretch_metric(rank, curvature=20)
        trace = rig.tune(0.8 / steps, steps).advance(Dynamics(isokinetic=isokinetic))
        errors.append(np.abs(trace.statistic("energy_error")))
    assert np.median(errors[0] / errors[1]) == pytest.approx(4, rel=0.15)
    assert np.median(errors[1] / errors[2]) == pytest.approx(4, rel=0.15)


def test_a_leapfrog_step_matches_its_definition(backend):
    rig = Rig(backend, FIXED, *sine(40)).tune(0.01, 1, np.inf)
    velocity = rig.chains.velocity[:] = np.linspace(-1, 1, rig.program.size, dtype=np.float32)
    halfway = velocity + 0.005 * rig.evaluate().weight_gradient
    position = rig.chains.weights + 0.01 * halfway
    rig.advance(Dynamics(Move.UNADJUSTED))
    np.testing.assert_allclose(rig.chains.weights, position, atol=1e-6)
    expected = halfway + 0.005 * rig.evaluate(position).weight_gradient
    np.testing.assert_allclose(rig.chains.velocity, expected, atol=1e-5)


@pytest.mark.parametrize("sampler", EXACT_SAMPLERS)
@pytest.mark.long
def test_the_exact_linear_posterior(backend, sampler):
    linear = Linear()
    posterior = linear.sample(sampler(), warmup=200, draws=1500, backend=backend.name)
    assert linear.worst_error(posterior) < 4


@pytest.mark.long
def test_rejected_proposals_stay_in_the_chain(backend):
    linear = Linear()
    posterior = linear.sample(sl.HMC(target_accept=0.5), draws=4000, backend=backend.name)
    repeats = np.all(np.diff(posterior.theta, axis=1) == 0, axis=-1).mean()
    assert repeats == pytest.approx(0.5, abs=0.12)
    assert linear.worst_error(posterior) < 4


def mixed(backend, prior, likelihood, columns=2, chains=2):
    random = np.random.default_rng(0)
    y, _ = targets_for(LIKELIHOODS[likelihood], 30, columns, random)
    model = sl.Model(sl.MLP((4,)), PRIORS[prior], LIKELIHOODS[likelihood])
    rig = Rig(backend, model, random.standard_normal((30, 3)), y, chains)
    return rig.stretch_metric(5, curvature=10).tune(0.1, 6, decoherence_length=2)


@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_stale_after_a_sweep(backend, kind, likelihood, columns):
    rig = mixed(backend, "ard", likelihood, columns, chains=1)
    trace = rig.advance(KINDS[kind], 8, gradients=np.empty((1, 8, rig.program.size), np.float32))
    fresh = rig.evaluate(trace.weights[0], trace.scales[0])
    np.testing.assert_allclose(trace.statistic("lp")[0], fresh.log_density, rtol=1e-12)
    np.testing.assert_array_equal(trace.gradients[0], fresh.weight_gradient)


@pytest.mark.parametrize("kind", KINDS)
def test_how_a_run_is_cut_into_calls_changes_nothing(backend, kind):
    whole = mixed(backend, "student", "gaussian-gamma", columns=1).advance(KINDS[kind], 6)
    rig = mixed(backend, "student", "gaussian-gamma", columns=1)
    parts = [rig.advance(KINDS[kind], draws) for draws in (1, 3, 2)]
    for field in ("weights", "scales", "statistics"):
        joined = np.concatenate([getattr(part, field) for part in parts], axis=1)
        np.testing.assert_array_equal(joined, getattr(whole, field))


@pytest.mark.parametrize(("prior", "likelihood"), PAIRS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_backend_takes_the_same_path_as_the_twin(backend, kind, prior, likelihood):
    if backend.name == "numba":
        pytest.skip("it is the twin")
    traces = []
    for each in (backend, Backend("numba", 1)):
        rig = mixed(each, prior, likelihood)
        power = np.zeros_like(rig.chains.weights)
        traces.append(
            rig.advance(KINDS[kind], 1, 2, squared_gradients=power, gains=np.full((1, 2), 0.1))
        )
    for field in ("weights", "scales", "statistics", "squared_gradients"):
        ours, twins = (getattr(trace, field) for trace in traces)
        np.testing.assert_allclose(ours, twins, rtol=5e-3, atol=2e-3, err_msg=field)


def test_gibbs_alone_draws_the_conjugate_precisions(backend):
    linear = Linear()
    scale = priors.GammaPrecision(2.0, 3.0)
    model = sl.Model(sl.MLP(()), priors.Normal(scale), likelihoods.Gaussian(scale), False)
    rig = Rig(backend, model, linear.X, linear.y, chains=1500)
    weights = rig.chains.weights[:] = linear.mean.astype(np.float32)
    rig.engine.gibbs(rig.data, rig.chains)
    np.testing.assert_array_equal(rig.chains.weights[0], weights)
    residuals = linear.y - linear.X @ weights[:3] - weights[3]
    for drawn, terms in zip(
        rig.chains.scales.T, (weights[:3], weights[3:], residuals), strict=True
    ):
        law = stats.gamma(2 + len(terms) / 2, scale=1 / (3 + np.sum(terms**2) / 2))
        assert stats.kstest(drawn**-2, law.cdf).pvalue > 1e-3


def test_fresh_velocities_are_independent_standard_normals(backend):
    model = sl.Model(sl.MLP((40,)), priors.Normal(1.0), likelihoods.Gaussian(1.0))
    rig = Rig(backend, model, *sine(4), chains=1000).tune(1e-12, 1)
    rig.advance(Dynamics())
    velocity = rig.chains.velocity.astype(np.float64)
    assert stats.kstest(velocity.ravel(), "norm").pvalue > 1e-3
    for values in (velocity, velocity**2):
        assert np.abs(np.triu(np.corrcoef(values.T), 1)).max() < 5.5 / np.sqrt(1000)


@pytest.mark.parametrize("kind", KINDS)
def test_a_divergent_trajectory_is_undone_and_reported(backend, kind):
    rig = Rig(backend, FIXED, *sine(40)).tune(1e12, 10, decoherence_length=1)
    start = rig.chains.weights.copy()
    trace = rig.advance(KINDS[kind], 3)
    assert trace.statistic("diverging").all()
    np.testing.assert_array_equal(rig.chains.weights, start)
    trace = rig.tune(1e-3, 10, decoherence_length=1).advance(KINDS[kind], 3)
    assert not trace.statistic("diverging").any()
    assert np.any(rig.chains.weights != start)


@pytest.mark.parametrize("isokinetic", [False, True])
def test_a_rejection_reverses_a_persistent_velocity(backend, isokinetic):
    rig, dynamics = moving(backend, isokinetic, rank=0)
    velocity = rig.chains.velocity.copy()
    rig.tune(1e3, 2, np.inf).advance(dynamics._replace(move=Move.METROPOLIS))
    np.testing.assert_allclose(rig.chains.velocity, -velocity, atol=1e-6)


def standard_normal_target(backend, size):
    model = sl.Model(sl.MLP((), bias=False), priors.Normal(1.0), likelihoods.Gaussian(1.0), False)
    return Rig(backend, model, np.zeros((1, size)), [0.0])


def test_nuts_has_no_spikes_in_its_step_count(backend):
    """Without the checks across subtrees, some of these run on for many periods."""
    rig = standard_normal_target(backend, 200)
    rig.chains.weights *= 2
    for step_size in np.linspace(0.08, 0.45, 38):
        steps = (
            rig.tune(step_size, 1)
            .advance(Dynamics(Move.NUTS, max_tree_depth=10), 12)
            .statistic("n_steps")
        )
        assert steps.max() * step_size < 2.2 * np.pi, step_size


def test_nuts_reports_its_depth_limit(backend):
    rig = standard_normal_target(backend, 20)
    trace = rig.tune(1e-3, 1).advance(Dynamics(Move.NUTS, max_tree_depth=3), 5)
    assert trace.statistic("reached_max_treedepth").all()
    assert np.all(trace.statistic("n_steps") == 7)
    trace = rig.tune(0.5, 1).advance(Dynamics(Move.NUTS, max_tree_depth=8), 5)
    assert not trace.statistic("reached_max_treedepth").any()
