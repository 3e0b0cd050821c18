"""The encoder of real values for a continuous family."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._backend.arrays import Array, asarray_like, cast, namespace, to_dense, to_host
from ..._backend.random import Random
from ..asinh import apply_asinh, compute_log_derivatives, invert_asinh
from ..linear_map import LinearMap
from .base import ColumnEncoder, EncodedRows, check_support, find_observed


@dataclass(frozen=True, eq=False)
class ContinuousEncoder(ColumnEncoder):
    """The invertible map ``A @ ((g(X) - offset) / scale)``, which keeps densities exact.

    Attributes
    ----------
    linear_map : LinearMap
        A: the identity, or a low-rank or spectral whitening.
    asinh_scale : ndarray of shape (n_columns,) or None
        g is ``asinh(X / asinh_scale)``, or the identity if this is None.
    resolution : float or None
        Samples are rounded to this spacing unless it is 0, and all results are clipped to
        the training range. None does neither.
    """

    kind = "continuous"

    linear_map: LinearMap
    asinh_scale: np.ndarray | None = None
    resolution: float | None = None

    def rescale(self, factors: Array) -> Self:
        """Return the encoder whose inputs are this one's divided by `factors`."""
        factors = asarray_like(factors, self.scale)
        linear_map = self.linear_map.rescale(factors)
        return replace(self, scale=self.scale * factors, linear_map=linear_map)

    def compute_log_scales(self) -> Array:
        log_gain = self.linear_map.log_determinant / len(self.columns)
        return namespace(self.scale).log(self.scale) - log_gain

    def clamp(self, x: Array, observed_x: Array, missing_mask: Array) -> Array:
        return self.linear_map.clamp(x, observed_x, missing_mask)

    def encode(self, X: Array, dtype: Any, *, for_scoring: bool = False) -> EncodedRows:
        xp, X = namespace(self.scale), cast(to_dense(X), dtype)
        observed_mask, log_jacobian = find_observed(X), 0.0
        if for_scoring and self.asinh_scale is not None:
            log_jacobian = compute_log_derivatives(X, self.asinh_scale).sum(1)
        values = apply_asinh(X, self.asinh_scale)
        if observed_mask is not None:
            values = xp.where(
                observed_mask, values, asarray_like(self.summary.mean, values)
            )
        values = check_support(self.family, self.standardize(values))
        missing_mask = None if observed_mask is None else ~observed_mask
        x = self.linear_map.apply_to_observed(values, missing_mask)
        return EncodedRows(x, missing_mask, log_jacobian)

    def _get_limits(self, source: Array) -> tuple[np.ndarray, np.ndarray]:
        """Return the range of the results, before g is inverted.

        That is the training range, widened to include any values of a row of `source` that
        lie outside their own columns' ranges.
        """
        low, high = self.summary.minimum, self.summary.maximum
        if source is None:
            return low, high
        values = to_host(apply_asinh(to_dense(source), self.asinh_scale))
        below = np.where(values < low, values, np.inf).min(axis=1, keepdims=True)
        above = np.where(values > high, values, -np.inf).max(axis=1, keepdims=True)
        return np.minimum(low, below), np.maximum(high, above)

    def decode(self, x: Array, rng: Random | None = None, source: Array = None) -> Array:
        xp, values = namespace(x), self.unstandardize(self.linear_map.invert(x))
        if self.resolution is None:
            return values
        if self.asinh_scale is not None and rng is None:
            # E[sinh(v + e)] = sinh(v) * exp(var(e) / 2) for normal noise e.
            values = xp.asinh(
                xp.sinh(values) * xp.exp(asarray_like(self.scale, x) ** 2 / 2)
            )
        limits = (asarray_like(limit, x) for limit in self._get_limits(source))
        X = invert_asinh(values.clip(*limits), self.asinh_scale)
        if rng is None or not self.resolution:
            return X
        origin = asarray_like(self.summary.minimum if self.asinh_scale is None else 0, x)
        return origin + self.resolution * xp.round((X - origin) / self.resolution)
