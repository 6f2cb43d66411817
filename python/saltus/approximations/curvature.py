"""Gaussians whose precision is the prior's plus the Gauss-Newton matrix, whole or in factors.

That matrix is the sum over rows of J' F J, where J is the outputs' Jacobian in the weights and F
the likelihood's Fisher information in the outputs. For a dense layer, a row of J is the outer
product of the layer's inputs and its deltas, and ``pullback`` gives both. On the kernels' general
path, the outer product of a row's own slopes stands in for F, and the extras are one more layer of
biases. Other kinds of layer get only the matrix's diagonal, and no draws.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from saltus.backends.contract import Draws, Engine, Pullback, Readout
from saltus.data.arrays import PANEL_ROWS, panel_runs
from saltus.data.rows import Data, unpanel
from saltus.lowering.binding import BoundModel
from saltus.lowering.dense import DenseLayer, dense_layers

MAX_FULL_WEIGHTS = 8192
_AUTO_FULL_WEIGHTS = 2048
_KRONECKER_ROWS, _DIAGONAL_ROWS, _DIAGONAL_PROBES = 4096, 1024, 16
# A wider side of a Kronecker product keeps only its diagonal.
_MAX_FACTOR = 1024
# With more outputs, random mixtures of them stand in, afresh for each row. A Kronecker factor is
# only as wide as a layer, so fewer will do: enough to make this many over all rows.
_MAX_DIRECTIONS, _KRONECKER_DIRECTIONS = 16, 8192
# The second keeps a small model's piece in cache.
_PIECE_VALUES, _PIECE_ROWS = 1 << 22, 4096


class Gaussian(Protocol):
    log_determinant: float  # of the precision

    def effective(self) -> np.ndarray:
        """[size]: each weight's share of the effective parameters, from 0 to 1."""

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        """From the mean, given standard normals [draw, size] in float32, which it may overwrite."""


def _directions(bound: BoundModel) -> int:
    return 1 if bound.program.likelihood.general else min(bound.program.outputs, _MAX_DIRECTIONS)


def _layers(bound: BoundModel) -> list[DenseLayer]:
    count, layers = bound.program.likelihood.extras, dense_layers(bound.program)
    return layers + [DenseLayer(bound.program.size - count, 0, count, 1, slice(0))] * (count > 0)


def count_covered(bound: BoundModel) -> int:
    return sum(layer.span.stop - layer.start for layer in _layers(bound))


def covered(bound: BoundModel) -> np.ndarray:
    """[size]: marks the weights of dense layers, and the extras."""
    marks = np.zeros(bound.program.size, dtype=bool)
    for layer in _layers(bound):
        marks[layer.span] = True
    return marks


def _roots(bound: BoundModel, engine: Engine, part: Data, draw: Draws, mixing: Any) -> np.ndarray:
    """Of each row's information, [direction, row, output and extra]."""
    readout = Readout.SLOPES if bound.program.likelihood.general else Readout.OUTPUTS
    values = np.empty((1, part.rows, readout.columns(bound.program)), dtype=np.float32)
    engine.forward(part, draw, readout, values)
    if readout == Readout.SLOPES:
        return values
    variance = draw.noise[0] ** 2 + (
        0.0 if part.errors is None else unpanel(part.errors, part.rows)
    )
    outputs = values[0].astype(np.float64)
    return bound.likelihood.information_root(outputs, variance, bound.targets.shifts, mixing)


class _Piece(NamedTuple):
    """Each layer's inputs, [row, input], and deltas, [direction, row, unit]; and row weights."""

    inputs: list[np.ndarray]
    deltas: list[np.ndarray]
    weights: np.ndarray


def _pieces(
    bound: BoundModel, engine: Engine, data: Data, draw: Draws, count: int, width: int, first: bool
) -> Iterator[_Piece]:
    """For ``count`` directions and ``width`` values a row, with or without the ``first`` inputs."""
    program, random = bound.program, np.random.default_rng(0)
    outputs, layers = program.outputs, dense_layers(program)
    weights = draw.weights.repeat(count, axis=0)
    for rows in panel_runs(data.rows, min(_PIECE_VALUES // (count * width), _PIECE_ROWS)):
        part = data.part(rows)
        mixing = np.eye(outputs)[:, None]
        if count < outputs:
            mixing = random.choice([-1.0, 1.0], (count, part.rows, outputs)) / np.sqrt(count)
        roots = _roots(bound, engine, part, draw, mixing)
        hidden = np.empty((2, count, part.rows, program.hidden_units), dtype=np.float32)
        cotangents = np.ascontiguousarray(roots[..., :outputs], dtype=np.float32)
        if program.hidden_units:
            engine.pullback(part, Pullback(weights, cotangents, None, *hidden))
        wanted = first and any(layer.reads is None for layer in layers)
        raw = part.inputs() if wanted else np.empty((part.rows, 0), dtype=np.float32)
        inputs = [raw if each.reads is None else hidden[0, 0, :, each.reads] for each in layers]
        ones = [np.ones((part.rows, int(layer.bias)), dtype=np.float32) for layer in layers]
        deltas = [cotangents if not each.writes else hidden[1][..., each.writes] for each in layers]
        row_weights = part.targets_and_weights()[1].astype(np.float64)
        inputs = [np.c_[pair] for pair in zip(inputs, ones, strict=True)]
        if program.likelihood.extras:
            inputs, deltas = [*inputs, np.ones((part.rows, 1))], [*deltas, roots[..., outputs:]]
        yield _Piece(inputs, deltas, row_weights)


def gauss_newton(bound: BoundModel, engine: Engine, data: Data, draw: Draws) -> np.ndarray:
    """The whole matrix of the ``covered`` weights, at one draw."""
    size = count_covered(bound)
    matrix = np.zeros((size, size))
    for piece in _pieces(bound, engine, data, draw, _directions(bound), size, first=True):
        roots = np.sqrt(piece.weights)[:, None]
        pairs = zip(piece.inputs, piece.deltas, strict=True)
        blocks = [inputs[:, :, None] * (roots * deltas)[:, :, None] for inputs, deltas in pairs]
        jacobian = np.concatenate([b.reshape(len(b) * len(roots), -1) for b in blocks], axis=1)
        matrix += jacobian.T @ jacobian
    return matrix


class Full:
    def __init__(self, matrix: np.ndarray, prior_scales: np.ndarray) -> None:
        from scipy import linalg

        self._scales = prior_scales
        whitened = matrix * prior_scales * prior_scales[:, None]
        # The factor keeps a singular matrix positive when rounding swamps the prior.
        np.fill_diagonal(whitened, whitened.diagonal() * (1 + 1e-12) + 1)
        self._upper = linalg.cholesky(whitened, overwrite_a=True, check_finite=False)
        self.log_determinant = 2 * float(np.log(self._upper.diagonal() / prior_scales).sum())

    def solve(self, vector: np.ndarray) -> np.ndarray:
        from scipy import linalg

        return self._scales * linalg.cho_solve((self._upper, False), self._scales * vector)

    def effective(self) -> np.ndarray:
        from scipy.linalg import lapack

        inverse = lapack.dtrtri(self._upper)[0]
        return np.maximum(1 - np.einsum("ij,ij->i", inverse, inverse), 0)

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        from scipy import linalg

        deviations = linalg.solve_triangular(self._upper, normals.T, check_finite=False).T
        return (deviations * self._scales).astype(np.float32, order="C")


class _Factor:
    """A symmetric matrix, or its diagonal alone. Its costly eigenvectors wait until asked for."""

    def __init__(self, squares: np.ndarray, scales: np.ndarray) -> None:
        self._matrix = squares * scales * (scales[:, None] if squares.ndim == 2 else scales)

    @functools.cached_property
    def _eigen(self) -> tuple[np.ndarray, np.ndarray | None]:
        return (self._matrix, None) if self._matrix.ndim == 1 else np.linalg.eigh(self._matrix)

    def vectors(self) -> np.ndarray | None:
        """As columns, or None for a diagonal."""
        return self._eigen[1]

    def values(self, with_vectors: bool) -> np.ndarray:
        whole = with_vectors or self._matrix.ndim == 1
        return np.maximum(self._eigen[0] if whole else np.linalg.eigvalsh(self._matrix), 0)


def _squares(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted sum of outer products of [..., row, column], or its diagonal if that is wide."""
    values = values * np.sqrt(weights)[:, None]
    values = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
    return values.T @ values if values.shape[1] <= _MAX_FACTOR else np.sum(values**2, axis=0)


class Kronecker:
    """Each layer alone, as a product of its inputs' and its deltas' (Martens and Grosse 2015)."""

    def __init__(
        self, bound: BoundModel, engine: Engine, data: Data, draw: Draws, prior_scales: np.ndarray
    ) -> None:
        program, layers = bound.program, _layers(bound)
        narrow = program.inputs + layers[0].bias <= _MAX_FACTOR
        width = program.hidden_units + program.outputs + narrow * program.inputs
        sums: list[np.ndarray] = []
        count = _directions(bound)
        if count < program.outputs or program.reuse > 2:
            count = min(count, -(-_KRONECKER_DIRECTIONS // data.rows))
        for piece in _pieces(bound, engine, data, draw, count, width, first=narrow):
            sides = (*piece.inputs, *piece.deltas)
            terms = [_squares(each, piece.weights) for each in sides]
            sums = [a + b for a, b in zip(sums, terms, strict=True)] if sums else terms
        for k in [k for k, layer in enumerate(layers) if layer.reads is None and not narrow]:
            mean, variance = data.input_moments()
            sums[k] = np.r_[mean**2 + variance, [1] * layers[k].bias] * data.total_weight

        self._layers = []
        self.log_determinant = -2 * float(np.log(prior_scales[covered(bound)]).sum())
        for layer, left, right in zip(layers, sums, sums[len(layers) :], strict=False):
            # The prior's scale is the same along each row of a layer.
            scales = layer.matrix(prior_scales)[:, 0]
            rows = _Factor(left, scales)
            columns = _Factor(right / (data.total_weight or 1), np.ones(layer.outputs))
            precision = 1 + np.outer(rows.values(True), columns.values(False))
            self._layers.append((scales, rows.vectors(), columns, precision))
            self.log_determinant += float(np.log(precision).sum())

    def effective(self) -> np.ndarray:
        parts = []
        for _, rows, _, precision in self._layers:
            share = np.mean(1 - 1 / precision, axis=1)
            parts.append((share if rows is None else rows**2 @ share).repeat(precision.shape[1]))
        return np.concatenate(parts)

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        start = 0
        for scales, left, right, precision in self._layers:
            sides = left, right.vectors()
            rows, columns = (v if v is None else v.astype(np.float32) for v in sides)
            sds = precision.astype(np.float32) ** -0.5
            for deviations in normals[:, start : start + sds.size]:
                block = deviations.reshape(sds.shape) * sds
                block = block if rows is None else rows @ block
                block = block if columns is None else block @ columns.T
                deviations[:] = (block * scales[:, None]).ravel()
            start += sds.size
        return normals


def _diagonal(bound: BoundModel, engine: Engine, draw: Draws) -> np.ndarray:
    """Of the matrix. A gradient with a random sign in each row has that for its expected square."""
    program, data = bound.program, bound.subsample(_DIAGONAL_ROWS)
    random, total = np.random.default_rng(0), np.zeros(program.size)
    for rows in panel_runs(data.rows, PANEL_ROWS):
        part, count = data.part(rows), -(-_DIAGONAL_PROBES * PANEL_ROWS // data.rows)
        count = min(count, _DIAGONAL_PROBES)
        mixing = random.choice([-1.0, 1.0], (count, part.rows, program.outputs))
        roots = _roots(bound, engine, part, draw, mixing)[..., : program.outputs]
        roots = roots * random.choice([-1.0, 1.0], (count, part.rows, 1))
        cotangents = roots * np.sqrt(part.targets_and_weights()[1])[:, None]
        gradient = np.empty((count, program.size), np.float32)
        weights = draw.weights.repeat(count, axis=0)
        engine.pullback(part, Pullback(weights, cotangents.astype(np.float32, "C"), gradient))
        total += np.mean(np.square(gradient, dtype=np.float64), axis=0)
    return total


class _Partial:
    """A Gaussian over the covered weights. The others count towards the evidence, but stay put."""

    def __init__(
        self, dense: Gaussian, marks: np.ndarray, diagonal: np.ndarray, prior_scales: np.ndarray
    ) -> None:
        self._dense, self._marks = dense, marks
        self._precision = 1 + diagonal * prior_scales**2
        rest = np.log(self._precision) - 2 * np.log(prior_scales)
        self.log_determinant = dense.log_determinant + float(rest[~marks].sum())

    def effective(self) -> np.ndarray:
        shares = 1 - 1 / self._precision
        shares[self._marks] = self._dense.effective()
        return shares

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        normals[:, self._marks] = self._dense.deviations(normals[:, self._marks])
        normals[:, ~self._marks] = 0
        return normals


def completed(
    dense: Gaussian, bound: BoundModel, engine: Engine, draw: Draws, prior_scales: np.ndarray
) -> Gaussian:
    """Over all the weights, from one over those that are covered."""
    if (marks := covered(bound)).all():
        return dense
    return _Partial(dense, marks, _diagonal(bound, engine, draw), prior_scales)


def cost_of_row(bound: BoundModel) -> float:
    """The multiply-adds that one row adds to the whole matrix."""
    program = bound.program
    return _directions(bound) * (count_covered(bound) ** 2 + 2 * program.size * (program.reuse - 1))


def rows_for_full(bound: BoundModel, budget: float) -> int:
    """How many rows the whole matrix can have for so many multiply-adds; 0 if too few."""
    size, total = count_covered(bound), bound.data.rows
    rows = min(int(budget / cost_of_row(bound) - size / 3), total)
    # Fewer would leave out directions that the other rows determine.
    return rows if size <= _AUTO_FULL_WEIGHTS and rows >= min(total, 8 * size) else 0


def fit_gaussian(
    bound: BoundModel, engine: Engine, weights: np.ndarray, scales: np.ndarray, full_rows: int
) -> Gaussian:
    """At one chain's weights and scales: in full from so many rows or, for 0, in factors."""
    program = bound.program
    draw = Draws(weights[None], program.noise_scales(scales[None]))
    prior_scales = program.weight_scales(scales)
    data = bound.subsample(full_rows or _KRONECKER_ROWS)
    if full_rows:
        dense: Gaussian = Full(
            gauss_newton(bound, engine, data, draw), prior_scales[covered(bound)]
        )
    else:
        dense = Kronecker(bound, engine, data, draw, prior_scales)
    return completed(dense, bound, engine, draw, prior_scales)
