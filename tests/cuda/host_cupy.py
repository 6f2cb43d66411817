"""The part of CuPy that Saltus uses, in host memory.

Like CuPy, it refuses to mix its arrays with NumPy's, or to convert them silently. It counts the
bytes that are in use, and those that are copied to the host.
"""

import contextlib
import weakref
from types import SimpleNamespace

import numpy as np

memory = SimpleNamespace(used=0, peak=0, limit=2**33, downloaded=0)


class OutOfMemoryError(MemoryError):
    pass


def _release(nbytes):
    memory.used -= nbytes


def _host(value):
    if isinstance(value, ndarray):
        return value._array
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return tuple(map(_host, value)) if isinstance(value, tuple) else value


def _device(value):
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _lifted(function):
    def call(*arguments, **options):
        options = {name: _host(value) for name, value in options.items()}
        return _device(function(*map(_host, arguments), **options))

    return call


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, array):
        self._array = array
        if array.base is None:
            if memory.used + array.nbytes > memory.limit:
                raise OutOfMemoryError(f"Out of memory allocating {array.nbytes:,} bytes")
            memory.used += array.nbytes
            memory.peak = max(memory.peak, memory.used)
            weakref.finalize(self, _release, array.nbytes)

    @property
    def __cuda_array_interface__(self):
        return self._array.__array_interface__

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return _lifted(getattr(ufunc, method))(*inputs, **options)

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "nbytes", "T"):
            return _device(getattr(self._array, name))
        if name in ("any", "astype", "max", "mean", "min", "reshape", "sum", "transpose"):
            return _lifted(getattr(self._array, name))
        raise AttributeError(name)

    def __len__(self):
        return len(self._array)

    def __bool__(self):
        return bool(self._array)

    def __getitem__(self, index):
        return _lifted(self._array.__getitem__)(index)

    def __setitem__(self, index, value):
        self._array[_host(index)] = _host(value)

    def get(self):
        memory.downloaded += self.nbytes
        return self._array.copy()

    def set(self, array, stream=None):
        self._array[...] = array


def asarray(values, dtype=None, order="C"):
    if isinstance(values, ndarray):
        return values if dtype is None else values.astype(dtype)
    return ndarray(np.array(values, dtype=dtype, order=order))


def from_dlpack(tensor):
    return tensor.__dlpack__()


def empty(shape, dtype=float):
    return ndarray(np.full(shape, np.nan, dtype))


arange, ascontiguousarray, einsum, zeros = map(
    _lifted, (np.arange, np.ascontiguousarray, np.einsum, np.zeros)
)


class _Context(contextlib.nullcontext):
    """A stream, on which everything has always finished, or a device."""

    ptr, done, compute_capability = 0, True, "90"

    def __init__(self, non_blocking=False):
        super().__init__()

    @property
    def mem_info(self):
        return memory.limit - memory.used, memory.limit

    def synchronize(self):
        pass


cuda = SimpleNamespace(
    Device=_Context,
    Stream=_Context,
    get_current_stream=_Context,
    runtime=SimpleNamespace(getDeviceCount=lambda: 1),
)
