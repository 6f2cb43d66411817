"""A tree of plain values, arrays and tagged records, as one safetensors file.

It knows no class of Saltus's, so a file cannot make it run code.
"""

import json
import math
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from saltus.io.atomic import replacing

VERSION = 2
FilePath = str | os.PathLike[str]
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Record:
    tag: str
    fields: dict[str, Any]


def map_tree(node: Any, change: Callable[[Any], Any]) -> Any:
    """Applies ``change`` to each record, from the leaves up, and to whatever else is not plain."""
    if isinstance(node, Record):
        return change(Record(node.tag, map_tree(node.fields, change)))
    if isinstance(node, Mapping):
        return {key: map_tree(item, change) for key, item in node.items()}
    if type(node) in (list, tuple):
        return type(node)(map_tree(item, change) for item in node)
    plain = node is None or isinstance(node, int | float | str | np.generic | np.ndarray)
    return node if plain else change(node)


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
    if isinstance(value, Record):
        fields = {k: _encode(item, tensors, f"{place}.{k}") for k, item in value.fields.items()}
        return {"record": [value.tag, fields]}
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


def _decode(node: Any, tensors: Mapping[str, np.ndarray]) -> Any:
    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(decode, node))
        if not isinstance(node, dict):
            return node
        ((tag, body),) = node.items()
        if tag == "record":
            return Record(body[0], {name: decode(field) for name, field in body[1].items()})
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


def read(path: FilePath, build: Callable[[int, Any], _Result]) -> _Result:
    """Hands the version and the tree to ``build``. A faulty file raises a ``ValueError``."""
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
        return build(version, _decode(json.loads(metadata["tree"]), tensors))
    except (
        AssertionError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        RecursionError,
        NotImplementedError,
        OverflowError,
    ) as error:
        raise ValueError(f"{path} does not hold what a Saltus file should: {error!r}.") from None
