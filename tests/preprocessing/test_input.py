"""Any container gives the result of a float array, and invalid input is rejected."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris, load_wine

FAMILIES = "bernoulli", "binomial", "categorical", "gaussian", "ordinal", "poisson"
ROW_METHODS = "transform", "score_samples", "free_energy", "reconstruct", "impute"


def make_read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


def make_noncanonical_csr(X):
    """Return a CSR array with duplicate entries and descending column indices."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    indptr = 2 * np.searchsorted(rows, np.arange(len(X) + 1))
    data = X[rows, columns].repeat(2) / 2
    return sparse.csr_array((data, columns.repeat(2), indptr), X.shape)


CONTAINERS = {
    "list": np.ndarray.tolist,
    "uint8": lambda X: X.astype(np.uint8),
    "int64": lambda X: X.astype(np.int64),
    "float16": lambda X: X.astype(np.float16),
    "object": lambda X: X.astype(object),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": make_read_only,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "coo": sparse.coo_matrix,
    "noncanonical csr": make_noncanonical_csr,
}


# One family for each kind of encoder.
@pytest.mark.parametrize("visible", ["bernoulli", "categorical", "gaussian"])
@pytest.mark.parametrize("container", CONTAINERS)
def test_container_gives_the_result_of_a_float_array(make_rbm, rng, container, visible):
    X = rng.integers(0, 4, (20, 3)).astype(float)
    converted = CONTAINERS[container](X)
    serialized = pickle.dumps(converted)
    rbm, reference = (
        make_rbm(visible=visible, n_iter=1).fit(data) for data in (converted, X)
    )
    for method in ROW_METHODS:
        actual, expected = getattr(rbm, method)(converted), getattr(reference, method)(X)
        if (container, method) == ("nullable", "reconstruct"):
            expected = expected.round()  # integer columns keep their dtype
        assert_allclose(np.asarray(actual, float), expected, rtol=1e-9, atol=1e-9)
    assert rbm.gibbs(converted).shape == X.shape
    make_rbm(visible=visible, n_iter=1).partial_fit(converted)
    if container in ("pandas", "nullable", "polars"):  # their pickles include caches
        assert_array_equal(np.asarray(converted, dtype=float), X)
    else:
        assert pickle.dumps(converted) == serialized


@pytest.mark.parametrize("visible", FAMILIES)
@pytest.mark.parametrize("shape", [(1, 1), (1, 8), (2, 3), (40, 1)], ids=str)
def test_degenerate_shapes(make_rbm, rng, visible, shape):
    X = rng.integers(0, 4, shape).astype(float)
    rbm = make_rbm(visible=visible).fit(X)
    for method in ROW_METHODS:
        result = getattr(rbm, method)(X)
        assert np.isfinite(result).all()
        assert_allclose(getattr(rbm, method)(X[-1:]), result[-1:], rtol=1e-8, atol=1e-9)
    assert rbm.partial_fit(X).gibbs(X).shape == shape


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_boolean_input(make_rbm, binary, convert):
    expected = make_rbm().fit_transform(binary)
    assert_allclose(make_rbm().fit_transform(convert(binary > 0)), expected)


def test_score_does_not_depend_on_dtype(make_rbm, digits):
    X = np.tile(digits[0][:100], 2) / 17
    rbm = make_rbm().fit(X)
    assert_allclose(rbm.score_samples(X.astype("f4")), rbm.score_samples(X), rtol=1e-3)


def test_features_are_invariant_to_column_units(make_rbm):
    X = load_wine().data
    rescaled = X * 10.0 ** np.arange(-6, 7) + 1e3
    assert_allclose(
        make_rbm().fit_transform(rescaled), make_rbm().fit_transform(X), atol=1e-3
    )


@pytest.mark.filterwarnings("ignore::sklearn_caprbm.exceptions.OutOfRangeWarning")
def test_overflow_raises(make_rbm):
    X = load_iris().data.astype(np.float32)
    rbm = make_rbm(visible="gaussian").fit(X)
    with pytest.raises(ValueError, match="far outside the training range"):
        rbm.free_energy(X * 1e30)


@pytest.mark.parametrize("method", ["fit", "partial_fit", "gibbs", "transform"])
@pytest.mark.parametrize(
    "X_invalid",
    [np.full((4, 3), np.inf), np.full((4, 3), 0.5), np.full((4, 5), -1), [["a"] * 3], []],
    ids=["infinite", "fractional", "negative", "text", "empty"],
)
def test_rejected_call_leaves_the_model_unchanged(make_rbm, rng, method, X_invalid):
    rbm = make_rbm(visible="poisson", n_iter=1).fit(rng.integers(0, 4, (60, 3)))
    attributes, components = dict(vars(rbm)), rbm.components_.copy()
    with pytest.raises(ValueError):
        getattr(rbm, method)(X_invalid)
    assert vars(rbm).keys() == attributes.keys()
    assert all(vars(rbm)[name] is value for name, value in attributes.items())
    assert_array_equal(rbm.components_, components)


def test_transform_is_thread_safe(make_rbm, binary):
    rbm, batches = make_rbm().fit(binary), np.split(binary, 30)
    with ThreadPoolExecutor(4) as executor:
        actual = list(executor.map(rbm.transform, batches))
    assert_array_equal(actual, [rbm.transform(batch) for batch in batches])


@pytest.mark.parametrize("visible", FAMILIES)
def test_impute_is_deterministic_and_keeps_observed_values(make_rbm, rng, visible):
    X = rng.integers(0, 4, (60, 4)).astype(float)
    X[::3, 1] = X[7] = np.nan
    rbm = make_rbm(visible=visible).fit(X)
    imputed = rbm.impute(X)
    assert np.isfinite(imputed).all()
    assert_array_equal(imputed[~np.isnan(X)], X[~np.isnan(X)])
    assert_array_equal(rbm.impute(X), imputed)


@pytest.mark.parametrize(
    "convert",
    [
        np.ma.masked_invalid,
        sparse.csr_array,
        lambda X: pd.DataFrame(X).astype("Float64"),
        lambda X: np.where(np.isnan(X), None, X).tolist(),
    ],
    ids=["masked array", "sparse", "pandas.NA", "None"],
)
def test_missing_value_markers(make_rbm, binary, convert):
    X = np.where(np.eye(60, 64), np.nan, binary[:60])
    assert_allclose(make_rbm().fit_transform(convert(X)), make_rbm().fit_transform(X))


@pytest.mark.parametrize("method", ["free_energy", "gibbs", "log_likelihood"])
def test_methods_that_reject_nan_suggest_impute(make_rbm, binary, method):
    rbm = make_rbm(n_components=2).fit(binary)
    with pytest.raises(ValueError, match=r"NaN.*impute"):
        getattr(rbm, method)(binary * np.nan)
