"""Inference agrees with each paper's energy function, summed by brute force."""

import numpy as np
import pytest
from brute_force import (
    MODELS,
    BruteForce,
    format_model_id,
    make_tiny_model,
    make_training_data,
)
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.neural_network import BernoulliRBM

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm.exceptions import OutOfRangeWarning


@pytest.fixture(params=MODELS, ids=format_model_id)
def rbm(request):
    return make_tiny_model(**request.param)


@pytest.fixture
def X(rbm):
    return make_training_data(rbm.visible_, rbm.n_features_in_)[:5]


def test_transform(rbm, X):
    oracle = BruteForce(rbm)
    posterior = oracle.compute_posterior(X)
    gates = posterior @ oracle.gates
    units = np.einsum("ns,sk,skj->nkj", posterior, oracle.gates, oracle.units)
    units = units.reshape(len(X), -1)
    for output, parts in ("gates", [gates]), ("units", [units]), ("both", [gates, units]):
        actual = rbm.set_params(output=output).transform(X)
        assert_allclose(actual, np.hstack(parts), atol=1e-8)
        assert len(rbm.get_feature_names_out()) == actual.shape[1]


def test_free_energy(rbm, X):
    assert_allclose(rbm.free_energy(X), BruteForce(rbm).compute_free_energy(X), atol=1e-8)


def test_pseudo_likelihood(rbm, X):
    expected = list(map(BruteForce(rbm).compute_pseudo_likelihood, X))
    assert_allclose(rbm.score_samples(X), expected, atol=1e-6)
    assert rbm.score(X) == pytest.approx(np.mean(expected), abs=1e-6)


def test_inverse_transform_of_gates_and_units_equals_reconstruct(rbm, X):
    rbm.set_params(output="both")
    assert_allclose(rbm.inverse_transform(rbm.transform(X)), rbm.reconstruct(X))


def test_reconstruct_is_the_mean_given_the_expected_hidden_state():
    rbm = make_tiny_model()
    oracle = BruteForce(rbm)
    logits = np.einsum("sk,skj,kjd->sd", oracle.gates, oracle.units, rbm.components_)
    logits += oracle.gates @ rbm.gate_components_ + rbm.intercept_visible_
    expected = expit(oracle.compute_posterior(oracle.X) @ logits)
    assert_allclose(rbm.reconstruct(oracle.X), expected)


def test_inverse_transform_of_gates_or_units_recovers_the_data(estimator_class, binary):
    rbm = estimator_class(32, n_iter=40, algorithm="pcd", random_state=0).fit(binary)
    baseline_error = abs(binary - binary.mean(axis=0)).mean()
    for output in ("gates", "units"):
        H = rbm.set_params(output=output).transform(binary)
        assert abs(rbm.inverse_transform(H) - binary).mean() < 0.6 * baseline_error


@pytest.mark.parametrize("hidden", ["bernoulli", "gaussian"])
def test_mean_field_is_a_fixed_point_of_the_capsule_equations(hidden):
    rbm = make_tiny_model(hidden=hidden, shape=(4, 3, 2), inference="mean_field")
    X = make_training_data("bernoulli", 4)
    H = rbm.set_params(output="both").transform(X)
    gates = H[:, :3]
    units = H[:, 3:].reshape(-1, 3, 2) / gates[:, :, None]
    preactivations = np.einsum("kjd,nd->nkj", rbm.components_, X)
    unit_logits = rbm.intercept_hidden_ + gates[:, :, None] * preactivations
    gate_logits = rbm.intercept_gate_ + X @ rbm.gate_components_.T
    gate_logits += (preactivations * units).sum(axis=2)
    expected_units = expit(unit_logits) if hidden == "bernoulli" else unit_logits
    assert_allclose(units, expected_units, atol=1e-8)
    assert_allclose(gates, expit(gate_logits), atol=1e-8)
    assert abs(rbm.set_params(inference="exact").transform(X) - H).max() > 1e-3


def test_capsule_size_0_matches_bernoulli_rbm(binary):
    reference = BernoulliRBM(7, random_state=0).fit(binary)
    rbm = CapsuleRBM(7, capsule_size=0, n_iter=0).fit(binary)
    rbm.gate_components_ = reference.components_
    rbm.intercept_gate_ = reference.intercept_hidden_
    assert_allclose(rbm.transform(binary), reference.transform(binary), rtol=1e-10)


@pytest.mark.parametrize(("size", "gate_weights"), [(1, False), (3, True), (6, False)])
@pytest.mark.parametrize("weight_scale", [1, 8, 200])
def test_wide_binary_scores_are_exact(binary, rng, size, gate_weights, weight_scale):
    X = abs(np.tile(binary, 3) - (rng.random((300, 192)) < 0.03))
    rbm = CapsuleRBM(8, capsule_size=size, gate_weights=gate_weights, n_iter=3)
    rbm.set_params(random_state=0).fit(X)
    rbm.components_ = weight_scale * rbm.components_
    X = X[:16]
    flipped = abs(X[:, None] - np.eye(192)).reshape(-1, 192)
    log_odds = rbm.free_energy(X)[:, None] - rbm.free_energy(flipped).reshape(X.shape)
    assert_allclose(rbm.score_samples(X), -np.logaddexp(0, log_odds).sum(axis=1), rtol=1e-6)


def test_ordinal_scores_do_not_depend_on_the_batch(make_rbm, rng):
    X = rng.normal(size=(300, 1)) + rng.normal(size=(300, 70))
    rbm = make_rbm(visible="ordinal").fit(X)
    expected = [rbm.score_samples(row[None])[0] for row in X[:5]]
    assert_allclose(rbm.score_samples(X)[:5], expected, rtol=1e-9)


@pytest.mark.parametrize("kind", ["intensities", "gaussian", "sparse"])
def test_approximate_scores_are_close_to_exact_scores(make_rbm, digits, rng, kind):
    X = np.tile(digits[0][:300], 2)
    if kind == "sparse":
        X = sparse.csr_array(rng.random((300, 2300)) < 3 / np.arange(4, 2304))
    visible = "gaussian" if kind == "gaussian" else "bernoulli"
    # On independent columns, alpha="auto" would shrink all weights to zero.
    rbm = make_rbm(n_iter=20, alpha=0.004, visible=visible).fit(X)
    approximate, exact = (rbm.score_samples(X[:50], exact=flag) for flag in (False, True))
    assert (approximate != exact).all()
    assert spearmanr(approximate, exact).statistic > 0.99
    assert_allclose(approximate, exact, rtol=0.03)


def test_anomalies_have_low_scores(make_rbm, rng):
    X = rng.normal(size=(200, 1)) * [1, 2, 3] + rng.normal(0, 0.2, (200, 3))
    rbm = make_rbm(n_iter=60, algorithm="pcd").fit(X)
    with pytest.warns(OutOfRangeWarning, match="far outside"):
        typical, inconsistent, out_of_range = rbm.score_samples(
            [[1, 2, 3], [1, -2, 3], [1e12, 2, 3]]
        )
    assert typical > inconsistent + 3 > out_of_range
