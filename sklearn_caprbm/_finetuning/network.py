"""The forward and backward pass through a stack of gated layers and a linear head."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from .._backend.arrays import Array, einsum, make_zeros, namespace, to_dense
from .._backend.logistic import softplus
from .._backend.operations import Operations
from .._inference.features import join_features, split_features
from .._model.convolution import ConvolutionalHiddenLayer, ConvolutionalWeights
from .._model.hidden import HiddenLayer
from .._model.weights import DenseWeights
from ..families import Bernoulli


class ForwardCache(NamedTuple):
    """The values of a layer's forward pass that its backward pass needs.

    In a convolutional layer, all but `dropout_mask` have a row for each patch.
    """

    x: Array
    gates: Array = None
    units: Array = None
    dropout_mask: Array = None
    feature_maps: Array = None


@dataclass
class Layer:
    """A dense layer of gates and their units.

    Attributes
    ----------
    output : {"gates", "units", "both", "softplus", "linear"}
        The first three are the features of `transform`, for a lower layer. "softplus" is
        each gate's term of the negative free energy, which does not saturate, for the top
        layer. "linear" is the pre-activations, for the head.
    """

    weights: DenseWeights
    hidden: HiddenLayer
    output: str

    def forward(self, x: Array, with_units: bool) -> tuple[Array, ForwardCache]:
        """Return the output, and a cache that `backward` can use if `with_units`."""
        projection = self.weights.project_to_hidden(x)
        if self.output == "linear":
            projection += self.hidden.bias
            return projection, ForwardCache(x)
        if self.output == "softplus":
            logits, units = self.hidden.compute_gate_logits(
                projection, with_units=with_units
            )
            output = softplus(logits)
            gates = 1 - namespace(output).exp(-output) if with_units else None
            return output, ForwardCache(x, gates, units)
        with_units |= self.output != "gates"
        gates, units = self.hidden.infer_exactly(projection, with_units=with_units)
        return join_features(gates, units, self.output), ForwardCache(x, gates, units)

    def backward(self, gradient: Array, cache: ForwardCache) -> Array:
        """Return the gradient of the pre-activations, given the `gradient` of the output.

        The derivative of a gate's logit with respect to a unit's pre-activation is that
        unit's mean, so the result has the form of a hidden state.
        """
        _, gates, units, dropout_mask, _ = cache
        gradient = gradient if dropout_mask is None else gradient * dropout_mask
        if self.output == "linear":
            return gradient
        if self.output == "softplus":
            return self.hidden.stack_states(gradient * gates, units)
        parts = split_features(self.hidden, gradient, self.output)
        gate_gradient = 0 if parts.gates is None else parts.gates
        if parts.gated_units is None:
            return self.hidden.stack_states(gate_gradient * gates * (1 - gates), units)
        unit_gradient = parts.gated_units.reshape(units.shape) * units
        gate_gradient = gate_gradient + einsum("njk->nk", unit_gradient)
        result = self.hidden.stack_states(gate_gradient * gates * (1 - gates), units)
        unit_gradient *= gates[:, None] * (1 - units)
        result[:, : -self.hidden.n_gates] += unit_gradient.reshape(len(result), -1)
        return result

    @property
    def n_outputs(self) -> int:
        """The length of the output, if this is the top layer."""
        return self.hidden.n_gates


class ConvolutionalLayer(Layer):
    """A `Layer` on each patch, whose outputs are pooled as in `transform`.

    Pooled outputs rarely saturate, so even a top layer returns its gates' probabilities.
    """

    weights: ConvolutionalWeights
    hidden: ConvolutionalHiddenLayer

    @property
    def _patch_layer(self) -> Layer:
        weights = DenseWeights(self.weights.matrix, self.weights.ops)
        output = "gates" if self.output == "softplus" else self.output
        return Layer(weights, self.hidden.patch_layer, output)

    def forward(self, x: Array, with_units: bool) -> tuple[Array, ForwardCache]:
        patches = self.weights.patches.extract_patches(to_dense(x))
        feature_maps, cache = self._patch_layer.forward(patches, with_units)
        pooled = self.hidden.pooling.apply(feature_maps, x.shape[0], self.weights.ops)
        return pooled, cache._replace(feature_maps=feature_maps)

    def backward(self, gradient: Array, cache: ForwardCache) -> Array:
        n_rows, pooling = len(gradient), self.hidden.pooling
        if cache.dropout_mask is not None:
            gradient = gradient * cache.dropout_mask
        gradient = pooling.backpropagate(gradient, cache.feature_maps, self.weights.ops)
        gradient = self._patch_layer.backward(gradient, cache._replace(dropout_mask=None))
        return gradient.reshape(n_rows, -1)

    @property
    def n_outputs(self) -> int:
        return math.prod(self.hidden.pooling.output_shape) * self.hidden.n_gates


@dataclass
class Network:
    """Layers from the bottom up, of which the last is the head."""

    layers: list[Layer]

    @classmethod
    def from_parameters(
        cls, stack: Sequence[Layer], parameters: Sequence[tuple[Array, Array]]
    ) -> Self:
        """Return the layers of `stack` and a head, each with the given weights and bias."""
        *stack_parameters, (head_matrix, head_bias) = parameters
        layers = [
            replace(
                layer,
                weights=replace(layer.weights, matrix=matrix),
                hidden=replace(layer.hidden, bias=bias),
            )
            for layer, (matrix, bias) in zip(stack, stack_parameters, strict=True)
        ]
        layers[-1].output = "softplus"
        hidden = HiddenLayer(Bernoulli(), head_bias, 0 * head_bias[0])
        return cls([*layers, Layer(DenseWeights(head_matrix), hidden, "linear")])

    @classmethod
    def from_stack(cls, stack: Sequence[Layer], n_indicators: int, baseline: Array) -> Self:
        """Return a float32 copy of `stack`, with a head that predicts `baseline`.

        The first layer gets zero weights for `n_indicators` additional inputs.
        """
        xp = namespace(baseline)
        parameters = [(layer.weights.matrix, layer.hidden.bias) for layer in stack]
        matrix, bias = parameters[0]
        zeros = make_zeros((n_indicators, matrix.shape[1]), matrix)
        parameters[0] = xp.concat([matrix, zeros]), bias
        head = make_zeros((stack[-1].n_outputs, len(baseline)), baseline), baseline[None]
        return cls.from_parameters(stack, [*parameters, head]).astype(xp.float32, copy=True)

    def astype(self, dtype: Any, *, copy: bool = False) -> Self:
        """Return the network with parameters of `dtype`."""
        layers = [
            replace(
                layer,
                weights=layer.weights.astype(dtype, copy=copy),
                hidden=layer.hidden.astype(dtype, copy=copy),
            )
            for layer in self.layers
        ]
        return type(self)(layers)

    def copy(self) -> Self:
        """Return a network with copies of the parameters."""
        return self.astype(self.get_parameters()[0].dtype, copy=True)

    def scale_first_layer(self, factor: float, x: Array) -> Self:
        """Return a copy with `factor` times the first weights, and equal outputs at x."""
        network = self.copy()
        weights, bias = network.layers[0].weights, network.layers[0].hidden.bias
        projection = weights.project_to_hidden(x[None]).reshape(-1, weights.n_outputs)
        bias.reshape(-1)[: weights.n_outputs] += (1 - factor) * projection.mean(0)
        weights.matrix *= factor
        return network

    def with_operations(self, ops: Operations) -> Self:
        """Return a network that shares the parameters, and computes with `ops`."""
        layers = [
            replace(
                layer,
                weights=replace(layer.weights, ops=ops),
                hidden=layer.hidden.with_operations(ops),
            )
            for layer in self.layers
        ]
        return type(self)(layers)

    def get_parameters(self) -> list[Array]:
        """Return the weight matrix and the bias of each layer in turn."""
        pairs = ((layer.weights.matrix, layer.hidden.bias) for layer in self.layers)
        return [array for pair in pairs for array in pair]

    def move_toward(self, other: Network, fraction: float) -> None:
        """Interpolate the parameters in place, by `fraction` of the way to `other`."""
        for array, target in zip(
            self.get_parameters(), other.get_parameters(), strict=True
        ):
            array += fraction * (target - array)

    def predict_raw(self, x: Array) -> Array:
        """Return the head's output for inputs x, without dropout."""
        for layer in self.layers:
            x, _ = layer.forward(x, with_units=False)
        return x

    def forward(
        self, x: Array, sample_dropout_mask: Callable[[Array], Array]
    ) -> tuple[Array, list[ForwardCache]]:
        """Return the head's output with dropout, and each layer's cache."""
        caches = []
        for layer in self.layers:
            x, cache = layer.forward(x, with_units=True)
            mask = None if layer.output == "linear" else sample_dropout_mask(x)
            x = x if mask is None else x * mask
            caches.append(cache._replace(dropout_mask=mask))
        return x, caches

    def backward(self, gradient: Array, caches: list[ForwardCache]) -> list[Array]:
        """Return the gradient of each layer's pre-activations, given that of the head's."""
        gradients = [gradient]
        for index in reversed(range(len(self.layers) - 1)):
            gradient = self.layers[index + 1].weights.project_to_visible(gradients[0])
            gradients.insert(0, self.layers[index].backward(gradient, caches[index]))
        return gradients
