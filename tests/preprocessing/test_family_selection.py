"""The family that each column gets from ``visible="auto"`` or from a dict."""

import numpy as np
import pandas as pd
import pytest
from data_helpers import mask_at_random
from scipy import ndimage, sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

from sklearn_caprbm._preprocessing.column_view import ColumnView
from sklearn_caprbm._preprocessing.dataset import Dataset
from sklearn_caprbm._preprocessing.family_selection import (
    select_convolutional_family,
    select_families,
)
from sklearn_caprbm.families import Binomial

N_ROWS = 300


def select_family_names(X):
    X = np.asarray(X, float)
    summary = ColumnView(Dataset.from_array(X), np.arange(X.shape[1])).summarize()
    return select_families(X, summary).tolist()


def make_ratings(rng, n_columns, missing_fraction=0.95):
    return mask_at_random(rng.integers(1, 6, (N_ROWS, n_columns)), missing_fraction, rng)


def make_factor_table(rng, n_columns, factor_std=4):
    return rng.normal(size=(N_ROWS, n_columns)) + rng.normal(0, factor_std, (N_ROWS, 1))


def make_signals(rng, n_columns):
    return ndimage.gaussian_filter1d(rng.normal(size=(N_ROWS, n_columns)), 2)


def append_timestamps(rng, X):
    return np.c_[X, 1.6e9 + rng.uniform(0, 1e7, N_ROWS)]


# Each rule of `select_families` in turn, followed by the inputs that just fail its test.
CASES = {
    "empty, 257 columns": (lambda rng: np.full((N_ROWS, 257), np.nan), "gaussian"),
    "empty, 256 columns": (lambda rng: np.full((N_ROWS, 256), np.nan), "ordinal"),
    "0 or 1": (lambda rng: rng.choice([0, 1], (N_ROWS, 5)), "bernoulli"),
    "-1 or 1": (lambda rng: rng.choice([-1, 1], (N_ROWS, 5)), "bernoulli"),
    "3 or 7, 8 columns": (lambda rng: rng.choice([3, 7], (N_ROWS, 8)), "bernoulli"),
    "3 or 7, 7 columns": (lambda rng: rng.choice([3, 7], (N_ROWS, 7)), "ordinal"),
    "ratings, 31 columns": (lambda rng: make_ratings(rng, 31), "gaussian"),
    "ratings and a user ID": (
        lambda rng: np.c_[range(N_ROWS), make_ratings(rng, 300)],
        "gaussian",
    ),
    "ratings, 30 columns": (lambda rng: make_ratings(rng, 30), "ordinal"),
    "ratings, 20% observed": (lambda rng: make_ratings(rng, 60, 0.8), "ordinal"),
    "word counts, 257 columns": (lambda rng: rng.poisson(0.05, (N_ROWS, 257)), "bernoulli"),
    "word counts, 256 columns": (lambda rng: rng.poisson(0.05, (N_ROWS, 256)), "ordinal"),
    "dense counts": (lambda rng: rng.poisson(1, (N_ROWS, 257)), "ordinal"),
    "images": (lambda rng: load_digits().data[:N_ROWS], "bernoulli"),
    "images with permuted columns": (
        lambda rng: rng.permutation(load_digits().data[:N_ROWS], axis=1),
        "ordinal",
    ),
    "signals, 257 columns": (lambda rng: make_signals(rng, 257), "gaussian"),
    "signals, 256 columns": (lambda rng: make_signals(rng, 256), "ordinal"),
    "noise, 1025 columns": (lambda rng: rng.normal(size=(100, 1025)), "gaussian"),
    "noise, 1024 columns": (lambda rng: rng.normal(size=(100, 1024)), "ordinal"),
    "common factor, 31 columns": (lambda rng: make_factor_table(rng, 31), "gaussian"),
    "two clusters": (
        lambda rng: rng.normal(size=(N_ROWS, 50)) + rng.choice([0, 20], (N_ROWS, 1)),
        "gaussian",
    ),
    "common factor, 30 columns": (lambda rng: make_factor_table(rng, 30), "ordinal"),
    "common factor of low variance": (lambda rng: make_factor_table(rng, 50, 1), "ordinal"),
    "common factor, few distinct values": (
        lambda rng: (make_factor_table(rng, 50) / 4).round(),
        "ordinal",
    ),
    "uniform in [0, 1]": (lambda rng: rng.random((N_ROWS, 40)), "ordinal"),
    "clipped scores": (
        lambda rng: rng.normal(40, 50, (N_ROWS, 40)).clip(0, 100).round(),
        "ordinal",
    ),
    "counts and a timestamp": (
        lambda rng: append_timestamps(rng, rng.poisson(0.2, (N_ROWS, 40))),
        "ordinal",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_family_table(rng, case):
    make_data, expected = CASES[case]
    assert set(select_family_names(make_data(rng))) == {expected}


def test_flags_in_a_wide_table_are_bernoulli(rng):
    X = np.c_[rng.random((N_ROWS, 300)) < 0.3, rng.normal(50, 10, (N_ROWS, 3))]
    assert select_family_names(X) == ["bernoulli"] * 300 + ["ordinal"] * 3


def test_only_columns_with_a_common_factor_are_gaussian(rng):
    other_columns = rng.exponential(size=N_ROWS), rng.integers(3, size=N_ROWS)
    X = mask_at_random(np.c_[make_factor_table(rng, 50), *other_columns], 0.3, rng)
    assert select_family_names(X) == ["gaussian"] * 50 + ["ordinal"] * 2


def test_outliers_do_not_change_the_family(binary):
    X = binary.copy()
    X[:4, 20] = 99
    assert set(select_family_names(X)) == {"bernoulli"}


@pytest.mark.parametrize(
    ("load_data", "expected"),
    [(load_digits, "bernoulli"), (load_wine, "ordinal"), (load_breast_cancer, "ordinal")],
)
def test_classes_and_folds_get_the_family_of_the_dataset(load_data, expected):
    X, y = load_data(return_X_y=True)
    for subset in X, *np.array_split(X, 5), *(X[y == label] for label in np.unique(y)):
        assert set(select_family_names(subset)) == {expected}


def test_sparse_word_counts_are_bernoulli(make_rbm, rng):
    X = sparse.csr_array(rng.poisson(0.05, (N_ROWS, 900)))
    assert make_rbm(n_iter=0).fit(X).visible_ == "bernoulli"


def test_wide_table_gets_fewer_bins(make_rbm, rng):
    X = rng.normal(size=(N_ROWS, 300))
    narrow, wide = (make_rbm(n_iter=0).fit(X[:, :n_columns]) for n_columns in (10, 300))
    assert narrow.visible_ == wide.visible_ == "ordinal"
    assert np.bincount(narrow.input_features_).min() >= 16
    assert set(np.bincount(wide.input_features_)) == {2048 // 300}


def make_strokes(rng):
    images = np.zeros((60, 12, 12))
    images[:, 2:10, 5] = rng.uniform(0.9, 1, (60, 8))
    return images


SINUSOIDS = np.sin(0.4 * np.arange(48) + np.arange(60)[:, None])


@pytest.mark.parametrize(
    ("make_data", "expected"),
    [
        pytest.param(lambda rng: np.full((60, 48), 2.5), "categorical", id="constant"),
        pytest.param(lambda rng: rng.integers(2, size=(60, 48)), "bernoulli", id="binary"),
        pytest.param(make_strokes, "bernoulli", id="nearly binary images"),
        pytest.param(
            lambda rng: rng.integers(11, size=(60, 48)), "categorical", id="tokens"
        ),
        pytest.param(lambda rng: np.round(5 * SINUSOIDS), "gaussian", id="rounded signals"),
        pytest.param(lambda rng: load_digits().images, "gaussian", id="grayscale images"),
    ],
)
def test_convolutional_family_table(rng, make_data, expected):
    X = make_data(rng).astype(float)
    input_shape = (*X.shape[1:], 1, 1)[:3]
    assert select_convolutional_family(X.reshape(len(X), -1), input_shape) == expected


@pytest.fixture
def table(rng):
    columns = {"zip": rng.integers(1, 4, 50), "town": rng.choice(["x", "y"], 50)}
    columns |= {"owner": rng.random(50) < 0.5, "cars": rng.poisson(1, 50)}
    return pd.DataFrame(columns | {"rent": rng.normal(size=50)})


def test_dict_overrides_the_families_of_dtypes(make_rbm, table):
    rbm = make_rbm().fit(table)
    expected = ["ordinal", "categorical", "bernoulli", "ordinal", "ordinal"]
    assert (rbm.families_.tolist(), rbm.visible_) == (expected, "mixed")
    rbm.set_params(visible={"zip": "categorical", 3: Binomial(9), -1: "gaussian"})
    expected = ["categorical", "categorical", "bernoulli", "binomial", "gaussian"]
    assert rbm.fit(table).families_.tolist() == expected
    assert rbm.input_values_[rbm.input_features_ == 1].tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("visible", "message"),
    [
        ({"zap": "categorical"}, "no column 'zap'"),
        ({5: "categorical"}, "no column 5"),
        ({"zip": "normal"}, r"visible\['zip'\] must be"),
        ({"town": "gaussian"}, "'town' holds labels"),
        ("gaussian", "'town' holds labels"),
    ],
)
def test_invalid_visible_names_the_column(make_rbm, table, visible, message):
    with pytest.raises(ValueError, match=message):
        make_rbm(visible=visible).fit(table)
