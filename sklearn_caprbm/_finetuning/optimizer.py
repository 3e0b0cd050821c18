"""Gradient steps of one layer, with the step sizes of an RBM's adaptive solver."""

from .._backend.arrays import Array, make_zeros, namespace
from .._training.convolution import FilterStepper, subsample_patches
from .._training.optimizer import GradientFactors, apply_step
from .._training.preconditioner import Preconditioner
from .._training.solvers import SOLVERS
from .._training.statistics import Moments
from .network import ConvolutionalLayer, Layer

_RATE_UPDATE_INTERVAL = 16
_MIN_CURVATURE = 30
_CONVOLUTIONAL_RATE_MULTIPLIER = 3
_SOLVER = SOLVERS["adaptive"]


class LayerOptimizer:
    """Divides each weight's step by its input's standard deviation and its gradient's RMS.

    The rate falls as the inputs' variance concentrates along one axis. Only the first layer
    has a `preconditioner`, which couples the neighboring bins of ordinal columns.
    """

    def __init__(self, layer: Layer, preconditioner: Preconditioner | None = None) -> None:
        self._layer, self._preconditioner, self._n_steps = layer, preconditioner, 0
        bias = layer.hidden.bias.reshape(-1)
        zeros = make_zeros(layer.weights.matrix.shape[:1], bias)
        self._moments = Moments(zeros, zeros + 0, 0 * bias, 0 * bias, zeros + 1)
        self._visible_bias = zeros + 0  # `apply_step` writes it, and nothing reads it.

    def _precondition(self, x: Array) -> Array:
        if self._preconditioner:
            self._preconditioner.smooth(x, self._layer.weights.ops, root=True)
        return x

    def _update_rates(self, x: Array) -> None:
        moments = self._moments
        weight = max(1 / (1 + self._n_steps / 4), 0.1)
        x = moments.update_inputs(x, weight)
        self._input_factors = _SOLVER.compute_input_factors(moments.input_variance)
        if self._preconditioner:
            self._input_factors = self._preconditioner.get_diagonal(self._input_factors)
        x *= self._input_factors**0.5
        x = self._precondition(x)
        for _ in range(1 if self._n_steps else 5):
            moments.update_top_axis(x, weight)
        self._stable_rate = 1 / (moments.top_variance + _MIN_CURVATURE)

    def take_step(self, x: Array, gradient: Array, rate: float) -> None:
        """Ascend the mean over inputs x, given the `gradient` of their pre-activations."""
        if self._n_steps % (_RATE_UPDATE_INTERVAL if self._n_steps > 128 else 4) == 0:
            self._update_rates(subsample_patches(x, self._n_steps))
        self._n_steps += 1
        weight, squares = max(1 / self._n_steps, 0.02), self._moments.hidden_variance
        subsample = subsample_patches(gradient.reshape(len(x), -1), self._n_steps)
        ops = self._layer.weights.ops
        ops.update_moving_average(squares, subsample, 1 - weight, weight, True)
        # The second term keeps the steps of a unit with a very small gradient small.
        rms = (squares + (0.1 * squares.mean() + 1e-16)) ** 0.5
        row_weights = namespace(x).full_like(x[:, 0], 1 / len(x))
        self._apply_gradient(x, gradient, row_weights, (rate * self._stable_rate) / rms)

    def _apply_gradient(
        self, x: Array, gradient: Array, row_weights: Array, steps: Array
    ) -> None:
        layer, moments, ops = self._layer, self._moments, self._layer.weights.ops
        left, right, _ = ops.factor_gradient(
            x, gradient, row_weights, moments.input_mean, self._input_factors, steps
        )
        if self._preconditioner:
            self._preconditioner.smooth(left, ops)
        apply_step(
            layer.weights,
            (left, right),
            (self._visible_bias, layer.hidden.bias),
            (moments.input_mean, moments.hidden_mean),
        )

    def apply_weight_decay(self, fraction: float) -> None:
        """Shrink the weights by `fraction`, and keep the mean input's pre-activations."""
        moments = self._moments
        bias_change, _ = self._layer.weights.shrink(
            moments.hidden_mean + fraction,
            self._input_factors,
            0.0,
            (moments.input_mean, moments.hidden_mean),
        )
        self._layer.hidden.bias.reshape(-1)[: len(bias_change)] += bias_change


class ConvolutionalLayerOptimizer(LayerOptimizer):
    """The optimizer of a convolutional layer, whose inputs x are patches."""

    def __init__(self, layer: ConvolutionalLayer) -> None:
        super().__init__(layer)
        self._stepper = FilterStepper(layer.weights, layer.hidden.bias)

    def _precondition(self, x: Array) -> Array:
        return self._stepper.update_preconditioner(x)

    def _apply_gradient(
        self, x: Array, gradient: Array, row_weights: Array, steps: Array
    ) -> None:
        # The mean over a row's patches is sqrt(n_patches) times smaller than its terms.
        n_patches = len(x) / len(gradient)
        self._stepper.take_step(
            GradientFactors(x, gradient.reshape(len(x), -1), row_weights),
            self._moments.input_mean,
            self._input_factors,
            steps * (_CONVOLUTIONAL_RATE_MULTIPLIER * n_patches**0.5),
        )


def make_optimizer(layer: Layer, preconditioner: Preconditioner | None) -> LayerOptimizer:
    """Return the optimizer for the type of `layer`."""
    if isinstance(layer, ConvolutionalLayer):
        return ConvolutionalLayerOptimizer(layer)
    return LayerOptimizer(layer, preconditioner)
