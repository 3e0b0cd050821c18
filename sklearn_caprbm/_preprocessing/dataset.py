"""A weighted selection of the rows of an array, which is read in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from .._backend.arrays import Array, as_index_array, to_dense, to_host, to_host_float64
from .._backend.random import resample_systematic
from .._backend.row_blocks import make_row_blocks

MAX_TABLE_COLUMNS = 256  # wider data is treated as a matrix of like columns
_MAX_EXPANDED_ROWS = 10**6


def _hash_rows(X: Array) -> np.ndarray:
    """Return a random projection of each row, which depends on its values alone."""
    n_rows, n_columns = X.shape
    projection = np.random.default_rng(0).random(n_columns) + 1
    missing_code = -0.618  # any number that data is unlikely to hold
    if sparse.issparse(X):
        values = np.nan_to_num(X.data.astype(float), nan=missing_code)
        return sparse.csr_array((values, X.indices, X.indptr), X.shape) @ projection
    keys = np.empty(n_rows)
    for rows in make_row_blocks(n_rows, 8 * n_columns, keys):
        block = to_host(X[rows]).astype(float, order="C")
        keys[rows] = np.vecdot(block, projection)
        if np.isnan(keys[rows]).any():
            keys[rows] = np.vecdot(np.nan_to_num(block, nan=missing_code), projection)
    return keys


def compute_row_keys(X: Array, indices: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a sort key for each row at `indices`, and the log of the possible row count.

    Equal rows have equal keys. The keys of a table come from ranks, so that they do not
    depend on the units of its columns.
    """
    if X.shape[1] > MAX_TABLE_COLUMNS:
        return _hash_rows(X)[indices], np.inf
    keys, log_n_possible, rng = np.zeros(len(indices)), 0.0, np.random.default_rng(0)
    for column in Dataset(X, indices).iter_columns(np.arange(X.shape[1])):
        values, ranks = np.unique(column, return_inverse=True)
        keys += (1 + rng.random()) * ranks
        log_n_possible += np.log(len(values))
    return keys, log_n_possible


def are_repeats_unlikely(n_distinct_rows: int, log_n_possible: float) -> bool:
    """Return whether there are many distinct rows, yet under 1% of the possible ones."""
    return bool(n_distinct_rows >= 64 and np.log(100 * n_distinct_rows) < log_n_possible)


@dataclass(frozen=True)
class Dataset:
    """The rows of `X` at `indices`, which may repeat.

    Attributes
    ----------
    weights : ndarray of shape (n_rows,) or None
        Relative weights, with a mean of 1.
    weight_scale : float
        The user's `sample_weight` for a relative weight of 1. It makes the chunks of a
        stream comparable.
    """

    X: Array
    indices: np.ndarray
    weights: np.ndarray | None = None
    weight_scale: float = 1.0

    @classmethod
    def from_array(
        cls, X: Array, sample_weight: np.ndarray | None = None, *, sort: bool = False
    ) -> Self:
        """Return the rows of positive weight. Integer weights become repeated indices.

        With `sort`, rows are ordered by content, so that training does not depend on their
        order, nor on whether they were repeated or weighted.
        """
        indices, weights = np.arange(X.shape[0]), None
        if sample_weight is not None:
            indices = np.flatnonzero(sample_weight)
            weights = sample_weight[indices]
        if sort:
            keys, log_n_possible = compute_row_keys(X, indices)
            order = np.argsort(keys, kind="stable")
            indices, weights = indices[order], None if weights is None else weights[order]
            _, firsts, groups = np.unique(
                keys[order], return_index=True, return_inverse=True
            )
            totals = np.bincount(groups, weights)
            # Independent samples from so large a space would mostly be unique. If they are
            # not, the counts are survey weights, and no evidence of a larger sample.
            if (
                (totals % 1 == 0).all()
                and are_repeats_unlikely(len(totals), log_n_possible)
                and np.mean(totals == 1) < 0.05
            ):
                return cls(X, indices[firsts], totals / totals.mean(), float(totals.mean()))
        if weights is None:
            return cls(X, indices)
        max_rows = max(_MAX_EXPANDED_ROWS, 10 * len(weights))
        if (weights % 1 == 0).all() and weights.sum() <= max_rows:
            return cls(X, indices.repeat(weights.astype(np.int64)))
        maximum, weights = weights.max(), weights / weights.max()  # avoids overflow
        return cls(X, indices, weights / weights.mean(), float(maximum * weights.mean()))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, indices=self.indices[rows], weights=weights)

    @property
    def n_columns(self) -> int:
        """The number of columns."""
        return self.X.shape[1]

    @property
    def sample_weight(self) -> np.ndarray:
        """The weight of each row, on the user's scale."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return self.weight_scale * weights

    def resample_positions(self, rng: np.random.Generator) -> np.ndarray:
        """Return ``len(self)`` positions, by systematic resampling with `weights`."""
        if self.weights is None:
            return np.arange(len(self))
        return resample_systematic(self.weights, len(self), rng.random())

    def subsample(self, max_rows: int, seed: int = 0) -> Self:
        """Return up to `max_rows` unweighted rows, sampled in proportion to `weights`."""
        rng = np.random.default_rng(seed)
        positions = rng.choice(len(self), min(max_rows, len(self)), replace=False)
        positions = self.resample_positions(rng)[positions]
        return replace(self, indices=self.indices[positions], weights=None)

    def split(self, validation_fraction: float, seed: int) -> tuple[Self, Self]:
        """Return random training and validation sets, with at least one row in each."""
        n_held_out = min(max(round(validation_fraction * len(self)), 1), len(self) - 1)
        order = np.random.default_rng(seed).permutation(len(self))
        validation = self[order[:n_held_out]].subsample(n_held_out, seed)
        return self[np.sort(order[n_held_out:])], validation

    def drop_empty_rows(self) -> Self:
        """Return the rows that have at least one observed value."""
        (first_column,) = self.iter_columns(np.arange(1))
        is_empty = np.isnan(first_column)
        candidates = np.flatnonzero(is_empty)
        for block in make_row_blocks(len(candidates), self.n_columns, self.X):
            rows = candidates[block]
            is_empty[rows] = np.isnan(self[rows].read_float64()).all(axis=1)
        return self[~is_empty]

    def read(self) -> Array:
        """Return the rows, in the array type of `X`."""
        return self.X[as_index_array(self.indices, self.X)]

    def read_float64(self) -> np.ndarray:
        """Return the rows as a dense NumPy array."""
        return to_host_float64(to_dense(self.read()))

    def iter_blocks(self, row_width: int) -> Iterator[Self]:
        """Yield parts that fit in working memory at `row_width` entries for each row."""
        return (self[rows] for rows in make_row_blocks(len(self), row_width, self.X))

    def iter_columns(self, columns: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each of `columns` as a float64 array. Only a few are in memory at once."""
        for group in make_row_blocks(len(columns), len(self) // 4, columns, min_rows=1):
            X = self.X[:, as_index_array(columns[group], self.X)]
            yield from replace(self, X=X).read_float64().T
