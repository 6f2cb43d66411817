"""The twin of cpp/core/likelihoods/laws.hpp and censored.hpp. It has values, and no slopes."""

import math

from saltus.backends.numba.formulas import LOG_SQRT_TWO_PI, student_t_normaliser
from saltus.backends.numba.jit import kernel
from saltus.model.likelihoods.base import LikelihoodFamily as Family

# A law is its family, degrees of freedom, output, scale and trials.
Law = tuple[int, float, float, float, float]


@kernel
def softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@kernel
def _continued_fraction(kind: int, a: float, b: float, x: float) -> float:
    """For the lower and the upper incomplete gamma function, and the incomplete beta function."""
    value, up, down = 1.0, 1.0, 0.0
    for i in range(1, 20000):
        m = i // 2
        if kind == 1:
            term = i * (a - i) / ((x + 2 * i - 1 - a) * (x + 2 * i + 1 - a))
        else:
            top = -(a + m) if i % 2 else m
            top *= 1.0 if kind == 0 else (a + b + m if i % 2 else b - m)
            term = top * x / ((a + i - 1) * (a + i))
        down, up = 1 / (1 + term * down + 1e-300), 1 + term / up + 1e-300
        value *= up * down
        if not abs(up * down - 1) > 1e-14:
            break
    return 1 / value


@kernel
def _gamma_tails(a: float, x: float) -> tuple[float, float]:
    if x <= 0 or x > 1e300:
        return 1.0 * (x > 0), 1.0 * (x <= 0)
    front = math.exp(a * math.log(x) - x - math.lgamma(a))
    if x < a + 1:
        below = front / a * _continued_fraction(0, a, 0.0, x)
        return below, 1 - below
    above = front / (x + 1 - a) * _continued_fraction(1, a, 0.0, x)
    return 1 - above, above


@kernel
def _beta_tails(first: float, second: float, odds: float) -> tuple[float, float]:
    mirror = odds > math.log((first + 1) / (second + 1))
    a, b, log_odds = (second, first, -odds) if mirror else (first, second, odds)
    front = math.lgamma(a + b) - math.lgamma(a + 1) - math.lgamma(b)
    front -= a * softplus(-log_odds) + b * softplus(log_odds)
    near = math.exp(front) * _continued_fraction(2, a, b, 1 / (1 + math.exp(-log_odds)))
    return (1 - near, near) if mirror else (near, 1 - near)


@kernel
def _tails(law: Law, end: float) -> tuple[float, float]:
    """The mass up to a latent value, and beyond it."""
    family, df, f, scale, trials = law
    z, size = (end - f) / scale, scale**-2
    if math.isinf(end) or (is_count(family) and end < 0):
        return 1.0 * (end > 0), 1.0 * (end < 0)
    if family == Family.WEIBULL:
        return -math.expm1(-math.exp(z)), math.exp(-math.exp(z))
    if family == Family.GAMMA:
        return _gamma_tails(size, size * math.exp(end - f))
    if family == Family.BETA:
        return _beta_tails(size / (1 + math.exp(-f)), size / (1 + math.exp(f)), end)
    if family == Family.POISSON:
        return _gamma_tails(end + 1, math.exp(f))[::-1]
    if family == Family.NEGATIVE_BINOMIAL:
        return _beta_tails(size, end + 1, math.log(size) - f)
    if family == Family.BINOMIAL:
        return _beta_tails(trials - end, end + 1, -f) if end < trials else (1.0, 0.0)
    beyond = math.erfc(abs(z) / math.sqrt(2)) / 2
    if df:
        beyond = _beta_tails(df / 2, 0.5, math.log(df / (z * z)))[0] / 2
    return (beyond, 1 - beyond) if z < 0 else (1 - beyond, beyond)


@kernel
def is_count(family: int) -> bool:
    return family in (Family.POISSON, Family.NEGATIVE_BINOMIAL, Family.BINOMIAL)


@kernel
def log_prob(law: Law, y: float, upper: float) -> float:
    family, df, f, scale, trials = law
    if upper > y:
        low, high = _tails(law, y - is_count(family)), _tails(law, upper)
        return math.log(max(low[1] - high[1] if low[0] > 0.5 else high[0] - low[0], 1e-300))
    z, size = (y - f) / scale, scale**-2
    if family == Family.WEIBULL:
        return z - math.exp(min(z, 70.0)) - math.log(scale)
    if family == Family.GAMMA:
        return size * (y - f - math.exp(min(y - f, 60.0)) + math.log(size)) - math.lgamma(size)
    if family == Family.BETA:
        a, b = size / (1 + math.exp(-f)), size / (1 + math.exp(f))
        ways = math.lgamma(size) - math.lgamma(a) - math.lgamma(b)
        return ways - a * softplus(-y) - b * softplus(y)
    if family == Family.POISSON:
        return y * f - math.exp(min(f, 87.0)) - math.lgamma(y + 1)
    if family == Family.NEGATIVE_BINOMIAL:
        ways, odds = (
            math.lgamma(y + size) - math.lgamma(size) - math.lgamma(y + 1),
            f - math.log(size),
        )
        return ways - size * softplus(odds) - y * softplus(-odds)
    if family in (Family.BINOMIAL, Family.BERNOULLI):
        total = -y * softplus(-f) - (trials - y) * softplus(f)
        for count in (y, trials - y):  # The row's constant has the rest.
            total -= count * math.log(count / trials) if count else 0.0
        return total
    if df:
        return student_t_normaliser(df) - (df + 1) / 2 * math.log1p(z * z / df) - math.log(scale)
    return -z * z / 2 - math.log(scale) - LOG_SQRT_TWO_PI


@kernel
def moments(law: Law) -> tuple[float, float]:
    family, df, f, scale, trials = law
    mean, share, square = math.exp(min(f, 87.0)), 1 / (1 + math.exp(-f)), scale * scale
    if family == Family.LOG_NORMAL:
        mean = math.exp(min(f + square / 2, 87.0))
        return mean, mean**2 * math.expm1(min(square, 87.0))
    if family == Family.WEIBULL:
        first = math.lgamma(1 + scale)
        mean = math.exp(min(f + first, 87.0))
        return mean, mean**2 * math.expm1(min(math.lgamma(1 + 2 * scale) - 2 * first, 87.0))
    if family == Family.GAMMA:
        return mean, mean**2 * square
    if family == Family.BETA:
        return share, share * (1 - share) / (1 + 1 / square)
    if family == Family.BINOMIAL:
        return trials * share, trials * share * (1 - share)
    if is_count(family):
        return mean, mean + mean**2 * square * (family == Family.NEGATIVE_BINOMIAL)
    return f, square * (df / (df - 2) if df > 2 else (math.inf if df else 1.0))
