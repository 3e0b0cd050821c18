"""Each family's methods agree with numerical derivatives, sums and sample moments."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp

from sklearn_caprbm import families
from sklearn_caprbm._backend.random import CommonRandom, make_random

SCALAR_FAMILIES = [
    families.Bernoulli(),
    families.Binomial(3),
    families.Binomial(40),
    families.Gaussian(),
    families.Poisson(),
]
ALL_FAMILIES = [
    *SCALAR_FAMILIES,
    families.Categorical()._bind_widths(np.array([2, 3, 2]), np.zeros(1)),
]
LOGITS = np.linspace(-3, 2, 7)[None]


def differentiate(function):
    """Return the transposed Jacobian of `function` at `LOGITS`, by central differences."""
    steps = 1e-5 * np.eye(LOGITS.size)
    return (function(LOGITS + steps) - function(LOGITS - steps)) / 2e-5


@pytest.mark.parametrize("family", ALL_FAMILIES, ids=repr)
def test_mean_is_the_gradient_of_log_partition(family):
    expected = differentiate(family.log_partition).sum(axis=1)
    assert_allclose(family.mean(LOGITS)[0], expected, atol=1e-7)


@pytest.mark.parametrize("family", ALL_FAMILIES, ids=repr)
def test_link_inverts_mean(family):
    mean = family.mean(LOGITS)
    assert_allclose(family.mean(family.link(mean)), mean)


@pytest.mark.parametrize("family", ALL_FAMILIES, ids=repr)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sample_moments(family, dtype):
    n_samples, mean = 50_000, family.mean(LOGITS)
    variance = np.diag(differentiate(family.mean))
    means = mean.repeat(n_samples, axis=0).astype(dtype)
    samples = family.sample(means, make_random((0,), means))
    assert samples.dtype == family.log_partition(means).dtype == dtype
    errors = samples.mean(axis=0, dtype=float) - mean[0]
    assert (abs(errors) < 5 * np.sqrt(variance / n_samples)).all()
    assert_allclose(samples.var(axis=0, dtype=float), variance, rtol=0.1)


@pytest.mark.parametrize("family", SCALAR_FAMILIES, ids=repr)
def test_log_partition_is_the_sum_over_the_support(family):
    low, high = np.clip(family.support, -60, 60)
    values = np.arange(low, high + 1.0)[:, None]
    expected = logsumexp(values * LOGITS + family.log_base(values), axis=0)
    assert_allclose(family.log_partition(LOGITS)[0], expected, atol=1e-7)


@pytest.mark.parametrize("size", [1, 3, 4, 5, 18, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bernoulli_pool_does_not_overflow(rng, size, dtype):
    logits = rng.normal(0, 50, (4, size, 3)).astype(dtype)
    actual, _ = families.Bernoulli().pool(logits.copy(), False)
    expected = np.logaddexp(0, logits.astype(float)).sum(axis=1)
    tolerance = 10 * np.finfo(dtype).eps
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def test_common_random_counts_invert_the_cdf(rng):
    rates, p = rng.lognormal(0, 4, (50, 40)).clip(None, 1e5), rng.random((50, 40)) ** 3
    rates[0], p[0], p[1] = 0, 0, 1
    uniforms = CommonRandom((0,), 50).uniform(p)
    actual = CommonRandom((0,), 50).poisson(rates)
    assert_array_equal(actual, stats.poisson.ppf(uniforms, rates))
    for n_trials in 1, 16, 5000:
        actual = CommonRandom((0,), 50).binomial(n_trials, p)
        assert_array_equal(actual, stats.binom.ppf(uniforms, n_trials, p))
