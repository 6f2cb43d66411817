"""The four network examples of Neal's Flexible Bayesian Modeling software, with his priors."""

import json

import numpy as np
import pandas as pd

import saltus as sl
from benchmarks import datasets
from benchmarks.tables import print_table
from saltus import likelihoods, priors

SAMPLERS = (sl.MAMS(), sl.HMC(), sl.NUTS())
TRANSITIONS = {"MAMS": 8000, "HMC": 2000, "NUTS": 1000}


def _width(width: float, alpha: float, multiple: float = 1) -> priors.GammaPrecision:
    """His ``width:alpha``: a Gamma precision of shape alpha / 2 and mean multiple / width²."""
    return priors.GammaPrecision(alpha / 2, alpha / 2 * width**2 / multiple)


def _model(name: str, hidden: int) -> sl.Model:
    vague = _width(0.05, 0.5)
    prior = {
        "w0": priors.Normal(vague),
        "b0": priors.Normal(vague),
        "w1": priors.Normal(_width(0.05, 0.5, hidden)),
        "b1": priors.Normal(100.0),
    }
    if name == "cdata":
        # x0.2:0.5:1, on four inputs. Each input's precision has the group's as its mean.
        prior["w0"] = priors.ARD(priors.Normal(_width(0.2, 0.5, 4**2)), local=_width(1, 1))
        prior["b1"] = priors.Normal(vague)
    likelihood = {
        "rdata": likelihoods.Gaussian(vague),
        "odata": likelihoods.StudentT(4, vague),
        "bdata": likelihoods.Bernoulli(),
        "cdata": likelihoods.Categorical(),
    }[name]
    return sl.Model(sl.MLP((hidden,)), prior, likelihood, standardize=False)


def _scores(predictive: sl.Predictive, y: np.ndarray) -> dict[str, float]:
    scores = {"mean_log_prob": predictive.log_prob(y).mean()}
    if isinstance(predictive, sl.NumericPredictive):
        return scores | {"mse": np.mean((predictive.mean - y) ** 2)}
    brier = np.sum((predictive.proba - (y[:, None] == predictive.classes)) ** 2, axis=1).mean()
    return scores | {"error_rate": np.mean(predictive.label != y), "brier": brier}


def report() -> None:
    folder = datasets.folder("fbm")
    reported, rows = json.loads((folder / "reported.json").read_text()), []
    for name in ("rdata", "bdata", "cdata", "odata"):
        train, test = (pd.read_csv(folder / f"{name}_{part}.csv") for part in ("train", "test"))
        model, scores = _model(name, *reported[name]["hidden_layers"]), []
        for sampler in SAMPLERS:
            count = TRANSITIONS[type(sampler).__name__]
            options = {"warmup": count, "draws": count, "thin": count // 1000, "progress": False}
            posterior = sl.sample(model, train.drop(columns="y"), train.y, sampler, **options)
            scores.append(_scores(posterior.predict(test), test.y.to_numpy()))
        # His longest run.
        for measure, figure in reported[name]["results"][-1].items():
            if measure != "iterations":
                value, error = figure
                worse = -1 if measure == "mean_log_prob" else 1
                cells = [
                    f"{s[measure]:.4f} ({worse * (s[measure] - value) / error:+.1f})"
                    for s in scores
                ]
                rows.append([name, measure, f"{value} ± {error}", *cells])
    title = "Test scores, and in brackets how many of Neal's standard errors worse than his"
    print_table(title, ["data", "score", "Neal", *TRANSITIONS], rows)
