"""The epoch loop that `fit` and `partial_fit` share."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._backend.arrays import Array, as_index_array, cast, is_all_finite
from .._backend.random import RandomStream, make_random
from .._backend.row_blocks import make_row_blocks
from .._preprocessing.dataset import Dataset
from .averaging import ParameterAverage
from .config import TrainingConfig
from .convolution import ConvolutionalUpdater
from .ratings import RatingsUpdater, encode_observed
from .regularization import tune_penalty
from .schedule import Schedule
from .state import TrainingState
from .update import Updater

_AVERAGING_INTERVAL = 16  # updates
_MAX_CACHED_INPUTS = 2**21  # of all rows, up to which they are encoded only once


def make_divergence_error(config: TrainingConfig) -> ValueError:
    """Return the error for a model that has diverged."""
    rate = config.learning_rate
    advice = f"Lower learning_rate from {rate}" if rate else "Try learning_rate=0.001"
    return ValueError(
        f"Training diverged: the model no longer describes the data. {advice}, raise "
        "alpha, or leave visible and hidden at their defaults."
    )


class Trainer:
    """Runs epochs over `dataset`, and changes `state` in place.

    If `incremental`, there is one epoch. With a `stream_average`, it ends on that average
    and not on a rate of zero, and `offsets` lead back to the last parameters.
    """

    def __init__(
        self,
        state: TrainingState,
        dataset: Dataset,
        config: TrainingConfig,
        seed: int,
        *,
        incremental: bool,
        stream_average: ParameterAverage | None = None,
    ) -> None:
        self.state, self.dataset, self.config = state, dataset, config
        self.n_epochs = 1 if incremental else config.n_iter
        self.offsets: list[Array] = []
        self._n_batches, self._average = (
            math.ceil(len(dataset) / config.batch_size),
            stream_average,
        )
        start, n_updates = state.n_updates, self._n_batches * self.n_epochs
        n_decay_updates = 0 if stream_average else n_updates / 1.5
        self._schedule = Schedule(
            state.n_updates_at_fit_end,
            start,
            start + n_updates,
            n_decay_updates,
            incremental,
        )
        self._shuffler = np.random.default_rng((seed, RandomStream.SHUFFLING, start))

        stored, n_chains = state.chains, config.n_chains
        state.chains = stored[as_index_array(np.arange(n_chains) % len(stored), stored)]
        if start:
            starts = range(n_chains, len(stored), n_chains)
            state.past_chains = tuple(stored[i : i + n_chains] for i in starts)
        n_rows = 5 * config.batch_size * self._schedule.end
        state.model = model = state.model.optimize_for(n_rows, is_training=True)

        updater_class: Any = (
            ConvolutionalUpdater if model.weights.is_convolutional else Updater
        )
        self._cache = None
        if model.layout.ignores_missing:
            updater_class, self._cache = (
                RatingsUpdater,
                (encode_observed(dataset, state.encoder), None),
            )
        elif (
            self.n_epochs > 1 and len(dataset) * model.layout.n_inputs <= _MAX_CACHED_INPUTS
        ):
            self._cache = state.encoder.encode_for_training(dataset.read())
        rng = make_random((seed, RandomStream.TRAINING, start), model.reference)
        self._updater = updater_class(state, config, rng)

        self._held_out = np.zeros(0, np.int64)
        if config.n_held_out:
            order = self._shuffler.permutation(len(dataset))
            self._held_out, others = np.split(order, [config.n_held_out])
            subsets = others[: 2 * config.n_held_out], self._held_out
            self._tuning_inputs = [self._encode(positions)[0] for positions in subsets]

    @property
    def is_finished(self) -> bool:
        """Whether every update has been made."""
        return self.state.n_updates >= self._schedule.end

    def get_resolved_params(self) -> dict[str, Any]:
        """Return the values that the parameters came to."""
        config, optimizer = self.config, self._updater.optimizer
        return {
            "alpha": float(optimizer.alpha),
            "batch_size": int(config.batch_size),
            "l1_ratio": float(optimizer.l1_ratio),
            "learning_rate": float(optimizer.compute_rates()[-1, 0]),
            "solver": config.solver,
            "sparsity_target": config.sparsity_target,
        }

    def stop_early(self, *, immediately: bool) -> None:
        """End `immediately`, or once a decaying rate has had time to reach zero."""
        decays = self.config.decays and not immediately
        self._schedule.shorten(self.state.n_updates, self._n_batches, decays=decays)

    def run_epoch(self) -> None:
        """Make one pass over the dataset."""
        state, schedule = self.state, self._schedule
        for x, missing_mask in self._iter_minibatches():
            fraction = (
                schedule.get_rate_fraction(state.n_updates) if self.config.decays else 1.0
            )
            self._updater.update(x, missing_mask, fraction)
            self._store_chains()
            self._tune_penalty()
            self._update_average()
        if not is_all_finite(state.model.hidden.bias):
            raise make_divergence_error(self.config)

    def _encode(self, positions: np.ndarray) -> tuple[Array, Array]:
        if self._cache is None:
            return self.state.encoder.encode_for_training(self.dataset[positions].read())
        x, missing_mask = self._cache
        indices = as_index_array(positions, x)
        return x[indices], None if missing_mask is None else missing_mask[indices]

    def _iter_minibatches(self) -> Iterator[tuple[Array, Array]]:
        """Yield one epoch in nearly equal parts, of which many are encoded at a time."""
        dataset, n_batches = self.dataset, self._n_batches
        order = dataset.resample_positions(self._shuffler)
        order = self._shuffler.permutation(order) if self.config.shuffle else order
        if len(self._held_out):
            order = np.resize(order[~np.isin(order, self._held_out)], len(order))
        batch_width = self.config.batch_size * self.state.encoder.n_inputs
        for group in make_row_blocks(n_batches, batch_width, dataset.X, min_rows=1):
            edges = np.arange(group.start, group.stop + 1) * len(dataset) // n_batches
            x, missing_mask = self._encode(order[edges[0] : edges[-1]])
            for start, stop in pairwise((edges - edges[0]).tolist()):
                mask = None if missing_mask is None else missing_mask[start:stop]
                yield x[start:stop], mask if mask is not None and mask.any() else None

    def _store_chains(self) -> None:
        """Keep snapshots of the chains from the last third of training.

        The chains match the data on average over time, so these give each mode its weight.
        """
        state, config = self.state, self.config
        n_snapshots = config.n_stored_states // config.n_chains - 1
        if n_snapshots < 1 or not config.is_persistent:
            return
        interval = max(self._schedule.end // (3 * n_snapshots), 1)
        if state.n_updates % interval == 0:
            snapshots = (
                cast(state.chains, state.chains.dtype, copy=True),
                *state.past_chains,
            )
            state.past_chains = snapshots[
                : min(state.n_updates // (3 * interval), n_snapshots)
            ]

    def _tune_penalty(self) -> None:
        """Tune `alpha` about 20 times in the first half. Then the held-out rows join."""
        n_updates, half = self.state.n_updates, self._schedule.end // 2
        if len(self._held_out) and n_updates % min(max(half // 20, 8), 128) == 0:
            tune_penalty(self._updater.optimizer, *self._tuning_inputs)
        if n_updates >= half:
            self._held_out = self._held_out[:0]

    def _update_average(self) -> None:
        """Update the average that training ends on. `fit` starts it during the decay."""
        state, schedule = self.state, self._schedule
        n_left = schedule.end - state.n_updates
        if not self.config.averages or n_left % _AVERAGING_INTERVAL:
            return
        if self._average is not None:
            n_since_fit = state.n_updates - state.n_updates_at_fit_end
            self._average.add(
                state.model,
                n_since_fit if schedule.incremental else self._average.n_steps + 1,
            )
            if n_left == 0:
                self.offsets = self._average.assign(state.model)
        elif n_left < schedule.n_decay_updates / 2:
            first = state.model.astype(state.model.reference.dtype, copy=True)
            self._average = ParameterAverage(first, n_steps=1, exponent=1)
