"""What a file holds, by tag and field. Changing either needs a new version, and a migration."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np

from saltus import arguments, layers, likelihoods, priors
from saltus.approximations import methods
from saltus.backends.backend import Backend
from saltus.backends.contract import Chains, Trace
from saltus.data.observations import Selection
from saltus.data.rows import DataSummary
from saltus.data.scaling import Scaling
from saltus.data.targets import TargetCoding
from saltus.data.warp import Warp
from saltus.fitting.adam import AdamState
from saltus.io import container, migrations
from saltus.io.container import FilePath, Record, map_tree
from saltus.lowering.binding import LoweredModel
from saltus.lowering.lower import Priors, lower
from saltus.mcmc import minibatch, samplers
from saltus.mcmc.state import RunLength, State
from saltus.model.network import MLP, Sequential
from saltus.model.specification import Specification
from saltus.posterior.diagnosis import Diagnosis
from saltus.posterior.fit import Fit

_Result = TypeVar("_Result")
# Each tag's class, and the fields that are stored.
Tags: TypeAlias = Mapping[str, tuple[type, str]]

_SAMPLER, _METHOD = "step_size pooled", "epochs batch_size learning_rate"
_CONVOLUTION = "channels size activation stride padding"
_LANGEVIN = f"{_SAMPLER} batch_size steps tolerance cyclical temperature"
TAGS: Tags = {
    "model": (Specification, "network prior likelihood standardize"),
    "network.mlp": (MLP, "hidden activation bias skip"),
    "network.sequential": (Sequential, "layers"),
    "layer.dense": (layers.Dense, "units activation"),
    "layer.conv_1d": (layers.Conv1D, _CONVOLUTION),
    "layer.conv_2d": (layers.Conv2D, _CONVOLUTION),
    "layer.average_pool": (layers.AveragePool, "size"),
    "layer.max_pool": (layers.MaxPool, "size"),
    "layer.global_average_pool": (layers.GlobalAveragePool, ""),
    "layer.flatten": (layers.Flatten, ""),
    "layer.activation": (layers.Activation, "name"),
    "layer.layer_norm": (layers.LayerNorm, ""),
    "layer.residual": (layers.Residual, "layers"),
    "layer.embedding": (layers.Embedding, "levels size"),
    "layer.lstm": (layers.LSTM, "units return_sequences"),
    "layer.gru": (layers.GRU, "units return_sequences"),
    "prior.normal": (priors.Normal, "scale mean"),
    "prior.laplace": (priors.Laplace, "scale mean"),
    "prior.student_t": (priors.StudentT, "df scale mean"),
    "prior.cauchy": (priors.Cauchy, "scale mean"),
    "prior.horseshoe": (priors.Horseshoe, "scale mean"),
    "prior.ard": (priors.ARD, "prior local"),
    "hyperprior.gamma_precision": (priors.GammaPrecision, "shape rate"),
    "hyperprior.half_cauchy": (priors.HalfCauchy, "scale"),
    "likelihood.gaussian": (likelihoods.Gaussian, "scale"),
    "likelihood.heteroscedastic": (likelihoods.Heteroscedastic, "df"),
    "likelihood.student_t": (likelihoods.StudentT, "df scale"),
    "likelihood.bernoulli": (likelihoods.Bernoulli, ""),
    "likelihood.categorical": (likelihoods.Categorical, ""),
    "likelihood.poisson": (likelihoods.Poisson, ""),
    "likelihood.negative_binomial": (likelihoods.NegativeBinomial, "scale"),
    "likelihood.log_normal": (likelihoods.LogNormal, "scale"),
    "likelihood.weibull": (likelihoods.Weibull, "scale"),
    "likelihood.gamma": (likelihoods.Gamma, "scale"),
    "likelihood.beta": (likelihoods.Beta, "scale"),
    "likelihood.binomial": (likelihoods.Binomial, ""),
    "likelihood.ordinal": (likelihoods.Ordinal, "order"),
    "likelihood.hurdle": (likelihoods.Hurdle, "base"),
    "likelihood.mixture": (likelihoods.Mixture, "components warped"),
    "likelihood.multivariate_gaussian": (likelihoods.MultivariateGaussian, ""),
    "sampler.hmc": (samplers.HMC, f"{_SAMPLER} steps target_accept"),
    "sampler.mams": (samplers.MAMS, f"{_SAMPLER} steps target_accept"),
    "sampler.nuts": (samplers.NUTS, f"{_SAMPLER} target_accept max_tree_depth"),
    "sampler.mclmc": (samplers.MCLMC, f"{_SAMPLER} steps energy_variance"),
    "sampler.sghmc": (minibatch.SGHMC, _LANGEVIN),
    "sampler.sgld": (minibatch.SGLD, _LANGEVIN),
    "method.mle": (methods.MLE, _METHOD),
    "method.map": (methods.MAP, _METHOD),
    "method.vi": (methods.VI, _METHOD),
    "method.ensemble": (methods.Ensemble, f"{_METHOD} members"),
    "method.dropout": (methods.Dropout, f"{_METHOD} rate"),
    "method.laplace": (methods.Laplace, f"{_METHOD} curvature"),
    "method.evidence": (methods.Evidence, f"{_METHOD} curvature"),
    "scaling": (Scaling, "center sd"),
    "warp": (Warp, "latent values bounds atoms first_step reach long_tail"),
    "selection": (Selection, "given used factors counted"),
    "data_summary": (DataSummary, "rows input_sds fingerprint"),
    "diagnosis": (
        Diagnosis,
        "problems monte_carlo_error r_hat ess noise_r_hat divergences depth_limit_hits "
        "frozen_chains draws method exact origin misfits checks",
    ),
    "state": (
        State,
        "sampler length chains cold crossing_time adam phase window filled kept seconds",
    ),
    "run_length": (RunLength, "chains warmup draws thin superchains"),
    "adam_state": (AdamState, "learning_rate_factor moments log_sds"),
    "window": (Trace, "weights scales statistics gradients squared_gradients gains thin"),
    "chains": (
        Chains,
        "seed identity events rows_read weights velocity scales step_size step_limit steps "
        "decoherence_length curvature directions stretch",
    ),
}
_TARGETS = "scaling floors shifts classes class_rates warps"
_FIT = "weights scales stats method exact seconds origin superchains info center linearised"


def _fields(value: Any, names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names.split()}


def to_records(tree: Any, tags: Tags = TAGS) -> Any:
    """An object that has no tag stays as it is, and the container refuses it."""
    by_class = {kind: (tag, names) for tag, (kind, names) in tags.items()}

    def change(value: Any) -> Any:
        for kind in type(value).__mro__:
            if kind in by_class:
                tag, names = by_class[kind]
                return Record(tag, map_tree(_fields(value, names), change))
        return value

    return map_tree(tree, change)


def from_records(tree: Any, tags: Tags = TAGS) -> Any:
    return map_tree(tree, lambda record: tags[record.tag][0](**record.fields))


def read(path: FilePath, build: Callable[[dict[str, Any]], _Result]) -> _Result:
    """Hands ``build`` the file's tree of records, in today's version."""
    return container.read(path, lambda version, tree: build(migrations.migrate(version, tree)))


def write(path: FilePath, tree: Mapping[str, Any]) -> None:
    container.write(path, to_records(tree))


def model_to_tree(lowered: LoweredModel) -> dict[str, Any]:
    if lowered.likelihood.user_code:
        raise TypeError("A Custom likelihood is code, which Saltus's files never hold. Use pickle.")
    return _fields(lowered, "specification columns inputs unit_inputs selection") | {
        **({"places": lowered.shape[:-1]} if len(lowered.shape) > 1 else {}),
        "priors": _fields(lowered.priors, "groups noise"),
        "targets": _fields(lowered.targets, _TARGETS),
    }


def model_from_tree(records: Any, weights: np.ndarray, scales: np.ndarray) -> LoweredModel:
    """For draws, or chains, with these weights and scales."""
    tree = from_records(records)
    model, resolved = tree["specification"], Priors(**tree["priors"])
    targets = TargetCoding(model.likelihood, **tree["targets"])
    places = (arguments.whole("places", each, 1) for each in tree.pop("places", ()))
    shape = (*places, len(tree["inputs"].center))
    program, layout = lower(model, resolved, shape, targets)
    sizes = (*weights.shape[:-1], program.size), (*weights.shape[:-1], program.scale_count)
    if weights.dtype != np.float32 or not weights.size or (weights.shape, scales.shape) != sizes:
        raise ValueError(f"draws of shapes {weights.shape} and {scales.shape} do not fit the model")
    tree |= {"priors": resolved, "targets": targets}
    return LoweredModel(**tree, program=program, layout=layout)


def fit_to_tree(fit: Fit) -> dict[str, Any]:
    """No training row goes into it."""
    model = model_to_tree(fit.lowered)
    return {"model": model, "summary": fit.summary(), "fit": _fields(fit, _FIT)}


def fit_from_tree(tree: Mapping[str, Any], backend: Backend) -> Fit:
    fields = tree["fit"]
    if fields["weights"].ndim != 3:
        raise ValueError("the weights need the axes chain, draw and weight")
    lowered = model_from_tree(tree["model"], fields["weights"], fields["scales"])
    return Fit(lowered, backend, **fields, stored_summary=from_records(tree["summary"]))
