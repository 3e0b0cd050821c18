"""The performance-critical operations, implemented for any array namespace."""

from functools import cache

import numpy as np
from scipy import sparse

from .arrays import Array, cast, einsum, make_empty, namespace
from .binary_deltas import compute_binary_deltas
from .logistic import logsumexp
from .random import Random
from .row_blocks import make_row_blocks

# A smaller workload does not amortize the time to load Numba.
_MIN_COMPILED_MULTIPLICATIONS = 2**19


class Operations:
    """Matrix products and parameter updates. `CompiledOperations` is the Numba version."""

    # With fewer rows or perturbations, direct evaluation beats `compute_binary_deltas`.
    min_size_for_binary_deltas = 8

    def matmul(self, left: Array, right: Array, offset: Array = None) -> Array:
        """Return ``left @ right``, plus the row vector `offset` if it is given."""
        if isinstance(left, np.ndarray) and len(left) <= 32 and right.flags.fnc:
            # With few rows, BLAS is faster when the large factor is not transposed.
            out = np.ascontiguousarray((right.T @ left.T).T)
        else:
            out = left @ right
        if offset is not None:
            out += offset
        return out

    def matmul_rowwise(self, left: Array, right: Array) -> Array:
        """Return ``left @ right``, with each row independent of the other rows.

        Dense products use float64, since float32 BLAS rounding depends on the row index.
        """
        if sparse.issparse(left):
            return self.matmul(left, right)
        float64 = namespace(right).float64
        return cast(cast(left, float64) @ cast(right, float64), right.dtype)

    def add_outer(self, weights: Array, left: Array, right: Array) -> None:
        """Add ``left.T @ right`` to `weights`, in place."""
        for block in make_row_blocks(weights.shape[0], weights.shape[1] // 4, weights):
            rows = weights[block]
            rows += left[:, block].T @ right

    def eigh(self, symmetric: Array) -> tuple[Array, Array]:
        """Return the eigenvalues and eigenvectors of a symmetric matrix."""
        return namespace(symmetric).linalg.eigh(symmetric)

    def fill_normal(self, out: Array, rng: Random) -> None:
        """Fill `out` with standard normal samples."""
        out[...] = rng.normal(out)

    def scan_columns(self, block: Array) -> tuple[Array, ...]:
        """Return five float64 statistics for each column of `block`.

        They are the minimum, the maximum, the sum and the sum of squares of the deviations
        from the first row, and the number of nonzeros. The sum is NaN if any entry is.
        """
        xp = namespace(block)
        block = cast(block, xp.float64)
        deviations, n_nonzero = block - block[0], xp.sum(block != 0, axis=0, dtype=xp.int32)
        extrema = xp.min(block, axis=0), xp.max(block, axis=0)
        return (
            *extrema,
            deviations.sum(0),
            einsum("ij,ij->j", deviations, deviations),
            cast(n_nonzero, xp.float64),
        )

    def logsumexp(self, log_values: Array) -> Array:
        """Return ``log(sum(exp(log_values)))`` for each row."""
        return logsumexp(log_values)

    def compute_binary_deltas(
        self,
        gate_logits: Array,
        unit_logits: Array,
        perturbations: Array,
        max_logit_change: float,
    ) -> Array:
        """Return the change in the gates' summed log factors, per row and perturbation.

        The units must be binary. A perturbation w of the pre-activations multiplies a
        gate's factor by the posterior mean of ``exp(w . state)``, so no exponential is
        needed per pair. `max_logit_change` bounds ``|w . state|`` for every gate.
        """
        return cast(
            compute_binary_deltas(
                gate_logits, unit_logits, perturbations, max_logit_change
            ),
            unit_logits.dtype,
        )

    def update_moving_average(
        self, average: Array, values: Array, decay: float, weight: float, use_squares: bool
    ) -> None:
        """Set `average` to ``decay * average + weight * values.mean(axis=0)``.

        With `use_squares`, average ``values**2`` instead.
        """
        average *= decay
        average += (
            einsum("ij,ij->j", values, values) if use_squares else values.sum(0)
        ) * (weight / len(values))

    def add_sparsity_gradient(
        self,
        gates: Array,
        activity: Array,
        target: float,
        cost: Array,
        floor: float,
        constant: float,
    ) -> None:
        """Add to `gates` a gradient that moves their mean `activity` toward `target`.

        It is ``cost * (target - activity)`` times the sum of `constant` and the ratio of
        ``gates * (1 - gates)`` to ``activity * (1 - activity) + floor``.
        """
        activity = activity.clip(0, 1)
        gradient = gates * (1 - gates)
        gradient /= activity * (1 - activity) + floor
        gradient += constant
        gradient *= cost * (target - activity)
        gates += gradient

    def factor_gradient(
        self,
        x: Array,
        states: Array,
        row_weights: Array,
        input_mean: Array,
        input_scales: Array,
        step_sizes: Array,
    ) -> tuple[Array, Array, Array]:
        """Return the weight update as ``left.T @ right``, and the bias gradient.

        The update is ``(row_weights * (x - input_mean) * input_scales).T @ (states *
        step_sizes)``. The mean term is an extra last row of both factors, which preserves
        the zeros of `x`. The bias gradient is ``row_weights @ x``.
        """
        xp = namespace(x)
        left = make_empty((len(x) + 1, x.shape[1]), x)
        xp.multiply(x, row_weights[:, None], out=left[:-1])
        left[-1], bias_gradient = input_mean, left[:-1].sum(0)
        left *= input_scales
        right = make_empty((len(x) + 1, states.shape[1]), x)
        xp.multiply(states, step_sizes, out=right[:-1])
        right[-1] = -einsum("i,ij->j", row_weights, right[:-1])
        return left, right, bias_gradient

    def recenter_biases(
        self,
        visible_bias: Array,
        hidden_bias: Array,
        left: Array,
        right: Array,
        input_mean: Array,
        hidden_mean: Array,
    ) -> None:
        """Subtract from each bias the effect of ``left.T @ right`` at the other mean."""
        visible_bias -= einsum("i,ij->j", einsum("ij,j->i", right, hidden_mean), left)
        hidden_bias -= einsum("i,ij->j", einsum("ij,j->i", left, input_mean), right)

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
        """Take an elastic-net step toward `target_weights`, or toward zero if None.

        Each column of `weights` moves by its entry of `l2_fractions` of the difference.
        The remainder is soft-thresholded by the outer product of `input_scales` and
        `l1_thresholds`, unless that is None. Return ``x @ decrement`` and
        ``decrement @ state``, where `decrement` is what was subtracted from `weights`.
        """
        xp = namespace(x)
        hidden_decrement, visible_decrement = xp.zeros_like(state), xp.zeros_like(x)
        for block in make_row_blocks(len(x), 8 * len(state), x):
            block_weights = weights[block]
            difference = (
                block_weights
                if target_weights is None
                else block_weights - target_weights[block]
            )
            decrement = difference * l2_fractions
            if l1_thresholds is not None:
                threshold = l1_thresholds * input_scales[block, None]
                decrement += xp.minimum(
                    xp.maximum(difference - decrement, -threshold), threshold
                )
            block_weights -= decrement
            hidden_decrement += einsum("i,ij->j", x[block], decrement)
            visible_decrement[block] = einsum("ij,j->i", decrement, state)
        return hidden_decrement, visible_decrement


ARRAY_OPERATIONS = Operations()


@cache
def _has_numba() -> bool:
    try:
        import numba
    except ImportError:  # Numba is missing, or incompatible with this NumPy version.
        return False
    return not numba.config.DISABLE_JIT  # The SIMD intrinsics need the JIT compiler.


def choose_operations(
    reference: Array, n_multiplications: float, is_training: bool = False
) -> Operations:
    """Return the implementation for `n_multiplications` on arrays like `reference`.

    `is_training` says whether the weights will change. Use the result for the whole
    workload, since BLAS and Numba threads slow each other down when they alternate.
    """
    is_large = n_multiplications >= _MIN_COMPILED_MULTIPLICATIONS
    if not (is_large and namespace(reference) is np and _has_numba()):
        return ARRAY_OPERATIONS
    from .kernels.operations import CompiledOperations

    return CompiledOperations(is_training)
