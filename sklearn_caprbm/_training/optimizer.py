"""The second half of an update: choosing step sizes and applying a gradient."""

from dataclasses import dataclass

from .._backend.arrays import Array, make_zeros, namespace
from .._model.rbm import GatedRBM
from .._model.weights import DenseWeights
from ..families._registry import needs_bounded_weights
from .config import TrainingConfig, compute_rate_boost
from .preconditioner import Preconditioner
from .solvers import SOLVERS
from .state import TrainingState

_MAX_SQUARED_SPECTRAL_NORM = 0.97

type ArrayPair = tuple[Array, Array]


@dataclass(frozen=True)
class GradientFactors:
    """A gradient in factored form: the sum over rows of ``weight * outer(x, state)``.

    Attributes
    ----------
    x : array of shape (n_rows, n_inputs)
    states : array of shape (n_rows, n_variables)
        Hidden states, minus their moving average.
    row_weights : array of shape (n_rows,)
        Positive for the data, and negative for the chains.
    """

    x: Array
    states: Array
    row_weights: Array


def apply_step(
    weights: DenseWeights, factors: ArrayPair, biases: ArrayPair, means: ArrayPair
) -> None:
    """Add the result of `Operations.factor_gradient` to the weights and the hidden biases.

    `biases` and `means` each hold the visible layer's array and then the hidden layer's.
    """
    (left, right), n_outputs, ops = factors, weights.n_outputs, weights.ops
    hidden_bias = biases[1].reshape(-1)
    hidden_bias -= right[-1]
    right = right[:, :n_outputs]
    ops.add_outer(weights.matrix, left, right)
    ops.recenter_biases(
        biases[0], hidden_bias[:n_outputs], left, right, means[0], means[1][:n_outputs]
    )


class Optimizer:
    """Takes centered gradient steps in place, without synchronizing with a device.

    Every change of the weights also changes the biases, so that the biases of the centered
    model follow their own gradient and nothing else.
    """

    def __init__(self, state: TrainingState, config: TrainingConfig) -> None:
        self.state, self.config, reference = state, config, state.model.reference
        self.solver, self.preconditioner = (
            SOLVERS[config.solver],
            Preconditioner(state.encoder),
        )
        self.alpha, self.l1_ratio = config.alpha, config.l1_ratio
        self.input_factors = make_zeros(state.moments.input_mean.shape, reference)
        self.rates = make_zeros(state.model.hidden.bias.shape, reference)
        self.visible_rate = make_zeros((), reference)
        self.rate_fraction = 0.0

    def get_input_mean(self) -> Array:
        """Return the center of the inputs that the weight matrix has."""
        return self.state.scale_inputs(self.state.moments.input_mean)

    def add_to_visible_bias(self, change: Array) -> None:
        """Add `change`, which has an entry for each row of the weight matrix."""
        self.state.model.visible.bias += change

    def update_input_moments(self, x: Array, weight: float, n_power_steps: int = 1) -> None:
        """Update the moments and `input_factors` with unscaled inputs x."""
        state, moments = self.state, self.state.moments
        x = state.scale_inputs(moments.update_inputs(x, weight))
        variance = state.scale_inputs(moments.input_variance, 2)
        variance = namespace(x).maximum(variance, state.limits.min_variance)
        self.input_factors[...] = self.solver.compute_input_factors(variance)
        self.preconditioner.apply(x, self.input_factors, state.model.ops, root=True)
        for _ in range(n_power_steps):
            moments.update_top_axis(x, weight)

    def compute_rates(self) -> Array:
        """Return the unscheduled learning rate for each row of the hidden biases.

        The stable rate falls as the variance of either layer concentrates along one axis.
        """
        config, model, moments = self.config, self.state.model, self.state.moments
        curvature, rate, is_sgd = (
            moments.top_variance,
            config.learning_rate,
            config.solver == "sgd",
        )
        ratios = namespace(curvature).ones_like(self.rates[:, :1])
        ratios[:-1] *= config.unit_rate_ratio
        if model.layout.is_binary:
            stable = 2 / (curvature + 3) if is_sgd else 1.3 / (curvature + 12)
            if rate is None:
                # A large variance on one axis saturates the gates, which damps the steps.
                stable = stable * (curvature / 100).clip(1, None) ** 0.75
        else:
            # These inputs do not saturate, so the size of the hidden layer counts too.
            variance = moments.hidden_variance.reshape(self.rates.shape)
            variance = variance * self.solver.compute_hidden_factors(variance)
            stable = 51 / (((variance * ratios).sum() + 1) ** 0.8 * (curvature + 100))
        if rate is None:
            return ratios * stable * config.safety_factor * self._compute_boost()
        if not is_sgd:
            return ratios * stable * (5 * rate)
        if model.layout.is_binary and model.hidden.family.support == (0, 1):
            return ratios * rate  # as in BernoulliRBM
        return ratios * stable.clip(None, rate)

    def _compute_boost(self) -> Array:
        if self.config.max_rate_boost == 1:
            return 1.0
        # The mean follows the columns that are explained worst, which are least stable.
        noise = namespace(self.rates).exp(2 * self.state.log_noise).mean()
        variance = (2 * self.state.moments.input_variance.mean()).clip(None, 1)
        return compute_rate_boost(variance / noise).clip(None, self.config.max_rate_boost)

    def update_rates(self, x: Array, rate_fraction: float) -> None:
        """Update the moments with x, and step at `rate_fraction` of the resulting rates."""
        self.update_input_moments(x, min(x.shape[0] / 200, 0.1))
        self.rate_fraction = rate_fraction
        self.rates[...] = rate_fraction * self.compute_rates()
        # Biases have far less curvature than weights, and can take longer steps.
        self.visible_rate[...] = (8 * self.rates[-1, 0]).clip(None, 0.3)

    def _compute_hidden_steps(self) -> Array:
        factors = self.solver.compute_hidden_factors(self.state.moments.hidden_variance)
        return factors * self.rates.reshape(-1)

    def apply_gradient(self, gradient: GradientFactors) -> None:
        """Take a step along the centered, preconditioned `gradient`."""
        model, preconditioner = self.state.model, self.preconditioner
        mean, factors = self.get_input_mean(), self.input_factors
        left, right, bias_gradient = model.ops.factor_gradient(
            gradient.x,
            gradient.states,
            gradient.row_weights,
            mean,
            preconditioner.get_diagonal(factors),
            self._compute_hidden_steps(),
        )
        preconditioner.smooth(left, model.ops)
        model.visible.bias += (
            preconditioner.apply_to_bias(bias_gradient, factors) * self.visible_rate
        )
        biases = model.visible.bias, model.hidden.bias
        apply_step(
            model.weights, (left, right), biases, (mean, self.state.moments.hidden_mean)
        )

    def apply_penalty(self, n_updates: int, target: Array = None) -> None:
        """Shrink the weights toward `target`, by the penalty of the last `n_updates`."""
        if not self.alpha:
            return
        hidden_change, visible_change = self.state.model.weights.shrink(
            self._compute_hidden_steps() * float(n_updates * self.alpha),
            self.input_factors,
            float(self.l1_ratio),
            (self.get_input_mean(), self.state.moments.hidden_mean),
            target,
        )
        self.state.model.hidden.bias.reshape(-1)[: len(hidden_change)] += hidden_change
        self.add_to_visible_bias(visible_change)


def clip_spectral_norm(model: GatedRBM, hidden_mean: Array) -> None:
    """Clip the singular values of the units' weights, if Z would otherwise diverge."""
    hidden, layout = model.hidden, model.layout
    slices = [
        inputs
        for block, inputs in zip(layout.blocks, layout.input_slices, strict=True)
        if hidden.capsule_size and needs_bounded_weights(block.family, hidden.family)
    ]
    for inputs in slices:
        # The sum of the blocks' squared norms bounds that of all of them together.
        limit, n_units = (
            _MAX_SQUARED_SPECTRAL_NORM / len(slices),
            hidden.capsule_size * hidden.n_gates,
        )
        change = model.weights.clip_spectral_norm(inputs, n_units, limit, hidden_mean)
        model.visible.bias[inputs] += change
