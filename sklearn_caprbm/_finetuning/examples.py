"""Rows with their targets: their order, their folds and their minibatches."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from .._backend.arrays import Array, as_index_array, asarray_like
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._inference.posterior import Posterior
from .._preprocessing.dataset import Dataset, are_repeats_unlikely, compute_row_keys
from .inputs import InputEncoder

_MAX_CACHED_VALUES = 2**24
_MIN_VALIDATION_ROWS = 1000
_MAX_VALIDATION_ROWS = 5000
_MIN_MINORITY_ROWS = 100  # Validation rows whose target is not the most frequent one.
_MAX_FOLDS = 5

# Pairs of inputs x and their y.
type Batches = Iterator[tuple[Array, Array]]


@dataclass(frozen=True)
class Examples:
    """Rows in an order that depends on their content alone.

    Attributes
    ----------
    y : ndarray of shape (n_rows, n_outputs)
        The targets as numbers. For unlabeled rows, n_outputs is 0.
    groups : ndarray of shape (n_rows,)
        The rows of a group are duplicates, and must be in the same fold.
    """

    rows: Dataset
    y: np.ndarray
    groups: np.ndarray

    @classmethod
    def from_arrays(cls, X: Array, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """Return the examples, in which an integer weight equals repeating the row."""
        indices = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
        keys, log_n_possible = compute_row_keys(X, indices)
        pairs = np.column_stack([keys, y[indices]])
        order = np.lexsort(pairs.T[::-1])
        pairs, indices = pairs[order], indices[order]
        is_first = np.r_[True, (pairs[1:] != pairs[:-1]).any(axis=1)]
        totals = np.bincount(
            np.cumsum(is_first) - 1, None if weights is None else weights[indices]
        )
        indices = indices[is_first]
        groups = np.unique(pairs[is_first, 0], return_inverse=True)[1]
        if are_repeats_unlikely(groups[-1] + 1, log_n_possible):
            rows = Dataset(X, indices, totals / totals.mean())
        else:
            # If few rows are possible, test rows will also duplicate training rows.
            repeated = Dataset.from_array(indices, totals)
            rows = Dataset(X, indices[repeated.indices], repeated.weights)
            groups = np.arange(len(rows))
        return cls(rows, y[rows.indices], groups)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def weights(self) -> np.ndarray:
        """The weight of each row."""
        return np.ones(len(self)) if self.rows.weights is None else self.rows.weights

    def make_folds(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Return the indices of disjoint validation folds, stratified by the first output.

        One fold is enough for many rows, and few rows get up to `_MAX_FOLDS`.
        """
        y = self.y[np.unique(self.groups, return_index=True)[1]]
        n_groups = len(y)
        n_minority = n_groups - np.unique(y, axis=0, return_counts=True)[1].max() + 1
        n_required = max(_MIN_VALIDATION_ROWS, _MIN_MINORITY_ROWS * n_groups / n_minority)
        fold_size = max(n_required, min(n_groups / 10, _MAX_VALIDATION_ROWS))
        fold_size = min(fold_size, n_groups / _MAX_FOLDS)
        n_splits = round(n_groups / fold_size)
        order = np.lexsort((rng.random(n_groups), y[:, 0]))
        row_folds = np.argsort(order)[self.groups] % n_splits
        n_folds = min(math.ceil(n_required / fold_size), n_splits)
        return [np.flatnonzero(row_folds == fold) for fold in range(n_folds)]


class BatchLoader:
    """Encodes examples on demand, or only once if their inputs fit in the cache."""

    def __init__(
        self, examples: Examples, encoder: InputEncoder, posterior: Posterior
    ) -> None:
        self.examples, self._encoder, self._posterior = examples, encoder, posterior
        self._cache = None
        self._y = asarray_like(examples.y, posterior.model.reference)
        if len(examples) * encoder.n_inputs <= _MAX_CACHED_VALUES:
            indices = np.arange(len(examples))
            blocks = make_row_blocks(len(examples), encoder.n_inputs, self._y)
            self._cache = map_blocks(lambda block: self.load(indices[block])[0], blocks)

    def load(self, indices: np.ndarray) -> tuple[Array, Array]:
        """Return the inputs x and the y of the examples at `indices`."""
        device_indices = as_index_array(indices, self._y)
        if self._cache is not None:
            return self._cache[device_indices], self._y[device_indices]
        X = self.examples.rows[indices].read()
        return self._encoder.encode(X, self._posterior), self._y[device_indices]

    def iter_blocks(self, indices: np.ndarray) -> Batches:
        """Yield the examples at `indices` once, in row blocks."""
        row_width = max(self._encoder.n_inputs, self._posterior.model.row_width)
        for block in make_row_blocks(len(indices), row_width, self._y):
            yield self.load(indices[block])

    def iter_batches(
        self, indices: np.ndarray, batch_size: int, rng: np.random.Generator
    ) -> Batches:
        """Yield minibatches indefinitely, with each example in proportion to its weight."""
        rows, batch_size = self.examples.rows[indices], min(batch_size, len(indices))
        n_batches = min(max(2**18 // (batch_size * self._encoder.n_inputs), 1), 32)
        n_rows, queue = n_batches * batch_size, indices[:0]
        while True:
            while len(queue) < n_rows:
                queue = np.r_[queue, rng.permutation(indices[rows.resample_positions(rng)])]
            (x, y), queue = self.load(queue[:n_rows]), queue[n_rows:]
            for start in range(0, n_rows, batch_size):
                yield x[start : start + batch_size], y[start : start + batch_size]
