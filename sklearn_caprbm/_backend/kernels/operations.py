"""The Numba implementation of `Operations`."""

import numpy as np

from ..arrays import Array
from ..operations import Operations
from ..random import Random
from . import columns, layers, products, scores, updates
from .launch import ThreadCounter, as_row_contiguous, get_threadpool_controller
from .sampling import GAUSSIAN

_MIN_SIZE_TO_SPLIT_INNER = 2**18  # Entries of the right operand.
_MULTIPLICATIONS_PER_ENTRY = 64  # Equal in time to one entry of an elementwise pass.


class CompiledOperations(Operations):
    """Operations on NumPy arrays of one float dtype. Use one instance per workload.

    If `is_training` is true, each thread accesses the same rows of the weights in all
    three products of an update, since modified cache lines move slowly between cores.
    """

    min_size_for_binary_deltas = 1

    def __init__(self, is_training: bool = False) -> None:
        self.count_threads, self._is_training = ThreadCounter(), is_training

    def _run_matmul(
        self,
        out: Array,
        left: Array,
        right: Array,
        offset: Array,
        accumulate: bool,
        split_inner: bool,
    ) -> None:
        right = right if right.itemsize in right.strides else as_row_contiguous(right)
        n_threads = self.count_threads(
            (len(out) + 16) * right.size // _MULTIPLICATIONS_PER_ENTRY
        )
        partial_sums = np.empty_like(out) if split_inner else out[:0]
        offset = partial_sums[:0, 0] if offset is None else as_row_contiguous(offset)
        products.matmul(out.dtype)(
            out, partial_sums, left, right, offset, accumulate, n_threads
        )

    def matmul(self, left: Array, right: Array, offset: Array = None) -> Array:
        if type(left) is not np.ndarray or left.dtype != right.dtype:
            return super().matmul(left, right, offset)
        out = np.empty((len(left), right.shape[1]), right.dtype)
        if right.shape[1] <= products.MAX_UNTILED_COLUMNS:
            left, right = as_row_contiguous(left), as_row_contiguous(right.T).T
        split_inner = (
            self._is_training
            and right.size >= max(_MIN_SIZE_TO_SPLIT_INNER, 3 * out.size)
            and right.strides[1] == right.itemsize
        )
        self._run_matmul(out, left, right, offset, False, split_inner)
        return out

    matmul_rowwise = matmul

    def add_outer(self, weights: Array, left: Array, right: Array) -> None:
        self._run_matmul(weights, left.T, right, None, True, False)

    def eigh(self, symmetric: Array) -> tuple[Array, Array]:
        if self.count_threads(symmetric.size * len(symmetric)) == 1:
            return super().eigh(symmetric)
        # Idle BLAS threads busy-wait, and would compete with Numba's threads.
        with get_threadpool_controller().limit(limits=1, user_api="blas"):
            return super().eigh(symmetric)

    def fill_normal(self, out: Array, rng: Random) -> None:
        out[...] = 0
        layers.apply_elementwise(out.dtype)(
            out,
            out,
            GAUSSIAN,
            1,
            layers.SAMPLES_FROM_MEANS,
            rng.key(),
            self.count_threads(out.size),
        )

    def scan_columns(self, block: Array) -> tuple[Array, ...]:
        if block.dtype not in (np.float32, np.float64):
            block = block.astype(np.float32 if block.itemsize <= 2 else np.float64)
        return tuple(columns.scan_columns(block.dtype)(as_row_contiguous(block)))

    def logsumexp(self, log_values: Array) -> Array:
        out = np.empty(len(log_values), log_values.dtype)
        scores.logsumexp(out.dtype)(out, as_row_contiguous(log_values))
        return out

    def compute_binary_deltas(
        self,
        gate_logits: Array,
        unit_logits: Array,
        perturbations: Array,
        max_logit_change: float,
    ) -> Array:
        (n_rows, n_units, n_gates), dtype = unit_logits.shape, unit_logits.dtype
        probabilities = np.empty((2, n_rows, n_units + 1, n_gates), dtype)
        scores.compute_probabilities(dtype)(
            *probabilities, as_row_contiguous(gate_logits), as_row_contiguous(unit_logits)
        )
        out = np.empty((n_rows, len(perturbations)), dtype)
        n_partitions = self.count_threads((n_rows + 16) * perturbations.size // 16)
        scores.compute_binary_deltas(dtype)(
            out,
            *probabilities,
            as_row_contiguous(perturbations),
            max_logit_change,
            n_partitions,
        )
        return out

    def update_moving_average(
        self, average: Array, values: Array, decay: float, weight: float, use_squares: bool
    ) -> None:
        updates.update_moving_average(average.dtype)(
            average, as_row_contiguous(values), decay, weight, use_squares
        )

    def add_sparsity_gradient(
        self,
        gates: Array,
        activity: Array,
        target: float,
        cost: Array,
        floor: float,
        constant: float,
    ) -> None:
        updates.add_sparsity_gradient(gates.dtype)(
            gates, activity, target, float(cost), floor, constant
        )

    def factor_gradient(
        self,
        x: Array,
        states: Array,
        row_weights: Array,
        input_mean: Array,
        input_scales: Array,
        step_sizes: Array,
    ) -> tuple[Array, Array, Array]:
        n_rows, dtype = len(x) + 1, x.dtype
        out = (
            np.empty((n_rows, len(input_mean)), dtype),
            np.empty((n_rows, len(step_sizes)), dtype),
            np.empty(len(input_mean), dtype),
        )
        updates.factor_gradient(dtype)(
            *out,
            as_row_contiguous(x),
            states,
            row_weights,
            input_mean,
            input_scales,
            step_sizes,
            self.count_threads(x.size + states.size),
        )
        return out

    def recenter_biases(
        self,
        visible_bias: Array,
        hidden_bias: Array,
        left: Array,
        right: Array,
        input_mean: Array,
        hidden_mean: Array,
    ) -> None:
        n_partitions = self.count_threads(left.size + right.size)
        updates.recenter_biases(left.dtype)(
            visible_bias, hidden_bias, left, right, input_mean, hidden_mean, n_partitions
        )

    def shrink_weights(
        self,
        weights: Array,
        target_weights: Array,
        l2_fractions: Array,
        l1_thresholds: Array,
        input_scales: Array,
        x: Array,
        state: Array,
    ) -> tuple[Array, Array]:
        decrements = np.zeros_like(state), np.empty_like(x)
        target_weights = (
            weights[:0] if target_weights is None else as_row_contiguous(target_weights)
        )
        l1_thresholds = l2_fractions[:0] if l1_thresholds is None else l1_thresholds
        updates.shrink_weights(weights.dtype)(
            weights,
            *decrements,
            target_weights,
            l2_fractions,
            l1_thresholds,
            input_scales,
            x,
            state,
        )
        return decrements
