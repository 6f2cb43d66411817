"""Quantiles over draws. ``np.quantile`` gives the same, but misses NumPy's vectorised sort."""

import numpy as np

from saltus.model.arrays import chunks


def quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """[level, ...] of float32 [draw, ...], interpolated between draws."""
    by_entry, places = values.reshape(len(values), -1).T, levels * (len(values) - 1)
    ends = np.empty((2, len(levels), len(by_entry)))
    for run in chunks(by_entry):
        block = by_entry[run].copy()
        for level, place in enumerate(places.astype(int).tolist()):
            block.partition(place)
            ends[0, level, run] = block[:, place]
            ends[1, level, run] = block[:, min(place + 1, len(values) - 1) :].min(axis=1)
    return (ends[0] + places[:, None] % 1 * (ends[1] - ends[0])).reshape(-1, *values.shape[1:])


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The first draws, in order of size, whose weights reach each level. None is negative."""
    by_entry = [a.reshape(len(values), -1).T for a in np.broadcast_arrays(values, weights)]
    found = np.empty((len(levels), len(by_entry[0])))
    for run in chunks(by_entry[0]):
        # Such floats sort as their bits do, so a value can carry its weight in its low half.
        pairs = np.stack([by_entry[1][run], by_entry[0][run]], axis=-1, dtype="<f4")
        pairs = np.ascontiguousarray(pairs)
        pairs.view("<u8")[..., 0].sort()
        totals = pairs[..., 0].cumsum(axis=1, dtype=np.float64)
        first = (totals >= levels[:, None, None] * totals[:, -1:]).argmax(axis=-1)
        found[:, run] = pairs[np.arange(len(pairs)), first, 1]
    return found.reshape(-1, *values.shape[1:])
