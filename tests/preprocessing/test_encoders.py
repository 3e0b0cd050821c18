"""Each kind of encoder decodes its inputs to the original values."""

from itertools import product

import numpy as np
import pytest
from data_helpers import mask_at_random
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_caprbm._backend.random import make_random
from sklearn_caprbm._preprocessing.dataset import Dataset
from sklearn_caprbm._preprocessing.fitting import EncoderSpec, fit_encoder

N_ROWS = 200


def fit_table_encoder(X, families=("auto",), **spec_fields):
    spec = EncoderSpec(list(families), None, **spec_fields)
    return fit_encoder(Dataset.from_array(X), spec)


def make_case(name, rng):
    """Return data, and an encoder that applies the transform `name` to it."""
    noise, factor = rng.normal(size=(N_ROWS, 40)), rng.normal(size=(N_ROWS, 1))
    X, family, spec_fields = {
        "binary": (np.sign(noise), "bernoulli", {}),
        "intensities": (255 * rng.random((N_ROWS, 5)), "bernoulli", {}),
        "binomial": (rng.binomial(9, 0.5, (N_ROWS, 5)), "binomial", {}),
        "poisson": (rng.poisson(4, (N_ROWS, 5)), "poisson", {}),
        "categorical": (rng.choice([-3, 7, 500], (N_ROWS, 5)), "categorical", {}),
        "ordinal": (rng.choice([0.5, 1, 2, 8], (N_ROWS, 5)), "ordinal", {}),
        "standardization": (50 + 3 * noise[:, :5], "gaussian", {}),
        "factor whitening": (50 + noise + 10 * factor, "gaussian", {}),
        "asinh": (np.exp(3 + 0.1 * noise + factor), "auto", {}),
        "spectral whitening": (
            noise.cumsum(axis=1),
            "gaussian",
            {"input_shape": (20, 1, 2), "patch_size": 5},
        ),
    }[name]
    X = X.astype(float)
    encoder = fit_table_encoder(X, [family], **spec_fields)
    assert np.isfinite(encoder.asinh_scales).all() == (name == "asinh")
    return X, encoder


DISCRETE_CASES = ["binary", "intensities", "binomial", "poisson", "categorical", "ordinal"]
CONTINUOUS_CASES = ["standardization", "factor whitening", "asinh", "spectral whitening"]


@pytest.mark.parametrize("name", DISCRETE_CASES + CONTINUOUS_CASES)
def test_round_trip(rng, name):
    X, encoder = make_case(name, rng)
    x, missing_mask, _ = encoder.encode(X, X.dtype)
    assert missing_mask is None
    assert_allclose(encoder.decode(x, make_random((0,), x)), X, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", DISCRETE_CASES + CONTINUOUS_CASES)
def test_round_trip_of_observed_values(rng, name):
    X, encoder = make_case(name, rng)
    is_missing = np.isnan(X_missing := mask_at_random(X, 0.2, rng))
    x, missing_mask, _ = encoder.encode(X_missing, X.dtype)
    assert np.isfinite(x).all()
    assert_array_equal(missing_mask, is_missing[:, encoder.input_columns])
    decoded = encoder.decode(x, make_random((0,), x))
    assert_allclose(decoded[~is_missing], X[~is_missing], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", CONTINUOUS_CASES)
def test_log_jacobian_matches_finite_differences(rng, name):
    X, encoder = make_case(name, rng)
    steps = 1e-3 * np.eye(X.shape[1])
    upper, lower = (encoder.encode(X[0] + s, X.dtype).x for s in (steps, -steps))
    expected = np.linalg.slogdet((upper - lower) / 2e-3).logabsdet
    log_jacobian = encoder.encode(X[:1], X.dtype, for_scoring=True).log_jacobian
    assert_allclose(log_jacobian - encoder.compute_log_scales().sum(), expected, atol=1e-3)


def test_binned_values_decode_to_their_own_bin(rng):
    X = rng.lognormal(size=(N_ROWS, 3))
    encoder = fit_table_encoder(X)
    x = encoder.encode(X, X.dtype).x
    assert_array_equal(x.sum(axis=1), 3)
    for random in None, make_random((0,), x):
        assert_array_equal(encoder.encode(encoder.decode(x, random), X.dtype).x, x)


def test_interleaved_families_keep_the_column_order():
    X = np.array([*product([0, 1], [10, 20, 30], [-0.5, 7.25], [2, 3], [0, 4])], float)
    families = ["bernoulli", "categorical", "gaussian", "categorical", "poisson"]
    encoder = fit_table_encoder(X, families)
    assert_allclose(encoder.decode(encoder.encode(X, X.dtype).x), X)


def test_sparse_inputs_equal_dense_inputs(rng):
    X = rng.poisson(0.3, (N_ROWS, 20)).astype(float)
    encoder = fit_table_encoder(X, ["bernoulli"])
    x = encoder.encode(sparse.csr_array(X), X.dtype, keep_sparse=True).x
    assert_allclose(x.toarray(), encoder.encode(X, X.dtype).x)
