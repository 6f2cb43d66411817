"""An estimator's settings and findings, beside its posterior in one file."""

import numbers
from collections.abc import Mapping
from typing import Any

from saltus.estimators.base import Estimator
from saltus.estimators.classifier import BNNClassifier
from saltus.estimators.regressor import BNNRegressor
from saltus.inference.approximations import APPROXIMATIONS
from saltus.posterior import saving
from saltus.posterior.posterior import Posterior
from saltus.scores import Assessment, Calibration
from saltus.storage import container
from saltus.tabular import encoder

RECORDS = (*encoder.RECORDS, Assessment, Calibration, *APPROXIMATIONS)
_TASKS = {"regression": BNNRegressor, "classification": BNNClassifier}
_FINDINGS = ("class_prior_", "sharpness_", "assessment_")


def save(estimator: Estimator, path: container.FilePath) -> None:
    task = next(name for name, kind in _TASKS.items() if isinstance(estimator, kind))
    # A subclass's own settings stay behind.
    settings = {name: getattr(estimator, name) for name in _TASKS[task]().get_params()}
    if not isinstance(settings["random_state"], numbers.Integral):
        settings["random_state"] = None
    # A path is of no use on another machine, and may be private.
    settings |= {"directory": None, "resume": False}
    findings = {name: getattr(estimator, name) for name in _FINDINGS if hasattr(estimator, name)}
    tree = {"estimator": {"task": task, "settings": settings, "findings": findings}}
    container.write(path, saving.to_tree(estimator.posterior_._record) | tree)


def from_tree(tree: Mapping[str, Any], posterior: Posterior) -> Estimator:
    if not isinstance(posterior._problem.encoder, encoder.Encoder):
        raise ValueError("the estimator has no preprocessing")
    estimator = _TASKS[tree["task"]](**tree["settings"])._adopt(posterior)
    vars(estimator).update({k: v for k, v in tree["findings"].items() if k in _FINDINGS})
    return estimator
