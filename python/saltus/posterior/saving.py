"""A run's record as a tree for a file, and back. No training row goes into it."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from saltus import likelihoods, priors
from saltus.backends import Backend
from saltus.model.model import Model
from saltus.model.network import MLP
from saltus.model.problem import Setup
from saltus.model.scaling import Scaling
from saltus.model.table import Outputs, lower
from saltus.model.targets import TargetCoding
from saltus.posterior.diagnosis import Diagnosis, diagnose
from saltus.posterior.record import Digest, Record

RECORDS = (
    *(getattr(module, name) for module in (likelihoods, priors) for name in module.__all__),
    Model, MLP, Scaling, Outputs, TargetCoding, Digest, Diagnosis,
)  # fmt: skip
_OF_SETUP = ("model", "outputs", "columns", "inputs", "targets", "encoder")
_OF_RECORD = (
    "weights", "scales", "stats", "method", "exact", "seconds", "origin", "superchains", "info",
    "center", "linearised",
)  # fmt: skip


def to_tree(record: Record) -> dict[str, Any]:
    digest = record.digest or Digest(record.rows, record.input_sds(), diagnose(record, record.data))
    tree = {name: getattr(record.problem, name) for name in _OF_SETUP}
    return tree | {name: getattr(record, name) for name in _OF_RECORD} | {"digest": digest}


def from_tree(tree: Mapping[str, Any], backend: Backend) -> Record:
    model, inputs, weights = tree["model"], len(tree["inputs"].center), tree["weights"]
    widths = [inputs, *model.network.hidden, tree["outputs"].width]
    # This comes first, since lowering takes memory in proportion to the network.
    size = sum((m + model.network.bias) * n for m, n in pairwise(widths))
    if (
        weights.ndim != 3
        or weights.shape[2] != size
        or weights.dtype != np.float32
        or not weights.size
    ):
        raise ValueError(f"weights of shape {weights.shape} do not fit a network of {size:,}")
    table, layout = lower(model, inputs, tree["outputs"])
    if tree["scales"].shape != (*weights.shape[:2], len(table.scale_laws)):
        raise ValueError(f"scales of shape {tree['scales'].shape} do not fit the model")
    setup = Setup(table=table, layout=layout, **{name: tree[name] for name in _OF_SETUP})
    return Record(setup, backend, **{name: tree[name] for name in (*_OF_RECORD, "digest")})
