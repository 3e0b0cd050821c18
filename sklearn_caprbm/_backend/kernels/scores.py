"""Kernels for scoring. `Operations` documents the results."""

import numpy as np
from numba import prange

from ..arrays import Array
from .launch import get_partition_bounds, jit_inline, jit_internal, kernel
from .vector_math import compute_logistic_terms, exp, log
from .vectors import (
    LANES,
    broadcast_like,
    cast_to_float,
    get_lane_indices,
    load,
    load_like,
    load_unmasked,
    make_zero_vector,
    maximum,
    reduce_sum,
    store,
    transpose_tile,
)

_UNROLL_REGISTERS = 4  # Independent products, for instruction-level parallelism.
_MAX_LOG_PRODUCT = 80  # In nats, so that a product fits in float32.


@kernel("out1 in2")
def logsumexp(out: Array, log_values: Array) -> None:
    buffer, width = np.empty(LANES, out.dtype), log_values.shape[1]
    lane_indices = cast_to_float(get_lane_indices(), out)
    for r in range(len(out)):
        lane_maxima = broadcast_like(out, log_values[r, 0])
        for j in range(0, width - LANES + 1, LANES):
            lane_maxima = maximum(load(log_values, (r, j)), lane_maxima)
        store(buffer, (0,), lane_maxima)
        row_maximum = buffer.max()
        for j in range(width - width % LANES, width):
            row_maximum = max(row_maximum, log_values[r, j])
        sums = broadcast_like(out, 0)
        for j in range(0, width, LANES):
            is_in_bounds = lane_indices < width - j
            sums += (
                exp((load(log_values, (r, j)) - row_maximum) * is_in_bounds) * is_in_bounds
            )
        out[r] = row_maximum + np.log(reduce_sum(sums))


@jit_inline
def _store_probabilities(
    p_on: Array, p_off: Array, index: tuple[int, int, int], logit: Array
) -> None:
    store(p_on, index, compute_logistic_terms(logit)[0])
    store(p_off, index, compute_logistic_terms(0 - logit)[0])


@kernel("out3 out3 in2 in3")
def compute_probabilities(
    p_on: Array, p_off: Array, gate_logits: Array, unit_logits: Array
) -> None:
    """Write the probabilities of being on and off, with the gates after the units."""
    n_rows, n_units, n_gates = unit_logits.shape
    for r in range(n_rows):
        for k in range(0, n_gates, LANES):
            for j in range(n_units):
                _store_probabilities(p_on, p_off, (r, j, k), load(unit_logits, (r, j, k)))
            _store_probabilities(p_on, p_off, (r, n_units, k), load(gate_logits, (r, k)))


@jit_internal
def _compute_binary_deltas(
    out: Array, p_on: Array, p_off: Array, perturbations: Array, max_logit_change: float
) -> None:
    n_rows, n_gates, n_units = len(p_on), p_on.shape[2], p_on.shape[1] - 1
    ones = make_zero_vector(out, _UNROLL_REGISTERS) + 1
    width = _UNROLL_REGISTERS * LANES * 4 // out.itemsize
    factors = np.zeros(((n_units + 1) * n_gates + LANES, width), out.dtype)
    products, sums = np.empty(width, out.dtype), np.empty(width, out.dtype)
    max_factors_per_log = max(int(_MAX_LOG_PRODUCT / (max_logit_change + 1e-3)), 1)
    for start in range(0, len(perturbations), width):
        for i in range(0, width, LANES):
            for j in range(0, (n_units + 1) * n_gates, LANES):
                transpose_tile(perturbations, (start + i, j), factors, (j, i))
                for row in range(j, j + LANES):
                    store(factors, (row, i), exp(load(factors, (row, i))))
        for r in range(n_rows):
            store(sums, (0,), ones - 1)
            for gate_start in range(0, n_gates, max_factors_per_log):
                product = ones
                for k in range(gate_start, min(gate_start + max_factors_per_log, n_gates)):
                    ratio = (
                        load_unmasked(factors, (n_units * n_gates + k, 0), ones)
                        * p_on[r, n_units, k]
                    )
                    for j in range(n_units):
                        ratio *= (
                            load_unmasked(factors, (j * n_gates + k, 0), ones)
                            * p_on[r, j, k]
                            + p_off[r, j, k]
                        )
                    product *= ratio + p_off[r, n_units, k]
                store(products, (0,), product)
                for i in range(0, width, LANES):
                    store(sums, (i,), load(sums, (i,)) + log(load(products, (i,))))
            store(out, (r, start), load_like(sums, (0,), ones))


@kernel("out2 in3 in3 in2 float64 int64", parallel=True)
def compute_binary_deltas(
    out: Array,
    p_on: Array,
    p_off: Array,
    perturbations: Array,
    max_logit_change: float,
    n_partitions: int,
) -> None:
    if n_partitions == 1:
        _compute_binary_deltas(out, p_on, p_off, perturbations, max_logit_change)
        return
    for partition in prange(n_partitions):
        start, stop = get_partition_bounds(len(perturbations), partition, n_partitions, 64)
        _compute_binary_deltas(
            out[:, start:stop], p_on, p_off, perturbations[start:stop], max_logit_change
        )
