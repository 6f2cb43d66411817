"""The reference posterior's constants, and the one scorer that judges every sampler."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp
from scipy.stats import norm

HIDDEN = 50
CHAINS = 4
NOISE_RATE = 0.001  # The noise precision is Gamma(1, NOISE_RATE).


class Run(NamedTuple):
    """What a sampler predicts for the test rows, in the data's units, and how long it took."""

    means: np.ndarray  # [chain, draw, row]
    noise: np.ndarray  # [chain, draw]
    seconds: float


def score(run: Run, y_test: np.ndarray) -> dict[str, float]:
    """Test log-likelihood of the mixture over draws, and the predictions' median bulk ESS."""
    terms = norm.logpdf(y_test, run.means, run.noise[..., None]).reshape(-1, len(y_test))
    log_likelihood = np.mean(logsumexp(terms, axis=0) - np.log(len(terms)))
    ess = array_stats.ess(run.means, chain_axis=0, draw_axis=1, method="bulk")
    return {
        "log_likelihood": float(log_likelihood),
        "ess": float(np.median(ess)),
        "seconds": run.seconds,
    }
