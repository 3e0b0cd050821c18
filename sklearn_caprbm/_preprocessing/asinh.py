"""The transform ``asinh(X / scale)``, for amounts whose noise is multiplicative.

It is logarithmic above `scale` and linear below, so it takes zeros and negative values.
The estimators publish the scales as ``knees_``.
"""

import numpy as np

from .._backend.arrays import (
    Array,
    asarray_like,
    cast,
    get_float_dtype,
    namespace,
    to_dense,
)
from .low_rank import fit_low_rank


def apply_asinh(X: Array, scale: np.ndarray | None) -> Array:
    """Return ``asinh(X / scale)``, or X if `scale` is None."""
    if scale is None:
        return X
    X = cast(to_dense(X), get_float_dtype(X))
    return namespace(X).asinh(X / asarray_like(scale, X))


def invert_asinh(values: Array, scale: np.ndarray | None) -> Array:
    """Invert `apply_asinh`."""
    if scale is None:
        return values
    return asarray_like(scale, values) * namespace(values).sinh(values)


def compute_log_derivatives(X: Array, scale: np.ndarray) -> Array:
    """Return the log derivative of `apply_asinh` at each value, or 0 at a missing one."""
    xp = namespace(X)
    return xp.where(xp.isnan(X), 0.0, -xp.log(xp.hypot(X, asarray_like(scale, X))))


def _compute_mean_log_residual(X: np.ndarray, max_rank: int) -> float:
    """Return the mean log standard deviation of the residuals of a low-rank fit."""
    std = np.nanstd(X, axis=0)
    residuals = (X - np.nanmean(X, axis=0)) / std
    residuals -= fit_low_rank(residuals, max_rank)
    return float(np.log(std * np.nanstd(residuals, axis=0).clip(1e-6)).mean())


def _compute_likelihood_gain(X: np.ndarray, scale: np.ndarray, max_rank: int) -> float:
    """Return the nats per value that a Gaussian factor model gains by the transform."""
    n_observed = (~np.isnan(X)).sum(axis=0)
    log_jacobian = (compute_log_derivatives(X, scale).sum(axis=0) / n_observed).mean()
    before = _compute_mean_log_residual(X, max_rank)
    return (
        before - _compute_mean_log_residual(apply_asinh(X, scale), max_rank) + log_jacobian
    )


def select_asinh_scale(sample: np.ndarray) -> np.ndarray | None:
    """Return a scale for each column of `sample`, or None if the transform does not pay."""
    is_usable = np.fmax.reduce(sample) > np.fmin.reduce(sample).clip(0)
    is_usable &= (~np.isnan(sample)).sum(axis=0) >= 16
    if is_usable.mean() < 0.5 or (sample < 0).mean() > 0.02:
        return None
    X = sample[:, is_usable]
    # A low scale would put zeros far from all other values. So the quantile of the
    # positive values rises with the fraction of zeros, up to the median.
    quantile = min(4 * (X <= 0).mean() ** 0.5, 0.5)
    scale = np.nanquantile(np.where(X > 0, X, np.nan), quantile, axis=0, method="lower")
    tested = slice(None, None, X.shape[1] // 128 + 1)
    if any(_compute_likelihood_gain(X[:, tested], scale[tested], r) <= 0.1 for r in (0, 5)):
        return None
    all_scales = np.full(sample.shape[1], np.median(scale))
    all_scales[is_usable] = scale
    return all_scales
