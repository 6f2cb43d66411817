"""A tree of plain values, arrays and known records, as one safetensors file.

Reading builds only the records that the caller lists, so a file cannot make it run code.
"""

import dataclasses
import json
import math
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from saltus.storage.atomic import replacing

VERSION = 1
FilePath = str | os.PathLike[str]
_Result = TypeVar("_Result")


def _checksum(tree: str, tensors: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32(tree.encode())
    for name, tensor in sorted(tensors.items()):
        total = zlib.crc32(f"{name} {tensor.dtype.str} {tensor.shape}".encode(), total)
        total = zlib.crc32(tensor.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _encode(value: Any, tensors: dict[str, np.ndarray], place: str) -> Any:
    """JSON in which every object has one key that says what it is."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        if value.dtype.kind not in "biuf":
            labels = value.astype(str) if value.dtype.kind in "SM" else value
            return {"labels": [value.dtype.str, _encode(labels.tolist(), tensors, place)]}
        tensors[place] = np.asarray(value, order="C")
        return {"tensor": place}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [f.name for f in dataclasses.fields(value)]
        fields = {name: _encode(getattr(value, name), tensors, f"{place}.{name}") for name in names}
        return {"record": [_name(type(value)), fields]}
    if isinstance(value, Mapping):
        pairs = [
            [_encode(key, tensors, place), _encode(item, tensors, f"{place}.{key}".lstrip("."))]
            for key, item in value.items()
        ]
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [_encode(item, tensors, f"{place}.{i}") for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    raise TypeError(
        f"Cannot save {value!r}, in {place}. Labels and column names must be numbers or strings."
    )


def _name(kind: type) -> str:
    """Two names are both a prior's and something else's."""
    return (
        f"{kind.__name__}Prior"
        if kind.__module__.endswith(".priors") and hasattr(kind, "family")
        else kind.__name__
    )


def _decode(node: Any, tensors: Mapping[str, np.ndarray], records: Iterator[type]) -> Any:
    known: dict[str, type] = {}

    def record(name: str) -> type:
        while name not in known:
            if (kind := next(records, None)) is None:
                raise KeyError(name)
            known[_name(kind)] = kind
        return known[name]

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(decode, node))
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        if tag == "record":
            return record(body[0])(**{name: decode(field) for name, field in body[1].items()})
        if tag == "labels":
            # Text takes the width that it needs, whatever the file claims.
            kind = np.dtype(body[0])
            return np.array(decode(body[1]), dtype=kind.kind if kind.kind in "USO" else kind)
        readers: dict[str, Callable[[], Any]] = {
            "float": lambda: float(body),
            "tensor": lambda: tensors[body],
            "tuple": lambda: tuple(decode(body)),
            "dict": lambda: dict(decode(body)),
        }
        return readers[tag]()

    return decode(node)


def write(path: FilePath, tree: Mapping[str, Any]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    tensors: dict[str, np.ndarray] = {}
    text = json.dumps(_encode(tree, tensors, ""), allow_nan=False, separators=(",", ":"))
    metadata = {"saltus": str(VERSION), "tree": text, "crc32": _checksum(text, tensors)}
    with replacing(path) as temporary:
        try:
            save_file(tensors, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from None


def read(path: FilePath, records: Iterable[type], build: Callable[[Any], _Result]) -> _Result:
    """Hands the tree to ``build``. Whatever is wrong with the file raises a ``ValueError``.

    ``records`` is read only as far as the file needs.
    """
    from safetensors import SafetensorError, safe_open

    with open(path, "rb"):  # for the operating system's own errors
        pass
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["saltus"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is not a Saltus file, or is cut short or damaged ({error})."
        ) from None
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this Saltus reads up to {VERSION}. "
            "Upgrade it."
        )
    if version < 1 or metadata.get("crc32") != _checksum(metadata.get("tree", ""), tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match.")
    try:
        return build(_decode(json.loads(metadata["tree"]), tensors, iter(records)))
    except (
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        NotImplementedError,
        OverflowError,
    ) as error:
        raise ValueError(f"{path} does not hold what a Saltus file should: {error!r}.") from None
