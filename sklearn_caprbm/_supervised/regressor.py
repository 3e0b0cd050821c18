"""The regressor."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from .._backend.arrays import Array, asarray_like, cast, namespace
from .._base.validation import from_backend
from .._finetuning.losses import SquaredError
from .base import BaseSupervised, TargetEncoder, check_no_missing_targets, with_shared_docs


class _TargetScaler(TargetEncoder):
    def __init__(self, y: np.ndarray, weights: np.ndarray | None) -> None:
        weighted_rows = y if weights is None else y[weights > 0]
        minimum, span = weighted_rows.min(axis=0), np.ptp(weighted_rows, axis=0)
        # Scale to [0, 1] first, so that squares neither overflow nor underflow.
        scaled = (y - minimum) / np.where(span > 0, span, 1)
        mean = np.average(scaled, axis=0, weights=weights)
        std = np.average((scaled - mean) ** 2, axis=0, weights=weights) ** 0.5
        self._mean, self._scale = minimum + span * mean, span * std
        self.loss = SquaredError()
        self.attributes = {"_target_map": [self._mean.tolist(), self._scale.tolist()]}

    def encode(self, y: np.ndarray) -> np.ndarray:
        scaled = (y - self._mean) / np.where(self._scale > 0, self._scale, 1)
        return scaled.reshape(len(y), -1)


@with_shared_docs
class RBMRegressor(RegressorMixin, BaseSupervised):
    """A regressor that pre-trains an RBM or a stack, and fine-tunes it for the targets.

    It minimises the squared error. Targets may have any scale, and each output's error is
    divided by that output's variance.

    Parameters
    ----------
    {estimator}
    {parameters}

    Attributes
    ----------
    {attributes}

    See Also
    --------
    RBMClassifier : The same for classes.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from sklearn_caprbm import RBMRegressor, SubspaceRBM
    >>> X, y = make_friedman1(600, n_features=5, random_state=0)
    >>> model = RBMRegressor(SubspaceRBM(32), random_state=0).fit(X[:500], y[:500])
    >>> model.score(X[500:], y[500:]) > 0.9
    True
    """

    _target_map: list[Any]  # The targets' mean and standard deviation, or lists of them.

    def __init__(
        self,
        estimator: Any = None,
        *,
        max_updates: int | str = "auto",
        learning_rate: float = 1.0,
        dropout: float = 0.1,
        early_stopping: bool = True,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.max_updates = max_updates
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.early_stopping = early_stopping
        self.verbose = verbose
        self.random_state = random_state

    def _check_targets(self, y: Any) -> np.ndarray:
        if np.asarray(y).dtype.kind in "mM":
            raise ValueError(
                "y holds dates or durations. Convert it to numbers, such as days."
            )
        y = check_array(
            y,
            ensure_2d=False,
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            input_name="y",
        )
        check_no_missing_targets(np.isnan(y))
        return y

    def _fit_target_encoder(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> TargetEncoder:
        return _TargetScaler(y, weights)

    def predict(self, X: Any) -> Array:
        """Return the expected targets.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            In float64, with as many axes as the training targets had.
        """
        raw_predictions = self._predict_raw(X, "predict")
        raw_predictions = cast(raw_predictions, namespace(raw_predictions).float64)
        mean, scale = asarray_like(self._target_map, raw_predictions)
        y = mean + scale * raw_predictions
        return from_backend(y if mean.ndim else y[:, 0], self._reference)
