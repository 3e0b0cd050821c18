"""The weights between the inputs and the hidden variables."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from .._backend.arrays import Array, cast, einsum, make_aligned_zeros, namespace
from .._backend.operations import ARRAY_OPERATIONS, Operations


@dataclass
class DenseWeights:
    """A weight for each pair of an input and an output.

    The *outputs* are the leading variables of a hidden state: the units, and the gates too
    if they have weights. Methods take whole hidden states all the same.

    Attributes
    ----------
    matrix : array of shape (n_inputs, n_outputs)
    """

    is_convolutional: ClassVar[bool] = False

    matrix: Array
    ops: Operations = ARRAY_OPERATIONS

    @property
    def n_outputs(self) -> int:
        """The number of hidden variables that have weights."""
        return self.matrix.shape[1]

    @property
    def n_multiplications(self) -> int:
        """The cost of projecting one row."""
        return math.prod(self.matrix.shape)

    def astype(self, dtype: Any, *, copy: bool = False) -> Self:
        """Return the weights in `dtype`."""
        if dtype == self.matrix.dtype and not copy:
            return self
        matrix = make_aligned_zeros(self.matrix.shape, cast(self.matrix[:0], dtype))
        matrix[...] = self.matrix
        return replace(self, matrix=matrix)

    def get_filters(self, n_gates: int) -> Array:
        """Return a view of shape (n_gates, n_outputs // n_gates, n_inputs)."""
        return self.matrix.reshape(self.matrix.shape[0], -1, n_gates).swapaxes(0, 2)

    def project_to_hidden(self, x: Array) -> Array:
        """Return the preactivations of x."""
        return self.ops.matmul(x, self.matrix)

    def project_to_hidden_rowwise(self, x: Array) -> Array:
        """Return `project_to_hidden`, with the same rounding for a row at any index."""
        return self.ops.matmul_rowwise(x, self.matrix)

    def project_single_inputs(self, inputs: Array) -> Array:
        """Return the preactivations of a one-hot row for each of `inputs`."""
        return self.matrix[inputs]

    def project_to_visible(self, states: Array, bias: Array = None) -> Array:
        """Return the hidden states' part of the visible logits, plus any `bias`."""
        return self.ops.matmul(states[:, : self.n_outputs], self.matrix.T, bias)

    def get_matrix_rows(self, inputs: Array) -> Array:
        """Return the indices of the rows of `matrix` that `select_inputs` keeps."""
        return inputs

    def select_inputs(self, inputs: Array) -> Self:
        """Return a copy for a visible layer that consists of `inputs`."""
        return replace(self, matrix=self.matrix[self.get_matrix_rows(inputs)])

    def shrink(
        self,
        amounts: Array,
        input_factors: Array,
        l1_ratio: float,
        means: tuple[Array, Array],
        target: Array = None,
    ) -> tuple[Array, Array]:
        """Take an elastic-net step toward `target`, or toward zero, in place.

        `amounts` has the step size for each hidden variable. Return the decrease in the
        projections of `means`, which are one row of inputs and one hidden state.
        """
        x, state, amounts = means[0], means[1][: self.n_outputs], amounts[: self.n_outputs]
        l2_fractions = 1 - namespace(x).exp((l1_ratio - 1) * amounts)
        l1_thresholds = l1_ratio * amounts if l1_ratio else None
        return self.ops.shrink_weights(
            self.matrix, target, l2_fractions, l1_thresholds, input_factors, x, state
        )

    def clip_spectral_norm(
        self, inputs: slice, n_units: int, max_squared_norm: float, state: Array
    ) -> Array:
        """Clip the singular values between `inputs` and the first `n_units`, in place.

        Return the decrease in `project_to_visible` of one `state`, at those inputs.
        """
        xp, matrix, matmul = (
            namespace(state),
            self.matrix[inputs, :n_units],
            self.ops.matmul,
        )
        tall = matrix if matrix.shape[0] >= n_units else matrix.T
        eigenvalues, eigenvectors = self.ops.eigh(xp.nan_to_num(matmul(tall.T, tall)))
        fractions = 1 - (eigenvalues / max_squared_norm).clip(1, None) ** -0.5
        excess = matmul(tall, matmul(eigenvectors * fractions, eigenvectors.T))
        excess = excess if tall is matrix else excess.T
        matrix -= excess
        return einsum("ij,j->i", excess, state[:n_units])
