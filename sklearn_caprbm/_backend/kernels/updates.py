"""Kernels for parameter updates. `Operations` documents the results."""

import numpy as np
from numba import prange

from ..arrays import Array
from .launch import get_partition_bounds, jit_inline, jit_internal, kernel
from .vectors import (
    LANES,
    broadcast_like,
    load,
    load_like,
    make_zero_vector,
    maximum,
    minimum,
    reduce_sum,
    store,
)

_UNROLL_REGISTERS = 4  # Independent sums, for instruction-level parallelism.


@jit_inline
def _make_accumulator(array: Array) -> tuple[Array, int]:
    """Return a zero vector of `_UNROLL_REGISTERS` registers, and its number of lanes."""
    return make_zero_vector(
        array, _UNROLL_REGISTERS
    ), _UNROLL_REGISTERS * LANES * 4 // array.itemsize


@kernel("out1 in2 float64 float64 boolean")
def update_moving_average(
    average: Array, values: Array, decay: float, weight: float, use_squares: bool
) -> None:
    zero, width = _make_accumulator(values)
    for j in range(0, len(average), width):
        sums = zero
        for r in range(len(values)):
            entry = load_like(values, (r, j), zero)
            sums += entry * entry if use_squares else entry
        store(
            average,
            (j,),
            load_like(average, (j,), zero) * decay + sums * (weight / len(values)),
        )


@kernel("out2 in1 float64 float64 float64 float64")
def add_sparsity_gradient(
    gates: Array, activity: Array, target: float, cost: float, floor: float, constant: float
) -> None:
    for k in range(0, len(activity), LANES):
        mean_activity = minimum(maximum(load(activity, (k,)), 0), 1)
        scaled_error = (target - mean_activity) * cost
        variance_coefficient = scaled_error / (mean_activity * (1 - mean_activity) + floor)
        for r in range(len(gates)):
            gate = load(gates, (r, k))
            store(
                gates,
                (r, k),
                gate + gate * (1 - gate) * variance_coefficient + scaled_error * constant,
            )


@jit_internal
def _scale_columns(
    out: Array,
    sums: Array,
    rows: Array,
    row_weights: Array,
    column_scales: Array,
    apply_row_weights: bool,
    partition: int,
    n_partitions: int,
) -> None:
    zero, width = _make_accumulator(out)
    start, stop = get_partition_bounds(len(sums), partition, n_partitions, width)
    for j in range(start, stop, width):
        scale, weighted_sum = load_like(column_scales, (j,), zero), zero
        for r in range(len(rows)):
            entry = load_like(rows, (r, j), zero)
            weighted = entry * row_weights[r]
            weighted_sum += weighted
            store(out, (r, j), (weighted if apply_row_weights else entry) * scale)
        store(sums, (j,), weighted_sum)


@jit_internal
def _factor_gradient(
    left: Array,
    right: Array,
    bias_gradient: Array,
    x: Array,
    states: Array,
    row_weights: Array,
    input_mean: Array,
    input_scales: Array,
    step_sizes: Array,
    partition: int,
    n_partitions: int,
) -> None:
    _scale_columns(
        left,
        bias_gradient,
        x,
        row_weights,
        input_scales,
        np.bool_(True),
        partition,
        n_partitions,
    )
    _scale_columns(
        right,
        right[-1],
        states,
        row_weights,
        step_sizes,
        np.bool_(False),
        partition,
        n_partitions,
    )


@kernel("out2 out2 out1 in2 in2 in1 in1 in1 in1 int64", parallel=True)
def factor_gradient(
    left: Array,
    right: Array,
    bias_gradient: Array,
    x: Array,
    states: Array,
    row_weights: Array,
    input_mean: Array,
    input_scales: Array,
    step_sizes: Array,
    n_partitions: int,
) -> None:
    if n_partitions == 1:
        _factor_gradient(
            left,
            right,
            bias_gradient,
            x,
            states,
            row_weights,
            input_mean,
            input_scales,
            step_sizes,
            np.int64(0),
            n_partitions,
        )
    else:
        for partition in prange(n_partitions):
            _factor_gradient(
                left,
                right,
                bias_gradient,
                x,
                states,
                row_weights,
                input_mean,
                input_scales,
                step_sizes,
                np.int64(partition),
                n_partitions,
            )
    for i in range(0, len(input_mean), LANES):
        store(left, (len(x), i), load(input_mean, (i,)) * load(input_scales, (i,)))
    for j in range(0, len(step_sizes), LANES):
        store(right, (len(x), j), 0 - load(right, (len(x), j)) * load(step_sizes, (j,)))


@jit_internal
def _subtract_projection(
    bias: Array, rows: Array, other_rows: Array, center: Array
) -> None:
    """Subtract ``(other_rows @ center) @ rows`` from `bias`.

    The terms are summed before the subtraction, to limit rounding error.
    """
    zero, width = _make_accumulator(bias)
    coefficients = np.empty(len(rows), bias.dtype)
    for r in range(len(rows)):
        sums = zero
        for i in range(0, other_rows.shape[1], width):
            sums += load_like(other_rows, (r, i), zero) * load_like(center, (i,), zero)
        coefficients[r] = reduce_sum(sums)
    for j in range(0, rows.shape[1], width):
        sums = zero
        for r in range(len(rows)):
            sums += load_like(rows, (r, j), zero) * coefficients[r]
        store(bias, (j,), load_like(bias, (j,), zero) - sums)


@kernel("out1 out1 in2 in2 in1 in1 int64", parallel=True)
def recenter_biases(
    visible_bias: Array,
    hidden_bias: Array,
    left: Array,
    right: Array,
    input_mean: Array,
    hidden_mean: Array,
    n_partitions: int,
) -> None:
    if n_partitions == 1:
        _subtract_projection(visible_bias, left, right, hidden_mean)
        _subtract_projection(hidden_bias, right, left, input_mean)
        return
    for partition in prange(2):
        if partition:
            _subtract_projection(hidden_bias, right, left, input_mean)
        else:
            _subtract_projection(visible_bias, left, right, hidden_mean)


@kernel("out2 out1 out1 in2 in1 in1 in1 in1 in1")
def shrink_weights(
    weights: Array,
    hidden_decrement: Array,
    visible_decrement: Array,
    target_weights: Array,
    l2_fractions: Array,
    l1_thresholds: Array,
    input_scales: Array,
    x: Array,
    state: Array,
) -> None:
    for i in range(len(weights)):
        sums = broadcast_like(weights, 0)
        for j in range(0, weights.shape[1], LANES):
            weight = load(weights, (i, j))
            difference = (
                weight - load(target_weights, (i, j)) if len(target_weights) else weight
            )
            decrement = difference * load(l2_fractions, (j,))
            threshold = load(l1_thresholds, (j,)) * input_scales[i]
            decrement += minimum(maximum(difference - decrement, 0 - threshold), threshold)
            store(weights, (i, j), weight - decrement)
            store(hidden_decrement, (j,), load(hidden_decrement, (j,)) + decrement * x[i])
            sums += decrement * load(state, (j,))
        visible_decrement[i] = reduce_sum(sums)
