"""The twin of cpp/core/minibatch.hpp and rows.hpp: a pass's rows, read into tiles."""

from typing import Any, NamedTuple

import numpy as np

from saltus.backends.contract import DROPOUT_RANGE, Batching, Chains
from saltus.backends.numba import random
from saltus.backends.numba.jit import kernel
from saltus.data.arrays import PANEL_ROWS
from saltus.data.rows import Data, Fact, Sparse, Strided
from saltus.lowering.dense import dense_layers
from saltus.lowering.program import Program

_MOST_PANELS, _TILE_VALUES = 8, 1 << 20
_NO_PANELS = np.empty((0, 0, 0), dtype=np.float32)
_NO_FLOATS = np.empty(0, dtype=np.float32)
_NO_ROWS = Strided(np.empty((0, 0), dtype=np.float32), np.empty(0), np.empty(0))
_NO_ENTRIES = Sparse(np.empty(0, dtype=np.int64), np.empty(0, dtype=np.int32), _NO_FLOATS, None, 0)


class Source(NamedTuple):
    """``Data`` in one type, so that Numba compiles once. Arrays that are empty are not in use."""

    rows: int
    panels: np.ndarray
    raw: np.ndarray  # the bytes that strided values span
    layout: np.ndarray  # their element, the place of the first, and their two strides
    center: np.ndarray
    inverse_sd: np.ndarray
    starts: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    offsets: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    facts: np.ndarray

    @classmethod
    def of(cls, data: Data) -> "Source":
        features = data.features
        strided = features if isinstance(features, Strided) else _NO_ROWS
        sparse = features if isinstance(features, Sparse) else _NO_ENTRIES
        values = strided.values
        strides = np.array(values.strides) // values.itemsize
        reach = strides * (np.array(values.shape) - 1)
        lowest = values[tuple(slice(None, None, -1 if s < 0 else 1) for s in strides)]
        span = (np.abs(reach).sum() + 1) * (values.size > 0)
        flat = np.lib.stride_tricks.as_strided(lowest, (span,), (values.itemsize,), writeable=False)
        return cls(
            data.rows,
            features if isinstance(features, np.ndarray) else _NO_PANELS,
            flat.view(np.uint8),
            np.array([strided.element, -reach[reach < 0].sum(), *strides]),
            *strided[1:],
            *sparse[:3],
            _NO_FLOATS if sparse.offsets is None else sparse.offsets,
            _NO_PANELS if data.targets is None else data.targets,
            _NO_PANELS if data.errors is None else data.errors,
            _NO_PANELS if data.facts is None else data.facts,
        )


def tile_rows(program: Program) -> int:
    """Fewer of large images and long sequences."""
    panels = _TILE_VALUES // (PANEL_ROWS * program.values_in_row)
    return PANEL_ROWS * (
        _MOST_PANELS if program.is_perceptron else min(max(panels, 1), _MOST_PANELS)
    )


class Tile(NamedTuple):
    """Buffer b is [width + 1, rows] from ``starts[b]``; its last row is ones."""

    rows: int  # at most
    sparse: bool  # whether the inputs stay in the source
    starts: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    gathered: np.ndarray  # the gradient in a buffer that has several readers
    lengths: np.ndarray  # [buffer, row], of sequences
    product: np.ndarray
    targets: np.ndarray  # [target + 1, row]
    errors: np.ndarray  # [target, row]
    fits: np.ndarray  # [2, row]
    facts: np.ndarray  # [fact * targets + target, row]
    by_extras: np.ndarray  # [extra, row]

    @classmethod
    def of(cls, program: Program, source: Source) -> "Tile":
        heights, targets, rows = program.buffers["width"] + 1, program.targets, tile_rows(program)
        first = [layer for layer in dense_layers(program) if layer.reads is None]
        if sparse := bool(len(source.starts) and len(first) == program.buffers[0]["readers"]):
            heights[0] = 0
        starts = np.r_[0, np.cumsum(heights)] * rows
        product = max(program.size, int(heights[1:].max()) * rows)
        shared = starts[-1] * (program.buffers["readers"][1:].max() > 1)
        shapes = starts[-1], starts[-1], shared, (len(heights), rows), product
        buffers = (np.zeros(n, np.float32) for n in (*shapes, (targets + 1, rows), (targets, rows)))
        fits, by_extras = (np.zeros((n, rows)) for n in (2, program.likelihood.extras))
        facts = np.ones((len(Fact) * targets, rows), dtype=np.float32)
        own: list[Any] = [*buffers, fits, facts, by_extras]
        return cls(rows, sparse, starts, *own)


@kernel
def matrix(flat: np.ndarray, start: int, height: int, width: int) -> np.ndarray:
    return flat[start : start + height * width].reshape(height, width)


class Batch(NamedTuple):
    """The rows and dropout's uniforms of one chain's present step."""

    picks: np.ndarray  # empty for all rows
    uniforms: np.ndarray  # [panel * masks + mask, PANEL_ROWS]
    threshold: int
    block_rows: int
    window_rows: int
    shuffle: np.ndarray  # uint64: key and chain
    rows_read: np.ndarray  # [1], a view of the chain's

    @classmethod
    def of(cls, batching: Batching, total: int, masks: int, chains: Chains, chain: int) -> "Batch":
        rows = min(batching.rows or total, total)
        columns = -(-rows // PANEL_ROWS) * masks * (batching.dropout > 0)
        return cls(
            np.empty(rows * (rows < total), dtype=np.int64),
            np.empty((columns + columns % 2, PANEL_ROWS), dtype=np.uint16),
            int(batching.dropout * DROPOUT_RANGE + 0.5),
            batching.block_rows,
            batching.window_rows,
            np.array([2**64 - 1 - chains.seed, int(chains.identity[chain])], dtype=np.uint64),
            chains.rows_read[chain : chain + 1],
        )


ALL_ROWS = Batch.of(Batching(), 1, 0, Chains.at(np.empty((1, 0)), np.empty((1, 0)), 0), 0)


@kernel
def _hash(x: int) -> int:
    x = x * 0x9E3779B1 & 0xFFFFFFFF
    x = (x ^ x >> 15) * 0x85EBCA6B & 0xFFFFFFFF
    return x ^ x >> 16


@kernel
def _permute(places: np.ndarray, count: int, batch: Batch, epoch: np.uint64, element: int) -> None:
    """Places that are not below ``count`` stay as they are."""
    a, b, c, d = [np.int64(word) for word in random.block(batch.shuffle, epoch, element)]
    bits = 0
    while 4 << 2 * bits <= count:
        bits += 1
    mask, height = (1 << bits) - 1, ((count - 1) >> bits) + 1
    for j in range(len(places)):
        row, column, found = places[j] >> bits, places[j] & mask, places[j] >= count
        while not found:
            for first_key, second_key in ((a, b), (c, d)):
                row = (row + (_hash(column ^ first_key) * height >> 32)) % height
                column ^= _hash(row ^ second_key) & mask
            found = row << bits | column < count
        places[j] = row << bits | column


@kernel
def next_batch(batch: Batch, total: int, stream: np.ndarray) -> None:
    filled = 0
    while filled < len(batch.picks):
        epoch, place = divmod(int(batch.rows_read.view(np.int64)[0]), total)
        window = place // batch.window_rows
        start = window * batch.window_rows
        length = min(batch.window_rows, total - start)
        picks = batch.picks[filled : filled + start + length - place]
        for j in range(len(picks)):
            picks[j] = place - start + j
        _permute(picks, length, batch, np.uint64(epoch), window + 1)
        picks += start
        if length < total:
            blocks = picks // batch.block_rows
            _permute(blocks, total // batch.block_rows, batch, np.uint64(epoch), 0)
            for j in range(len(picks)):
                picks[j] = blocks[j] * batch.block_rows + picks[j] % batch.block_rows
        batch.rows_read[0] += np.uint64(len(picks))
        filled += len(picks)

    if batch.uniforms.size:
        uniforms, event = batch.uniforms.reshape(4, -1, 2), random.next_event(stream)
        for j in range(uniforms.shape[1]):
            for quarter, word in enumerate(random.block(stream, event, j)):
                uniforms[quarter, j, 0], uniforms[quarter, j, 1] = word, word >> np.uint64(16)


@kernel
def gather_panels(panels: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Into ``out[column, place]``."""
    for column in range(panels.shape[1]):
        for r, row in enumerate(rows):
            out[column, r] = panels[row // PANEL_ROWS, column, row % PANEL_ROWS]


@kernel
def _standardise(source: Source, values: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    _, origin, row_stride, column_stride = source.layout
    center, inverse = source.center, source.inverse_sd
    for r, row in enumerate(rows):
        for i in range(len(center)):
            value = values[origin + row * row_stride + i * column_stride]
            out[i, r] = (value - center[i]) * inverse[i]
    out[-1] = 1


@kernel
def gather_inputs(source: Source, rows: np.ndarray, out: np.ndarray) -> None:
    """The inputs, and a last row of ones, into ``out[input, place]``."""
    raw, element = source.raw, source.layout[0]
    if len(source.starts):
        out[:-1], out[-1] = 0, 1
        for r, row in enumerate(rows):
            for i, offset in enumerate(source.offsets):
                out[i, r] = -offset
            for e in range(source.starts[row], source.starts[row + 1]):
                out[source.columns[e], r] += source.entries[e]
    elif len(source.panels):
        for first in range(0, len(rows), PANEL_ROWS):
            panel = source.panels[rows[first] // PANEL_ROWS]
            for column in range(len(panel)):
                values, target = panel[column], out[column, first:]
                for r in range(min(PANEL_ROWS, len(target))):
                    target[r] = values[r]
    elif element == 0:
        _standardise(source, raw.view(np.float32), rows, out)
    elif element == 1:
        _standardise(source, raw.view(np.float64), rows, out)
    elif element == 2:
        _standardise(source, raw.view(np.int8), rows, out)
    elif element == 3:
        _standardise(source, raw, rows, out)
    elif element == 4:
        _standardise(source, raw.view(np.int16), rows, out)
    elif element == 5:
        _standardise(source, raw.view(np.uint16), rows, out)
    elif element == 6:
        _standardise(source, raw.view(np.int32), rows, out)
    else:
        _standardise(source, raw.view(np.int64), rows, out)


@kernel
def multiply_sparse(
    source: Source, rows: np.ndarray, weights: np.ndarray, bias: np.ndarray, out: np.ndarray
) -> None:
    """The first layer's sums, into ``out[unit, place]``. ``bias`` is [0 or 1, unit]."""
    start = bias.sum(axis=0)
    if len(source.offsets):
        start -= source.offsets @ weights
    for r, row in enumerate(rows):
        for u in range(len(out)):
            total = start[u]
            for e in range(source.starts[row], source.starts[row + 1]):
                total += source.entries[e] * weights[source.columns[e], u]
            out[u, r] = total


@kernel
def add_sparse_gradient(
    source: Source, rows: np.ndarray, deltas: np.ndarray, weights: np.ndarray, bias: np.ndarray
) -> None:
    """Adds to the gradients in the first layer's weights and bias."""
    totals = deltas.sum(axis=1)
    for r, row in enumerate(rows):
        for e in range(source.starts[row], source.starts[row + 1]):
            for u in range(len(deltas)):
                weights[source.columns[e], u] += source.entries[e] * deltas[u, r]
    for u, total in enumerate(totals):
        for i, offset in enumerate(source.offsets):
            weights[i, u] -= offset * total
        for row in bias:
            row[u] += total
