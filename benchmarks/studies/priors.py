"""Priors on digits (Bai and Quan 2017)."""

import numpy as np
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import load_digits, make_moons
from sklearn.metrics import precision_recall_fscore_support

import saltus as sl
from benchmarks import datasets
from benchmarks.scores import with_error
from benchmarks.tables import print_table
from saltus import likelihoods, priors


def _by_layer(first, second) -> dict:
    return {"w0": first, "b0": first, "w1": second, "b1": second}


# Each with the precision, recall and F1 that they report.
PRIORS = {
    "Normal(0, 1)": (priors.Normal(1.0), "0.945, 0.946, 0.945"),
    "Laplace(0, 1)": (priors.Laplace(1.0), "0.938, 0.936, 0.936"),
    "Cauchy(2.5), Cauchy(1)": (
        _by_layer(priors.Cauchy(2.5), priors.Cauchy(1.0)),
        "0.966, 0.961, 0.965",
    ),
    "Normal, half-Cauchy scales": (
        _by_layer(*(priors.Normal(priors.HalfCauchy(s)) for s in (2.5, 1.0))),
        "",
    ),
}
# They give neither the width, the noise nor the pixels' scale. These were set on validation rows.
NETWORK, NOISE = sl.MLP((100,), "relu"), 0.1
PIXEL_SCALES = {True: 128, False: 16}  # for one-hot targets, and for the softmax


def classify(prior, one_hot: bool, split: datasets.Split, length: int, seed: int) -> np.ndarray:
    likelihood = likelihoods.Gaussian(NOISE) if one_hot else likelihoods.Categorical()
    model = sl.Model(NETWORK, prior, likelihood, standardize=False)
    X, X_test = (
        (each - split.X_train.mean(axis=0)) / PIXEL_SCALES[one_hot]
        for each in (split.X_train, split.X_test)
    )
    y = np.eye(10)[split.y_train] if one_hot else split.y_train
    options = {"warmup": length, "draws": length, "seed": seed, "progress": False}
    predictive = sl.sample(model, X, y, **options).predict(X_test)
    return predictive.mean.argmax(axis=1) if one_hot else predictive.label


def _figure(length: int) -> Figure:
    figure, w = Figure(figsize=(11, 4.2), layout="constrained"), np.linspace(-8, 8, 401)
    left, right = figure.subplots(1, 2)
    laws = {"Normal(0, 1)": stats.norm(), "Laplace(0, 1)": stats.laplace()}
    laws |= {f"Cauchy({s}), layer {k}": stats.cauchy(scale=s) for k, s in ((1, 2.5), (2, 1))}
    for name, law in laws.items():
        left.plot(w, law.pdf(w), label=name)
    left.set(xlabel="weight", ylabel="density", title="The priors")
    left.legend(frameon=False)
    X, y = make_moons(200, noise=0.2, random_state=0)
    model = sl.Model(sl.MLP((10,)), priors.Normal(1.0), likelihoods.Bernoulli())
    posterior = sl.sample(model, X, y, warmup=3 * length, draws=3 * length, progress=False)
    sl.plots.uncertainty_map(posterior, X, y, ax=right).set_title("Uncertainty on two classes")
    return figure


def run(small: bool) -> Figure:
    X, y = load_digits(return_X_y=True)
    length, rows = 4 if small else 30, []
    splits = [
        datasets.stratified(X, y, seed, 0.7 if small else 0.3) for seed in range(2 if small else 4)
    ]
    for one_hot in (True, False):
        for name, (prior, theirs) in PRIORS.items():
            scores = [
                precision_recall_fscore_support(
                    split.y_test,
                    classify(prior, one_hot, split, length, seed),
                    average="macro",
                    zero_division=0,
                )[:3]
                for seed, split in enumerate(splits)
            ]
            cells = map(with_error, np.transpose(scores))
            rows.append(["Gaussian" if one_hot else "softmax", name, theirs * one_hot, *cells])
    print_table(
        "Digits", ["likelihood", "prior", "Bai and Quan", "precision", "recall", "F1"], rows
    )
    return _figure(length)
