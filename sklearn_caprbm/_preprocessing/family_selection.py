"""The families that ``visible="auto"`` selects for numeric columns.

The tests run on a sample of rows. doc/choosing.rst lists them for users.
"""

import math

import numpy as np
from scipy.stats import rankdata

from ..families import Summary
from .dataset import MAX_TABLE_COLUMNS
from .outliers import INTENSITY_MARGINS, compute_outlier_bounds, mask_outliers

MAX_RATINGS_DENSITY = 0.12  # the fraction of values that are observed
MAX_SPARSE_DENSITY = 0.1  # the fraction of values that are nonzero
MIN_MATRIX_COLUMNS = 31  # for pixels, ratings or a common factor
_MAX_BINNED_COLUMNS = 1024
_MAX_SCALE_VALUES = 11  # a rating scale from 0 to 10
_MAX_TOKENS = 32


def _mask_outlying_rows(sample: np.ndarray) -> np.ndarray:
    bounds = compute_outlier_bounds([sample], sample.shape[1], 1, INTENSITY_MARGINS)
    return mask_outliers(sample, bounds)


def _is_binary(values: np.ndarray, n_columns: int) -> bool:
    """Return whether there are two values. In a few columns, they must be 0/1 or -1/1."""
    low, high = values.min(), values.max()
    if ((values > low) & (values < high)).any():
        return False
    if low == high:
        return n_columns > MAX_TABLE_COLUMNS
    return (low, high) in ((0, 1), (-1, 1)) or n_columns >= 8


def _is_sparse_counts(sample: np.ndarray, values: np.ndarray) -> bool:
    """Return whether the values are mostly zero and otherwise small, as word counts are."""
    positive = values[values > 0]
    if values.min() < 0 or len(positive) > MAX_SPARSE_DENSITY * len(values):
        return False
    # A frequent word sometimes occurs once or twice. A measurement such as age does not.
    dense_columns = sample[:, (sample > 0).mean(axis=0) > 0.5]
    has_small_counts = ((dense_columns > 0) & (dense_columns <= 2)).any(axis=0)
    return bool(np.median(positive) <= 2 and has_small_counts.all())


def _is_smooth(sample: np.ndarray) -> bool:
    """Return whether adjacent columns correlate far more than other pairs of columns.

    Vertically adjacent pixels lie an image's width apart, so several lags are tried.
    """
    centered = np.ma.masked_invalid(sample).anom(axis=0).filled(0)
    centered /= abs(centered).max() or 1  # avoids overflow
    total = np.sum(centered**2)
    lags = range(1, math.isqrt(sample.shape[1]) + 1)
    adjacent = max(
        np.einsum("ij,ij", centered[:, lag:], centered[:, :-lag]) for lag in lags
    )
    all_pairs = (np.sum(centered.sum(axis=1) ** 2) - total) / (sample.shape[1] - 1)
    return bool(adjacent - all_pairs > 0.2 * total)


def _is_intensities(values: np.ndarray) -> bool:
    """Return whether the values have a background and a ceiling, as pixels do."""
    values = values[:: len(values) // 2**15 + 1]
    background, bright, brightest = np.quantile(values - values.min(), [0.2, 0.98, 0.995])
    has_shades = len(np.unique(values)) > _MAX_SCALE_VALUES
    return bool(has_shades and 50 * background <= brightest and bright > 0.8 * brightest)


def _find_explained_columns(X: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that one or three principal axes nearly determine."""
    observed = 1.0 * ~np.isnan(X)
    X = np.ma.masked_invalid(X)
    scores = (X.anom(axis=0) / X.std(axis=0)).filled(0)
    variances, axes = np.linalg.eigh(scores.T @ scores / (observed.T @ observed).clip(1))
    variances, explained = variances[:-4:-1], (variances * axes**2)[:, :-4:-1]
    # An axis with the variance of 3 columns or fewer may be one column on its own.
    mask = explained @ (variances > 3) > 0.25
    if mask.sum() < MIN_MATRIX_COLUMNS:
        return np.zeros_like(mask)
    return mask & (explained[mask, 0].mean() > 0.8 or explained[mask].sum(1).mean() > 0.95)


def _find_common_factor_columns(sample: np.ndarray) -> np.ndarray:
    """Return a mask of the columns whose bins would show nothing but a common factor.

    Ranks reveal a skewed factor, and winsorized values one with distant clusters.
    """
    sample, mask = sample[:256], np.zeros(sample.shape[1], bool)
    n_values = 1 + (np.diff(np.sort(sample, axis=0), axis=0) > 0).sum(axis=0)
    is_measured = (n_values > _MAX_SCALE_VALUES) & (np.isnan(sample).mean(axis=0) < 0.7)
    if is_measured.sum() >= MIN_MATRIX_COLUMNS:
        X = sample[:, is_measured]
        low, high = np.nanquantile(X, [0.03, 0.97], axis=0, method="nearest")
        mask[is_measured] = _find_explained_columns(rankdata(X, axis=0, nan_policy="omit"))
        mask[is_measured] |= _find_explained_columns(X.clip(low, high) - low)
    return mask


def select_families(sample: np.ndarray, summary: Summary) -> np.ndarray:
    """Return the name of each column's family. `summary` is that of all rows."""
    n_columns, inliers = sample.shape[1], _mask_outlying_rows(sample)
    values = inliers[~np.isnan(inliers)]
    is_matrix, is_wide = n_columns >= MIN_MATRIX_COLUMNS, n_columns > MAX_TABLE_COLUMNS
    # An ordinal column has at least two inputs, so a wide table's flags are kept apart.
    is_flag = is_wide & summary.find_two_valued() & (summary.minimum == 0)
    is_flag &= summary.maximum <= 1

    if not len(values):
        name = "gaussian" if is_wide else "ordinal"
    elif _is_binary(values, n_columns):
        name = "bernoulli"
    elif len(values) <= MAX_RATINGS_DENSITY * sample.size and (
        is_wide or (is_matrix and len(np.unique(values)) <= _MAX_SCALE_VALUES)
    ):
        name = "gaussian"  # ratings
    elif is_wide and _is_sparse_counts(inliers, values):
        name = "bernoulli"  # word counts
    elif is_matrix and _is_intensities(values) and _is_smooth(inliers):
        name = "bernoulli"  # images with a background
    elif is_wide and _is_smooth(inliers):
        name = "gaussian"  # signals and photographs
    elif (~is_flag).sum() > _MAX_BINNED_COLUMNS and (
        summary.density.mean() > MAX_SPARSE_DENSITY
    ):
        name = "gaussian"
    else:
        names = np.where(is_flag, "bernoulli", "ordinal")
        return np.where(_find_common_factor_columns(sample), "gaussian", names)
    return np.full(n_columns, name)


def _are_tokens(sequences: np.ndarray, values: np.ndarray, is_image: bool) -> bool:
    """Return whether a few integers are labels. `sequences` is (row, position, channel)."""
    distinct = np.unique(values)
    if len(distinct) > min(_MAX_TOKENS, len(values) / 20) or (distinct % 1).any():
        return False
    if not is_image and np.mean(values == distinct[0]) > 0.5:
        return True  # sparse counts
    # Amounts change in small steps, whereas labels follow each other in any order.
    before, after = sequences[:, :-1], sequences[:, 1:]
    is_change = abs(after - before) > 0
    if not is_change.any():
        return True
    # Many shades can be the labels of an image only if they form flat regions.
    if (
        is_image
        and len(distinct) > _MAX_SCALE_VALUES
        and is_change[before > distinct[0]].mean() > 0.5
    ):
        return False
    before, after = before[is_change], after[is_change]
    max_correlation = 0.1 if is_image else 0.5  # the edges in images are steep
    return bool(
        (after - before).var() >= (1 - max_correlation) * (before.var() + after.var())
    )


def select_convolutional_family(sample: np.ndarray, input_shape: tuple[int, ...]) -> str:
    """Return the name of the one family for images or sequences of `input_shape`."""
    sample = _mask_outlying_rows(sample)
    values, is_image = sample[~np.isnan(sample)], min(input_shape[:2]) > 1
    if not len(values) or values.min() == values.max():
        return "categorical"  # the only family whose samples can be constant
    if _is_binary(values, MAX_TABLE_COLUMNS):
        return "bernoulli"
    # Binary samples can stand for strokes with soft edges, but not for shaded areas.
    is_gray = abs((values - values.min()) / np.ptp(values) - 0.5) < 0.3
    if is_image and _is_intensities(values) and is_gray.mean() < 0.12:
        return "bernoulli"
    sequences = sample.reshape(len(sample), -1, input_shape[2])
    return "categorical" if _are_tokens(sequences, values, is_image) else "gaussian"
