"""A rising, piecewise linear map from a latent value to a target.

A flat piece is a point mass, and a flat end a bound. Beyond the last knot it goes on straight, so
however skewed the target is, its mean stays finite.
"""

from dataclasses import dataclass

import numpy as np

from saltus.data.scaling import Scaling

# A shorter latent interval would lose its width in float32, and the density serves as well.
NARROW = 2e-3
_FAR = 300
STEPS = 16  # whole numbers whose steps the moments follow. Between others, a line is as good.


@dataclass(frozen=True)
class Warp:
    latent: np.ndarray  # [knot], rising
    values: np.ndarray  # [knot], never falling, in the data's units
    bounds: tuple[float, float]  # each is infinite, or the value at that end
    atoms: np.ndarray  # the values that were seen to have a mass of their own
    first_step: float | None  # if it rounds to whole numbers: where the commonest ones start
    reach: tuple[float, float]  # a value beyond is taken for wild, and counts as lying there
    long_tail: bool = False  # whether most of its range is on a log scale

    @property
    def whole(self) -> bool:
        return self.first_step is not None

    @property
    def continuous(self) -> bool:
        return not self.whole and not len(self.atoms)

    def _slopes(self) -> np.ndarray:
        """Before each knot, and after the last."""
        inner = np.diff(self.values) / np.diff(self.latent)
        return np.r_[
            inner[0] * np.isinf(self.bounds[0]), inner, inner[-1] * np.isinf(self.bounds[1])
        ]

    def _unrounded(self, latent: np.ndarray) -> np.ndarray:
        (low, high), slopes = self.latent[[0, -1]], self._slopes()
        beyond = slopes[0] * np.minimum(latent - low, 0) + slopes[-1] * np.maximum(latent - high, 0)
        return np.interp(latent, self.latent, self.values) + beyond

    def __call__(self, latent: np.ndarray) -> np.ndarray:
        values = self._unrounded(latent)
        return np.floor(values + 0.5) if self.whole else values

    def _inverse(self, y: np.ndarray, highest: bool) -> tuple[np.ndarray, np.ndarray]:
        """The lowest or highest latent value that gives ``y``, and the slope there."""
        piece = np.searchsorted(self.values, y, "right" if highest else "left")
        knot, slope = np.maximum(piece - 1, 0), self._slopes()[piece]
        with np.errstate(all="ignore"):
            found = self.latent[knot] + (y - self.values[knot]) / slope
        return np.where(slope > 0, found, np.where(piece, np.inf, -np.inf)), slope

    def at_most(self, y: np.ndarray) -> np.ndarray:
        """The latent value below which the target is at most ``y``."""
        return self._inverse(np.floor(y) + 0.5 if self.whole else y, highest=True)[0]

    def ends(self, lower: np.ndarray, upper: np.ndarray) -> tuple[np.ndarray, ...]:
        """The latent ends of an observation and, where they meet, what its log density gains.

        A value that the target cannot take counts as the nearest that it can.
        """
        lower, upper = (
            np.where(np.isinf(end), end, end.clip(*self.reach)) for end in (lower, upper)
        )
        inside = (lower >= self.bounds[0]) & (upper <= self.bounds[1])
        lower, upper = lower.clip(*self.bounds), upper.clip(*self.bounds)
        exact = inside & (lower == upper) & ~np.isin(lower, self.atoms) & (not self.whole)
        if self.whole:
            lower, upper = np.round(lower) - 0.5, np.round(upper) + 0.5
        (low, before), (high, after) = self._inverse(lower, False), self._inverse(upper, True)
        with np.errstate(all="ignore"):
            point = np.where(exact, np.where(before > 0, low, high), (low + high) / 2)
            gain = np.where(exact, -np.log(np.where(before > 0, before, after)), np.log(high - low))
        exact |= high - low < NARROW
        return np.where(exact, point, low), np.where(exact, point, high), np.where(exact, gain, 0)

    def knots(self, scaling: Scaling, k: int) -> np.ndarray:
        """[knot, 5], as `Knot` in cpp/core/model.hpp, in target k's standardised units."""
        slopes = self._slopes()
        table = np.c_[self.latent, self.values, self.values, slopes[:-1], slopes[1:]]
        if self.first_step is not None and np.isfinite(self.first_step):
            edges = self.first_step - 0.5 + np.arange(STEPS + 1)
            edges = edges[(edges > self.bounds[0]) & (edges < self.bounds[1])]
            (at, before), after = self._inverse(edges, False), self._inverse(edges, True)[1]
            steps = np.c_[at, edges - 0.5, edges + 0.5, 0 * at, 0 * at]
            below, above = table[self.latent < at[0]], table[self.latent > at[-1]]
            # The line takes over at the outer steps, unless a bound is all that is left there.
            if edges[0] - 0.5 > self.bounds[0]:
                steps[0, [1, 3]] = edges[0], before[0]
                steps = np.r_[below, steps]
            if edges[-1] + 0.5 < self.bounds[1]:
                steps[-1, [2, 4]] = edges[-1], after[-1]
                steps = np.r_[steps, above]
            table = steps
        # A piece that is all but a jump becomes one, since its slope would cancel in float32.
        starts = np.diff(table[:, 0], prepend=-np.inf) > NARROW
        ends = table[np.roll(starts, -1)]
        table = table[starts]
        table[:, [2, 4]] = ends[:, [2, 4]]
        # No noise reaches a bound so far off, and float32 could not measure from there.
        table = table[np.abs(table[:, 0]) < _FAR]
        if not len(table):
            value, slope = self._unrounded(np.zeros(1))[0], slopes[self.latent.searchsorted(0)]
            table = np.array([[0, value, value, slope, slope]])
        table[:, 1:3] -= scaling.center[k]
        table[:, 1:] /= scaling.sd[k]
        bends = (table[:, 1] != table[:, 2]) | ~np.isclose(table[:, 3], table[:, 4], 1e-9, 0)
        return table[bends | (np.arange(len(table)) == 0)]

    def describe(self) -> str:
        low, high = self.bounds
        limits = [f"from {low:g}"] * (low > -np.inf) + [f"up to {high:g}"] * (high < np.inf)
        parts = [" ".join(["whole numbers" if self.whole else "numbers", *limits])]
        if len(self.atoms):
            parts.append(f"a point mass at {', '.join(f'{each:g}' for each in self.atoms)}")
        if self.long_tail:
            parts.append("a long tail")
        wild = [f"below {self.reach[0]:g}"] * (self.reach[0] > -np.inf)
        wild += [f"above {self.reach[1]:g}"] * (self.reach[1] < np.inf)
        if wild:
            parts.append(f"wild values {' or '.join(wild)}, which count as lying there")
        return ", with ".join([parts[0], " and ".join(parts[1:])]) if parts[1:] else parts[0]
