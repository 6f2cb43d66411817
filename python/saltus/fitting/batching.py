"""The size of a minibatch, and the shape of the shuffle."""

import math

from saltus.backends.contract import Batching
from saltus.lowering.binding import BoundModel

# Inputs are counted as float32, so that the shuffle does not depend on how they are stored. A block
# is about what the operating system reads ahead, and a window what it can easily keep cached.
_BLOCK_BYTES, _WINDOW_BYTES = 1 << 17, 1 << 28
_LEAST_DEFAULT, _MOST_DEFAULT = 128, 512


def plan_batches(bound: BoundModel, batch_size: int | None, dropout: float = 0.0) -> Batching:
    rows, row_bytes = bound.data.rows, 4 * bound.program.inputs
    if batch_size is None:
        # Larger batches run nearer the processor's peak, and large data still get many steps.
        batch_size = min(max(2 ** round(math.log2(rows) / 2 + 0.5), _LEAST_DEFAULT), _MOST_DEFAULT)
    windows = math.ceil(rows * row_bytes / _WINDOW_BYTES)
    block_rows = max(_BLOCK_BYTES // row_bytes, 1)
    return Batching(min(batch_size, rows), block_rows, math.ceil(rows / windows), dropout)
