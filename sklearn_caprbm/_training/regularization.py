"""The penalties: sparsity, the prior mean of the weights, and the tuning of `alpha`."""

import math

import numpy as np

from .._backend.arrays import Array, asarray_like, einsum, namespace, to_host
from .._backend.operations import Operations
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._preprocessing.encoders import ColumnEncoder, OrdinalEncoder
from .config import TrainingConfig
from .optimizer import Optimizer
from .preconditioner import compute_bin_scores
from .state import TrainingState


def _compute_correlation_gradient(gates: Array, ops: Operations) -> Array:
    """Return the logits' gradient of the gates' correlations to the fourth power.

    That power spares gates that merely overlap, and separates those that are copies.
    """
    scores = gates - gates.mean(0)
    std = ((scores**2).mean(0) + 0.01) ** 0.5
    scores /= std
    correlations = ops.matmul(scores.T, scores) / len(gates)
    gradient = ops.matmul(scores, correlations * correlations * correlations)
    gradient -= scores * (scores**2).mean(0) ** 3  # the diagonal
    return gradient / std * gates * (1 - gates)


def add_sparsity_gradient(
    gates: Array, state: TrainingState, config: TrainingConfig, weight: Array
) -> None:
    """Add `weight` times the penalties' gradient for each logit to the data's `gates`.

    The cross-entropy between the target and the mean activity acts on undecided rows alone,
    which leaves the density nearly unchanged. A constant term frees saturated gates.
    """
    if (target := config.sparsity_target) is None:
        return
    ops, cost = state.model.ops, weight * config.sparsity_cost
    gates = gates.reshape(-1, state.model.hidden.n_gates)
    activity = state.moments.hidden_mean[-gates.shape[1] :]
    correlation = (
        _compute_correlation_gradient(gates, ops) if config.decorrelation else None
    )
    ops.add_sparsity_gradient(gates, activity, target, cost, floor=0.01, constant=0.1)
    if correlation is not None:
        gates -= cost * config.decorrelation * correlation


def make_prior_mean(state: TrainingState, slope: float) -> Array:
    """Return weights that give each gate a slope on one ordinal column, or None for zeros.

    A density needs no weights for a column that is independent of the others, so the
    features would lose it. The slopes of one column's gates have the L2 norm `slope`.
    """

    def get_scores(block: ColumnEncoder) -> np.ndarray:
        if not isinstance(block, OrdinalEncoder):
            return np.zeros(block.widths.sum())
        return np.concatenate([*map(compute_bin_scores, block.histograms)])

    if not slope or not (scores := state.encoder.map_to_inputs(get_scores)).any():
        return None
    model, input_columns = state.model, state.encoder.input_columns
    columns, gates = np.unique(input_columns[scores != 0]), np.arange(model.hidden.n_gates)
    period = min(len(columns), len(gates))
    is_assigned = gates % period == columns.searchsorted(input_columns)[:, None] % period
    slopes = is_assigned * (-1) ** (gates // period) * slope
    slopes = slopes / np.sqrt(is_assigned.sum(axis=1, keepdims=True))
    # A gate's units, and its own weights if it has any, share its slope equally.
    per_gate, n_parts = (
        asarray_like(scores[:, None] * slopes, model.reference),
        model.weights.n_outputs // len(gates),
    )
    return namespace(per_gate).concat([per_gate / n_parts] * n_parts, axis=1)


def _compute_radial_gradients(optimizer: Optimizer, x: Array) -> np.ndarray:
    """Return the inner product of the weights with each row's positive-phase step."""
    state, model = optimizer.state, optimizer.state.model

    def compute_block(rows: slice) -> Array:
        inputs = state.scale_inputs(x[rows])
        states = model.hidden.stack_states(
            *model.infer_exactly(inputs), state.moments.hidden_mean
        )
        inputs = inputs - optimizer.get_input_mean()
        optimizer.preconditioner.apply(inputs, optimizer.input_factors, model.ops)
        preactivations = model.weights.project_to_hidden(inputs)
        return einsum("ij,ij->i", preactivations, states[:, : preactivations.shape[1]])

    return to_host(map_blocks(compute_block, make_row_blocks(len(x), model.row_width, x)))


def tune_penalty(optimizer: Optimizer, training_x: Array, held_out_x: Array) -> None:
    """Move `alpha` toward the value that maximizes the likelihood of held-out rows.

    At convergence, the radial gradient of the training rows balances those of the chains
    and the penalty. That of held-out rows is smaller, by what has been overfitted. Their
    likelihood peaks where the penalty's gradient equals this difference.
    """
    config, matrix = optimizer.config, optimizer.state.model.weights.matrix
    gradients = [_compute_radial_gradients(optimizer, x) for x in (training_x, held_out_x)]
    difference = float(gradients[0].mean() - gradients[1].mean())
    # A difference within three standard errors counts as 0, and a far greater one fully.
    threshold = 3 * math.sqrt(sum(float(g.var()) / len(g) for g in gradients))
    difference = difference - threshold**2 / difference if difference > threshold else 0.0
    l2_term = float(einsum("ij,ij->i", matrix, matrix).sum())
    l1_term = float((abs(matrix).sum(1) * optimizer.input_factors).sum())
    initial_term, tuned_term = (
        (1 - ratio) * l2_term + ratio * l1_term
        for ratio in (config.l1_ratio, config.tuned_l1_ratio)
    )
    if not (math.isfinite(difference) and tuned_term > 0):
        return
    target = config.alpha + max(difference - config.alpha * initial_term, 0) / tuned_term
    target = max(min(target, config.max_alpha), config.alpha)
    optimizer.alpha *= math.sqrt(min(target / optimizer.alpha, 4))
    initial_fraction = config.alpha / optimizer.alpha
    optimizer.l1_ratio = (
        initial_fraction * config.l1_ratio + (1 - initial_fraction) * config.tuned_l1_ratio
    )
