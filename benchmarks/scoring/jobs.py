"""The evaluation jobs. Each returns its metrics by name; lower is better.

`fit(X, key)` returns the model fitted on X. Jobs that pass the same key share a fit.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.preprocessing import minmax_scale

from . import metrics
from .baselines import TableEncoder
from .datasets import Split
from .streams import STREAM_JOBS

MAX_IMPUTED_ROWS = 2000
MAX_GENERATED_ROWS = 5000


def split_targets(data):
    splits = data.train, data.test
    if data.target is None:
        return [(split.X, split.y) for split in splits]
    return [
        (split.X.drop(columns=data.target), split.X[data.target].to_numpy())
        for split in splits
    ]


def evaluate_features(fit, data):
    (X, y), (X_test, y_test) = split_targets(data)
    model = fit(X, "all" if data.target is None else "predictors")
    return metrics.score_features(model.transform(X), model.transform(X_test), y, y_test)


def evaluate_predictor(model, X, y):
    """Return the metrics of a fitted classifier or regressor."""
    if y.dtype.kind == "f":
        return {"1 - R2": 1 - r2_score(y, model.predict(X))}
    probabilities, classes = model.predict_proba(X), np.unique(y)
    if len(classes) == 2:
        scores = {"1 - AUC": 1 - roc_auc_score(y, probabilities[:, 1])}
    else:
        scores = {"error %": 100 * np.mean(classes[probabilities.argmax(axis=1)] != y)}
    return scores | {"log loss": log_loss(y, probabilities)}


def evaluate_supervised(fit, data):
    (X, y), test = split_targets(data)
    return evaluate_predictor(fit(X, "labels", y=y), *test)


def evaluate_imputation(missing_fraction, fit, data):
    """Evaluate imputation, with values missing from the training rows too."""
    rng, X_true = np.random.default_rng(0), data.test.head(MAX_IMPUTED_ROWS).X
    (train, _), (X_missing, missing_mask) = (
        metrics.hide_values(X, missing_fraction, rng) for X in (data.train.X, X_true)
    )
    X_imputed = fit(train, missing_fraction).impute(X_missing)
    if isinstance(X_true, np.ndarray) and X_true.dtype == np.uint8:
        # Pixels and binary features have one scale, and nearly constant ones would
        # dominate a relative loss.
        errors = (np.asarray(X_imputed) - X_true)[missing_mask]
        return {"RMSE / range": np.sqrt(np.mean(errors**2)) / X_true.max()}
    return {
        "relative RMSE": metrics.compute_imputation_error(
            data.train.X, X_true, X_imputed, missing_mask
        )
    }


def evaluate_likelihood(fit, data):
    """Evaluate the log-likelihood. Real columns are dequantized with uniform noise."""
    train, test, key = data.train.X, data.test.X, "all"
    if not np.isin(train, (0, 1)).all():
        resolutions = np.array([np.diff(np.unique(column)).min() for column in train.T])
        rng, key = np.random.default_rng(0), "dequantized"
        train, test = (
            X + resolutions * rng.uniform(-0.5, 0.5, X.shape) for X in (train, test)
        )
    return {"nats": -fit(train, key).log_likelihood(test).mean()}


def _generate_samples(fit, data, max_rows=MAX_GENERATED_ROWS):
    return fit(data.train.X, "all").sample(min(max(len(data.test), 500), max_rows))


def evaluate_samples(fit, data):
    generated = _generate_samples(fit, data)
    return {
        "shape %": metrics.compute_shape_error(data.train.X, generated),
        "detection AUC": metrics.compute_detection_auc(data.test.X, generated),
    }


def evaluate_synthesis(fit, data):
    """Evaluate a synthetic table with as many rows as the training set."""
    real = data.train.X
    generated = fit(real, "all").sample(len(real))
    (X, y), (X_test, y_test) = split_targets(replace(data, train=Split(generated)))
    is_regression, encoder = y.dtype.kind == "f", TableEncoder().fit(X)
    estimator_class = (
        HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    )
    trees = estimator_class(random_state=0).fit(encoder.transform(X), y)
    return {
        "shape %": metrics.compute_shape_error(real, generated),
        "trend %": metrics.compute_trend_error(real, generated),
        "detection AUC": metrics.compute_detection_auc(data.test.X, generated),
        "copies %": 100 * len(generated.merge(real.drop_duplicates())) / len(generated),
    } | evaluate_predictor(trees, encoder.transform(X_test), y_test)


def evaluate_class_balance(fit, data):
    """Compare the class frequencies that a classifier predicts for samples and images."""
    train, generated = data.train.head(2000), np.asarray(_generate_samples(fit, data, 500))
    pixels = minmax_scale(np.vstack([train.X, data.test.X, generated]).astype("f4"), axis=1)
    train_pixels, real, generated = np.split(
        pixels, np.cumsum([len(train), len(data.test)])
    )
    classifier = LogisticRegression(max_iter=100).fit(train_pixels, train.y)
    return {
        "class shares %": 100
        * metrics.compute_total_variation(*map(classifier.predict, (real, generated)))
    }


def evaluate_couplings(fit, data):
    """Evaluate couplings, weighting sequences so that near duplicates count once."""
    weights = metrics.compute_sequence_weights(data.train.X)
    generated = fit(data.train.X, "weighted", sample_weight=weights).sample(len(data.train))
    return {"1 - correlation": metrics.compute_coupling_error(data.test.X, generated)}


def evaluate_anomalies(fit, data):
    scores = fit(data.train.X, "all").score_samples(data.test.X)
    return {"1 - AUC": 1 - roc_auc_score(data.test.y, -scores)}


def evaluate_ratings(fit, data):
    X = np.full(np.vstack([data.train.X, data.test.X]).max(axis=0) + 1, np.nan)
    X[*data.train.X.T] = data.train.y
    errors = np.asarray(fit(X, "all").impute(X))[*data.test.X.T] - data.test.y
    return {"RMSE": np.sqrt(np.mean(errors**2))}


_IMPUTERS = "means", "knn", "iterative"
JOBS = {
    "features": (evaluate_features, ["raw"]),
    "labels": (evaluate_supervised, ["tuned", "mlp", "linear", "boosted"]),
    "impute20": (partial(evaluate_imputation, 0.2), _IMPUTERS),
    "impute50": (partial(evaluate_imputation, 0.5), _IMPUTERS),
    "ratings": (evaluate_ratings, ["means", "biases"]),
    "likelihood": (evaluate_likelihood, ["independent", "mixture"]),
    "draws": (evaluate_samples, ["independent", "mixture"]),
    "synthesis": (evaluate_synthesis, ["independent"]),
    "classes": (evaluate_class_balance, ["independent"]),
    "couplings": (evaluate_couplings, ["independent"]),
    "anomalies": (evaluate_anomalies, ["forest", "mixture"]),
    **{name: (job, ["convolutional"]) for name, job in STREAM_JOBS.items()},
}


def is_applicable(model_name, data):
    """Return whether the model supports `data`, and runs in minutes rather than hours."""
    X = pd.DataFrame(data.train.X)
    n_columns = X.shape[1] + X.select_dtypes(exclude="number").nunique().sum()
    if model_name == "convolutional":
        return data.input_shape is not None
    if model_name == "boosted":
        return n_columns <= 256
    if model_name == "mixture":
        return X.nunique().max() > 2  # A density is not a probability of binary data.
    return model_name != "iterative" or (X.shape[1] <= 64 and n_columns <= 128)
