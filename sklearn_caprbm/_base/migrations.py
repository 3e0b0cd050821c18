"""Conversions of each released saved format to the next one."""

import math
import re
from typing import Any

import numpy as np

from .._backend.arrays import make_zeros, namespace, to_host, to_host_float64
from .._preprocessing.asinh import invert_asinh
from .._preprocessing.column_view import pool_summary
from .._preprocessing.outliers import add_margins, get_outlier_margins
from ..families import Bernoulli, Categorical, Family, Summary
from ..families._registry import BUILT_IN_FAMILIES, as_family
from .validation import to_backend

type Saved = dict[str, Any]


def _make_family(saved: Any) -> Family:
    is_built_in = isinstance(saved, list)
    return BUILT_IN_FAMILIES[saved[0]](**saved[1]) if is_built_in else as_family(saved)


def migrate_format_1(saved: Saved) -> None:
    """Turn format 1, with its flat attributes and one family, into format 2."""
    for key in saved.keys() & {"visible", "hidden", "_visible_family", "_hidden_family"}:
        if isinstance(saved[key], dict):
            fields = dict(saved[key])
            saved[key] = [fields.pop("name"), fields]
    if "_weights" not in saved:
        return
    family, moments = saved.pop("_visible_family"), dict(saved.pop("_memory"))
    visible_family = _make_family(family)
    chains, log_noise = moments.pop("chains"), moments.pop("log_noise")
    block = {"offset": saved.pop("offset_"), "scale": saved.pop("scale_"), "learned": {}}
    if visible_family.continuous:
        xp, scale = namespace(log_noise), block["scale"]
        block["scale"] = scale / xp.exp(xp.astype(log_noise, scale.dtype))
        block["learned"] = {"log_noise": log_noise}
    summary = saved.pop("_summary")
    on_host = {
        "family": family,
        "columns": np.arange(saved["n_features_in_"]),
        "summary": summary,
    }
    means, n_rows = (
        to_host(to_backend(moments["input_mean"])),
        float(summary["count"].max()),
    )
    if isinstance(visible_family, Categorical):
        on_host["bins"] = _make_format_2_bins(summary, means)
    count = np.full(len(means), n_rows)
    # "_starts" were the hidden states of training rows, which a model no longer keeps.
    for dropped in ("visible_", "hidden_", "n_iter_", "_starts"):
        del saved[dropped]
    saved["_schema"] = None
    saved["_fitted"] = {
        "arrays": {
            "weights": saved.pop("_weights"),
            "visible_bias": saved.pop("intercept_visible_"),
            "unit_bias": saved.pop("intercept_hidden_"),
            "gate_bias": saved.pop("intercept_gate_"),
            "blocks": [block],
            "moments": moments,
            "chains": chains,
        },
        "blocks": [on_host],
        "skips_missing": False,
        "geometry": None,
        "tally": {
            "total": means * count,
            "count": count,
            "weight": n_rows,
            "n_rows": n_rows,
        },
        "modes": "model",
        "spectra": None,
        "units": saved.pop("_hidden_family"),
        "biased_when_off": "capsule_size" in saved,
        "summary": summary,
        "n_updates": saved["n_updates_"],
        "rested_at": saved.pop("n_updates_"),
        "seed": saved.pop("_seed"),
        "history": saved.pop("history_"),
        "choices": {},
    }


def _make_format_2_bins(summary: Saved, frequencies: np.ndarray) -> list[Saved]:
    """Return a category for every code from 0 to each column's maximum."""
    widths = summary["maximum"].clip(0).astype(np.int64) + 1
    parts = np.split(frequencies * summary["count"].repeat(widths), np.cumsum(widths)[:-1])
    return [
        dict.fromkeys(("low", "high", "mean"), np.arange(len(counts), dtype=float))
        | {"mass": counts.clip(0.5), "bin": np.arange(len(counts)), "step": 1.0}
        for counts in parts
    ]


def migrate_format_2(saved: Saved) -> None:
    """Turn format 2 into format 3."""
    if "visible" in saved:
        saved["min_frequency"] = 1  # such a model stored every category
    elif "estimator" in saved and "max_updates" not in saved:
        saved |= {"missing_values": np.nan, "add_indicator": False}
    if "_has_holes" in saved:
        saved["_incomplete_columns"] = saved.pop("_has_holes")
    classes = saved.get("classes_")
    if isinstance(classes, list) and all(
        to_host(to_backend(c)).tolist() == [0, 1] for c in classes
    ):
        saved["classes_"] = namespace(classes[0]).stack(classes)
    if "_fitted" in saved:
        saved["_model_state"] = _migrate_format_2_state(saved.pop("_fitted"))
        saved["_n_sampling_calls"] = saved.pop("_n_draws")
        library, columns = saved["_schema"] or ("numpy", [])
        names = saved.get("feature_names_in_")
        names = names if library == "numpy" else [column["name"] for column in columns]
        saved["_column_names"] = None if names is None else [*map(str, names)]
        if columns:
            saved["_schema"] = [library, [*map(_migrate_format_2_column, columns)]]


def _migrate_format_2_state(state: Saved) -> Saved:
    """Keep the parameters and the encoder. Drop stored rows and what adjusted samples."""
    arrays, choices = dict(state["arrays"]), dict(state["choices"])
    blocks, block_arrays = state["blocks"], arrays.pop("blocks")
    noise_parts, chains = [], arrays.pop("chains")
    for block, own_arrays in zip(blocks, block_arrays, strict=True):
        n_inputs = sum(int(b["bin"].max()) + 1 for b in block.get("bins", ()))
        zeros = make_zeros(
            (n_inputs or len(block["columns"]),),
            to_backend(arrays["moments"]["input_mean"]),
        )
        noise_parts.append(to_backend(own_arrays["learned"].get("log_noise", zeros)))
    has_noise = any(own_arrays["learned"] for own_arrays in block_arrays)
    arrays |= {
        "log_noise": namespace(noise_parts[0]).concat(noise_parts) if has_noise else None,
        "encoders": [{"offset": a["offset"], "scale": a["scale"]} for a in block_arrays],
        "chain_states": chains,
    }
    choices.pop("steadiness", None)
    return {
        key: state[key]
        for key in ("biased_when_off", "spectra", "n_updates", "seed", "history")
    } | {
        "arrays": arrays,
        "encoders": [
            _migrate_format_2_block(block, to_host_float64(to_backend(a["scale"])), state)
            for block, a in zip(blocks, block_arrays, strict=True)
        ],
        "ignores_missing": bool(state["skips_missing"]),
        "is_frozen": any(not b.get("shrinkage", {}).get("follows", True) for b in blocks),
        "convolution": state["geometry"],
        "unit_family": state["units"],
        "statistics": state["tally"],
        "calibration": {"chains": "done", "unsettled": "pending"}.get(
            state["modes"], "none"
        ),
        "n_encoder_rows": state["tally"]["n_rows"],
        "n_updates_at_fit_end": state["rested_at"],
        "resolved_params": choices,
    }


def _migrate_format_2_block(block: Saved, scale: np.ndarray, state: Saved) -> Saved:
    family, asinh_scale = _make_family(block["family"]), block.get("knees")
    summary = Summary(**state["summary"]).select(block["columns"])
    if isinstance(family, Bernoulli) or state["skips_missing"]:
        summary = pool_summary(summary, 1)
    low, high = invert_asinh(np.array([summary.minimum, summary.maximum]), asinh_scale)
    encoder = {
        "kind": "affine",
        "requested_family": block["family"],
        "columns": block["columns"],
        "summary": block["summary"],
        "outlier_bounds": add_margins(low, high, get_outlier_margins(family)),
    }
    if isinstance(family, Categorical):
        names = {"mass": "counts", "bin": "bins", "step": "resolution"}
        histograms = [
            {names.get(k, k): v for k, v in bins.items()} for bins in block["bins"]
        ]
        return encoder | {"kind": family.name, "histograms": histograms}
    if not family.continuous:
        return encoder
    linear_map: list[Any] = ["identity", {}]
    if "filter" in block:
        linear_map = [
            "spectral_whitening",
            dict(zip(("axes", "gains"), block["filter"], strict=True)),
        ]
    elif (shrinkage := block.get("shrinkage")) and len(shrinkage["weights"]):
        weights, loadings = shrinkage["weights"] * scale, shrinkage["loadings"] / scale
        linear_map = ["factor_whitening", {"weights": weights, "loadings": loadings}]
    return encoder | {
        "kind": "continuous",
        "linear_map": linear_map,
        "asinh_scale": asinh_scale,
        "resolution": block.get("step"),
    }


def _migrate_format_2_column(column: Saved) -> Saved:
    kind = {"flag": "boolean", "moment": "datetime"}.get(column["kind"], column["kind"])
    dtype, labels, zone = column["dtype"], column["labels"], None
    match dtype:
        case ["category", is_ordered]:
            dtype = ["category", is_ordered, None]
        case ["Datetime", _, str(name)]:
            zone = name
        case str() if match := re.match(
            r"\w+\[\w+, (?:tz=|UTC(?=[-+]))?([-+:/\w]+)\]", dtype
        ):
            zone = match[1]
    lists_categories = dtype[0] in ("category", "Enum")
    # The dtype has no readable time zone if it is "object" or names a dateutil zone.
    is_zone_known = zone or not (dtype == "object" or "," in dtype)
    return {
        "name": column["name"],
        "kind": kind,
        "dtype": dtype,
        "labels": labels,
        "counts": [math.inf] * len(labels),
        "pooled_count": 0,
        "is_categorical": lists_categories,
        "categories": labels if lists_categories else [],
        "is_zone_aware": bool(zone)
        if is_zone_known and not column.get("is_empty")
        else None,
        "zone": zone,
        "is_empty": column.get("is_empty", False),
    }
