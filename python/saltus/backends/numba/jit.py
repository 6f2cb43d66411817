"""How the twin is compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

_F = TypeVar("_F", bound=Callable[..., Any])
# Numba's cache notices changes only in a function's own file, so its name carries a checksum of all
# the files whose functions, constants and records can be compiled into it.
_PACKAGE = Path(__file__).parents[2]
_SOURCES = (
    "backends/numba/*.py",
    "backends/contract.py",
    "data/rows.py",
    "lowering/program.py",
    "model/graph.py",
    "model/priors.py",
    "model/likelihoods/*.py",
)
_CHECKSUM = zlib.crc32(b"".join(p.read_bytes() for s in _SOURCES for p in sorted(_PACKAGE.glob(s))))


def kernel(function: _F, *, reorder: bool = False, nogil: bool = True) -> _F:
    """Compiles on first use, and caches the result. NaN and infinity behave as in C."""
    flags = {"contract", "reassoc"} if reorder else {"contract"}
    options = {"nogil": nogil, "error_model": "numpy", "fastmath": flags}
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    try:
        compiled: _F = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        compiled = numba.njit(**options)(function)
    return compiled


def through_python(function: _F) -> _F:
    """A kernel that calls another from an ``objmode`` block.

    Numba optimises a callee afresh inside each of its callers. This way a large one is compiled
    once, and only if it is used.
    """
    return kernel(function, nogil=False)


def reduction(function: _F) -> _F:
    """A kernel whose sum may be split across vector lanes, always in the same way."""
    return kernel(function, reorder=True)
