"""MCMC, variational inference and dropout, on a phoneme that the network was never taught."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

import saltus as sl
from benchmarks import datasets
from benchmarks.scores import with_error
from benchmarks.tables import print_table
from saltus import layers, likelihoods, priors

FILTERS = sl.Sequential([layers.Conv1D(8, 9, "relu", stride=4), layers.AveragePool(2)])
MODELS = {
    "convolution": sl.Model(FILTERS, likelihood=likelihoods.Categorical()),
    "softmax": sl.Model(sl.MLP(()), priors.Normal(1.0), likelihoods.Categorical()),
    "MLP": sl.Model(sl.MLP((32,), "relu"), likelihood=likelihoods.Categorical()),
}
EPOCHS = 200
METHODS = {"conventional": sl.MLE, "MCMC": None, "variational": sl.VI, "dropout": sl.Dropout}


def _split(small: bool) -> datasets.Split:
    if small:
        X, y = load_digits(n_class=3, return_X_y=True)
        return datasets.stratified(X, y.astype(str))
    X, y = datasets.table("phoneme")
    train = pd.read_csv(datasets.folder("phoneme") / "speakers.csv")["split"].to_numpy() == "train"
    return datasets.Split(X[train], y[train], X[~train], y[~train])


def _fit(model: sl.Model, method, X, y, seed: int, small: bool) -> sl.Posterior:
    options, length = {"seed": seed, "progress": False}, 5 if small else 40
    if method is None:
        return sl.sample(model, X, y, chains=2, warmup=length, draws=length, **options)
    settings = {"rate": 0.3} if method is sl.Dropout else {}
    return sl.approximate(
        model, X, y, method(epochs=EPOCHS // (1 + 9 * small), **settings), draws=200, **options
    )


def _spread(ax: Axes, posterior: sl.Posterior, conventional: sl.Posterior, row: np.ndarray) -> None:
    draws = posterior.predict_draws(row[None]).reshape(-1, len(posterior.classes))
    for label, values, single in zip(
        posterior.classes, draws.T, conventional.predict(row[None]).proba[0], strict=True
    ):
        color = ax.hist(values, np.linspace(0, 1, 21), density=True, alpha=0.5, label=str(label))[
            2
        ][0].get_facecolor()
        ax.axvline(single, color=color[:3], lw=2.5)
    ax.set(xlabel="probability", yticks=[], ylim=(0, 8))


def run(small: bool) -> Figure:
    (spectra, y, test_spectra, y_test), rows, shown = _split(small), [], {}
    labels, seeds = np.unique(y), range(2 if small else 3)
    for model_name, model in MODELS.items():
        X, X_test = (
            a[..., None] if model.network is FILTERS else a for a in (spectra, test_spectra)
        )
        for name, method in METHODS.items():
            if method is sl.Dropout and not model.network.layers:
                continue
            scores = np.empty((len(seeds), len(labels), 4))
            for seed in seeds:
                for k, unseen in enumerate(labels):
                    posterior = _fit(model, method, X[y != unseen], y[y != unseen], seed, small)
                    p, novel = posterior.predict(X_test), y_test == unseen
                    flags = (
                        roc_auc_score(novel, p.entropy),
                        roc_auc_score(novel, p.mutual_information),
                    )
                    scores[seed, k] = (
                        np.mean((p.label == y_test)[~novel]),
                        *flags,
                        posterior.seconds,
                    )
            shown[name] = posterior
            accuracy, entropy, information, seconds = scores.mean(axis=1).T
            spread = "" if method is sl.MLE else with_error(information)
            each = " ".join(f"{value:.2f}" for value in scores[..., 1].mean(axis=0))
            rows.append(
                [
                    model_name,
                    name,
                    with_error(accuracy),
                    with_error(entropy),
                    spread,
                    each,
                    f"{seconds.mean():.2f}",
                ]
            )
    header = [
        "model",
        "method",
        "accuracy",
        "AUROC, entropy",
        "AUROC, mutual information",
        f"by entropy, without {' '.join(labels)}",
        "s",
    ]
    print_table("Flagging the phoneme that was left out", header, rows)

    figure = Figure(figsize=(11, 3.4), layout="constrained")
    conventional = shown.pop("conventional")
    # A typical case: the row of median confidence under the conventional network.
    novel = X_test[y_test == labels[-1]]
    row = novel[np.argsort(conventional.predict(novel).entropy)[len(novel) // 2]]
    for ax, (name, posterior) in zip(figure.subplots(1, 3), shown.items(), strict=True):
        _spread(ax, posterior, conventional, row)
        ax.set_title(name)
    ax.legend(frameon=False)
    figure.suptitle(
        f"One '{labels[-1]}', never taught. Lines are the conventional network's softmax."
    )
    return figure
