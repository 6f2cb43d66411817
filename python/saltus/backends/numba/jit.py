"""How the twin is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

_F = TypeVar("_F", bound=Callable[..., Any])


def kernel(function: _F, *, reorder: bool = False) -> _F:
    """Compiles on first use, and caches the result. NaN and infinity behave as in C."""
    flags = {"contract", "reassoc"} if reorder else {"contract"}
    options = {"nogil": True, "error_model": "numpy", "fastmath": flags}
    try:
        compiled: _F = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder for the cache is writable
        compiled = numba.njit(**options)(function)
    return compiled


def reduction(function: _F) -> _F:
    """A kernel whose sum may be split across vector lanes, always in the same way."""
    return kernel(function, reorder=True)
