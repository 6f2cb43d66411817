"""What bfloat16 products inside trajectories would cost in step size.

The default sampler runs on a gradient whose products have rounded operands. Its accept step keeps
the full-precision energy, so it stays exact.
"""

import warnings

import numpy as np
from sklearn.datasets import load_digits

import saltus as sl
from benchmarks import datasets
from benchmarks.tables import print_table
from benchmarks.timing import use_cores
from saltus import likelihoods, priors

UNITS, PRIOR_SCALE = 50, 0.5


def _step_sizes(X: np.ndarray, y: np.ndarray, labels: bool) -> list[float]:
    """As the sampler adapts them, in float32 and in bfloat16, at the noise that the data have."""
    import torch

    X, y = (X - X.mean(0)) / np.maximum(X.std(0), 1e-9), y if labels else (y - y.mean()) / y.std()
    likelihood = likelihoods.Categorical() if labels else likelihoods.Gaussian()
    model = sl.Model(sl.MLP((UNITS,)), priors.Normal(PRIOR_SCALE), likelihood, standardize=False)
    fit = sl.sample(model, X, y, chains=1, warmup=100, draws=10, progress=False)
    start = [values[0, -1] for values in fit.weights.values()]
    noise = 1 if labels else fit.scales["noise"][0, -1]
    X, y = torch.tensor(X, dtype=torch.float32), torch.tensor(y)

    def log_density(theta, kind):
        w0, b0, w1, b1 = theta.split([each.size for each in start])
        values = X.to(kind).float() @ w0.view(-1, UNITS).to(kind).float() + b0
        outputs = values.tanh().to(kind).float() @ w1.view(UNITS, -1).to(kind).float() + b1
        if labels:
            misfit = torch.nn.functional.cross_entropy(outputs.double(), y, reduction="sum")
        else:
            misfit = ((outputs[:, 0] - y) / noise).square().sum() / 2
        return -misfit - (theta.double() / PRIOR_SCALE).square().sum() / 2

    def adapted(kind) -> float:
        def density(theta: np.ndarray) -> tuple[float, np.ndarray]:
            theta = torch.tensor(theta, dtype=torch.float32, requires_grad=True)
            (gradient,) = torch.autograd.grad(log_density(theta, kind), theta)
            return log_density(theta.detach(), torch.float32).item(), gradient.numpy()

        options = {"chains": 1, "warmup": 200, "draws": 4, "progress": False}
        theta = np.concatenate(start, axis=None)
        return (
            sl.sample_density(density, theta, sl.MAMS(steps=48), **options)
            .stats["step_size"]
            .mean()
        )

    return [adapted(torch.float32), adapted(torch.bfloat16)]


def main(arguments: list[str]) -> None:
    use_cores(1)
    warnings.simplefilter("ignore", sl.SamplingWarning)
    tables = {name: (*datasets.table(name), False) for name in ("yacht", "energy", "concrete")}
    rows = []
    for name, table in (tables | {"digits": (*load_digits(return_X_y=True), True)}).items():
        exact, rounded = _step_sizes(*table)
        rows.append([name, f"{exact:.3g}", f"{rounded:.3g}", f"{rounded / exact:.2g}"])
    print_table("Adapted step sizes", ["data", "float32", "bfloat16", "ratio"], rows)
