"""The fit of Student's t that the kernels' search for quantiles reads."""

import functools

import numpy as np
from scipy import special

from saltus.backends.contract import StudentTCdf


@functools.lru_cache(maxsize=32)
def fit_student_t_cdf(df: float) -> StudentTCdf:
    z = np.r_[0, np.geomspace(0.01, 1e6, 200)]
    z = z[special.stdtr(df, -z) > 1e-37]
    t = 1 / (1 + z / np.sqrt(1 + z**2 / df) / 4)
    ratio = special.stdtr(df, -z) * np.exp(df / 2 * np.log1p(z**2 / df)) / t
    fit = np.polynomial.polynomial.polyfit(1 - t, ratio, 7, w=1 / ratio)
    return StudentTCdf(df, 1 / (np.sqrt(df - 2) * special.beta(df / 2, 0.5)), tuple(fit.tolist()))
