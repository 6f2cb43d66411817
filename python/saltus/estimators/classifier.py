"""``sl.BNNClassifier``."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from saltus.estimators.base import Estimator, Rows
from saltus.estimators.sharpness import choose_sharpness
from saltus.model import arguments
from saltus.model.likelihoods import Bernoulli, Categorical, Likelihood
from saltus.model.targets import distinct
from saltus.posterior.predictive import ClassPredictive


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

    def __init__(
        self,
        *,
        method: Any = "auto",
        effort: float = 1.0,
        hidden_layer_sizes: Any = None,
        activation: str | None = None,
        prior: Any = None,
        class_weight: Any = None,
        class_proportions: Any = None,
        calibrate: bool = True,
        warm_start: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        backend: str = "auto",
        verbose: bool = False,
        directory: Any = None,
        resume: bool = False,
    ) -> None:
        self.method = method
        self.effort = effort
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.prior = prior
        self.class_weight = class_weight
        self.class_proportions = class_proportions
        self.calibrate = calibrate
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.backend = backend
        self.verbose = verbose
        self.directory = directory
        self.resume = resume

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """As ``BNNRegressor.fit``."""
        y = (
            y
            if y is None
            else column_or_1d(np.asarray(y, dtype=object) if isinstance(y, list) else y, warn=True)
        )
        rows, seed = self._rows(X, y, sample_weight), self._seed()
        if rows.y.dtype == object:
            # Whole numbers and booleans that stood beside missing labels get their type back.
            rows = rows._replace(y=pd.Series(rows.y).infer_objects().to_numpy())
        classes, codes = distinct(rows.y)
        check_classification_targets(
            classes[:20] if classes.dtype.kind != "f" else classes[np.argsort(classes % 1)[-20:]]
        )
        if len(classes) < 2:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}, and needs two or more."
            )
        totals = np.bincount(codes, rows.weights)

        if self.class_proportions is not None:
            kept = _select(codes, _shares(self.class_proportions, classes), seed)
            rows, codes = rows.where(kept), codes[kept]
        if self.class_weight is not None:
            rows = self._reweighted(rows, classes, codes)
        calibrate = arguments.flag("calibrate", self.calibrate)
        self._fit(rows, seed)
        self.sharpness_ = choose_sharpness(self.posterior_._record) if calibrate else 1.0
        totals = totals[np.isin(classes, self.classes_)]
        self.class_prior_ = totals / totals.sum()
        return self

    def _reweighted(self, rows: Rows, classes: np.ndarray, codes: np.ndarray) -> Rows:
        options = {"classes": classes, "y": rows.y, "sample_weight": rows.weights}
        factors = compute_class_weight(self.class_weight, **options)
        if not (np.all(factors >= 0) and np.isfinite(factors).all() and factors.any()):
            raise ValueError(
                f"class_weight needs weights that are not negative, but is {self.class_weight}."
            )
        weights = rows.weights * factors[codes]
        # A larger total would claim more evidence than the rows hold.
        weights *= rows.weights.sum(dtype=np.float64) / weights.sum()
        return rows._replace(weights=weights).where(weights > 0)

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
    return np.array(
        [arguments.positive(f"class_proportions[{k!r}]", proportions[k]) for k in labels]
    )


def _select(codes: np.ndarray, shares: np.ndarray, seed: int) -> np.ndarray:
    """Marks the rows to keep. None is repeated, so the posterior claims no more than they hold."""
    counts, random = np.bincount(codes), np.random.default_rng(seed)
    wanted = np.maximum(np.round(shares * np.min(counts / shares)), 1).astype(int)
    kept = np.zeros(len(codes), dtype=bool)
    for code, count in enumerate(wanted):
        kept[random.choice(np.flatnonzero(codes == code), count, replace=False)] = True
    return kept
