"""Metrics for features, imputed values and generated samples. Lower is better."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

from .baselines import TableEncoder


def score_features(Z, Z_test, y, y_test):
    """Return the test metric of a linear model on the features `Z`."""
    if y.dtype.kind == "f":
        ridge = RidgeCV(np.logspace(-2, 3, 6)).fit(Z, y)
        return {"1 - R2": 1 - ridge.score(Z_test, y_test)}
    logistic = LogisticRegression(max_iter=300).fit(Z, y)
    if len(logistic.classes_) == 2:
        return {"1 - AUC": 1 - roc_auc_score(y_test, logistic.decision_function(Z_test))}
    return {"error %": 100 * (1 - logistic.score(Z_test, y_test))}


def hide_values(X, fraction, rng):
    """Return `X` with a random `fraction` of its values missing, and their mask."""
    mask = rng.random(X.shape) < fraction
    return X.mask(mask) if isinstance(X, pd.DataFrame) else np.where(mask, np.nan, X), mask


def compute_imputation_error(train, X_true, X_imputed, missing_mask):
    """Return the square root of the mean, over columns, of each column's relative loss.

    A numeric column's loss is its squared error over its variance. A categorical column's
    is its error rate over that of predicting the mode. Constant columns are skipped.
    """
    train, X_true, X_imputed = (pd.DataFrame(X) for X in (train, X_true, X_imputed))
    numeric_columns, losses = train.select_dtypes("number").columns, []
    for column, column_mask in zip(train, missing_mask.T, strict=True):
        expected, actual = (X[column].to_numpy()[column_mask] for X in (X_true, X_imputed))
        if column_mask.any() and train[column].nunique() > 1:
            if column in numeric_columns:
                losses.append(
                    np.mean((expected.astype(float) - actual) ** 2) / train[column].var()
                )
            else:
                mode_frequency = train[column].value_counts(normalize=True).max()
                losses.append(np.mean(expected != actual) / (1 - mode_frequency))
    return np.sqrt(np.mean(losses))


def compute_total_variation(a, b):
    """Return the total variation distance between two samples of labels."""
    a, b = (pd.Series(labels).value_counts(normalize=True) for labels in (a, b))
    return a.sub(b, fill_value=0).abs().sum() / 2


def compute_shape_error(real, generated):
    """Return the mean distance (%) between real and generated marginal distributions."""
    real, generated = pd.DataFrame(real), pd.DataFrame(generated)
    numeric_columns = real.select_dtypes("number").columns
    distances = [
        ks_2samp(real[c], generated[c]).statistic
        if c in numeric_columns
        else compute_total_variation(real[c].to_numpy(), generated[c].to_numpy())
        for c in real
    ]
    return 100 * np.mean(distances)


def compute_trend_error(real, generated):
    """Return the mean distance (%) between real and generated pairwise dependencies.

    For two numeric columns, that is half the difference in correlation. Otherwise it is
    the total variation distance of the pair, with a numeric column in ten uniform bins.
    """
    numeric_columns = real.select_dtypes("number").columns
    combined = pd.concat([real, generated])
    codes = {
        c: pd.factorize(pd.cut(combined[c], 10) if c in numeric_columns else combined[c])[0]
        for c in combined
    }
    distances = [
        abs(real[a].corr(real[b]) - generated[a].corr(generated[b])) / 2
        if a in numeric_columns and b in numeric_columns
        else compute_total_variation(
            *np.split(codes[a] * len(combined) + codes[b], [len(real)])
        )
        for a, b in combinations(real, 2)
    ]
    return 100 * np.mean(distances)


def compute_detection_auc(real, generated):
    """Return the AUC of boosted trees on real versus generated rows; 0.5 is ideal."""
    n_rows, encoder = min(len(real), len(generated)), TableEncoder().fit(real)
    rows = np.vstack([encoder.transform(X)[:n_rows] for X in (real, generated)])
    trees = HistGradientBoostingClassifier(
        min_samples_leaf=min(20, n_rows // 8), random_state=0
    )
    return cross_val_score(
        trees, rows, np.repeat([0, 1], n_rows), cv=2, scoring="roc_auc"
    ).mean()


def compute_sequence_weights(sequences):
    """Return 1 / (number of sequences with at least 80% identity), for each sequence."""
    one_hot = TableEncoder().fit(sequences).encode_one_hot(sequences).astype(np.float32)
    min_matches = 0.8 * sequences.shape[1]
    chunks = np.array_split(one_hot, 16)
    return 1 / np.concatenate(
        [(chunk @ one_hot.T >= min_matches).sum(axis=1) for chunk in chunks]
    )


def compute_coupling_error(real, generated):
    """Return 1 minus the correlation of real and generated inter-position covariances."""
    encoder = TableEncoder().fit(real)
    positions = np.repeat(
        np.arange(real.shape[1]), [len(v) for v in encoder.categories.values()]
    )
    covariances = [
        np.cov(encoder.encode_one_hot(X).T, aweights=weights)[
            positions[:, None] < positions
        ]
        for X, weights in ((real, compute_sequence_weights(real)), (generated, None))
    ]
    return 1 - np.corrcoef(covariances)[0, 1]
