"""BlackJAX's NUTS on Saltus's density and on the same one in JAX, on one core."""

import functools

import numpy as np

from benchmarks import datasets
from benchmarks.kernels.shapes import STANDARD
from benchmarks.tables import print_table
from benchmarks.timing import best_of, use_cores

DRAWS, DEPTH, UNITS = 10, 6, 100


def main() -> None:
    use_cores(1)
    import blackjax
    import jax
    import jax.numpy as jnp

    from saltus.bridges.jax import log_density

    X, y = (
        ((a - a.mean(0)) / a.std(0)).astype(np.float32)
        for a in datasets.uci_split("protein", 0)[:2]
    )
    target = STANDARD["protein"].model().bind(X, y, threads=1)

    def plain(theta, X, features_first):
        w0, b0, w1, b1 = jnp.split(theta, np.cumsum([9 * UNITS, UNITS, UNITS]))
        w0 = w0.reshape(9, UNITS)
        f = (
            w1 @ jax.nn.relu(w0.T @ X + b0[:, None])
            if features_first
            else jax.nn.relu(X @ w0 + b0) @ w1
        )
        return -(jnp.sum((y - f - b1) ** 2) + theta @ theta) / 2

    densities = {
        "JAX, rows first": functools.partial(plain, X=X, features_first=False),
        "JAX, features first": functools.partial(plain, X=X.T.copy(), features_first=True),
        "Saltus": log_density(target),
    }
    start, rows = np.random.default_rng(0).normal(0, 0.1, target.size).astype(np.float32), []
    for name, density in densities.items():
        nuts = blackjax.nuts(
            density, 1e-5, np.ones(target.size, np.float32), max_num_doublings=DEPTH
        )
        keys = jax.random.split(jax.random.key(0), DRAWS)
        run = jax.jit(
            lambda theta, nuts=nuts, keys=keys: jax.lax.scan(
                lambda s, k: nuts.step(k, s), nuts.init(theta), keys
            )
        )
        steps = int(run(start)[1].num_integration_steps.sum())
        seconds = best_of(2, lambda run=run: jax.block_until_ready(run(start)))
        rows.append([name, steps, f"{1e3 * seconds / steps:.2f}"])
    best = min(float(row[2]) for row in rows[:2])
    rows = [[*row, f"{best / float(row[2]):.2f}"] for row in rows]
    print_table(
        "BlackJAX's NUTS on protein, 9-100-1 relu",
        ["density", "steps", "ms a step", "x the best JAX"],
        rows,
    )


if __name__ == "__main__":
    main()
