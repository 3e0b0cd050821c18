"""Jobs that train with `partial_fit`, in several orders and chunk sizes.

Every job has the same rows and metrics, so ``stream_reference``, which calls `fit`,
gives the values that incremental training should reach.
"""

import pickle
from functools import partial

import numpy as np
import pandas as pd

from . import metrics
from .datasets import Split

MAX_TRAINING_ROWS = 8000
MAX_TEST_ROWS = 2000
CHUNK_SIZE = 200


def fit_full_batch(model, X):
    return model.fit(X)


def fit_in_chunks(model, X, reload_halfway=False):
    """With `reload_halfway`, the model is saved and loaded once."""
    starts = range(0, len(X), CHUNK_SIZE)
    for start in starts:
        if reload_halfway and start == starts[len(starts) // 2]:
            model = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[start : start + CHUNK_SIZE])
    return model


def fit_in_uneven_chunks(model, X):
    """The first chunk has 1 row, and later sizes are log-uniform from 1 to 1,000."""
    rng, start, size = np.random.default_rng(0), 0, 1
    while start < len(X):
        model.partial_fit(X[start : start + size])
        start, size = start + size, round(1000 ** rng.random())
    return model


def keep_order(train, test, target):
    return train, test


def sort_by_column(train, test, target):
    """Sort by the numeric column with the greatest variance."""
    numeric_data = pd.DataFrame(train.X).select_dtypes("number")
    return train.take(
        np.argsort(numeric_data[numeric_data.var().idxmax()], kind="stable")
    ), test


def sort_by_class(train, test, target):
    """A table is sorted by its first text column."""
    classes = (
        train.y if target is None else train.X.select_dtypes(exclude="number").iloc[:, 0]
    )
    return train.take(np.argsort(np.asarray(classes), kind="stable")), test


def add_late_cluster(train, test, target):
    """Multiply the numeric values in the last 7% of both splits by 1,000."""

    def scale_last_rows(split):
        X = pd.DataFrame(split.X).copy()
        numeric_columns = X.select_dtypes("number").columns
        X[numeric_columns] = X[numeric_columns].mul(
            np.where(np.arange(len(X)) < 0.93 * len(X), 1, 1e3), axis=0
        )
        return Split(X if isinstance(split.X, pd.DataFrame) else X.to_numpy(), split.y)

    return scale_last_rows(train), scale_last_rows(test)


def score_stream(arrange, train_model, fit, data):
    splits = data.train.head(MAX_TRAINING_ROWS), data.test.head(MAX_TEST_ROWS)
    train, test = arrange(*splits, data.target)
    model = fit(train.X, (arrange, train_model), train=train_model)
    if data.input_shape is not None:
        # Imputation and sampling take far longer here, and features are the main use.
        features = (model.transform(split.X) for split in (train, test))
        return metrics.score_features(*features, train.y, test.y)
    incomplete, missing_mask = metrics.hide_values(test.X, 0.2, np.random.default_rng(0))
    imputed = model.impute(incomplete)
    return {
        "relative RMSE": metrics.compute_imputation_error(
            train.X, test.X, imputed, missing_mask
        ),
        "detection AUC": metrics.compute_detection_auc(
            test.X, model.sample(max(len(test), 500))
        ),
    }


STREAM_JOBS = {
    name: partial(score_stream, arrange, train_model)
    for name, (arrange, train_model) in {
        "stream_reference": (keep_order, fit_full_batch),
        "stream_shuffled": (keep_order, fit_in_chunks),
        "stream_sorted": (sort_by_column, fit_in_chunks),
        "stream_by_class": (sort_by_class, fit_in_chunks),
        "stream_uneven": (keep_order, fit_in_uneven_chunks),
        "stream_reloaded": (keep_order, partial(fit_in_chunks, reload_halfway=True)),
        "stream_cluster": (add_late_cluster, fit_in_chunks),
    }.items()
}
