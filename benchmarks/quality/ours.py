"""Saltus's default sampler on the reference posterior, timed through ``sl.sample``."""

import functools
import time
import warnings

import saltus as sl
from benchmarks.datasets import Split
from benchmarks.quality.scoring import CHAINS, HIDDEN, NOISE_RATE, Run
from saltus import likelihoods, priors


def reference_model(inputs: int) -> sl.Model:
    rates = {"w0": 1 / inputs, "b0": 1, "w1": 1 / HIDDEN, "b1": 1}
    prior = {name: priors.Normal(priors.GammaPrecision(1, rate)) for name, rate in rates.items()}
    noise = likelihoods.Gaussian(priors.GammaPrecision(1, NOISE_RATE))
    return sl.Model(sl.MLP((HIDDEN,), "tanh"), prior, noise)


def _sample(X, y, **options) -> sl.Posterior:
    with warnings.catch_warnings(action="ignore", category=sl.SamplingWarning):
        return sl.sample(
            reference_model(X.shape[1]), X, y, chains=CHAINS, progress=False, **options
        )


def default(split: Split, seed: int, budget: int, warmup: int | None = None) -> Run:
    """``budget`` transitions, after as many of warm-up. Imports are not timed, on either side."""
    fit = functools.partial(_sample, split.X_train, split.y_train, seed=seed)
    fit(warmup=1, draws=4)
    start = time.perf_counter()
    posterior = fit(warmup=warmup or budget, draws=budget, thin=max(budget // 1024, 1))
    seconds = time.perf_counter() - start
    return Run(posterior.predict_draws(split.X_test), posterior.scales["noise"], seconds)
