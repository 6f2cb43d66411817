"""Plots of a posterior or a fitted estimator. Each draws on ``ax``, or new axes, and returns it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from saltus import arguments, scores
from saltus.api.posterior import Posterior
from saltus.lowering.prior import draw_prior
from saltus.posterior.predictive import ClassPredictive

_BLUE, _GREY, _INK = "#2a6fb0", "#a9b1bc", "#1d2430"
_GRID = 120
_MOST_POINTS = 5000


def _axes(
    ax: Any, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4), **options: Any
) -> Any:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]
    for each in np.ravel(ax):
        each.spines[["top", "right"]].set_visible(False)
    return ax


def _text(name: object) -> str:
    """Matplotlib reads what is between dollar signs as a formula."""
    return str(name).replace("$", r"\$")


def _posterior(fit: Any) -> Posterior:
    posterior = getattr(fit, "posterior_", fit)
    arguments.instance("fit", posterior, Posterior, "a posterior or a fitted estimator")
    return posterior


def _predict(fit: Any, X: Any) -> Any:
    return fit.predictive(X) if hasattr(fit, "predictive") else _posterior(fit).predict(X)


def _inputs(fit: Any, X: Any, count: int) -> tuple[np.ndarray, list[str]]:
    """Numbers, in the order that the fit takes an array in, and their names."""
    names = _posterior(fit).columns
    values = np.asarray(X[list(names)] if names and hasattr(X, "columns") else X, dtype=np.float64)
    values = values.reshape(len(values), -1)
    if values.shape[1] != count:
        raise ValueError(
            f"This plot needs a model of {count} input(s), but X has shape {values.shape}."
        )
    return values, [
        _text(name) for name in names or (["x"] if count == 1 else ["input 0", "input 1"])
    ]


def _span(values: np.ndarray, margin: float, points: int) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    return np.linspace(low - margin * (high - low), high + margin * (high - low), points)


def bands(
    fit: Any, X: Any, y: ArrayLike | None = None, *, margin: float = 0.25, ax: Any = None
) -> Axes:
    """For one input: the mean and the 50% and 90% intervals, over ``X`` and a ``margin`` beyond."""
    x, (name,) = _inputs(fit, X, 1)
    grid = _span(x, margin, 2 * _GRID)
    predictive = _predict(fit, grid[:, None])
    if isinstance(predictive, ClassPredictive) or predictive.mean.ndim > 1:
        raise ValueError("bands needs a model of one numeric target.")
    ax = _axes(ax)
    for level, alpha in ((0.9, 0.18), (0.5, 0.3)):
        label = f"{level:.0%} interval"
        ax.fill_between(grid, *predictive.interval(level), fc=_BLUE, alpha=alpha, label=label)
    ax.plot(grid, predictive.mean, color=_BLUE, label="mean")
    if y is not None:
        ax.scatter(
            x[:_MOST_POINTS, 0], np.ravel(y)[:_MOST_POINTS], s=7, color=_INK, alpha=0.6, lw=0
        )
    ax.set(xlabel=name, ylabel=_text(getattr(y, "name", None) or "y"), xlim=grid[[0, -1]])
    ax.legend(frameon=False)
    return ax


def uncertainty_map(
    fit: Any, X: Any, y: ArrayLike | None = None, *, margin: float = 0.25, ax: Any = None
) -> Axes:
    """For two inputs: the uncertainty that more data would remove, with the rows on top."""
    values, names = _inputs(fit, X, 2)
    grid = np.meshgrid(*(_span(column, margin, _GRID) for column in values.T))
    points, columns = np.stack(grid, axis=-1).reshape(-1, 2), _posterior(fit).columns
    predictive = _predict(fit, pd.DataFrame(points, columns=columns) if columns else points)
    ax = _axes(ax, size=(6, 4.6))
    labels = isinstance(predictive, ClassPredictive)
    spread = predictive.mutual_information if labels else predictive.epistemic_std
    filled = ax.contourf(
        *grid, spread.reshape(_GRID, _GRID, -1).mean(axis=-1), 12, cmap="Greys", alpha=0.75
    )
    ax.figure.colorbar(
        filled, ax=ax, label="mutual information, nats" if labels else "epistemic sd"
    )
    values = values[:_MOST_POINTS]
    if labels and y is not None:
        for label in predictive.classes:
            points = values[np.ravel(y)[:_MOST_POINTS] == label].T
            ax.scatter(*points, s=14, lw=0.3, ec="white", label=f" {_text(label)}")
        ax.legend(loc="upper right")
    else:
        ax.scatter(*values.T, s=9, color=_BLUE, lw=0)
    ax.set(xlabel=names[0], ylabel=names[1])
    return ax


def draw_calibration(curve: scores.Calibration, ax: Any = None) -> Axes:
    """Bars span two standard errors either way."""
    ax, (claimed, observed, rows) = _axes(ax, size=(4.6, 4.2)), curve
    low = np.floor(10 * min(claimed.min(), observed.min()) - 0.3).clip(0) / 10
    ax.plot([low, 1], [low, 1], color=_GREY, ls="--")
    errors = 2 * np.sqrt(claimed * (1 - claimed) / rows)
    ax.errorbar(claimed, observed, errors, fmt="o", color=_BLUE, ecolor=_GREY, ms=5)
    ax.set(xlabel="claimed probability", ylabel="how often it held")
    ax.set(xlim=(low, 1.02), ylim=(low - 0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return ax


def calibration(fit: Any, X: Any, y: ArrayLike, *, ax: Any = None) -> Axes:
    """How often labels were right, or intervals held, against how often they claimed to."""
    return draw_calibration(scores.calibration(_predict(fit, X), y), ax)


def draw_residuals(groups: np.ndarray, ax: Any = None) -> Axes:
    """From ``Assessment.residuals``."""
    ax, (mean, low, median, high, lower, upper) = _axes(ax), groups.T
    ax.axhline(0, color=_GREY, lw=1)
    ax.fill_between(mean, lower, upper, color=_BLUE, alpha=0.2, label="predicted 90% interval")
    label = "median and middle 90% of residuals"
    ax.errorbar(mean, median, [median - low, high - median], fmt="o", c=_INK, ms=4, label=label)
    ax.set(xlabel="prediction", ylabel="observed less predicted")
    ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, fontsize="small")
    return ax


def confusion(fit: Any, X: Any, y: ArrayLike, *, ax: Any = None) -> Axes:
    """Each true class's rows, as shares by predicted class."""
    predictive = _predict(fit, X)
    if not isinstance(predictive, ClassPredictive):
        raise ValueError("confusion needs a model of labels.")
    counts, names = scores.confusion(predictive, y), [_text(each) for each in predictive.classes]
    shares, ax = counts / counts.sum(axis=1, keepdims=True).clip(1), _axes(ax, size=(5.2, 4.8))
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts) if len(names) <= 16 else ():
        share = shares[row, column]
        ink = "white" if share > 0.6 else _INK
        ax.text(column, row, f"{share:.0%}", ha="center", va="center", size="small", color=ink)
    slant = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 40 else {}
    ax.set_xticks(range(len(names)), names, **slant)
    ax.set_yticks(range(len(names)), names)
    ax.set(xlabel="predicted class", ylabel="true class")
    return ax


def relevance(fit: Any, *, most: int = 20, ax: Any = None) -> Axes:
    """The inputs with the largest shares of ``Posterior.relevance``."""
    posterior = _posterior(fit)
    shares = posterior.relevance()
    order = np.argsort(-shares, kind="stable")[: arguments.whole("most", most, 1)][::-1]
    names = posterior.columns or [f"input {i}" for i in range(len(shares))]
    ax = _axes(ax, size=(6, 1 + 0.28 * len(order)))
    ax.barh(
        range(len(order)), shares[order], color=_BLUE, tick_label=[_text(names[i]) for i in order]
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="share of what reaches the first layer")
    return ax


def traces(fit: Any, X: Any = None, *, ax: Any = None) -> np.ndarray:
    """Each chain's log density and learned scales, and its predictions at three rows of ``X``."""
    posterior = _posterior(fit)
    series = {"log density": posterior.stats["lp"]} if "lp" in posterior.stats else {}
    layout = posterior._fit.lowered.layout
    for name, values in posterior.scales.items():
        role = layout.weights.get(name, layout.scales[name]).role
        if values.ndim == 2 and role != "bias" and np.ptp(values) > 0:
            series[name if role == "noise" else f"{name} scale"] = values
    if X is not None:
        predictions = posterior.predict_draws(X[:3])
        predictions = predictions.reshape(*predictions.shape[:3], -1)[..., -1]
        series |= {f"row {row}": predictions[..., row] for row in range(predictions.shape[2])}
    if not series:
        raise ValueError(f"{posterior.method} has no chains to trace. Give X to see its draws.")
    axes = np.ravel(_axes(ax, len(series), size=(7, 0.6 + 1.15 * len(series)), sharex=True))
    for each, (name, values) in zip(axes, series.items(), strict=True):
        each.plot(values[:10].T, lw=0.7, alpha=0.85)
        each.set(ylabel=name)
    axes[-1].set(xlabel="draw")
    return axes


def prior_and_posterior(fit: Any, *, ax: Any = None) -> np.ndarray:
    """Each layer's weights, in standardised units, before and after the data."""
    fit = _posterior(fit)._fit
    program, blocks = fit.lowered.program, fit.lowered.layout.weights
    count = int(np.clip(2**21 // program.size, 20, 2000))
    before = draw_prior(program, count, np.random.default_rng(0))[0]
    after = fit.weights.reshape(-1, program.size)
    after = after[:: len(after) // count + 1]
    names = [name for name, block in blocks.items() if block.role == "weight"]
    axes = np.ravel(_axes(ax, 1, len(names), size=(0.8 + 2.7 * len(names), 3)))
    for each, name in zip(axes, names, strict=True):
        samples = [part[:, blocks[name].span].ravel() for part in (before, after)]
        reach = 1.3 * max(
            np.quantile(np.abs(samples[0]), 0.8), np.quantile(np.abs(samples[1]), 0.98)
        )
        edges = np.linspace(-reach, reach, 62)
        for sample, color, label in zip(
            samples, (_GREY, _BLUE), ("prior", "posterior"), strict=True
        ):
            density = np.histogram(sample, edges)[0] / (len(sample) * (edges[1] - edges[0]))
            each.stairs(density, edges, fill=True, color=color, alpha=0.6, label=label)
        each.set(xlabel=name, yticks=[])
    axes[0].set(ylabel="density")
    axes[-1].legend(frameon=False, fontsize="small")
    return axes
