"""The layers of ``sl.Sequential``. Channels come last."""

from saltus.model.layers import (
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

__all__ = [
    "GRU", "LSTM", "Activation", "AveragePool", "Conv1D", "Conv2D", "Dense",
    "Embedding", "Flatten", "GlobalAveragePool", "LayerNorm", "MaxPool", "Residual",
]  # fmt: skip
