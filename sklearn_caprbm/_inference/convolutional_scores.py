"""The terms of a convolutional model's pseudo-likelihood.

A change of one pixel affects only the patches that contain it.
"""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import numpy as np
lazy from scipy.interpolate import CubicSpline

from .._backend.arrays import Array, asarray_like, make_zeros, namespace
from .._backend.logistic import logsumexp
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._model.convolution import ConvolutionalHiddenLayer, ConvolutionalWeights
from .._model.deltas import compute_deltas
from .._model.rbm import GatedRBM

# The effect of shifting a real input is computed at the knots, and interpolated elsewhere.
_KNOTS = -48, -20, -10, -5, -2, 2, 5, 10, 20, 48
_SHIFTS = np.arange(_KNOTS[0], _KNOTS[-1] + 1)


@cache
def _make_spline_matrix() -> np.ndarray:
    """Return the matrix from values at `_KNOTS` to values at `_SHIFTS`, given 0 at 0."""
    knots = np.sort([0, *_KNOTS])
    return CubicSpline(knots, knots[:, None] == _KNOTS, bc_type="natural")(_SHIFTS).T


def _get_layers(model: GatedRBM) -> tuple[ConvolutionalWeights, ConvolutionalHiddenLayer]:
    assert isinstance(model.weights, ConvolutionalWeights)
    assert isinstance(model.hidden, ConvolutionalHiddenLayer)
    return model.weights, model.hidden


def needs_spline(model: GatedRBM) -> bool:
    """Return whether `model` is convolutional and has real inputs."""
    return model.weights.is_convolutional and model.layout.has_continuous


def estimate_scoring_cost(model: GatedRBM) -> int:
    """Return the work of scoring one input, in hidden variables for a binary input."""
    return model.hidden.n_variables * (len(_KNOTS) // 2 if needs_spline(model) else 1)


def compute_shift_deltas(
    model: GatedRBM, preactivations: Array, shifts: Iterable[float]
) -> list[Array]:
    """Return the `compute_deltas` of adding each of `shifts` to each input in turn."""
    weights, hidden = _get_layers(model)
    patches = hidden.split_positions(preactivations)
    deltas = (
        compute_deltas(hidden.patch_layer, patches, s * weights.matrix) for s in shifts
    )
    return [weights.patches.fold_patches(part) for part in deltas]


def compute_gaussian_losses(model: GatedRBM, preactivations: Array, x: Array) -> Array:
    """Return -log p(input | the other inputs) for Gaussian inputs x, nearly exactly.

    An input can shift by many standard deviations, so no parabola fits its effect.
    """
    shifts, spline = asarray_like(_SHIFTS, x), asarray_like(_make_spline_matrix(), x)
    deltas = namespace(x).stack(compute_shift_deltas(model, preactivations, _KNOTS), axis=2)
    deltas, slopes = (
        deltas.reshape(-1, len(_KNOTS)),
        (model.visible.bias - x).reshape(-1, 1),
    )

    def compute_block(entries: slice) -> Array:
        logs = model.ops.matmul_rowwise(deltas[entries], spline)
        return logsumexp(logs + shifts * (slopes[entries] - shifts / 2))

    blocks = make_row_blocks(len(deltas), len(_SHIFTS), x)
    return map_blocks(compute_block, blocks).reshape(x.shape)


def compute_categorical_losses(model: GatedRBM, preactivations: Array, x: Array) -> Array:
    """Return -log p(value | the other values) for one-hot inputs x, exactly."""
    (weights, hidden), (block,) = _get_layers(model), model.layout.blocks
    patches, preactivations = (
        weights.patches.extract_patches(x),
        hidden.split_positions(preactivations),
    )
    deltas, ends = make_zeros(patches.shape, patches), np.cumsum(block.widths)
    for start, stop in pairwise([0, *ends[ends <= weights.patches.n_inputs].tolist()]):
        changes = weights.matrix[start:stop] + 0
        others = preactivations - model.ops.matmul_rowwise(patches[:, start:stop], changes)
        deltas[:, start:stop] = compute_deltas(hidden.patch_layer, others, changes)
    logits = weights.patches.fold_patches(deltas) + model.visible.bias
    observed_logits = block.family.log_partition(namespace(x).where(x > 0.5, logits, -1e30))
    return model.visible.compute_log_partitions(logits) - observed_logits
