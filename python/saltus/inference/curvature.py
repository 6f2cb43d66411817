"""Gaussians whose precision is the prior's plus the Gauss-Newton matrix, whole or in factors.

That matrix is the sum over rows of J' F J, where J is the outputs' Jacobian in the weights and F
the likelihood's Fisher information in the outputs. For a dense layer, a row of J is the outer
product of the layer's inputs and its deltas, and ``pullback`` gives both.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from saltus.backends.contract import Draws, Engine, Pullback, Readout
from saltus.model.arrays import panel_runs
from saltus.model.data import Data, unpanel
from saltus.model.problem import Problem

MAX_FULL_WEIGHTS = 8192
_AUTO_FULL_WEIGHTS = 2048
_KRONECKER_ROWS = 4096
# A wider side of a Kronecker product keeps only its diagonal.
_MAX_FACTOR = 1024
# With more outputs, random mixtures of them stand in, afresh for each row. A Kronecker factor is
# only as wide as a layer, so fewer will do: enough to make this many over all rows.
_MAX_DIRECTIONS, _KRONECKER_DIRECTIONS = 16, 8192
# The second keeps a small model's piece in cache.
_PIECE_VALUES, _PIECE_ROWS = 1 << 22, 4096


class Gaussian(Protocol):
    log_determinant: float  # of the precision

    def shares(self) -> np.ndarray:
        """[size]: how far the data, and not the prior, determine each weight, from 0 to 1."""

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        """From the mean, given standard normals [draw, size] in float32, which it may overwrite."""


def _directions(problem: Problem) -> int:
    return min(int(problem.table.widths[-1]), _MAX_DIRECTIONS)


class _Piece(NamedTuple):
    """Each layer's inputs, [row, input], and deltas, [direction, row, unit]; and row weights."""

    inputs: list[np.ndarray]
    deltas: list[np.ndarray]
    weights: np.ndarray


def _pieces(
    problem: Problem,
    engine: Engine,
    data: Data,
    draw: Draws,
    count: int,
    values_in_row: int,
    first_inputs: bool,
) -> Iterator[_Piece]:
    table, random = problem.table, np.random.default_rng(0)
    outputs, edges = int(table.widths[-1]), np.cumsum(table.widths[1:-1])
    weights = draw.weights.repeat(count, axis=0)
    for rows in panel_runs(data.rows, min(_PIECE_VALUES // (count * values_in_row), _PIECE_ROWS)):
        part = data.part(rows)
        values = np.empty((1, part.rows, outputs), dtype=np.float32)
        engine.forward(part, draw, Readout.OUTPUTS, values)
        known = 0.0 if part.errors is None else unpanel(part.errors, part.rows)
        mixing = (
            np.eye(outputs)[:, None]
            if count == outputs
            else (random.choice([-1.0, 1.0], (count, part.rows, outputs)) / np.sqrt(count))
        )
        values = values[0].astype(np.float64)
        variance = draw.noise[0] ** 2 + known
        roots = problem.model.likelihood.information_root(values, variance, table.shifts, mixing)
        hidden = np.empty((2, count, part.rows, table.hidden_units), dtype=np.float32)
        cotangents = np.ascontiguousarray(roots, dtype=np.float32)
        if table.hidden_units:
            engine.pullback(part, Pullback(weights, cotangents, None, *hidden))
        first = part.inputs() if first_inputs else np.empty((part.rows, 0), dtype=np.float32)
        inputs = [first, *np.split(hidden[0, 0], edges, axis=-1)[:-1]]
        ones = np.ones((part.rows, int(table.bias)), dtype=np.float32)
        deltas = [*np.split(hidden[1], edges, axis=-1)[:-1], cotangents]
        row_weights = part.targets_and_weights()[1].astype(np.float64)
        yield _Piece([np.c_[each, ones] for each in inputs], deltas, row_weights)


def gauss_newton(problem: Problem, engine: Engine, data: Data, draw: Draws) -> np.ndarray:
    """The whole matrix, at one draw."""
    size = problem.table.size
    matrix = np.zeros((size, size))
    for piece in _pieces(
        problem, engine, data, draw, _directions(problem), size, first_inputs=True
    ):
        roots = np.sqrt(piece.weights)[:, None]
        blocks = [
            (inputs[:, :, None] * (roots * deltas)[:, :, None]).reshape(
                len(deltas) * len(inputs), -1
            )
            for inputs, deltas in zip(piece.inputs, piece.deltas, strict=True)
        ]
        jacobian = np.concatenate(blocks, axis=1)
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

    def shares(self) -> np.ndarray:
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
    values = (values * np.sqrt(weights)[:, None]).reshape(-1, values.shape[-1])
    return values.T @ values if values.shape[1] <= _MAX_FACTOR else np.sum(values**2, axis=0)


class Kronecker:
    """Each layer alone, as a product of its inputs' and its deltas' (Martens and Grosse 2015)."""

    def __init__(
        self, problem: Problem, engine: Engine, data: Data, draw: Draws, prior_scales: np.ndarray
    ) -> None:
        table = problem.table
        narrow = table.widths[0] + table.bias <= _MAX_FACTOR
        width = int(table.widths[1:].sum() + narrow * table.widths[0])
        sums: list[np.ndarray] = []
        count = _directions(problem)
        if count < table.widths[-1]:
            count = min(count, -(-_KRONECKER_DIRECTIONS // data.rows))
        for piece in _pieces(problem, engine, data, draw, count, width, first_inputs=narrow):
            terms = [
                _squares(each, piece.weights)
                for each in (*piece.inputs, *piece.deltas)
                if each.size
            ]
            sums = [a + b for a, b in zip(sums, terms, strict=True)] if sums else terms
        if not narrow:
            mean, variance = data.input_moments()
            sums[: table.bias] = [np.r_[mean**2 + variance, [1] * table.bias] * data.total_weight]

        self._layers, self.log_determinant = [], -2 * float(np.log(prior_scales).sum())
        layers = table.groups[:: 1 + table.bias, :3].tolist()
        for (start, inputs, outputs), left, right in zip(
            layers, sums, sums[len(layers) :], strict=False
        ):
            # The prior's scale is the same along each row of a layer.
            scales = prior_scales[start : start + (inputs + table.bias) * outputs : outputs]
            rows = _Factor(left, scales)
            columns = _Factor(right / (data.total_weight or 1), np.ones(outputs))
            precision = 1 + np.outer(rows.values(True), columns.values(False))
            self._layers.append((scales, rows.vectors(), columns, precision))
            self.log_determinant += float(np.log(precision).sum())

    def shares(self) -> np.ndarray:
        parts = []
        for _, rows, _, precision in self._layers:
            share = np.mean(1 - 1 / precision, axis=1)
            parts.append((share if rows is None else rows**2 @ share).repeat(precision.shape[1]))
        return np.concatenate(parts)

    def deviations(self, normals: np.ndarray) -> np.ndarray:
        start = 0
        for scales, left, right, precision in self._layers:
            rows, columns = (
                v if v is None else v.astype(np.float32) for v in (left, right.vectors())
            )
            sds = precision.astype(np.float32) ** -0.5
            for deviations in normals[:, start : start + sds.size]:
                block = deviations.reshape(sds.shape) * sds
                block = block if rows is None else rows @ block
                block = block if columns is None else block @ columns.T
                deviations[:] = (block * scales[:, None]).ravel()
            start += sds.size
        return normals


def cost_of_row(problem: Problem) -> float:
    """The multiply-adds that one row adds to the whole matrix."""
    return _directions(problem) * problem.table.size**2


def rows_for_full(problem: Problem, budget: float) -> int:
    """How many rows the whole matrix can have for so many multiply-adds; 0 if too few."""
    size, total = problem.table.size, problem.data.rows
    rows = min(int(budget / cost_of_row(problem) - size / 3), total)
    # Fewer would leave out directions that the other rows determine.
    return rows if size <= _AUTO_FULL_WEIGHTS and rows >= min(total, 8 * size) else 0


def fit_gaussian(
    problem: Problem, engine: Engine, weights: np.ndarray, scales: np.ndarray, full_rows: int
) -> Gaussian:
    """At one chain's weights and scales: in full from so many rows or, for 0, in factors."""
    table = problem.table
    draw = Draws(weights[None], table.noise_scales(scales[None]))
    prior_scales = table.weight_scales(scales)
    data = problem.subsample(full_rows or _KRONECKER_ROWS)
    if full_rows:
        return Full(gauss_newton(problem, engine, data, draw), prior_scales)
    return Kronecker(problem, engine, data, draw, prior_scales)
