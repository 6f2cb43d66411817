"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018).

A network drawn from the prior makes the data. If ``sl.sample``, warm-up and all, gives the
posterior, then that network's predictions and scales rank uniformly among the draws'.
"""

import numpy as np
from scipy import stats

import saltus as sl
from tests import reference
from tests.cases import sample, targets_for

KEPT = 19
LIMIT = 1e-4  # on the least of about 20 p-values


def _quantities(posterior, X):
    """[draw, quantity]: predictions, then learned scales."""
    predictions = posterior.predict_draws(X).reshape(posterior.draws, len(X), -1)[..., 0]
    learned = [
        values[0] for values in posterior.scales.values() if values.ndim == 2 and np.ptp(values)
    ]
    return np.column_stack([predictions, *learned])


def least_p_value(prior, likelihood, replicates=500, rows=12):
    random = np.random.default_rng(0)
    X, new = random.standard_normal((rows, 2)), 1.5 * random.standard_normal((4, 2))
    model = sl.Model(sl.MLP((4,)), prior, likelihood, standardize=False)
    truths = sl.sample_prior(
        model, X, targets_for(likelihood, rows, 1, random)[0], draws=replicates
    )
    weights = {name: values[0].astype(np.float64) for name, values in truths.weights.items()}
    outputs = reference.layer_sums(model.network, weights, X)[-1]
    noise = truths.scales.get(likelihood.scale_name, np.zeros((1, replicates)))[0]

    ranks = []
    for seed, truth in enumerate(_quantities(truths, new)):
        y = reference.simulate(likelihood, outputs[seed], noise[seed], random)
        posterior = sample(model, X, y, chains=1, warmup=150, draws=25 * KEPT, thin=25, seed=seed)
        ranks.append(np.sum(_quantities(posterior, new) < truth, axis=0))
    # A shift shows in the ranks' mean, and a wrong width in their distance from the middle.
    centered, uniform = np.array(ranks) - KEPT / 2, np.arange(KEPT + 1) - KEPT / 2
    z = [
        (f(centered).mean(axis=0) - f(uniform).mean()) / f(uniform).std()
        for f in (np.positive, np.abs)
    ]
    return 2 * stats.norm.sf(np.abs(z).max() * np.sqrt(replicates))
