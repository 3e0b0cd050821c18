"""The estimators follow scikit-learn's API."""

from importlib.util import find_spec

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.callback import FitCallback, ProgressBar, ScoringMonitor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from sklearn_caprbm import (
    CapsuleRBM,
    ConvolutionalRBM,
    DeepBeliefNetwork,
    RBMClassifier,
    RBMImputer,
    RBMRegressor,
    SubspaceRBM,
)


class RealValuedRBM(SubspaceRBM):
    """Turns off the categorical tag, for which the checks round their data."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = False
        return tags


GAUSSIAN_RBM = SubspaceRBM(8, n_iter=1, visible="gaussian", algorithm="cd")
TRANSFORMERS = [
    SubspaceRBM(4, n_iter=1),
    CapsuleRBM(4, capsule_size=2, n_iter=1, visible="bernoulli", inference="mean_field"),
    ConvolutionalRBM(4, n_iter=1),
    DeepBeliefNetwork(
        [GAUSSIAN_RBM, CapsuleRBM(3, capsule_size=2, n_iter=1, algorithm="cd")]
    ),
    RBMImputer(GAUSSIAN_RBM),
]
PREDICTORS = [
    RBMClassifier(SubspaceRBM(8, n_iter=1), max_updates=2, early_stopping=False),
    RBMRegressor(SubspaceRBM(8, n_iter=1), max_updates=2, early_stopping=False),
]
# These checks measure accuracy, so they need more training than the others.
PARAMS_BY_CHECK = {
    "check_class_weight_classifiers": {"max_updates": 60},
    "check_classifiers_classes": {"max_updates": 60},
    "check_classifiers_train": {"max_updates": 30, "estimator": GAUSSIAN_RBM},
    "check_regressors_train": {"max_updates": 100, "estimator": GAUSSIAN_RBM},
}
# `check_estimator` omits these.
EXTRA_CHECKS = [
    estimator_checks.check_param_validation,
    estimator_checks.check_dataframe_column_names_consistency,
]
EXTRA_TRANSFORMER_CHECKS = [
    estimator_checks.check_transformer_get_feature_names_out,
    estimator_checks.check_transformer_get_feature_names_out_pandas,
    estimator_checks.check_get_feature_names_out_error,
    estimator_checks.check_set_output_transform,
    estimator_checks.check_set_output_transform_pandas,
    estimator_checks.check_set_output_transform_polars,
    estimator_checks.check_global_output_transform_pandas,
]


def get_class_name(estimator):
    return type(estimator).__name__


@pytest.fixture
def skip_unavailable_cuda(monkeypatch):
    """The checks assume that a CUDA build of PyTorch has a CUDA device."""
    if find_spec("torch"):
        import torch

        monkeypatch.setattr(torch.backends.cuda, "is_built", torch.cuda.is_available)


@estimator_checks.parametrize_with_checks(
    [*TRANSFORMERS, *PREDICTORS, RealValuedRBM(4, n_iter=1, output="both")]
)
@pytest.mark.usefixtures("skip_unavailable_cuda")
def test_estimator_checks(estimator, check):
    check(clone(estimator).set_params(**PARAMS_BY_CHECK.get(check.func.__name__, {})))


@pytest.mark.parametrize("estimator", [*TRANSFORMERS, *PREDICTORS], ids=get_class_name)
@pytest.mark.parametrize("check", EXTRA_CHECKS)
def test_extra_checks(estimator, check):
    check(get_class_name(estimator), estimator)


@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=get_class_name)
@pytest.mark.parametrize("check", EXTRA_TRANSFORMER_CHECKS)
@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
def test_extra_transformer_checks(estimator, check):
    check(get_class_name(estimator), estimator)


@pytest.mark.parametrize("estimator", PREDICTORS, ids=get_class_name)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_fit2d_1sample,
        estimator_checks.check_fit_idempotent,
        estimator_checks.check_sample_weight_equivalence_on_dense_data,
    ],
)
def test_checks_that_early_stopping_could_break(estimator, check):
    check(get_class_name(estimator), clone(estimator).set_params(early_stopping=True))


def test_grid_search_over_a_pipeline(make_rbm, digits):
    X, y = (array[:200] for array in digits)
    pipeline = make_pipeline(make_rbm(), StandardScaler(), LogisticRegression(max_iter=500))
    search = GridSearchCV(pipeline, {"subspacerbm__n_components": [2, 40]}, cv=2).fit(X, y)
    assert search.best_params_ == {"subspacerbm__n_components": 40}


def test_grid_search_without_labels(make_rbm, binary):
    search = GridSearchCV(make_rbm(), {"n_iter": [0, 30]}, cv=2).fit(binary)
    assert search.best_params_ == {"n_iter": 30}


def test_progress_bar_completes(make_rbm, binary, capsys):
    make_rbm().set_callbacks(ProgressBar()).fit(binary)
    assert "100%" in capsys.readouterr().out


def test_callbacks_receive_the_model_of_each_epoch(make_rbm, binary):
    scores = []

    class ScoreRecorder(FitCallback):
        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            scores.append(fitted_estimator.score(binary))

        setup = on_fit_task_begin = teardown = lambda self, estimator, context: None

    rbm = make_rbm(n_iter=4).set_callbacks(ScoreRecorder()).fit(binary)
    assert len(set(scores)) == 4
    assert max(scores) == pytest.approx(rbm.score(binary))
    assert rbm.score(binary) == make_rbm(n_iter=4).fit(binary).score(binary)


@pytest.mark.parametrize("has_labels", [False, True])
def test_validation_data_is_routed_to_callbacks(make_rbm, binary, has_labels):
    monitor = ScoringMonitor(scoring_val=lambda rbm, X, y: rbm.score(X) + (y is not None))
    fit_params = {"X_val": binary[:50]} | ({"y_val": np.arange(50)} if has_labels else {})
    with sklearn.config_context(enable_metadata_routing=True):
        rbm = make_rbm(early_stopping=False).set_callbacks(monitor)
        rbm.fit(binary[50:], **fit_params)
    scores = [entry["score"] for entry in monitor.get_logs().val_scores]
    assert len(set(scores)) == 3
    assert max(scores) == pytest.approx(rbm.score(binary[:50]) + has_labels)


@pytest.mark.parametrize("enable_routing", [False, True])
def test_an_unknown_fit_parameter_raises(make_rbm, binary, enable_routing):
    with sklearn.config_context(enable_metadata_routing=enable_routing):
        rbm = make_rbm().fit(binary, sample_weight=np.ones(300), X_val=binary)
        with pytest.raises(TypeError, match="x_val"):
            rbm.fit(binary, x_val=binary)


def test_html_repr(make_rbm, binary):
    assert "SubspaceRBM" in make_rbm()._repr_html_()
    assert "SubspaceRBM" in make_rbm().fit(binary)._repr_html_()
