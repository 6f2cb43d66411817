"""What the regressor and the classifier share."""

import copy
import numbers
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.validation import check_array, check_is_fitted, check_random_state

from saltus import arguments, backends
from saltus.api.fitting import Job, Plan
from saltus.api.model import Model
from saltus.api.posterior import Posterior
from saltus.approximations.methods import Method
from saltus.backends.backend import Backend
from saltus.data import inputs as forms
from saltus.data.observations import Observations, Selection, check_order, declared_order, index_of
from saltus.data.scaling import Scaling
from saltus.estimators import defaults, networks, saving
from saltus.estimators.rows import Encoded, Rows, warn
from saltus.fitting.start import with_inputs
from saltus.io import schema
from saltus.io.container import FilePath
from saltus.io.directory import Directory
from saltus.lowering.binding import (
    BoundModel,
    LoweredModel,
    check_network,
    lower_to_data,
    scales_inputs,
)
from saltus.model.likelihoods.base import Likelihood
from saltus.model.network import MLP, Network, Sequential
from saltus.posterior.fit import Fit
from saltus.tabular import encoder_from_records, target
from saltus.tabular.channels import ChannelEncoder, as_places
from saltus.tabular.encoder import AnyEncoder, Encoder
from saltus.tabular.frames import as_frame

_ADVICE = "Raise effort. See posterior_.diagnose()."


class Training(NamedTuple):
    """A fit that is ready to run."""

    job: Job
    plan: Plan
    earlier: Fit | None
    seed: int
    findings: dict[str, Any]  # the estimator's attributes to come


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator(BaseEstimator):
    method: Any = "auto"
    effort: float = 1.0
    hidden_layer_sizes: Any = None
    activation: str | None = None
    network: Network | None = None
    prior: Any = None
    likelihood: Likelihood | None = None
    missing_values: Any = None
    warm_start: bool = False
    random_state: Any = 0
    n_jobs: int | None = None
    backend: str = "auto"
    verbose: bool = False
    directory: Any = None
    resume: bool = False
    client: Any = None
    _task: ClassVar[str]

    def _checked_targets(self, given: Observations) -> np.ndarray:
        raise NotImplementedError

    def _likelihood(self, rows: Rows, before: Likelihood | None) -> tuple[Likelihood, int]:
        """With how many targets or classes it has. ``before`` is that of a fit to go on from."""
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
        frame = None if getattr(self.network, "levels", None) else as_frame(X)
        if frame is not None:
            return frame
        if (places := as_places(X, isinstance(self.network, Sequential))) is not None:
            return places
        if getattr(self.network, "levels", None):
            return forms.read(X, self.network)  # type: ignore[arg-type]
        # scikit-learn's checks take longer than a whole prediction, and the encoder has its own.
        if type(X) is np.ndarray and X.dtype.kind == "f" and X.ndim == 2 and X.size:
            return X
        kinds = [np.float64, np.float32]
        options = {"ensure_all_finite": "allow-nan", "estimator": self, "input_name": "X"}
        return check_array(X, "csr", dtype=kinds, **options)

    def _as_given(self, y: Any) -> Any:
        return y

    def _rows(self, X: Any, given: Observations, counts: Any = None) -> Rows:
        """Those that have a target and some weight, and are not copies."""
        if given.y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        check_order(index_of(X), **given._asdict(), counts=counts)
        names, order = target.names_of(given.y), declared_order(given.y)
        given = given._replace(y=self._as_given(given.y))
        rows = Rows.usable(self._table(X), given, counts, names, self.missing_values)
        rows = rows.with_y(self._checked_targets(rows.given))._replace(order=order)
        if counts is not None:
            return rows
        return rows.without_copies(self._encoded(rows), self._task == "classification")

    def _earlier(self) -> Posterior | None:
        warm = arguments.flag("warm_start", self.warm_start) and self.__sklearn_is_fitted__()
        return self.posterior_ if warm else None

    def _encoded(self, rows: Rows) -> Encoded:
        options = {"missing_values": self.missing_values, "counts": rows.counts}
        options["labels"] = self._task == "classification"
        encoder: AnyEncoder
        if len(rows.X.shape) > 2 and self._earlier() is not None:
            encoder, sources = self.encoder_, None
        elif len(rows.X.shape) > 2:
            encoder, sources = ChannelEncoder.fit(rows.X, missing_values=self.missing_values), None
        elif self._earlier() is None or not isinstance(self.encoder_, Encoder):
            encoder, sources = Encoder.fit(rows.X, rows.evidence, **options), None
        else:
            encoder, found = self.encoder_.updated(rows.X, rows.evidence, **options)
            sources = None if encoder is self.encoder_ else found
        return Encoded(encoder, encoder.transform(rows.X), sources)

    def _stored_run(self) -> Directory | None:
        if not arguments.flag("resume", self.resume):
            return None
        if self.directory is None:
            raise ValueError("resume needs the directory of the run.")
        return Directory.read(self.directory)

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return arguments.whole("random_state", self.random_state, 0, 2**64 - 1)
        return int(check_random_state(self.random_state).randint(2**31))

    def _backend(self) -> Backend:
        from joblib import effective_n_jobs

        threads = None if self.n_jobs is None else effective_n_jobs(self.n_jobs)
        return backends.choose(self.backend, threads, self.client)

    def _is_cold(self, inputs: Any) -> bool:
        by_default = self.prior is None and defaults.resolve(self.method) is None
        return by_default and self._task == "classification" and len(inputs.shape) > 2

    def _model(self, rows: Rows, inputs: Any, earlier: Posterior | None, stored: Any) -> Model:
        if self.likelihood is not None:
            arguments.instance("likelihood", self.likelihood, Likelihood, "likelihoods.Gaussian()")
        before = stored and stored.lowered.likelihood
        if earlier is not None and not (stored or earlier._fit.lowered.targets.warps):
            before = earlier.model.likelihood
        likelihood, outputs = self._likelihood(rows, before)
        labels = self._task == "classification"
        given = {"hidden": self.hidden_layer_sizes, "activation": self.activation}
        given = {name: value for name, value in given.items() if value is not None}
        network = self.network
        if network is None:
            network = (
                earlier.model.network
                if earlier
                else networks.default_network(inputs, labels, outputs)
            )
        if given and (self.network is not None or not isinstance(network, MLP)):
            raise ValueError(
                "hidden_layer_sizes and activation shape the default network for a table. For "
                "images, sequences or a network of your own, set them in network=."
            )
        arguments.instance("network", network, Network, "sl.Sequential([layers.LSTM(32)])")
        network = replace(network, **given) if isinstance(network, MLP) else network
        prior = self.prior
        if prior is None and earlier is not None:
            prior = earlier.model.prior
        elif self._is_cold(inputs):
            check_network(Model(network), inputs)
            prior = networks.cold_priors(network, inputs.shape[1:], outputs)
        elif prior is None and isinstance(network, MLP):
            prior = networks.TABLE_PRIOR
        # A table's encoder has scaled it already.
        return Model(network, prior, likelihood, len(inputs.shape) > 2 or "targets")

    def _lowered(self, model: Model, inputs: Any, given: Observations) -> LoweredModel:
        earlier, scaling = self._earlier(), None
        check_network(model, inputs)
        if scales_inputs(model, inputs.shape[1:]):
            if earlier is None:
                checked = forms.read(inputs, model.network)
                scaling = forms.fit_scaling(checked, given.sample_weight, centered=True)
            else:
                scaling = earlier._fit.lowered.inputs
        y_scaling = earlier._fit.lowered.targets.scaling if earlier else self._y_scaling(given)
        lowered = lower_to_data(model, inputs.shape[1:], scaling, given, None, y_scaling)
        return replace(lowered, unit_inputs=lowered.unit_inputs or len(inputs.shape) == 2)

    def _training(self, rows: Rows, seed: int, selection: Selection | None = None) -> Training:
        effort = arguments.positive("effort", self.effort, 1e-4, 1e4)
        method, backend = defaults.resolve(self.method), self._backend()
        earlier, stored = self._earlier(), self._stored_run()
        encoder, inputs, sources = rows.encoded or self._encoded(rows)
        if stored is not None and stored.encoder is not None:
            # Another release may have read the table in another way.
            encoder = encoder_from_records(stored.encoder)
            inputs = encoder.transform(rows.X)
        for message in encoder.notices():
            if earlier is None or message not in self.encoder_.notices():
                warn(message)
        selection, given = selection or rows.selection(), rows.given
        given = given._replace(sample_weight=selection.weights(given.sample_weight, given.y))
        given = given.checked(inputs.shape)

        model = self._model(rows, inputs, earlier, stored)
        if isinstance(method, Method):
            method.check(model)
        lowered = self._lowered(model, inputs, given)
        if stored is not None:
            _check_same_run(stored, model, method, seed)
            lowered, method = stored.lowered, stored.state.sampler
        lowered = replace(lowered, selection=selection)
        bound = backend.bind(lowered, inputs, given, by_rows=True)
        for warp in bound.targets.warps:
            if np.isfinite(warp.reach).any():
                warn(f"The target is {warp.describe()}. If they are real, name a likelihood.")
        start = None
        if earlier is not None:
            _check_same_shape(bound, earlier)
            start = earlier._fit if sources is None else with_inputs(earlier._fit, sources)
        plan = defaults.plan(bound, method, effort, earlier is not None, self._is_cold(inputs))
        plan = plan._replace(may_simplify=self.likelihood is None)
        job = Job(bound, backend, bool(self.verbose), encoder, _ADVICE)
        return Training(job, plan, start, seed, {})

    def _run(self, training: Training) -> Self:
        job, plan, earlier, seed, findings = training
        if not self.resume:
            posterior = job.fit(plan, earlier, seed, self.directory)
        else:
            with Directory.open(self.directory) as directory:
                # More effort adds draws, to as many chains as the run has.
                length = directory.state.length
                draws = max(length.draws, plan.length.draws * plan.length.chains // length.chains)
                directory.state.length = length._replace(draws=draws)
                posterior = job.resume(directory)
        for name in ("assessment_", "roles_"):  # which the command adds
            self.__dict__.pop(name, None)
        return self._adopt(posterior, **findings)

    def _adopt(self, posterior: Posterior, **findings: Any) -> Self:
        self.__dict__.update(findings)
        self.__dict__.pop("feature_names_in_", None)
        self.posterior_: Posterior = posterior
        self.method_, self.likelihood_ = posterior.method, posterior.model.likelihood
        names = self.encoder_.names
        self.n_features_in_ = len(names)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, dtype=object)
        return self

    @property
    def encoder_(self) -> AnyEncoder:
        """Its ``describe()`` says how each column is read."""
        if (encoder := self.posterior_._encoder) is None:
            raise ValueError("The estimator has no preprocessing.")
        return encoder

    def predictive(self, X: Any, **sizes: Any) -> Any:
        """The whole predictive distribution, with intervals, densities and both kinds of spread.

        ``sizes`` are ``exposure`` or ``trials``, as for ``Posterior.predict``.
        """
        check_is_fitted(self)
        if isinstance(self.encoder_, ChannelEncoder):
            return self.posterior_.predict(X, **sizes)
        X = self._table(X)
        by_place = not (self.encoder_.named and isinstance(X, pd.DataFrame))
        if by_place and len(X.shape) == 2 and X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return self.posterior_.predict(X, **sizes)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, and the R² of a regressor."""
        check_order(index_of(X), y=y, sample_weight=sample_weight)
        metric = accuracy_score if self._task == "classification" else r2_score
        return float(metric(y, self.predict(X), sample_weight=sample_weight))

    def save(self, path: FilePath) -> None:
        """Writes one file, for ``sl.load``. It holds the preprocessing, and no training rows."""
        check_is_fitted(self)
        kind = next(each for each in type(self).__mro__ if "_task" in vars(each))
        records = saving.to_records(self, self._task, list(kind().get_params()))
        schema.write(path, self.posterior_._to_tree() | {"estimator": records})


def _check_same_run(stored: Directory, model: Model, method: Any, seed: int) -> None:
    """An automatic choice of method stays as it was made, whatever the effort is now."""
    state = stored.state
    began = Model(**vars(stored.lowered.specification)), state.sampler, state.chains.seed
    if began != (model, method or state.sampler, seed):
        raise ValueError(f"The run in {stored.path} has another model, method or seed: {began}.")


def _check_same_shape(bound: BoundModel, earlier: Posterior) -> None:
    classes = bound.targets.classes
    if classes is not None and not np.array_equal(classes, np.asarray(earlier.classes)):
        raise ValueError(
            f"warm_start needs the first fit's classes, {earlier.classes}, but y has {classes}."
        )
    before, now = (
        np.r_[each.shape[-1], each.program.operations["units"]]
        for each in (earlier._fit.lowered, bound)
    )
    # A mixture's own outputs start afresh, so their number may change.
    old = earlier._fit.lowered
    mixtures = all(each.program.likelihood.components for each in (old, bound))
    inner = slice(1, -1 if mixtures and old.targets.count == bound.targets.count else None)
    if not np.array_equal(now[inner], before[inner]):
        raise ValueError(f"warm_start needs the first fit's layers, {before}, but these are {now}.")
