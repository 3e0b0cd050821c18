"""Convolutional models agree with an energy function that is summed patch by patch."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from brute_force import make_grid
from numpy.testing import assert_allclose
from scipy import special, stats

from sklearn_caprbm import ConvolutionalRBM

# input_shape, kernel_size, stride, the number of values per pixel, and capsule_size.
CASES = {
    "image": ((3, 3, 1), (2, 2), (1, 1), 2, 2),
    "channels": ((2, 3, 2), (2, 2), (1, 1), 2, 0),
    "padding": ((3, 4, 1), (2, 3), (2, 2), 2, 1),
    "tokens": ((5, 1, 1), (3, 1), (1, 1), 3, 2),
}


def randomize_filters(rbm, std=1.0):
    rng = np.random.default_rng(1)
    weights = "components_" if rbm.capsule_size else "gate_components_"
    for name in (weights, "intercept_gate_", "intercept_visible_", "intercept_hidden_"):
        setattr(rbm, name, rng.normal(0, std, getattr(rbm, name).shape))
    return rbm


def set_missing(row, columns):
    return np.where(np.isin(range(len(row)), columns), np.nan, row)[None]


def decode_without_clipping(encoder, x):
    """Invert the whitening. `encoder.decode` would also clip to the training range."""
    return replace(encoder.blocks[0], resolution=None).decode(x)


class Oracle:
    """A random model, and its distribution over every row `X`, by enumeration."""

    def __init__(self, shape, kernel_size, stride, n_values, size):
        self.X = make_grid(np.arange(float(n_values)), np.prod(shape))
        rbm = ConvolutionalRBM(2, input_shape=shape, kernel_size=kernel_size, stride=stride)
        rbm.set_params(capsule_size=size, grid=None, n_iter=0, random_state=0)
        self.rbm = randomize_filters(rbm.fit(self.X))

        x = self.X if n_values == 2 else np.eye(n_values)[self.X.astype(int)]
        x = x.reshape(len(x), *shape[:2], -1)
        self.free_energy, gates = -x.reshape(len(x), -1) @ rbm.intercept_visible_, []
        x, units = np.pad(x, ((0, 0), (0, 3), (0, 3), (0, 0))), make_grid([0.0, 1.0], size)
        starts = [
            range(0, shape[a] - kernel_size[a] + stride[a], stride[a]) for a in (0, 1)
        ]
        for i, j, k in product(*starts, range(2)):
            patches = x[:, i : i + kernel_size[0], j : j + kernel_size[1]]
            filters = rbm.gate_components_[k] + units @ rbm.components_[k]
            gated_terms = patches.reshape(len(x), -1) @ filters.T + rbm.intercept_gate_[k]
            bias_terms = units @ rbm.intercept_hidden_[k]
            log_off = special.logsumexp(bias_terms)
            log_on = special.logsumexp(bias_terms + gated_terms, axis=1)
            self.free_energy -= np.logaddexp(log_off, log_on)
            gates.append(special.expit(log_on - log_off))
        self.gates = np.transpose(gates)
        self.probabilities = special.softmax(-self.free_energy)

    def compute_conditional(self, row, missing_columns):
        """Return the probability of each row of `X`, given the other columns of `row`."""
        matches = np.delete(row == self.X, missing_columns, axis=1).all(axis=1)
        return self.probabilities * matches / self.probabilities[matches].sum()


@pytest.fixture(scope="module", params=CASES)
def oracle(request):
    return Oracle(*CASES[request.param])


def test_transform_and_likelihood(oracle):
    rbm, X = oracle.rbm, oracle.X
    assert_allclose(rbm.transform(X), oracle.gates, rtol=1e-9)
    assert_allclose(rbm.free_energy(X), oracle.free_energy, rtol=1e-9)
    assert_allclose(rbm.log_likelihood(X), np.log(oracle.probabilities), rtol=1e-9)


def test_annealed_log_partition(oracle):
    actual = oracle.rbm.log_partition(method="ais", n_steps=100, n_chains=64).value
    assert actual == pytest.approx(special.logsumexp(-oracle.free_energy), abs=0.1)


@pytest.mark.parametrize("index", [7, 100, 201])
def test_conditionals(oracle, index):
    rbm, X, row = oracle.rbm, oracle.X, oracle.X[index]
    conditionals = [oracle.compute_conditional(row, j) for j in range(len(row))]
    expected = sum(np.log(conditional[index]) for conditional in conditionals)
    assert_allclose(rbm.score_samples([row]), expected, rtol=1e-8)
    expected = np.bincount(X[:, 2].astype(int), conditionals[2])
    assert_allclose(rbm.conditional_proba([row], 2)[1][0], expected, rtol=1e-8)

    posterior = oracle.compute_conditional(row, [1, 4])
    assert_allclose(rbm.transform(set_missing(row, [1, 4]))[0], posterior @ oracle.gates)
    if rbm.visible_ == "bernoulli":
        assert_allclose(rbm.impute(set_missing(row, [1, 4]))[0], posterior @ X)


def test_sample_moments(oracle):
    X, samples = oracle.X, oracle.rbm.sample(6000, n_steps=12, random_state=0)
    expected = X.T * oracle.probabilities @ X
    assert_allclose(samples.T @ samples / 6000, expected, atol=0.04 * X.max() ** 2)


def test_samples_given_a_gate(oracle):
    gates = np.where(np.arange(oracle.gates.shape[1]) == 1, 1, np.nan)
    samples = oracle.rbm.sample(4000, gates=gates, n_steps=12, random_state=0)
    expected = np.average(oracle.X, 0, oracle.probabilities * oracle.gates[:, 1])
    assert_allclose(samples.mean(0), expected, atol=0.05)


def test_samples_given_pixels(oracle):
    row, missing_columns = oracle.X[100], [0, 1, 2]
    given = set_missing(row, missing_columns)
    samples = oracle.rbm.sample(4000, given=given, n_steps=12, random_state=0)
    expected = oracle.compute_conditional(row, missing_columns) @ oracle.X
    assert_allclose(samples.mean(0), expected, atol=0.05)


def test_training_approaches_the_likelihood_of_the_generating_model(rng):
    oracle = Oracle(*CASES["image"])
    X, p = oracle.X, oracle.probabilities
    params = {"n_components": 8, "n_iter": 15, "sparsity_target": None}
    rbm = ConvolutionalRBM(**oracle.rbm.get_params() | params)
    rbm.fit(X[rng.choice(len(X), 4000, p=p)])
    optimum = p @ np.log(p)
    independent = sum(p @ np.log(np.bincount(x, p)[x]) for x in X.T.astype(int))
    assert p @ rbm.log_likelihood(X) > optimum - 0.02 - (optimum - independent) / 3


@pytest.fixture(scope="module")
def whitened_rbm():
    """A random model of two correlated real channels at two positions."""
    X = 50 + 10 * np.random.default_rng(0).normal(size=(300, 4)).cumsum(axis=1)
    rbm = ConvolutionalRBM(2, input_shape=(2, 2), kernel_size=1, n_iter=0, random_state=0)
    return randomize_filters(rbm.fit(X), 0.4)


def test_whitened_density_integrates_to_one(whitened_rbm):
    samples = whitened_rbm.sample(2000, n_steps=20, random_state=0)
    proposal = stats.multivariate_normal(samples.mean(0), 2 * np.cov(samples.T), seed=0)
    X, log_partition = proposal.rvs(50_000), whitened_rbm.log_partition(n_steps=200)
    log_densities = whitened_rbm.log_likelihood(X, log_partition=log_partition)
    assert np.exp(log_densities - proposal.logpdf(X)).mean() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 1e-4), (False, 0.05)])
def test_whitened_scores_match_quadrature(whitened_rbm, exact, tolerance):
    encoder, row = whitened_rbm._model_state.encoder, whitened_rbm.sample(random_state=1)
    x, shifts = encoder.encode(row, float).x, np.linspace(-12, 12, 241)
    expected = -encoder.compute_log_scales().sum()
    for axis in np.eye(4):
        logits = -whitened_rbm.free_energy(
            decode_without_clipping(encoder, x + shifts[:, None] * axis)
        )
        expected += logits[120] - special.logsumexp(logits) - np.log(0.1)
    assert_allclose(whitened_rbm.score_samples(row, exact=exact), expected, atol=tolerance)


def test_whitened_missing_values_match_quadrature(whitened_rbm):
    row, shifts = whitened_rbm.sample(random_state=1)[0], np.linspace(-30, 30, 121)
    X = row + np.array([(first, 0, 0, last) for first, last in product(shifts, shifts)])
    p = special.softmax(-whitened_rbm.free_energy(X))
    mean, std = p @ X, np.sqrt(p @ (X - p @ X) ** 2)
    given = set_missing(row, [0, 3])
    samples = whitened_rbm.sample(3000, given=given, n_steps=20, random_state=0)
    assert_allclose(samples.mean(0), mean, atol=0.1 * std.max())
    assert_allclose(samples.std(0), std, rtol=0.1, atol=1e-6)
    assert_allclose(whitened_rbm.impute(given)[0], mean, atol=0.2 * std.max())


def test_samples_follow_the_density_conditioned_on_a_spectrum(rng):
    row = rng.normal(size=(1, 8))
    rbm = ConvolutionalRBM(2, kernel_size=3, visible="gaussian", n_iter=0, random_state=0)
    rbm = randomize_filters(rbm.set_params(noise=0.25).fit(row), 0.3)
    encoder = rbm._model_state.encoder
    # Eight pixels have one frequency band, so the inputs keep their mean and their norm.
    x, deviations = encoder.encode(row, float).x, rng.normal(size=(400_000, 8))
    deviations -= deviations.mean(axis=1, keepdims=True)
    deviations *= x.std() / deviations.std(axis=1, keepdims=True)
    X = decode_without_clipping(encoder, x.mean() + deviations)
    p = special.softmax(-rbm.free_energy(X))
    X = X.clip(row.min(), row.max())  # Samples are clipped to the training range.
    mean, std = p @ X, np.sqrt(p @ (X - p @ X) ** 2)
    assert 1 / (p @ p) > 2000  # The effective sample size.
    assert abs(mean - X.mean(0)).max() > std.max()  # A uniform sampler would fail.
    samples = rbm.sample(4000, n_steps=12, random_state=0)
    assert_allclose(samples.mean(0), mean, atol=0.1 * std.max())
    assert_allclose(samples.std(0), std, rtol=0.08)


@pytest.mark.parametrize("n_gates", [1, 3])
def test_pooling_formula(rng, n_gates):
    X = rng.random((5, 12)) < 0.5
    rbm = ConvolutionalRBM(n_gates, kernel_size=3, grid=None, n_iter=0, random_state=0)
    maps = randomize_filters(rbm.fit(X)).transform(X).reshape(5, 10, n_gates)
    # The two pooling regions are centered at 2.5 and 7.5, with a radius of 6.5 positions.
    windows = (6.5 - abs(np.arange(10) + 0.5 - [[2.5], [7.5]])).clip(0)
    rms = np.sqrt([np.average(maps**2, axis=1, weights=window) for window in windows])
    normalized = rms / rms.sum(axis=2, keepdims=True) ** (0.75 - 0.75 / n_gates)
    expected = np.tanh(3 * np.sqrt(normalized)).swapaxes(0, 1)
    for output in "gates", "both":
        actual = rbm.set_params(grid=2, output=output).transform(X).reshape(5, 2, -1)
        assert_allclose(actual[..., :n_gates], expected, atol=1e-4)
