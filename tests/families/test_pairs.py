"""Every pair of a visible and a hidden family can be trained and used."""

import numpy as np
import pytest
from brute_force import GRIDS, PAIRS, make_training_data

from sklearn_caprbm import CapsuleRBM


def make_clusters(family, n_rows=400):
    """Return rows in the support of `family`, with large values in one half of each."""
    rng = np.random.default_rng(0)
    is_high = (rng.random((n_rows, 1)) < 0.5) == (np.arange(12) < 6)
    if family == "gaussian":
        return 100 + 4 * is_high + rng.normal(size=is_high.shape)
    if family == "poisson":
        return rng.poisson(np.where(is_high, 30, 3)).astype(float)
    return rng.binomial(int(GRIDS[family].max()), np.where(is_high, 0.9, 0.1)).astype(float)


def project_on_cluster_axis(X):
    """Return a value that is positive in one cluster and negative in the other."""
    return X[:, :6].mean(axis=1) - X[:, 6:].mean(axis=1)


@pytest.mark.parametrize(("visible", "hidden"), PAIRS)
def test_every_pair_learns_two_clusters(visible, hidden):
    X = make_clusters(visible)
    X_missing = np.where(np.eye(*X.shape), np.nan, X)
    rbm = CapsuleRBM(6, capsule_size=3, visible=visible, hidden=hidden, random_state=0)
    initial_score = rbm.set_params(n_iter=0).fit(X).score(X[:12])
    rbm.set_params(n_iter=20).fit(X_missing)
    assert rbm.score(X[:12]) > initial_score + 2

    rows, rows_missing = X[:12], X_missing[:12]
    separation = abs(project_on_cluster_axis(X)).mean()
    cluster_signs = np.sign(project_on_cluster_axis(rows))
    for output in (
        rbm.inverse_transform(rbm.transform(rows_missing)),
        rbm.reconstruct(rows_missing),
        rbm.gibbs(rows),
    ):
        assert (project_on_cluster_axis(output) * cluster_signs).mean() > 0.5 * separation
    errors = np.diag(rbm.impute(rows_missing) - rows)
    assert abs(errors).mean() < 0.75 * abs(np.diag(rows) - X.mean()).mean()
    samples = rbm.sample(64, n_steps=10)
    assert abs(project_on_cluster_axis(samples)).mean() == pytest.approx(
        separation, rel=0.5
    )
    assert samples.mean() == pytest.approx(X.mean(), abs=0.2 * separation)


@pytest.mark.parametrize(
    ("visible", "hidden"),
    [("gaussian", "poisson"), ("poisson", "gaussian"), ("poisson", "poisson")],
)
def test_a_pair_without_a_joint_distribution_raises(visible, hidden):
    with pytest.raises(ValueError, match="no joint distribution"):
        CapsuleRBM(visible=visible, hidden=hidden).fit(make_training_data(visible, 3))


@pytest.mark.parametrize(("n_gates", "size"), [(2, 2), (10, 4)])
def test_training_keeps_a_gaussian_pair_normalizable(n_gates, size):
    X = make_clusters("gaussian")
    rbm = CapsuleRBM(n_gates, capsule_size=size, visible="gaussian", hidden="gaussian")
    rbm.set_params(n_iter=5, alpha=0, random_state=0).fit(X)

    def compute_spectral_norm():
        return np.linalg.norm(rbm.components_.reshape(-1, 12), ord=2)

    rbm.components_ = rbm.components_ * 1.5 / compute_spectral_norm()
    rbm.partial_fit(X)
    assert 0.9 < compute_spectral_norm() < 1
    assert abs(rbm.sample(20) - X.mean()).max() < 50 * X.std()


@pytest.mark.parametrize("visible", ["poisson", "binomial"])
@pytest.mark.parametrize("value", [-1, 0.5, 1e6])
def test_a_value_outside_the_support_raises(make_rbm, visible, value):
    X = make_training_data(visible, 3)
    X[7, 1] = value
    with pytest.raises(ValueError, match=f"The {visible} family takes integers"):
        make_rbm(visible=visible).fit(X)


def test_partial_fit_adds_new_categories(make_rbm):
    X = make_clusters("categorical")
    X[:, 3] *= 2
    rbm = make_rbm(visible="categorical").partial_fit(np.minimum(X[:50], 1))
    for _ in range(10):
        rbm.partial_fit(X)
    assert rbm.components_.shape[2] == 11 * 3 + len([0, 1, 2, 4])
    assert (rbm.reconstruct(X) == X).mean() > 0.75
