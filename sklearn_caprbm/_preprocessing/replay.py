"""A uniform sample of a stream's rows, bounded in bytes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from .._backend.arrays import Array, as_index_array, stack_rows
from .dataset import Dataset

MAX_BYTES = 64 * 2**20
_THINNING_FRACTION = 0.75  # of the rows, which stay when the buffer is full


def _count_bytes(X: Array) -> int:
    """Return the size of the rows and of their weights."""
    n_bytes = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    return int(n_bytes) + 16 * X.shape[0]


@dataclass(frozen=True)
class _Segment:
    """Stored rows, and the total sample weight that each one represents."""

    X: Array
    weights: np.ndarray

    @cached_property
    def cumulative_weights(self) -> np.ndarray:
        return np.cumsum(self.weights)

    def take(self, indices: np.ndarray) -> _Segment:
        return _Segment(self.X[as_index_array(indices, self.X)], self.weights[indices])


def _join(segments: list[_Segment]) -> _Segment:
    weights = np.concatenate([segment.weights for segment in segments])
    return _Segment(stack_rows([segment.X for segment in segments]), weights)


@dataclass(frozen=True)
class ReplayBuffer:
    """An immutable sample of rows, before encoding, in the arrays that they came in.

    Every row that was added is in the buffer with probability `keep_probability`. That
    falls whenever the buffer exceeds `MAX_BYTES`, and the weights rise to compensate.

    Attributes
    ----------
    segments : tuple
        The rows. Each segment is over twice as long as the next, so there are few, and
        `add` copies a row only a logarithmic number of times.
    """

    segments: tuple[_Segment, ...] = ()
    keep_probability: float = 1.0

    def __len__(self) -> int:
        return sum(len(segment.weights) for segment in self.segments)

    @property
    def total_weight(self) -> float:
        """An estimate of the sum of the sample weights of all rows that were added."""
        return float(sum(segment.cumulative_weights[-1] for segment in self.segments))

    def add(self, rows: Dataset, rng: np.random.Generator) -> Self:
        """Return the buffer with a copy of `rows`, or of a random part of them."""
        bytes_per_row = _count_bytes(rows.X) / rows.X.shape[0]
        n_bytes = sum(_count_bytes(segment.X) for segment in self.segments)
        n_bytes += round(self.keep_probability * len(rows) * bytes_per_row)
        fraction = 1.0 if n_bytes <= MAX_BYTES else _THINNING_FRACTION * MAX_BYTES / n_bytes
        probability, segments = self.keep_probability * fraction, list(self.segments)
        if fraction < 1 and segments:
            kept = [
                s.take(np.flatnonzero(rng.random(len(s.weights)) < fraction))
                for s in segments
            ]
            joined = _join(kept)
            segments = [replace(joined, weights=joined.weights / fraction)]
        rows = rows[np.flatnonzero(rng.random(len(rows)) < probability)]
        segments.append(_Segment(rows.read(), rows.sample_weight / probability))
        segments = [segment for segment in segments if len(segment.weights)]
        while len(segments) > 1 and len(segments[-2].weights) <= 2 * len(
            segments[-1].weights
        ):
            segments[-2:] = [_join(segments[-2:])]
        return type(self)(tuple(segments), probability)

    def to_dataset(
        self, max_rows: int, rng: np.random.Generator, *, sort: bool = True
    ) -> Dataset:
        """Return all rows with their relative weights, or about `max_rows` random ones.

        `sort` is as in `Dataset.from_array`.
        """
        fraction = max_rows / len(self)
        joined = _join(
            [
                s.take(np.flatnonzero(rng.random(len(s.weights)) < fraction))
                for s in self.segments
            ]
        )
        weights = joined.weights / joined.weights.mean()
        return Dataset.from_array(
            joined.X, None if np.allclose(weights, 1) else weights, sort=sort
        )

    def sample(self, n_rows: int, rng: np.random.Generator) -> tuple[Array, np.ndarray]:
        """Return distinct rows, and indices into them of a stratified sample by weight."""
        positions = (np.arange(n_rows) + rng.random(n_rows)) * (self.total_weight / n_rows)
        parts, all_indices, n_distinct = [], [], 0
        for segment in self.segments:
            cumulative = segment.cumulative_weights
            inside = positions[(positions >= 0) & (positions < cumulative[-1])]
            distinct, indices = np.unique(
                cumulative.searchsorted(inside), return_inverse=True
            )
            parts.append(segment.take(distinct).X)
            all_indices.append(n_distinct + indices)
            positions, n_distinct = positions - cumulative[-1], n_distinct + len(distinct)
        return stack_rows(parts), np.concatenate(all_indices)
