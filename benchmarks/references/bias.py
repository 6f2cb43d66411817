"""MCLMC's bias on a network, against a long run of the exact default."""

import numpy as np

import saltus as sl
from benchmarks.tables import print_table


def _summary(sampler, seed: int) -> np.ndarray:
    random = np.random.default_rng(0)
    x = random.uniform(-3, 3, 200)
    y = np.sin(x) + 0.3 * random.standard_normal(200)
    options = {"chains": 8, "draws": 10_000, "thin": 10, "seed": seed, "progress": False}
    posterior = sl.sample(sl.Model(sl.MLP((16,))), x, y, sampler, **options)
    inside, outside = (posterior.predict(rows) for rows in (np.linspace(-3, 3, 25), [-5.0, 5.0]))
    scales = (np.median(posterior.scales[name]) for name in ("noise", "w0", "w1"))
    return np.array([inside.epistemic_std.mean(), outside.epistemic_std.mean(), *scales])


def report() -> None:
    exact = _summary(sl.MAMS(), seed=0)
    others = {"MAMS again, for the Monte Carlo error": sl.MAMS()} | {
        f"MCLMC(energy_variance={variance:g})": sl.MCLMC(energy_variance=variance)
        for variance in (5e-5, 5e-4, 5e-3)
    }
    rows = [
        [name, *(f"{ratio - 1:+.1%}" for ratio in _summary(sampler, seed=1) / exact)]
        for name, sampler in others.items()
    ]
    header = ["sampler", "epistemic sd on the data", "beyond it", "noise", "w0 scale", "w1 scale"]
    print_table(
        "Differences from MAMS: a 1-16-1 network on 200 noisy points of a sine", header, rows
    )
