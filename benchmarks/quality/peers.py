"""NumPyro's NUTS and BlackJAX's MCLMC on the reference posterior.

Both get one hand-written log density in the features-first layout (the faster one on these
shapes), one host device a chain, and ahead-of-time compilation that is not counted.
"""

import functools
import time

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax.flatten_util import ravel_pytree

from benchmarks.datasets import Split
from benchmarks.quality.scoring import CHAINS, HIDDEN, NOISE_RATE, Run

KEPT_DRAWS = 500
ADAM_STEPS = 300


def _network(weights, features):
    hidden = jnp.tanh(weights["w0"] @ features + weights["b0"][:, None])
    return weights["w1"] @ hidden + weights["b1"]


def _rates(inputs):
    return {"w0": 1 / inputs, "b0": 1.0, "w1": 1 / HIDDEN, "b1": 1.0, "noise": NOISE_RATE}


def _log_density(position, features, y):
    weights, log_precisions = position
    terms = {**weights, "noise": y - _network(weights, features)}
    total = 0.0
    for name, rate in _rates(len(features)).items():
        log_precision = log_precisions[name]
        total += (1 + terms[name].size / 2) * log_precision
        total -= jnp.exp(log_precision) * (rate + jnp.sum(terms[name] ** 2) / 2)
    return total


def _start(key, inputs):
    keys = jax.random.split(key, 3)
    weights = {
        "w0": jax.random.normal(keys[0], (HIDDEN, inputs)) / np.sqrt(inputs),
        "b0": jax.random.normal(keys[1], (HIDDEN,)) / 2,
        "w1": jax.random.normal(keys[2], (HIDDEN,)) / np.sqrt(HIDDEN),
        "b1": jnp.zeros(()),
    }
    precisions = {name: 1 / rate for name, rate in _rates(inputs).items()} | {"noise": 100.0}
    return weights, {name: jnp.log(value) for name, value in precisions.items()}


def _nuts_chain(key, features, y, _tuning, *, budget):
    start_key, key = jax.random.split(key)
    start, unravel = ravel_pytree(_start(start_key, len(features)))
    kernel = numpyro.infer.NUTS(potential_fn=lambda z: -_log_density(unravel(z), features, y))

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, state.z

    _, draws = jax.lax.scan(step, kernel.init(key, budget, start), length=2 * budget)
    return jax.vmap(unravel)(draws[budget:])


def _adam_start(key, features, y):
    weights, log_precisions = _start(key, len(features))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.03, ADAM_STEPS))

    def step(carry, _):
        weights, state = carry
        gradient = jax.grad(lambda w: -_log_density((w, log_precisions), features, y))(weights)
        update, state = optimizer.update(gradient, state)
        return (optax.apply_updates(weights, update), state), None

    (weights, _), _ = jax.lax.scan(step, (weights, optimizer.init(weights)), length=ADAM_STEPS)
    mean_square = jnp.mean((y - _network(weights, features)) ** 2)
    return weights, log_precisions | {"noise": -jnp.log(mean_square)}


def _mclmc_chain(key, features, y, energy_variance, *, budget, precondition):
    """Half of the budget tunes the step size and the decoherence length, and half samples."""
    start_key, init_key, tune_key, key = jax.random.split(key, 4)
    start, unravel = ravel_pytree(_adam_start(start_key, features, y))

    def log_density(z):
        return _log_density(unravel(z), features, y)

    kernel = blackjax.mcmc.mclmc.build_kernel()
    state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
        kernel,
        budget,
        blackjax.mcmc.mclmc.init(start, log_density, init_key),
        tune_key,
        log_density,
        frac_tune1=0.3,
        frac_tune2=0.1,
        frac_tune3=0.1,
        desired_energy_var=energy_variance,
        diagonal_preconditioning=precondition,
        params=blackjax.adaptation.mclmc_adaptation.MCLMCAdaptationState(
            jnp.sqrt(start.size), jnp.asarray(0.01), jnp.ones(start.size)
        ),
    )

    def step(state, key):
        settings = tuned.inverse_mass_matrix, tuned.L, tuned.step_size
        return kernel(key, state, log_density, *settings)[0], None

    def draw(state, keys):
        state, _ = jax.lax.scan(step, state, keys)
        return state, state.position

    kept = min(KEPT_DRAWS, budget // 2)
    _, draws = jax.lax.scan(draw, state, jax.random.split(key, (kept, budget // 2 // kept)))
    return jax.vmap(unravel)(draws)


@functools.cache
def _compiled(chain, shape, **options):
    arguments = _keys(0), jnp.zeros(shape), jnp.zeros(shape[1]), jnp.float32(0)
    mapped = jax.pmap(functools.partial(chain, **options), in_axes=(0, None, None, None))
    return mapped.lower(*arguments).compile()


def _keys(seed):
    return jax.random.split(jax.random.PRNGKey(seed), CHAINS)


def _run(chain, split: Split, seed: int, tuning: float, **options) -> Run:
    center, spread = split.X_train.mean(0), split.X_train.std(0)
    y_center, y_spread = split.y_train.mean(), split.y_train.std()
    train, test = (
        np.ascontiguousarray(((X - center) / spread).T, dtype=np.float32)
        for X in (split.X_train, split.X_test)
    )
    y = ((split.y_train - y_center) / y_spread).astype(np.float32)
    compiled = _compiled(chain, train.shape, **options)
    arguments = np.asarray(_keys(seed)), train, y, np.float32(tuning)

    start = time.perf_counter()
    draws = jax.block_until_ready(compiled(*arguments))
    seconds = time.perf_counter() - start

    weights, log_precisions = jax.device_get(draws)
    means = jax.vmap(jax.vmap(lambda w: _network(w, test)))(weights)
    noise = np.exp(-log_precisions["noise"].astype(np.float64) / 2)
    return Run(np.asarray(means, np.float64) * y_spread + y_center, noise * y_spread, seconds)


def nuts(split: Split, seed: int, budget: int) -> Run:
    """``budget`` warm-up draws and as many kept ones, at NumPyro's defaults."""
    return _run(_nuts_chain, split, seed, 0.0, budget=budget)


def mclmc(split: Split, seed: int, budget: int, energy_variance: float, precondition: bool) -> Run:
    """``budget`` integrator steps of two gradients each, after an Adam start."""
    return _run(
        _mclmc_chain, split, seed, energy_variance, budget=budget, precondition=precondition
    )
