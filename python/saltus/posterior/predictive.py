"""Predictions at new rows, as the mixture over posterior draws."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saltus import arguments
from saltus.backends.contract import Readout
from saltus.data.arrays import real_numbers, refuse
from saltus.data.observations import Observations, check_order, read_column
from saltus.posterior import copula
from saltus.posterior.crps import crps
from saltus.posterior.predictor import Predictor


class Predictive:
    """What is predicted at some rows. Get one from ``Posterior.predict``.

    Each result is computed when first asked for, in float64 and in the data's units. With several
    targets, results gain an axis for them after the rows.
    """

    def __init__(self, predictor: Predictor, index: Any = None, **sizes: Any) -> None:
        """``index`` is that of ``X``, and ``sizes`` are the rows' exposure or trials."""
        self._predictor, self._index, self._sizes = predictor, index, sizes
        if any(size is not None for size in sizes.values()):
            self._predictor = self._observing(Observations(None))
        self._coding = predictor.lowered.targets

    @functools.cached_property
    def _moments(self) -> np.ndarray:
        return self._predictor.moments()

    def _squeezed(self, values: np.ndarray, target_axis: int = -1) -> np.ndarray:
        return values.squeeze(target_axis) if self._coding.predicted == 1 else values

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        """The log predictive density, or probability, of each row's targets together."""
        return self._observing(Observations(y)).log_prob()

    def _observing(self, given: Observations) -> Predictor:
        given = given._replace(**self._sizes)
        check_order(self._index, **given._asdict())
        return self._predictor.observing(given)

    def __len__(self) -> int:
        return self._predictor.data.rows

    def __repr__(self) -> str:
        draws = len(self._predictor.draws.weights)
        return f"<{type(self).__name__} at {len(self):,} rows, from {draws:,} draws>"


def _tails(probability: float) -> np.ndarray:
    probability = arguments.fraction("probability", probability)
    return np.array([1 - probability, 1 + probability]) / 2


class NumericPredictive(Predictive):
    """Predictions of numbers or counts."""

    def _sd(self, variance: np.ndarray) -> np.ndarray:
        return self._squeezed(self._coding.scaling.sd[: variance.shape[-1]] * np.sqrt(variance))

    def _values(self, y: ArrayLike) -> np.ndarray:
        """[row, target], from that or from one number."""
        check_order(self._index, y=y)
        shape = len(self), self._coding.predicted
        values = np.full(shape, y) if np.ndim(y) == 0 else y
        values = real_numbers(
            "y", read_column("y", values, (len(self), self._predictor.lowered.program.inputs))
        )
        if values.size != shape[0] * shape[1]:
            raise ValueError(f"y has shape {values.shape}, but the model has {shape[1]} target(s).")
        refuse("y", values, np.isnan(values) & (values.ndim == 1), "is not a number")
        return values.reshape(shape).astype(np.float64)

    @property
    def mean(self) -> np.ndarray:
        """The predictive mean."""
        scaling, own = self._coding.scaling, slice(self._coding.predicted)
        mean = scaling.center[own] + scaling.sd[own] * self._moments[0]
        if bounds := [warp.bounds for warp in self._coding.warps]:  # Rounding may cross one.
            mean = mean.clip(*np.transpose(bounds))
        return self._squeezed(mean)

    @functools.cached_property
    def median(self) -> np.ndarray:
        return self.quantile(0.5)

    @property
    def std(self) -> np.ndarray:
        """The standard deviation of a new observation, so with the noise."""
        return self._sd(self._moments[1] + self._moments[2])

    @property
    def epistemic_std(self) -> np.ndarray:
        """The standard deviation of the mean over draws: the part that more data would remove."""
        return self._sd(self._moments[1])

    @property
    def aleatoric_std(self) -> np.ndarray:
        """The root mean square of the noise."""
        return self._sd(self._moments[2])

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """Quantiles of a new observation. A sequence of ``q`` adds a first axis."""
        levels = np.array([arguments.fraction("q", level) for level in np.ravel(q)])
        values = self._squeezed(self._predictor.quantiles(levels))
        return values.reshape(np.shape(q) + values.shape[1:])

    def interval(self, probability: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """``lower, upper``: the central interval that holds a new observation this often."""
        lower, upper = self.quantile(_tails(probability))
        return lower, upper

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """The probability that a new observation is at most ``y``: one number, or one a row."""
        values = self._values(y)
        return self._squeezed(
            self._predictor.by_rows(lambda rows, piece: piece.cdf(values[rows]).mean(axis=0))
        )

    def crps(self, y: ArrayLike) -> np.ndarray:
        """The continuous ranked probability score, in the units of ``y``. Lower is better."""
        return self._squeezed(crps(self._predictor, self._values(y)))

    def log_prob(
        self, y: ArrayLike, y_error: ArrayLike | None = None, *, y_upper: ArrayLike | None = None
    ) -> np.ndarray:
        """The log predictive density, or probability, of each row's targets together.

        Args:
            y_error: The sd of a known measurement error in ``y``, which widens the density.
            y_upper: Where it is above ``y``, the result is the log probability between the two.
        """
        return copula.log_prob(self._observing(Observations(y, None, y_error, y_upper)))

    def sample(self, n: int = 1, seed: int | None = None) -> np.ndarray:
        """``n`` simulated sets of observations, [n, rows]. Each is one function, plus noise.

        They differ from call to call, unless there is a ``seed``.
        """
        random = np.random.default_rng(arguments.random_seed(seed))
        predictor = self._predictor
        chosen = random.integers(len(predictor.draws.weights), size=arguments.whole("n", n, 1))
        samples = np.empty((n, len(self), predictor.columns))
        # At most as many at a time as there are draws, so that their weights fit in memory.
        for first in range(0, n, len(predictor.draws.weights)):
            batch = slice(first, first + len(predictor.draws.weights))
            draws = predictor.draws.some(chosen[batch])
            for rows, piece in replace(predictor, draws=draws).pieces():
                samples[batch, rows] = piece.simulate(random)
        return self._squeezed(samples)


class ClassPredictive(Predictive):
    """Predictions of labels. Class axes come last, in the order of ``classes``."""

    def __init__(self, predictor: Predictor, index: Any = None, **sizes: Any) -> None:
        super().__init__(predictor, index, **sizes)
        assert self._coding.classes is not None
        self.classes: np.ndarray = self._coding.classes
        # [row, target, class]. It reweights each draw's probabilities.
        self._prior_ratios: np.ndarray | None = None
        # The part of those ratios that another class prior leaves in place.
        self._sharpening: np.ndarray | float = 1.0
        # The chance that a label has nothing to do with the inputs, and the rates that it then has.
        self._label_noise, self._rates = 0.0, self._coding.class_rates

    def _noisy(self, proba: np.ndarray) -> np.ndarray:
        return (1 - self._label_noise) * proba + self._label_noise * np.asarray(self._rates)

    def _by_class(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], self._coding.count, len(self.classes))

    def _shifted(
        self, proba: np.ndarray, rows: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bayes's rule for the new base rates, and its normaliser."""
        assert self._prior_ratios is not None
        joint = proba * self._prior_ratios[rows]
        evidence = joint.sum(axis=-1, keepdims=True)
        return joint / evidence, evidence

    @functools.cached_property
    def _proba(self) -> np.ndarray:
        proba = self._by_class(self._moments[0])
        if self._prior_ratios is not None:
            return self._shifted(proba)[0]
        return proba / proba.sum(axis=-1, keepdims=True)

    @property
    def proba(self) -> np.ndarray:
        """The probability of each class, [rows, classes]."""
        return self._squeezed(self._noisy(self._proba), -2)

    @property
    def label(self) -> np.ndarray:
        """The most probable class."""
        return self._squeezed(self.classes[self._noisy(self._proba).argmax(axis=-1)])

    @property
    def entropy(self) -> np.ndarray:
        """The entropy of ``proba``, in nats: all of the uncertainty."""
        return self._squeezed(_entropy(self._noisy(self._proba)))

    @property
    def mutual_information(self) -> np.ndarray:
        """The part of the entropy that comes from not knowing the weights."""
        expected = self._by_class(self._moments[2]).sum(axis=-1)
        if self._prior_ratios is not None:
            for rows, piece in self._predictor.pieces():
                proba, evidence = self._shifted(self._by_class(piece.read(Readout.MEAN)), rows)
                expected[rows] = np.average(_entropy(proba), axis=0, weights=evidence[..., 0])
        return self._squeezed(np.maximum(_entropy(self._proba) - expected, 0))

    def proba_interval(self, probability: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """``lower, upper``: the central interval of each class's probability over the draws."""
        tails = _tails(probability)
        bounds = np.empty((2, len(self), self._coding.count, len(self.classes)))
        for rows, piece in self._predictor.pieces():
            proba = self._by_class(piece.read(Readout.MEAN))
            if self._prior_ratios is None:
                bounds[:, rows] = np.quantile(proba, tails, axis=0)
            else:
                proba, evidence = np.broadcast_arrays(*self._shifted(proba, rows))
                options: dict[str, Any] = {"weights": evidence, "method": "inverted_cdf"}
                bounds[:, rows] = np.quantile(proba, tails, axis=0, **options)
        lower, upper = self._squeezed(self._noisy(bounds), -2)
        return lower, upper

    def log_prob(self, y: ArrayLike) -> np.ndarray:
        if self._prior_ratios is None and not self._label_noise:
            return super().log_prob(y)
        check_order(self._index, y=y)
        shape = (len(self), self._predictor.lowered.program.inputs)
        codes = self._coding.encode(read_column("y", y, shape))
        with np.errstate(divide="ignore"):
            return np.log(self._noisy(self._proba)[np.arange(len(self)), 0, codes[:, 0]])

    def with_class_prior(self, p: ArrayLike | Mapping[Any, float]) -> "ClassPredictive":
        """These predictions for a population with other base rates than the training rows had.

        Args:
            p: The rate of each class, as a sequence or a dict by label. With two classes, the rate
                of the second alone will do.
        """
        if self._coding.count > 1:
            raise ValueError("with_class_prior needs a model with one target.")
        labels = self.classes.tolist()
        if isinstance(p, Mapping):
            if set(p) != set(labels):
                raise ValueError(f"p has the keys {list(p)}, but the classes are {labels}.")
            p = [p[label] for label in labels]
        rates = np.asarray(p, dtype=np.float64)
        if rates.ndim == 0 and len(labels) == 2:
            rates = np.array([1 - rates, rates])
        if rates.shape != (len(labels),) or not np.all(rates >= 0) or abs(rates.sum() - 1) > 1e-6:
            raise ValueError(
                f"p needs a rate for each of {labels}, none negative and adding up to 1, "
                f"but is {p!r}."
            )
        trained = self._coding.class_rates
        assert trained is not None
        if not trained.all():
            raise ValueError("with_class_prior needs training rows of every class.")
        other = self._reweighted(rates / trained * self._sharpening)
        other._rates = rates
        return other

    def _reweighted(self, ratios: np.ndarray) -> "ClassPredictive":
        ratios = np.broadcast_to(ratios, self._proba.shape)
        other = copy.copy(self)
        other._prior_ratios = ratios
        del other._proba
        return other

    def sharpened(self, power: float) -> "ClassPredictive":
        """These predictions with each row's probabilities raised to a power, and normalised."""
        if arguments.positive("power", power, 1, 10) == 1:
            return self
        ratios = (self._proba / self._proba.max(axis=-1, keepdims=True)) ** (power - 1)
        other = self._reweighted(ratios * (1 if self._prior_ratios is None else self._prior_ratios))
        other._sharpening = self._sharpening * ratios
        return other


def _entropy(proba: np.ndarray) -> np.ndarray:
    from scipy import special

    return special.entr(proba).sum(axis=-1)
