"""An estimator's settings and findings, beside its posterior in one file."""

import numbers
from collections.abc import Mapping
from typing import Any

from saltus.io import schema
from saltus.scores import Assessment, Calibration

TAGS: schema.Tags = {
    **schema.TAGS,
    "assessment": (
        Assessment,
        "target source held_out rows scores calibration confusion residuals",
    ),
    "calibration": (Calibration, "claimed observed rows"),
}
_FINDINGS = ("class_prior_", "label_noise_", "sharpness_", "assessment_", "roles_")


def to_records(estimator: Any, task: str, names: list[str]) -> Any:
    """With the settings of these names, so that a subclass's own stay behind."""
    settings = {name: getattr(estimator, name) for name in names}
    if not isinstance(settings["random_state"], numbers.Integral):
        settings["random_state"] = None
    # A path or a cluster is of no use on another machine, and may be private.
    settings |= {"directory": None, "resume": False, "client": None}
    findings = {name: getattr(estimator, name) for name in _FINDINGS if hasattr(estimator, name)}
    return schema.to_records({"task": task, "settings": settings, "findings": findings}, TAGS)


def from_records(records: Any, kinds: Mapping[str, type]) -> Any:
    """The estimator, of the kind for its task, with its findings but no posterior yet."""
    tree = schema.from_records(records, TAGS)
    estimator = kinds[tree["task"]](**tree["settings"])
    vars(estimator).update({k: v for k, v in tree["findings"].items() if k in _FINDINGS})
    return estimator
