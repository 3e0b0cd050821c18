"""Some columns of a `Dataset`, in the forms that encoders are fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from .._backend.arrays import (
    Array,
    as_index_array,
    cast,
    namespace,
    to_dense,
    to_host,
    to_host_float64,
)
from .._backend.operations import Operations, choose_operations
from ..families import Summary
from .asinh import apply_asinh
from .dataset import Dataset
from .outliers import mask_outliers


@dataclass(frozen=True)
class ColumnView:
    """Reads `columns`, masks the values outside `bounds`, and applies `asinh_scale`."""

    dataset: Dataset
    columns: np.ndarray
    bounds: np.ndarray | None = None
    asinh_scale: np.ndarray | None = None

    def _read(self, dataset: Dataset) -> Array:
        X = dataset.read()
        if len(self.columns) < dataset.n_columns:
            X = X[:, as_index_array(self.columns, X)]
        X = X if self.bounds is None else mask_outliers(X, self.bounds)
        return apply_asinh(to_dense(X), self.asinh_scale)

    def iter_blocks(self) -> Iterator[Array]:
        """Yield all rows, in dense blocks on the data's device."""
        return map(self._read, self.dataset.iter_blocks(2 * self.dataset.n_columns))

    def iter_columns(self) -> Iterator[np.ndarray]:
        """Yield each column as a float64 array, without the asinh transform."""
        for j, values in enumerate(self.dataset.iter_columns(self.columns)):
            lower, upper = (-np.inf, np.inf) if self.bounds is None else self.bounds[:, j]
            yield np.where((values < lower) | (values > upper), np.nan, values)

    def subsample(
        self, max_values: int, min_rows: int, max_rows: int = 2**31
    ) -> np.ndarray:
        """Return random rows with about `max_values` values in all, as a float64 array."""
        n_rows = min(max(max_values // self.dataset.n_columns, min_rows), max_rows)
        return to_host_float64(self._read(self.dataset.subsample(n_rows)))

    def summarize(self) -> Summary:
        """Return the statistics of each column. A variance may overflow to infinity."""
        ops = choose_operations(self.dataset.X, len(self.dataset) * len(self.columns))
        with np.errstate(over="ignore", invalid="ignore"):
            summaries = (_summarize_block(block, ops) for block in self.iter_blocks())
            return reduce(Summary.merge, summaries)


def _summarize_block(X: Array, ops: Operations) -> Summary:
    xp, count = namespace(X), np.full(X.shape[1], float(len(X)))
    statistics = ops.scan_columns(X)
    if not xp.isfinite(statistics[2]).all():
        X = cast(X, xp.float64)
        if xp.isinf(X).any():
            raise ValueError("Input X contains infinity.")
        observed = ~xp.isnan(X)
        count, n_nonzero = to_host_float64(observed.sum(0)), (observed & (X != 0)).sum(0)
        # The scan sums differences from the first row. With the minima as that row and in
        # place of NaN, missing values add nothing.
        minima = xp.min(xp.where(observed, X, xp.inf), axis=0)
        minima = xp.where(observed.any(0), minima, 0.0)
        X = xp.concat([minima[None], xp.where(observed, X, minima)])
        statistics = (*ops.scan_columns(X)[:4], n_nonzero)
    minimum, maximum, total, squares, n_nonzero = map(to_host, statistics)
    n = count.clip(1)
    variance = (squares / n - (total / n) ** 2).clip(0)
    mean = to_host_float64(X[0]) + total / n
    return Summary(count, mean, variance, minimum, maximum, n_nonzero / n)


def pool_summary(summary: Summary, n_channels: int) -> Summary:
    """Give each column the statistics of its channel, except for its count.

    A channel is the columns that lie a multiple of `n_channels` apart.
    """
    grouped = Summary(**{k: a.reshape(-1, n_channels) for k, a in vars(summary).items()})
    weights = grouped.count / grouped.count.sum(0).clip(1e-300)
    mean = (weights * grouped.mean).sum(0)
    is_used = (grouped.count > 0) | ~grouped.count.any(0)
    pooled = {
        "mean": mean,
        "variance": (weights * (grouped.variance + (grouped.mean - mean) ** 2)).sum(0),
        "minimum": grouped.minimum.min(0, where=is_used, initial=np.inf),
        "maximum": grouped.maximum.max(0, where=is_used, initial=-np.inf),
        "density": (weights * grouped.density).sum(0),
    }
    return replace(summary, **{k: np.tile(a, len(weights)) for k, a in pooled.items()})
