"""Finds sentinel values: repeated numbers, like -999, that lie far from the rest of a column.

Distances are in widths of the rest, and go by distinct values, so a sentinel's share of the rows
does not matter.
"""

import re

import numpy as np

# With fewer distinct values, a column may be a design such as 1, 10, 100, whose steps are wide.
_MANY_VALUES = 16
_FAR_FROM_FEW, _FAR_FROM_MANY = 12.0, 3.0
# A value that holds this share of the rows, and five or more, would set the column's scale.
_COMMON_SHARE, _COMMON_ROWS = 0.02, 5
_MOST_SENTINELS = 12
_CUSTOMARY = re.compile(r"-?(?:9+[5-9]|8{2,}|7{2,})|-[789]")


def _beyond(values: np.ndarray, low: float, high: float, widths: float) -> np.ndarray:
    """Marks the sorted values that the range does not reach by steps of ``widths`` its width."""
    while True:
        reach = widths * (high - low)
        first, end = values.searchsorted(low - reach), values.searchsorted(high + reach, "right")
        if (values[first], values[end - 1]) == (low, high):
            return (values < low) | (values > high)
        low, high = values[first], values[end - 1]


def _looks_like_code(value: float) -> bool:
    if value % 1 == 0:
        return bool(_CUSTOMARY.fullmatch(f"{value:.0f}"))
    return bool(re.fullmatch(r"-?99+\.9+", f"{value:.7g}"))


def _customary(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Marks codes like 99 and -999, which need less distance than other values to be suspect."""
    # Codes lie at the ends, and a long column need not be spelled out to find them.
    order = np.arange(len(values))
    ends = np.minimum(order, order[::-1]) < _MOST_SENTINELS
    coded = ends & (counts > 1) & (np.abs(values) >= 7)
    coded[coded] = [_looks_like_code(value) for value in values[coded]]
    rest = values[~coded]
    if len(rest) < 2 or not coded.any():
        return np.zeros_like(coded)
    far = _beyond(values, rest[0], rest[-1], 1.0 if len(rest) >= _MANY_VALUES else _FAR_FROM_MANY)
    return coded & (far | ((values < 0) & (rest[0] >= 0)))


def _middle(values: np.ndarray) -> tuple[float, float]:
    """A range that surely belongs to the rest."""
    count = len(values)
    if count >= _MANY_VALUES:
        return values[count // 4], values[-1 - count // 4]
    below, center, above = values[count // 2 - 1 : count // 2 + 2]
    # Of few values the middle two or three, unless one of the two steps is itself a leap.
    leap = _FAR_FROM_FEW * min(center - below, above - center)
    return below if center - below <= leap else center, above if above - center <= leap else center


def _find(column: np.ndarray, is_target: bool) -> np.ndarray:
    values, counts = np.unique(column[np.isfinite(column)].astype(np.float64), return_counts=True)
    if len(values) < 3 or counts.max() < 2:
        return values[:0]
    found = _customary(values, counts)
    rest, rows = values[~found], counts[~found]
    if len(rest) >= 3:
        middle = _middle(rest)
        common = rows >= max(_COMMON_SHARE * counts.sum(), _COMMON_ROWS)

        def outside(widths: float, most_share: float) -> np.ndarray:
            """Nothing, if so many values lie outside that the middle is only a tight cluster."""
            marked = _beyond(rest, *middle, widths)
            return marked & (marked.mean() <= most_share)

        far = outside(_FAR_FROM_FEW, 0.5)
        if len(rest) >= _MANY_VALUES:
            # Setting an input's value apart loses nothing, but refusing a target stops the fit.
            far |= common & outside(_FAR_FROM_MANY if is_target else 1.0, 0.2)
            if not is_target:
                far |= outside(_FAR_FROM_MANY, 0.2)
        # Many far values are a second cluster or a long tail, in which some repeat by chance.
        found[~found] = far & (common if far.sum() > _MOST_SENTINELS else rows > 1)
    commonest = np.argsort(-counts[found], kind="stable")[:_MOST_SENTINELS]
    return np.sort(values[found][commonest])


def in_input(column: np.ndarray) -> np.ndarray:
    return _find(column, is_target=False)


def in_target(column: np.ndarray) -> np.ndarray:
    """Zero is never one, since many targets are zero unless something happened."""
    found = _find(column, is_target=True)
    return found[found != 0]


def customary(column: np.ndarray) -> np.ndarray:
    """Only those that are written as codes usually are."""
    values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
    return values[_customary(values, counts)]
