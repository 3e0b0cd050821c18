"""One update of a dense model, with the periodic tasks that fall due."""

from functools import cached_property

from .._backend.arrays import Array
from .._backend.random import Random
from .config import TrainingConfig
from .gradient import GradientEstimator
from .optimizer import GradientFactors, Optimizer, clip_spectral_norm
from .regularization import make_prior_mean
from .state import TrainingState

RATE_INTERVAL = 8  # updates between recomputations of the rates
PENALTY_INTERVAL = 16  # updates between applications of the weight penalty
_N_MOMENT_ROWS = 50


class Updater:
    """Changes `state` in place, by one minibatch in each call of `update`."""

    optimizer_class = Optimizer

    def __init__(self, state: TrainingState, config: TrainingConfig, rng: Random) -> None:
        self.state, self.config = state, config
        self.estimator = GradientEstimator(state, config, rng)
        self.optimizer = self.optimizer_class(state, config)
        self._first_update = state.n_updates
        # Small batches take small steps, beside which the periodic tasks would be costly.
        self._interval_factor = 4 if config.batch_size < 20 else 1

    @cached_property
    def _prior_mean(self) -> Array:
        return make_prior_mean(self.state, self.config.prior_slope)

    def update(self, x: Array, missing_mask: Array, rate_fraction: float) -> None:
        """Train on unscaled inputs x, at `rate_fraction` of the full learning rate."""
        state, config, estimator = self.state, self.config, self.estimator
        # The moments change quickly at first.
        interval = RATE_INTERVAL * (self._interval_factor if state.n_updates > 128 else 1)
        if state.n_updates % interval == 0 or state.n_updates == self._first_update:
            self.optimizer.update_rates(x, rate_fraction)
        if config.uses_tempering:
            estimator.temper_chains()
        if config.uses_metropolis:
            estimator.move_chains(x, missing_mask)
        self.take_step(
            estimator.estimate(x, missing_mask, self.optimizer.rate_fraction), len(x)
        )
        if config.is_persistent:
            state.chains[...] = estimator.chains
        state.n_updates += 1
        if state.n_updates % (interval := PENALTY_INTERVAL * self._interval_factor) == 0:
            self.optimizer.apply_penalty(interval, self._prior_mean)
        if state.n_updates % PENALTY_INTERVAL == 0:
            clip_spectral_norm(state.model, state.moments.hidden_mean)

    def take_step(self, gradient: GradientFactors, n_data: int) -> None:
        """Apply `gradient`, whose first `n_data` rows are data, and update the moments."""
        moments, ops = self.state.moments, self.state.model.ops
        # Updating the variance before the step limits the effect of a sudden spike.
        rows = slice(max(n_data - _N_MOMENT_ROWS // 2, 0), n_data + _N_MOMENT_ROWS // 2)
        moments.update_hidden_variance(gradient.states[rows], ops)
        self.optimizer.apply_gradient(gradient)
        data_states = gradient.states[: min(n_data, _N_MOMENT_ROWS)]
        moments.update_hidden_mean(data_states, self.config.centering_weight, ops)
