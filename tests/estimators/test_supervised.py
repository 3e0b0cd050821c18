"""RBMClassifier and RBMRegressor, on each supported kind of input and target."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.callback import FitCallback, ProgressBar
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV

from sklearn_caprbm import DeepBeliefNetwork, RBMClassifier, RBMRegressor, SubspaceRBM


def make_predictor(predictor_class=RBMClassifier, **params):
    defaults = {"estimator": SubspaceRBM(16, n_iter=4), "max_updates": 150}
    # Early stopping trains up to 10 copies of the network, so it is off unless needed.
    defaults |= {"early_stopping": False, "random_state": 0}
    return predictor_class(**defaults | params)


def make_logistic_data(rng, n_rows, intercept=0.0):
    """Return X, labels that are sampled from a logistic model, and their probabilities."""
    X = rng.normal(size=(n_rows, 4))
    probabilities = special.expit(2 * X[:, 0] - X[:, 1] + intercept)
    return X, (rng.random(n_rows) < probabilities).astype(int), probabilities


def test_fine_tuning_updates_a_copy_of_every_layer(make_rbm, binary, digits):
    y = digits[1][:300]
    dbn = DeepBeliefNetwork(
        [make_rbm(n_components=32, n_iter=10), make_rbm(n_components=16)]
    )
    H = dbn.fit(binary).transform(binary)
    model = make_predictor(estimator=FrozenEstimator(dbn))
    model.fit(binary[::2], y[::2])
    assert_array_equal(dbn.transform(binary), H)
    assert_array_equal(model.estimator_.transform(binary), H)
    for rbm, coef in zip(dbn.layers_, model.coefs_[:2], strict=True):
        assert abs(coef - rbm.components_.T.reshape(coef.shape)).max() > 0.1
    baseline = LogisticRegression().fit(H[::2], y[::2])
    assert model.score(binary[1::2], y[1::2]) > baseline.score(H[1::2], y[1::2])


def test_probabilities_are_calibrated_on_noisy_labels(rng):
    X, y, _ = make_logistic_data(rng, 1000)
    X_test, y_test, true_probabilities = make_logistic_data(rng, 4000)
    model = make_predictor(max_updates=60, early_stopping=True).fit(X, y)
    probabilities = model.predict_proba(X_test)[:, 1]
    assert log_loss(y_test, probabilities) < log_loss(y_test, true_probabilities) + 0.02
    slope = LogisticRegression().fit(special.logit(probabilities)[:, None], y_test).coef_
    assert slope == pytest.approx(1, abs=0.2)


def test_duplicate_rows_do_not_leak_into_validation(rng):
    X, y = rng.normal(size=(150, 8)), rng.integers(0, 2, 150)
    model = make_predictor(max_updates=60, early_stopping=True)
    model.fit(X.repeat(5, axis=0), y.repeat(5))
    assert abs(model.predict_proba(rng.normal(size=(500, 8))) - 0.5).mean() < 0.1


def test_xor_of_four_distinct_rows_is_learned(rng):
    X = rng.integers(0, 2, (200, 2))
    y = X[:, 0] ^ X[:, 1]
    assert make_predictor(max_updates=100, early_stopping=True).fit(X, y).score(X, y) == 1


def test_unlabeled_rows_change_fine_tuning(make_rbm, binary, digits):
    X, y = binary[:60], digits[1][:60]
    model = make_predictor(
        estimator=FrozenEstimator(make_rbm().fit(binary)), max_updates=20
    )
    supervised = model.fit(X, y).predict_proba(X)
    assert not model.uses_unlabeled_
    model.fit(X, y, X_unlabeled=binary[60:])
    assert model.uses_unlabeled_
    assert not np.allclose(model.predict_proba(X), supervised)


def test_fine_tuning_ignores_unlabeled_rows_if_labels_are_too_few_to_validate(rng):
    y = np.arange(400) % 2
    X = rng.normal(size=(400, 2)) + 6 * y[:, None]
    model = make_predictor(max_updates=10, early_stopping=True)
    assert not model.fit(X[:8], y[:8], X_unlabeled=X).uses_unlabeled_


@pytest.mark.parametrize(
    ("library", "early_stopping", "max_updates"),
    [(pd, True, 60), (pl, False, 150)],
    ids=["pandas", "polars"],
)
def test_dataframes_with_missing_values_and_unlabeled_categories(
    rng, library, early_stopping, max_updates
):
    def make_frame(kinds, n_rows):
        is_missing = rng.random(n_rows) < 0.4
        columns = {
            "kind": rng.choice(kinds, n_rows).tolist(),
            "size": np.where(is_missing, np.nan, rng.normal(size=n_rows)),
        }
        return library.DataFrame(columns), np.where(is_missing, "missing", "observed")

    X, y = make_frame(["b", "c"], 200)
    X_unlabeled, expected = make_frame(["a", "b", "c"], 300)
    model = make_predictor(early_stopping=early_stopping, max_updates=max_updates)
    model.fit(X, y, sample_weight=rng.random(200), X_unlabeled=X_unlabeled)
    assert_array_equal(model.predict(X_unlabeled), expected)
    if not early_stopping:  # Otherwise validation decides whether to use X_unlabeled.
        assert {"a", "b", "c"} <= set(model.estimator_.input_values_)


def test_a_column_that_is_missing_only_in_predict_is_imputed(rng):
    y = rng.normal(size=600)
    X = np.column_stack([y, y + 0.1 * rng.normal(size=600)])
    model = make_predictor(RBMRegressor, estimator=SubspaceRBM(16, n_iter=40)).fit(X, y)
    X[:, 0] = np.nan
    assert model.score(X, y) > 0.9


def test_predictions_are_continuous_between_bins(rng):
    X, grid = rng.uniform(0, 1, (400, 1)), np.linspace(0.01, 0.99, 300)
    model = make_predictor(RBMRegressor, max_updates=600)
    predictions = model.fit(X, X[:, 0]).predict(grid[:, None])
    assert abs(predictions - grid).max() < 0.025  # Half the width of a bin.
    assert abs(np.diff(predictions)).max() < 0.01


def test_fit_is_invariant_to_sparse_format_and_row_order(binary, digits, rng):
    y, order = digits[1][:300], rng.permutation(300)
    model, X = (
        make_predictor(max_updates=10, early_stopping=True),
        sparse.csr_array(binary[order]),
    )
    expected = model.fit(binary, y).predict_proba(binary)[order]
    assert_allclose(model.fit(X, y[order]).predict_proba(X), expected, atol=1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_regression_is_equivariant_to_the_scale_of_y(rng, scale, offset):
    X, _, y = make_logistic_data(rng, 100)
    X, model = X.astype(np.float32), make_predictor(RBMRegressor, max_updates=40)
    expected = model.fit(X, y).predict(X)
    assert expected.std() > 0.01  # Constant predictions would be trivially equivariant.
    actual = (model.fit(X, y * scale + offset).predict(X) - offset) / scale
    assert_allclose(actual, expected, atol=1e-4)


def test_multioutput_regression_scales_each_output(rng):
    X = rng.normal(size=(300, 3))
    Y = np.column_stack([1e6 * X[:, 0], 1e-3 * X[:, 1], np.full(300, 7.0)])
    predictions = make_predictor(RBMRegressor).fit(X, Y).predict(X)
    assert ((predictions - Y).std(axis=0) <= 0.25 * Y.std(axis=0)).all()
    assert_array_equal(predictions[:, 2], 7)


def test_multioutput_classification(rng):
    X = rng.normal(size=(300, 3))
    signs, bins = np.where(X[:, 0] > 0, "+", "-"), np.digitize(X[:, 1], [-1, 1])
    Y = pd.DataFrame({"sign": signs, "bin": bins})
    model = make_predictor().fit(X, Y)
    assert [classes.tolist() for classes in model.classes_] == [["+", "-"], [0, 1, 2]]
    assert [p.shape[1] for p in model.predict_proba(X)] == [2, 3]
    is_correct = model.predict(X) == Y.to_numpy()
    assert model.score(X, Y) == is_correct.all(axis=1).mean() > 0.9
    assert is_correct.mean() > 0.95


def test_multilabel_classification_works_with_the_roc_auc_scorer(rng):
    X, X_test = rng.normal(size=(2, 150, 3))
    model = make_predictor().fit(X, X[:, :2] > 0)
    assert get_scorer("roc_auc")(model, X_test, X_test[:, :2] > 0) > 0.98


def test_sparse_multilabel_target_with_an_absent_label(rng):
    X = rng.normal(size=(300, 3))
    Y = sparse.csr_array(np.column_stack([X[:, 0] > 0, np.zeros(300)]))
    probabilities = make_predictor().fit(X, Y).predict_proba(X)
    assert probabilities[:, 1].max() < 0.01 < probabilities[:, 0].std()


@pytest.mark.parametrize("class_weight", ["balanced", {1: 4}], ids=str)
def test_class_weight_matches_logistic_regression(rng, class_weight):
    X, y, _ = make_logistic_data(rng, 2000, intercept=-3)
    actual = make_predictor(class_weight=class_weight).fit(X, y).predict_proba(X)
    expected = LogisticRegression(class_weight=class_weight).fit(X, y).predict_proba(X)
    assert abs(actual - expected).mean() < 0.04


def test_validation_data_controls_early_stopping(rng):
    X, y, _ = make_logistic_data(rng, 300)
    model = make_predictor(max_updates=100, early_stopping=True)
    assert model.fit(X, y, X_val=X, y_val=y).n_updates_ == 150
    model.fit(X, y, X_val=X, y_val=1 - y)
    assert_allclose(model.predict_proba(X)[:, 1], y.mean(), atol=0.05)
    assert model.set_params(early_stopping=False).fit(X, y).n_updates_ == 100


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda X, y: {"y": np.where(y, np.nan, 0)}, "X_unlabeled"),
        (lambda X, y: {"y": ["a", None] * 50}, "X_unlabeled"),
        (lambda X, y: {"y": ["a", np.nan] * 50}, "X_unlabeled"),
        (lambda X, y: {"y": np.ma.array(y, mask=X[:, 0] > 1)}, "X_unlabeled"),
        (lambda X, y: {"y": np.ma.array(y.astype(str), mask=X[:, 0] > 1)}, "X_unlabeled"),
        (lambda X, y: {"sample_weight": np.ma.array(1 + y, mask=X[:, 0] > 1)}, "NaN"),
        (lambda X, y: {"y": X[:, 0]}, "Unknown label type"),
        (lambda X, y: {"y": 0 * y}, "1 class"),
        (lambda X, y: {"y": y[1:]}, "inconsistent numbers"),
        (lambda X, y: {"X_unlabeled": X[:, 1:]}, "3 features"),
        (lambda X, y: {"X_unlabeled": X + np.inf}, "infinity"),
        (lambda X, y: {"X_val": X}, "together"),
        (lambda X, y: {"X_val": X, "y_val": y + 1}, "which y lacks"),
        (lambda X, y: {"sample_weight": -y}, "Negative"),
    ],
)
def test_invalid_fit_arguments_raise_and_preserve_the_model(rng, make_arguments, message):
    X, y, _ = make_logistic_data(rng, 100)
    model = make_predictor(max_updates=2).fit(X, y)
    expected = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | make_arguments(X, y))
    assert pickle.dumps(model) == expected


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.arange(20).astype("M8[D]"), "dates or durations"),
        (np.ma.masked_less(np.arange(20.0), 5), "X_unlabeled"),
    ],
)
def test_invalid_regression_targets_raise(rng, y, message):
    with pytest.raises(ValueError, match=message):
        RBMRegressor().fit(rng.random((20, 2)), y)


def test_grid_search_over_a_nested_layer_parameter(make_rbm, binary, digits):
    dbn = DeepBeliefNetwork([make_rbm(n_components=16)] * 2)
    model = make_predictor(estimator=dbn, max_updates=50)
    name = "estimator__layers__1__n_components"
    search = GridSearchCV(model, {name: [1, 16]}, cv=2).fit(binary, digits[1][:300])
    assert search.best_params_ == {name: 16}


def test_set_params_reaches_the_default_estimator():
    assert RBMClassifier().set_params(estimator__n_components=8).estimator.n_components == 8


def test_a_callback_can_stop_fine_tuning(rng, capsys):
    X, y, _ = make_logistic_data(rng, 200)
    scores = []

    class StopAfterThreeEpochs(FitCallback):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            if context.task_name == "epoch":
                scores.append(fitted_estimator.score(X, y))
            return len(scores) == 3

        setup = on_fit_task_begin = teardown = lambda self, estimator, context: None

    model = make_predictor(early_stopping=True)
    model.set_callbacks(StopAfterThreeEpochs(), ProgressBar()).fit(X, y)
    assert len(scores) == len(model.history_["n_updates"]) == 3
    assert model.score(X, y) in scores
    assert "100%" in capsys.readouterr().out
