"""The fitted attributes: views of the `ModelState`, most of which users may also assign."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._backend.arrays import Array, asarray_like, make_zeros, namespace, to_host_float64
from .._preprocessing.encoders import ColumnEncoder, ContinuousEncoder
from .._preprocessing.factor_whitening import FactorWhitening
from .._preprocessing.schema import Schema
from .._training.model_state import ModelState
from .validation import from_backend, to_backend

type Getter = Callable[[ModelState], Array]
type Setter = Callable[[ModelState, Array], ModelState]


def _make_property(get: Getter, assign: Setter | None, doc: str) -> Any:
    def get_value(estimator: Any) -> Array:
        state = estimator._model_state
        return from_backend(
            asarray_like(get(state), state.visible_bias), estimator._reference
        )

    def set_value(estimator: Any, value: Any) -> None:
        assert assign is not None
        # The stored chains no longer give the modes their weights.
        state = replace(estimator._model_state, calibration="none")
        estimator._model_state = assign(
            state, asarray_like(to_backend(value), state.visible_bias)
        )

    return property(get_value, set_value if assign else None, doc=doc)


def _make_parameter_property(get_view: Getter, doc: str) -> Any:
    """Return a property that assigns to a copy, since others may hold the same state."""

    def assign(state: ModelState, value: Array) -> ModelState:
        intercepts = state.intercepts
        state = replace(
            state,
            visible_bias=state.visible_bias + 0,
            weights=state.weights.astype(value.dtype, copy=True),
            intercepts=replace(
                intercepts, units=intercepts.units + 0, gates=intercepts.gates + 0
            ),
        )
        get_view(state)[...] = value
        if value.any() and not get_view(state).any():
            raise ValueError("This model has no such weights; they must stay zero.")
        return state

    return _make_property(get_view, assign, doc)


def _get_unit_filters(state: ModelState) -> Array:
    n_gates, capsule_size = state.intercepts.units.shape
    return state.weights.get_filters(n_gates)[:, :capsule_size]


def _get_gate_filters(state: ModelState) -> Array:
    n_gates, capsule_size = state.intercepts.units.shape
    filters = state.weights.get_filters(n_gates)
    if filters.shape[1] > capsule_size:
        return filters[:, capsule_size]
    return make_zeros((n_gates, filters.shape[2]), filters)


def _make_encoder_property(name: str, doc: str) -> Any:
    """Return the property for the ``offset`` or the ``scale`` of all columns."""

    def get(state: ModelState) -> Array:
        return state.encoder.map_to_columns(lambda block: getattr(block, name))

    def assign(state: ModelState, value: Array) -> ModelState:
        encoder = state.base_encoder

        def assign_block(block: ColumnEncoder, log_noise: Array) -> ColumnEncoder:
            values = encoder.select_columns(block, value)
            if name == "scale" and isinstance(block, ContinuousEncoder):
                noise = namespace(values).exp(asarray_like(log_noise, values))
                return block.rescale(values / noise / block.scale)
            return replace(block, **{name: values})

        blocks = encoder.map_blocks(assign_block, state.log_noise)
        return replace(state, base_encoder=replace(encoder, blocks=blocks, is_frozen=True))

    return _make_property(get, assign, doc)


def _get_factors(state: ModelState) -> np.ndarray:
    """Return the weights and the loadings of all shrunk factors, in the user's units."""
    parts = [np.zeros((2, 0, state.encoder.n_columns))]
    for block in state.encoder.blocks:
        if isinstance(linear_map := getattr(block, "linear_map", None), FactorWhitening):
            scale = to_host_float64(block.scale)
            parts.append(np.zeros((2, len(linear_map.weights), state.encoder.n_columns)))
            parts[-1][..., block.columns] = (
                linear_map.weights / scale,
                linear_map.loadings * scale,
            )
    return np.concatenate(parts, axis=1)


def get_input_values(state: ModelState, schema: Schema | None) -> np.ndarray:
    """Return the category or bin mean that each input stands for, or None."""
    numbers = state.encoder.map_to_inputs(lambda block: block.input_values)
    values, is_known = np.full(len(numbers), None, object), ~np.isnan(numbers)
    values[is_known], input_columns = numbers[is_known], state.encoder.input_columns
    for j, column in enumerate(schema.columns if schema else ()):
        if column.kind not in ("real", "integer"):
            inputs = is_known & (input_columns == j)
            values[inputs] = column.decode(numbers[inputs])
    return values


def make_resolved_property(name: str) -> Any:
    """Return the property for the value that the parameter `name` had in training."""
    doc = f"The {name} that training used."
    return property(
        lambda estimator: estimator._model_state.resolved_params.get(name), doc=doc
    )


components = _make_parameter_property(_get_unit_filters, "The units' weights.")
gate_components = _make_parameter_property(_get_gate_filters, "The gates' weights.")
intercept_visible = _make_parameter_property(
    lambda s: s.visible_bias, "The visible biases."
)
intercept_hidden = _make_parameter_property(
    lambda s: s.intercepts.units, "The units' biases."
)
intercept_gate = _make_parameter_property(
    lambda s: s.intercepts.gates, "The gates' biases."
)
offset = _make_encoder_property("offset", "What the model subtracts from each feature.")
scale = _make_encoder_property("scale", "What it then divides each feature by.")
knees = _make_property(
    lambda s: s.encoder.asinh_scales, None, "The scale of each feature's asinh transform."
)
factor_weights = _make_property(
    lambda s: _get_factors(s)[0], None, "The weights that measure each shrunk factor."
)
factor_loadings = _make_property(
    lambda s: _get_factors(s)[1], None, "What each of those measures subtracts from a row."
)
