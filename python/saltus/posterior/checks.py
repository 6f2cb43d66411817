"""Holds predictions against targets that they have not seen: held out, or each left out in turn.

A check fails only if its gap is both too large for chance and large enough to matter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from saltus.backends.contract import Readout
from saltus.data.arrays import evenly_spaced
from saltus.data.observations import Observations
from saltus.data.rows import Data, Fact
from saltus.posterior import copula
from saltus.posterior.fit import Fit
from saltus.posterior.predictor import Predictor

_ROWS, _DRAWS, _LEAST_ROWS, _LEAST_DRAWS = 2048, 400, 30, 50
_MOST_VALUES, _MOST_LINEAR_INPUTS = 1 << 24, 512
_Z = 3.5  # standard errors. A good fit meets some 30 checks, and fails one about once in 50.
_TOTAL_GAP, _RATE_GAP, _LEVEL_GAP, _LEVEL_BIAS, _LINEAR_GAIN = 0.05, 0.03, 0.06, 0.25, 0.1
_LEAST_EXPLAINED, _NEGLIGIBLE = 0.005, 0.02
_LEVELS = "lowest", "second", "third", "highest"
_BANDS = {
    "below the 90% interval": (0, 0.05),
    "above the 90% interval": (0.95, 1),
    "inside the 90% interval": (0.05, 0.95),
    "inside the 50% interval": (0.25, 0.75),
    "below the median": (0, 0.5),
}


class Check(NamedTuple):
    finding: str
    failed: bool = False


class Column(NamedTuple):
    """One target's rows, or all the classes'. The first two are [row, 1] or [row, class]."""

    y: np.ndarray  # NaN where it is censored
    mean: np.ndarray
    level: np.ndarray | None  # of a number within its predictive distribution
    weights: np.ndarray  # which add up to 1
    size: np.ndarray


def _average(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With its standard error."""
    weights = weights / weights.sum()
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def _is_off(hits: np.ndarray, claimed: np.ndarray, weights: np.ndarray, gap: float) -> bool:
    weights = weights / weights.sum()
    error = np.sqrt(weights**2 @ (claimed * (1 - claimed)))
    return bool(abs(weights @ (hits - claimed)) > gap + 3 * error + weights.max())


def _totals(column: Column) -> Iterator[Check]:
    gap, error = _average(column.mean - column.y, column.weights)
    predicted, seen = column.weights @ column.mean, column.weights @ column.y
    if column.level is None:
        error = (
            np.sqrt(column.weights**2 @ (column.mean * (1 - column.mean))) + column.weights.max()
        )
    off = np.abs(gap) > np.maximum(_Z * error, _TOTAL_GAP * (column.weights @ np.abs(column.y)))
    at = int(np.argmax(np.abs(gap) * (1 + 1e6 * off)))
    if column.level is None:
        text = (
            f"Class totals: the worst is predicted at {predicted[at]:.1%}, and is {seen[at]:.1%}."
        )
    else:
        text = (
            f"Total: the predictions average {predicted[at]:.4g}, and the targets {seen[at]:.4g}."
        )
    yield Check(text, bool(off.any()))


def _calibration(column: Column, flattered: bool) -> Iterator[Check]:
    weights, spread = column.weights, np.std(column.y)
    # With next to no noise, intervals that are too wide are still too narrow to matter.
    flattered = flattered or bool(np.std(column.y - column.mean) < _NEGLIGIBLE * spread)
    if column.level is None:
        order, claimed = column.mean.max(axis=1), column.mean.max(axis=1)
        right = column.y[np.arange(len(weights)), column.mean.argmax(axis=1)]
        bands = {"given the right label": (right, claimed)}
    else:
        order, level = column.mean[:, 0], column.level
        bands = {
            name: (1.0 * ((low <= level) & (level <= high)), np.full(len(level), high - low))
            for name, (low, high) in _BANDS.items()
        }
    quarters = np.array_split(np.argsort(order, kind="stable"), len(_LEVELS))
    groups = {"": (np.arange(len(order)), _RATE_GAP)}
    groups |= {
        f" in the {k} quarter of predictions": (rows, _LEVEL_GAP)
        for k, rows in zip(_LEVELS, quarters, strict=True)
    }
    faults: dict[str, str] = {}  # the first of each kind
    for where, (rows, gap) in groups.items():
        for name, (hits, claimed) in bands.items():
            seen, stated = (
                np.average(each[rows], weights=weights[rows]) for each in (hits, claimed)
            )
            text = (
                f"Calibration{where}: {seen:.0%} of rows are {name}, where it claims {stated:.0%}."
            )
            # Predictions that have partly seen their rows look surer than they claim.
            excused = flattered and (seen > stated) == ("inside" in name or "right" in name)
            if _is_off(hits[rows], claimed[rows], weights[rows], gap) and not excused:
                faults.setdefault("by level" if where else "overall", text)
            elif not where and name.startswith(("inside the 90", "given")):
                summary = text
        residuals = (column.y - column.mean)[rows, 0]
        if where and column.level is not None and not np.isnan(column.y).any():
            bias, error = _average(residuals, weights[rows])
            if abs(bias) > max(
                _Z * error, _LEVEL_BIAS * np.std(column.y - column.mean), _NEGLIGIBLE * spread
            ):
                faults.setdefault("bias", f"Bias{where}: the targets are {bias:+.3g} from them.")
    yield from (Check(text, True) for text in faults.values())
    if not faults:
        yield Check(f"{summary} No quarter of the predictions is far off.")


def _linear_residuals(inputs: np.ndarray, column: Column) -> np.ndarray:
    """Of ridge regression, with each row left out, at the best of a few penalties."""
    roots = np.sqrt(column.weights * len(inputs))[:, None]
    design = np.c_[inputs - inputs.mean(axis=0), np.full(len(inputs), 1e3)] * column.size[:, None]
    left, values, _ = np.linalg.svd(roots * design / column.size.mean(), full_matrices=False)
    tried = []
    for penalty in np.geomspace(1e-3, 1e4, 8):
        kept = values**2 / (values**2 + penalty)
        fitted = left * kept @ (left.T @ (roots * column.y)) / roots
        tried.append((column.y - fitted) / np.maximum(1 - left**2 @ kept, 1e-9)[:, None])
    return min(tried, key=lambda residuals: column.weights @ np.sum(residuals**2, axis=1))


def _gains(column: Column, inputs: np.ndarray | None) -> Iterator[Check]:
    weights, size = column.weights, column.size[:, None]
    ours = np.sum((column.y - column.mean) ** 2, axis=1)
    spread = column.y - size * (weights @ column.y) / (weights @ size)
    if not (constant := weights @ np.sum(spread**2, axis=1)):
        return
    explained = 1 - weights @ ours / constant
    # A few large targets can hide a real ordering from the squared error, but not from the ranks.
    ranks = [np.argsort(np.argsort(a / size, 0, "stable"), 0) for a in (column.y, column.mean)]
    ordered = (
        column.level is not None and np.corrcoef(*np.hstack(ranks).T)[0, 1] > _Z / len(size) ** 0.5
    )
    if explained < _LEAST_EXPLAINED and not ordered:
        yield Check(
            "The fit explains nothing: it predicts no better than a constant. Either the inputs "
            "say nothing about the target, or the pattern is too fine for this network and these "
            "rows.",
            True,
        )
        return
    text = f"Gain: it explains {explained:.1%} of the variance that a constant leaves"
    if inputs is None:
        yield Check(f"{text}. The inputs are too many to compare with a linear model.")
        return
    linear = np.sum(_linear_residuals(inputs, column) ** 2, axis=1)
    loss, error = _average(ours - linear, weights)
    worse = loss > max(_Z * error, _LINEAR_GAIN * (weights @ linear), _LEAST_EXPLAINED * constant)
    yield Check(f"{text}, and a linear model {1 - weights @ linear / constant:.1%}.", bool(worse))


def _unseen(piece: Predictor, left_out: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """The rows' means and levels, and the draws' effective share, by Ionides's (2008) weights."""
    coding, count = piece.lowered.targets, len(piece.draws.weights)
    ratios = np.ones((count, piece.data.rows))
    if left_out is not None:
        logs = -left_out * np.nan_to_num(piece.log_likelihood(), neginf=-1e30)
        ratios = np.exp(logs - logs.max(axis=0))
    effective = ratios.mean(axis=0) ** 2 / np.mean(ratios**2, axis=0)
    ratios = np.minimum(ratios, ratios.mean(axis=0) * count**0.5)
    ratios /= ratios.sum(axis=0)
    means = np.einsum("dr,drc->rc", ratios, piece.read(Readout.MEAN))
    if coding.classes is not None:
        return means, means[:, :0], effective
    random = np.random.default_rng(piece.data.targets.view(np.uint32)[0].sum())  # type: ignore[union-attr]
    levels = np.einsum("dr,drc->rc", ratios, copula.levels(piece, random))
    return coding.scaling.center + coding.scaling.sd * means, levels, effective


def _checks(predictor: Predictor, left_out: np.ndarray | None) -> Iterator[Check]:
    lowered, data = predictor.lowered, predictor.data
    parts = [
        _unseen(p, left_out if left_out is None else left_out[rows])
        for rows, p in predictor.pieces(1 << 18)
    ]
    means, levels, effective = map(np.concatenate, zip(*parts, strict=True))
    flattered = left_out is not None and np.mean(effective < 0.05) > 0.2
    how = "held-out rows" if left_out is None else "training rows, each left out in turn"
    caveat = " Many sway the fit too much for that, so held-out rows would be stricter." * bool(
        flattered
    )
    yield Check(f"The fit was checked on {data.rows:,} {how}.{caveat}")

    (lower, upper), weights = lowered.observed(data), data.targets_and_weights()[1]
    sizes = np.ones(lower.shape) if data.facts is None else data.fact(Fact.SIZE)
    inputs = data.inputs() if lowered.program.inputs <= _MOST_LINEAR_INPUTS else None
    classes = lowered.targets.classes
    for k, mean in enumerate(np.split(means, lower.shape[1], axis=1)):
        used = ~np.isnan(lower[:, k]) & (weights > 0)
        if used.sum() < _LEAST_ROWS or np.all(lower[used, k] == lower[used, k][0]):
            continue
        y = np.where(lower == upper, lower, np.nan)[used, k, None]
        y, level = (
            (y, levels[used, k])
            if classes is None
            else (1.0 * (y == np.arange(len(classes))), None)
        )
        column = Column(
            y, mean[used], level, weights[used] / weights[used].sum(dtype=float), sizes[used, k]
        )
        found = [*_calibration(column, bool(flattered))]
        if np.isnan(y).any():
            found.append(Check("With censored rows, the total and the gain cannot be checked."))
        else:
            found = [
                *_totals(column),
                *found,
                *_gains(column, inputs if inputs is None else inputs[used]),
            ]
        name = f"Target {k}. " * (lower.shape[1] > 1)
        yield from (check._replace(finding=name + check.finding) for check in found)


def check_fit(fit: Fit, data: Data, held_out: Observations | None) -> list[Check]:
    """On ``data`` with the ``held_out`` targets, or else on the training rows, if it can."""
    coding, total = fit.lowered.targets, fit.weights[..., 0].size
    chosen, left_out = evenly_spaced(total, _DRAWS), None
    if held_out is not None:
        predictor = fit.predictor(data, chosen).observing(held_out)
    elif fit.origin == "chains" and total >= _LEAST_DRAWS and hasattr(fit.lowered, "data"):
        predictor = fit.predictor(fit.data, chosen)
    else:
        return []
    data, most = predictor.data, min(_ROWS, _MOST_VALUES // (len(chosen) * predictor.columns) + 64)
    if data.rows < _LEAST_ROWS or coding.predicted < coding.count or not data.total_weight:
        return []
    # In random order, so that no tie is broken by the order of the table.
    data = data.some_rows(np.random.default_rng(0).permutation(data.rows)[:most])
    if held_out is None:
        weights, selection = data.targets_and_weights()[1], fit.lowered.selection
        left_out = np.minimum(weights, 1) if selection is None or selection.counted else weights
    predictor = Predictor(predictor.lowered, predictor.backend, predictor.draws, data)
    with np.errstate(all="ignore"):
        return list(_checks(predictor, left_out))
