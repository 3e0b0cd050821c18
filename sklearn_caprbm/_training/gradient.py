"""The first half of an update: estimating the gradient from the data and the chains."""

import math
from dataclasses import replace

import numpy as np

from .._backend.arrays import Array, cast, einsum, make_empty, namespace
from .._backend.random import Random
from .._inference.gibbs import Evidence, GibbsSampler
from .._inference.inpainting import inpaint
from .._inference.metropolis import IndependenceSampler
from .._inference.posterior import select_states
from .._inference.tempering import ParallelTempering
from .config import TrainingConfig
from .optimizer import GradientFactors
from .regularization import add_sparsity_gradient
from .state import TrainingState

_N_MEAN_FIELD_STEPS = 5
_METROPOLIS_INTERVAL = 5  # updates, so that the moves add about a third to their cost
_N_TEMPERED_CHAINS = 10
_N_TEMPERATURES = 16
_NOISE_LEARNING_RATE = 0.02


class GradientEstimator:
    """Estimates the log-likelihood gradient, and advances the chains in place.

    Attributes
    ----------
    chains : array of shape (n_chains, n_variables)
        A float copy of the persistent chains.
    """

    def __init__(self, state: TrainingState, config: TrainingConfig, rng: Random) -> None:
        self.state, self.config, self.rng, self.model = state, config, rng, state.model
        self.chains = cast(state.chains, self.model.reference.dtype, copy=True)
        self._gibbs = GibbsSampler(self.model, rng)
        self._metropolis = IndependenceSampler(_METROPOLIS_INTERVAL, state.n_updates)
        self._tempering: ParallelTempering | None = None

    def estimate(
        self, x: Array, missing_mask: Array, rate_fraction: float
    ) -> GradientFactors:
        """Return the gradient for unscaled inputs x. The data's rows precede the chains'.

        The noise of continuous inputs needs no chains, and takes its own step here.
        """
        state, config, model, gibbs = self.state, self.config, self.model, self._gibbs
        if not model.layout.is_bounded:
            gibbs = replace(gibbs, mean_bounds=state.scale_inputs(state.limits.mean_bounds))
        x, n_data, observed_fraction = state.scale_inputs(x), x.shape[0], 1.0
        if config.binarizes:
            # Otherwise the gates would learn to tell intensities from binary samples.
            x = model.visible.binarize(x, self.rng)
        if missing_mask is not None and model.layout.ignores_missing:
            gibbs = replace(gibbs, evidence=Evidence(x, ~missing_mask))
        elif missing_mask is not None:
            x = self._impute(x, missing_mask, gibbs)
            observed_fraction = 1 - cast(missing_mask, x.dtype).mean()
        uses_data_chains = config.uses_data_chains or missing_mask is not None
        rows, gates, units = self._run_phases(x, gibbs, uses_data_chains)
        if state.log_noise is not None and config.noise_floors:
            means = model.compute_visible_means(
                model.hidden.stack_states(gates[:n_data], units[:n_data])
            )
            rate = _NOISE_LEARNING_RATE * rate_fraction
            update_noise(state, x, means, missing_mask, rate, config.noise_floors)
        add_sparsity_gradient(gates[:n_data], state, config, observed_fraction)
        states = model.hidden.stack_states(gates, units, state.moments.hidden_mean)

        weights, n_persistent = make_empty((len(rows),), x), len(self.chains)
        weights[:n_data], weights[n_data:] = 1 / n_data, 1 / (n_data - len(rows))
        if config.is_persistent and uses_data_chains:
            # Imputed values are no evidence, and would drift against persistent chains.
            weights[n_data:-n_data] = -observed_fraction / 2 / n_persistent
            weights[-n_data:] = (observed_fraction / 2 - 1) / n_data
        if not model.layout.is_bounded:
            weights *= self._compute_clip_factor(rows, states, n_data)
        return GradientFactors(rows, states, weights)

    def _impute(self, x: Array, missing_mask: Array, gibbs: GibbsSampler) -> Array:
        """Return x with samples in place of its missing values."""
        model, is_incomplete = self.model, missing_mask.any(1)
        encoder = self.state.make_scaled_encoder()
        evidence = Evidence(x[is_incomplete], missing_mask[is_incomplete], encoder)
        gibbs, n_steps = (
            replace(gibbs, evidence=evidence),
            1 if self.config.is_persistent else 3,
        )
        if model.weights.is_convolutional:
            initial = inpaint(model, evidence.x, evidence.missing_mask, encoder.input_means)
        elif self.config.is_persistent:
            logits, uniform = (
                model.compute_visible_logits(self.chains),
                self.rng.uniform(evidence.x[:, :1]),
            )
            indices = select_states(model, logits, evidence, uniform)[:, 0]
            initial = gibbs.sample_visible(self.chains[indices])
        else:
            initial = evidence.x
        x = x + 0
        x[is_incomplete] = gibbs.run(initial, n_steps)
        return x

    def _run_phases(
        self, x: Array, gibbs: GibbsSampler, uses_data_chains: bool
    ) -> tuple[Array, Array, Array]:
        """Return the rows of the data and then of the chains, with their gates and units.

        Chains that start at the data find the spurious modes next to it, where imputed
        values would otherwise collect and then pass for data.
        """
        xp, chains, is_persistent = namespace(x), self.chains, self.config.is_persistent

        def infer(x: Array) -> tuple[Array, Array]:
            return self.model.infer(x, n_steps=_N_MEAN_FIELD_STEPS)

        def run_chains(states: Array) -> Array:
            return gibbs.run(gibbs.sample_visible(states), self.config.n_gibbs_steps - 1)

        if is_persistent and not uses_data_chains:
            rows = xp.concat([x, run_chains(chains)])
            gates, units = infer(rows)
        else:
            posterior = infer(x)
            states = gibbs.sample_states(*posterior)
            samples = run_chains(xp.concat([chains, states]) if is_persistent else states)
            pairs = zip((x, *posterior), (samples, *infer(samples)), strict=True)
            rows, gates, units = (xp.concat(pair) for pair in pairs)
        if is_persistent:
            persistent = slice(len(x), len(x) + len(chains))
            chains[...] = gibbs.sample_states(gates[persistent], units[persistent])
        return rows, gates, units

    def _compute_clip_factor(self, rows: Array, states: Array, n_data: int) -> Array:
        """Return the factor that limits the chains' gradient to 1.5 times the data's."""
        rows = rows - self.state.scale_inputs(self.state.moments.input_mean)
        norms = (einsum("ij,ij->i", rows, rows) * einsum("ij,ij->i", states, states)) ** 0.5
        return ((1.5 * norms[:n_data].mean() + 1) / norms[n_data:].mean()).clip(None, 1)

    def move_chains(self, x: Array, missing_mask: Array) -> None:
        """Propose rows like the unscaled inputs x to the chains, if a move is due.

        This is the only part of an update that synchronizes with a device.
        """
        if not self._metropolis.count_sweep():
            return
        x = self.state.scale_inputs(x)
        x = x if missing_mask is None else self._impute(x, missing_mask, self._gibbs)
        x = self.model.visible.binarize(x, self.rng) if self.config.binarizes else x
        states = self._gibbs.sample_hidden(x)
        self._metropolis.update_proposal(self.model, states)
        self._metropolis.move(self._gibbs, self.chains)

    def temper_chains(self) -> None:
        """Let some of the chains swap with replicas at higher temperatures."""
        chains, n_tempered = self.chains, min(len(self.chains), _N_TEMPERED_CHAINS)
        start = self.state.n_updates // 2 % (len(chains) // n_tempered) * n_tempered
        x = self._gibbs.sample_visible(chains[start : start + n_tempered])
        if self._tempering is None:
            betas = np.linspace(0, 1, _N_TEMPERATURES)
            self._tempering = ParallelTempering(x, betas, n_tempered)
        x = self._tempering.run_sweep(self.state.make_annealing_path(), x, self.rng)
        chains[start : start + n_tempered] = self._gibbs.sample_hidden(x)


def update_noise(
    state: TrainingState,
    x: Array,
    means: Array,
    missing_mask: Array,
    rate: float,
    floors: tuple[float, float],
) -> None:
    """Step `log_noise` along its gradient, given x and its `means` under its hidden states.

    The noise stays above ``floors[1]``, or above ``floors[0]`` if all columns follow.
    """
    # The partition function does not depend on the noise, so this gradient is exact.
    gradient, xp, limits = x * (x - means) - 1, namespace(x), state.limits
    if missing_mask is not None:
        observed = cast(~missing_mask, x.dtype)
        gradient = gradient * observed / observed.mean(0).clip(0.1, None)
    log_noise = state.log_noise + rate * gradient.mean(0).clip(-1, 1) * limits.is_continuous
    # A nearly constant column must not get far ahead, or its rare values would be huge.
    floor = (log_noise.sum() / limits.is_continuous.sum() - 0.3).clip(
        *map(math.log, floors)
    )
    state.log_noise[...] = xp.minimum(xp.maximum(log_noise, floor), limits.max_log_noise)
