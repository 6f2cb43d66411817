"""Six linear regressions of posteriordb, against 10,000 draws from Stan."""

import json

import numpy as np
import pandas as pd

import saltus as sl
from benchmarks import datasets
from benchmarks.tables import print_table
from saltus import likelihoods, priors

SAMPLERS = (sl.MAMS(), sl.HMC(), sl.NUTS(), sl.MCLMC())
WIDE = 1e4  # stands in for a flat prior


def _problem(name: str) -> tuple[sl.Model, np.ndarray, np.ndarray]:
    """The published model, with the nearest priors that Saltus has."""
    X, y = datasets.table(f"posteriordb/{name}")
    description = json.loads((datasets.folder("posteriordb") / name / "model.json").read_text())
    coefficients, sigma = description["coefficient_prior"], description["sigma_prior"]
    noise = likelihoods.Gaussian(priors.HalfCauchy(sigma.get("scale", sigma.get("sd", WIDE))))
    if "Intercept" in coefficients:
        # Its own prior is thousands of times wider than the posterior, so as good as flat.
        prior = {"w0": priors.Normal(coefficients["b"]["sd"]), "b0": priors.Normal(WIDE)}
        return sl.Model(sl.MLP(()), prior, noise, standardize=False), X[:, :-1], y
    prior = priors.Normal(coefficients.get("sd", WIDE))
    return sl.Model(sl.MLP((), bias=False), prior, noise, standardize=False), X, y


def report() -> None:
    rows = []
    for folder in sorted(datasets.folder("posteriordb").iterdir()):
        reference = pd.read_csv(folder / "reference.csv")
        row = [folder.name]
        for sampler in SAMPLERS:
            posterior = sl.sample(*_problem(folder.name), sampler, draws=2500, progress=False)
            draws = posterior.theta.reshape(-1, len(reference))
            draws[:, -1] = posterior.scales["noise"].ravel()
            mean = np.max(np.abs(draws.mean(axis=0) - reference["mean"]) / reference["sd"])
            sd = np.max(np.abs(draws.std(axis=0) / reference["sd"] - 1))
            row.append(f"{mean:.3f}, {sd:.1%}, {posterior.seconds:.2f} s")
        rows.append(row)
    title = "The worst error of a mean, in sds; the worst error of an sd; and the time"
    print_table(title, ["posterior", *(type(sampler).__name__ for sampler in SAMPLERS)], rows)
