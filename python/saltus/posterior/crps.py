"""The continuous ranked probability score of the mixture over draws."""

import numpy as np

from saltus.backends.contract import Readout
from saltus.posterior.predictor import Predictor

_POINTS = 1597  # a Fibonacci number, and so is the step of the lattice
_STEP = 987


def crps(predictor: Predictor, y: np.ndarray) -> np.ndarray:
    """[row, target], from a stratified sample that is the same at every call.

    The draws, in the order of their means, meet the levels of their own quantile functions on a
    Fibonacci lattice. The error is then about one over the points, and not its root.
    """
    coding, ranks = predictor.lowered.targets, np.arange(_POINTS)
    levels = (ranks * _STEP % _POINTS + 0.5)[:, None, None] / _POINTS

    def score(rows: slice, piece: Predictor) -> np.ndarray:
        order = np.argsort(piece.read(Readout.MEAN), axis=0)
        chosen = order[(2 * ranks + 1) * len(order) // (2 * _POINTS)]
        parameters = (np.take_along_axis(each, chosen, axis=0) for each in piece.parameters())
        points = np.sort(coding.to_data_units(coding.likelihood.ppf(levels, *parameters)), axis=0)
        errors = points - y[rows]
        return 2 * np.mean(errors * ((errors > 0) - (ranks[:, None, None] + 0.5) / _POINTS), axis=0)

    return predictor.by_rows(score)
