"""The asinh transform of amounts that are proportional to a row's size."""

import pickle

import numpy as np
import pandas as pd
import pytest
from data_helpers import fit_in_chunks, mask_at_random
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from sklearn_caprbm._preprocessing.asinh import select_asinh_scale
from sklearn_caprbm.exceptions import OutlierWarning

pytestmark = pytest.mark.filterwarnings("error")

N_COLUMNS = 60


def make_sales(rng, n_rows, noise=0.05):
    """Return lognormal amounts with a common factor, and the class of each row."""
    parameter_rng, y = np.random.default_rng(1), rng.integers(4, size=n_rows)
    logs = parameter_rng.normal(3, 1, N_COLUMNS)
    logs = logs + parameter_rng.normal(0, 0.15, (4, N_COLUMNS))[y]
    logs += rng.normal(0, 1.5, (n_rows, 1)) + rng.normal(0, noise, logs.shape)
    return np.exp(logs), y


@pytest.fixture
def rbm(make_rbm):
    return make_rbm(n_components=12, n_iter=5)


@pytest.mark.parametrize("chunk_size", [None, 50])
def test_features_and_relative_errors_do_not_depend_on_row_size(rbm, rng, chunk_size):
    (X, _), (X_test, y) = make_sales(rng, 400), make_sales(rng, 200)
    features = fit_in_chunks(rbm, X, chunk_size).transform(X_test)
    classifier = LogisticRegression().fit(features[:100], y[:100])
    assert classifier.score(features[100:], y[100:]) > 0.95
    X_missing = mask_at_random(X_test[:20], 0.1, rng)
    assert np.log(rbm.impute(X_missing) / X_test[:20])[np.isnan(X_missing)].std() < 0.15


def test_imputed_amounts_are_means_rather_than_medians(rbm, rng):
    X, _ = make_sales(rng, 500, noise=0.7)
    X_missing = mask_at_random(X[:100], 0.2, rng)
    ratios = X[:100] / rbm.fit(X[100:]).impute(X_missing)
    # Medians would give exp(0.7**2 / 2) = 1.28.
    assert ratios[np.isnan(X_missing)].mean() == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("convert", [np.int64, np.float32, sparse.csr_array])
def test_counts_with_zeros_are_sampled_as_counts(rbm, rng, convert):
    X = rng.poisson(0.3 * make_sales(rng, 300)[0])
    samples = rbm.fit(convert(X)).sample(200)
    assert np.isfinite(rbm.knees_).all()
    assert (samples % 1 == 0).all()
    assert (samples >= 0).all() and (samples <= X.max(axis=0)).all()
    assert np.log1p(samples).mean() == pytest.approx(np.log1p(X).mean(), rel=0.25)


def test_model_is_equivariant_to_column_units(make_rbm, rng):
    X, units = make_sales(rng, 200)[0], rng.lognormal(size=N_COLUMNS)
    X_missing = mask_at_random(X[:1], 0.1, rng)
    original, scaled = (make_rbm(shuffle=False).fit(data) for data in (X, X * units))
    assert_allclose(original.transform(X), scaled.transform(X * units), atol=1e-3)
    assert_allclose(
        original.score_samples(X_missing) - scaled.score_samples(X_missing * units),
        ~np.isnan(X_missing) @ np.log(units),
        atol=0.1,
    )


@pytest.mark.parametrize("chunk_size", [None, 200])
def test_outliers_are_found_before_the_transform(rbm, rng, chunk_size):
    X, _ = make_sales(rng, 400)
    X[-1, 7] = 1e12
    with pytest.warns(OutlierWarning, match=r"Column 7 .*1e\+12"):
        fit_in_chunks(rbm, X, chunk_size)
    assert np.isfinite(rbm.knees_).all()
    assert rbm.sample(50).max() < 1e6


def test_label_column_is_not_transformed(rbm, rng):
    X, y = make_sales(rng, 400)
    frame = pd.DataFrame(X).add_prefix("item").assign(label=np.array(list("abcd"))[y])
    loaded = pickle.loads(pickle.dumps(rbm.set_params(n_iter=30).fit(frame[:300])))
    assert np.isfinite(loaded.knees_).tolist() == [True] * N_COLUMNS + [False]
    imputed = loaded.impute(frame[300:].assign(label=None))
    assert (imputed["label"] == frame["label"][300:]).mean() > 0.9


def test_few_zeros_keep_the_scale_low(rng):
    X, _ = make_sales(rng, 250)
    X[:3, 0] = 0
    assert (select_asinh_scale(X) < np.quantile(X, 0.1, axis=0)).all()


def test_conditional_samples_are_not_negative(rbm, rng):
    X, _ = make_sales(rng, 300, noise=0.5)
    given = mask_at_random(np.zeros((50, N_COLUMNS)), 0.3, rng)
    assert rbm.fit(X.round() + 1).sample(50, given=given).min() == 0


@pytest.mark.parametrize("case", ["symmetric", "additive noise", "signed"])
def test_other_data_is_not_transformed(rng, case):
    sizes, noise = rng.lognormal(0, 1, (200, 1)), rng.normal(size=(200, N_COLUMNS))
    X = {
        "symmetric": 10 + noise,
        "additive noise": 0.5 + sizes * rng.uniform(1, 2, N_COLUMNS) + 0.001 * noise,
        "signed": sizes * noise,
    }[case]
    assert select_asinh_scale(X) is None


def test_explicit_gaussian_family_is_not_transformed(make_rbm, rng):
    rbm = make_rbm(visible="gaussian", n_iter=0).fit(X := make_sales(rng, 200)[0])
    assert np.isinf(rbm.knees_).all()
    assert_allclose(rbm.offset_, X.mean(axis=0))
