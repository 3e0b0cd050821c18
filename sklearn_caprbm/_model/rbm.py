"""The gated RBM, and the quantities that one pass through it gives exactly.

Throughout the engine, ``x`` is a matrix of encoded inputs and ``X`` is in the user's units.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from .._backend.arrays import Array, is_all_finite
from .._backend.operations import ARRAY_OPERATIONS, Operations, choose_operations
from ..families._layout import Block, Layout
from .hidden import HiddenLayer
from .visible import VisibleLayer
from .weights import DenseWeights


@dataclass
class GatedRBM:
    """A visible layer, a hidden layer of gates and units, and the weights between them."""

    visible: VisibleLayer
    weights: DenseWeights
    hidden: HiddenLayer

    @property
    def layout(self) -> Layout[Block]:
        """The columns and families of the inputs."""
        return self.visible.layout

    @property
    def reference(self) -> Array:
        """An array with the model's dtype and device."""
        return self.visible.bias

    @property
    def ops(self) -> Operations:
        """The implementation of the heavy array operations."""
        return self.weights.ops

    @property
    def row_width(self) -> int:
        """The length of the longest array that one row needs."""
        return max(self.layout.n_inputs, self.hidden.n_variables)

    @property
    def has_gate_weights(self) -> bool:
        """Whether the gates have weights of their own."""
        return self.weights.n_outputs > self.hidden.capsule_size * self.hidden.n_gates

    @property
    def parameters(self) -> list[Array]:
        """The weight matrix, the visible biases and the hidden biases."""
        return [self.weights.matrix, self.visible.bias, self.hidden.bias]

    def astype(self, dtype: Any, *, copy: bool = False) -> Self:
        """Return the model with parameters of `dtype`."""
        if dtype == self.reference.dtype and not copy:
            return self
        return type(self)(*(part.astype(dtype, copy=copy) for part in vars(self).values()))

    def with_operations(self, ops: Operations = ARRAY_OPERATIONS) -> Self:
        """Return a model that shares these parameters and computes with `ops`."""
        if ops is self.ops:
            return self
        visible, hidden = (
            self.visible.with_operations(ops),
            self.hidden.with_operations(ops),
        )
        return type(self)(visible, replace(self.weights, ops=ops), hidden)

    def optimize_for(self, n_rows: float, *, is_training: bool = False) -> Self:
        """Return `with_operations` of the fastest ones for passing `n_rows` in all."""
        n_multiplications = n_rows * self.weights.n_multiplications
        ops = choose_operations(self.reference, n_multiplications, is_training)
        return self.with_operations(ops)

    def is_finite(self) -> bool:
        """Return whether every parameter is finite."""
        return all(map(is_all_finite, self.parameters))

    def infer_exactly(self, x: Array) -> tuple[Array, Array]:
        """Return p(gate = 1 | x) and E[unit | x, gate = 1]."""
        return self.hidden.infer_exactly(self.weights.project_to_hidden(x))

    def infer(
        self, x: Array, *, with_units: bool = True, n_steps: int | None = None
    ) -> tuple[Array, Array]:
        """Return `infer_exactly`, or its approximation in a mean-field model."""
        preactivations = self.weights.project_to_hidden(x)
        return self.hidden.infer(preactivations, with_units=with_units, n_steps=n_steps)

    def compute_visible_logits(self, states: Array) -> Array:
        """Return the natural parameters of p(x | hidden state)."""
        return self.weights.project_to_visible(states, self.visible.bias)

    def compute_visible_means(self, states: Array) -> Array:
        """Return E[x | hidden state]."""
        return self.visible.compute_means(self.compute_visible_logits(states))

    def reconstruct(self, x: Array) -> Array:
        """Return the expected inputs given the expected hidden state."""
        return self.compute_visible_means(self.hidden.stack_states(*self.infer(x)))

    def compute_free_energy(self, x: Array) -> Array:
        """Return F(x), with all hidden variables marginalized."""
        log_factors = self.hidden.compute_log_factors(self.weights.project_to_hidden(x))
        hidden_term = log_factors.sum(1) + self.hidden.total_off_log_partition
        visible_term = self.ops.matmul(x, self.visible.bias[:, None])[:, 0]
        return -(visible_term + self.visible.compute_log_base(x) + hidden_term)
