"""The result of a run."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from saltus.model import arguments
from saltus.model.data import Data
from saltus.model.model import Model
from saltus.model.units import to_data_units
from saltus.posterior import diagnosis, loo, saving
from saltus.posterior.functions import Functions
from saltus.posterior.predictive import ClassPredictive, NumericPredictive
from saltus.posterior.record import Digest, Record, evenly_spaced
from saltus.storage import container

if TYPE_CHECKING:
    import xarray


class Posterior:
    """Draws of a network's weights and scales. Get one from ``sl.sample`` or ``sl.approximate``.

    Arrays of draws start with the axes [chain, draw]. Warm-up is not among them.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self._problem = record.problem

    @property
    def model(self) -> Model:
        return self._problem.model

    @property
    def chains(self) -> int:
        return len(self._record.weights)

    @property
    def draws(self) -> int:
        """The kept draws in each chain."""
        return int(self._record.weights.shape[1])

    @property
    def rows(self) -> int:
        """How many it was fitted to."""
        return self._record.rows

    @property
    def method(self) -> str:
        """The name of the sampler or approximation."""
        return self._record.method

    @property
    def backend(self) -> str:
        """The backend that ran, with its instruction set and threads."""
        return str(self._record.backend)

    @property
    def seconds(self) -> float:
        """How long the run took, warm-up included."""
        return self._record.seconds

    @property
    def columns(self) -> tuple[Any, ...] | None:
        """The names of the inputs, if ``X`` was a data frame."""
        encoder = self._problem.encoder
        return self._problem.columns if encoder is None or not encoder.named else encoder.names

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted labels, if the targets are labels."""
        return self._problem.targets.classes

    @property
    def stats(self) -> dict[str, np.ndarray]:
        """The sampler's statistics by ArviZ's names, each [chain, draw]."""
        return self._record.stats

    @property
    def info(self) -> dict[str, Any]:
        """What the method has to report, such as ``"temperature"`` or ``"log_evidence"``."""
        return self._record.info

    @functools.cached_property
    def weights(self) -> dict[str, np.ndarray]:
        """``"wk"`` as [chain, draw, inputs, outputs] and ``"bk"`` as [chain, draw, outputs].

        They are in the data's units: a network with these weights takes ``X`` as it was given.
        """
        flat = self._record.weights
        groups = {name: to_data_units(self._problem, flat, name) for name in self.model.groups}
        for values in groups.values():
            # Writing to a converted copy would change no prediction.
            values.flags.writeable = np.may_share_memory(values, flat)
        return groups

    @functools.cached_property
    def scales(self) -> dict[str, np.ndarray]:
        """Each group's prior scale, in standardised units, and ``"noise"`` in the units of ``y``.

        ARD adds the multipliers ``"wk_input"``, and the horseshoe ``"wk_local"``.
        """
        problem, flat = self._problem, self._record.scales
        scales = {name: block.of(flat) for name, block in problem.layout.scales.items()}
        if name := self.model.likelihood.scale_name:
            noise = problem.table.noise_scales(flat) * problem.targets.scaling.spread
            scales[name] = noise.reshape(scales[name].shape)
        return scales

    @property
    def theta(self) -> np.ndarray:
        """The draws as ``Model.bind`` takes them, [chain, draw, size]."""
        record = self._record
        log_scales = np.log(record.scales[..., self._problem.table.learned])
        return np.concatenate([record.weights, log_scales], axis=-1)

    def _starts(self, chain: np.ndarray, draw: np.ndarray) -> dict[str, np.ndarray]:
        """Weights for other fits to start at: these draws, or a fitted distribution's center."""
        center = self._record.center
        flat = (
            self._record.weights[chain, draw]
            if center is None
            else np.tile(center, (len(chain), 1))
        )
        return {name: to_data_units(self._problem, flat, name) for name in self.model.groups}

    def _rows(self, X: ArrayLike) -> Data:
        return self._problem.new_rows(self._record.backend.place(X))

    def predict(self, X: ArrayLike, draws: int | None = None) -> Any:
        """The predictive distribution at ``X``, from all draws or this many evenly spaced ones.

        Returns:
            A ``ClassPredictive`` for labels, and a ``NumericPredictive`` otherwise.
        """
        total = self.chains * self.draws
        chosen = None
        if draws is not None:
            chosen = evenly_spaced(total, arguments.whole("draws", draws, 1, total))
        mixture = self._record.mixture(self._rows(X), chosen)
        return NumericPredictive(mixture) if self.classes is None else ClassPredictive(mixture)

    def predict_draws(self, X: ArrayLike) -> np.ndarray:
        """Each draw's mean, [chain, draw, row], or probabilities, [chain, draw, row, class]."""
        return self._record.by_chain(self._record.mixture(self._rows(X)).means())

    def functions(self, n: int, seed: int | None = 0) -> Functions:
        """``n`` fixed functions, drawn at random, and all different if there are enough draws."""
        total, random = self.chains * self.draws, np.random.default_rng(arguments.random_seed(seed))
        chosen = np.resize(random.permutation(total), arguments.whole("n", n, 1))
        return Functions(self._problem, self._record.backend, self._record.draws(chosen))

    def extend(self, draws: int, progress: bool = True) -> "Posterior":
        """Runs each chain for this many more transitions, adds their draws, and returns itself.

        The result is that of one longer run. A run in a directory grows there.
        """
        if (continuation := self._record.continuation) is None:
            raise ValueError(f"{self.method} has no chains to extend. Fit again with more draws.")
        options = arguments.whole("draws", draws, 1), arguments.flag("progress", progress)
        self._record = continuation.extend(self._record, *options)
        for stale in ("weights", "scales"):
            self.__dict__.pop(stale, None)
        return self

    def relevance(self) -> np.ndarray:
        """Each input's share of what reaches the first layer. The shares add up to 1.

        A share is the input's sd times the posterior mean length of the weights that leave it. It
        is meant for an ``ARD`` or ``Horseshoe`` prior: under others, the weights of a useless input
        stay as large as the prior makes them. An estimator's posterior has one share a column.
        """
        weights = self._problem.layout.weights["w0"].of(self._record.weights)
        lengths = np.sqrt(np.einsum("cdio,cdio->cdi", weights, weights, dtype=np.float64))
        reach = lengths.mean(axis=(0, 1)) * self._record.input_sds()
        if (encoder := self._problem.encoder) is not None:
            reach = np.sqrt(np.bincount(encoder.owners, reach**2, len(encoder.names)))
        return reach / reach.sum() if reach.any() else reach

    def diagnose(self, X: ArrayLike | None = None) -> diagnosis.Diagnosis:
        """Whether the predictions can be trusted, judged at the training rows or at ``X``."""
        record = self._record
        if X is None and record.digest is not None and record.digest.diagnosis is not None:
            return record.digest.diagnosis
        return diagnosis.diagnose(record, record.data if X is None else self._rows(X))

    def save(self, path: container.FilePath) -> None:
        """Writes one file, for ``sl.load``. It holds no training rows."""
        container.write(path, saving.to_tree(self._record))

    def with_data(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        y_error: ArrayLike | None = None,
    ) -> "Posterior":
        """A loaded posterior with its training rows again, which ``loo`` and ``extend`` need."""
        # Only minibatch samplers have a temperature, and they read by rows.
        problem = self._problem.with_rows(X, y, sample_weight, y_error, "temperature" in self.info)
        digest = self._record.digest or Digest.of(self._record.training)
        digest.check(Digest.of(problem), "This posterior")
        return Posterior(replace(self._record, problem=problem))

    def loo(self) -> loo.Loo:
        """How well the model predicts each training row when it is left out, without refitting."""
        return loo.leave_one_out(self._record)

    def to_datatree(self, log_likelihood: bool = True) -> "xarray.DataTree":
        """The run as ArviZ takes it. This needs the ``arviz`` extra.

        Args:
            log_likelihood: Whether to include it, for every draw and row. ``arviz.loo`` needs it.
        """
        from saltus.posterior.datatree import to_datatree

        return to_datatree(self._record, self.weights, self.scales, log_likelihood)

    def __repr__(self) -> str:
        shape = "-".join(map(str, self._problem.table.widths))
        return (
            f"<Posterior of a {shape} network: {self.chains} x {self.draws} draws by {self.method} "
            f"on {self.backend} in {self.seconds:.2f} s>"
        )
