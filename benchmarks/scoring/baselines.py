"""Baseline models, wrapped to have the same method names as the RBMs."""

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    IsolationForest,
)
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler


class TableEncoder:
    """Standardizes numeric columns and one-hot encodes the others."""

    def fit(self, X):
        X = pd.DataFrame(X)
        self.columns, self.numeric_columns = X.columns, X.select_dtypes("number").columns
        self.categories = {
            c: X[c].dropna().unique() for c in X.columns.drop(self.numeric_columns)
        }
        self.scaler = StandardScaler().fit(self.encode_one_hot(X))
        self.scaler.scale_[len(self.numeric_columns) :] = 1
        is_unobserved = np.isnan(self.scaler.mean_)
        self.scaler.mean_[is_unobserved] = self.scaler.mean_[~is_unobserved].mean()
        self.scaler.scale_[is_unobserved] = 1
        return self

    def encode_one_hot(self, X):
        X = pd.DataFrame(X)
        parts = [X[self.numeric_columns].to_numpy(float)]
        for column, categories in self.categories.items():
            one_hot = X[column].to_numpy(object)[:, None] == np.asarray(categories, object)
            parts.append(np.where(X[[column]].isna(), np.nan, one_hot))
        return np.hstack(parts)

    def transform(self, X):
        return self.scaler.transform(self.encode_one_hot(X))

    def inverse_transform(self, Z):
        widths = [len(self.numeric_columns), *map(len, self.categories.values())]
        parts = np.split(self.scaler.inverse_transform(Z), np.cumsum(widths)[:-1], axis=1)
        X = pd.DataFrame(parts[0], columns=self.numeric_columns)
        for (column, categories), part in zip(
            self.categories.items(), parts[1:], strict=True
        ):
            X[column] = np.asarray(categories)[part.argmax(axis=1)]
        return X[self.columns]


class ImputerBaseline(TableEncoder):
    def __init__(self, imputer):
        self.imputer = imputer

    def fit(self, X):
        self.imputer.set_params(keep_empty_features=True).fit(super().fit(X).transform(X))
        return self

    def impute(self, X):
        return self.inverse_transform(self.imputer.transform(self.transform(X)))


class MixtureBaseline(TableEncoder):
    """A full-covariance Gaussian mixture, with the component count selected by BIC."""

    def fit(self, X):
        Z = super().fit(X).transform(X)
        sizes = [k for k in (1, 2, 4, 8) if k < len(Z)]
        fits = (GaussianMixture(k, random_state=0).fit(Z) for k in sizes)
        self.mixture = min(fits, key=lambda mixture: mixture.bic(Z))
        return self

    def sample(self, n_rows):
        return self.inverse_transform(
            np.random.default_rng(0).permutation(self.mixture.sample(n_rows)[0])
        )

    def log_likelihood(self, X):
        scores = self.mixture.score_samples(self.transform(X))
        return scores - np.log(self.scaler.scale_).sum()

    score_samples = log_likelihood


class IndependentBaseline:
    """Independent columns: Bernoulli for binary data, otherwise a kernel density."""

    def fit(self, X, sample_weight=None):
        self.X = pd.DataFrame(X)
        if sample_weight is not None:
            self.X = self.X.sample(
                frac=1, replace=True, weights=sample_weight, random_state=0
            )
        return self

    def sample(self, n_rows):
        rng = np.random.default_rng(0)
        return pd.DataFrame({c: rng.choice(self.X[c].to_numpy(), n_rows) for c in self.X})

    def log_likelihood(self, X):
        train = self.X.to_numpy(float)
        if np.isin(train, (0, 1)).all():
            probabilities = (train.sum(axis=0) + 0.5) / (len(train) + 1)
            return stats.bernoulli.logpmf(X, probabilities).sum(axis=1)
        return sum(
            stats.gaussian_kde(a).logpdf(b) for a, b in zip(train.T, X.T, strict=True)
        )


class BiasBaseline:
    """Predicts a rating as an intercept plus user and item biases, fitted by ridge."""

    def fit(self, X):
        indices = np.argwhere(~np.isnan(X))
        encoder = OneHotEncoder(categories=[np.arange(n) for n in X.shape])
        self.ridge = Ridge(5).fit(
            sparse.csr_matrix(encoder.fit_transform(indices)), X[*indices.T]
        )
        return self

    def impute(self, X):
        users, items = np.split(self.ridge.coef_, [len(X)])
        return self.ridge.intercept_ + users[:, None] + items


class Predictor:
    """Selects the classifier or the regressor by the dtype of the targets."""

    def __init__(self, classifier, regressor):
        self.classifier, self.regressor = classifier, regressor

    def fit(self, X, y):
        self.model = (self.regressor if y.dtype.kind == "f" else self.classifier).fit(X, y)
        return self

    def predict(self, X):
        return self.model.predict(X)

    def predict_proba(self, X):
        return self.model.predict_proba(X)


class PreprocessedPredictor(Predictor):
    """A `Predictor` with standard preprocessing.

    Pixels are scaled to [0, 1], tables and targets are standardized, and categories are
    one-hot encoded.
    """

    def fit(self, X, y):
        max_value = X.max() if isinstance(X, np.ndarray) and X.shape[1] >= 64 else None
        preprocessor = FunctionTransformer(
            TableEncoder().fit(X).transform
            if max_value is None
            else lambda X: X / max_value
        )
        scaled_regressor = TransformedTargetRegressor(
            self.regressor, transformer=StandardScaler()
        )
        model = scaled_regressor if y.dtype.kind == "f" else self.classifier
        self.model = make_pipeline(preprocessor, model).fit(X, y)
        return self


BASELINES = {
    "mlp": lambda: PreprocessedPredictor(
        MLPClassifier(random_state=0), MLPRegressor(random_state=0)
    ),
    "linear": lambda: PreprocessedPredictor(LogisticRegression(max_iter=300), Ridge()),
    "boosted": lambda: PreprocessedPredictor(
        HistGradientBoostingClassifier(random_state=0),
        HistGradientBoostingRegressor(random_state=0),
    ),
    "raw": TableEncoder,
    "means": lambda: ImputerBaseline(SimpleImputer()),
    "knn": lambda: ImputerBaseline(KNNImputer()),
    "iterative": lambda: ImputerBaseline(IterativeImputer(random_state=0)),
    "independent": IndependentBaseline,
    "mixture": MixtureBaseline,
    "forest": lambda: IsolationForest(random_state=0),
    "biases": BiasBaseline,
}
