"""Starts a mixture from a fit with constant, normal noise.

From a random start, flexible noise explains away the rows that the network has not fitted yet, and
they never are. Constant noise makes it fit them all. The other components start small, and grow
only where the data call for them.
"""

from dataclasses import replace

import numpy as np

from saltus.data.rows import Fact
from saltus.data.scaling import Scaling
from saltus.data.targets import TargetCoding
from saltus.fitting.start import guess
from saltus.lowering.binding import BoundModel
from saltus.lowering.dense import dense_layers
from saltus.lowering.lower import EXTRAS, lower, resolve_noise
from saltus.model.likelihoods.location_scale import Gaussian
from saltus.model.likelihoods.mixture import LOGISTIC_SD, Mixture
from saltus.posterior.fit import Fit

_GAIN, _LOG_ODDS, _WIDENING = 0.5, -2.5, 1.0  # the last two are of the second component
# Noise under this share of the target's sd has no outliers or second peak to speak of, and more
# components would only take over the rows that are hardest to fit.
_SMALL_NOISE = 0.05


def with_constant_noise(bound: BoundModel) -> BoundModel:
    """The same network and rows, with normal noise on the mixture's latent values."""
    model, data, count = (
        replace(bound.specification, likelihood=Gaussian()),
        bound.data,
        bound.targets.count,
    )
    floors = bound.targets.floors * LOGISTIC_SD
    coding = TargetCoding(model.likelihood, Scaling.identity(count), floors, np.zeros(count))
    priors = bound.priors._replace(noise=resolve_noise(model, coding))
    program, layout = lower(model, priors, bound.shape, coding)
    if np.all(data.fact(Fact.PRESENT) * (data.fact(Fact.UPPER) == data.targets_and_weights()[0])):
        data = data._replace(facts=None)
    formula = program.likelihood._replace(general=data.facts is not None)
    bound = replace(bound, specification=model, priors=priors, targets=coding, layout=layout)
    return replace(bound, program=program._replace(likelihood=formula), data=data).taking(data)


def no_larger_than_needed(bound: BoundModel, pilot: Fit) -> BoundModel:
    """With one component, if the pilot found next to no noise."""
    if (
        np.median(pilot.lowered.program.noise_scales(pilot.scales), axis=(0, 1)).max()
        > _SMALL_NOISE
    ):
        return bound
    single = Mixture(1, warped=bool(bound.targets.warps))
    model, coding = (
        replace(bound.specification, likelihood=single),
        replace(bound.targets, likelihood=single),
    )
    program, layout = lower(model, bound.priors, bound.shape, coding)
    bound = replace(bound, specification=model, targets=coding, program=program, layout=layout)
    return bound.taking(bound.data)


def carried_over(fit: Fit, bound: BoundModel, seed: int) -> Fit:
    """Each chain's last draw as one of ``bound``, with the same first output for each target."""
    old, random, count = fit.lowered, np.random.default_rng([seed, 2]), bound.targets.count
    earlier, chains = fit.weights[:, -1:], len(fit.weights)
    weights = np.empty((chains, 1, bound.program.size), np.float32)
    start = next(filter(bound.layout.is_last, bound.layout.weights.values())).start
    before, after = (
        [layer for layer in dense_layers(each.program) if layer.start >= start]
        for each in (old, bound)
    )
    weights[..., :start] = earlier[..., :start]
    for source, layer in zip(before, after, strict=True):
        last = layer.matrix(weights)
        last[...] = random.standard_normal(last.shape) * 0.1 / np.sqrt(layer.inputs)
        last[..., :count] = source.matrix(earlier)[..., :count]
    scales = np.tile(guess(bound).scales, (chains, 1, 1))
    for name, block in old.layout.scales.items():
        own = bound.layout.scales.get(name)
        if own and own.shape == block.shape and bound.program.learned[own.start]:
            own.of(scales)[...] = block.of(fit.scales[:, -1:])
    return replace(fit, lowered=bound, weights=weights, scales=scales, center=None)


def as_mixture(pilot: Fit, bound: BoundModel, seed: int) -> Fit:
    fit, old, count = carried_over(pilot, bound, seed), pilot.lowered, bound.targets.count
    components = bound.program.likelihood.components
    others = np.arange(1, components)
    offsets, gains = np.moveaxis(
        bound.layout.weights[EXTRAS].of(fit.weights).reshape(len(fit.weights), count, 2, -1), 2, 0
    )
    noise = old.program.noise_scales(pilot.scales[:, -1]) / LOGISTIC_SD
    offsets[...] = np.r_[0 * others, 0, _WIDENING * others, _LOG_ODDS - (others - 1)]
    offsets[..., components - 1] = np.log(np.expm1(np.minimum(noise, 20)))
    gains[...] = _GAIN
    gains[..., : components - 1] *= noise[..., None]
    return fit
