"""Tells copies of a row from new observations that happen to agree with it.

A copy has no noise of its own, so a network takes it as proof that the noise there is small, and a
score on it is a score on a training row. Where inputs are discrete and most targets are zero, rows
agree by chance, and each is evidence. So rows are copies only if chance explains neither why their
inputs agree nor why their targets then always do. What a row's own target is never counts.
"""

from typing import Any

import numpy as np

from saltus.data import sparse
from saltus.data.arrays import chunks

_BLOCKS = 16  # of columns, which are taken for independent
# Inputs that would be expected this seldom in the table did not agree by chance.
_SELDOM = 0.03
# Chance must call for this many disagreeing targets, and at most this share of them may be found.
_LEAST_EXPECTED, _FOUND_SHARE = 5, 0.1
_LEAST_DISTINCT = 32


def _hashes(values: Any) -> np.ndarray:
    """One for each row."""
    factors = np.random.default_rng(0).integers(2**64, size=values.shape[1], dtype=np.uint64)

    def bits(numbers: np.ndarray) -> np.ndarray:
        whole = np.add(numbers, 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
        return whole ^ (whole >> np.uint64(32))

    if sparse.is_sparse(values):
        parts = bits(values.data), values.indices, values.indptr
        return type(values)(parts, shape=values.shape) @ factors
    return np.concatenate([bits(values[rows]) @ factors for rows in chunks(values)])


def _codes(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]


def _shares(keys: np.ndarray) -> np.ndarray:
    """For each entry, the share of the entries that equal it."""
    codes = _codes(keys)
    return np.bincount(codes)[codes] / len(codes)


def _expected_by_chance(inputs: Any, targets: np.ndarray) -> np.ndarray:
    """How often each of these distinct rows' inputs would occur, if the columns were shuffled."""
    rows, width = inputs.shape
    edges = np.linspace(0, width, min(width, _BLOCKS) + 1).astype(int)
    expected = np.full(rows, float(rows))
    for block in map(slice, edges, edges[1:]):
        expected *= _shares(_hashes(inputs[:, block]))
    # Shuffling says nothing about a single column, so there the target's variety stands in.
    return expected * (_shares(targets).mean() if width == 1 else 1)


def _chance_of_disagreeing(targets: np.ndarray, sizes: np.ndarray) -> float:
    """How many groups of these sizes would be expected to hold more than one target."""
    rows, values = np.unique(np.bincount(targets), return_counts=True)
    sizes, groups = np.unique(sizes, return_counts=True)
    return float(groups @ (1 - (rows / len(targets)) ** sizes[:, None] @ values))


def multiplicities(inputs: Any, y: np.ndarray, *beside: np.ndarray | None) -> np.ndarray:
    """How many of the rows each one stands for: 0 for a copy, and more than 1 for its original.

    Args:
        y: Numbers, [row] or [row, target].
        beside: Other columns that a copy would share, such as weights. They may follow the
            target, so they are no evidence.
    """
    count = len(y)
    keys, ones = _hashes(inputs), np.ones(count, dtype=np.int64)
    if np.count_nonzero(np.diff(np.sort(keys)) == 0) < _LEAST_EXPECTED:
        return ones
    groups, targets = _codes(keys), _codes(_hashes(y.reshape(count, -1)))
    alike = pairs = _codes(groups * count + targets)
    for column in beside:
        if column is not None:
            alike = _codes(alike * count + _codes(_hashes(column.reshape(count, -1))))
    _, first, which, repeats = np.unique(alike, True, True, True)
    mixed = np.bincount(groups[np.unique(pairs, True)[1]])[groups[first]] > 1

    # A table that was pasted several times over holds every row in multiples. A balanced design
    # with no noise does too, but all in the same number.
    pasted = int(np.gcd.reduce(repeats))
    if pasted > 1 and len(first) >= _LEAST_DISTINCT and (mixed.any() or np.ptp(repeats)):
        kept = np.sort(np.argsort(which, kind="stable")[::pasted])
        rest = (None if column is None else column[kept] for column in beside)
        ones[:] = 0
        ones[kept] = pasted * multiplicities(inputs[kept], y[kept], *rest)
        return ones

    sizes = np.bincount(groups)[groups[first]]
    suspect = (sizes > 1) & (_expected_by_chance(inputs[first], targets[first]) < _SELDOM)
    _, once = np.unique(groups[first][suspect], return_index=True)
    expected = _chance_of_disagreeing(targets, sizes[suspect][once])
    if expected < _LEAST_EXPECTED or mixed[suspect][once].sum() > _FOUND_SHARE * expected:
        return ones
    copied = suspect & ~mixed
    ones[copied[which]] = 0
    ones[first[copied]] = repeats[copied]
    return ones
