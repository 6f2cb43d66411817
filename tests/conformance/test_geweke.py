"""Every sampler with Gibbs, on every prior and likelihood, leaves the joint distribution alone."""

import pytest

from tests.cases import LIKELIHOODS, PRIORS
from tests.conformance.geweke import LIMIT, SAMPLERS, worst_z

# HMC runs everywhere. The others share all but their own file, and wait for the slow run.
SAMPLER = [pytest.param(name, marks=() if name == "hmc" else pytest.mark.slow) for name in SAMPLERS]
pytestmark = pytest.mark.long


@pytest.mark.parametrize("sampler", SAMPLER)
@pytest.mark.parametrize("prior", PRIORS)
def test_priors(backend, prior, sampler):
    assert worst_z(backend, PRIORS[prior], LIKELIHOODS["gaussian-gamma"], sampler) < LIMIT


@pytest.mark.parametrize("sampler", SAMPLER)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_likelihoods(backend, likelihood, sampler):
    assert worst_z(backend, PRIORS["normal-fixed"], LIKELIHOODS[likelihood], sampler) < LIMIT


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_two_targets_with_a_noise_floor(backend, sampler):
    prior, likelihood = PRIORS["normal-gamma"], LIKELIHOODS["gaussian-cauchy"]
    assert worst_z(backend, prior, likelihood, sampler, columns=2, floor=0.4) < LIMIT
