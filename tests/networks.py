"""Small networks that together hold every layer, and rows for them."""

from typing import NamedTuple

import numpy as np

import saltus as sl
from saltus.layers import (
    GRU,
    LSTM,
    Activation,
    AveragePool,
    Conv1D,
    Conv2D,
    Dense,
    Embedding,
    Flatten,
    GlobalAveragePool,
    LayerNorm,
    MaxPool,
    Residual,
)


class Case(NamedTuple):
    network: object
    shape: tuple
    shortest: int = 0  # of sequences that differ in length

    def rows(self, count, seed=0):
        random, levels = np.random.default_rng(seed), self.network.levels
        X = random.standard_normal((count, *self.shape)).astype(np.float32)
        X = random.integers(levels, size=X.shape) if levels else X
        if not self.shortest:
            return X
        lengths = np.resize(np.arange(self.shortest, self.shape[0] + 1), count)
        return [row[:length] for row, length in zip(X, random.permutation(lengths), strict=True)]


def _of(*layers):
    return sl.Sequential(layers)


CASES = {
    "image": Case(
        _of(Conv2D(3, 3, "relu"), MaxPool(2), Conv2D(2, 2, "silu"), Flatten(), Dense(4, "tanh")),
        (9, 8, 2),
    ),
    "padded": Case(
        _of(
            Conv2D(7, (3, 2), "gelu", (2, 1), "same"),
            AveragePool((1, 2)),
            Dense(3),
            GlobalAveragePool(),
        ),
        (6, 5, 1),
    ),
    "residual": Case(
        _of(
            Conv1D(4, 3, "tanh"),
            Residual(
                [LayerNorm(), Conv1D(3, 3, "silu", padding=1), Residual([Dense(3)]), Dense(4)]
            ),
            Activation("sigmoid"),
            Flatten(),
            LayerNorm(),
        ),
        (7, 2),
    ),
    "flat": Case(
        _of(
            Residual([Dense(3, "tanh")]),
            Dense(5, "silu"),
            Residual([Activation("tanh"), LayerNorm(), Dense(5)]),
        ),
        (3,),
    ),
    "skip": Case(sl.MLP((4, 3), "silu", skip=True), (3,)),
    "lstm": Case(_of(LSTM(3, return_sequences=True), LSTM(2)), (14, 2)),
    "gru": Case(_of(GRU(3, return_sequences=True), Conv1D(2, 2, "tanh"), GRU(7)), (15, 1)),
    "codes": Case(_of(Embedding(5, 3), Conv1D(2, 2, "tanh")), (4,)),
    "ragged-codes": Case(_of(Embedding(5, 3), GRU(2), Dense(3, "tanh")), (9,), 1),
    "ragged": Case(
        _of(
            Conv1D(3, 3, "sigmoid", 2, "same"),
            Residual([Conv1D(3, 2, "silu", padding="same")]),
            MaxPool(2),
            LayerNorm(),
            LSTM(4, True),
            GlobalAveragePool(),
        ),
        (21, 2),
        3,
    ),
}
# With few enough weights for Geweke's test, which follows each one.
TINY = {
    "convolution": Case(_of(Conv2D(1, 2, "tanh"), MaxPool(2)), (3, 3, 2)),
    "residual": Case(_of(Dense(3, "tanh"), Residual([LayerNorm()])), (1,)),
    "skip": Case(sl.MLP((2,), skip=True), (2,)),
    "lstm": Case(_of(LSTM(1)), (3, 1), 1),
    "gru": Case(_of(Embedding(2, 1), GRU(1)), (3,)),
}
