"""The saved format: arrays, numbers and strings, in dicts and lists."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple
from typing import Any

from .._backend.arrays import Array, to_host
from .._model.hidden import Intercepts
from .._preprocessing.encoders import (
    AffineEncoder,
    CategoricalEncoder,
    ColumnEncoder,
    ContinuousEncoder,
    DiscreteEncoder,
    OrdinalEncoder,
    TableEncoder,
)
from .._preprocessing.factor_whitening import FactorWhitening
from .._preprocessing.histogram import Histogram
from .._preprocessing.linear_map import LinearMap
from .._preprocessing.spectral_whitening import SpectralWhitening
from .._training.model_state import ModelState, StreamState
from .._training.request import ConvolutionShape, make_weights
from .._training.statistics import Moments, SufficientStatistics
from ..families import Summary
from ..families._registry import BUILT_IN_FAMILIES, as_family
from .migrations import migrate_format_1, migrate_format_2
from .saved_schema import load_schema, save_schema
from .validation import from_backend, to_backend

FORMAT_VERSION = 3
_FAMILY_PARAMETERS = ("visible", "hidden")
_ENCODER_CLASSES: dict[str, Any] = {
    cls.kind: cls
    for cls in (AffineEncoder, CategoricalEncoder, ContinuousEncoder, OrdinalEncoder)
}
_LINEAR_MAP_CLASSES = {
    cls.kind: cls for cls in (LinearMap, FactorWhitening, SpectralWhitening)
}
# The fields of `ModelState` that are saved as they are.
_PLAIN_FIELDS = (
    *("calibration", "spectra", "n_updates", "n_updates_at_fit_end"),
    *("seed", "history", "resolved_params"),
)

type Saved = dict[str, Any]


def map_arrays(function: Callable[[Array], Array], value: Any) -> Any:
    """Apply `function` to each array within dicts and lists."""
    if isinstance(value, dict):
        return {key: map_arrays(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_arrays(function, item) for item in value]
    return function(value) if hasattr(value, "__dlpack__") else value


def _save_family(family: Any) -> Any:
    """Return a built-in family as a list, which no valid parameter is; others as given."""
    if isinstance(family, Mapping):
        return {key: _save_family(item) for key, item in family.items()}
    return (
        [family.name, asdict(family)]
        if type(family) in BUILT_IN_FAMILIES.values()
        else family
    )


def _load_family(saved: Any) -> Any:
    match saved:
        case dict():
            return {key: _load_family(item) for key, item in saved.items()}
        case [str(name), dict(fields)]:
            return BUILT_IN_FAMILIES[name](**fields)
    return saved


def _save_encoder(encoder: ColumnEncoder) -> Saved:
    """Return the fields that live on the host, which are all but `offset` and `scale`."""
    saved = {
        "kind": encoder.kind,
        "requested_family": _save_family(encoder.requested_family),
        "columns": encoder.columns,
        "summary": asdict(encoder.summary),
        "outlier_bounds": encoder.outlier_bounds,
    }
    if isinstance(encoder, DiscreteEncoder):
        saved["histograms"] = [*map(asdict, encoder.histograms)]
    if isinstance(encoder, ContinuousEncoder):
        saved["linear_map"] = [encoder.linear_map.kind, asdict(encoder.linear_map)]
        saved |= {"asinh_scale": encoder.asinh_scale, "resolution": encoder.resolution}
    return saved


def _load_encoder(saved: Saved, device_arrays: Saved) -> ColumnEncoder:
    fields = map_arrays(to_host, saved) | device_arrays
    fields["requested_family"] = _load_family(fields["requested_family"])
    fields["summary"], family = (
        Summary(**fields["summary"]),
        as_family(fields["requested_family"]),
    )
    if "histograms" in fields:
        fields["histograms"] = [
            Histogram(**histogram) for histogram in fields["histograms"]
        ]
    else:
        family = family.for_data(fields["summary"], fields["scale"])
    if "linear_map" in fields:
        kind, arrays = fields["linear_map"]
        fields["linear_map"] = _LINEAR_MAP_CLASSES[kind](**arrays)
    return _ENCODER_CLASSES[fields.pop("kind")](family=family, **fields)


def _save_model_state(state: ModelState, reference: Array) -> Saved:
    """Keep the "arrays" on the device of `reference` apart from what lives on the host."""
    encoder, convolution = state.base_encoder, state.convolution
    arrays = {
        "weights": state.weights.matrix,
        "visible_bias": state.visible_bias,
        "unit_bias": state.intercepts.units,
        "gate_bias": state.intercepts.gates,
        "log_noise": state.log_noise,
        "encoders": [{"offset": b.offset, "scale": b.scale} for b in encoder.blocks],
        "moments": vars(state.moments),
        "chain_states": state.chain_states,
    }
    return {name: getattr(state, name) for name in _PLAIN_FIELDS} | {
        "arrays": map_arrays(lambda array: from_backend(array, reference), arrays),
        "encoders": [*map(_save_encoder, encoder.blocks)],
        "ignores_missing": encoder.ignores_missing,
        "is_frozen": encoder.is_frozen,
        "convolution": convolution and [*map(list, astuple(convolution))],
        "unit_family": _save_family(state.unit_family),
        "biased_when_off": state.intercepts.biased_when_off,
        "statistics": asdict(state.statistics),
        "n_encoder_rows": state.stream.n_encoder_rows,
    }


def _load_model_state(saved: Saved) -> ModelState:
    arrays = map_arrays(to_backend, saved["arrays"])
    blocks = [*map(_load_encoder, saved["encoders"], arrays["encoders"], strict=True)]
    encoder = TableEncoder(blocks, saved["ignores_missing"], saved["is_frozen"])
    convolution = saved["convolution"] and ConvolutionShape(
        *map(tuple, saved["convolution"])
    )
    return ModelState(
        base_encoder=encoder,
        log_noise=arrays["log_noise"],
        visible_bias=arrays["visible_bias"],
        weights=make_weights(arrays["weights"], convolution, encoder.n_inputs),
        intercepts=Intercepts(
            arrays["unit_bias"], arrays["gate_bias"], saved["biased_when_off"]
        ),
        unit_family=_load_family(saved["unit_family"]),
        convolution=convolution,
        moments=Moments(**arrays["moments"]),
        statistics=SufficientStatistics(**map_arrays(to_host, saved["statistics"])),
        chain_states=arrays["chain_states"],
        stream=StreamState(saved["n_encoder_rows"]),
        **{name: saved[name] for name in _PLAIN_FIELDS},
    )


def save_attributes(attributes: dict[str, Any]) -> Saved:
    """Return an estimator's attributes in the saved format."""
    saved: Saved = dict(attributes, _format_version=FORMAT_VERSION)
    for key in saved.keys() & _FAMILY_PARAMETERS:
        saved[key] = _save_family(saved[key])
    if "_model_state" in saved:
        saved["_model_state"] = _save_model_state(
            saved["_model_state"], saved.pop("_reference")
        )
        saved["_schema"] = saved["_schema"] and save_schema(saved["_schema"])
    return saved


def load_attributes(saved: Saved) -> dict[str, Any]:
    """Return the attributes of an estimator that was saved in any format so far."""
    attributes = dict(saved)
    version = attributes.pop("_format_version", 2)  # which did not mark an RBMImputer
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version}, but this sklearn_caprbm "
            f"reads formats up to {FORMAT_VERSION}. Upgrade sklearn_caprbm."
        )
    if version == 1:
        migrate_format_1(attributes)
    if version <= 2:
        migrate_format_2(attributes)
    for key in attributes.keys() & _FAMILY_PARAMETERS:
        attributes[key] = _load_family(attributes[key])
    if "_model_state" in attributes:
        attributes["_reference"] = attributes["_model_state"]["arrays"]["gate_bias"]
        attributes["_model_state"] = _load_model_state(attributes["_model_state"])
        attributes["_schema"] = attributes["_schema"] and load_schema(attributes["_schema"])
    return attributes
