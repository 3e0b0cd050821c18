"""Calibration of the visible biases, which gives values and modes their frequencies.

At the optimum of those biases, the model's mean inputs equal the data's. Stochastic steps
only come near it, and least so between modes that chains seldom cross. A change of the
biases reweights any sample exactly, so the optimum can be solved for.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.utils.extmath import randomized_svd

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    cast,
    einsum,
    namespace,
    to_host,
    to_host_float64,
)
from .._backend.random import Random, resample_systematic
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._inference.gibbs import GibbsSampler
from .._inference.metropolis import IndependenceSampler
from .._inference.sampling import select_evenly
from .state import TrainingState

_MAX_CHAINS = 8192
_MAX_INPUT_ENTRIES = 2**21  # of all chains
_MIN_EFFECTIVE_SAMPLES = 400  # fewer may have missed much of the model


def calibrate_biases(state: TrainingState, rng: Random) -> None:
    """Change the model's visible biases in place, and replace `state.chains` to match."""
    calibrator = _Calibrator(state, rng)
    if state.model.layout.has_one_hot:
        calibrator.fit_proportions()
    else:
        calibrator.tilt_principal_axes()
        calibrator.advance_chains(np.ones(len(state.chains)))


class _Calibrator:
    def __init__(self, state: TrainingState, rng: Random) -> None:
        self.state, self.model, self.rng = state, state.model, rng
        self.gibbs, statistics = GibbsSampler(state.model, rng), state.statistics
        self.target = state.scale_inputs(
            asarray_like(statistics.means, state.model.reference)
        )
        # The observed values of a column that misses many may not be typical of it.
        self.is_known = asarray_like(
            statistics.count >= 0.9 * statistics.weight, self.target
        )
        self.max_chains = min(_MAX_INPUT_ENTRIES // state.encoder.n_inputs, _MAX_CHAINS)

    def _resample(self, weights: Array, n_samples: int) -> Array:
        """Return shuffled indices, each as often as its weight says."""
        indices = resample_systematic(to_host(weights), n_samples, 0.5)
        keys = self.rng.uniform(asarray_like(np.zeros(n_samples), self.target))
        return as_index_array(indices[to_host(keys).argsort()], self.target)

    def _run_sweeps(self, indices: Array) -> None:
        states, gibbs = self.state.chains, self.gibbs

        def run_block(block: slice) -> Array:
            x = gibbs.sample_visible(asarray_like(states[indices[block]], self.target))
            return cast(gibbs.sample_hidden(gibbs.run(x, 3)), states.dtype)

        blocks = make_row_blocks(len(indices), 2 * self.model.row_width, states)
        self.state.chains = map_blocks(run_block, blocks)

    def advance_chains(self, weights: Array) -> None:
        """Resample the chains by `weights`, and run four Gibbs sweeps."""
        self._run_sweeps(self._resample(weights, len(weights)))

    def fit_proportions(self) -> None:
        """Match the frequency of each binary input, by iterative proportional fitting."""
        n_states = len(self.state.chains)
        n_chains = max(
            min(max(int(self.state.statistics.n_rows), 2048), self.max_chains), n_states
        )
        self._run_sweeps(as_index_array(np.arange(n_chains) % n_states, self.target))
        n_converged_passes = 0
        for _ in range(24):
            weights, has_converged = self._shift_biases()
            self.advance_chains(weights)
            if (n_converged_passes := n_converged_passes + has_converged) == 4:
                break

    def _shift_biases(self) -> tuple[Array, bool]:
        """Move the biases as far as reweighting the chains can follow.

        Return the chains' weights, and whether no step had to be shortened.
        """
        visible, xp = self.model.visible, namespace(self.target)
        logits = self.model.compute_visible_logits(
            asarray_like(self.state.chains, self.target)
        )
        initial_logs, shift = visible.compute_log_partitions(logits).sum(1), 0 * self.target
        is_free = visible.layout.map_to_inputs(
            lambda block, is_known: is_known * (block.input_range == (0, 1)), self.is_known
        )
        pseudocount = 0.5 / float(self.state.statistics.n_rows)
        weights, step_size = 0 * initial_logs + 1 / len(initial_logs), 1.0
        target = (self.target * is_free).clip(0, None) + pseudocount
        for _ in range(16):
            means = visible.compute_means(logits + shift)
            mean = einsum("i,ij->j", weights, means)
            step = xp.log(target / ((mean * is_free).clip(0, None) + pseudocount)).clip(
                -1, 1
            )
            # Correlated columns ask for the same change, so a full step would overshoot.
            log_ratios = einsum("ij,j->i", means, step) - mean @ step
            within, between = abs(mean) @ step**2, weights @ log_ratios**2
            new_shift = shift + step * (step_size * within / (within + between + 1e-12))
            logs = visible.compute_log_partitions(logits + new_shift).sum(1) - initial_logs
            new_weights = xp.exp(logs - logs.max())
            new_weights /= new_weights.sum()
            if float(new_weights @ new_weights) * len(new_weights) <= 2:
                shift, weights = new_shift, new_weights
            else:
                step_size /= 2  # the effective sample size would have been halved
        visible.bias += shift
        return weights, step_size == 1

    def tilt_principal_axes(self) -> None:
        """Match the mean along the samples' 10 principal axes, by importance sampling.

        A slight change of the parameters changes a mode's weight by many nats. Proposals
        near the stored chains reach every mode that training has passed through. If their
        effective number is too small, nothing changes.
        """
        model, state, gibbs, n_proposals = (
            self.model,
            self.state,
            self.gibbs,
            self.max_chains // 2,
        )
        if n_proposals < 2 * _MIN_EFFECTIVE_SAMPLES or not self.is_known.all():
            return
        indices = select_evenly(len(state.chains), n_proposals // 4, self.target, self.rng)
        states = gibbs.sample_hidden(
            gibbs.sample_visible(asarray_like(state.chains[indices], self.target))
        )
        proposal = IndependenceSampler.from_states(model, states)
        x = proposal.propose(gibbs, n_proposals)
        log_weights, centered = (
            to_host_float64(proposal.compute_log_weights(model, x)),
            to_host(x - self.target),
        )
        n_axes = min(10, centered.shape[1])
        axes = randomized_svd(
            centered, n_axes, power_iteration_normalizer="QR", random_state=0
        )[2]
        scores = (centered @ axes.T).astype(np.float64)

        def compute_loss(tilt: np.ndarray) -> tuple[float, np.ndarray]:
            logs, penalty_gradient = (
                log_weights + scores @ tilt,
                tilt / state.statistics.n_rows,
            )
            loss = logsumexp(logs) + penalty_gradient @ tilt / 2
            return loss, softmax(logs) @ scores + penalty_gradient

        tilt = minimize(compute_loss, np.zeros(len(axes)), jac=True, method="BFGS").x
        weights = softmax(log_weights + scores @ tilt)
        if 1 / (weights @ weights) >= _MIN_EFFECTIVE_SAMPLES:
            model.visible.bias += asarray_like(tilt @ axes, x)
            x = gibbs.run(x[self._resample(weights, len(state.chains))])
            state.chains = cast(gibbs.sample_hidden(x), state.chains.dtype)
