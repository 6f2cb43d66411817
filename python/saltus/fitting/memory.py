"""Refuses a run that cannot fit in memory, before it starts."""

import contextlib
import os
from pathlib import Path

from saltus.backends.backend import Backend
from saltus.backends.contract import STATISTICS
from saltus.backends.cuda import device_memory
from saltus.data.arrays import PANEL_ROWS
from saltus.data.rows import Data
from saltus.lowering.program import Program

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Vectors as long as the weights: a chain's state and warm-up, and a thread's, with a NUTS tree.
_PER_CHAIN, _PER_THREAD = 192, 56
_PER_GPU_CHAIN = 6  # Warm-up's temporaries stay on the host.
_TILE_ROWS = 512


def _memory() -> float:
    """The bytes that this machine, or this container, has in all."""
    limits = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _refuse(needed: float, present: float, kind: str, what: str) -> None:
    if needed > present:
        raise MemoryError(
            f"{what} need {needed / 2**30:,.1f} GiB of {kind}, but there are "
            f"{present / 2**30:,.1f} GiB. Use fewer chains or draws, a larger thin, or a smaller "
            "network."
        )


def require_memory(
    program: Program, data: Data, backend: Backend, chains: int, draws: int, in_warmup: int = 0
) -> None:
    """For so many kept draws a chain, and so many that warm-up holds at a time."""
    size, scales = program.size, program.scale_count
    a_draw = chains * (4 * size + 8 * (scales + len(STATISTICS)))
    states = 4 * chains * (_PER_CHAIN + 12 * in_warmup) * size
    workspace = 4 * min(backend.cores, chains) * _PER_THREAD * size
    # Images and sequences, whose weights are used more than once a row, go a panel at a time.
    tile_rows = PANEL_ROWS if program.reuse > 2 else _TILE_ROWS
    workspace += 4 * backend.cores * 2 * tile_rows * program.values_in_row
    what = f"chains={chains:,} with {draws:,} kept draws of {size:,} weights"
    if backend.name == "cuda":
        # Draws stream off the device, so their number does not count.
        needed = data.nbytes + a_draw + workspace
        needed += 4 * chains * (_PER_GPU_CHAIN + in_warmup) * size
        _refuse(needed, device_memory(), "GPU memory", f"{data.rows:,} rows and {what}")
        workspace = 0
    needed = draws * a_draw + states + workspace
    # Reading the limits takes longer than some whole calls.
    if needed > 2**26:
        _refuse(needed, _memory(), "memory", what)
