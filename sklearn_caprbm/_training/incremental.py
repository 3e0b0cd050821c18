"""How a fitted model takes more rows, in `partial_fit` or a warm start.

A `ReplayBuffer` represents the earlier rows. The encoder is refitted from it when due, and
it supplies the rows for the updates that a chunk alone could not fill.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._backend.arrays import cast, get_float_dtype, stack_rows, to_dense, to_host
from .._backend.random import RandomStream
from .._preprocessing.dataset import Dataset
from .._preprocessing.encoders import TableEncoder
from .._preprocessing.fitting import (
    add_categories,
    fit_encoder,
    restore_categories,
    warn_of_outliers,
)
from .._preprocessing.outliers import MIN_CLUSTER_ROWS
from .._preprocessing.replay import ReplayBuffer
from .config import TrainingConfig
from .model_state import ModelState, StreamState
from .request import TrainingRequest
from .state import TrainingState
from .statistics import SufficientStatistics

_MAX_OUT_OF_RANGE_FRACTION = 0.01  # of all rows; more make a refit due
_REFIT_GROWTH = 1.25  # so the encoder's statistics cover at least 80% of the rows
_MAX_ENCODER_ROWS = 2**17
_MIN_ROWS_TO_KEEP_WEIGHTS = 100
_MAX_STANDARD_ERRORS = 4  # by which a chunk may shift the mean of a minibatch


@dataclass(frozen=True)
class Increment:
    """The encoder and the stream, after a chunk has been added.

    Attributes
    ----------
    encoder_rows : Dataset or None
        The rows that the encoder has just been fitted on, if it has.
    reinitializes : bool
        Whether the model must be trained again from the buffer.
    """

    encoder: TableEncoder
    stream: StreamState
    encoder_rows: Dataset | None = None
    reinitializes: bool = False


def _count_out_of_range(chunk: Dataset, encoder: TableEncoder) -> np.ndarray:
    (minimum, maximum), counts = encoder.training_range, np.zeros(chunk.n_columns)
    for block in chunk.iter_blocks(chunk.n_columns):
        X = to_host(to_dense(block.read()))
        counts += ((minimum > X) | (maximum < X)).sum(axis=0)
    return counts


def _refill_buffer(previous: ModelState, rng: np.random.Generator) -> ReplayBuffer:
    """Return a buffer of the model's own samples, or an empty one if those are poor."""
    encoder, statistics = previous.encoder, previous.statistics
    if not previous.has_converged_chains or encoder.ignores_missing:
        return ReplayBuffer()
    n_rows = math.ceil(min(statistics.n_rows, 2**22 / encoder.n_columns, 2**14))
    X = previous.sample(
        n_rows, seed=(previous.seed, RandomStream.REPLAY, previous.n_updates)
    )
    X = cast(X, encoder.reference.dtype)
    dataset = Dataset(X, np.arange(n_rows), weight_scale=statistics.weight / n_rows)
    return ReplayBuffer().add(dataset, rng)


def _is_poorly_initialized(previous: ModelState) -> bool:
    """Return whether the weights started from a stream's first few rows, or equal rows."""
    minimum, maximum = previous.base_encoder.training_range
    has_few_rows = previous.stream.n_encoder_rows < _MIN_ROWS_TO_KEEP_WEIGHTS
    return (has_few_rows and not previous.n_updates_at_fit_end) or not (
        minimum < maximum
    ).any()


def _refit_encoder(
    request: TrainingRequest,
    previous: ModelState | None,
    stream: StreamState,
    rng: np.random.Generator,
    has_drifted: bool,
) -> Increment:
    spec = request.encoder_spec
    rows = stream.buffer.to_dataset(_MAX_ENCODER_ROWS, rng, sort=request.params["shuffle"])
    rows = replace(rows, weight_scale=stream.buffer.total_weight / stream.n_rows)
    stream = replace(stream, n_encoder_rows=stream.n_rows, n_out_of_range=0)
    if previous is not None and get_float_dtype(rows.X) != previous.encoder.reference.dtype:
        rows = replace(rows, X=cast(rows.X, previous.encoder.reference.dtype))
    encoder = fit_encoder(rows, spec, warn=False)
    if previous is None or _is_poorly_initialized(previous):
        return Increment(encoder, stream, rows, reinitializes=True)
    if encoder.has_same_kinds(previous.base_encoder):
        encoder = restore_categories(
            encoder, previous.base_encoder, spec, 1 / stream.n_rows
        )
        return Increment(encoder, stream, rows)
    # Another family means training again from the buffer, so that must represent all rows.
    # The evidence for it must come from real rows, not from the model's own samples.
    if stream.is_complete and (has_drifted or 2 * stream.n_real_rows >= stream.n_rows):
        return Increment(encoder, stream, rows, reinitializes=True)
    return Increment(previous.base_encoder, stream)


def add_chunk(
    request: TrainingRequest, chunk: Dataset, previous: ModelState | None
) -> Increment:
    """Add `chunk` to the buffer, and refit or extend the encoder."""
    stream = StreamState() if previous is None else previous.stream
    n_rows = (stream.n_rows or (previous.statistics.n_rows if previous else 0)) + len(chunk)
    rng = np.random.default_rng((request.seed, RandomStream.REPLAY, round(n_rows)))
    is_refit_due, has_drifted = True, False
    if previous is not None:
        counts = stream.n_out_of_range + _count_out_of_range(chunk, previous.base_encoder)
        has_drifted = counts.max() >= max(
            _MAX_OUT_OF_RANGE_FRACTION * n_rows, MIN_CLUSTER_ROWS
        )
        has_grown = request.incremental and n_rows >= _REFIT_GROWTH * stream.n_encoder_rows
        is_refit_due = (has_drifted or has_grown) and not previous.base_encoder.is_frozen
        stream = replace(stream, n_out_of_range=counts)
        if not stream.n_rows and (request.incremental or is_refit_due):
            buffer = _refill_buffer(previous, rng)
            stream = replace(stream, buffer=buffer, is_complete=len(buffer) > 0)
    stream = replace(
        stream,
        buffer=stream.buffer.add(chunk, rng),
        n_rows=n_rows,
        n_real_rows=stream.n_real_rows + len(chunk),
    )
    is_representative = stream.is_complete or 2 * stream.n_real_rows >= n_rows
    if previous is None or (is_refit_due and is_representative):
        increment = _refit_encoder(request, previous, stream, rng, has_drifted)
    else:
        increment = Increment(previous.base_encoder, stream)
    spec = request.encoder_spec
    warn_of_outliers(chunk, increment.encoder, spec)
    return replace(
        increment, encoder=add_categories(increment.encoder, chunk, spec, 1 / n_rows)
    )


def _compute_chunk_fraction(
    state: TrainingState, chunk: SufficientStatistics, batch_size: int
) -> float:
    """Return the greatest fraction of a minibatch that can come from the chunk.

    The mean of each input must stay within the sampling noise of its mean over all rows.
    A chunk with lower sample weights than the earlier rows gets a smaller fraction.
    """
    total = state.statistics
    shift = (chunk.means - total.means) * (chunk.count > 0)
    # The second term lets a rare input occur once.
    variance = to_host(state.moments.input_variance) + 1 / batch_size
    n_standard_errors = abs(shift / np.sqrt(variance / batch_size)).max()
    relative_weight = (chunk.weight / chunk.n_rows) / (total.weight / total.n_rows)
    return float(min(relative_weight, 1) / max(n_standard_errors / _MAX_STANDARD_ERRORS, 1))


def select_training_rows(
    chunk: Dataset,
    chunk_statistics: SufficientStatistics | None,
    increment: Increment,
    state: TrainingState,
    config: TrainingConfig,
    seed: int,
) -> Dataset:
    """Return the rows for one pass: some of the chunk's, and others from the buffer.

    A call makes the chunk's fraction of the updates that `fit` would make on all rows, and
    at least one pass. `chunk_statistics` is None if all rows are to come from the buffer.
    """
    stream = increment.stream
    n_new_rows = stream.n_rows if increment.reinitializes else len(chunk)
    # More than one update for each row overfits, since a stream does not tune its penalty.
    n_updates = max(min(config.n_fit_updates / stream.n_rows, 1) * n_new_rows, 1)
    n_rows, n_chunk_rows = max(round(n_updates) * config.batch_size, len(chunk)), 0
    if chunk_statistics is not None:
        fraction = _compute_chunk_fraction(state, chunk_statistics, config.batch_size)
        n_chunk_rows = min(round(fraction * n_rows), len(chunk))
    if n_chunk_rows == n_rows or not len(stream.buffer):
        return chunk
    rng = np.random.default_rng((seed, RandomStream.REPLAY, state.n_updates, 1))
    X, indices = stream.buffer.sample(n_rows - n_chunk_rows, rng)
    indices = rng.permutation(np.r_[indices, X.shape[0] : X.shape[0] + n_chunk_rows])
    return Dataset(stack_rows([X, chunk.subsample(n_chunk_rows, seed).read()]), indices)
