"""Corrects a classifier that is less sure than it has reason to be.

Where classes are cleanly apart, the prior expects narrower margins than the data have, and the
posterior hedges. Leave-one-out predictions show that, and a power of the probabilities undoes it.
"""

import numpy as np
from scipy.special import log_softmax

from saltus.backends.contract import Readout
from saltus.posterior.fit import Fit

_POWERS = np.linspace(1, 2.5, 31)
_ROWS, _LEAST_DRAWS, _LEAST_ROWS = 4096, 100, 100


def choose_sharpness(fit: Fit) -> float:
    """1, unless a larger power gains more than its standard error.

    Only an exact posterior can be reweighted to leave a row out.
    """
    draws = fit.weights[..., 0].size
    if not fit.exact or draws < _LEAST_DRAWS or fit.rows < _LEAST_ROWS:
        return 1.0
    data = fit.training.subsample(_ROWS)
    labels, weights = data.targets_and_weights()
    # The subsample's weights stand for all rows, and leaving one out takes away only its own.
    own = np.minimum(weights * data.rows / fit.rows, 1)
    gains = np.empty((len(_POWERS), data.rows))
    for rows, piece in fit.predictor(data).pieces():
        proba = piece.read(Readout.MEAN) + np.float64(1e-30)
        true = np.s_[:, np.arange(piece.data.rows), labels[rows, 0].astype(int)]
        left_out = np.log(np.einsum("dr,drc->rc", proba[true] ** -own[rows], proba))
        gains[:, rows] = log_softmax(_POWERS[:, None, None] * left_out, axis=-1)[true]
    gains = (gains - gains[0]) * weights
    best = int(np.argmax(gains.sum(axis=1)))
    return float(_POWERS[best]) if gains[best].sum() > gains[best].std() * data.rows**0.5 else 1.0
