"""What a run leaves behind, in the kernels' own form."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from saltus.backends.backend import Backend
from saltus.backends.contract import Draws
from saltus.data.rows import Data, DataSummary
from saltus.lowering.binding import BoundModel, LoweredModel
from saltus.posterior.predictor import Predictor


@dataclass(frozen=True)
class Fit:
    lowered: LoweredModel  # a `BoundModel`, unless the fit was loaded
    backend: Backend
    weights: np.ndarray  # float32 [chain, draw, size], standardised
    scales: np.ndarray  # [chain, draw, scale], standardised
    stats: dict[str, np.ndarray]  # each [chain, draw]
    method: str
    exact: bool
    seconds: float
    # Where the draws come from: Markov chains, a known distribution, or an optimiser.
    origin: Literal["chains", "distribution", "optimum"] = "chains"
    superchains: int | None = None  # runs of neighbouring chains that started together
    info: dict[str, Any] = field(default_factory=dict)  # what the method has to report
    center: np.ndarray | None = None  # float32 [size], of a fitted distribution
    linearised: bool = False  # whether draws predict through the network linearised there
    stored_summary: DataSummary | None = None  # of rows that it may not hold

    @property
    def training(self) -> BoundModel:
        if not isinstance(self.lowered, BoundModel):
            raise ValueError(
                "This needs the training rows, which this posterior does not hold. "
                "Use posterior.with_data(X, y) first."
            )
        return self.lowered

    @property
    def data(self) -> Data:
        return self.training.data

    @property
    def rows(self) -> int:
        return (self.stored_summary or self.data).rows

    def summary(self) -> DataSummary:
        return self.stored_summary or self.training.summary()

    def named_weights(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Some weights, [..., size], by group and in the data's units."""
        return {k: self.lowered.units.to_data(flat, k) for k in self.lowered.layout.weights}

    def named_scales(self) -> dict[str, np.ndarray]:
        """The noise has its floor, and the units of ``y``."""
        lowered = self.lowered
        scales = {name: block.of(self.scales) for name, block in lowered.layout.scales.items()}
        if name := lowered.likelihood.scale_name:
            noise = lowered.program.noise_scales(self.scales) * lowered.targets.noise_unit
            scales[name] = noise.reshape(scales[name].shape)
        return scales

    def _by_draw(self) -> bool:
        return not self.weights.flags.c_contiguous

    def draws(self, chosen: np.ndarray | None = None) -> Draws:
        """Those ``chosen`` by their number, chain after chain; or all, in the order of storage."""
        if chosen is not None:
            index = np.divmod(chosen, self.weights.shape[1])
            weights, scales = self.weights[index], self.scales[index]
        else:
            both = self.weights, self.scales
            stored = (array.swapaxes(0, 1) if self._by_draw() else array for array in both)
            weights, scales = (array.reshape(-1, array.shape[-1]) for array in stored)
        center = self.center if self.linearised else None
        return Draws(weights, self.lowered.program.noise_scales(scales), center)

    def by_chain(self, values: np.ndarray) -> np.ndarray:
        """[chain, draw, ...], from values for all draws in the order of storage."""
        chains, draws = self.weights.shape[:2]
        if self._by_draw():
            return values.reshape(draws, chains, *values.shape[1:]).swapaxes(0, 1)
        return values.reshape(chains, draws, *values.shape[1:])

    def predictor(self, data: Data, chosen: np.ndarray | None = None) -> Predictor:
        return Predictor(
            self.lowered.taking(data),
            self.backend,
            self.draws(chosen),
            data,
            self.info.get("correlation"),
        )
