"""Updates on a mostly missing matrix, in a time that follows its observed values.

Each row has an RBM over its observed columns alone, and all rows share the weights
(Salakhutdinov, Mnih and Hinton, 2007).
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._backend.arrays import Array, as_index_array, asarray_like, namespace, to_host
from .._backend.random import Random
from .._model.rbm import GatedRBM
from .._preprocessing.dataset import Dataset
from .._preprocessing.encoders import TableEncoder
from ..families._layout import Block, Layout
from .config import TrainingConfig
from .optimizer import Optimizer, clip_spectral_norm
from .state import TrainingState
from .update import PENALTY_INTERVAL, Updater


def encode_observed(dataset: Dataset, encoder: TableEncoder) -> sparse.csr_array:
    """Return the inputs of `dataset`, with a stored entry for each observed value."""
    parts = []
    for block in dataset.iter_blocks(encoder.n_inputs):
        x, missing_mask = encoder.encode_for_training(block.read())
        observed = (
            np.ones(x.shape, bool) if missing_mask is None else ~to_host(missing_mask)
        )
        indices = np.nonzero(observed)
        parts.append(sparse.csr_array((to_host(x)[indices], indices), tuple(x.shape)))
    return sparse.vstack(parts, format="csr")


def _select_inputs(state: TrainingState, inputs: Array) -> TrainingState:
    """Return a state that has copies for `inputs`, and shares the hidden layer."""
    model, moments = state.model, state.moments
    layout = Layout([Block(model.layout.blocks[0].family, np.arange(len(inputs)))], True)
    visible = replace(model.visible, layout=layout, bias=model.visible.bias[inputs])
    return replace(
        state,
        model=GatedRBM(visible, model.weights.select_inputs(inputs), model.hidden),
        log_noise=None if state.log_noise is None else state.log_noise[inputs],
        limits=state.limits.select_inputs(inputs),
        moments=replace(
            moments,
            input_mean=moments.input_mean[inputs],
            input_variance=moments.input_variance[inputs],
            top_axis=moments.top_axis[inputs],
        ),
    )


def _assign_inputs(state: TrainingState, inputs: Array, part: TrainingState) -> None:
    """Copy back what an update has changed in a result of `_select_inputs`."""
    state.model.visible.bias[inputs] = part.model.visible.bias
    state.model.weights.matrix[inputs] = part.model.weights.matrix
    state.moments.input_variance[inputs] = part.moments.input_variance
    state.moments.top_axis[inputs] = part.moments.top_axis
    if state.log_noise is not None:
        state.log_noise[inputs] = part.log_noise


def _project(state: TrainingState, row: Array) -> Array:
    return state.model.weights.project_to_hidden(state.scale_inputs(row[None]))[0]


class RatingsUpdater:
    """Makes an ordinary update on the columns in which a minibatch has any value."""

    def __init__(self, state: TrainingState, config: TrainingConfig, rng: Random) -> None:
        self.state, self.config, self.rng = state, config, rng
        self._means = asarray_like(state.encoder.input_means, state.model.reference)
        state.moments.input_mean[...] = self._means
        self.optimizer = Optimizer(state, config)
        self.optimizer.input_factors += 1
        self._mean_preactivations = _project(state, self._means)

    def update(self, observed: sparse.csr_array, _: None, rate_fraction: float) -> None:
        """Train on some rows of `encode_observed`, at `rate_fraction` of the full rate."""
        state = self.state
        if observed.nnz:
            self._update_columns(observed, rate_fraction)
        state.n_updates += 1
        if state.n_updates % PENALTY_INTERVAL == 0:
            self._apply_penalty()
            clip_spectral_norm(state.model, state.moments.hidden_mean)
            self._mean_preactivations = _project(state, self._means)

    def _update_columns(self, observed: sparse.csr_array, rate_fraction: float) -> None:
        model = self.state.model
        columns, positions = np.unique(observed.indices, return_inverse=True)
        inputs = as_index_array(columns, model.reference)
        part, means = _select_inputs(self.state, inputs), self._means[inputs]
        x = np.tile(to_host(means), (observed.shape[0], 1))
        missing_mask, rows = (
            np.ones(x.shape),
            np.arange(len(x)).repeat(np.diff(observed.indptr)),
        )
        x[rows, positions], missing_mask[rows, positions] = observed.data, 0

        # The other columns stay at their means, and so act as a bias.
        offset = self._mean_preactivations - _project(part, means)
        hidden_bias = model.hidden.bias.reshape(-1)[: model.weights.n_outputs]
        hidden_bias += offset
        updater = Updater(part, replace(self.config, alpha=0.0), self.rng)
        updater.update(
            asarray_like(x, means), asarray_like(missing_mask, means) > 0, rate_fraction
        )
        hidden_bias -= offset
        self._mean_preactivations = offset + _project(part, means)
        _assign_inputs(self.state, inputs, part)
        self.optimizer.rates[...] = updater.optimizer.rates

    def _apply_penalty(self) -> None:
        """Shrink each column's weights toward their mean over all observed values.

        What all columns share, such as a user's habit of rating high, then reaches the
        columns that have too few values to learn it.
        """
        counts, weights = self.state.statistics.count, self.state.model.weights
        mean = weights.project_to_hidden(
            asarray_like(counts[None] / counts.sum(), self._means)
        )
        target = namespace(mean).broadcast_to(mean, weights.matrix.shape)
        self.optimizer.apply_penalty(PENALTY_INTERVAL, target)
