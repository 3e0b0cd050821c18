"""The expected update is the gradient of the enumerated log-likelihood."""

from dataclasses import replace

import numpy as np
import pytest
from brute_force import (
    PARAMETERS,
    BruteForce,
    format_model_id,
    make_tiny_model,
    make_training_data,
)
from numpy.testing import assert_allclose

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm._backend.random import make_random
from sklearn_caprbm._inference.gibbs import GibbsSampler
from sklearn_caprbm._model.hidden import Intercepts
from sklearn_caprbm._training.config import resolve_config
from sklearn_caprbm._training.gradient import GradientEstimator, update_noise
from sklearn_caprbm._training.optimizer import GradientFactors, Optimizer
from sklearn_caprbm._training.statistics import Moments

LEARNING_RATE = 1e-5
N_CHAINS = 200_000


def make_optimizer(rbm, solver="sgd"):
    """Return an uncentered, unscaled optimizer for a float64 copy of the model."""
    state = rbm._model_state.make_training_state()
    state.model = state.model.astype(np.float64, copy=True)
    state.moments = Moments(*(np.zeros(a.shape) for a in vars(state.moments).values()))
    params = {"algorithm": "pcd", "solver": solver, "sparsity_target": None}
    config = resolve_config(
        rbm.get_params() | params,
        state.model,
        state.encoder,
        state.statistics,
        n_rows=1,
        is_new=False,
        incremental=False,
    )
    config = replace(config, uses_data_chains=False, n_chains=N_CHAINS, noise_floors=None)
    optimizer = Optimizer(state, config)
    optimizer.input_factors[:] = 1
    optimizer.rates[:] = optimizer.visible_rate[...] = LEARNING_RATE
    return optimizer


def compute_parameter_changes(rbm, optimizer, gradient):
    """Apply `gradient`, and return the change in each public parameter per unit rate."""
    optimizer.apply_gradient(gradient)
    model, updated = optimizer.state.model, rbm.to_numpy()
    updated._model_state = replace(
        rbm._model_state,
        visible_bias=model.visible.bias,
        weights=model.weights,
        intercepts=Intercepts.from_layer(model.hidden, isinstance(rbm, CapsuleRBM)),
    )
    return {
        name: (getattr(updated, name) - getattr(rbm, name)) / LEARNING_RATE
        for name in PARAMETERS
    }


def compute_sampled_update(oracle, X):
    """Return the update whose negative phase is many chains at equilibrium."""
    optimizer, x = make_optimizer(oracle.rbm), oracle.encode(X)
    state, random = optimizer.state, make_random((0,), x)
    estimator = GradientEstimator(state, optimizer.config, random)
    counts = np.random.default_rng(0).multinomial(N_CHAINS, oracle.compute_probabilities())
    samples = oracle.encode(oracle.X).repeat(counts, axis=0)
    estimator.chains = GibbsSampler(state.model, random).sample_hidden(samples)
    gradient = estimator.estimate(x, missing_mask=None, rate_fraction=1.0)
    return compute_parameter_changes(oracle.rbm, optimizer, gradient)


def compute_exact_update(oracle, X, optimizer):
    """Return the update whose negative phase is every row, weighted by its probability."""
    state, x = optimizer.state, oracle.encode(np.vstack([X, oracle.X]))
    states = state.model.hidden.stack_states(*state.model.infer_exactly(x))
    row_weights = np.r_[np.full(len(X), 1 / len(X)), -oracle.compute_probabilities()]
    gradient = GradientFactors(x, states - state.moments.hidden_mean, row_weights)
    return compute_parameter_changes(oracle.rbm, optimizer, gradient)


@pytest.mark.parametrize(
    "spec",
    [
        {"kind": "subspace", "shape": (6, 2, 2)},
        {"shape": (6, 2, 2)},
        {"gate_weights": False},
        {"shape": (4, 3, 0)},
        {"visible": "gaussian", "hidden": "gaussian", "shape": (2, 1, 1)},
        {"visible": "poisson"},
        {"visible": "categorical", "hidden": "poisson"},
        {"visible": "binomial", "hidden": "binomial", "shape": (2, 2, 1)},
    ],
    ids=format_model_id,
)
def test_expected_update_is_the_gradient(spec):
    rbm = make_tiny_model(**spec)
    X, oracle = make_training_data(rbm.visible_, rbm.n_features_in_)[:5], BruteForce(rbm)
    expected = {name: oracle.compute_gradient(X, name) for name in PARAMETERS}
    if isinstance(rbm, CapsuleRBM):
        # The optimizer's gate parameter is c - sum(log_partition(b)), so the chain rule
        # couples the updates of the gate biases c and the unit biases b.
        off_means = rbm._make_model().hidden.family.mean(rbm.intercept_hidden_)
        expected["intercept_hidden_"] += off_means * expected["intercept_gate_"][:, None]
        expected["intercept_gate_"] += (off_means * expected["intercept_hidden_"]).sum(1)
    if not getattr(rbm, "gate_weights", False):
        expected["gate_components_"][:] = 0
    exact = compute_exact_update(oracle, X, make_optimizer(rbm))
    sampled = compute_sampled_update(oracle, X)
    for name in PARAMETERS:
        assert_allclose(exact[name], expected[name], atol=1e-4, err_msg=name)
        error = np.linalg.norm(sampled[name] - expected[name])
        assert error <= 0.06 * np.linalg.norm(expected[name]), name


@pytest.mark.parametrize("solver", ["sgd", "adaptive"])
def test_update_is_the_scaled_gradient_in_centered_coordinates(rng, solver):
    rbm, X = make_tiny_model("subspace"), make_training_data("bernoulli", 3)[:5]
    oracle, optimizer = BruteForce(rbm), make_optimizer(rbm, solver)
    # The rows are the first units, the second units and the gates.
    hidden_mean, hidden_variance = rng.uniform(0.02, 0.25, (2, 3, 2))
    optimizer.state.moments.hidden_mean[:] = hidden_mean.ravel()
    optimizer.state.moments.hidden_variance[:] = hidden_variance.ravel()
    optimizer.update_input_moments(X, weight=1.0)
    input_factors, hidden_factors = np.ones(3), np.ones((3, 2))
    if solver == "adaptive":  # Regularized reciprocals of the standard deviations.
        input_factors = (X.var(axis=0) + 0.01) ** -0.5
        hidden_factors = (hidden_variance + 0.002) ** -0.5
    unit_factors, gate_factors = hidden_factors[:2].T, hidden_factors[2]
    input_mean, unit_mean = X.mean(axis=0), hidden_mean[:2].T

    dW, _, da, db, dc = (oracle.compute_gradient(X, name) for name in PARAMETERS)
    dW = dW - db[:, :, None] * input_mean - unit_mean[:, :, None] * da
    dW *= unit_factors[:, :, None] * input_factors
    expected = {
        "components_": dW,
        "intercept_hidden_": db * unit_factors - dW @ input_mean,
        "intercept_gate_": dc * gate_factors,
        "intercept_visible_": da * input_factors - np.einsum("kjd,kj->d", dW, unit_mean),
    }
    actual = compute_exact_update(oracle, X, optimizer)
    for name, value in expected.items():
        assert_allclose(actual[name], value, atol=1e-5, err_msg=name)


def test_noise_update_is_the_gradient_in_the_log_scale():
    rbm, X = make_tiny_model(visible="gaussian"), make_training_data("gaussian", 2)[:20]
    # The initial noise is at its upper bound, where an increase would be clipped.
    rbm._model_state = replace(rbm._model_state, log_noise=np.full(2, -0.1))
    state, x = rbm._model_state.make_training_state(), BruteForce(rbm).encode(X)
    state.log_noise = state.log_noise.copy()
    update_noise(state, x, state.model.reconstruct(x), None, LEARNING_RATE, (0.1, 0.3))
    actual, scale = (state.log_noise + 0.1) / LEARNING_RATE, rbm.scale_

    def compute_log_likelihood(log_factors):
        rbm.scale_ = scale * np.exp(log_factors)
        return BruteForce(rbm).compute_log_likelihood(X)

    expected = [
        (compute_log_likelihood(step) - compute_log_likelihood(-step)) / 2e-5
        for step in 1e-5 * np.eye(2)
    ]
    assert_allclose(actual, expected, atol=1e-3)
