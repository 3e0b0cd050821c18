"""The losses of the head: squared error for real numbers, and cross-entropy for classes.

`y` has a column for each output, of standardized numbers or class indices. `targets` and
means have the shape of the head's raw predictions, so that the gradient of a loss with
respect to those is ``means - targets``.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array, asarray_like, cast, namespace
from .._backend.logistic import logsumexp

ABSENT_CLASS_LOGIT = -1e4
_MIN_LOG_PROBABILITY = -30  # Avoids subnormal numbers, which are slow.


class Loss(ABC):
    """A negative log-likelihood, whose natural parameters are the raw predictions."""

    @abstractmethod
    def encode_targets(self, y: Array) -> Array:
        """Return the means that a perfect head would predict."""

    @abstractmethod
    def fit_baseline(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the best constant raw prediction."""

    @abstractmethod
    def compute_means(self, raw_predictions: Array) -> Array:
        """Return the expected targets."""

    @abstractmethod
    def compute_losses(self, raw_predictions: Array, targets: Array) -> Array:
        """Return the loss of each row."""


class SquaredError(Loss):
    """Half the squared error, summed over the outputs."""

    def encode_targets(self, y: Array) -> Array:
        return y

    def fit_baseline(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        return np.average(y, axis=0, weights=weights)

    def compute_means(self, raw_predictions: Array) -> Array:
        return raw_predictions

    def compute_losses(self, raw_predictions: Array, targets: Array) -> Array:
        return ((raw_predictions - targets) ** 2).sum(1) / 2


@dataclass
class CrossEntropy(Loss):
    """One softmax for each output. A row of logits has the axes (class, output), flattened.

    Attributes
    ----------
    n_classes : ndarray of shape (n_outputs,)
    """

    n_classes: np.ndarray

    def split_outputs(self, logits: Array) -> Array:
        """Return a view with the axes (row, class, output)."""
        return logits.reshape(len(logits), -1, len(self.n_classes))

    def encode_targets(self, y: Array) -> Array:
        classes = asarray_like(np.arange(self.n_classes.max())[:, None], y)
        return cast(y[:, None] == classes, y.dtype).reshape(len(y), -1)

    def fit_baseline(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        max_classes = self.n_classes.max()
        by_output = [np.bincount(codes, weights, max_classes) for codes in y.astype(int).T]
        counts = np.transpose(by_output).reshape(-1)
        return np.where(counts > 0, np.log(counts.clip(1e-30) / len(y)), ABSENT_CLASS_LOGIT)

    def _compute_log_softmax(self, logits: Array) -> Array:
        grouped = self.split_outputs(logits)
        normalized = (grouped - logsumexp(grouped)[:, None]).reshape(logits.shape)
        return normalized.clip(_MIN_LOG_PROBABILITY, None)

    def compute_means(self, raw_predictions: Array) -> Array:
        return namespace(raw_predictions).exp(self._compute_log_softmax(raw_predictions))

    def compute_losses(self, raw_predictions: Array, targets: Array) -> Array:
        return -(self._compute_log_softmax(raw_predictions) * targets).sum(1)
