"""The `sample_weight` argument of `fit`, `partial_fit` and `score`."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_validate


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("visible", ["auto", "gaussian"])
def test_integer_weights_are_repeated_rows(make_rbm, rng, method, visible):
    X = np.where(rng.random((150, 4)) < 0.05, np.nan, load_iris().data)
    weights = rng.integers(0, 4, 150)
    weighted = getattr(make_rbm(visible=visible), method)(X, sample_weight=weights)
    repeated = rng.permutation(X.repeat(weights, axis=0))
    unweighted = getattr(make_rbm(visible=visible), method)(repeated)
    assert_array_equal(weighted.components_, unweighted.components_)
    assert unweighted.score(X, sample_weight=weights) == pytest.approx(
        unweighted.score(repeated)
    )


def test_large_integer_weights_count_as_relative_weights(make_rbm, rng):
    X, weights = rng.normal(size=(100, 4)), rng.integers(100, 400, 100)
    rbm = make_rbm().fit(X, sample_weight=weights)
    relative = make_rbm().fit(X, sample_weight=weights / weights.mean())
    assert_allclose(rbm.components_, relative.components_, atol=1e-5)
    assert_array_equal(
        rbm.components_, make_rbm().fit(X.repeat(weights, axis=0)).components_
    )


def test_frequency_weights_lower_the_penalty(make_rbm):
    X = (np.arange(128)[:, None] >> np.arange(7)) & 1
    assert make_rbm(n_iter=1).fit(X, sample_weight=np.full(128, 50)).alpha_ < 4 / 1000


def test_scale_of_fractional_weights_does_not_matter(make_rbm, binary, rng):
    weights = rng.random(len(binary))
    expected = make_rbm().fit(binary, sample_weight=weights).components_
    rbm = make_rbm().fit(binary, sample_weight=2.0**-30 * weights)
    assert_allclose(rbm.components_, expected)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_samples_follow_the_weights(make_rbm, rng, method):
    X = rng.random((2000, 4)) < 0.5
    rbm = make_rbm(n_iter=5, algorithm="pcd")
    getattr(rbm, method)(X, sample_weight=np.where(X[:, 0], 0.9, 0.1))
    assert_allclose(
        rbm.sample(3000, n_steps=10).mean(axis=0), [0.9, 0.5, 0.5, 0.5], atol=0.06
    )


def test_row_of_zero_weight_is_ignored(make_rbm):
    X = load_iris().data
    rbm = make_rbm().fit(
        np.vstack([X, np.full(4, 1e9)]), sample_weight=np.r_[np.ones(150), 0]
    )
    assert_array_equal(rbm.components_, make_rbm().fit(X).components_)


def test_weights_are_routed(make_rbm, rng):
    X, weights = load_iris().data, rng.random(150)
    train, test = np.arange(0, 150, 2), np.arange(1, 150, 2)
    with sklearn.config_context(enable_metadata_routing=True):
        rbm = make_rbm().set_fit_request(sample_weight=True)
        rbm.set_score_request(sample_weight=True)
        result = cross_validate(
            rbm, X, cv=[(train, test)], params={"sample_weight": weights}
        )
    rbm = make_rbm().fit(X[train], sample_weight=weights[train])
    expected = np.average(rbm.score_samples(X[test]), weights=weights[test])
    assert result["test_score"][0] == pytest.approx(expected)


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, np.nan, 1], [0, 0, 0], [1, 1]])
def test_invalid_weights_raise(make_rbm, weights):
    with pytest.raises(ValueError, match="weight"):
        make_rbm().fit(np.eye(3), sample_weight=weights)
