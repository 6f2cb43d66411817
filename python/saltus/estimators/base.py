"""What the regressor and the classifier share."""

import copy
import numbers
import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state

from saltus import arguments, backends
from saltus.api.fitting import Job, Plan
from saltus.api.model import Model
from saltus.api.posterior import Posterior
from saltus.approximations.methods import Method
from saltus.backends.backend import Backend
from saltus.data.arrays import DataWarning
from saltus.data.observations import Observations
from saltus.data.scaling import Scaling
from saltus.estimators import defaults, saving
from saltus.estimators.copies import find_copies
from saltus.io import schema
from saltus.io.container import FilePath
from saltus.io.directory import Directory
from saltus.lowering.binding import BoundModel, lower_to_data
from saltus.model.likelihoods.base import Likelihood
from saltus.tabular.encoder import Encoder, as_frame

_ADVICE = "Raise effort. See posterior_.diagnose()."


class Rows(NamedTuple):
    """Training rows."""

    X: Any
    given: Observations

    def where(self, kept: np.ndarray) -> "Rows":
        if kept.all():
            return self
        X = self.X.iloc[kept] if isinstance(self.X, pd.DataFrame) else self.X[kept]
        return Rows(X, self.given.of_rows(kept))


class Training(NamedTuple):
    """A fit that is ready to run."""

    job: Job
    plan: Plan
    earlier: Posterior | None
    seed: int
    findings: dict[str, Any]  # the estimator's attributes to come


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    method: Any = "auto"
    effort: float = 1.0
    hidden_layer_sizes: Any = None
    activation: str | None = None
    prior: Any = None
    warm_start: bool = False
    random_state: Any = 0
    n_jobs: int | None = None
    backend: str = "auto"
    verbose: bool = False
    directory: Any = None
    resume: bool = False
    client: Any = None
    _task: ClassVar[str]

    def _prepare(self, X: Any, given: Observations) -> Training:
        raise NotImplementedError

    def _likelihood(self, y: np.ndarray) -> tuple[Likelihood, int]:
        """The likelihood, and the outputs that it needs."""
        raise NotImplementedError

    def _y_scaling(self, given: Observations) -> Scaling | None:
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A connection to a cluster cannot be copied."""
        return super().__getstate__() | {"client": None}

    def __sklearn_clone__(self) -> Self:
        return super(Estimator, copy.copy(self)).__sklearn_clone__().set_params(client=self.client)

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
        options = {"ensure_all_finite": "allow-nan", "estimator": self, "input_name": "X"}
        return check_array(X, "csr", dtype=kinds, **options)

    def _rows(self, X: Any, given: Observations) -> Rows:
        """Those that have a target and some weight."""
        X = self._table(X)
        if given.y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        given = given.checked(X.shape)
        y, weights = given.y, given.sample_weight
        if not weights.any():
            raise ValueError("Every sample_weight is zero, so there is nothing to fit.")
        missing = pd.isna(y).reshape(len(y), -1).any(axis=1)
        if missing[weights > 0].all():
            raise ValueError("Input y contains NaN in every row, so there is nothing to fit.")
        if missing.any():
            message = f"{missing.sum():,} of {len(y):,} rows have no target, and are left out."
            warnings.warn(message, DataWarning, stacklevel=4)
        return Rows(X, given).where(~missing & (weights > 0))

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return arguments.whole("random_state", self.random_state, 0, 2**64 - 1)
        return int(check_random_state(self.random_state).randint(2**31))

    def _backend(self) -> Backend:
        from joblib import effective_n_jobs

        threads = None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        return backends.choose(self.backend, threads, self.client)

    def _model(self, rows: Rows, inputs: Any, earlier: Posterior | None) -> Model:
        likelihood, outputs = self._likelihood(rows.given.y)
        default = defaults.model(inputs, likelihood, outputs) if earlier is None else earlier.model
        given = {"hidden": self.hidden_layer_sizes, "activation": self.activation}
        network = replace(default.network, **{k: v for k, v in given.items() if v is not None})
        prior = default.prior if self.prior is None else self.prior
        return Model(network, prior, likelihood, "targets")

    def _training(self, rows: Rows, seed: int, drop_copies: bool = False) -> Training:
        effort = arguments.positive("effort", self.effort, 1e-4, 1e4)
        method, backend = defaults.resolve(self.method), self._backend()
        warm = arguments.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        earlier = self.posterior_ if warm else None
        encoder = self.encoder_ if warm else Encoder.fit(rows.X)
        if encoder.left_out and not warm:
            reasons = "; ".join(f"{name!r} is {reason}" for name, reason in encoder.left_out)
            warnings.warn(f"Some columns are left out: {reasons}.", DataWarning, stacklevel=4)
        inputs = encoder.transform(rows.X)
        if drop_copies and (copies := find_copies(inputs, rows.given.y)).any():
            message = f"{copies.sum():,} of {len(copies):,} rows are exact copies, so left out."
            warnings.warn(f"{message} With sample_weight, all count.", DataWarning, stacklevel=4)
            rows, inputs = rows.where(~copies), inputs[~copies]
        model = self._model(rows, inputs, earlier)
        if isinstance(method, Method):
            method.check(model)
        y_scaling = earlier._fit.lowered.targets.scaling if earlier else self._y_scaling(rows.given)
        as_they_are = Scaling.identity(inputs.shape[1])
        lowered = lower_to_data(model, as_they_are, rows.given, None, y_scaling)
        bound = backend.bind(replace(lowered, unit_inputs=True), inputs, rows.given, by_rows=True)
        if earlier is not None:
            _check_same_shape(bound, earlier)
        plan = defaults.plan(bound, method, effort, warm)
        job = Job(bound, backend, bool(self.verbose), encoder, _ADVICE)
        return Training(job, plan, earlier, seed, {})

    def _run(self, training: Training) -> Self:
        job, plan, earlier, seed, findings = training
        if not arguments.flag("resume", self.resume):
            posterior = job.fit(plan, earlier, seed, self.directory)
        elif self.directory is None:
            raise ValueError("resume needs the directory of the run.")
        else:
            with Directory.open(self.directory) as directory:
                posterior = job.resume(_continued(directory, training))
        self.__dict__.pop("assessment_", None)
        return self._adopt(posterior, **findings)

    def _adopt(self, posterior: Posterior, **findings: Any) -> Self:
        self.__dict__.update(findings)
        self.__dict__.pop("feature_names_in_", None)
        self.posterior_: Posterior = posterior
        self.method_ = posterior.method
        names = self.encoder_.names
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    @property
    def encoder_(self) -> Encoder:
        """Its ``describe()`` says how each column is read."""
        if (encoder := self.posterior_._encoder) is None:
            raise ValueError("The estimator has no preprocessing.")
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
        check_is_fitted(self)
        kind = next(each for each in type(self).__mro__ if "_task" in vars(each))
        records = saving.to_records(self, self._task, list(kind().get_params()))
        schema.write(path, self.posterior_._to_tree() | {"estimator": records})


def _continued(directory: Directory, training: Training) -> Directory:
    """The run must be this fit's, but for the effort. More of that adds draws."""
    state, plan, model = directory.state, training.plan, training.job.bound.specification
    began = Model(**vars(directory.lowered.specification)), state.sampler, state.chains.seed
    if began != (model, plan.method, training.seed):
        raise ValueError(f"The run in {directory.path} has another model, method or seed: {began}.")
    state.length = state.length._replace(draws=max(state.length.draws, plan.length.draws))
    return directory


def _check_same_shape(bound: BoundModel, earlier: Posterior) -> None:
    classes = bound.targets.classes
    if classes is not None and not np.array_equal(classes, np.asarray(earlier.classes)):
        raise ValueError(
            f"warm_start needs the first fit's classes, {earlier.classes}, but y has {classes}."
        )
    before, now = (each.program.buffers["width"] for each in (earlier._fit.lowered, bound))
    if not np.array_equal(now, before):
        raise ValueError(f"warm_start needs the first fit's layers, {before}, but these are {now}.")
