"""The partition function agrees with enumeration and quadrature."""

import numpy as np
import pytest
from brute_force import (
    BOUNDED,
    MODELS,
    REPRESENTATIVE_MODELS,
    BruteForce,
    format_model_id,
    make_tiny_model,
)
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm.exceptions import NonBinaryDataWarning

GAUSSIAN_PAIR = {"visible": "gaussian", "hidden": "gaussian"}


@pytest.mark.parametrize(
    "spec", [spec for spec in MODELS if spec != GAUSSIAN_PAIR], ids=format_model_id
)
def test_exact_log_partition(spec):
    rbm = make_tiny_model(**spec)
    oracle, actual = BruteForce(rbm), rbm.log_partition(method="exact")
    expected = pytest.approx(oracle.compute_log_partition(), abs=1e-7)
    assert actual.lower == actual.value == actual.upper == expected
    masses = np.exp(rbm.log_likelihood(oracle.X) + oracle.compute_log_spacings().sum())
    assert masses.sum() == pytest.approx(1, abs=1e-6)


def test_exact_log_partition_of_two_unbounded_layers_raises():
    with pytest.raises(ValueError, match="too many"):
        make_tiny_model(**GAUSSIAN_PAIR).log_partition(method="exact")


@pytest.mark.parametrize("spec", REPRESENTATIVE_MODELS, ids=format_model_id)
def test_annealed_log_partition(spec):
    rbm = make_tiny_model(**spec)
    expected = BruteForce(rbm).compute_log_partition()
    actual = rbm.log_partition(method="ais", n_steps=100)
    assert actual.value == pytest.approx(expected, abs=0.05)
    assert actual.lower - 0.02 < expected < actual.upper + 0.02 < actual.lower + 0.3


@pytest.mark.parametrize("visible", BOUNDED)
@pytest.mark.parametrize("kind", ["capsule", "subspace"])
def test_enumeration_of_the_hidden_layer(kind, visible):
    rbm = make_tiny_model(kind, visible, shape=(5, 2, 2))
    expected = BruteForce(rbm).compute_log_partition()
    assert rbm.log_partition().value == pytest.approx(expected, abs=1e-8)


def test_annealing_a_trained_model(make_rbm, binary):
    rbm = make_rbm(2, n_components=6, n_iter=50, algorithm="pcd").fit(binary)
    expected = rbm.log_partition(method="exact").value
    annealed = rbm.log_partition(method="ais", n_steps=300)
    assert annealed.lower - 0.05 < expected < annealed.upper + 0.05
    assert annealed.value == pytest.approx(expected, abs=0.2)


def test_wide_bounds_warn(binary, capsys):
    rbm = (
        CapsuleRBM(16, n_iter=40, algorithm="pcd", random_state=0)
        .fit(binary)
        .set_params(verbose=1)
    )
    with pytest.warns(ConvergenceWarning, match="nats apart"):
        log_partition = rbm.log_partition(n_steps=2)
    assert log_partition.lower < log_partition.value < log_partition.upper
    assert "Annealing reverse" in capsys.readouterr().out


def test_log_partition_is_seeded_and_reusable(make_rbm, binary):
    rbm, params = make_rbm().fit(binary), {"n_steps": 20, "n_chains": 32}
    log_partition = rbm.log_partition(**params)
    assert rbm.log_partition(**params) == log_partition
    assert rbm.log_partition(**params, random_state=1) != log_partition
    expected = -rbm.free_energy(binary) - log_partition.value
    for argument in (log_partition, log_partition.value):
        assert_allclose(rbm.log_likelihood(binary, log_partition=argument), expected)


def test_densities_are_in_the_units_of_the_data(make_rbm, rng):
    X = rng.normal(size=(100, 3))
    original, scaled = (
        make_rbm(n_components=2).fit(Z).log_likelihood(Z) for Z in (X, 8 * X)
    )
    assert_allclose(original - scaled, 3 * np.log(8), atol=1e-3)


def test_log_likelihood_of_intensities_warns(make_rbm, digits):
    X = digits[0][:300]
    rbm = make_rbm(visible="bernoulli").fit(X)
    with pytest.warns(NonBinaryDataWarning, match="not log probabilities"):
        rbm.log_likelihood(X, log_partition=0.0)
