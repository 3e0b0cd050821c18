"""Fitting a `Histogram` to a column of numbers or categories."""

from dataclasses import replace

import numpy as np

from .histogram import BORDER_POSITION, Histogram, round_decimals

MAX_BINS = 32
_MAX_INTERVALS = 256
_MAX_CATEGORY_BINS = 128
_MIN_FREQUENT_ROWS = 5  # a value with fewer rows is infrequent


def find_resolution(values: np.ndarray) -> float:
    """Return the spacing of the grid that sorted, distinct `values` lie on, or 0."""
    for n_decimals in range(7):
        scaled = values * 10.0**n_decimals
        integers = np.round(scaled)
        largest = abs(integers).max()
        if largest >= 2**53 or (n_decimals and largest > 10**11):
            break
        # Short decimals may have been stored as float32. Integers are exact.
        tolerance = (1.2e-7 if largest <= 10**6 else 1e-15) if n_decimals else 0
        if (abs(scaled - integers) <= tolerance * abs(integers)).all():
            divisor = np.gcd.reduce(np.diff(integers).astype(np.int64))
            return max(divisor, 1) / 10.0**n_decimals
    gaps = np.diff(values)
    if not len(gaps) or gaps.sum() > 10**4 * gaps.min():
        return 0.0
    # If rounded values were rescaled, their gaps are multiples of the smallest one.
    multiples = np.round(gaps / gaps.min())
    resolution = gaps.sum() / multiples.sum()
    return float(resolution) if abs(gaps / resolution - multiples).max() < 0.01 else 0.0


def _count_values(
    column: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct values, their row counts, and their weighted counts.

    An empty column gets the one value 0.
    """
    observed = ~np.isnan(column)
    values, inverse, counts = np.unique(
        column[observed], return_inverse=True, return_counts=True
    )
    if not len(values):
        return np.zeros(1), np.ones(1, np.int64), np.ones(1)
    weights = None if weights is None else weights[observed]
    return values, counts, np.bincount(inverse, weights).astype(float)


def _find_interval_starts(
    values: np.ndarray, counts: np.ndarray, is_point_mass: np.ndarray
) -> np.ndarray:
    """Return the index of each interval's first value. A point mass is an interval."""
    counts = np.where(is_point_mass, 0, counts)
    ranks, n_rows = np.cumsum(counts) - counts / 2, counts.sum()
    size = max(n_rows / _MAX_INTERVALS, min(n_rows / 4, 10), 1)
    # Intervals have `size` rows, but halve toward both ends to follow long tails.
    tail_edges = size / 2.0 ** np.arange(1, max(np.log2(size / 4), 1))
    edges = np.linspace(0, n_rows, max(round(n_rows / size), 1) + 1)
    groups = np.sort(np.r_[edges, tail_edges, n_rows - tail_edges]).searchsorted(ranks)
    is_start = np.r_[True, (np.diff(groups) > 0) | is_point_mass[1:] | is_point_mass[:-1]]
    # An interval is uniform, so it is split at a gap that makes up most of its span.
    starts, gaps = np.flatnonzero(is_start), np.diff(values, prepend=values[0])
    spans = (np.maximum.reduceat(values, starts) - values[starts])[np.cumsum(is_start) - 1]
    median_gap = np.median(gaps[1:]) if len(values) > 1 else 0
    return np.flatnonzero(is_start | ((gaps > 0.75 * spans) & (gaps > 20 * median_gap)))


def _fit_intervals(column: np.ndarray, weights: np.ndarray | None) -> Histogram:
    """Return a histogram in which each interval is a bin."""
    values, counts, weighted_counts = _count_values(column, weights)
    n_rows, n_values, step = counts.sum(), len(values), find_resolution(values)
    # Values that occur once predict unseen ones (Good-Turing). With few, there are none.
    is_discrete = n_values <= 2 * _MAX_INTERVALS and 3 * np.sum(counts == 1) <= n_values
    is_discrete |= n_values <= min(MAX_BINS, n_rows / 3)
    is_point_mass = is_discrete | (counts >= max(_MIN_FREQUENT_ROWS, n_rows / 500))
    starts = _find_interval_starts(values, counts, is_point_mass)
    ends = np.r_[starts[1:], n_values] - 1
    low, high = values[starts], values[ends]
    totals = np.add.reduceat(weighted_counts, starts)
    mean = (np.add.reduceat(weighted_counts * values, starts) / totals).clip(low, high)

    # Each interval grows toward its neighbors, by up to twice the spacing of its values.
    median_gap = np.median(np.diff(values)) if n_values > 1 else 0
    max_growth = 2 * np.maximum((high - low) / (ends - starts + 1), median_gap)
    max_growth[is_point_mass[starts]] = 0
    gaps = low[1:] - high[:-1]
    upward = np.minimum(BORDER_POSITION * gaps, max_growth[:-1])
    upward = np.floor(upward / step) * step if step else upward
    downward = np.minimum(gaps - upward - step, max_growth[1:])
    if step:
        downward = np.floor(downward / step + 1e-3).clip(0) * step
    else:
        downward = np.minimum(downward, (1 - BORDER_POSITION) * gaps)
    edges, growth = np.array([low, high]), np.array([np.r_[0, -downward], np.r_[upward, 0]])
    low, high = np.where(growth, round_decimals(edges + growth, step), edges)
    return Histogram(low, high, mean, totals, np.arange(len(low)), step)


def standardize_robustly(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `values` with weighted mean 0 and variance 1, after shortening their tails."""

    def standardize(values: np.ndarray) -> np.ndarray:
        values = values - np.average(values, weights=weights)
        values /= abs(values).max() or 1  # avoids overflow
        return values / (np.sqrt(np.average(values**2, weights=weights)) or 1)

    return standardize(np.arcsinh(standardize(values) / 2))


def fit_numeric_histogram(
    column: np.ndarray, weights: np.ndarray | None, n_bins: int = MAX_BINS
) -> Histogram:
    """Return about `n_bins` ordered bins. Each frequent value gets a bin of its own."""
    histogram = _fit_intervals(column, weights)
    counts = histogram.counts
    if len(counts) <= n_bins:
        return histogram
    min_count = max(counts.sum() / n_bins, np.sort(counts)[-n_bins // 2])
    is_frequent = (histogram.low == histogram.high) & (counts >= min_count)
    other_counts = np.where(is_frequent, 0, counts)
    quantiles = (np.cumsum(other_counts) - other_counts / 2) / (other_counts.sum() or 1)
    scores = standardize_robustly(histogram.mean, counts)
    # The edges lie between those of equal-frequency and of equal-width bins.
    positions = 0.7 * quantiles + 0.3 * ((scores - scores[0]) / (scores[-1] - scores[0]))
    n_other_bins = max(n_bins - 2 * is_frequent.sum(), n_bins // 3)
    groups = np.floor(positions * n_other_bins * 0.9999)
    is_start = (np.diff(groups) > 0) | is_frequent[1:] | is_frequent[:-1]
    return replace(histogram, bins=np.r_[0, np.cumsum(is_start)])


def _select_own_bins(counts: np.ndarray, n_existing_bins: int) -> np.ndarray:
    """Return a mask of the categories that get a bin of their own."""
    if n_existing_bins + len(counts) <= MAX_BINS:
        return np.ones(len(counts), bool)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return (counts >= _MIN_FREQUENT_ROWS) & (n_existing_bins + ranks < _MAX_CATEGORY_BINS)


def fit_categorical_histogram(column: np.ndarray, weights: np.ndarray | None) -> Histogram:
    """Return a bin for each category. Among many, the infrequent ones share the last."""
    categories, counts, weighted_counts = _count_values(column, weights)
    has_bin = _select_own_bins(counts, 0)
    bins = np.where(has_bin, np.cumsum(has_bin) - 1, has_bin.sum())
    return Histogram.from_categories(categories, weighted_counts, bins)


def extend_histogram(histogram: Histogram, values: np.ndarray, weight: float) -> Histogram:
    """Add the new categories in `values`, of which each entry counts as `weight` rows."""
    categories, counts, _ = _count_values(values, None)
    sizes = np.bincount(histogram.bins)
    has_bin = _select_own_bins(counts, len(sizes))
    shared_bin = sizes.argmax() if sizes.max() > 1 else len(sizes) + has_bin.sum()
    bins = np.where(has_bin, len(sizes) + np.cumsum(has_bin) - 1, shared_bin)
    return histogram.merge(Histogram.from_categories(categories, weight * counts, bins))
