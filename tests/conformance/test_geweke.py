"""Every sampler with Gibbs, on every prior and likelihood, leaves the joint distribution alone."""

import functools

import pytest

from tests.cases import LIKELIHOODS, PRIORS
from tests.conformance import general, geweke
from tests.conformance.geweke import LIMIT, SAMPLERS

# HMC runs everywhere. The others share all but their own file, and wait for the slow run.
SAMPLER = [pytest.param(name, marks=() if name == "hmc" else pytest.mark.slow) for name in SAMPLERS]
pytestmark = pytest.mark.long


@pytest.fixture
def worst_z(backend, request):
    """The emulated GPU is too slow for as many replicates as the rest get."""
    emulated = request.node.callspec.params["backend"] == "emulated"
    return functools.partial(
        geweke.worst_z, backend, replicates=40 if emulated else 150, rounds=3 if emulated else 12
    )


@pytest.mark.parametrize("sampler", SAMPLER)
@pytest.mark.parametrize("prior", PRIORS)
def test_priors(worst_z, prior, sampler):
    assert worst_z(PRIORS[prior], LIKELIHOODS["gaussian-gamma"], sampler) < LIMIT


@pytest.mark.parametrize("sampler", SAMPLER)
@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_likelihoods(worst_z, likelihood, sampler):
    assert worst_z(PRIORS["normal-fixed"], LIKELIHOODS[likelihood], sampler) < LIMIT


@pytest.mark.parametrize("sampler", SAMPLER)
@pytest.mark.parametrize("name", general.CASES)
def test_general_likelihoods(worst_z, name, sampler):
    options = worst_z.keywords | {"rounds": worst_z.keywords["rounds"] // 3 + 1}
    assert geweke.worst_general_z(*worst_z.args, name, sampler, **options) < LIMIT


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_two_targets_with_a_noise_floor(worst_z, sampler):
    prior, likelihood = PRIORS["normal-gamma"], LIKELIHOODS["gaussian-cauchy"]
    assert worst_z(prior, likelihood, sampler, columns=2, floor=0.4) < LIMIT
