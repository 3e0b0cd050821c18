"""A model with partial PCA whitening agrees with the equivalent Gaussian mixture."""

import numpy as np
import pytest
from brute_force import make_grid
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

N_FEATURES = 120


@pytest.fixture(scope="module")
def X():
    """Rows with two dominant common factors."""
    rng = np.random.default_rng(0)
    X = rng.normal(0, [9, 5], (200, 2)) @ rng.normal(size=(2, N_FEATURES))
    return (X + rng.normal(size=X.shape)) * rng.uniform(0.5, 3, N_FEATURES) + 7


@pytest.fixture(scope="module")
def rbm(make_rbm, X):
    return make_rbm(1, n_components=2, visible="gaussian", n_iter=50).fit(X)


@pytest.fixture(scope="module")
def X_lognormal():
    rng = np.random.default_rng(0)
    return np.exp(rng.normal(0, 1, (200, 1)) + rng.normal(0, 0.2, (200, N_FEATURES)))


@pytest.fixture(scope="module")
def asinh_rbm(make_rbm, X_lognormal):
    return make_rbm(1, n_components=2, n_iter=50).fit(X_lognormal)


def compute_whitening_matrix(rbm):
    """Return the matrix from centered rows to inputs, by the documented formula."""
    return (np.eye(N_FEATURES) - rbm.factor_weights_.T @ rbm.factor_loadings_) / rbm.scale_


def compute_mixture(rbm):
    """Return the log weights, the means and the common covariance, before whitening."""
    gates, units = np.hsplit(make_grid([0, 1], 4), 2)
    means = rbm.intercept_visible_ + (gates * units) @ rbm.components_[:, 0]
    logits = (gates * (rbm.intercept_gate_ + units * rbm.intercept_hidden_[:, 0])).sum(1)
    logits += (means**2).sum(1) / 2
    inverse = np.linalg.inv(compute_whitening_matrix(rbm))
    return logits - logsumexp(logits), means @ inverse + rbm.offset_, inverse.T @ inverse


def compute_log_density(rbm, X):
    log_weights, means, covariance = compute_mixture(rbm)
    log_densities = multivariate_normal(cov=covariance).logpdf(X[:, None] - means)
    return logsumexp(log_weights + log_densities, axis=1)


def test_log_likelihood(rbm, X):
    assert len(rbm.factor_weights_) == 2
    assert_allclose(rbm.log_likelihood(X[:5]), compute_log_density(rbm, X[:5]))


@pytest.mark.parametrize("n_observed", [3, 100])
def test_impute_and_sample_follow_the_conditional_mixture(rbm, X, n_observed):
    log_weights, means, C = compute_mixture(rbm)
    observed, missing = slice(n_observed), slice(n_observed, None)
    residuals = X[0, observed] - means[:, observed]
    log_densities = multivariate_normal(cov=C[observed, observed]).logpdf(residuals)
    weights = softmax(log_weights + log_densities)
    coefficients = np.linalg.solve(C[observed, observed], C[observed, missing])
    means = means[:, missing] + residuals @ coefficients
    mean = weights @ means
    within_variance = np.diag(C[missing, missing] - C[missing, observed] @ coefficients)
    std = np.sqrt(within_variance + weights @ (means - mean) ** 2)

    row = np.where(np.arange(N_FEATURES) < n_observed, X[:1], np.nan)
    samples = rbm.sample(2000, given=row, n_steps=10, random_state=0)[:, missing]
    for actual in rbm.impute(row)[0, missing], samples.mean(0):
        assert abs((actual - mean) / std).max() < 0.25
    assert_allclose(samples.std(0), std, rtol=0.1)


def test_log_likelihood_includes_the_asinh_jacobian(asinh_rbm, X_lognormal):
    X, step = X_lognormal[:5], 1e-6
    below, values, above = (np.asinh((X + h) / asinh_rbm.knees_) for h in (-step, 0, step))
    log_jacobian = np.log((above - below) / (2 * step)).sum(axis=1)
    expected = compute_log_density(asinh_rbm, values) + log_jacobian
    assert_allclose(asinh_rbm.log_likelihood(X), expected, atol=1e-4)


def test_asinh_imputation_is_the_mean_of_the_samples(asinh_rbm, X_lognormal):
    row = np.where(np.arange(N_FEATURES) < 100, X_lognormal[:1], np.nan)
    samples = asinh_rbm.sample(2000, given=row, n_steps=10, random_state=0)
    ratios = asinh_rbm.impute(row)[0, 100:] / samples.mean(0)[100:]
    assert ratios.mean() == pytest.approx(1, abs=0.008)


def test_each_factor_keeps_the_variance_of_15_columns(rbm, X):
    inputs = (X - rbm.offset_) @ compute_whitening_matrix(rbm)
    assert_allclose(np.linalg.eigvalsh(np.corrcoef(inputs.T))[-2:], 15, rtol=0.05)


def test_history_reports_errors_in_the_units_of_the_data(rbm, X):
    expected = abs(rbm.reconstruct(X) - X).mean()
    assert rbm.history_["reconstruction_error"][-1] == pytest.approx(expected, rel=0.1)
