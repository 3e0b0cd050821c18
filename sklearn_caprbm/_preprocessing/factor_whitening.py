"""Partial PCA whitening, which shrinks the factors that dominate many real columns.

A common factor can span hundreds of standard deviations of the noise. Without this map,
every gate would be spent on it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from .._backend.arrays import Array, asarray_like, einsum, to_host_float64
from .linear_map import LinearMap
from .low_rank import compute_masked_grams, compute_principal_axes, fit_low_rank

_MAX_FACTORS = 10


@dataclass(frozen=True, eq=False)
class FactorWhitening(LinearMap):
    """Maps standardized rows v to ``v - v @ weights.T @ loadings``.

    Attributes
    ----------
    weights, loadings : ndarray of shape (n_factors, n_columns)
        ``weights @ loadings.T`` is diagonal.
    """

    kind = "factor_whitening"

    weights: np.ndarray
    loadings: np.ndarray

    @cached_property
    def _gains(self) -> np.ndarray:
        """The fraction of each factor's standard deviation that remains."""
        return 1 - np.vecdot(self.weights, self.loadings)

    @property
    def log_determinant(self) -> float:
        return float(np.log(self._gains).sum())

    def _subtract(self, x: Array, weights: np.ndarray) -> Array:
        scores = einsum("...j,kj->...k", x, asarray_like(weights, x))
        return x - einsum("...k,kj->...j", scores, asarray_like(self.loadings, x))

    def apply(self, values: Array) -> Array:
        return self._subtract(values, self.weights)

    def invert(self, x: Array) -> Array:
        return self._subtract(x, -self.weights / self._gains[:, None])

    def rescale(self, factors: Array) -> Self:
        factors = to_host_float64(factors)
        return replace(
            self, weights=self.weights * factors, loadings=self.loadings / factors
        )

    def _factor_precision(self, observed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return B, and a matrix K for each row, by the Woodbury identity.

        The model's noise has the precision ``I - B.T @ K @ B`` in a row's observed columns.
        """
        weights, identity = self.weights / self._gains[:, None], np.eye(len(self.weights))
        basis = np.vstack([weights, self.loadings])
        core = np.block([[-weights @ weights.T, identity], [identity, 0 * identity]])
        # The chains of one row are adjacent, and have the same missing values.
        is_first = np.r_[True, (observed[1:] != observed[:-1]).any(axis=1)]
        cores = np.linalg.inv(core + compute_masked_grams(observed[is_first], basis))
        return basis, cores[is_first.cumsum() - 1]

    def clamp(self, x: Array, observed_x: Array, missing_mask: Array) -> Array:
        observed, change = to_host_float64(~missing_mask), to_host_float64(x - observed_x)
        basis, cores = self._factor_precision(observed)
        errors = observed * self.invert(change)
        errors -= observed * (np.matvec(cores, errors @ basis.T) @ basis)
        change -= errors + errors @ self.loadings.T @ basis[: len(self.weights)]
        return observed_x + asarray_like(change, observed_x)

    def compute_log_likelihoods(self, x: Array, missing_mask: Array, means: Array) -> Array:
        """Return log p(observed values | mean) for each row and each of the input `means`.

        Each row of the result is shifted to a maximum of 0.
        """
        observed, means = (
            to_host_float64(~missing_mask),
            self.invert(to_host_float64(means)),
        )
        basis, cores = self._factor_precision(observed)
        values = observed * self.invert(to_host_float64(x))
        logs = values @ means.T - observed @ (means**2).T / 2
        errors = np.stack([observed @ (row * means).T for row in basis], axis=2)
        errors -= (values @ basis.T)[:, None]
        logs += np.vecdot(errors @ cores, errors) / 2
        return asarray_like(logs - logs.max(axis=1, keepdims=True), x)


def _compute_max_variance(variances: np.ndarray, total: float, n_parts: float) -> float:
    """Return the cap on `variances` that equals ``1 / n_parts`` of the capped `total`."""
    # With k factors at the cap, the remaining variance fills the other parts.
    remaining = total - np.r_[0, variances.cumsum()]
    n_other_parts = n_parts - np.arange(len(remaining))
    return float((remaining[n_other_parts > 0] / n_other_parts[n_other_parts > 0]).min())


def fit_factor_whitening(
    centered: np.ndarray, std: np.ndarray, n_rows: int
) -> tuple[LinearMap, np.ndarray, np.ndarray]:
    """Fit the map to a centered sample of `n_rows` rows, whose columns have scales `std`.

    Return it, a correction of the columns' means, and the scales that it leaves.
    """
    missing_mask, shift = np.isnan(centered), np.zeros(len(std))
    X = centered / (std * len(centered) ** 0.5)
    if missing_mask.any():
        # Columns are observed in different rows, so their means differ by chance.
        imputed = fit_low_rank(X, _MAX_FACTORS)
        X = np.where(missing_mask, imputed, X) - imputed.mean(axis=0)
        shift = imputed.mean(axis=0) * std * len(X) ** 0.5
    loadings = compute_principal_axes(X, _MAX_FACTORS)
    common = (loadings**2).sum(axis=0)
    # Imputed values have no noise, and rounding errors must not pass for all of it.
    noise = ((X**2).sum(axis=0) - common) / (1 - missing_mask.mean(axis=0)).clip(1e-9)
    noise = np.maximum(noise, 1e-6 * common)
    # A factor may have a twentieth of the variance, or more if columns or rows are few.
    n_parts = min(np.clip(len(std) / 15, 8, 20), n_rows / 4)

    # The cap applies to columns that are scaled by what it leaves, so iterate.
    next_scale = np.ones(len(std))
    for _ in range(4):
        scale, axes = (
            next_scale,
            compute_principal_axes(loadings / next_scale, len(loadings)),
        )
        variances, total = (axes**2).sum(axis=1), ((noise + common) / scale**2).sum()
        max_variance = _compute_max_variance(variances, total, n_parts)
        if not (is_shrunk := variances > max_variance).any():
            return LinearMap(), shift, std
        fractions = np.divide(
            max_variance, variances, out=1.0 + 0 * variances, where=is_shrunk
        )
        before, after = noise + common, noise + fractions @ (axes * scale) ** 2
        next_scale = np.where(before > 0, after / before.clip(1e-300), 1) ** 0.5
    axes, variances, fractions = (a[is_shrunk] for a in (axes, variances, fractions))
    whitening = FactorWhitening(
        axes / variances[:, None], (1 - fractions[:, None] ** 0.5) * axes
    )
    return whitening.rescale(next_scale / scale), shift, std * next_scale
