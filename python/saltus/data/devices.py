"""Arrays that live on a GPU. CuPy is imported only when one turns up."""

import importlib
from typing import Any

import numpy as np

_DLPACK_CUDA, _DLPACK_CUDA_MANAGED = 2, 13


def is_on_gpu(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return False
    if hasattr(type(values), "__dlpack_device__"):
        return values.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_CUDA_MANAGED)
    return hasattr(type(values), "__cuda_array_interface__")


def cupy() -> Any:
    try:
        return importlib.import_module("cupy")
    except ImportError as error:
        raise RuntimeError(
            "Work on a GPU needs CuPy: install Saltus with its cuda12 or cuda13 extra, whichever "
            f"matches the driver. ({error})"
        ) from None


def namespace(array: Any) -> Any:
    """The module whose functions make arrays like this one."""
    return cupy() if is_on_gpu(array) else np


def as_cupy(values: Any) -> Any:
    """A view of another library's array on the GPU."""
    if isinstance(values, cupy().ndarray) or not hasattr(values, "__dlpack__"):
        return cupy().asarray(values)
    return cupy().from_dlpack(values)


def to_host(values: Any) -> Any:
    """A NumPy copy of an array on the GPU. Anything else passes through."""
    return as_cupy(values).get() if is_on_gpu(values) else values
