"""The weights and the hidden layer of a convolutional model.

Preactivations and hidden states hold those of each patch in turn. Reshaped to one row for
each patch, they are what a dense model of one patch would have.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._backend.arrays import Array, as_index_array, make_zeros, to_dense
from .._backend.random import Random
from .hidden import HiddenLayer
from .patches import Pair, PatchGrid
from .pooling import Pooling
from .weights import DenseWeights


@dataclass
class ConvolutionalWeights(DenseWeights):
    """Weights whose `matrix` applies to each patch of a row."""

    is_convolutional = True

    patches: PatchGrid = field(kw_only=True)

    @property
    def n_multiplications(self) -> int:
        return super().n_multiplications * self.patches.n_positions

    def project_to_hidden(self, x: Array) -> Array:
        patches = self.patches.extract_patches(to_dense(x))
        return super().project_to_hidden(patches).reshape(x.shape[0], -1)

    def project_to_hidden_rowwise(self, x: Array) -> Array:
        patches = self.patches.extract_patches(x)
        return super().project_to_hidden_rowwise(patches).reshape(len(x), -1)

    def project_single_inputs(self, inputs: Array) -> Array:
        n_inputs = math.prod(self.patches.shape) * self.patches.depth
        x = make_zeros((len(inputs), n_inputs), self.matrix)
        x[as_index_array(np.arange(len(x)), x), inputs] = 1
        return self.project_to_hidden(x)

    def project_to_visible(self, states: Array, bias: Array = None) -> Array:
        states = states.reshape(len(states) * self.patches.n_positions, -1)
        logits = self.patches.fold_patches(super().project_to_visible(states))
        return logits if bias is None else logits + bias

    def _get_patches_for(self, inputs: Array) -> PatchGrid:
        return replace(self.patches, depth=len(inputs) // math.prod(self.patches.shape))

    def get_matrix_rows(self, inputs: Array) -> Array:
        # All pixels have the same inputs, so a row's first pixels stand for a patch.
        return inputs[: self._get_patches_for(inputs).n_inputs]

    def select_inputs(self, inputs: Array) -> Self:
        return replace(super().select_inputs(inputs), patches=self._get_patches_for(inputs))


@dataclass
class ConvolutionalHiddenLayer(HiddenLayer):
    """A `patch_layer` at every position.

    Gates have the shape (n_rows, n_positions * n_gates), and units the shape
    (n_rows, n_positions, capsule_size, n_gates).

    Attributes
    ----------
    pooling : Pooling
        The pooling that `transform` applies to the feature maps.
    """

    pooling: Pooling = field(kw_only=True)

    def __post_init__(self) -> None:
        self.n_positions = math.prod(self.pooling.input_shape)
        layer = HiddenLayer(self.family, self.bias, self.off_log_partition)
        self.patch_layer = layer.with_operations(self.ops)

    def with_operations(self, ops: Any) -> Self:
        return replace(self, ops=ops)

    def split_positions(self, array: Array) -> Array:
        """Reshape preactivations, gates or hidden states to one row for each patch."""
        return array.reshape(len(array) * self.n_positions, -1)

    def _repeat_bias(self, bias: Array) -> Array:
        if bias is None or bias.ndim == 2:
            return bias
        return bias[as_index_array(np.arange(len(bias)).repeat(self.n_positions), bias)]

    def _split_pair(self, gates: Array, units: Array) -> tuple[Array, Array]:
        gates = self.split_positions(gates)
        return gates, units.reshape(len(gates), self.capsule_size, self.n_gates)

    def _join_pair(self, gates: Array, units: Array) -> tuple[Array, Array]:
        n_rows = len(gates) // self.n_positions
        if units is not None:
            units = units.reshape(n_rows, self.n_positions, self.capsule_size, self.n_gates)
        return gates.reshape(n_rows, -1), units

    def compute_gate_logits(
        self, preactivations: Array, bias: Array = None, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        arguments = self.split_positions(preactivations), self._repeat_bias(bias)
        pair = self.patch_layer.compute_gate_logits(*arguments, with_units=with_units)
        return self._join_pair(*pair)

    def compute_log_factors(self, preactivations: Array, bias: Array = None) -> Array:
        arguments = self.split_positions(preactivations), self._repeat_bias(bias)
        return self.patch_layer.compute_log_factors(*arguments).reshape(
            len(preactivations), -1
        )

    def infer_exactly(
        self, preactivations: Array, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        patches = self.split_positions(preactivations)
        return self._join_pair(
            *self.patch_layer.infer_exactly(patches, with_units=with_units)
        )

    def stack_states(self, gates: Array, units: Array, center: Array = None) -> Array:
        states = self.patch_layer.stack_states(*self._split_pair(gates, units), center)
        return states.reshape(len(gates), -1)

    def sample_states(self, gates: Array, units: Array, rng: Random) -> Array:
        states = self.patch_layer.sample_states(*self._split_pair(gates, units), rng)
        return states.reshape(len(gates), -1)


def repeat_layer(
    layer: HiddenLayer, weights: DenseWeights, grid: Pair | None = None
) -> HiddenLayer:
    """Return `layer` at each position of `weights`, pooled to any `grid`."""
    if not isinstance(weights, ConvolutionalWeights):
        return layer
    shape, n_units = weights.patches.output_shape, layer.capsule_size * layer.n_gates
    pooling = Pooling(shape, grid or shape, layer.n_gates, n_units)
    return ConvolutionalHiddenLayer(
        layer.family, layer.bias, layer.off_log_partition, pooling=pooling
    )
