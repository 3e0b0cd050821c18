"""A user-defined subclass of `Family` works as the visible family."""

import pickle

import numpy as np
import pytest
from brute_force import PARAMETERS, make_grid
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_caprbm.families import Bernoulli, Family, namespace


class Ternary(Family):
    """A binomial count with two trials, minus 1."""

    name, support = "ternary", (-1, 1)

    def log_partition(self, field):
        return 2 * Bernoulli().log_partition(field) - field

    def mean(self, field):
        return namespace(field).tanh(field / 2)

    def link(self, mean):
        return 2 * namespace(mean).atanh(mean)

    def sample(self, mean, rng):
        return rng.binomial(2, (mean + 1) / 2) - 1

    def log_base(self, x):
        return namespace(x).log(2 - abs(x))


class ScaledTernary(Ternary):
    """`Ternary` for data with the values 10, 20 and 30."""

    def unit_map(self, summary):
        return np.full_like(summary.mean, 20), np.full_like(summary.mean, 10)


@pytest.fixture
def X(rng):
    return rng.binomial(2, rng.choice([0.1, 0.9], (400, 1)), (400, 5)) - 1.0


def test_custom_family_learns_and_samples_a_distribution(make_rbm, X):
    rbm = make_rbm(visible=Ternary(), n_iter=40, algorithm="pcd").fit(X)
    assert rbm.visible_ == "ternary"
    all_rows = make_grid([-1.0, 0.0, 1.0], 5)
    probabilities = np.exp(rbm.log_likelihood(all_rows))
    assert probabilities.sum() == pytest.approx(1)
    assert rbm.log_likelihood(X).mean() > -np.log(len(all_rows)) + 1
    expected = np.cov(all_rows.T, aweights=probabilities, ddof=0)
    assert_allclose(np.cov(rbm.sample(4000, n_steps=10).T), expected, atol=0.06)


def test_custom_family_matches_the_equivalent_binomial(make_rbm, X):
    ternary = make_rbm(visible=Ternary()).fit(X)
    binomial = make_rbm(visible="binomial").fit(X + 1)
    for name in PARAMETERS:
        setattr(binomial, name, getattr(ternary, name))
    # The unit biases absorb the shift of the inputs by 1.
    binomial.intercept_hidden_ = ternary.intercept_hidden_ - ternary.components_.sum(axis=2)
    assert_allclose(ternary.score_samples(X), binomial.score_samples(X + 1), atol=1e-6)
    X_missing = np.where(np.eye(5), np.nan, X[:5])
    assert_allclose(ternary.impute(X_missing) + 1, binomial.impute(X_missing + 1))


def test_unit_map_and_support_are_applied_and_pickled(make_rbm, X):
    rbm = make_rbm(visible=ScaledTernary()).fit(10 * X + 20)
    assert_allclose(rbm.components_, make_rbm(visible=Ternary()).fit(X).components_)
    loaded = pickle.loads(pickle.dumps(rbm))
    assert_array_equal(np.unique(loaded.sample(50, n_steps=2)), [10, 20, 30])
    with pytest.raises(ValueError, match="ternary family takes integers from -1 to 1"):
        loaded.transform(X)
