"""The kernel contract on a GPU. CuPy owns the memory and the stream; saltus._cuda launches.

The contract's records stay on the host. A call uploads the chains, runs whole transitions in one
launch, and brings back the chains and that launch's draws. The data are uploaded once.
"""

import contextlib
import dataclasses
import importlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from saltus.backends.contract import (
    MOVING,
    Ascent,
    Chains,
    Draws,
    Dynamics,
    Evaluation,
    Pullback,
    Readout,
    Summary,
    Trace,
)
from saltus.model import devices
from saltus.model.arrays import panel_runs
from saltus.model.data import Data, Sparse, Strided
from saltus.model.table import Table

# The most that one launch's draws, or one piece of a prediction, may take on the device.
BUFFER_BYTES = 1 << 28
_MIN_CAPABILITY = 75
_Record = TypeVar("_Record", bound=Any)


def check_usable() -> None:
    """Raises a ``RuntimeError`` that says what is missing."""
    try:
        importlib.import_module("saltus._cuda")
    except ImportError:
        raise RuntimeError(
            "This build of Saltus has no CUDA kernels. Put nvcc, of CUDA 12 or later, on the PATH "
            "and reinstall Saltus."
        ) from None
    cuda = devices.cupy().cuda
    try:
        cuda.runtime.getDeviceCount()
        capability = int(cuda.Device().compute_capability)
    except RuntimeError as error:
        raise RuntimeError(
            f"CuPy found no NVIDIA driver, or no GPU that it can use: {error}"
        ) from None
    if capability < _MIN_CAPABILITY:
        raise RuntimeError(
            f"This GPU has compute capability {capability / 10}, and Saltus needs 7.5 or later."
        )


def device_memory() -> int:
    """The bytes that the current device has in all."""
    return int(devices.cupy().cuda.Device().mem_info[1])


class _Readouts(NamedTuple):
    draws: int
    rows: int
    means: Any = None
    spreads: Any = None
    log_likelihoods: Any = None


class CudaEngine:
    def __init__(self, table: Table, cancel: np.ndarray) -> None:
        self._cupy = cupy = devices.cupy()
        self._table, self._cancel = table, cancel
        # Both belong to the calling thread, and runs go on in another.
        self._device, self._stream = cupy.cuda.Device(), cupy.cuda.get_current_stream()
        self._device_cancel = cupy.zeros(1, np.int32)
        self._resident: tuple[Data, Data] | None = None

    @contextlib.contextmanager
    def _launching(self) -> Iterator[Any]:
        """The kernels. Their work is done, and their memory free, when the block ends."""
        held = []

        def allocate(size: int) -> Any:
            held.append(self._cupy.zeros(size, np.uint8))
            return held[-1]

        module = importlib.import_module("saltus._cuda")
        try:
            yield module.Engine(self._table, self._stream.ptr, allocate, self._device_cancel)
        finally:
            self._wait()

    def _wait(self) -> None:
        start = time.perf_counter()
        while not self._stream.done:
            if self._cancel[0]:
                # A copy gets through while a kernel fills the device.
                side = self._cupy.cuda.Stream(non_blocking=True)
                self._device_cancel.set(self._cancel, stream=side)
                side.synchronize()
                break
            # Sleeping for 1% of the time so far adds no more than that.
            time.sleep((time.perf_counter() - start) / 100)
        self._stream.synchronize()

    def _upload(self, record: _Record) -> _Record:
        fields = vars(record) if isinstance(record, Chains) else record._asdict()
        moved: dict[str, Any] = {
            k: self._cupy.asarray(v, order="C") if isinstance(v, np.ndarray) else self._upload(v)
            for k, v in fields.items()
            if isinstance(v, np.ndarray | Sparse | Strided)
        }
        if isinstance(record, Chains):
            return dataclasses.replace(record, **moved)
        return record._replace(**moved)

    def _data(self, data: Data) -> Data:
        resident = self._resident
        if resident is None or resident[0] is not data:
            resident = self._resident = data, self._upload(data)
        return resident[1]

    @staticmethod
    def _download(remote: Any, local: Any, names: tuple[str, ...]) -> None:
        for name in names:
            if getattr(local, name) is not None:
                getattr(local, name)[...] = getattr(remote, name).get()

    def value_and_grad(self, data: Data, evaluation: Evaluation) -> None:
        with self._device, self._stream:
            remote = self._upload(evaluation)
            with self._launching() as kernels:
                kernels.value_and_grad(self._data(data), remote)
            self._download(remote, evaluation, Evaluation._fields[2:])

    def advance(
        self,
        data: Data,
        chains: Chains,
        dynamics: Dynamics,
        trace: Trace,
        first: int,
        count: int,
        thin: int,
    ) -> None:
        kept = {
            name: array for name in Trace._fields[:4] if (array := getattr(trace, name)) is not None
        }
        most = max(BUFFER_BYTES // sum(array[:, :1].nbytes for array in kept.values()), 1)
        with self._device, self._stream:
            remote = self._upload(chains)
            power = None if trace.power is None else self._cupy.asarray(trace.power)
            for start in range(first, first + count, most):
                slots = slice(start, min(start + most, first + count))
                buffers = {k: self._cupy.empty(v[:, slots].shape, v.dtype) for k, v in kept.items()}
                gains = None if trace.gains is None else self._cupy.asarray(trace.gains[slots])
                window = Trace(**buffers, power=power, gains=gains)
                with self._launching() as kernels:
                    kernels.advance(
                        self._data(data), remote, dynamics, window, 0, slots.stop - start, thin
                    )
                for name, array in kept.items():
                    array[:, slots] = buffers[name].get()
                self._download(window, trace, ("power",))
                del buffers, window
            self._download(remote, chains, MOVING)

    def gibbs(self, data: Data, chains: Chains) -> None:
        with self._device, self._stream:
            remote = self._upload(chains)
            with self._launching() as kernels:
                kernels.gibbs(self._data(data), remote)
            self._download(remote, chains, MOVING)

    def optimize(self, data: Data, chains: Chains, ascent: Ascent) -> None:
        with self._device, self._stream:
            remote, schedule = self._upload(chains), self._upload(ascent)
            with self._launching() as kernels:
                kernels.optimize(self._data(data), remote, schedule)
            self._download(remote, chains, MOVING)
            self._download(schedule, ascent, ("log_sds", "moments", "objective"))

    def pullback(self, data: Data, pullback: Pullback) -> None:
        with self._device, self._stream:
            remote = self._upload(pullback)
            with self._launching() as kernels:
                kernels.pullback(self._data(data), remote)
            self._download(remote, pullback, Pullback._fields[2:])

    def _read(self, data: Data, draws: Draws, readout: Readout) -> Any:
        """``forward`` into device memory, with as many draws there at a time as fit the buffer."""
        count = len(draws.weights)
        values = self._cupy.empty((count, data.rows, readout.columns(self._table)), np.float32)
        most = max(BUFFER_BYTES // (4 * self._table.size), 1)
        for start in range(0, count, most):
            some = self._upload(draws.some(slice(start, start + most)))
            with self._launching() as kernels:
                kernels.forward(self._data(data), some, readout, values[start : start + most])
            del some
        return values

    def forward(self, data: Data, draws: Draws, readout: Readout, out: np.ndarray) -> None:
        with self._device, self._stream:
            out[...] = self._read(data, draws, readout).get()

    def summarize(self, data: Data, draws: Draws, summary: Summary) -> None:
        count, columns = len(draws.weights), Readout.MEAN.columns(self._table)
        with self._device, self._stream:
            if draws.weights.nbytes <= BUFFER_BYTES:
                draws = self._upload(draws)
            for rows in panel_runs(data.rows, BUFFER_BYTES // (8 * count * columns)):
                self._summarize_piece(data.part(rows), draws, summary.part(rows))

    def _summarize_piece(self, data: Data, draws: Draws, summary: Summary) -> None:
        readouts = _Readouts(len(draws.weights), data.rows)
        if summary.log_prob is not None:
            terms = self._read(data, draws, Readout.LOG_LIKELIHOOD)
            readouts = readouts._replace(log_likelihoods=terms)
        if summary.moments is not None or summary.quantiles is not None:
            means, spreads = (self._read(data, draws, r) for r in (Readout.MEAN, Readout.SPREAD))
            readouts = readouts._replace(means=means, spreads=spreads)
        remote = self._upload(summary)
        with self._launching() as kernels:
            kernels.reduce(readouts, remote)
        self._download(remote, summary, ("moments", "log_prob", "quantiles"))
