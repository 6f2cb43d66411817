"""The kernel contract on a GPU. CuPy owns the memory and the stream; saltus._cuda launches.

The contract's records stay on the host. A call uploads the chains, runs whole transitions in one
launch, and brings back the chains and that launch's draws. The data are uploaded once.
"""

import contextlib
import importlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from saltus.backends import contract
from saltus.backends.contract import MOVING, Chains, Draws, Dynamics, Readout, Summary, Trace
from saltus.data import devices
from saltus.data.arrays import panel_runs
from saltus.data.rows import Data, Sparse, Strided
from saltus.lowering.program import Program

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
    aleatorics: Any = None
    log_likelihoods: Any = None


class CudaEngine:
    def __init__(self, program: Program, cancel: np.ndarray) -> None:
        self._cupy = cupy = devices.cupy()
        self._program, self._cancel = program, cancel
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
            yield module.Engine(self._program, self._stream.ptr, allocate, self._device_cancel)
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
        moved: dict[str, Any] = {
            k: self._cupy.asarray(v, order="C") if isinstance(v, np.ndarray) else self._upload(v)
            for k, v in record._asdict().items()
            if isinstance(v, np.ndarray | Sparse | Strided)
        }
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

    def _call(self, operation: str, data: Data, *records: tuple[Any, tuple[str, ...]]) -> None:
        """With each record, the names of the fields that the kernel writes."""
        with self._device, self._stream:
            remotes = [self._upload(record) for record, _ in records]
            with self._launching() as kernels:
                getattr(kernels, operation)(self._data(data), *remotes)
            for remote, (record, names) in zip(remotes, records, strict=True):
                self._download(remote, record, names)

    def value_and_grad(self, data: Data, evaluation: contract.Evaluation) -> None:
        self._call("value_and_grad", data, (evaluation, evaluation._fields[2:]))

    def gibbs(self, data: Data, chains: Chains) -> None:
        self._call("gibbs", data, (chains, MOVING))

    def optimize(self, data: Data, chains: Chains, schedule: contract.AdamSchedule) -> None:
        self._call("optimize", data, (chains, MOVING), (schedule, schedule._fields[3:]))

    def pullback(self, data: Data, pullback: contract.Pullback) -> None:
        self._call("pullback", data, (pullback, pullback._fields[2:]))

    def advance(
        self, data: Data, chains: Chains, dynamics: Dynamics, trace: Trace, slots: slice
    ) -> None:
        kept = {k: v for k in Trace._fields[:4] if (v := getattr(trace, k)) is not None}
        most = max(BUFFER_BYTES // sum(array[:, :1].nbytes for array in kept.values()), 1)
        with self._device, self._stream:
            remote = self._upload(chains)
            for start in range(slots.start, slots.stop, most):
                some = slice(start, min(start + most, slots.stop))
                buffers = {k: self._cupy.empty(v[:, some].shape, v.dtype) for k, v in kept.items()}
                gains = None if trace.gains is None else trace.gains[some]
                window = self._upload(trace._replace(**buffers, gains=gains))
                with self._launching() as kernels:
                    every = slice(0, some.stop - start)
                    kernels.advance(self._data(data), remote, dynamics, window, every)
                for name, array in kept.items():
                    array[:, some] = buffers[name].get()
                self._download(window, trace, ("squared_gradients",))
                del buffers, window
            self._download(remote, chains, MOVING)

    def _read(self, data: Data, draws: Draws, readout: Readout) -> Any:
        """``forward`` into device memory, with as many draws there at a time as fit the buffer."""
        count = len(draws.weights)
        values = self._cupy.empty((count, data.rows, readout.columns(self._program)), np.float32)
        most = max(BUFFER_BYTES // (4 * self._program.size), 1)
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
        count, columns = len(draws.weights), Readout.MEAN.columns(self._program)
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
            means = self._read(data, draws, Readout.MEAN)
            aleatorics = self._read(data, draws, Readout.ALEATORIC)
            readouts = readouts._replace(means=means, aleatorics=aleatorics)
        remote = self._upload(summary)
        with self._launching() as kernels:
            kernels.reduce(readouts, remote)
        self._download(remote, summary, ("moments", "log_prob", "quantiles"))
