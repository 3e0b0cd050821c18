"""Transferring a trained model to an encoder that has been refitted or extended."""

from dataclasses import replace

import numpy as np

from .._backend.arrays import as_index_array, asarray_like
from .._model.visible import VisibleLayer
from .._preprocessing.encoders import TableEncoder
from .initialization import compute_marginal_logits
from .state import InputLimits, TrainingState


def _match_inputs(encoder: TableEncoder, previous: TableEncoder) -> np.ndarray:
    """Return `ColumnEncoder.match_inputs` for all blocks."""
    blocks = zip(encoder.blocks, previous.blocks, previous.input_slices, strict=True)
    return np.hstack(
        [new.match_inputs(old) + np.c_[[s.start, s.start, 0]] for new, old, s in blocks]
    )


def _get_state_indices(encoder: TableEncoder) -> np.ndarray:
    """Return the index of each input among those of its column."""
    return encoder.map_to_inputs(
        lambda block: (
            np.arange(block.widths.sum()) - block.first_inputs.repeat(block.widths)
        )
    )


def remap_parameters(state: TrainingState, encoder: TableEncoder) -> TrainingState:
    """Convert `state` to `encoder`, which has the same families. This modifies `state`.

    Categories keep their weights, and bins interpolate theirs. A bias also follows the
    change in its input's frequency.
    """
    previous = state.encoder
    if encoder is previous:
        return state
    state = replace(state, encoder=encoder, limits=InputLimits.from_encoder(encoder))
    if not encoder.has_one_hot:
        return state
    model, moments, matches = state.model, state.moments, _match_inputs(encoder, previous)
    # A new category follows its column's others. After a refit, the caller counts again.
    indices = matches[0].astype(np.int64)
    is_new = _get_state_indices(encoder) != _get_state_indices(previous)[indices]
    state.statistics = state.statistics.select_inputs(indices, is_new)

    old_weights, old_bias = model.weights, model.visible.bias
    (lower, upper), fractions = (
        as_index_array(matches[:2], old_bias),
        asarray_like(matches[2], old_bias),
    )
    old_means, means = (asarray_like(e.input_means, old_bias) for e in (previous, encoder))
    moments.input_mean, moments.input_variance = means + 0, moments.input_variance[lower]
    moments.top_axis = moments.top_axis[old_weights.get_matrix_rows(lower)]
    state.log_noise = None if state.log_noise is None else state.log_noise[lower]
    model.weights = old_weights.select_inputs(lower)
    if matches[2].any():
        differences = old_weights.select_inputs(upper).matrix - model.weights.matrix
        model.weights.matrix += fractions[:, None] * differences
    residual = old_bias - compute_marginal_logits(previous, old_means)
    residual = residual[lower] + fractions * (residual[upper] - residual[lower])
    model.visible = VisibleLayer(
        encoder.layout, residual + compute_marginal_logits(encoder, means)
    )
    return state
