"""Lowers a graph to the tables of operations and buffers that kernels read."""

import math
from collections import Counter
from typing import Any

import numpy as np

from saltus.lowering.program import ABSENT, BUFFER, OPERATION
from saltus.model.graph import Activation, Graph, OperationKind

_MAX_WIDTH = 2**31 - 1
# The inputs of these can be dropped, since that is the same as zeroing some of their weights.
_DROPS_INPUTS = (
    OperationKind.DENSE,
    OperationKind.CONVOLUTION,
    OperationKind.LSTM,
    OperationKind.GRU,
)


def lower_network(graph: Graph, extras: int, reports: int = ABSENT) -> dict[str, Any]:
    """The fields of a ``Program``. ``reports`` is one more buffer to count among hidden units."""
    rows, start, last = [], 0, len(graph.operations)
    readers, dropped, reported = Counter[int](), {}, {reports}
    for op in graph.operations:
        ends = op.source.buffer, op.other, op.result.buffer
        bias = any(each.prefix == "b" for each in op.parameters.values())
        y, x = op.axes
        rows.append((op.kind, *ends, start, bias, op.channels, op.result.shape[-1], *y, *x))
        start += sum(math.prod(each.shape) for each in op.parameters.values())
        readers.update(ends[:2])
        if op.kind in _DROPS_INPUTS:
            dropped[op.source.buffer] = op.channels
        if op.kind == OperationKind.DENSE:
            reported |= {op.source.buffer, op.result.buffer}

    buffers, units, masks = [], 0, 0
    written = [(op.result, op.activation) for op in graph.operations]
    for number, (value, activation) in enumerate([(graph.inputs, Activation.IDENTITY), *written]):
        width, hidden = math.prod(value.shape), 0 < number < last
        if width > _MAX_WIDTH:
            raise MemoryError(
                f"A layer makes rows of shape {value.shape}. The limit is {_MAX_WIDTH:,} values."
            )
        first_unit = units if hidden and number in reported else ABSENT
        own = dropped.get(number, 0) * (hidden and readers[number] == 1)
        step_width = value.shape[-1] * value.ragged
        buffers.append((width, activation, readers[number], step_width, first_unit, masks, own))
        units, masks = units + width * (first_unit != ABSENT), masks + own
    return {
        "operations": np.array(rows, OPERATION),
        "buffers": np.array(buffers, BUFFER),
        "products": min(extras + sum(op.products for op in graph.operations), 2**48),
    }
