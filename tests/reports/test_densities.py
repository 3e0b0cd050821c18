"""Densities and samples that other libraries are reported to get wrong."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import roc_auc_score

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm._backend.random import make_random
from sklearn_caprbm._inference.gibbs import GibbsSampler


def compute_mode_frequencies(X, centers):
    return np.bincount(cdist(X, centers).argmin(axis=1), minlength=len(centers)) / len(X)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_distant_binary_modes_keep_their_weights(rng, early_stopping):
    centers, weights = rng.random((3, 60)) < 0.5, [0.6, 0.3, 0.1]
    X = centers.repeat([360, 180, 60], axis=0) ^ (rng.random((600, 60)) < 0.05)
    rbm = CapsuleRBM(16, n_iter=100, early_stopping=early_stopping, random_state=0)
    samples = rbm.fit(X).sample(1000)
    assert_allclose(compute_mode_frequencies(samples, centers), weights, atol=0.05)
    assert cdist(samples, centers, "hamming").min(axis=1).mean() == pytest.approx(
        0.05, abs=0.01
    )


def test_modes_of_few_real_rows_keep_their_weights(make_rbm, rng):
    centers = rng.normal(size=(3, 100))
    X = centers.repeat([14, 8, 3], axis=0) + 0.3 * rng.normal(size=(25, 100))
    samples = (
        make_rbm(n_components=32, n_iter="auto", visible="gaussian").fit(X).sample(1000)
    )
    assert_allclose(
        compute_mode_frequencies(samples, centers), [0.56, 0.32, 0.12], rtol=0.5
    )
    assert cdist(samples, centers).min(axis=1).mean() < 0.5 * cdist(centers, centers).max()


@pytest.mark.parametrize("visible", ["binomial", "poisson"])
def test_modes_of_large_counts_keep_their_weights(rng, visible):
    rates = rng.gamma(2, 50, (3, 15))
    X = rng.poisson(rates.repeat([120, 60, 20], axis=0))
    samples = (
        CapsuleRBM(16, visible=visible, n_iter=150, random_state=0).fit(X).sample(1000)
    )
    assert_allclose(compute_mode_frequencies(samples, rates), [0.6, 0.3, 0.1], rtol=0.5)
    assert (
        cdist(samples, rates).min(axis=1).mean() < 1.25 * cdist(X, rates).min(axis=1).mean()
    )


def test_overdispersed_counts_under_the_binomial_family():
    rng = np.random.default_rng(5)
    log_rates = rng.normal(size=(600, 2)) @ rng.normal(size=(2, 8))
    X = rng.poisson(np.exp(log_rates.clip(-6, 6)))
    rbm = CapsuleRBM(16, visible="binomial", n_iter=40, random_state=1).fit(X)
    independent_score = stats.poisson.logpmf(X[:30], X.mean(axis=0)).sum(axis=1).mean()
    assert rbm.score(X[:30]) > independent_score / 2


def test_smooth_signals_are_sampled_with_little_noise(rng):
    X = np.sin(np.arange(40) / 10 + 7 * rng.random((300, 1)))
    X += 0.05 * rng.normal(size=X.shape)
    samples = (
        CapsuleRBM(16, visible="gaussian", n_iter=60, random_state=0).fit(X).sample(200)
    )
    assert np.diff(samples, 2).std() < 2.5 * np.diff(X, 2).std()
    assert samples.std() == pytest.approx(X.std(), rel=0.1)


@pytest.mark.parametrize(("visible", "n_values"), [("auto", 2), ("categorical", 6)])
def test_training_rows_are_not_disclosed(make_rbm, rng, visible, n_values):
    """The columns are independent, so only memorization can favor the training rows."""
    X, X_test = rng.integers(n_values, size=(2, 200, 60 // n_values + 10)).astype(float)
    rbm = make_rbm(n_components=32, n_iter=50, visible=visible).fit(X)
    serialized = pickle.dumps(rbm)
    assert not any(row.tobytes() in serialized for row in [*X, *X.astype(np.float32)])

    def compute_distances(rows, reference_rows=X):
        return cdist(rows.round(), reference_rows, "hamming").min(axis=1)

    distances = compute_distances(samples := rbm.sample(1000))
    assert distances.min() > 0
    assert distances.mean() > 0.9 * compute_distances(samples, X_test).mean()

    # The stored chain states disclose no more than new chains on the same weights do.
    model, encoder = rbm._make_model(), rbm._model_state.encoder
    x = encoder.encode(rbm.gibbs(X_test.repeat(3, axis=0), n_steps=50), X.dtype).x
    new_states = GibbsSampler(model, make_random((0,), x)).sample_hidden(x)
    stored_distances, new_distances = (
        compute_distances(encoder.decode(model.compute_visible_means(states.astype(float))))
        for states in (rbm._model_state.chain_states, new_states)
    )
    assert stored_distances.min() > 0
    assert stored_distances.mean() > 0.97 * new_distances.mean()


def test_total_probability_above_one_warns(make_rbm, binary):
    rbm = make_rbm(2, n_components=4).fit(binary)
    log_z = rbm.log_partition().value
    with warnings.catch_warnings(action="error"):
        rbm.log_likelihood(np.tile(binary, (20, 1)), log_partition=log_z)
    with pytest.warns(ConvergenceWarning, match="add up to more than 1"):
        rbm.log_likelihood(binary, log_partition=log_z - 30)


def test_grayscale_samples_are_means_by_default(make_rbm, digits):
    rbm = make_rbm().fit(digits[0][:300])
    assert len(np.unique(rbm.sample(9))) > 17
    assert set(rbm.sample(9, return_means=False).flat) == {0, 16}


def test_samples_of_sparse_counts_stay_sparse(make_rbm, rng):
    X = rng.poisson(1.5, (200, 400)) * (rng.random((200, 400)) < 0.03)
    assert 0 < np.mean(make_rbm().fit(X).sample(50) > 0) < 0.05


def test_scores_detect_corrupted_rows_at_64_and_65_columns(make_rbm, binary, rng):
    corrupted = abs(binary[200:] - (rng.random((100, 64)) < 0.15))
    X, aucs = np.vstack([binary, corrupted]), []
    for rows in X, np.c_[X, np.zeros(len(X))]:
        scores = make_rbm(n_iter=20).fit(rows[:200]).score_samples(rows[200:])
        aucs.append(roc_auc_score(np.arange(200) < 100, scores))
    assert min(aucs) > 0.97 and np.ptp(aucs) < 0.01


def test_imputation_from_one_observed_copy_of_a_latent_bit(make_rbm, rng):
    X = (rng.random((2000, 1)) < 0.3) ^ (rng.random((2000, 20)) < 0.1)
    imputed = make_rbm(n_iter=25).fit(X).impute([[1] + [np.nan] * 19])
    # p(bit = 1 | copy = 1) = 0.27 / 0.34, and each copy is flipped with probability 0.1.
    assert imputed[0, 1:].mean() == pytest.approx(0.735, abs=0.07)


def test_rare_flag_adds_no_gibbs_sweeps(make_rbm, rng, monkeypatch):
    rbm = make_rbm().fit(np.c_[rng.normal(size=(1000, 4)), rng.random(1000) < 0.01])
    rbm.sample()  # runs the deferred calibration
    sample_visible, row_counts = GibbsSampler.sample_visible, []

    def record_sweep(self, states):
        row_counts.append(len(states))
        return sample_visible(self, states)

    monkeypatch.setattr(GibbsSampler, "sample_visible", record_sweep)
    rbm.sample(500, n_steps=20)
    assert 500 * 20 <= sum(row_counts) < 2 * 500 * 20


def test_early_stopped_model_samples_the_data_means(make_rbm, digits):
    X = digits[0][:200]
    rbm = make_rbm(n_components=32, n_iter=300).fit(X[:100], X_val=X[100:])
    samples = rbm.sample(200, n_steps=200)
    assert samples.mean() == pytest.approx(X.mean(), rel=0.15)
    assert np.corrcoef(samples.mean(axis=0), X.mean(axis=0))[0, 1] > 0.8
