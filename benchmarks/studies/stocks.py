"""Next-day forecasts of stocks, walking forward: a forecast uses only the days before it."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

import saltus as sl
from benchmarks import datasets
from benchmarks.scores import with_error
from benchmarks.tables import print_table

FIRST_DAYS, REFIT_DAYS = 500, 250
WINDOW = 20
NETWORKS = {
    "Bayesian": {},
    "Bayesian LSTM": {"network": sl.Sequential([sl.layers.LSTM(8)])},
    "conventional": {"method": "mle"},
}


def features(prices: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """For each day, what was known the evening before; and that day's return in percent."""
    returns = 100 * np.log(prices).diff()
    columns = {f"{lag} back": returns.shift(lag) for lag in range(1, 6)}
    columns |= {f"sd of {days}": returns.shift(1).rolling(days).std() for days in (5, WINDOW)}
    X = pd.DataFrame(columns).dropna()
    return X, returns[X.index]


def windows(prices: pd.Series) -> np.ndarray:
    """For the same days, the returns before each, as [day, step, 1]."""
    returns = 100 * np.diff(np.log(prices))
    return np.lib.stride_tricks.sliding_window_view(returns[:-1], WINDOW)[..., None]


def walk(prices: pd.Series, name: str, effort: float, seed: int) -> pd.DataFrame:
    X, y = features(prices)
    X, parts = windows(prices) if "LSTM" in name else X, []
    for day in range(FIRST_DAYS, len(y), REFIT_DAYS):
        past, coming = slice(day), slice(day, day + REFIT_DAYS)
        actual = y.iloc[coming]
        if name in NETWORKS:
            fit = sl.BNNRegressor(effort=effort, random_state=seed, **NETWORKS[name])
            p = fit.fit(X[past], y.iloc[past]).predictive(X[coming])
            mean, (lower, upper), log_prob = p.mean, p.interval(0.9), p.log_prob(actual)
        else:
            law = stats.norm(0, y.iloc[past].std())
            mean, (lower, upper), log_prob = 0.0, law.interval(0.9), law.logpdf(actual)
        parts.append(
            pd.DataFrame(
                {
                    "actual": actual,
                    "mean": mean,
                    "lower": lower,
                    "upper": upper,
                    "log_prob": log_prob,
                }
            )
        )
    return pd.concat(parts)


def _scores(days: pd.DataFrame) -> tuple[float, float, float]:
    inside = days["actual"].between(days["lower"], days["upper"])
    return np.mean((days["mean"] - days["actual"]) ** 2), -days["log_prob"].mean(), inside.mean()


def report(small: bool, ax: Axes) -> None:
    if small:
        prices = pd.DataFrame(
            {"generated": np.exp(np.random.default_rng(0).normal(0, 0.01, 700).cumsum())}
        )
    else:
        prices = pd.read_csv(
            datasets.folder("stocks") / "adj_close.csv", index_col="date", parse_dates=True
        )
    names, effort, rows = (*NETWORKS, "random walk"), 0.03 if small else 0.2, []
    for ticker in prices:
        walks = {
            name: [walk(prices[ticker], name, effort, seed) for seed in range(3)] for name in names
        }
        scores = [np.array([_scores(days) for days in walks[name]]) for name in names]
        # The error is over days, of the Bayesian network's squared error less the random walk's.
        days = walks["Bayesian"][0]
        gap = with_error((days["mean"] - days["actual"]) ** 2 - days["actual"] ** 2)
        losses = [*(with_error(each[:, 0]) for each in scores[:-1]), f"{scores[-1][0, 0]:.3f}"]
        rows.append(
            [
                ticker,
                *losses,
                gap,
                *(
                    " / ".join(f"{each[:, k].mean():{form}}" for each in scores)
                    for k, form in ((1, ".2f"), (2, ".0%"))
                ),
            ]
        )
    ax.fill_between(
        days.index, days["lower"], days["upper"], alpha=0.3, label="Bayesian 90% interval"
    )
    ax.plot(days["actual"], ".", ms=2, color="black", label="what happened")
    ax.set(ylabel="return, %", title=f"{ticker}, a day ahead")
    ax.tick_params("x", rotation=30)
    ax.legend(frameon=False)
    header = ["ticker", *names, "Bayesian less walk", "NLL of the four", "coverage of the four"]
    print_table("Mean squared error of the next day's return, in percent", header, rows)
