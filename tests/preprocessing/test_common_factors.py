"""Partial PCA whitening of Gaussian columns that a few common factors dominate."""

import numpy as np
import pytest
from data_helpers import compute_imputation_rmse, fit_in_chunks, mask_at_random
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from sklearn_caprbm.families import Gaussian

N_COLUMNS = 150


def make_one_factor_data(rng, n_rows):
    return rng.normal(size=(n_rows, N_COLUMNS)) + rng.normal(0, 5, (n_rows, 1))


def make_classes(rng, n_rows):
    y = rng.integers(4, size=n_rows)
    centers = np.random.default_rng(1).normal(0, 0.7, (4, N_COLUMNS))
    return centers[y] + rng.normal(size=(n_rows, N_COLUMNS)), y


def make_three_factor_data(rng, n_rows):
    """Return `make_classes` plus three factors of far higher variance."""
    X, y = make_classes(rng, n_rows)
    loadings = np.random.default_rng(2).normal(size=(3, N_COLUMNS))
    return 500 + X + rng.normal(0, [30, 10, 4], (n_rows, 3)) @ loadings, y


def compute_feature_accuracy(rbm, X, y):
    features = rbm.transform(X)
    return LogisticRegression().fit(features[:100], y[:100]).score(features[100:], y[100:])


@pytest.mark.parametrize(
    ("chunk_size", "missing_fraction"), [(None, 0), (None, 0.6), (30, 0)]
)
def test_imputation_follows_extreme_factor_values(
    make_rbm, rng, chunk_size, missing_fraction
):
    X = mask_at_random(make_one_factor_data(rng, 300), missing_fraction, rng)
    rbm = fit_in_chunks(make_rbm(visible="gaussian"), X, chunk_size)
    factor_values = np.array([-10, -5, 0, 5, 10])
    X_test = rng.normal(factor_values[:, None], 1, (5, N_COLUMNS))
    X_test[:, ::5] = np.nan
    assert_allclose(rbm.impute(X_test)[:, ::5].mean(axis=1), factor_values, atol=0.7)


@pytest.mark.parametrize(("chunk_size", "missing_fraction"), [(None, 0.5), (200, 0)])
def test_features_separate_classes_under_several_factors(
    make_rbm, rng, chunk_size, missing_fraction
):
    X = mask_at_random(make_three_factor_data(rng, 600)[0], missing_fraction, rng)
    rbm = fit_in_chunks(make_rbm(n_components=32, n_iter=10), X, chunk_size)
    X_test, y_test = make_three_factor_data(rng, 200)
    assert rbm.visible_ == "gaussian"
    assert compute_feature_accuracy(rbm, X_test, y_test) > 0.9
    assert compute_imputation_rmse(rbm, X_test[:20]) < 1.25
    assert (rbm.reconstruct(X_test) - X_test).std() < 1.2


def test_streamed_features_are_invariant_to_column_units(make_rbm, rng):
    X, units = make_one_factor_data(rng, 200), rng.lognormal(0, 3, N_COLUMNS)
    original, scaled = (
        fit_in_chunks(make_rbm(visible="gaussian", shuffle=False), data, 50).transform(data)
        for data in (X, (X + 100) * units)
    )
    assert_allclose(original, scaled, atol=1e-3)


@pytest.mark.parametrize(("adapts", "n_factors"), [(True, 1), (False, 0)])
def test_adapts_enables_whitening(make_rbm, rng, adapts, n_factors):
    rbm = make_rbm(visible=Gaussian(adapts=adapts), n_iter=0)
    rbm.fit(make_one_factor_data(rng, 200))
    assert rbm.factor_weights_.shape == rbm.factor_loadings_.shape == (n_factors, N_COLUMNS)
