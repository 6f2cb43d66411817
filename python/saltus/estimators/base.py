"""What the regressor and the classifier share."""

import numbers
import warnings
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state

from saltus import backends
from saltus.estimators import recipe
from saltus.estimators.copies import find_copies
from saltus.inference.approximate import run_method
from saltus.inference.approximations import Method
from saltus.inference.directory import Directory
from saltus.inference.placement import Placement
from saltus.inference.sample import resume_run, start_run, warn_if_untrusted
from saltus.inference.samplers import Langevin
from saltus.model import arguments, arrays
from saltus.model.arrays import DataWarning
from saltus.model.likelihoods import Likelihood
from saltus.model.model import Model
from saltus.model.network import MLP
from saltus.model.problem import Problem, prepare
from saltus.model.scaling import Scaling
from saltus.posterior.posterior import Posterior
from saltus.posterior.record import Record
from saltus.scores import Assessment
from saltus.storage.container import FilePath
from saltus.tabular.encoder import Encoder, as_frame


class Rows(NamedTuple):
    """Training rows."""

    X: Any
    y: np.ndarray
    weights: np.ndarray
    errors: np.ndarray | None

    def where(self, kept: np.ndarray) -> "Rows":
        if kept.all():
            return self
        X = self.X.iloc[kept] if isinstance(self.X, pd.DataFrame) else self.X[kept]
        return Rows(
            X, self.y[kept], self.weights[kept], None if self.errors is None else self.errors[kept]
        )


class Estimator(BaseEstimator):
    method: Any
    effort: float
    hidden_layer_sizes: Any
    activation: str | None
    prior: Any
    warm_start: bool
    random_state: Any
    n_jobs: int | None
    backend: str
    verbose: bool
    directory: Any
    resume: bool
    posterior_: Posterior
    assessment_: Assessment  # left by `saltus fit`, for the report

    def _likelihood(self, y: np.ndarray) -> tuple[Likelihood, int]:
        """The likelihood, and the outputs that it needs."""
        raise NotImplementedError

    def _y_scaling(self, rows: Rows) -> Scaling | None:
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "posterior_")

    def _table(self, X: Any) -> Any:
        frame = as_frame(X)
        if frame is not None:
            return frame
        # scikit-learn's checks take longer than a whole prediction, and the encoder has its own.
        if type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size:
            return X
        kinds = [np.float64, np.float32]
        return check_array(
            X, "csr", dtype=kinds, ensure_all_finite="allow-nan", estimator=self, input_name="X"
        )

    def _rows(self, X: Any, y: Any, sample_weight: Any, y_error: Any = None) -> Rows:
        """Those that have a target and some weight."""
        X = self._table(X)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = arrays.read_column("y", y, X.shape)
        weights = arrays.read_weights(sample_weight, X.shape)
        if not weights.any():
            raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
        missing = pd.isna(y).reshape(len(y), -1).any(axis=1)
        if missing[weights > 0].all():
            raise ValueError("Input y contains NaN in every row, so there is nothing to fit.")
        if missing.any():
            message = f"{missing.sum():,} of {len(y):,} rows have no target, and are left out."
            warnings.warn(message, DataWarning, stacklevel=3)
        if y_error is not None:
            y_error = arrays.read_errors(y_error, X.shape)
        return Rows(X, y, weights, y_error).where(~missing & (weights > 0))

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return arguments.whole("random_state", self.random_state, 0, 2**64 - 1)
        return int(check_random_state(self.random_state).randint(2**31))

    def _backend(self) -> backends.Backend:
        from joblib import effective_n_jobs

        return backends.choose(
            self.backend, None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        )

    def _model(self, rows: Rows, inputs: Any, earlier: Posterior | None) -> Model:
        likelihood, outputs = self._likelihood(rows.y)
        default = recipe.model(inputs, likelihood, outputs) if earlier is None else earlier.model
        hidden = (
            default.network.hidden if self.hidden_layer_sizes is None else self.hidden_layer_sizes
        )
        network = MLP(
            hidden, default.network.activation if self.activation is None else self.activation
        )
        return Model(
            network, default.prior if self.prior is None else self.prior, likelihood, "targets"
        )

    def _fit(self, rows: Rows, seed: int, drop_copies: bool = False) -> Self:
        effort = arguments.positive("effort", self.effort, 1e-4, 1e4)
        method, backend = recipe.resolve(self.method), self._backend()
        warm = arguments.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        earlier = self.posterior_ if warm else None
        encoder = self.encoder_ if warm else Encoder.fit(rows.X)
        if encoder.left_out and not warm:
            reasons = "; ".join(f"{name!r} is {reason}" for name, reason in encoder.left_out)
            warnings.warn(f"Some columns are left out: {reasons}.", DataWarning, stacklevel=3)
        inputs = encoder.transform(rows.X)
        if drop_copies and (copies := find_copies(inputs, rows.y)).any():
            message = (
                f"{copies.sum():,} of {len(copies):,} rows are exact copies, and are left out."
            )
            warnings.warn(f"{message} With sample_weight, all count.", DataWarning, stacklevel=3)
            rows, inputs = rows.where(~copies), inputs[~copies]
        model = self._model(rows, inputs, earlier)
        if isinstance(method, Method):
            method.check(model)
        y_scaling = self._y_scaling(rows) if earlier is None else earlier._problem.targets.scaling

        def problem(by_rows: bool) -> Problem:
            prepared = prepare(model, inputs, rows.y, rows.weights, rows.errors, by_rows, y_scaling)
            return replace(prepared, encoder=encoder)

        by_rows = problem(by_rows=True)
        if earlier is not None:
            _check_same_shape(by_rows, earlier)
        plan = recipe.plan(by_rows, method, effort, warm)

        layout = by_rows if isinstance(plan.method, Method | Langevin) else problem(by_rows=False)
        record = self._run(plan, by_rows, Placement(layout, backend), earlier, seed)
        if record.origin == "chains":
            warn_if_untrusted(record, "Raise effort. See posterior_.diagnose().")
        return self._adopt(Posterior(record))

    def _run(
        self,
        plan: recipe.Plan,
        by_rows: Problem,
        placement: Placement,
        init: Posterior | None,
        seed: int,
    ) -> Record:
        verbose, resumes = bool(self.verbose), arguments.flag("resume", self.resume)
        if resumes and self.directory is None:
            raise ValueError("resume needs the directory of the run.")
        if isinstance(plan.method, Method):
            if self.directory is not None:
                raise ValueError(
                    f"directory needs a sampler, but method is {type(plan.method).__name__}."
                )
            return run_method(by_rows, placement.backend, plan.method, None, init, seed, verbose)
        if resumes:
            with Directory.open(self.directory) as directory:
                return resume_run(
                    placement, _continued(directory, plan, placement.problem, seed), verbose
                )
        start = (
            None
            if plan.start is None
            else Posterior(
                run_method(by_rows, placement.backend, plan.start, None, None, seed, verbose)
            )
        )
        record = start_run(
            placement, plan.method, plan.length, start or init, seed, verbose, self.directory
        )
        return replace(record, seconds=record.seconds + (start.seconds if start else 0))

    def _adopt(self, posterior: Posterior) -> Self:
        for stale in ("feature_names_in_", "assessment_"):
            self.__dict__.pop(stale, None)
        self.posterior_, self.method_ = posterior, posterior.method
        names = self.encoder_.names
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    @property
    def encoder_(self) -> Encoder:
        """Its ``describe()`` says how each column is read."""
        encoder = self.posterior_._problem.encoder
        assert isinstance(encoder, Encoder)
        return encoder

    def predictive(self, X: Any) -> Any:
        """The whole predictive distribution, with intervals, densities and both kinds of spread."""
        check_is_fitted(self)
        X = self._table(X)
        by_place = not (self.encoder_.named and isinstance(X, pd.DataFrame))
        if by_place and X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self.posterior_.predict(X)

    def save(self, path: FilePath) -> None:
        """Writes one file, for ``sl.load``. It holds the preprocessing, and no training rows."""
        from saltus.estimators.saving import save

        check_is_fitted(self)
        save(self, path)


def _continued(directory: Directory, plan: recipe.Plan, problem: Problem, seed: int) -> Directory:
    """The run must be this fit's, but for the effort. More of that adds draws."""
    checkpoint = directory.checkpoint
    began = directory.setup.model, checkpoint.sampler, checkpoint.state.chains.seed
    if began != (problem.model, plan.method, seed):
        raise ValueError(f"The run in {directory.path} has another model, method or seed: {began}.")
    checkpoint.length = checkpoint.length._replace(
        draws=max(checkpoint.length.draws, plan.length.draws)
    )
    return directory


def _check_same_shape(problem: Problem, earlier: Posterior) -> None:
    classes = problem.targets.classes
    if classes is not None and not np.array_equal(classes, np.asarray(earlier.classes)):
        raise ValueError(
            f"warm_start needs the first fit's classes, {earlier.classes}, but y has {classes}."
        )
    before = earlier._problem.table.widths
    if not np.array_equal(problem.table.widths, before):
        raise ValueError(
            f"warm_start needs the first fit's layers, {before}, but these are "
            f"{problem.table.widths}."
        )
