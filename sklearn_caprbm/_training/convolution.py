"""Updates of a convolutional model, for which each patch of a row is one example."""

import math

from .._backend.arrays import Array, einsum, make_zeros, namespace
from .._model.convolution import ConvolutionalWeights
from .config import TrainingConfig
from .optimizer import GradientFactors, Optimizer
from .state import TrainingState
from .update import Updater

_N_MOMENT_PATCHES = 512
_MAX_REAL_STEP_NORM = 0.15  # of one filter, in standard deviations of the inputs' noise


def subsample_patches(patches: Array, phase: int) -> Array:
    """Return some evenly spaced rows of `patches`. Each `phase` gives other ones."""
    step = len(patches) // _N_MOMENT_PATCHES | 1
    return patches[phase % step :: step]


class FilterStepper:
    """Takes centered steps of the filters, which are shorter along smooth patterns.

    Overlapping patches add up a smooth change of a filter many times, so it would overshoot
    at the rate that fine patterns need. There are far fewer weights than patches, so the
    gradient is formed explicitly. No filter's step is longer than any `max_norm`.
    """

    def __init__(
        self,
        weights: ConvolutionalWeights,
        hidden_bias: Array,
        max_norm: float | None = None,
    ) -> None:
        self._weights, self._bias, self._max_norm = (
            weights,
            hidden_bias.reshape(-1),
            max_norm,
        )
        self._n_pixels = math.prod(weights.patches.kernel_size)
        self._covariance = make_zeros((self._n_pixels, self._n_pixels), hidden_bias)
        self._preconditioner = self._covariance

    def update_preconditioner(self, x: Array) -> Array:
        """Learn from centered and scaled patches x, and return them preconditioned."""
        ops, n_pixels = self._weights.ops, self._n_pixels
        pixels = x.reshape(len(x), n_pixels, -1).swapaxes(0, 1).reshape(n_pixels, -1)
        self._covariance = 0.9 * self._covariance + ops.matmul(pixels, pixels.T)
        # Even in whitened rows, the overlap amplifies the constant pattern.
        variance = self._covariance.diagonal().mean() + 1e-20
        eigenvalues, axes = ops.eigh(self._covariance / variance + 0.5)
        gains = 1 / eigenvalues.clip(1, None)
        self._preconditioner = ops.matmul(axes * gains, axes.T)
        pixels = ops.matmul(ops.matmul(axes * gains**0.5, axes.T), pixels)
        return pixels.reshape(n_pixels, len(x), -1).swapaxes(0, 1).reshape(len(x), -1)

    def take_step(
        self,
        gradient: GradientFactors,
        mean: Array,
        input_factors: Array,
        hidden_steps: Array,
    ) -> Array:
        """Step as in `Operations.factor_gradient`, and return the change of the weights."""
        weights, ops, row_weights = (
            self._weights,
            self._weights.ops,
            gradient.row_weights[:, None],
        )
        left = namespace(mean).concat([gradient.x * row_weights, row_weights], axis=1)
        sums = ops.matmul(left.T, gradient.states) * hidden_steps
        change = (sums[:-1] - mean[:, None] * sums[-1])[:, : weights.n_outputs]
        change = (change * input_factors[:, None]).reshape(self._n_pixels, -1)
        change = ops.matmul(self._preconditioner, change).reshape(len(mean), -1)
        if self._max_norm:
            norms = einsum("ij,ij->j", change, change) ** 0.5
            change *= self._max_norm / norms.clip(self._max_norm, None)
        weights.matrix += change
        self._bias += sums[-1]
        self._bias[: weights.n_outputs] -= einsum("i,ij->j", mean, change)
        return change


class ConvolutionalOptimizer(Optimizer):
    """An `Optimizer` that uses the moments of one patch, averaged over all positions."""

    def __init__(self, state: TrainingState, config: TrainingConfig) -> None:
        super().__init__(state, config)
        model = state.model
        assert isinstance(model.weights, ConvolutionalWeights)
        self._patches = model.weights.patches
        # Real chains can diverge at all positions at once, and a long step amplifies that.
        max_norm = None if model.layout.is_bounded else _MAX_REAL_STEP_NORM
        self._stepper = FilterStepper(model.weights, model.hidden.bias, max_norm)
        self._mean = make_zeros((self._patches.n_inputs,), model.reference)

    def get_input_mean(self) -> Array:
        return self._mean

    def add_to_visible_bias(self, change: Array) -> None:
        self.state.model.visible.bias += self._patches.fold_repeated_patch(change)

    def update_input_moments(self, x: Array, weight: float, n_power_steps: int = 1) -> None:
        state, moments, patches = self.state, self.state.moments, self._patches
        weight = max(weight, 0.1)
        moments.update_inputs(x, weight)
        mean = state.scale_inputs(moments.input_mean)
        squares = state.scale_inputs(moments.input_variance, 2) + mean**2
        self._mean = patches.compute_mean_patch(mean)
        variance = (patches.compute_mean_patch(squares) - self._mean**2).clip(0, None)
        if state.log_noise is not None:  # the chains have noise even in a constant channel
            variance = namespace(x).maximum(variance, variance.mean().clip(1, None))
        self.input_factors = self.solver.compute_input_factors(variance)
        x = (
            subsample_patches(patches.extract_patches(state.scale_inputs(x)), 0)
            - self._mean
        )
        x = self._stepper.update_preconditioner(x * self.input_factors**0.5)
        for _ in range(n_power_steps):
            moments.update_top_axis(x, weight)

    def apply_gradient(self, gradient: GradientFactors) -> None:
        patches, factors, n_positions = (
            self._patches,
            self.input_factors,
            self._patches.n_positions,
        )
        x = patches.extract_patches(gradient.x)
        weights = make_zeros((len(gradient.x), n_positions), x)
        weights += gradient.row_weights[:, None] / n_positions
        by_patch = GradientFactors(
            x, gradient.states.reshape(len(x), -1), weights.reshape(-1)
        )
        change = self._stepper.take_step(
            by_patch, self._mean, factors, self._compute_hidden_steps()
        )
        hidden_mean = self.state.moments.hidden_mean[: change.shape[1]]
        self.add_to_visible_bias(-einsum("ij,j->i", change, hidden_mean))
        # Each visible bias follows its own gradient, and also its channel's.
        per_pixel = einsum("i,ij->j", gradient.row_weights, gradient.x).reshape(
            -1, patches.depth
        )
        step = 0.05 * per_pixel + 0.1 * per_pixel.mean(0)
        step *= self.rate_fraction * factors[: patches.depth]
        self.state.model.visible.bias += step.reshape(-1)


class ConvolutionalUpdater(Updater):
    """An `Updater` whose hidden moments are those of one patch."""

    optimizer_class = ConvolutionalOptimizer

    def take_step(self, gradient: GradientFactors, n_data: int) -> None:
        model, moments, phase = self.state.model, self.state.moments, self.state.n_updates
        states = gradient.states.reshape(-1, len(moments.hidden_mean))
        moments.update_hidden_variance(subsample_patches(states, phase), model.ops)
        self.optimizer.apply_gradient(gradient)
        data_states = subsample_patches(states[: n_data * model.hidden.n_positions], phase)
        moments.update_hidden_mean(data_states, self.config.centering_weight, model.ops)
