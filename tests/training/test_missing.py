"""Training on rows with missing values."""

import numpy as np
import pytest
from data_helpers import compute_imputation_rmse, mask_at_random

from sklearn_caprbm._training.update import Updater


def make_correlated_counts(rng, n_rows):
    return rng.binomial(4, rng.choice([0.1, 0.9], (n_rows, 1)), (n_rows, 12)).astype(float)


@pytest.mark.parametrize(
    "visible", ["gaussian", "ordinal", "bernoulli", "binomial", "poisson", "categorical"]
)
def test_every_family_learns_from_incomplete_rows(make_rbm, rng, visible):
    X = mask_at_random(make_correlated_counts(rng, 600), 0.8, rng)
    rbm = make_rbm(visible=visible, n_components=16, n_iter=20).fit(X)
    X_test = make_correlated_counts(rng, 50)
    # The column means would give a ratio of 1.
    assert compute_imputation_rmse(rbm, X_test, 0.3) / X_test.std() < 0.8


def test_missing_values_are_not_read_as_zeros(make_rbm, binary, rng):
    X = mask_at_random(binary, 0.4, rng)
    rbm = make_rbm(n_iter=30, algorithm="pcd").fit(X)
    assert rbm.sample(300, n_steps=20).mean() == pytest.approx(binary.mean(), abs=0.03)
    expected = rbm.transform(binary[:50])
    marginalized_error = abs(rbm.transform(X[:50]) - expected).mean()
    assert marginalized_error < abs(rbm.transform(np.nan_to_num(X[:50])) - expected).mean()


def test_ratings_update_only_the_observed_columns(make_rbm, rng, monkeypatch):
    X = np.full((200, 3000), np.nan)
    X[np.arange(200).repeat(5), rng.integers(3000, size=1000)] = rng.integers(1, 6, 1000)
    update, column_counts = Updater.update, []

    def record_update(self, x, *args):
        column_counts.append(x.shape[1])
        update(self, x, *args)

    monkeypatch.setattr(Updater, "update", record_update)
    make_rbm(batch_size=10, n_iter=1).fit(X)
    assert 0 < max(column_counts) <= 10 * 5
