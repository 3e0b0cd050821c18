"""Kernels that compute a layer's means, samples or log-partitions in one pass.

A family is passed as its `family_code` and `n_trials`, and a `Random` as its `key`.
"""

import numpy as np
from numba import prange

from ..arrays import Array
from .launch import get_partition_bounds, jit_inline, jit_internal, kernel
from .sampling import BINOMIAL, GAUSSIAN, get_flat_indices, sample_family, sample_uniform
from .vector_math import compute_logistic_terms, exp, log
from .vectors import (
    LANES,
    broadcast_like,
    get_lane_indices,
    load,
    maximum,
    store,
    transpose_tile,
)

# Values of `output_kind`. The inputs are natural parameters, except for the last one.
LOGITS = 0
MEANS = 1
LOG_PARTITIONS = 2
SAMPLES = 3
SAMPLES_FROM_MEANS = 4
_FACTORS_PER_LOG = 64


@jit_inline
def _compute_family_terms(
    family_code: int, n_trials: int, natural_parameter: Array
) -> tuple[Array, Array, Array]:
    """Return the mean, and the log-partition as ``linear + n_trials * log(factor)``."""
    if family_code == BINOMIAL:
        mean, linear, factor = compute_logistic_terms(natural_parameter)
        return mean * n_trials, linear * n_trials, factor
    if family_code == GAUSSIAN:
        return (
            natural_parameter,
            natural_parameter * natural_parameter * 0.5,
            broadcast_like(natural_parameter, 1),
        )
    rate = exp(natural_parameter)
    return rate, rate, broadcast_like(natural_parameter, 1)


@jit_inline
def _compute_output(
    output_kind: int, family_code: int, n_trials: int, natural_parameter: Array
) -> Array:
    """Return the output for `output_kind`; for samples, the mean to sample from."""
    if output_kind in (LOGITS, SAMPLES_FROM_MEANS):
        return natural_parameter
    mean, linear, factor = _compute_family_terms(family_code, n_trials, natural_parameter)
    return linear + log(factor) * n_trials if output_kind == LOG_PARTITIONS else mean


@jit_internal
def _pool_units(
    out: Array,
    preactivation: Array,
    bias: Array,
    family_code: int,
    n_trials: int,
    output_kind: int,
    with_units: bool,
) -> None:
    n_units = len(bias) - 1
    for r in range(len(out)):
        for k in range(0, out.shape[1], LANES):
            logit = load(bias, (n_units, k))
            if preactivation.shape[1] > n_units:
                logit += load(preactivation, (r, n_units, k))
            for unit_start in range(0, n_units, _FACTORS_PER_LOG):
                product = broadcast_like(out, 1)
                for j in range(unit_start, min(unit_start + _FACTORS_PER_LOG, n_units)):
                    natural_parameter = load(preactivation, (r, j, k)) + load(bias, (j, k))
                    mean, linear, factor = _compute_family_terms(
                        family_code, n_trials, natural_parameter
                    )
                    logit, product = logit + linear, product * factor
                    if with_units:
                        store(preactivation, (r, j, k), mean)
                logit += log(product) * n_trials
            store(out, (r, k), _compute_output(output_kind, BINOMIAL, 1, logit))


@kernel("out2 out3 in2 int64 int64 int64 boolean int64", parallel=True)
def pool_units(
    out: Array,
    preactivation: Array,
    bias: Array,
    family_code: int,
    n_trials: int,
    output_kind: int,
    with_units: bool,
    n_partitions: int,
) -> None:
    """Write the gates' logits, means or log-partitions to `out`, by `output_kind`.

    If `with_units` is true, also overwrite `preactivation` with the units' means.
    """
    if n_partitions == 1:
        _pool_units(
            out, preactivation, bias, family_code, n_trials, output_kind, with_units
        )
        return
    for partition in prange(n_partitions):
        start, stop = get_partition_bounds(len(out), partition, n_partitions, 1)
        _pool_units(
            out[start:stop],
            preactivation[start:stop],
            bias,
            family_code,
            n_trials,
            output_kind,
            with_units,
        )


@jit_internal
def _stack_states(
    out: Array,
    gates: Array,
    units: Array,
    offset: Array,
    family_code: int,
    n_trials: int,
    key: int,
    row_start: int,
    row_stop: int,
) -> None:
    _, n_units, n_gates = units.shape
    gate_start = n_units * n_gates
    for r in range(row_start, row_stop):
        for k in range(0, n_gates, LANES):
            gate = load(gates, (r, k))
            if key >= 0:
                gate = (
                    sample_uniform(
                        key, get_flat_indices(r, gate_start + k, out.shape[1]), out
                    )
                    < gate
                )
            store(out, (r, gate_start + k), gate)
        for j in range(n_units + 1):
            column_start, bounded_out = j * n_gates, out[:, : (j + 1) * n_gates]
            for k in range(0, n_gates, LANES):
                state = load(out, (r, gate_start + k))
                if j < n_units:
                    unit = load(units, (r, j, k))
                    if key >= 0:
                        indices = get_flat_indices(r, column_start + k, out.shape[1])
                        unit = sample_family(family_code, n_trials, unit, key, indices)
                    state *= unit
                store(
                    bounded_out,
                    (r, column_start + k),
                    state - load(offset, (column_start + k,)),
                )


@kernel("out2 in2 in3 in1 int64 int64 int64 int64", parallel=True)
def stack_states(
    out: Array,
    gates: Array,
    units: Array,
    offset: Array,
    family_code: int,
    n_trials: int,
    key: int,
    n_partitions: int,
) -> None:
    """Write the hidden states minus the row vector `offset`, which may be empty.

    The states are samples, or means if `key` is -1.
    """
    if n_partitions == 1:
        _stack_states(
            out, gates, units, offset, family_code, n_trials, key, np.int64(0), len(out)
        )
        return
    for partition in prange(n_partitions):
        start, stop = get_partition_bounds(len(out), partition, n_partitions, 1)
        _stack_states(out, gates, units, offset, family_code, n_trials, key, start, stop)


@jit_internal
def _apply_elementwise(
    out: Array,
    inputs: Array,
    row_start: int,
    row_stop: int,
    family_code: int,
    n_trials: int,
    output_kind: int,
    key: int,
) -> None:
    for r in range(row_start, row_stop):
        for i in range(0, out.shape[1], LANES):
            value = _compute_output(
                output_kind, family_code, n_trials, load(inputs, (r, i))
            )
            if output_kind >= SAMPLES:
                value = sample_family(
                    family_code, n_trials, value, key, get_flat_indices(r, i, out.shape[1])
                )
            store(out, (r, i), value)


@kernel("out2 in2 int64 int64 int64 int64 int64", parallel=True)
def apply_elementwise(
    out: Array,
    inputs: Array,
    family_code: int,
    n_trials: int,
    output_kind: int,
    key: int,
    n_partitions: int,
) -> None:
    """Write the `output_kind` of each entry of `inputs` to `out`."""
    if n_partitions == 1:
        _apply_elementwise(
            out, inputs, np.int64(0), len(out), family_code, n_trials, output_kind, key
        )
        return
    for partition in prange(n_partitions):
        start, stop = get_partition_bounds(len(out), partition, n_partitions, 1)
        _apply_elementwise(
            out, inputs, start, stop, family_code, n_trials, output_kind, key
        )


@jit_inline
def _apply_softmax(states: Array) -> Array:
    """Convert a feature's logits to probabilities in place; return its log-partition."""
    max_logit, total = load(states, (0, 0)), broadcast_like(states, 0)
    for i in range(1, len(states)):
        max_logit = maximum(load(states, (i, 0)), max_logit)
    for i in range(len(states)):
        exponential = exp(load(states, (i, 0)) - max_logit)
        store(states, (i, 0), exponential)
        total += exponential
    scale = 1 / total
    for i in range(len(states)):
        store(states, (i, 0), load(states, (i, 0)) * scale)
    return max_logit + log(total)


@jit_inline
def _sample_one_hot(states: Array, threshold: Array) -> None:
    """Overwrite probabilities with the one-hot state whose CDF reaches `threshold`."""
    total = cumulative = was_reached = broadcast_like(states, 0)
    for i in range(len(states)):
        total += load(states, (i, 0))
    for i in range(len(states)):
        cumulative += load(states, (i, 0))
        is_reached = 1 - (cumulative < threshold * total)
        store(states, (i, 0), is_reached - was_reached)
        was_reached = is_reached


@kernel("out2 in2 indices int64 int64")
def apply_categorical(
    out: Array, inputs: Array, widths: Array, output_kind: int, key: int
) -> None:
    """Write the `output_kind` of categorical features with `widths` states to `out`.

    Each SIMD lane processes one row.
    """
    padded_width = -(-inputs.shape[1] // LANES) * LANES
    state_major = np.empty((padded_width, LANES), out.dtype)
    row_major = np.empty((LANES, padded_width), out.dtype)
    for row_start in range(0, len(out), LANES):
        for i in range(0, padded_width, LANES):
            transpose_tile(inputs, (row_start, i), state_major, (i, 0))
        start = 0
        for column, width in enumerate(widths):
            states, start = state_major[start : start + width], start + width
            if output_kind != SAMPLES_FROM_MEANS:
                log_partition = _apply_softmax(states)
                if output_kind == LOG_PARTITIONS:
                    store(state_major, (column, 0), log_partition)
            if output_kind >= SAMPLES:
                _sample_one_hot(
                    states,
                    1
                    - sample_uniform(
                        key, (get_lane_indices() + row_start) * len(widths) + column, out
                    ),
                )
        for i in range(0, out.shape[1], LANES):
            transpose_tile(state_major, (i, 0), row_major, (0, i))
        for lane in range(min(LANES, len(out) - row_start)):
            for i in range(0, out.shape[1], LANES):
                store(out, (row_start + lane, i), load(row_major, (lane, i)))
