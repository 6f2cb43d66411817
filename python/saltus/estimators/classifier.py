"""``sl.BNNClassifier``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from saltus import arguments
from saltus.data.observations import Observations
from saltus.data.targets import distinct
from saltus.estimators.base import Estimator, Rows, Training
from saltus.estimators.sharpness import choose_sharpness
from saltus.model.likelihoods.base import Likelihood
from saltus.model.likelihoods.labels import Bernoulli, Categorical
from saltus.posterior.predictive import ClassPredictive


@dataclass(eq=False, repr=False, kw_only=True)
class BNNClassifier(ClassifierMixin, Estimator):
    """A Bayesian neural network for labels, which needs no settings.

    Other arguments and attributes are those of ``BNNRegressor``.

    Args:
        class_weight: ``"balanced"``, or a dict by label. The total weight stays what it was.
        class_proportions: ``"balanced"``, or a dict with each label's share. The fit takes the
            largest random subset of the rows that has those shares.
        calibrate: Whether to sharpen the probabilities where leave-one-out predictions show that
            an exact posterior hedges too much. It changes no label.

    Attributes:
        classes_: The sorted labels.
        sharpness_: The power that the posterior's probabilities are raised to, 1 or more.
        class_prior_: Each class's true rate in the rows that were given. Either argument above
            shifts the probabilities, and ``predictive(X).with_class_prior(class_prior_)`` brings
            them back.
    """

    _task = "classification"
    class_weight: Any = None
    class_proportions: Any = None
    calibrate: bool = True

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """As ``BNNRegressor.fit``."""
        return self._run(self._prepare(X, Observations(y, sample_weight)))

    def _prepare(self, X: Any, given: Observations) -> Training:
        if (y := given.y) is not None:
            y = column_or_1d(np.asarray(y, dtype=object) if isinstance(y, list) else y, warn=True)
        rows, seed = self._rows(X, given._replace(y=y)), self._seed()
        if rows.given.y.dtype == object:
            # Whole numbers and booleans that stood beside missing labels get their type back.
            labels = pd.Series(rows.given.y).infer_objects().to_numpy()
            rows = rows._replace(given=rows.given._replace(y=labels))
        classes, codes = distinct(rows.given.y)
        check_classification_targets(
            classes[:20] if classes.dtype.kind != "f" else classes[np.argsort(classes % 1)[-20:]]
        )
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}, and needs two or more."
            )
        totals = np.bincount(codes, rows.given.sample_weight)

        if self.class_proportions is not None:
            kept = _select(codes, _shares(self.class_proportions, classes), seed)
            rows, codes = rows.where(kept), codes[kept]
        if self.class_weight is not None:
            rows = self._reweighted(rows, classes, codes)
        arguments.flag("calibrate", self.calibrate)
        training = self._training(rows, seed)
        totals = totals[np.isin(classes, np.asarray(training.job.bound.targets.classes))]
        training.findings.update(class_prior_=totals / totals.sum(), sharpness_=1.0)
        return training

    def _run(self, training: Training) -> Self:
        super()._run(training)
        self.sharpness_ = choose_sharpness(self.posterior_._fit) if self.calibrate else 1.0
        return self

    def _reweighted(self, rows: Rows, classes: np.ndarray, codes: np.ndarray) -> Rows:
        options = {"classes": classes, "y": rows.given.y, "sample_weight": rows.given.sample_weight}
        factors = compute_class_weight(self.class_weight, **options)
        if not (np.all(factors >= 0) and np.isfinite(factors).all() and factors.any()):
            raise ValueError(
                f"class_weight needs weights that are not negative, but is {self.class_weight}."
            )
        weights = rows.given.sample_weight * factors[codes]
        # A larger total would claim more evidence than the rows hold.
        weights *= rows.given.sample_weight.sum(dtype=np.float64) / weights.sum()
        given = rows.given._replace(sample_weight=weights.astype(np.float32))
        return Rows(rows.X, given).where(weights > 0)

    def _likelihood(self, y: np.ndarray) -> tuple[Likelihood, int]:
        count = len(np.unique(y))
        return (Bernoulli(), 1) if count == 2 else (Categorical(), count)

    @property
    def classes_(self) -> np.ndarray:
        assert self.posterior_.classes is not None
        return self.posterior_.classes

    def predictive(self, X: Any) -> ClassPredictive:
        """Probabilities with their intervals, entropy and mutual information."""
        return super().predictive(X).sharpened(self.sharpness_)

    def predict(self, X: Any) -> np.ndarray:
        return self.predictive(X).label

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.predictive(X).proba


def _shares(proportions: Any, classes: np.ndarray) -> np.ndarray:
    labels = classes.tolist()
    if isinstance(proportions, str) and proportions == "balanced":
        return np.ones(len(labels))
    if not isinstance(proportions, Mapping) or set(proportions) != set(labels):
        raise ValueError(
            f"class_proportions must be 'balanced' or a dict with the keys {labels}, but is "
            f"{proportions!r}."
        )
    name = "class_proportions[{!r}]"
    return np.array([arguments.positive(name.format(k), proportions[k]) for k in labels])


def _select(codes: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Marks the rows to keep. None is repeated, so the posterior claims no more than they hold."""
    counts, random = np.bincount(codes), np.random.default_rng(seed)
    wanted = np.maximum(np.round(shares * np.min(counts / shares)), 1).astype(int)
    kept = np.zeros(len(codes), dtype=bool)
    for code, count in enumerate(wanted):
        kept[random.choice(np.flatnonzero(codes == code), count, replace=False)] = True
    return kept
