"""The one outlier rule.

A column's *bounds* lie a margin beyond the range of its inliers. Training reads a value
outside them as missing, and all other methods warn of it. `MIN_CLUSTER_ROWS` values at one
end of a column are inliers, however distant they are.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from .._backend.arrays import (
    Array,
    asarray_like,
    cast,
    get_float_dtype,
    namespace,
    to_dense,
    to_host,
)
from ..exceptions import _warn
from ..families import Bernoulli, Family, Ordinal
from .schema import Column, Schema

type Margins = tuple[float, float]  # below and above

MIN_CLUSTER_ROWS = 5
# Intensities are scaled by their range, and have no tail below their background.
INTENSITY_MARGINS = 0.5, 2


def get_outlier_margins(family: Family) -> Margins:
    """Return the distances from the inliers to the bounds, in multiples of their range.

    They are infinite for a family whose encoding does not depend on the extreme values.
    """
    if isinstance(family, Bernoulli) and family.rescale:
        return INTENSITY_MARGINS
    is_sensitive = family._rescales and not isinstance(family, Bernoulli)
    return (10, 10) if is_sensitive or isinstance(family, Ordinal) else (np.inf, np.inf)


def add_margins(low: np.ndarray, high: np.ndarray, margins: Margins) -> np.ndarray:
    """Return the bounds for inliers from `low` to `high`; infinite if those are equal."""
    with np.errstate(over="ignore"):
        width = np.where(high > low, high - low, np.inf)
        bounds = np.array([low - margins[0] * width, high + margins[1] * width])
    return np.where(np.isnan(bounds), [[-np.inf], [np.inf]], bounds)


def _keep_smallest(smallest: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Merge `values` into the sorted, smallest values of each column. NaN sorts last."""
    merged = np.partition(np.vstack([smallest, values]), len(smallest) - 1, axis=0)
    return np.sort(merged[: len(smallest)], axis=0)


def compute_outlier_bounds(
    blocks: Iterable[np.ndarray], n_columns: int, n_channels: int, margins: Margins
) -> np.ndarray:
    """Return the lower and upper bounds of each column, in one pass over row blocks.

    Columns that lie a multiple of `n_channels` apart share their bounds, and a row counts
    once for all of them. So 1 suits pixels, and `n_columns` suits a table.
    """
    if np.isinf(margins).all():
        return np.tile([[-np.inf], [np.inf]], n_columns)
    smallest = negated_largest = np.full((2 * MIN_CLUSTER_ROWS, n_channels), np.nan)
    for block in blocks:
        grouped = block.reshape(len(block), -1, n_channels)
        minima, maxima = (
            f.reduce(grouped, axis=1).astype(float) for f in (np.fmin, np.fmax)
        )
        smallest = _keep_smallest(smallest, minima)
        negated_largest = _keep_smallest(negated_largest, -maxima)
    largest = -negated_largest
    low, high = smallest[MIN_CLUSTER_ROWS - 1], largest[MIN_CLUSTER_ROWS - 1]
    # The range means little unless as many rows again lie inside it. Otherwise, as in a
    # column with a few amounts among zeros, every value is an inlier.
    is_reliable = (smallest[-1] < high) & (largest[-1] > low)
    low, high = np.where(is_reliable, [low, high], [smallest[0], largest[0]])
    for _ in range(2 * MIN_CLUSTER_ROWS):
        lower, upper = add_margins(low, high, margins)
        low = np.fmin.reduce(np.where(smallest >= lower, smallest, low))
        high = np.fmax.reduce(np.where(largest <= upper, largest, high))
    return np.tile(add_margins(low, high, margins), n_columns // n_channels)


def find_outliers(X: Array, bounds: np.ndarray) -> Array:
    """Return a dense mask of the values outside `bounds`, or None if there are none."""
    values = X.data if sparse.issparse(X) else X
    if not min(values.shape) or (
        float(values.min()) >= bounds[0].max() and float(values.max()) <= bounds[1].min()
    ):
        return None
    X = to_dense(X)
    lower, upper = asarray_like(bounds, X, namespace(X).float64)
    # Infinity is an error, which encoding raises.
    outlier_mask = ((lower > X) | (upper < X)) & ~namespace(X).isinf(X)
    return outlier_mask if outlier_mask.any() else None


def mask_outliers(X: Array, bounds: np.ndarray) -> Array:
    """Return X with NaN in place of the values outside `bounds`."""
    if (outlier_mask := find_outliers(X, bounds)) is None:
        return X
    X = cast(to_dense(X), get_float_dtype(X))
    return namespace(X).where(outlier_mask, np.nan, X)


class OutlierReport:
    """Collects the values outside `bounds` from blocks of rows, for one warning."""

    def __init__(self, bounds: np.ndarray) -> None:
        self._bounds = bounds
        self._found: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, X: Array) -> None:
        """Record each column's number of outliers in X, and one of them."""
        if (outlier_mask := find_outliers(X, self._bounds)) is not None:
            outlier_mask, X = to_host(outlier_mask), to_host(to_dense(X))
            examples = X[outlier_mask.argmax(axis=0), np.arange(X.shape[1])]
            self._found.append((outlier_mask.sum(axis=0), examples))

    def warn(self, schema: Schema | None, advice: str, category: type[Warning]) -> None:
        """Warn if there were outliers, and name the column that had the most."""
        if not self._found:
            return
        counts: Any = sum(counts for counts, _ in self._found)
        index, n_other_columns = int(counts.argmax()), np.count_nonzero(counts) - 1
        example = next(values[index] for n, values in self._found if n[index])
        column = schema.columns[index] if schema else Column(index, "real", "object")
        (example,) = column.decode(np.array([example], float))
        text = f"{example:g}" if column.kind == "real" else str(example)
        subject = f"{counts[index]:,} values" if counts[index] > 1 else "a value"
        others = f" So do {n_other_columns:,} more columns." if n_other_columns else ""
        _warn(
            f"Column {column.name!r} has {subject} far outside the range of the training "
            f"data, such as {text}.{others} {advice}",
            category,
        )
