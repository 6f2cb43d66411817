"""A run's record as a tree for a file, and back. No training row goes into it."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from saltus import likelihoods, priors
from saltus.backends import Backend
from saltus.model.model import Model
from saltus.model.network import MLP
from saltus.model.problem import Problem, Setup
from saltus.model.scaling import Scaling
from saltus.model.table import Outputs, lower
from saltus.model.targets import TargetCoding
from saltus.posterior.diagnosis import Diagnosis, diagnose
from saltus.posterior.record import Digest, Record

_PARTS = [getattr(module, name) for module in (likelihoods, priors) for name in module.__all__]
_PARTS.remove(likelihoods.Custom)
RECORDS = (*_PARTS, Model, MLP, Scaling, Outputs, TargetCoding, Digest, Diagnosis)
_OF_SETUP = ("model", "outputs", "columns", "inputs", "targets", "encoder")
_OF_RECORD = (
    "weights", "scales", "stats", "method", "exact", "seconds", "origin", "superchains", "info",
    "center", "linearised", "continuation",
)  # fmt: skip


def setup_to_tree(setup: Setup) -> dict[str, Any]:
    if setup.table.custom is not None:
        raise TypeError("A Custom likelihood is code, which Saltus's files never hold. Use pickle.")
    return {name: getattr(setup, name) for name in _OF_SETUP}


def setup_from_tree(tree: Mapping[str, Any], size: int) -> Setup:
    """For draws of this many weights."""
    model, inputs = tree["model"], len(tree["inputs"].center)
    widths = [inputs, *model.network.hidden, tree["outputs"].width]
    # This comes first, since lowering takes memory in proportion to the network.
    if size != sum((m + model.network.bias) * n for m, n in pairwise(widths)):
        raise ValueError(f"{size:,} weights do not fit layers of {widths}")
    table, layout = lower(model, inputs, tree["outputs"])
    return Setup(table=table, layout=layout, **{name: tree[name] for name in _OF_SETUP})


def to_tree(record: Record) -> dict[str, Any]:
    tree, digest = setup_to_tree(record.problem), record.digest or Digest.of(record.training)
    if isinstance(record.problem, Problem):
        digest = digest._replace(diagnosis=diagnose(record, record.data))
    return tree | {name: getattr(record, name) for name in _OF_RECORD} | {"digest": digest}


def from_tree(tree: Mapping[str, Any], backend: Backend) -> Record:
    weights, scales = tree["weights"], tree["scales"]
    setup = setup_from_tree(tree, weights.shape[-1])
    shape = *weights.shape[:2], len(setup.table.scale_laws)
    if (
        weights.ndim != 3
        or weights.dtype != np.float32
        or not weights.size
        or scales.shape != shape
    ):
        raise ValueError(f"draws of shapes {weights.shape} and {scales.shape} do not fit the model")
    return Record(setup, backend, **{name: tree[name] for name in (*_OF_RECORD, "digest")})
