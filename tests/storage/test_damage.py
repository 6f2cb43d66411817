"""A damaged or made-up file gives a result or a clear error."""

import json
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file

import saltus as sl
from saltus.io import container
from tests.estimators.tables import houses
from tests.storage.stored import FOLDER

EACH_FORMAT = pytest.mark.parametrize(
    "source", sorted(FOLDER.glob("format-*/command.saltus")), ids=lambda path: path.parent.name
)


def rewrite(source, path, change):
    """Changes a stored file, and gives it the right checksum."""
    with safe_open(source, "numpy") as file:
        metadata, tensors = file.metadata(), {k: file.get_tensor(k) for k in file.keys()}  # noqa: SIM118
    metadata |= change(metadata, tensors)
    save_file(tensors, path, metadata | {"crc32": container._checksum(metadata["tree"], tensors)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda *_: {"saltus": "9"}, "format version 9.*Upgrade"),
        (lambda m, _: {"tree": re.sub('"MLP"|"network.mlp"', '"popen"', m["tree"])}, "popen"),
        (lambda m, _: {"tree": m["tree"].replace("[24,24]", "[40000,40000]")}, "do not fit"),
        (lambda m, _: {"tree": "[" * 10**5}, "RecursionError"),
    ],
)
@EACH_FORMAT
def test_a_newer_or_made_up_file_is_refused(source, change, message, tmp_path):
    rewrite(source, tmp_path / "model", change)
    with pytest.raises(ValueError, match=message):
        sl.load(tmp_path / "model")


@EACH_FORMAT
@settings(max_examples=150)
@given(place=st.floats(0, 1), byte=st.integers(0, 255) | st.none())
def test_a_damaged_file_raises_or_is_harmless(source, place, byte, tmp_path):
    whole = source.read_bytes()
    at = int(place**3 * (len(whole) - 1))
    (tmp_path / "model").write_bytes(
        whole[:at] if byte is None else whole[:at] + bytes([byte]) + whole[at + 1 :]
    )
    try:
        outcome = sl.load(tmp_path / "model").posterior_.theta
    except ValueError as error:
        outcome = str(error)
    assert (
        re.search("damaged|format version", outcome)
        if isinstance(outcome, str)
        else np.array_equal(outcome, sl.load(source).posterior_.theta)
    )


def places(node):
    """Every list or dict in a JSON tree, with each of its keys."""
    if isinstance(node, list | dict):
        for key in range(len(node)) if isinstance(node, list) else node:
            yield node, key
            yield from places(node[key])


VALUES = None, True, -1, 0, 3, 10**9, 10**30, 1e300, "", "U999999999", [], {"tensor": "weights"}
TENSOR_CHANGES = (
    lambda a: a[..., :-1] if a.ndim else a[None],
    lambda a: a.reshape(-1)[:0],
    lambda a: a[None],
    lambda a: np.full_like(a, 2**30 if a.dtype.itemsize > 2 else 1),
    lambda a: a.astype(np.int8) if np.isfinite(a).all() else a,
)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@EACH_FORMAT
@settings(max_examples=400)
@given(data=st.data())
def test_a_made_up_file_with_the_right_checksum_predicts_or_raises(source, data, tmp_path):
    def change(metadata, tensors):
        tree = json.loads(metadata["tree"])
        if data.draw(st.integers(0, 3)):
            node, key = data.draw(st.sampled_from(list(places(tree))))
            node[key] = data.draw(st.sampled_from(VALUES))
        else:
            name = data.draw(st.sampled_from(sorted(tensors)))
            tensors[name] = data.draw(st.sampled_from(TENSOR_CHANGES))(tensors[name]).copy()
        return {"tree": json.dumps(tree)}

    rewrite(source, tmp_path / "model", change)
    X = houses(5)[0]
    tracemalloc.start()
    try:
        outcome = len(sl.load(tmp_path / "model").predict(X))
    except ValueError as error:
        outcome = str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert outcome == 5 or len(outcome) > 20
    assert peak < 2**27
