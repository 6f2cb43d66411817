"""Bayesian regularisation: from maximum likelihood to sampling, as the data shrinks."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPRegressor

import saltus as sl
from benchmarks.scores import coverage, rmse, with_error
from benchmarks.tables import print_table
from saltus import likelihoods, priors

NETWORK = sl.MLP((30,))
METHODS = {
    "maximum likelihood": (sl.Model(NETWORK), sl.MLE()),
    "MAP, Normal(0, 1)": (
        sl.Model(NETWORK, priors.Normal(1.0), likelihoods.Gaussian(1.0)),
        sl.MAP(),
    ),
    "evidence": (sl.Model(NETWORK), sl.Evidence()),
    "sampling": (sl.Model(NETWORK), None),
}


def _scores(name: str, rows: int, seed: int) -> tuple[float, float, float]:
    """RMSE on the training rows and on new ones, and coverage. The noise's sd is 1."""
    (model, method) = METHODS[name]
    (X, y) = make_friedman1(rows + 2000, 6, noise=1.0, random_state=seed)
    fit = sl.sample if method is None else sl.approximate
    posterior = fit(model, X[:rows], y[:rows], method, seed=seed, progress=False)
    new = posterior.predict(X[rows:])
    return rmse(posterior.predict(X[:rows]), y[:rows]), rmse(new, y[rows:]), coverage(new, y[rows:])


def weight_decay() -> list[list[str]]:
    """scikit-learn's L2 penalty is a normal prior whose variance is the noise's over alpha."""
    X, y = make_friedman1(200, 6, noise=1.0, random_state=0)
    X, y, alpha, rows = X - 0.5, (y - 14) / 5, 0.1, []
    settings = {
        "activation": "tanh",
        "solver": "lbfgs",
        "tol": 1e-9,
        "max_iter": 10**5,
        "max_fun": 10**5,
    }
    peer = MLPRegressor(hidden_layer_sizes=(6,), alpha=alpha, random_state=0, **settings).fit(X, y)
    network, weights = sl.from_sklearn(peer)
    for factor in (1, 2):
        # It does not penalise biases.
        decayed, free = priors.Normal(factor * 0.2 / alpha**0.5), priors.Normal(1e6)
        prior = {"w0": decayed, "w1": decayed, "b0": free, "b1": free}
        model = sl.Model(network, prior, likelihoods.Gaussian(0.2), standardize=False)
        mode = sl.approximate(
            model, X, y, sl.MAP(batch_size=200, learning_rate=0.01), init=weights, progress=False
        )
        gap = max(np.abs(mode.weights[name][0, 0] - weights[name]).max() for name in weights)
        rows.append(["matching alpha" if factor == 1 else "twice as wide", f"{gap:.4f}"])
    return rows


def diagnostic_test(base_rates: tuple[float, ...]) -> list[float]:
    """The chance of disease after a positive test, which finds 90% and falsely alarms 20%."""
    positive, diseased, counts = [1, 0, 1, 0], [True, True, False, False], [9000, 1000, 2000, 8000]
    model = sl.Model(sl.MLP(()), likelihood=likelihoods.Bernoulli())
    predictive = sl.sample(model, positive, diseased, sample_weight=counts, progress=False).predict(
        [1]
    )
    return [predictive.with_class_prior(rate).proba[0, 1] for rate in base_rates]


def run(small: bool) -> Figure:
    sizes, seeds = ((30, 60), range(2)) if small else ((25, 50, 100, 200, 400, 800), range(5))
    figure, rows = Figure(figsize=(12, 3.4), layout="constrained"), []
    for name, ax in zip(METHODS, figure.subplots(1, 4, sharey=True), strict=True):
        scores = np.array([[_scores(name, size, seed) for seed in seeds] for size in sizes])
        rows.append([name, *(f"{with_error(s[:, 1], 2)} ({s[:, 2].mean():.0%})" for s in scores)])
        for column, label in ((1, "new rows"), (0, "training rows")):
            errors = scores[..., column].std(axis=1, ddof=1) / len(seeds) ** 0.5
            ax.errorbar(sizes, scores[..., column].mean(axis=1), errors, marker="o", label=label)
        ax.axhline(1, color="grey", ls="--", label="the noise")
        ax.set(title=name, xscale="log", xlabel="training rows")
    figure.axes[0].set(ylabel="RMSE")
    ax.legend(frameon=False)
    print_table(
        "RMSE on new rows (and coverage of the 90% interval)", ["rows", *map(str, sizes)], rows
    )
    print_table(
        "MAP, started at scikit-learn's L2 optimum",
        ["prior", "largest change of a weight"],
        weight_decay(),
    )
    chances = (f"{chance:.1%}" for chance in diagnostic_test((0.05, 0.3)))
    print_table(
        "Disease, given a positive test",
        ["base rate", "Bayes's rule", "Saltus"],
        zip(("5%", "30%"), ("19.1%", "65.9%"), chances, strict=True),
    )
    return figure
