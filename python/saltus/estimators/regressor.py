"""``sl.BNNRegressor``."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from saltus.approximations.methods import Method
from saltus.data import arrays
from saltus.data.observations import Observations
from saltus.data.scaling import Scaling
from saltus.estimators import defaults, noise
from saltus.estimators.base import Estimator
from saltus.estimators.rows import Rows
from saltus.model.likelihoods.base import LABELS, Likelihood
from saltus.tabular import target

# A target counts towards the scale as if it lay at most this many ranges of the middle 90% outside
# it.
_FARTHEST = 3


@dataclass(eq=False, repr=False, kw_only=True)
class BNNRegressor(RegressorMixin, Estimator):
    """A Bayesian neural network for numbers, which needs no settings.

    Args:
        method: ``"auto"`` samples exactly where that is affordable, and otherwise on minibatches.
            Or any sampler or approximation, such as ``sl.VI()``, or its name.
        effort: Multiplies the work. Twice as much takes twice as long.
        hidden_layer_sizes: By default they follow from the table's shape, as do the next two.
        activation: As for ``sl.MLP``.
        prior: As for ``sl.Model``.
        network: An ``sl.Sequential`` or ``sl.MLP``, in place of the one that ``X``'s shape gives.
        likelihood: By default, one that finds the target's shape by itself.
        missing_values: Codes for a missing value in ``X`` or ``y``, such as -999: one, a list, or
            a dict of them by column.
        real_values: Far-off repeated values of ``y`` that were measured, and are not such codes.
        warm_start: Whether ``fit`` goes on from the last fit, with its network and preprocessing,
            for a third of the work. Give it all the rows, old and new.
        random_state: With the same number, machine and backend, a fit is the same to the bit.
        n_jobs: Threads. ``None`` takes all that the process may use. They change no result.
        backend: As for ``sl.sample``.
        verbose: Whether to show a progress bar.
        directory: As for ``sl.sample``.
        resume: Whether to go on with the run in ``directory``. With more effort, it adds draws.
        client: A ``dask.distributed.Client``, whose workers share the chains.

    Attributes:
        posterior_: The ``Posterior``. It takes tables as this estimator does.
        method_: The name of the method that ran.
        likelihood_: The likelihood that was fitted.
    """

    _task = "regression"
    real_values: Any = None
    score = Estimator.score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        y_error: Any = None,
        *,
        counts: Any = None,
        y_upper: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> Self:
        """Rows with no target, and copies that chance cannot explain, are left out with a warning.

        Args:
            X: An array, a sparse matrix, or a pandas or Polars frame with columns of any kind;
                or sequences or images, as ``sl.Sequential`` takes them.
            sample_weight: How much each row matters beside the others. Its scale has no effect.
            y_error: The sd of each target's known measurement error.
            counts: How many times each row was observed. With it, no row is taken for a copy.
            y_upper: As for ``sl.sample``, and so are ``exposure`` and ``trials``.
        """
        rows = self._rows(
            X, Observations(y, sample_weight, y_error, y_upper, exposure, trials), counts
        )
        return self._run(self._training(rows, self._seed()))

    def _checked_targets(self, given: Observations) -> np.ndarray:
        y = arrays.real_numbers("y", given.y)
        arrays.refuse("y", y, np.isinf(y) & (given.y_upper is None), "is not finite")
        target.refuse_sentinels(y, self.real_values)
        return y

    def _likelihood(self, rows: Rows, before: Likelihood | None) -> tuple[Likelihood, int]:
        given, method = rows.given, defaults.resolve(self.method)
        if before is not None and not set(given.beside) <= set(before.columns):
            before = None
        likelihood = self.likelihood or before or noise.choose(given, isinstance(method, Method))
        if likelihood.support is LABELS:
            raise ValueError(f"likelihood is {likelihood}, which is for labels. Use BNNClassifier.")
        return likelihood, given.y.size // len(given.y)

    def _y_scaling(self, given: Observations) -> Scaling | None:
        """One wild target must not shrink all the others to nothing."""
        y = given.y.reshape(len(given.y), -1).astype(np.float64)
        if given.exposure is not None or not np.isfinite(y).all():
            return None
        low = np.quantile(y, 0.05, 0, method="higher")
        high = np.quantile(y, 0.95, 0, method="lower")
        reach = np.where(high > low, _FARTHEST * (high - low), np.inf)
        return Scaling.fit(y.clip(low - reach, high + reach), given.sample_weight, centered=True)

    def describe_target(self) -> str:
        """What the fit took the target and its noise to be."""
        return noise.describe(self.posterior_._fit.lowered.targets)

    def predict(self, X: Any, return_std: bool = False, **sizes: Any) -> Any:
        """The mean and, if asked for, the sd of a new observation, noise included."""
        predictive = self.predictive(X, **sizes)
        return (predictive.mean, predictive.std) if return_std else predictive.mean
