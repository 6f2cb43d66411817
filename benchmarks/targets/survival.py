"""Times to an event, and ordered answers, beside the classical models."""

import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import saltus as sl
from benchmarks.tables import print_table
from benchmarks.targets import peers, tables


def brier(alive: np.ndarray, grid: np.ndarray, time: np.ndarray, event: np.ndarray) -> float:
    """Of survival probabilities [time, row], with Graf's (1999) weights for censoring."""
    from lifelines import KaplanMeierFitter

    followed = KaplanMeierFitter().fit(time, ~event).survival_function_at_times
    at_event, at_grid = (followed(each).to_numpy() for each in (time - 1e-6, grid))
    past = time <= grid[:, None]
    return float(
        np.mean(past * event * alive**2 / at_event + ~past * (1 - alive) ** 2 / at_grid[:, None])
    )


def _classical(
    X: np.ndarray, time: np.ndarray, event: np.ndarray, X_test: np.ndarray, grid: np.ndarray
) -> list[np.ndarray]:
    from lifelines import CoxPHFitter, WeibullAFTFitter

    rows, new = (pd.DataFrame((a - X.mean(0)) / X.std(0)).add_prefix("x") for a in (X, X_test))
    rows = rows.assign(time=time, event=event)
    # Cox's full Newton steps overshoot on flchain's outliers.
    cox = CoxPHFitter(penalizer=1e-4).fit(rows, "time", "event", fit_options={"step_size": 0.3})
    fits = cox, WeibullAFTFitter(penalizer=1e-4).fit(rows, "time", "event")
    return [fit.predict_survival_function(new, times=grid).to_numpy() for fit in fits]


def survival(seed: int = 0) -> None:
    rows = []
    for name, (clock, status, dropped) in tables.SURVIVAL.items():
        table = tables.from_r("survival", name)
        time, event = table[clock].to_numpy(float).clip(0.5), table[status].to_numpy(bool)
        X = table.drop(columns=[clock, status, *dropped])
        grid, scores = np.linspace(*np.quantile(time[event], [0.05, 0.9]), 20), []
        for train, test in KFold(4, shuffle=True, random_state=seed).split(X):
            numbers, upper = peers.numbers(X), np.where(event, time, np.inf)[train]
            with warnings.catch_warnings(action="ignore"):
                curves = _classical(numbers[train], time[train], event[train], numbers[test], grid)
                fit = sl.BNNRegressor().fit(X.iloc[train], time[train], y_upper=upper)
            predictive = fit.predictive(X.iloc[test])
            curves.append(np.array([1 - predictive.cdf(at) for at in grid]))
            scores.append([brier(each, grid, time[test], event[test]) for each in curves])
        rows.append([name, *(f"{score:.4f}" for score in np.mean(scores, axis=0))])
    print_table("Integrated Brier score, in four folds", ["data", "Cox", "Weibull", "Saltus"], rows)


def ordinal(seed: int = 0) -> None:
    from statsmodels.miscmodels.ordinal_model import OrderedModel

    table = tables.from_r("carData", "WVS")
    y = table.pop("poverty").map({"Too Little": 0, "About Right": 1, "Too Much": 2}).to_numpy(int)
    numbers, losses = peers.numbers(table), []
    for train, test in KFold(4, shuffle=True, random_state=seed).split(y):
        theirs = OrderedModel(y[train], numbers[train], distr="logit").fit(method="bfgs", disp=0)
        ours = sl.BNNClassifier(likelihood=sl.likelihoods.Ordinal()).fit(
            table.iloc[train], y[train]
        )
        both = theirs.predict(numbers[test]), ours.predict_proba(table.iloc[test])
        losses.append([log_loss(y[test], proba) for proba in both])
    row = ["WVS", *(f"{loss:.4f}" for loss in np.mean(losses, axis=0))]
    print_table("Log loss, in four folds", ["data", "ordered logit", "Saltus"], [row])
