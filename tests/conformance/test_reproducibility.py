"""What draws may and may not depend on."""

import numpy as np
import pytest

import saltus as sl
from saltus.backends.numba.random import philox
from tests.cases import EXACT_SAMPLERS, SMALL, sample, sine


def test_philox_gives_its_published_check_value():
    """The other backends take the same path as this one, so they draw the same numbers."""
    zero = np.uint64(0)
    assert philox(zero, zero, zero, zero, zero) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


@pytest.mark.parametrize(("rows", "chains"), [(200, 3), (30_000, 1), (30_000, 3)])
def test_draws_do_not_depend_on_threads_or_the_progress_bar(backend, rows, chains):
    if backend.name == "cuda":
        pytest.skip("it has no threads to choose")
    model, (X, y) = sl.Model(sl.MLP((12, 12))), sine(rows)
    options = {"chains": chains, "warmup": 3, "draws": 3, "backend": backend.name}
    sampler = sl.HMC(steps=4)
    with pytest.warns(sl.SamplingWarning):
        first = sl.sample(model, X, y, sampler, threads=1, progress=True, **options)
    for threads in (2, 8):
        other = sample(model, X, y, sampler, threads=threads, **options)
        np.testing.assert_array_equal(other.theta, first.theta)


@pytest.mark.parametrize("sampler", [*EXACT_SAMPLERS, sl.MCLMC])
def test_a_thinned_run_is_a_slice_of_the_unthinned_one(backend, sampler):
    options = {"chains": 2, "warmup": 10, "draws": 13, "backend": backend.name}
    whole = sample(SMALL, *sine(30), sampler(), **options)
    thinned = sample(SMALL, *sine(30), sampler(), thin=3, **options)
    np.testing.assert_array_equal(thinned.theta, whole.theta[:, 2::3])
    np.testing.assert_array_equal(thinned.stats["lp"], whole.stats["lp"][:, 2::3])
    steps = whole.stats["n_steps"][:, :12].reshape(2, 4, 3).sum(axis=-1)
    np.testing.assert_array_equal(thinned.stats["n_steps"], steps)
    for group in (thinned.weights, thinned.scales, thinned.stats):
        assert {values.shape[:2] for values in group.values()} == {(2, 4)}


def test_chains_from_one_start_and_from_two_seeds_all_differ(backend):
    options = {"chains": 8, "warmup": 0, "draws": 4, "backend": backend.name}
    sampler, start = sl.HMC(steps=3, step_size=1e-3), np.full(25, 0.1)
    runs = [sample(SMALL, *sine(30), sampler, init=start, seed=seed, **options) for seed in (0, 1)]
    ends = np.concatenate([run.theta[:, -1, 0] for run in runs])
    assert len(np.unique(ends)) == 16


def test_a_chain_does_not_depend_on_the_others(backend):
    few, many = (
        sample(SMALL, *sine(30), chains=chains, warmup=30, draws=5, backend=backend.name)
        for chains in (1, 3)
    )
    np.testing.assert_array_equal(few.theta[0], many.theta[0])
