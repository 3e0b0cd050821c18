"""Small tables on which other libraries are reported to give wrong results."""

import numpy as np
import pandas as pd
import pytest
from data_helpers import compute_rmse, mask_at_random
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.impute import IterativeImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline

from sklearn_caprbm.exceptions import OutlierWarning

ignore_out_of_range = pytest.mark.filterwarnings(
    "ignore::sklearn_caprbm.exceptions.OutOfRangeWarning"
)


def make_classifier(rbm):
    return make_pipeline(rbm, LogisticRegression(max_iter=1000))


def test_imputation_beats_column_means_with_90_percent_missing(make_rbm, rng):
    X = load_breast_cancer().data
    X_missing, std = mask_at_random(X, 0.9, rng), X.std(axis=0)
    rbm = make_rbm(n_components=16, n_iter=15).fit(X_missing)
    rmse, baseline_rmse = (
        compute_rmse(imputed / std, X[:100] / std, X_missing[:100])
        for imputed in (rbm.impute(X_missing[:100]), np.nanmean(X_missing, axis=0))
    )
    assert rmse < baseline_rmse


@pytest.mark.parametrize("missing_fraction", [0.5, 0.95])
def test_ratings_are_imputed_within_their_scale(make_rbm, rng, missing_fraction):
    interactions = rng.normal(size=(600, 3)) @ rng.normal(0, 0.4, (3, 80))
    means = 3.3 + rng.normal(0, 0.5, (600, 1)) + rng.normal(0, 0.5, 80)
    X = (means + interactions + rng.normal(0, 0.4, means.shape)).round().clip(1, 5)
    X_missing = mask_at_random(X, missing_fraction, rng)
    imputed = make_rbm(n_components=16, n_iter=10).fit(X_missing).impute(X_missing[:50])
    assert imputed.min() >= 1 and imputed.max() <= 5
    baseline_rmse = compute_rmse(np.nanmean(X_missing, axis=0), X[:50], X_missing[:50])
    assert compute_rmse(imputed, X[:50], X_missing[:50]) < baseline_rmse


@pytest.mark.filterwarnings("ignore:.*Early stopping criterion")
def test_likert_survey_is_imputed_as_well_as_by_iterative_imputer(make_rbm, rng):
    traits = rng.normal(size=(400, 2)).repeat(5, axis=1)
    X = (3 + traits + rng.normal(0, 0.7, traits.shape)).round().clip(1, 5)
    X_missing = mask_at_random(X, 0.5, rng)
    imputed = make_rbm(n_components=16, n_iter=35).fit(X_missing).impute(X_missing)
    baseline = IterativeImputer(random_state=0).fit_transform(X_missing)
    assert compute_rmse(imputed, X, X_missing) <= compute_rmse(baseline, X, X_missing)


def test_integer_categorical_with_missing_values(make_rbm):
    table = pd.DataFrame({"a": pd.Categorical([1, 2, 3, None] * 10), "b": range(40)})
    imputed = make_rbm().fit(table).impute(table)
    assert imputed["a"].isin([1, 2, 3]).all()
    assert imputed.dtypes.equals(table.dtypes)


def test_object_column_of_numbers_and_na(make_rbm, rng):
    X = rng.normal(size=(60, 2))
    X[::5, 0] = np.nan
    table = pd.DataFrame(X).astype(object).where(~np.isnan(X), pd.NA)
    assert table.iloc[0, 0] is pd.NA
    imputed = make_rbm().fit(table).impute(table)
    assert_allclose(imputed.to_numpy(float), make_rbm().fit(X).impute(X))


def test_unsupervised_grid_search_with_missing_values(make_rbm, rng):
    X = mask_at_random(rng.permutation(load_iris().data), 0.1, rng)
    search = GridSearchCV(
        make_rbm(n_components=16), {"n_iter": [0, 100]}, cv=2, refit=False
    )
    untrained_score, trained_score = search.fit(X).cv_results_["mean_test_score"]
    assert trained_score > untrained_score + 1


def test_two_narrow_clusters_are_sampled(make_rbm, rng):
    X = rng.normal(0, 0.03, (1000, 2)) + 0.32 * (np.arange(1000) % 2)[:, None]
    samples = make_rbm(n_components=32, n_iter="auto").fit(X).sample(1000)
    is_upper = samples > 0.16
    assert (is_upper[:, 0] == is_upper[:, 1]).mean() > 0.95
    assert is_upper.mean() == pytest.approx(0.5, abs=0.06)
    for center, cluster in (0, samples[~is_upper]), (0.32, samples[is_upper]):
        assert (cluster.mean(), cluster.std()) == pytest.approx((center, 0.03), abs=0.005)


def test_row_beyond_two_clusters_scores_lowest(make_rbm, rng):
    X = rng.normal(size=(300, 3)) + 15 * (np.arange(300) % 2)[:, None]
    rbm, X = make_rbm(n_iter=20).fit(X), np.vstack([X, [40, 40, 40]])
    assert rbm.score_samples(X).argmin() == rbm.log_likelihood(X).argmin() == 300


def test_single_column_of_four_integers(make_rbm):
    samples = make_rbm().fit(np.arange(1000)[:, None] % 4).sample(4000)
    values, counts = np.unique(samples, return_counts=True)
    assert values.tolist() == [0, 1, 2, 3]
    assert_allclose(counts / 4000, 0.25, atol=0.03)


def test_lognormal_columns_are_sampled_positive(make_rbm, rng):
    X = rng.lognormal(size=(1000, 3))
    samples = make_rbm().fit(X).sample(2000)
    assert samples.min() > 0
    assert_allclose(np.median(samples, axis=0), np.median(X, axis=0), rtol=0.15)


@pytest.mark.parametrize("zero_fraction", [0.92, 0.99])
def test_zero_inflated_amounts(make_rbm, rng, zero_fraction):
    X = rng.lognormal(8, 1, (4000, 3)) * (rng.random((4000, 3)) > zero_fraction)
    samples = make_rbm(n_iter=1).fit(X).sample(20_000)
    assert_allclose((samples > 0).mean(axis=0), (X > 0).mean(axis=0), rtol=0.25)
    assert np.median(samples[samples > 0]) == pytest.approx(np.median(X[X > 0]), rel=0.2)


def test_one_hot_columns_do_not_mask_measurements(make_rbm, rng):
    y = rng.integers(3, size=900)
    measurements = np.array([[0, 0], [4, 0], [0, 4]])[y] + rng.normal(0, 0.7, (900, 2))
    X = np.c_[np.eye(30)[rng.integers(30, size=900)], measurements]
    classifier = make_classifier(make_rbm(n_components=32, n_iter=25)).fit(X[:600], y[:600])
    assert classifier.score(X[600:], y[600:]) >= 0.95


@ignore_out_of_range  # the pipeline also transforms the training rows
def test_one_row_in_other_units_does_not_degrade_features(make_rbm):
    X, X_test, y, y_test = train_test_split(*load_wine(return_X_y=True), random_state=0)
    classifier = make_classifier(make_rbm(n_components=64, n_iter=40))
    X[0] *= 100
    with pytest.warns(OutlierWarning, match="has a value"):
        classifier.fit(X, y)
    assert classifier.score(X_test, y_test) > 0.93


def test_scores_of_per_class_models_are_comparable(make_rbm, digits):
    X, y = digits
    X, X_test, y, y_test = train_test_split(X[y < 3] / 16, y[y < 3], random_state=0)
    models = [make_rbm(n_iter=20).fit(X[y == label]) for label in range(3)]
    scores = [model.score_samples(X_test) for model in models]
    assert len({model.visible_ for model in models}) == 1
    assert (np.argmax(scores, axis=0) == y_test).mean() >= 0.97


@ignore_out_of_range
def test_brighter_images_score_lower(make_rbm, digits):
    rbm = make_rbm(n_iter=10).fit(X := digits[0][:300])
    assert (rbm.score_samples(2.9 * X) < rbm.score_samples(X)).all()


def test_only_training_categories_are_sampled(make_rbm, rng):
    samples = make_rbm(visible="categorical").fit(rng.integers(1, 6, (300, 3))).sample(2000)
    assert set(samples.flat) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize("visible", ["auto", "categorical", "binomial", "poisson"])
def test_value_absent_from_training_has_a_low_finite_score(make_rbm, rng, visible):
    X, rbm = rng.integers(0, 4, (150, 3)), make_rbm(visible=visible)
    X[-1, 0] = 9
    assert np.isfinite(cross_val_score(rbm, X, cv=3, error_score="raise")).all()
    X_test = np.tile(X[-1], (5, 1))
    X_test[:4, 0] = range(4)
    assert rbm.fit(X[:-1]).score_samples(X_test).argmin() == 4


def test_features_retain_independent_columns(make_rbm, rng):
    X = rng.normal(size=(1100, 5))
    y = X[:, 0] + X[:, 1] > 0
    classifier = make_classifier(make_rbm(n_components=64, n_iter=100)).fit(
        X[:100], y[:100]
    )
    assert classifier.score(X[100:], y[100:]) > 0.85


def test_samples_follow_the_sample_weights(make_rbm, rng):
    cluster = np.arange(600) % 2
    X = rng.normal(size=(600, 2)) + 8 * cluster[:, None]
    samples = make_rbm().fit(X, sample_weight=np.where(cluster, 0.85, 0.15)).sample(2000)
    assert (samples[:, 0] > 4).mean() == pytest.approx(0.85, abs=0.04)
