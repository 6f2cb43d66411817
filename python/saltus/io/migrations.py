"""Brings a file's tree of records up to today's version.

Nothing here may use Saltus's classes or defaults, which change: it spells out what a version meant.
"""

from typing import Any

import numpy as np

from saltus.io.container import Record, map_tree


def _tags(kind: str, names: str, suffix: str = "") -> dict[str, str]:
    return {name.replace("_", "") + suffix: f"{kind}.{name.lower()}" for name in names.split()}


_TAGS_OF_1 = {
    **_tags("prior", "Normal Laplace Student_T Cauchy Horseshoe", "Prior"),
    **_tags("prior", "ARD"),
    **_tags("hyperprior", "Gamma_Precision Half_Cauchy"),
    **_tags("likelihood", "Gaussian Heteroscedastic Student_T Bernoulli Categorical"),
    **_tags("likelihood", "Poisson Negative_Binomial"),
    **_tags("sampler", "HMC MAMS NUTS MCLMC SGHMC SGLD"),
    **_tags("method", "MLE MAP VI Ensemble Dropout Laplace Evidence"),
    **_tags("network", "MLP"),
    "Length": "run_length",
    "Trace": "window",
}
_FIELDS_OF_1 = {
    "spread": "sd",
    "coherence": "decoherence_length",
    "power": "squared_gradients",
    "pivot": "location",
    "knee": "asinh_scale",
    "inverse_spread": "inverse_sd",
}
_LACKED_IN_1: dict[str, dict[str, Any]] = {
    "Column": dict.fromkeys(("missing", "verbatim", "kept_apart"), ())
    | {"decimal": None, "declared": False, "zone": None, "legacy": True},
    "Diagnosis": {"misfits": (), "checks": ()},
    "Encoder": {
        "sentinel_columns": np.empty(0, np.int64),
        "sentinel_values": np.empty(0),
    },
}


def _record_from_1(record: Record) -> Record:
    fields = {_FIELDS_OF_1.get(name, name): value for name, value in record.fields.items()}
    fields |= _LACKED_IN_1.get(record.tag, {})
    if record.tag == "Assessment" and (counts := fields["confusion"]) is not None:
        fields["confusion"] = np.c_[np.argwhere(counts), counts[counts > 0]]
    return Record(_TAGS_OF_1.get(record.tag, record.tag.lower()), fields)


def _resolved_in_1(prior: Record | None, fan_in: int, is_bias: bool) -> Record:
    prior = prior or Record("prior.normal", {"scale": None})
    if prior.tag == "prior.ard":
        inner = _resolved_in_1(prior.fields["prior"], fan_in, is_bias)
        return inner if is_bias else Record(prior.tag, prior.fields | {"prior": inner})
    default = Record("hyperprior.gamma_precision", {"shape": 1.0, "rate": 1 / fan_in})
    if prior.tag == "prior.horseshoe":
        default = Record("hyperprior.half_cauchy", {"scale": fan_in**-0.5})
    return Record(prior.tag, prior.fields | {"scale": prior.fields["scale"] or default})


def _model_from_1(tree: dict[str, Any]) -> dict[str, Any]:
    model, outputs, targets = (tree[name].fields for name in ("model", "outputs", "targets"))
    network, given, groups = model["network"].fields, model["prior"], {}
    for layer, width in enumerate([len(tree["inputs"].fields["center"]), *network["hidden"]]):
        for name, fan_in in [(f"w{layer}", width), (f"b{layer}", 1)][: 1 + network["bias"]]:
            prior = given.get(name) if isinstance(given, dict) else given
            groups[name] = _resolved_in_1(prior, fan_in, is_bias=name[0] == "b")
    return {
        "specification": tree["model"],
        "priors": {"groups": groups, "noise": outputs["scales"]},
        "columns": tree["columns"],
        "inputs": tree["inputs"],
        "selection": None,
        "unit_inputs": model["standardize"] is True or tree["encoder"] is not None,
        "targets": {name: targets[name] for name in ("scaling", "classes", "class_rates")}
        | {name: outputs[name] for name in ("floors", "shifts")}
        | {"warps": ()},
    }


def _state_from_1(checkpoint: Record) -> Record:
    """Version 1 numbered the stages of warm-up, so a run that is still in one starts it again."""
    old = checkpoint.fields
    state, fields = (
        old["state"].fields,
        {k: v for k, v in old.items() if k not in ("state", "stage")},
    )
    adam = {"learning_rate_factor": state["caution"], "moments": None, "log_sds": None}
    fields |= {
        "chains": state["chains"],
        "crossing_time": state["length"],
        "window": None,
        "filled": 0,
    }
    fields |= {"adam": Record("adam_state", adam), "phase": "sampling" if old["kept"] else None}
    return Record("state", fields)


def _from_1(old: dict[str, Any]) -> dict[str, Any]:
    old = map_tree(old, _record_from_1)
    summary, checkpoint = (
        old.pop("digest").fields,
        old.pop("checkpoint", old.pop("continuation", None)),
    )
    tree = {
        "model": _model_from_1(old),
        "diagnosis": summary.pop("diagnosis"),
        "summary": Record("data_summary", summary),
        "state": checkpoint and _state_from_1(checkpoint),
        "checksums": None,
    }
    tree |= {name: old.pop(name) for name in ("encoder", "estimator", "backend") if name in old}
    if "estimator" in tree and tree["estimator"]["task"] == "classification":
        tree["estimator"]["findings"]["label_noise_"] = 0.0
    of_model = "model", "outputs", "columns", "inputs", "targets"
    return tree | {"fit": {name: value for name, value in old.items() if name not in of_model}}


def migrate(version: int, tree: dict[str, Any]) -> dict[str, Any]:
    for step in (_from_1,)[version - 1 :]:
        tree = step(tree)
    return tree
