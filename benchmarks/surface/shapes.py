"""The corners of what users bring. No block size, budget or default was fitted to these."""

from benchmarks.kernels.shapes import Shape

SHAPES = {
    "tiny": Shape(30, (1, 3, 1), "tanh"),
    "linear": Shape(1_000_000, (12, 1), "tanh"),
    "tall": Shape(1_000_000, (6, 14, 2), "relu"),
    "narrow": Shape(20_000, (7, 23, 19, 1), "tanh"),
    "deep": Shape(1900, (9, *[11] * 8, 1), "silu"),
    "inputs": Shape(450, (2000, 13, 2), "tanh", binary=True),
    "wide": Shape(2600, (27, 1024, 1), "relu"),
    "classes": Shape(7000, (43, 70, 100), "tanh"),
}
