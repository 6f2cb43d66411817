"""Finds a target's bounds, point masses, whole numbers and skew, and makes a warp of them."""

from typing import Any, NamedTuple

import numpy as np

from saltus.data.warp import NARROW, STEPS, Warp
from saltus.model.likelihoods.location_scale import SMALLEST_NOISE, resolution
from saltus.model.likelihoods.mixture import LOGISTIC_SD

_KNOTS, _MOST_ROWS, _PLAIN_VALUES = 32, 1 << 17, 20
# A point mass has so many rows, and is so many times as common as the values around it.
_ATOM_ROWS, _ATOM_SHARE, _ATOM_EXCESS, _MOST_ATOMS = 16, 0.02, 4, 12
# A wild value is one of so few rows. It lies many times the others' range beyond them or, on a
# scale that makes even heavy tails exponential, many times the usual excess of their top tenth.
_WILD_ROWS, _WILD_SHARE, _WILD_RANGES, _WILD_EXCESSES = 2, 1e-3, 100, 8
# Values whose 97th percentile is this many times their median get a log scale. With less skew a
# mixture does as well without one, and its mean is steadier.
_SKEWED = 12
# Values are close to a bound if 2% are within this share of the median distance.
_CLOSE, _KNEE_LEVEL = 0.2, 0.15
_LEAST_STEP = 1e-3  # between latent knots


class Shape(NamedTuple):
    values: np.ndarray  # the distinct ones that are not wild
    rows: np.ndarray  # how many hold each
    whole: bool
    atoms: np.ndarray  # a mask
    bounds: tuple[float, float]
    reach: tuple[float, float]


def _reach(y: np.ndarray) -> tuple[float, float]:
    """Of sorted values."""
    most, ends, values = max(int(_WILD_SHARE * len(y)), _WILD_ROWS), [], np.unique(y)
    if len(values) < 15 * most:
        return -np.inf, np.inf
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75])
    for sign in (-1, 1):
        side = (sign * y)[::sign]
        tail = np.arcsinh(
            (side[-max(len(values) // 10, 20) - most :] - sign * middle) / (high - low)
        )
        top, excess = side[-most - 1 :], np.mean(tail[:-most] - tail[0])
        ranges = top[:-1] - side[most]
        wild = np.diff(top) > _WILD_RANGES * ranges
        wild |= (np.diff(tail[-most - 1 :]) > _WILD_EXCESSES * excess) & (np.diff(top) > ranges)
        ends.append(float((top[:-1] + ranges / 20)[np.argmax(wild)]) if wild.any() else np.inf)
    return -ends[0], ends[1]


def _atoms(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    total = rows.sum()
    if len(rows) <= _MOST_ATOMS and total >= 10 * len(rows) and np.mean(rows == 1) <= 1 / 4:
        return np.ones(len(rows), dtype=bool)
    # Less will do at an end, where a limit of the instrument piles rows up, and at zero.
    special = (values == 0) | np.isin(values, values[[0, -1]])
    atoms = rows >= max(_ATOM_ROWS, _ATOM_SHARE * total) / np.where(special, 4, 1)
    for at in np.flatnonzero(atoms):
        around = np.r_[rows[max(at - 5, 0) : at], rows[at + 1 : at + 6]]
        atoms[at] = rows[at] >= _ATOM_EXCESS * np.median(around)
    atoms[np.argsort(-rows * atoms, kind="stable")[_MOST_ATOMS:]] = False
    return atoms


def examine(y: np.ndarray) -> Shape:
    """``y`` holds one target's finite values."""
    low, high, whole = y.min(), y.max(), bool(np.all(y % 1 == 0) and np.abs(y).max() < 2**50)
    y = np.sort(y[:: len(y) // _MOST_ROWS + 1])
    reach = _reach(y)
    values, rows = np.unique(y[(y >= reach[0]) & (y <= reach[1])], return_counts=True)
    if len(values) < 2:
        return Shape(values, rows, False, rows < 0, (-np.inf, np.inf), (-np.inf, np.inf))
    # Multiples of a larger step are point masses, or rounded numbers.
    whole = whole and np.gcd.reduce(np.diff(values).astype(np.int64)) == 1
    atoms, bounds = _atoms(values, rows), [-np.inf, np.inf]
    if low >= 0 or high <= 0:
        bounds[int(low < 0)] = 0.0
    if low >= 0 and 0.5 < high <= 1:
        bounds[1] = 1.0
    for end, extreme in ((0, low), (-1, high)):
        # A common value with none beyond it is a limit. The last of a thinning tail is not.
        piled = rows[end] >= max(10, _ATOM_SHARE * rows.sum()) and rows[end] > rows[3 * end + 1] / 3
        if values[end] == extreme and (piled if whole else atoms[end]):
            bounds[end] = float(extreme)
    return Shape(values, rows, whole, atoms & (not whole), (bounds[0], bounds[1]), reach)


def is_plain(y: np.ndarray) -> bool:
    """Whether normal noise would leave no bound, point mass or rounding to speak of."""
    if len(np.unique(y)) < _PLAIN_VALUES:
        return False
    shape = examine(y)
    if shape.atoms.any() or np.isfinite(shape.reach).any():
        return False
    return len(_curve(shape)[0]) == 2 and not np.isin(shape.bounds, shape.values).any()


def _score(shape: Shape, at: float, inclusive: bool) -> float:
    """The logistic score of the share of rows below a value, or up to it."""
    total = shape.rows.sum()
    below = shape.rows[shape.values <= at if inclusive else shape.values < at].sum()
    return np.log((below + 0.5) / (total - below + 0.5)) / LOGISTIC_SD


def _bend(distances: np.ndarray, knee: float, offset: float) -> np.ndarray:
    """What turns distances from a bound into their logs below the knee, and leaves those above."""
    ratios = (np.minimum(distances, knee) + offset) / (knee + offset)
    return (knee + offset) * (np.log(ratios) + 1 - ratios)


def _curve(shape: Shape) -> tuple[np.ndarray, np.ndarray, bool]:
    """Rising knots of the target and their latent values, before any point mass; and a long tail.

    Values that come close to a bound, and never reach it, are on a log scale there.
    """
    values, rows = shape.values, shape.rows
    ends = np.where(np.isfinite(shape.bounds), shape.bounds, values[[0, -1]])
    usual = ~shape.atoms & ~np.isin(values, shape.bounds)
    usual = usual if usual.sum() > 2 else rows > 0
    options: dict[str, Any] = {"weights": rows[usual], "method": "inverted_cdf"}
    bends, knots, long_tail = [], [ends], False
    for sign, bound in zip((1, -1), shape.bounds, strict=True):
        if np.isinf(bound):
            continue
        levels = [0.02, _KNEE_LEVEL, 0.5, 0.97, 0.99]
        low, knee, median, high, top = np.quantile(
            sign * (values[usual] - bound), levels, **options
        )
        if high > _SKEWED * median > 0:
            knee, offset, long_tail = top, max(low / 8, 1e-12 * median), True
        elif 0 < low < _CLOSE * median and bound not in values:
            offset = knee / 200
        else:
            continue
        offset = max(offset, 0.5) if shape.whole else offset
        count = min(round(3.5 * np.log1p(knee / offset)) + 2, _KNOTS)
        knots.append(bound + sign * (np.geomspace(offset, knee + offset, count)[1:] - offset))
        bends.append((sign, bound, knee, offset))
    at = np.unique(np.concatenate(knots).clip(*ends))
    latent = at + sum(sign * _bend(sign * (at - bound), *rest) for sign, bound, *rest in bends)
    seen = np.interp(values[usual], at, latent)
    return at, latent / np.sqrt(np.cov(seen, fweights=rows[usual], ddof=0)), long_tail


def _first_step(shape: Shape) -> float:
    """Where the run of whole numbers with the most rows starts, unless none has many."""
    totals = np.r_[0, shape.rows.cumsum()]
    within = totals[shape.values.searchsorted(shape.values + STEPS)] - totals[:-1]
    return float(shape.values[np.argmax(within)]) if within.max() > totals[-1] / 10 else np.inf


def _floor(shape: Shape, knots: np.ndarray, latent: np.ndarray) -> float:
    """The sd of the rounding error, in latent units. Whole numbers have their own intervals."""
    if len(values := shape.values[~shape.atoms]) < 2:
        return SMALLEST_NOISE
    stretch = np.ptp(np.interp(values, knots, latent)) / np.ptp(values)
    rounding = resolution(values) / np.sqrt(12) * stretch
    return max(min(rounding, NARROW / 2) if shape.whole else rounding, SMALLEST_NOISE)


def fit_warp(y: np.ndarray) -> tuple[Warp, float]:
    """With the least sd that the latent noise should have."""
    shape = examine(y)
    values, rows = shape.values, shape.rows
    if len(values) < 2:
        knots = values[0] + np.array([0, abs(values[0]) or 1])
        return Warp(
            np.arange(2.0), knots, shape.bounds, values[:0], None, shape.reach
        ), SMALLEST_NOISE
    knots, latent, long_tail = _curve(shape)
    atoms = values[shape.atoms]
    if shape.atoms.all():
        knots = np.unique(np.r_[knots[[0, -1]], atoms])
        latent = _LEAST_STEP * np.arange(len(knots))
    # A point mass inside the bounds is a flat piece, as long as its share calls for.
    for atom in atoms[~np.isin(atoms, shape.bounds)]:
        length = _score(shape, atom, True) - _score(shape, atom, False)
        here, below, above = np.interp(atom, knots, latent), knots < atom, knots > atom
        latent = np.r_[latent[below], here, here + length, latent[above] + length]
        knots = np.r_[knots[below], atom, atom, knots[above]]
    latent -= np.average(np.interp(values, knots, latent), weights=rows)
    first_step = _first_step(shape) if shape.whole else None
    return Warp(latent, knots, shape.bounds, atoms, first_step, shape.reach, long_tail), _floor(
        shape, knots, latent
    )
