"""The default sampler's predictions are calibrated."""

import pytest

from tests.cases import LIKELIHOODS, PRIORS
from tests.conformance.calibration import LIMIT, least_p_value

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("normal-gamma", "gaussian-gamma"),
        pytest.param("ard", "bernoulli", marks=slow),
        pytest.param("horseshoe", "gaussian-gamma", marks=slow),
        pytest.param("laplace-gamma", "student", marks=slow),
        pytest.param("normal-fixed", "heteroscedastic", marks=slow),
        pytest.param("normal-fixed", "negative-binomial", marks=slow),
    ],
)
def test_ranks_are_uniform(prior, likelihood):
    assert least_p_value(PRIORS[prior], LIKELIHOODS[likelihood]) > LIMIT
