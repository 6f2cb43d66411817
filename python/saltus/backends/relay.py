"""Lets the CPU's samplers call out for their pass over the rows, to Python or to compiled code."""

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from saltus.model.data import Callback, Data
from saltus.model.table import Table

if TYPE_CHECKING:
    from saltus.backends import Backend

_FLOATS, _DOUBLES = ctypes.POINTER(ctypes.c_float), ctypes.POINTER(ctypes.c_double)
# As `Relay` in cpp/core/records.hpp: context, weights, scales, gradient and sums.
_SIGNATURE = ctypes.CFUNCTYPE(None, _DOUBLES, _FLOATS, _DOUBLES, _FLOATS, _DOUBLES)


class Guarded:
    """An engine that calls users' code.

    No exception can cross a kernel, so the code fails by giving NaN, and ``check`` raises what it
    met once the kernel has returned.
    """

    def __init__(
        self, engine: Any, check: Callable[[], None], relay: Callback | None = None
    ) -> None:
        self._engine, self._check, self._relay = engine, check, relay

    def __getattr__(self, operation: str) -> Callable[..., None]:
        if operation.startswith("_"):
            raise AttributeError(operation)

        def call(data: Data, *arguments: Any) -> None:
            data = data._replace(relay=self._relay or data.relay)
            getattr(self._engine, operation)(data, *arguments)
            self._check()

        return call


class Relay(NamedTuple):
    callback: Callback
    check: Callable[[], None]

    @classmethod
    def of_python(cls, table: Table, one_pass: Callable[..., None]) -> "Relay":
        """``one_pass(weights, scales, gradient, sums)`` fills the last two, which start as NaN."""
        errors: list[BaseException] = []
        lengths = table.size, len(table.scale_laws), table.size, 2 * len(table.floors)

        def call(_: Any, *pointers: Any) -> None:
            weights, scales, gradient, sums = map(
                np.ctypeslib.as_array, pointers, ((n,) for n in lengths)
            )
            sums[:] = np.nan
            try:
                if not errors:
                    one_pass(weights, scales, gradient, sums)
            except BaseException as error:
                sums[:] = np.nan
                errors.append(error)

        def check() -> None:
            if errors:
                raise errors[0]

        return cls(Callback(_SIGNATURE(call), np.zeros(1)), check)

    def engine(self, backend: "Backend", table: Table, cancel: np.ndarray | None) -> Any:
        return Guarded(backend.engine(table, cancel), self.check, self.callback)
