"""Low-rank approximation of a matrix that may have missing values."""

import numpy as np
from scipy.linalg import eigh

_N_ALS_ITERATIONS = 4  # after each added component


def compute_principal_axes(X: np.ndarray, rank: int) -> np.ndarray:
    """Return the leading right singular vectors of X, each times its singular value."""
    leading = max(len(X) - rank, 0), len(X) - 1
    return eigh(X @ X.T, subset_by_index=leading)[1][:, ::-1].T @ X


def compute_masked_grams(observed: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return, for each row of `observed`, ``basis @ basis.T`` over its observed columns."""
    return np.stack([observed @ (row * basis).T for row in basis], axis=1)


def _solve_ridge(
    X: np.ndarray, observed: np.ndarray, basis: np.ndarray, penalty: float
) -> np.ndarray:
    """Return the coefficients of `basis` that best fit each row's observed values."""
    grams = compute_masked_grams(observed, basis) + penalty * np.eye(len(basis))
    return np.linalg.solve(grams, ((observed * X) @ basis.T)[..., None])[..., 0]


def fit_low_rank(X: np.ndarray, max_rank: int) -> np.ndarray:
    """Return column means plus a low-rank matrix, by alternating least squares (ALS).

    Components are added one at a time, while they exceed the noise. Otherwise each pattern
    of missing values could get components of its own, which would predict nothing. For the
    same reason, any complete columns determine the first components.
    """
    observed, X = 1.0 * ~np.isnan(X), np.nan_to_num(X)
    basis, means, fitted = X[:0], np.zeros(X.shape[1]), np.zeros_like(X)
    complete = observed * observed.all(axis=0)
    for mask in [complete, observed] if complete[0].sum() > 3 * max_rank else [observed]:
        while len(basis) < max_rank:
            residuals = mask * (X - fitted)
            # The largest singular value of noise with the same Frobenius norm.
            noise = len(X) ** -0.5 + mask.any(axis=0).sum().clip(1) ** -0.5
            noise *= np.linalg.norm(residuals)
            axis = compute_principal_axes(residuals, 1)
            singular_value = np.linalg.norm(axis)
            if singular_value <= max(1.3 * noise, 1e-6 * np.linalg.norm(X)):
                break
            basis = np.vstack([basis, axis / singular_value**0.5])
            for _ in range(_N_ALS_ITERATIONS):
                scores = _solve_ridge(X - means, mask, basis, noise / 10)
                scores = np.column_stack([scores, np.ones(len(X))])
                solution = _solve_ridge(X.T, observed.T, scores.T, noise / 10).T
                basis, means, fitted = solution[:-1], solution[-1], scores @ solution
    return fitted
