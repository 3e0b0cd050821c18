"""`partial_fit` never discards or shifts what it has learned."""

import pickle

import numpy as np
import pandas as pd
import pytest
from data_helpers import fit_in_chunks
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import ks_2samp
from sklearn.datasets import load_wine

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm.exceptions import OutlierWarning
from sklearn_caprbm.families import Binomial


def copy_by_pickling(rbm):
    return pickle.loads(pickle.dumps(rbm))


def test_bright_image_in_a_chunk_does_not_reset_the_model(make_rbm, digits):
    X, chunk = digits[0][:300], digits[0][:50].copy()
    chunk[7] *= 5
    rbm = make_rbm(n_iter=30).fit(X)
    error, n_updates = abs(rbm.reconstruct(X) - X).mean(), rbm.n_updates_
    with pytest.warns(OutlierWarning, match="has a value"):
        rbm.partial_fit(chunk)
    assert rbm.visible_ == "bernoulli" and rbm.n_updates_ > n_updates
    assert abs(rbm.reconstruct(X) - X).mean() < 1.05 * error


def test_outlier_row_in_a_chunk_does_not_shift_the_features(make_rbm):
    X = load_wine().data
    rbm = make_rbm(n_iter=20).fit(X)
    features = rbm.transform(X)
    usual_change = abs(
        copy_by_pickling(rbm).partial_fit(X[:3]).transform(X) - features
    ).max()
    with pytest.warns(OutlierWarning, match=r"1e\+12"):
        rbm.partial_fit(np.vstack([X[:3], np.full(13, 1e12)]))
    assert abs(rbm.transform(X) - features).max() < 3 * usual_change


def test_changed_hidden_family_raises(binary):
    rbm = CapsuleRBM(4, capsule_size=2, hidden=Binomial(2), n_iter=1).fit(binary)
    components = rbm.components_.copy()
    with pytest.raises(ValueError, match="families cannot change"):
        rbm.set_params(hidden=Binomial(30)).partial_fit(binary)
    assert_array_equal(rbm.components_, components)


def test_late_labels_and_ranges_are_learned(make_rbm, rng):
    codes = np.r_[rng.integers(2, size=200), rng.integers(3, size=600)]
    X = pd.DataFrame({"label": np.take(list("abc"), codes), "size": rng.normal(5 * codes)})
    rbm = fit_in_chunks(make_rbm(n_components=32, n_iter=30), X, 200)
    X_missing = pd.DataFrame({"label": list("abc"), "size": np.nan})
    assert_allclose(rbm.impute(X_missing)["size"], [0, 5, 10], atol=1.5)


@pytest.mark.parametrize("chunk_size", [1, 7])
@pytest.mark.parametrize("dataset", ["wine", "digits", "binary"])
def test_small_chunks_give_the_families_of_fit(
    make_rbm, digits, binary, rng, dataset, chunk_size
):
    X = {"wine": load_wine().data, "digits": digits[0], "binary": binary}[dataset]
    X = rng.permutation(X)[:14]
    rbm = fit_in_chunks(make_rbm(n_iter=1), X, chunk_size)
    assert_array_equal(rbm.families_, make_rbm(n_iter=0).fit(X).families_)


def test_repeated_passes_over_a_time_ordered_log(make_rbm, rng):
    time, temperature = np.arange(600), rng.normal(20, 3, 600)
    X = np.c_[time, time, temperature, rng.normal(80 - 2 * temperature, 2)]
    rbm = make_rbm(n_iter=5)
    scores = [fit_in_chunks(rbm, X, 100).score(X[::10]) for _ in range(3)]
    assert min(scores) > scores[0] - 4
    assert np.median(rbm.sample(200)[:, 0]) > 150


def test_columns_that_are_empty_in_the_first_chunk(make_rbm, rng):
    days = pd.to_datetime("2020-01-01") + pd.to_timedelta(rng.integers(50, size=200), "D")
    X = pd.DataFrame({"a": rng.random(200), "day": days, "fee": rng.normal(90, 2, 200)})
    rbm = make_rbm().partial_fit(X.mask(np.tile([False, True, True], (200, 1))))
    samples = rbm.partial_fit(X).sample(500)
    for name in "day", "fee":
        assert samples[name].between(X[name].min(), X[name].max()).all()


def test_gaussian_column_that_is_empty_in_the_first_chunk(make_rbm, rng):
    X = rng.normal(50, 2, (400, 40))
    X[:200, 0] = np.nan
    samples = fit_in_chunks(make_rbm(visible="gaussian"), X, 200).sample(300)[:, 0]
    assert_allclose([samples.mean(), samples.std()], [50, 2], atol=0.6)


def test_samples_have_the_frequencies_of_a_sorted_stream(make_rbm, rng):
    codes = np.sort(rng.choice(4, 2000, p=[0.55, 0.25, 0.15, 0.05]))
    X = pd.DataFrame({"label": codes.astype(str), "size": rng.normal(3 * codes)})
    X["flag"] = rng.random(2000) < 0.1 + codes / 5
    samples = fit_in_chunks(make_rbm(), X, 250).sample(4000)
    for name in "label", "flag":
        actual, expected = (
            rows[name].value_counts(normalize=True) for rows in (samples, X)
        )
        assert ((actual - expected).abs() < 0.04).all()
    assert ks_2samp(samples["size"], X["size"], method="asymp").statistic < 0.05


@pytest.mark.parametrize("n_fit_rows", [0, 300])
def test_distant_modes_keep_their_weights(rng, n_fit_rows):
    centers, weights = rng.random((3, 60)) < 0.5, [0.6, 0.3, 0.1]
    X = centers[rng.choice(3, 1200, p=weights)] ^ (rng.random((1200, 60)) < 0.05)
    rbm = CapsuleRBM(8, n_iter=25, random_state=0)
    if n_fit_rows:
        rbm.fit(X[:n_fit_rows])
    distances = cdist(
        fit_in_chunks(rbm, X[n_fit_rows:], 300).sample(2000), centers, "hamming"
    )
    assert_allclose(np.bincount(distances.argmin(axis=1)) / 2000, weights, atol=0.06)
    assert distances.min(axis=1).mean() < 0.1


def test_sampling_between_chunks_does_not_change_training(make_rbm, binary):
    rbm, reference = (make_rbm().partial_fit(binary) for _ in range(2))
    assert_array_equal(
        rbm.sample(9, random_state=0), copy_by_pickling(rbm).sample(9, random_state=0)
    )
    for model in rbm, reference:
        model.partial_fit(binary)
    assert_array_equal(rbm.components_, reference.components_)
    assert_array_equal(rbm.intercept_visible_, reference.intercept_visible_)


@pytest.mark.parametrize("weights", [(1, 9), (1.5, 13.5), (0.1, 0.9)], ids=str)
def test_sample_weights_are_comparable_across_chunks(make_rbm, rng, weights):
    rbm = make_rbm()
    for label, weight in zip("ab", weights, strict=True):
        chunk = pd.DataFrame({"size": rng.normal(size=200), "label": label})
        rbm.partial_fit(chunk, sample_weight=np.full(200, weight))
    assert (rbm.sample(2000)["label"] == "b").mean() == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("case", ["fractions", "times", "flags", "nullable flags"])
def test_later_chunk_with_another_dtype(make_rbm, rng, case):
    times = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(rng.integers(10**6, size=200), "us")
    first_values, later_values = {
        "fractions": (0, rng.uniform(0.05, 0.45, 200)),
        "times": (np.full(200, "NaT", "M8[s]"), times),
        "flags": (np.nan, rng.random(200) < 0.5),
        "nullable flags": (
            pd.array([None] * 200, "boolean"),
            pd.array(rng.random(200) < 0.5),
        ),
    }[case]
    rbm = make_rbm()
    for values in first_values, later_values:
        rbm.partial_fit(chunk := pd.DataFrame({"size": rng.normal(size=200), "a": values}))
    samples = rbm.sample(500)["a"]
    assert samples.dtype == chunk["a"].dtype
    assert samples.nunique() >= min(chunk["a"].nunique(), 100)


def test_scale_grows_after_a_low_variance_first_chunk(make_rbm, rng):
    rbm = make_rbm(visible="gaussian").partial_fit(rng.normal(0, 0.3, (100, 40)))
    samples = fit_in_chunks(rbm, rng.normal(size=(900, 40)), 100).sample(100)
    assert samples.std() == pytest.approx(1, rel=0.2)


def test_first_chunk_of_zeros_does_not_fix_the_family(make_rbm, rng):
    X = np.vstack([np.zeros((150, 300)), rng.normal(50, 2, (150, 300))])
    rbm = fit_in_chunks(make_rbm(), X, 150)
    row_means = rbm.sample(300).mean(axis=1)
    assert rbm.visible_ == "gaussian"
    assert (row_means > 25).mean() == pytest.approx(0.5, abs=0.1)


def test_a_fitted_binary_model_learns_a_stream_of_counts(make_rbm, rng):
    rbm = make_rbm().fit(rng.integers(2, size=(600, 4)))
    rbm.partial_fit(rng.integers(10, size=(300, 4)))
    assert (rbm.sample(1000) > 1).mean() == pytest.approx(0.8 / 3, abs=0.05)
