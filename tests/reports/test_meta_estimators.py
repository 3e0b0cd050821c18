"""scikit-learn's conventions for imputers, classifiers, frozen models and callbacks."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.callback import ProgressBar, ScoringMonitor
from sklearn.datasets import load_iris, make_multilabel_classification
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.metrics import get_scorer, make_scorer, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import get_tags

from sklearn_caprbm import (
    DeepBeliefNetwork,
    RBMClassifier,
    RBMImputer,
    RBMRegressor,
)

IRIS, SPECIES = load_iris(return_X_y=True)


@pytest.fixture
def classifier(make_rbm):
    return RBMClassifier(make_rbm(n_iter=1), max_updates=5, random_state=0)


@pytest.fixture
def X_missing(rng):
    return np.where(rng.random(IRIS.shape) < [0.2, 0, 0.2, 0], np.nan, IRIS)


@pytest.mark.parametrize("n_labels", [2, 3])
def test_multilabel_probabilities_in_meta_estimators(classifier, n_labels):
    X, y = make_multilabel_classification(40, 3, n_classes=n_labels, random_state=0)
    assert (
        cross_val_predict(classifier, X, y, cv=2, method="predict_proba").shape == y.shape
    )
    stack = StackingClassifier([("rbm", classifier)], KNeighborsClassifier(), cv=2)
    assert stack.fit(X, y).predict(X).shape == y.shape
    expected = roc_auc_score(y, classifier.fit(X, y).predict_proba(X))
    assert get_scorer("roc_auc")(classifier, X, y) == expected


@pytest.mark.parametrize("y", [SPECIES, SPECIES == 1], ids=["multiclass", "binary"])
def test_decision_function_and_log_probabilities(classifier, y):
    probabilities = classifier.fit(IRIS, y).predict_proba(IRIS)
    assert_allclose(np.exp(classifier.predict_log_proba(IRIS)), probabilities)
    scores = classifier.decision_function(IRIS)
    expected = expit(np.c_[-scores, scores]) if y.dtype == bool else softmax(scores, axis=1)
    assert_allclose(probabilities, expected, atol=1e-12)


def test_tags_declare_strings_and_categories(make_rbm):
    for model in (
        make_rbm(),
        RBMImputer(),
        DeepBeliefNetwork(),
        RBMClassifier(),
        RBMRegressor(),
    ):
        tags = get_tags(model).input_tags
        assert tags.string and tags.categorical


def test_frozen_model_with_a_progress_bar(make_rbm, X_missing):
    rbm = make_rbm().set_callbacks(ProgressBar()).fit(IRIS)
    imputer = RBMImputer(FrozenEstimator(rbm)).set_callbacks(ProgressBar())
    assert_array_equal(
        imputer.fit(X_missing[:9]).transform(X_missing), rbm.impute(X_missing)
    )
    model = RBMClassifier(FrozenEstimator(rbm), max_updates=5).fit(IRIS, SPECIES)
    assert_array_equal(model.estimator_.components_, rbm.components_)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_validation_scores_are_logged(make_rbm, classifier, is_stacked):
    model = DeepBeliefNetwork([make_rbm(), make_rbm()]) if is_stacked else classifier
    monitor = ScoringMonitor(scoring_val=lambda model, X, y: model.score(X, y))
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_callbacks(monitor)
        model.fit(IRIS[::2], SPECIES[::2], X_val=IRIS[1::2], y_val=SPECIES[1::2])
    scores = [entry["score"] for entry in monitor.get_logs().val_scores]
    assert model.score(IRIS[1::2], SPECIES[1::2]) in scores


@pytest.mark.parametrize("is_routed", [False, True])
def test_training_scores_are_weighted(make_rbm, is_routed):
    y, weights = IRIS[:, 0], 1.0 + 9 * (SPECIES == 0)
    scorer = make_scorer(
        lambda y, _, sample_weight=None: np.average(y, weights=sample_weight)
    )
    with sklearn.config_context(enable_metadata_routing=is_routed):
        scorer = scorer.set_score_request(sample_weight=True) if is_routed else scorer
        model = RBMRegressor(make_rbm(), max_updates=5)
        model.set_callbacks(monitor := ScoringMonitor(scoring_train=scorer))
        model.fit(IRIS, y, sample_weight=weights)
    scores = {entry["score"] for entry in monitor.get_logs().train_scores}
    assert scores == {np.average(y, weights=weights)}


def test_imputer_propagates_its_progress_bar(make_rbm, X_missing, capsys):
    RBMImputer(make_rbm()).set_callbacks(ProgressBar()).fit(X_missing)
    assert "SubspaceRBM" in capsys.readouterr().out
    RBMImputer(make_rbm().set_callbacks(ProgressBar())).fit(X_missing)
    assert "SubspaceRBM" in capsys.readouterr().out


def test_imputer_takes_parameters_of_its_default_estimator():
    imputer = clone(RBMImputer().set_params(estimator__n_components=3, estimator__n_iter=1))
    assert imputer.fit(IRIS).estimator_.components_.shape[0] == 3
    assert imputer.estimator.random_state == 0


@pytest.mark.parametrize("marker", [-1, 0])
@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, pd.DataFrame, pl.DataFrame]
)
def test_imputer_with_a_marker_and_indicators(make_rbm, X_missing, convert, marker):
    X = convert(np.nan_to_num(X_missing, nan=marker))
    imputer = RBMImputer(make_rbm(), missing_values=marker, add_indicator=True)
    result = imputer.fit_transform(X)
    expected = np.c_[
        make_rbm().fit(X_missing).impute(X_missing), np.isnan(X_missing[:, ::2])
    ]
    assert_allclose(np.asarray(result, float), expected)
    assert len(imputer.get_feature_names_out()) == 6


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame])
def test_imputer_with_a_text_marker(make_rbm, convert):
    columns = {"job": ["a", "?", "b"] * 20, "age": range(60)}
    imputer = RBMImputer(make_rbm(), missing_values="?", add_indicator=True)
    result = imputer.fit_transform(convert(columns))
    reference = SimpleImputer(
        missing_values="?", strategy="most_frequent", add_indicator=True
    )
    assert list(result.columns) == list(
        reference.fit(pd.DataFrame(columns)).get_feature_names_out()
    )
    assert set(result["job"]) == {"a", "b"}
    assert list(result["missingindicator_job"]) == [False, True, False] * 20


@pytest.mark.parametrize("library", [pd, pl])
def test_imputer_with_a_text_marker_among_numbers(make_rbm, X_missing, library):
    text = pd.DataFrame(X_missing).to_csv(index=False, na_rep="?")
    result = RBMImputer(make_rbm(), missing_values="?").fit_transform(
        library.read_csv(io.StringIO(text))
    )
    assert_allclose(result.to_numpy(), make_rbm().fit(X_missing).impute(X_missing))
