"""Metropolis-Hastings moves, which carry chains between well-separated modes."""

from typing import Self

from .._backend.arrays import Array, asarray_like, cast, make_empty, namespace
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._model.rbm import GatedRBM
from .gibbs import GibbsSampler

_MAX_COMPONENTS = 1024
_MAX_INTERVAL = 255  # sweeps


class IndependenceSampler:
    """Proposes rows from a mixture of p(x | hidden state), wherever each chain is.

    The mixture has a known density, so the acceptance rule preserves the model's
    distribution. A move is due every `interval` sweeps, of which `n_sweeps` have passed.
    """

    def __init__(self, interval: int = 1, n_sweeps: int = 0) -> None:
        self._logits: Array = None
        self._log_partitions: Array = None
        self._min_interval = self._interval = interval
        self._n_sweeps_left = interval - n_sweeps % interval

    @classmethod
    def from_states(cls, model: GatedRBM, states: Array) -> Self:
        """Return a sampler whose mixture components are the first of `states`."""
        sampler = cls()
        sampler.update_proposal(
            model, asarray_like(states[:_MAX_COMPONENTS], model.reference)
        )
        return sampler

    def update_proposal(self, model: GatedRBM, states: Array) -> None:
        """Add a mixture component for each of `states`, in place of the oldest ones."""
        n_components = min(max(2**20 // model.layout.n_inputs, 16), _MAX_COMPONENTS)
        xp, logits = namespace(states), model.compute_visible_logits(states[:n_components])
        log_partitions = model.visible.compute_log_partitions(logits).sum(1)
        if self._logits is not None:
            logits = xp.concat([logits, self._logits])[:n_components]
            log_partitions = xp.concat([log_partitions, self._log_partitions])[
                :n_components
            ]
        self._logits, self._log_partitions = logits, log_partitions

    def count_sweep(self) -> bool:
        """Count one sweep, and return whether a move is due."""
        self._n_sweeps_left -= 1
        return self._n_sweeps_left <= 0

    def propose(self, gibbs: GibbsSampler, n_rows: int) -> Array:
        """Sample `n_rows` from the mixture."""
        assert gibbs.rng is not None
        n_components = len(self._logits)
        uniform = gibbs.rng.uniform(make_empty((n_rows,), self._logits))
        components = cast(uniform * n_components, namespace(uniform).int64) % n_components
        return gibbs.model.visible.sample(self._logits[components], gibbs.rng)

    def compute_log_weights(self, model: GatedRBM, x: Array) -> Array:
        """Return the log of the model's density over the mixture's, up to a constant."""

        def compute_block(rows: slice) -> Array:
            logs = model.ops.matmul(x[rows], self._logits.T, -self._log_partitions)
            log_target = -model.compute_free_energy(x[rows])
            log_base = model.visible.compute_log_base(x[rows])
            return log_target - model.ops.logsumexp(logs) - log_base

        width = max(model.row_width, _MAX_COMPONENTS)
        return map_blocks(compute_block, make_row_blocks(len(x), width, x))

    def move(self, gibbs: GibbsSampler, states: Array) -> None:
        """Make one move of the chains' hidden `states`, in place.

        If under 1% are accepted, as on wide and varied rows, the interval between moves
        doubles.
        """
        xp, rng, n_chains = namespace(states), gibbs.rng, len(states)
        assert rng is not None
        x = xp.concat([gibbs.sample_visible(states), self.propose(gibbs, n_chains)])
        current, proposed = self.compute_log_weights(gibbs.model, x).reshape(2, -1)
        # On a GPU, this line synchronizes with the host.
        (accepted,) = xp.nonzero(xp.log(rng.uniform(current)) < proposed - current)
        if len(accepted):
            states[accepted] = gibbs.sample_hidden(x[n_chains:][accepted])
        is_effective = len(accepted) > n_chains / 100
        longer = min(2 * self._interval, _MAX_INTERVAL)
        self._n_sweeps_left = self._interval = (
            self._min_interval if is_effective else longer
        )

    def run_sweep(self, gibbs: GibbsSampler, states: Array) -> Array:
        """Return the hidden states after one Gibbs sweep, and a move if one is due."""
        states = gibbs.sample_hidden(gibbs.sample_visible(states))
        if self._logits is not None and self.count_sweep():
            self.move(gibbs, states)
        return states
