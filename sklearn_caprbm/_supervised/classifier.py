"""The classifier."""

from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from .._backend.arrays import Array, namespace, to_host
from .._base import serialization
from .._base.sklearn_private import StrOptions
from .._base.validation import from_backend, read_weights, to_backend
from .._finetuning.losses import CrossEntropy
from .._preprocessing.series import is_missing
from .base import (
    BaseSupervised,
    TargetEncoder,
    check_no_missing_targets,
    move_labels,
    with_shared_docs,
)

_MAX_CLASSES = 10_000


def _check_labels(labels: np.ndarray) -> np.ndarray:
    """Return one output's labels, with numbers that were stored as objects as numbers."""
    if labels.dtype == object:
        is_string = {isinstance(label, str) for label in labels}
        if is_string == {True, False}:
            raise ValueError("y mixes strings with other labels. Convert all to strings.")
        labels = labels if True in is_string else np.array(labels.tolist())
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _compute_class_weights(
    class_weight: Any, labels: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes that have a weight, and those weights."""
    if class_weight == "balanced" and weights is not None:
        labels, weights = labels[weights > 0], weights[weights > 0]
    classes = np.unique(labels)
    values = compute_class_weight(
        class_weight, classes=classes, y=labels, sample_weight=weights
    )
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError(
            "class_weight must be finite, not negative and not all zero, got "
            f"{class_weight!r}."
        )
    return classes, values


def _find_missing(y: np.ndarray) -> np.ndarray:
    return np.fromiter(map(is_missing, y.flat), bool) if y.dtype == object else y != y


class _ClassEncoder(TargetEncoder):
    loss: CrossEntropy

    def __init__(
        self, y: np.ndarray, weights: np.ndarray | None, class_weight: Any
    ) -> None:
        columns = [_check_labels(column) for column in y.reshape(len(y), -1).T]
        self._classes = [np.unique(column) for column in columns]
        is_multilabel = y.ndim == 2 and all(
            {*classes.tolist()} <= {0, 1} for classes in self._classes
        )
        if is_multilabel:
            self._classes = [np.array([0, 1], column.dtype) for column in columns]
        self.loss = CrossEntropy(np.array([len(classes) for classes in self._classes]))
        if (n_classes := self.loss.n_classes.max()) == 1:
            raise ValueError("y holds 1 class, but a classifier needs at least 2.")
        if n_classes > _MAX_CLASSES:
            raise ValueError(
                f"y holds {n_classes:,} classes, above the limit of {_MAX_CLASSES:,}. For "
                "numbers, use RBMRegressor."
            )
        # scikit-learn takes a list of classes to mean a list of probability arrays.
        classes = np.stack(self._classes) if is_multilabel else self._classes
        self.attributes = {"classes_": classes if y.ndim == 2 else classes[0]}
        if not isinstance(class_weight, list):
            class_weight = [class_weight] * len(columns)
        if len(class_weight) != len(columns):
            raise ValueError(
                f"class_weight has {len(class_weight)} dicts, but y has {len(columns)} "
                "outputs."
            )
        self._offsets = np.zeros((n_classes, len(columns)))
        for j, column in enumerate(columns):
            labels, values = _compute_class_weights(class_weight[j], column, weights)
            indices = self._classes[j].searchsorted(labels)
            self._offsets[indices, j] = np.log(values.clip(1e-300))

    def encode(self, y: np.ndarray) -> np.ndarray:
        codes = []
        for classes, column in zip(self._classes, y.reshape(len(y), -1).T, strict=True):
            labels, inverse = np.unique(_check_labels(column), return_inverse=True)
            indices = {label: index for index, label in enumerate(classes.tolist())}
            if unknown := [label for label in labels.tolist() if label not in indices]:
                raise ValueError(f"y_val holds the labels {unknown[:5]}, which y lacks.")
            codes.append(np.array([indices[label] for label in labels.tolist()])[inverse])
        return np.column_stack(codes).astype(np.float64)

    def get_bias_offsets(self) -> np.ndarray:
        # Weighting a class's rows multiplies its odds by that weight, at the optimum.
        return self._offsets.reshape(-1)


@with_shared_docs
class RBMClassifier(ClassifierMixin, BaseSupervised):
    """A classifier that pre-trains an RBM or a stack, and fine-tunes it for the labels.

    It can learn from unlabelled rows. Labels may be strings. A target with two axes is
    multilabel if it holds only 0 and 1, and otherwise has a column for each output.

    Parameters
    ----------
    {estimator}
    class_weight : dict, list of dicts or "balanced", default=None
        The weight of each class, as in ``LogisticRegression``; a list has a dict for each
        output. A class's odds are multiplied by its weight.
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2), or a list of ndarray
        The sorted labels. For a target with two axes, ``classes_[j]`` has those of output
        j: it is an array for a multilabel target, and otherwise a list.
    {attributes}

    See Also
    --------
    RBMRegressor : The same for numbers.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_caprbm import RBMClassifier, SubspaceRBM
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RBMClassifier(SubspaceRBM(16), random_state=0).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseSupervised._parameter_constraints,
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
    }

    classes_: Any

    def __init__(
        self,
        estimator: Any = None,
        *,
        class_weight: Any = None,
        max_updates: int | str = "auto",
        learning_rate: float = 1.0,
        dropout: float = 0.1,
        early_stopping: bool = True,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.class_weight = class_weight
        self.max_updates = max_updates
        self.learning_rate = learning_rate
        self.dropout = dropout
        self.early_stopping = early_stopping
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _check_targets(self, y: Any) -> np.ndarray:
        if isinstance(y, list | tuple) and np.asarray(y).dtype.kind == "U":
            check_no_missing_targets(_find_missing(np.asarray(y, object)))
        y = check_array(
            np.asarray(y),
            ensure_2d=False,
            dtype=None,
            ensure_all_finite=False,
            input_name="y",
        )
        check_no_missing_targets(_find_missing(y))
        return column_or_1d(y, warn=True) if y.shape[1:] == (1,) else y

    def _fit_target_encoder(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> TargetEncoder:
        return _ClassEncoder(y, weights, self.class_weight)

    def _get_classes(self) -> list[np.ndarray]:
        """Return the classes of each output, on the host."""
        if isinstance(self.classes_, list):
            return [to_host(to_backend(classes)) for classes in self.classes_]
        return list(np.atleast_2d(to_host(to_backend(self.classes_))))

    def _has_one_output(self) -> bool:
        return not hasattr(self, "classes_") or len(self._get_classes()) == 1

    def _compute_probabilities(self, X: Any, method: str) -> Array:
        """Return the probabilities, with the axes (row, class, output)."""
        logits = self._predict_raw(X, method)
        loss = CrossEntropy(np.array([len(classes) for classes in self._get_classes()]))
        return loss.split_outputs(loss.compute_means(logits))

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes), or a list of them
            In the order of ``classes_``, with an array for each output if there are
            several. A multilabel target gets one array, with a column for each label.
        """
        return self._predict_proba(X, "predict_proba")

    def _predict_proba(self, X: Any, method: str) -> Any:
        probabilities, classes = self._compute_probabilities(X, method), self._get_classes()
        if len(classes) > 1 and all(labels.tolist() == [0, 1] for labels in classes):
            eps = namespace(probabilities).finfo(probabilities.dtype).eps
            return from_backend(probabilities[:, 1].clip(None, 1 - eps), self._reference)
        outputs = [
            from_backend(probabilities[:, : len(labels), j], self._reference)
            for j, labels in enumerate(classes)
        ]
        return outputs if len(outputs) > 1 else outputs[0]

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes), or a list of them
            Finite values, in the form of `predict_proba`.
        """
        probabilities = self._predict_proba(X, "predict_log_proba")
        return serialization.map_arrays(lambda p: namespace(p).log(p), probabilities)

    @available_if(_has_one_output)
    def decision_function(self, X: Any) -> Array:
        """Return the logit of each class. Targets with several outputs have none.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the log odds of ``classes_[1]``. For more, scores whose
            softmax is `predict_proba`.
        """
        logits = self._predict_raw(X, "decision_function")
        is_binary = logits.shape[1] == 2
        return from_backend(
            logits[:, 1] - logits[:, 0] if is_binary else logits, self._reference
        )

    def predict(self, X: Any) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
            Labels as they were given in training.
        """
        codes = to_host(self._compute_probabilities(X, "predict").argmax(1))
        outputs = [classes[codes[:, j]] for j, classes in enumerate(self._get_classes())]
        if len({labels.dtype for labels in outputs}) > 1:
            outputs = [labels.astype(object) for labels in outputs]
        y = np.column_stack(outputs) if len(outputs) > 1 else outputs[0]
        return move_labels(y, self._reference)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of rows for which every output is correct.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. It may have missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            The accuracy.
        """
        self._check_fitted()
        if self._has_one_output():
            return float(super().score(X, y, sample_weight))
        y_pred = to_host(to_backend(self.predict(X)))
        y = self._read_targets(y, y_pred)
        if y.shape != y_pred.shape:
            raise ValueError(
                f"y has the shape {y.shape}, but predict gives {y_pred.shape}."
            )
        weights = read_weights(sample_weight, y)
        return float(np.average((y_pred == y).all(axis=1), weights=weights))
