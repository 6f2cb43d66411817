"""Standardisation, in float64, and the panels of float32 that kernels read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from saltus.arguments import LARGEST
from saltus.data import devices
from saltus.data.arrays import PANEL_ROWS, chunks, refuse

TOO_FAR = "is too far from the model's scale to compute with in float32"


def varies(reach: np.ndarray, center: np.ndarray) -> np.ndarray:
    """A column that varies only in its last few bits is a constant with rounding errors."""
    return reach > 4 * np.finfo(np.float64).eps * np.abs(center)


@dataclass(frozen=True)
class Scaling:
    """``standardised = (value - center) / sd``, by column. A sd of 0 ignores a column."""

    center: np.ndarray
    sd: np.ndarray

    @classmethod
    def identity(cls, columns: int) -> "Scaling":
        return cls(np.zeros(columns), np.ones(columns))

    @classmethod
    def fit(cls, values: np.ndarray, weights: np.ndarray, centered: bool) -> "Scaling":
        """The weighted mean and sd or, unless ``centered``, zero and the root mean square."""
        xp, to_host = devices.namespace(values), devices.to_host
        if not weights.any():
            weights = np.broadcast_to(np.float32(1), weights.shape)
        total = weights.sum(dtype=np.float64)
        # Working from one of the rows keeps a large offset from swamping the sums.
        origin = to_host(values[int(np.argmax(weights > 0))]).astype(np.float64) * centered

        def offsets() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            """Blocks [column, row] of the rows that count, and those rows' shares of the weight."""
            for rows in chunks(values):
                block, shares = values[rows], weights[rows] / total
                if not shares.all():
                    block, shares = block[xp.asarray(shares > 0)], shares[shares > 0]
                if len(shares):
                    block = block.T.astype(np.float64, order="C")
                    block -= xp.asarray(origin[:, None])
                    yield block, xp.asarray(shares)

        mean, reach, variance = np.zeros((3, values.shape[1]))
        for block, shares in offsets():
            mean += to_host(xp.einsum("cr,r->c", block, shares)) * centered
            reach = np.maximum(reach, to_host(np.abs(block, out=block).max(axis=1)))
        varying = varies(reach, origin)
        # In units of the reach, squares neither overflow nor vanish.
        unit = np.where(varying, reach, 1.0)
        for block, shares in offsets():
            block -= xp.asarray(mean[:, None])
            block /= xp.asarray(unit[:, None])
            variance += to_host(xp.einsum("cr,r->c", np.square(block, out=block), shares))
        return cls(origin + mean, np.sqrt(variance) * unit * varying)

    def pooled(self, weights: np.ndarray) -> "Scaling":
        """Of all rows, where this holds those of parts, [part, column], with these weights."""
        centers, sds = self.center, self.sd
        center = centers[0] + np.average(centers - centers[0], 0, weights)
        roots = np.sqrt(weights / weights.sum())[:, None]
        sd = np.hypot.reduce(np.hypot(sds, centers - center) * roots, axis=0)
        return Scaling(center, sd * varies(sd, center))

    @property
    def inverse_sd(self) -> np.ndarray:
        return np.asarray(1 / np.where(self.sd > 0, self.sd, np.inf))

    def _blocks(
        self, name: str, values: np.ndarray, kept: np.ndarray | None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Standardised runs of whole panels. Copies of the last row fill up the last one."""
        xp = devices.namespace(values)
        rows = len(values if kept is None else kept)
        center, inverse = xp.asarray(self.center), xp.asarray(self.inverse_sd)
        for run in chunks(values, -(-rows // PANEL_ROWS) * PANEL_ROWS):
            index = np.minimum(np.arange(run.start, run.stop), rows - 1)
            index = index if kept is None else kept[index]
            in_order = kept is None and run.stop <= rows
            with np.errstate(over="ignore", invalid="ignore"):
                block = values[run if in_order else xp.asarray(index)] - center
                block *= inverse
            if not (block.min() >= -LARGEST and block.max() <= LARGEST):
                bad = ~(np.abs(devices.to_host(block)) <= LARGEST)
                at = int(np.argmax(bad.any(axis=1)))
                row = int(index[at])
                refuse(name, values[row : row + 1], bad[at : at + 1], TOO_FAR, row)
            yield run, block

    def check_reach(self, name: str, values: np.ndarray, kept: np.ndarray | None) -> None:
        """Refuses what ``panels`` would."""
        for _ in self._blocks(name, values, kept):
            pass

    def standardised(self, name: str, values: np.ndarray) -> np.ndarray:
        """In float32."""
        blocks = [block.astype(np.float32) for _, block in self._blocks(name, values, None)]
        return np.concatenate(blocks)[: len(values)]

    def panels(self, name: str, values: np.ndarray, kept: np.ndarray | None = None) -> np.ndarray:
        """The rows, or those numbered in ``kept``, as [panel, columns + 1, PANEL_ROWS].

        The extra column holds ones.
        """
        xp = devices.namespace(values)
        rows, columns = len(values if kept is None else kept), values.shape[1]
        shape = -(-rows // PANEL_ROWS), columns + 1, PANEL_ROWS
        panels = aligned_empty(shape) if xp is np else xp.empty(shape, np.float32)
        panels[:, columns] = 1
        for run, block in self._blocks(name, values, kept):
            target = panels[run.start // PANEL_ROWS : run.stop // PANEL_ROWS, :columns]
            target[...] = block.reshape(-1, PANEL_ROWS, columns).transpose(0, 2, 1)
        return panels


def aligned_empty(shape: tuple[int, ...]) -> np.ndarray:
    """A float32 array on a cache line's boundary, so that no vector straddles two lines."""
    count, line = int(np.prod(shape)), 64
    buffer = np.empty(count + line // 4, dtype=np.float32)
    start = -buffer.ctypes.data % line // 4
    return buffer[start : start + count].reshape(shape)
