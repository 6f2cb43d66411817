"""The result of a run."""

import contextlib
import functools
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from saltus import arguments
from saltus.api.functions import Functions
from saltus.api.model import Model
from saltus.backends.backend import Backend
from saltus.data.arrays import column_names, evenly_spaced
from saltus.data.observations import Observations, check_order, index_of
from saltus.data.rows import Data
from saltus.fitting.memory import require_memory
from saltus.fitting.progress import supervise
from saltus.io import schema
from saltus.io.container import FilePath
from saltus.io.directory import Directory
from saltus.lowering.binding import BoundModel
from saltus.mcmc.run import Run, Sink, fit_of
from saltus.mcmc.state import State
from saltus.posterior import diagnosis, loo
from saltus.posterior.copula import with_correlation
from saltus.posterior.explanation import first_layer_reach
from saltus.posterior.fit import Fit
from saltus.posterior.predictive import ClassPredictive, NumericPredictive
from saltus.tabular import encoder_to_records

if TYPE_CHECKING:
    import xarray

    from saltus.tabular.encoder import AnyEncoder


@dataclass(eq=False)
class Posterior:
    """Draws of a network's weights and scales. Get one from ``sl.sample`` or ``sl.approximate``.

    Arrays of draws start with the axes [chain, draw]. Warm-up is not among them.
    """

    _fit: Fit
    _encoder: "AnyEncoder | None" = None  # an estimator's way from a raw table to the inputs
    _state: State | None = None  # of the chains, after the last draw
    _directory: Path | None = None  # whose files the draws are maps of
    _verdict: diagnosis.Diagnosis | None = None  # at training rows that it may not hold

    @property
    def model(self) -> Model:
        return Model(**vars(self._fit.lowered.specification))

    @property
    def chains(self) -> int:
        return len(self._fit.weights)

    @property
    def draws(self) -> int:
        """The kept draws in each chain."""
        return int(self._fit.weights.shape[1])

    @property
    def rows(self) -> int:
        """How many it was fitted to."""
        return self._fit.rows

    @property
    def method(self) -> str:
        """The name of the sampler or approximation."""
        return self._fit.method

    @property
    def backend(self) -> str:
        """The backend that ran, with its instruction set and threads."""
        return str(self._fit.backend)

    @property
    def seconds(self) -> float:
        """How long the run took, warm-up included."""
        return self._fit.seconds

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The names of the inputs, if ``X`` was a data frame."""
        encoder = self._encoder
        return self._fit.lowered.columns if encoder is None or not encoder.named else encoder.names

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, if the targets are labels. They are sorted, or in ``Ordinal``'s order."""
        return self._fit.lowered.targets.classes

    @property
    def stats(self) -> dict[str, np.ndarray]:
        """The sampler's statistics by ArviZ's names, each [chain, draw]."""
        return self._fit.stats

    @property
    def info(self) -> dict[str, Any]:
        """What the method has to report, such as ``"temperature"`` or ``"log_evidence"``."""
        return self._fit.info

    @functools.cached_property
    def weights(self) -> dict[str, np.ndarray]:
        """``"wk"`` as [chain, draw, inputs, outputs] and ``"bk"`` as [chain, draw, outputs].

        They are in the data's units: a network with these weights takes ``X`` as it was given.
        docs/networks.md has the shapes for other layers, and two exceptions.
        """
        flat = self._fit.weights
        groups = self._fit.named_weights(flat)
        for values in groups.values():
            # Writing to a converted copy would change no prediction.
            values.flags.writeable = np.may_share_memory(values, flat)
        return groups

    @functools.cached_property
    def scales(self) -> dict[str, np.ndarray]:
        """Each group's prior scale, in standardised units, and ``"noise"`` in the units of ``y``.

        ARD adds the multipliers ``"wk_input"``, and the horseshoe ``"wk_local"``.
        """
        return self._fit.named_scales()

    @property
    def likelihood_parameters(self) -> dict[str, np.ndarray]:
        """``Ordinal``'s ``"cut_points"``, or ``MultivariateGaussian``'s ``"covariance"``."""
        coding, flat = self._fit.lowered.targets, self._fit.weights
        extras = flat[..., flat.shape[-1] - coding.extras :].astype(np.float64)
        return coding.likelihood.named_extras(extras, coding.scaling.sd, coding.floors)

    @property
    def theta(self) -> np.ndarray:
        """The draws as ``Model.bind`` takes them, [chain, draw, size]."""
        fit = self._fit
        log_scales = np.log(fit.scales[..., self._fit.lowered.program.learned])
        return np.concatenate([fit.weights, log_scales], axis=-1)

    def _rows(self, X: ArrayLike) -> Data:
        inputs = X if self._encoder is None else self._encoder.transform(X)
        return self._fit.lowered.new_rows(self._fit.backend.place(inputs))

    def _users_rows(self, X: ArrayLike) -> Data:
        rows, names = self._rows(X), self.columns or ()
        if len(names) > 1 and isinstance(names[0], str) and column_names(X) is None:
            message = "X does not have valid feature names, but the model was fitted with some."
            warnings.warn(f"{message} Its columns are taken in the training order.", stacklevel=3)
        return rows

    def _predictive(
        self, rows: Data, chosen: np.ndarray | None = None, index: Any = None, **sizes: Any
    ) -> Any:
        kind = NumericPredictive if self.classes is None else ClassPredictive
        return kind(self._fit.predictor(rows, chosen), index, **sizes)

    def predict(
        self,
        X: ArrayLike,
        draws: int | None = None,
        *,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Any:
        """The predictive distribution at ``X``, from all draws or this many evenly spaced ones.

        Without ``exposure`` or ``trials``, it is for one unit or one trial.

        Returns:
            A ``ClassPredictive`` for labels, and a ``NumericPredictive`` otherwise.
        """
        total = self.chains * self.draws
        chosen = None
        if draws is not None:
            chosen = evenly_spaced(total, arguments.whole("draws", draws, 1, total))
        return self._predictive(
            self._users_rows(X), chosen, index_of(X), exposure=exposure, trials=trials
        )

    def predict_draws(self, X: ArrayLike) -> np.ndarray:
        """Each draw's mean, [chain, draw, row], or probabilities, [chain, draw, row, class]."""
        return self._fit.by_chain(self._fit.predictor(self._users_rows(X)).means())

    def functions(self, n: int, seed: int | None = 0) -> Functions:
        """``n`` fixed functions, drawn at random, and all different if there are enough draws."""
        total, random = self.chains * self.draws, np.random.default_rng(arguments.random_seed(seed))
        chosen = np.resize(random.permutation(total), arguments.whole("n", n, 1))
        draws = self._fit.draws(chosen)
        fit = self._fit
        return Functions(
            fit.lowered, fit.backend, draws, self._encoder, fit.info.get("correlation")
        )

    def extend(self, draws: int, progress: bool = True) -> "Posterior":
        """Runs each chain for this many more transitions, adds their draws, and returns itself.

        The result is that of one longer run. A run in a directory grows there. After Ctrl-C, it
        holds the draws that were finished.
        """
        fit, progress = self._fit, arguments.flag("progress", progress)
        if self._state is None:
            raise ValueError(f"{self.method} has no chains to extend. Fit again with more draws.")
        bound, state = fit.training, self._state.longer(arguments.whole("draws", draws, 1))
        with contextlib.ExitStack() as stack:
            sink: Sink
            if self._directory is None:
                require_memory(
                    bound.program, bound.data, fit.backend, self.chains, state.length.kept
                )
                sink = Sink(state, fit)
            else:
                sink = stack.enter_context(Directory.open(self._directory))
                same_rows = sink.summary.fingerprint == bound.data.fingerprint()
                if sink.state.kept != state.kept or not same_rows:
                    raise RuntimeError(
                        f"{sink.path} has changed since this posterior was read. Use sl.resume."
                    )
                sink.save(state)
            try:
                longer = run_chains(bound, fit.backend, state, sink, self._encoder, progress)
            except KeyboardInterrupt as interrupt:
                self.__dict__ = vars(getattr(interrupt, "posterior", self))
                raise
            self.__dict__ = vars(longer)
        return self

    def relevance(self) -> np.ndarray:
        """Each input's share of what reaches the first layer. The shares add up to 1.

        A share is the input's sd times the posterior mean length of the weights that leave it. It
        is meant for an ``ARD`` or ``Horseshoe`` prior: under others, the weights of a useless input
        stay as large as the prior makes them. An estimator's posterior has one share a column,
        and images and sequences have one a channel.
        """
        reach = first_layer_reach(self._fit)
        if (encoder := self._encoder) is not None:
            reach = np.sqrt(np.bincount(encoder.owners, reach**2, len(encoder.names)))
        return reach / reach.sum() if reach.any() else reach

    def diagnose(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, **columns: Any
    ) -> diagnosis.Diagnosis:
        """Whether the predictions can be trusted.

        The sampler is judged at the training rows, or at ``X``. The fit to the data is judged by
        leaving training rows out or, with ``y`` and any ``columns`` beside it, on those new rows.
        """
        fit = self._fit
        if X is None:
            return self._verdict if self._verdict is not None else diagnosis.diagnose(fit, fit.data)
        rows, given = self._users_rows(X), Observations(y, **columns)
        check_order(index_of(X), **given._asdict())
        return diagnosis.diagnose(fit, rows, None if y is None else given)

    def _to_tree(self) -> dict[str, Any]:
        verdict = self.diagnose() if isinstance(self._fit.lowered, BoundModel) else self._verdict
        rest = {"encoder": encoder_to_records(self._encoder), "state": self._state}
        return schema.fit_to_tree(self._fit) | rest | {"diagnosis": verdict}

    def save(self, path: FilePath) -> None:
        """Writes one file, for ``sl.load``. It holds no training rows."""
        schema.write(path, self._to_tree())

    def with_data(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        y_error: ArrayLike | None = None,
        **columns: Any,
    ) -> "Posterior":
        """A loaded posterior with its training rows again, which ``loo`` and ``extend`` need.

        An estimator's takes what ``fit`` was given, with any ``counts`` as ``sample_weight``.
        ``columns`` are ``y_upper``, ``exposure`` and ``trials``.
        """
        fit, by_rows = self._fit, self._state is not None and self._state.sampler.by_rows
        given = Observations(y, sample_weight, y_error, **columns)
        X, given = fit.lowered.as_selected(X, given, self._encoder)
        bound = fit.backend.bind(fit.lowered, X, given, by_rows)
        fit.summary().check(bound.summary(), "This posterior")
        return Posterior(replace(fit, lowered=bound), self._encoder, self._state, self._directory)

    def loo(self) -> loo.Loo:
        """How well the model predicts each training row when it is left out, without refitting."""
        return loo.leave_one_out(self._fit)

    def to_datatree(self, log_likelihood: bool = True) -> "xarray.DataTree":
        """The run as ArviZ takes it. This needs the ``arviz`` extra.

        Args:
            log_likelihood: Whether to include it, for every draw and row. ``arviz.loo`` needs it.
        """
        from saltus.posterior.datatree import to_datatree

        return to_datatree(self._fit, log_likelihood)

    def __repr__(self) -> str:
        values = self._fit.lowered.layout.graph.values
        shape = "-".join("x".join(map(str, value.shape)) for value in values)
        return (
            f"<Posterior of a {shape} network: {self.chains} x {self.draws} draws by {self.method} "
            f"on {self.backend} in {self.seconds:.2f} s>"
        )


def run_chains(
    bound: BoundModel, backend: Backend, state: State, sink: Sink, encoder: Any, progress: bool
) -> Posterior:
    """After Ctrl-C, the exception's ``posterior`` holds the finished draws, if there are any."""
    run = Run.of(bound, backend, state, sink)

    def so_far() -> Posterior:
        assert run.settled is not None
        fit, verdict = with_correlation(fit_of(run.settled, sink, bound, backend)), None
        if bound.elsewhere is not None:
            # No sample of the rows may stay, to be taken for all of them.
            fit = replace(fit, stored_summary=bound.elsewhere)
            verdict = diagnosis.diagnose(fit, bound.data)
            fit = replace(fit, lowered=bound.without_data())
        directory = sink.path if isinstance(sink, Directory) else None
        return Posterior(fit, encoder, run.settled, directory, verdict)

    try:
        supervise(run, run.status, progress)
    except KeyboardInterrupt as interrupt:
        if run.settled is not None and run.settled.kept:
            interrupt.posterior = posterior = so_far()  # type: ignore[attr-defined]
            interrupt.add_note(
                f"{posterior.draws:,} draws a chain were finished. They are this exception's "
                "`posterior`: at a prompt, sys.last_value.posterior."
            )
        raise
    return so_far()
