"""Helpers that mask values, measure imputation error and train on chunks."""

import numpy as np


def mask_at_random(X, missing_fraction, rng):
    """Return a copy of X in which each value is NaN with probability `missing_fraction`."""
    return np.where(rng.random(X.shape) < missing_fraction, np.nan, X)


def compute_rmse(imputed, X, X_missing):
    """Return the RMSE of `imputed` against X, over the NaN entries of `X_missing`."""
    return np.sqrt(np.mean((imputed - X)[np.isnan(X_missing)] ** 2))


def compute_imputation_rmse(model, X, missing_fraction=0.1):
    """Return the RMSE of `model.impute` on a fixed random subset of the values of X."""
    X_missing = mask_at_random(X, missing_fraction, np.random.default_rng(0))
    return compute_rmse(model.impute(X_missing), X, X_missing)


def fit_in_chunks(model, X, chunk_size):
    """Call `partial_fit` on consecutive chunks, or `fit` if `chunk_size` is None."""
    if chunk_size is None:
        return model.fit(X)
    for start in range(0, X.shape[0], chunk_size):
        model.partial_fit(X[start : start + chunk_size])
    return model
