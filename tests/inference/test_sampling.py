"""Samples follow the enumerated distribution."""

import re

import numpy as np
import pytest
from brute_force import (
    MODELS,
    REPRESENTATIVE_MODELS,
    BruteForce,
    format_model_id,
    make_tiny_model,
    make_training_data,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.callback import ProgressBar
from sklearn.metrics import pairwise_distances_argmin

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm._backend.random import make_random
from sklearn_caprbm._inference.gibbs import GibbsSampler
from sklearn_caprbm._inference.metropolis import IndependenceSampler


def assert_sampled_from(samples, oracle, probabilities):
    """Compare the frequencies and moments of `samples` with those over `oracle.X`."""
    n_samples = len(samples)
    if oracle.visible != "gaussian":
        errors = oracle.compute_frequencies(samples) - probabilities
        assert (abs(errors) < 5 * np.sqrt(probabilities / n_samples) + 2 / n_samples).all()
    covariance = np.cov(oracle.X.T, aweights=probabilities, ddof=0)
    std = np.sqrt(np.diag(covariance))
    errors = samples.mean(axis=0) - probabilities @ oracle.X
    assert (abs(errors) < 5 * std / np.sqrt(n_samples)).all()
    assert abs((np.cov(samples.T) - covariance) / np.outer(std, std)).max() < 0.15


@pytest.mark.parametrize("spec", MODELS, ids=format_model_id)
def test_stationary_distribution(spec):
    rbm = make_tiny_model(**spec)
    oracle = BruteForce(rbm)
    probabilities = oracle.compute_probabilities()
    X = make_training_data(rbm.visible_, rbm.n_features_in_)[:1].repeat(8000, axis=0)
    assert_sampled_from(rbm.gibbs(X, n_steps=10), oracle, probabilities)
    assert_sampled_from(rbm.sample(4000, n_steps=6), oracle, probabilities)


@pytest.mark.parametrize("spec", REPRESENTATIVE_MODELS, ids=format_model_id)
def test_metropolis_moves_preserve_the_distribution(spec):
    rbm = make_tiny_model(**spec)
    oracle, model = BruteForce(rbm), rbm._make_model()
    gibbs = GibbsSampler(model, make_random((0,), model.reference))
    # The proposal is built from one row, so it differs from the model's distribution.
    x = oracle.encode(make_training_data(rbm.visible_, rbm.n_features_in_)[:1])
    sampler = IndependenceSampler.from_states(model, gibbs.sample_hidden(x.repeat(8, 0)))
    initial_states = gibbs.sample_hidden(gibbs.run(x.repeat(6000, axis=0), 10))
    states = initial_states.copy()
    for _ in range(5):
        sampler.move(gibbs, states)
    assert (states != initial_states).any(axis=1).mean() > 0.25
    samples = rbm._model_state.encoder.decode(gibbs.sample_visible(states), gibbs.rng)
    assert_sampled_from(samples, oracle, oracle.compute_probabilities())


def test_sample_crosses_an_energy_barrier_that_gibbs_does_not():
    X = np.repeat([[0.0] * 16, [1.0] * 16], 50, axis=0)
    rbm = CapsuleRBM(1, capsule_size=0, n_iter=30, random_state=0).fit(X)
    rbm.gate_components_ = np.full((1, 16), 8.0)
    rbm.intercept_visible_ = np.full(16, -4.0)
    rbm.intercept_gate_ = np.array([-64 + np.log(4)])  # The odds of the modes are 4 to 1.
    assert rbm.gibbs(X, n_steps=200).mean(axis=1).round().mean() == 0.5
    modes = rbm.sample(2000, n_steps=20).mean(axis=1).round()
    assert modes.mean() == pytest.approx(0.8, abs=0.04)


def test_separated_modes_get_their_enumerated_weights(make_rbm, rng):
    modes = np.kron(np.eye(3), np.ones(5))
    X = modes[rng.choice(3, 600, p=[0.6, 0.3, 0.1])]
    rbm = make_rbm(n_iter=60, algorithm="pcd").fit(abs(X - (rng.random(X.shape) < 0.01)))
    # After this change, the mode weights differ from those of the initial chain states.
    rbm.intercept_visible_ = rbm.intercept_visible_ + 0.3 * modes[2]
    all_rows = (np.arange(2**15)[:, None] >> np.arange(15)) & 1
    probabilities = softmax(-rbm.free_energy(all_rows))
    expected = np.bincount(pairwise_distances_argmin(all_rows, modes), probabilities)
    labels = pairwise_distances_argmin(rbm.sample(2000, n_steps=40), modes)
    assert_allclose(np.bincount(labels, minlength=3) / 2000, expected, atol=0.04)


@pytest.mark.parametrize("kind", ["capsule", "subspace"])
@pytest.mark.parametrize("gates", [[1, 0], [0, 1], [np.nan, 1]], ids=str)
def test_clamped_gates(kind, gates):
    rbm = make_tiny_model(kind)
    oracle = BruteForce(rbm)
    matches = ((oracle.gates == gates) | np.isnan(gates)).all(axis=1)
    expected = softmax(oracle.compute_negative_energy(oracle.X)[:, matches]).sum(axis=1)
    assert_sampled_from(rbm.sample(8000, gates=gates, n_steps=10), oracle, expected)


def test_clamped_gates_can_differ_by_row():
    rbm, gates = make_tiny_model(shape=(4, 3, 0)), np.array([[1, 0, 0], [0, 1, 1]])
    expected = expit(rbm.intercept_visible_ + gates @ rbm.gate_components_)
    assert_allclose(rbm.sample(2, gates=gates, return_means=True), expected, rtol=1e-5)


@pytest.mark.parametrize("gates", [[1], [0.5, 1], np.ones((3, 2))])
def test_invalid_gates_raise(gates):
    with pytest.raises(ValueError, match="gates must"):
        make_tiny_model().sample(2, gates=gates)


def test_n_samples_beyond_memory_raises():
    with pytest.raises(MemoryError, match="Lower n_samples"):
        make_tiny_model().sample(10**13)


@pytest.mark.parametrize("method", ["sample", "log_partition"])
def test_progress_bar_completes_without_changing_the_result(
    make_rbm, binary, capsys, method
):
    rbm = make_rbm(algorithm="cd").fit(binary)
    expected = getattr(rbm, method)(n_steps=20, random_state=0)
    actual = getattr(rbm.set_callbacks(ProgressBar()), method)(n_steps=20, random_state=0)
    assert re.search(f"{method}.*100%", capsys.readouterr().out)
    assert np.all(actual == expected)


def test_samples_repeat_only_with_a_random_state(make_rbm, binary):
    rbm = make_rbm().fit(binary)
    assert (rbm.sample(5) != rbm.sample(5)).any()
    assert_array_equal(rbm.sample(5, random_state=1), rbm.sample(5, random_state=1))
