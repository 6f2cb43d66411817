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
from saltus.data.observations import Observations, Selection
from saltus.data.targets import distinct
from saltus.estimators.base import Estimator, Training
from saltus.estimators.rows import Rows
from saltus.model.likelihoods.base import LABELS, Likelihood
from saltus.model.likelihoods.labels import Bernoulli, Categorical, Ordinal
from saltus.posterior.predictive import ClassPredictive


@dataclass(eq=False, repr=False, kw_only=True)
class BNNClassifier(ClassifierMixin, Estimator):
    """A Bayesian neural network for labels, which needs no settings.

    Other arguments and attributes are those of ``BNNRegressor``.

    Args:
        likelihood: ``likelihoods.Ordinal()``, for ordered labels. ``classes_`` is then in order.
        class_weight: ``"balanced"``, or a dict by label. The total weight stays what it was.
        class_proportions: ``"balanced"``, or a dict with each label's share. The fit takes the
            largest random subset of the rows that has those shares.
        calibrate: Whether to allow for a wrong label, so that no probability is all but zero.

    Attributes:
        classes_: The sorted labels.
        label_noise_: The chance allowed for a label that has nothing to do with the inputs.
        sharpness_: The power that the probabilities are raised to. It is 1, unless a release
            before 0.3 saved the model.
        class_prior_: Each class's true rate in the rows that were given. Either argument above
            shifts the probabilities, and ``predictive(X).with_class_prior(class_prior_)`` brings
            them back.
    """

    _task = "classification"
    class_weight: Any = None
    class_proportions: Any = None
    calibrate: bool = True
    score = Estimator.score

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, counts: Any = None) -> Self:
        """As ``BNNRegressor.fit``."""
        rows = self._rows(X, Observations(y, sample_weight), counts)
        return self._run(self._training(rows, self._seed()))

    def _as_given(self, y: Any) -> Any:
        return column_or_1d(np.asarray(y, dtype=object) if isinstance(y, list) else y, warn=True)

    def _checked_targets(self, given: Observations) -> np.ndarray:
        if (y := given.y).dtype == object:
            # Whole numbers and booleans that stood beside missing labels get their type back.
            y = pd.Series(y).infer_objects().to_numpy()
        classes = distinct(y)[0]
        check_classification_targets(
            classes[:20] if classes.dtype.kind != "f" else classes[np.argsort(classes % 1)[-20:]]
        )
        return y

    def _training(self, rows: Rows, seed: int, selection: Selection | None = None) -> Training:
        classes, codes = distinct(rows.given.y)
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}, and needs two or more."
            )
        totals = np.bincount(codes, rows.given.sample_weight)
        if self.class_proportions is not None:
            kept = _select(codes, _shares(self.class_proportions, classes), seed)
            rows, codes = rows.where(kept), codes[kept]
        if self.class_weight is not None:
            factors = self._class_factors(rows, classes)
            rows = rows.where(factors[codes] > 0)
            # The total stays, since a larger one would claim more evidence than the rows hold.
            selection = rows.selection(factors[factors > 0])
        calibrate = arguments.flag("calibrate", self.calibrate)
        training = super()._training(rows, seed, selection)
        # Laplace's rule of succession: n rows cannot rule out what happens once in n.
        noise = calibrate / (training.job.bound.data.total_weight + 2)
        totals = totals[np.searchsorted(classes, np.asarray(training.job.bound.targets.classes))]
        prior = totals / totals.sum()
        training.findings.update(class_prior_=prior, label_noise_=noise, sharpness_=1.0)
        return training

    def _class_factors(self, rows: Rows, classes: np.ndarray) -> np.ndarray:
        options = {"classes": classes, "y": rows.given.y, "sample_weight": rows.given.sample_weight}
        factors = compute_class_weight(self.class_weight, **options)
        if not (np.all(factors >= 0) and np.isfinite(factors).all() and factors.any()):
            raise ValueError(
                f"class_weight needs weights that are not negative, but is {self.class_weight}."
            )
        return factors

    def _likelihood(self, rows: Rows, before: Likelihood | None) -> tuple[Likelihood, int]:
        count, likelihood = len(np.unique(rows.given.y)), self.likelihood
        if likelihood is None:
            return Bernoulli() if count == 2 else Categorical(), count
        if likelihood.support is not LABELS:
            raise ValueError(f"likelihood is {likelihood}, which is for numbers. Use BNNRegressor.")
        return Ordinal(rows.order) if likelihood == Ordinal() else likelihood, count

    @property
    def classes_(self) -> np.ndarray:
        assert self.posterior_.classes is not None
        return self.posterior_.classes

    def predictive(self, X: Any, **sizes: Any) -> ClassPredictive:
        """Probabilities with their intervals, entropy and mutual information."""
        predictive = super().predictive(X, **sizes)
        predictive._label_noise = self.label_noise_
        return predictive.sharpened(self.sharpness_)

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
