"""The base of the classifier and the regressor: both stages of `fit`, and prediction."""

import inspect
import math
from abc import ABC, abstractmethod
from copy import copy, deepcopy
from functools import cache, partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from array_api_compat import is_array_api_obj
from scipy import sparse
from sklearn import get_config
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, check_consistent_length

from .._backend.arrays import Array, asarray_like, namespace, to_host
from .._backend.operations import Operations
from .._base import serialization
from .._base.callbacks import EpochCallbacks, StageCallbacks, route_metadata
from .._base.parameters import COUNT, add_default_estimator, convert_numpy_scalars
from .._base.rbm import BaseGatedRBM
from .._base.row_methods import RowBlock, apply_to_rows, read_rows
from .._base.sklearn_private import Interval, StrOptions, fit_context
from .._base.stacked import BaseStack, clone_with_seed
from .._base.validation import (
    ConcatenatedInput,
    fill_masked,
    from_backend,
    make_seed,
    read_input,
    read_weights,
    to_backend,
)
from .._deep import DeepBeliefNetwork
from .._finetuning.examples import Examples
from .._finetuning.inputs import InputEncoder
from .._finetuning.losses import Loss
from .._finetuning.network import ConvolutionalLayer, Layer, Network
from .._finetuning.search import FineTuningRequest, FineTuningResult, fine_tune
from .._inference.posterior import Posterior
from .._preprocessing.dataset import MAX_TABLE_COLUMNS, Dataset
from .._subspace import SubspaceRBM

# Without unlabeled rows, longer pre-training does not improve a classifier.
_MAX_PRETRAINING_ROWS = 100_000
_MAX_PRETRAINING_EPOCHS = 100

_ESTIMATOR_DOC = """\
estimator : RBM or DeepBeliefNetwork, default=None
    The unfitted model to pre-train. A fitted one, wrapped in scikit-learn's
    ``FrozenEstimator``, is copied and not pre-trained again. None is a ``SubspaceRBM``
    with 256 gates, or 500 for over 256 features. Without ``X_unlabeled`` it is trained
    briefly: for 100 epochs, or until it has processed 100,000 rows."""

_PARAMETERS_DOC = """\
max_updates : int or "auto", default="auto"
    The maximum number of minibatch updates before the learning rate decays. Half as many
    follow, or four times as many if learning from ``X_unlabeled`` was still improving. For
    a ``ConvolutionalRBM``, up to 1.5 times as many follow, to complete four more epochs.
    ``"auto"`` grows with the number of labelled rows.
learning_rate : float, default=1.0
    A multiplier of the step sizes, which adapt to the data. Useful values lie between 0.2
    and 3, unlike those of ``MLPClassifier``.
dropout : float, default=0.1
    The fraction of each hidden layer's outputs that an update sets to zero.
early_stopping : bool, default=True
    Whether validation rows decide how long to train, calibrate the predictions, and test if
    unlabelled rows help. They join the other rows at the end. False takes `max_updates`
    and always uses ``X_unlabeled``; it overfits noisy targets.
verbose : int, default=0
    Whether to print a line for each round of fine-tuning.
random_state : int or RandomState instance, default=None
    Seeds fine-tuning, and an `estimator` that has no ``random_state`` of its own."""

_ATTRIBUTES_DOC = """\
estimator_ : estimator
    The pre-trained model, as it was before fine-tuning.
coefs_ : list of ndarray
    Each layer's fine-tuned weights, with a row for each input; the head's come last.
intercepts_ : list of ndarray
    Their biases, with a row for each unit of a gate and a last row for the gates.
n_updates_ : int
    The number of minibatch updates that led to those parameters.
uses_unlabeled_ : bool
    Whether fine-tuning learned from ``X_unlabeled``. Pre-training does in any case, unless
    `estimator` is frozen.
history_ : dict of lists
    For each round of early stopping: ``"n_updates"``, ``"uses_unlabeled"``, and the
    validation rows' mean ``"validation_loss"``.
n_features_in_ : int
    Number of features seen in training.
feature_names_in_ : ndarray of shape (n_features,)
    Their names, if X had them."""


def with_shared_docs[T: type](cls: T) -> T:
    """Replace the placeholders in a class docstring."""
    doc = inspect.cleandoc(cls.__doc__ or "")
    cls.__doc__ = doc.format(
        estimator=_ESTIMATOR_DOC, parameters=_PARAMETERS_DOC, attributes=_ATTRIBUTES_DOC
    )
    return cls


class TargetEncoder(ABC):
    """Converts the user's targets to the numbers that a head is trained on.

    Attributes
    ----------
    attributes : dict
        The fitted attributes with which the estimator inverts the encoding.
    """

    loss: Loss
    attributes: dict[str, Any]

    @abstractmethod
    def encode(self, y: np.ndarray) -> np.ndarray:
        """Return a column of numbers for each output."""

    def get_bias_offsets(self) -> np.ndarray | float:
        """Return what to add to the trained head's biases."""
        return 0.0


def _move_to_host(y: Any) -> Any:
    if sparse.issparse(y):
        return y.toarray()
    y = fill_masked(y)
    return to_host(to_backend(y)) if is_array_api_obj(y) else y


def _get_rbms(model: Any) -> list[BaseGatedRBM]:
    return model.layers_ if isinstance(model, DeepBeliefNetwork) else [model]


class BaseSupervised(BaseStack, ABC):
    """A pre-trained stack under a linear head. A subclass encodes the targets."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [BaseGatedRBM, DeepBeliefNetwork, FrozenEstimator, None],
        "max_updates": [StrOptions({"auto"}), COUNT],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "early_stopping": ["boolean"],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
    }

    estimator: Any
    random_state: Any
    estimator_: Any
    coefs_: list[Array]
    intercepts_: list[Array]
    _incomplete_columns: list[int]  # The true entries of `InputEncoder.is_incomplete`.

    @abstractmethod
    def _check_targets(self, y: Any) -> np.ndarray:
        """Return the targets as an array, or raise if they are invalid."""

    @abstractmethod
    def _fit_target_encoder(
        self, y: np.ndarray, weights: np.ndarray | None
    ) -> TargetEncoder:
        """Return an encoder that is fitted to the training targets y."""

    @property
    def _layers(self) -> list[BaseGatedRBM]:
        return _get_rbms(self.estimator_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters. If `estimator` is None, nested ones configure a ``SubspaceRBM``.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self : estimator
            The estimator.
        """
        return super().set_params(**add_default_estimator(self, params, SubspaceRBM()))

    def _read_targets(self, y: Any, X: Array) -> np.ndarray:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = self._check_targets(_move_to_host(y))
        check_consistent_length(np.empty((X.shape[0], 0)), y)
        return y

    def _pretrain(
        self,
        X: Any,
        numbers: Array,
        weights: Any,
        X_unlabeled: Any,
        seed: int | None,
        stages: StageCallbacks,
    ) -> Any:
        """Return a model that is fitted to X and `X_unlabeled`, or a copy of a frozen one.

        `numbers` is the numeric form of X.
        """
        if isinstance(self.estimator, FrozenEstimator):
            model = self.estimator.estimator
            if not isinstance(model, BaseGatedRBM | DeepBeliefNetwork):
                raise TypeError(
                    f"A frozen estimator must be an RBM or a stack, got {model!r}."
                )
            model._check_fitted()
            with stages.open_stage("pre-training", None):
                return deepcopy(model)
        model = self.estimator
        if model is None:
            model = SubspaceRBM(500 if numbers.shape[1] > MAX_TABLE_COLUMNS else 256)
            if X_unlabeled is None:
                n_rows = len(Dataset.from_array(to_backend(numbers), weights, sort=True))
                n_epochs = math.ceil(_MAX_PRETRAINING_ROWS / n_rows)
                model.set_params(n_iter=min(n_epochs, _MAX_PRETRAINING_EPOCHS))
        if X_unlabeled is not None and weights is not None:
            mean_weight = weights[weights > 0].mean()
            weights = np.r_[weights, np.full(np.shape(X_unlabeled)[0], mean_weight)]
        if X_unlabeled is not None:
            X = ConcatenatedInput(X, X_unlabeled)
        model = clone_with_seed(model, seed, 0)
        with stages.open_stage("pre-training", model):
            return model.fit(X, sample_weight=weights)

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_unlabeled: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        **params: Any,
    ) -> Self:
        """Pre-train on all rows, then fine-tune every layer to predict y.

        An error or Ctrl-C leaves the estimator as it was.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            The labelled rows, on any scale. They may have missing values.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their targets, none of them missing.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. An integer weight is equivalent to repeating the row.
        X_unlabeled : same kinds as X, of shape (n_unlabeled, n_features), default=None
            More rows in the same units, whose targets are unknown.
        X_val : same kinds as X, of shape (n_val, n_features), default=None
            Rows for early stopping, instead of a held-out part of X.
        y_val : array-like of shape (n_val,) or (n_val, n_outputs), default=None
            Their targets.
        **params : dict
            Metadata for callbacks, if metadata routing is enabled.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        if len(getattr(sample_weight, "shape", ())) == 2:
            raise ValueError(
                "sample_weight must be a 1D array or a scalar. To give rows without "
                "labels, pass them by name, as X_unlabeled."
            )
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_unlabeled is not None and np.shape(X_unlabeled)[:1] == (0,):
            X_unlabeled = None
        metadata = route_metadata(
            self, "fit", params, sample_weight=sample_weight, X_val=X_val, y_val=y_val
        )
        # Validate all arguments before pre-training, which takes long.
        recorder = SubspaceRBM()  # Receives the feature names, so that self is unchanged.
        numbers, schema = read_input(recorder, X, None, reset=True, learn=True)
        weights = read_weights(sample_weight, numbers)
        targets = self._read_targets(y, numbers)
        target_encoder = self._fit_target_encoder(targets, weights)
        if X_val is not None:
            y_val = self._read_targets(y_val, read_input(recorder, X_val, schema)[0])
            if y_val.shape[1:] != targets.shape[1:]:
                raise ValueError(
                    f"y_val has the shape {y_val.shape}, but y has {targets.shape}."
                )
            y_val = target_encoder.encode(y_val)
        seed = make_seed(self.random_state)
        model_seed = None if self.random_state is None else seed
        stages = StageCallbacks(self, "fit", 2, X, y, metadata)
        model = self._pretrain(X, numbers, weights, X_unlabeled, model_seed, stages)

        def make_examples(X: Any, y: Any = None, weights: Any = None) -> Any:
            if X is None:
                return None
            X = read_rows(model, X, "fit")
            y = np.empty((X.shape[0], 0)) if y is None else y
            return Examples.from_arrays(X, y, weights)

        request = FineTuningRequest(
            estimator_name=type(self).__name__,
            params=convert_numpy_scalars(self.get_params(deep=False)),
            stack=_make_layers(model),
            posterior=model._model_state.make_posterior(model._make_model()),
            loss=target_encoder.loss,
            labeled=make_examples(X, target_encoder.encode(targets), weights),
            unlabeled=make_examples(X_unlabeled),
            validation=make_examples(X_val, y_val),
            seed=seed,
        )
        make_attributes = partial(_make_attributes, model, target_encoder, y)
        callbacks = EpochCallbacks(
            self, "fine-tuning", X, y, metadata, make_attributes, stages
        )
        self._set_attributes(make_attributes(fine_tune(request, callbacks)))
        callbacks.end()
        stages.end()
        return self

    def _set_attributes(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)

    def _predict_raw(self, X: Any, method: str) -> Array:
        """Return the head's output for rows X, as an array of the backend."""
        self._check_fitted()
        parameters = zip(
            map(to_backend, self.coefs_), map(to_backend, self.intercepts_), strict=True
        )
        network = Network.from_parameters(_make_layers(self.estimator_), list(parameters))
        is_incomplete = np.zeros(self.n_features_in_, bool)
        is_incomplete[self._incomplete_columns] = True
        state = self._model_state
        encoder = InputEncoder(state.encoder, is_incomplete, not state.convolution)

        @cache
        def convert_network(dtype: Any, ops: Operations) -> Network:
            return network.astype(dtype).with_operations(ops)

        def predict_block(posterior: Posterior, block: RowBlock) -> Array:
            model = posterior.model
            x = encoder.convert_rbm_inputs(block.X, block.x, block.missing_mask, posterior)
            return convert_network(model.reference.dtype, model.ops).predict_raw(x)

        keep_sparse = not len(encoder.indicator_columns)
        raw_predictions = apply_to_rows(
            self, method, X, predict_block, allow_nan=True, keep_sparse=keep_sparse
        )
        return to_backend(raw_predictions)

    def to_numpy(self) -> Self:
        """Return a copy of the model that holds and takes NumPy arrays.

        Returns
        -------
        model : estimator
            The same model in host memory. This one is unchanged.
        """
        self._check_fitted()
        estimator = copy(self)
        estimator._set_attributes(
            serialization.map_arrays(lambda a: to_host(to_backend(a)), vars(self))
        )
        estimator.estimator_ = self.estimator_.to_numpy()
        return estimator


def _make_layers(estimator: Any) -> list[Layer]:
    """Return the layers of a pre-trained `estimator`, which share its parameters."""
    layers = []
    for rbm in _get_rbms(estimator):
        model = rbm._make_model()
        layer_class = ConvolutionalLayer if model.weights.is_convolutional else Layer
        layers.append(layer_class(model.weights, model.hidden, rbm._output))
    return layers


def _make_attributes(
    pretrained: Any, target_encoder: TargetEncoder, y: Any, result: FineTuningResult
) -> dict[str, Any]:
    """Return the fitted attributes of an estimator that holds `result`."""
    first_rbm = _get_rbms(pretrained)[0]
    dtype = first_rbm._model_state.encoder.reference.dtype
    arrays = result.network.astype(dtype, copy=True).get_parameters()
    arrays[-1] += asarray_like(target_encoder.get_bias_offsets(), arrays[-1])
    arrays = [from_backend(array, first_rbm._reference) for array in arrays]
    # As in scikit-learn, the classes go to the device of y, and all else to that of X.
    follows_y = get_config()["array_api_dispatch"] and is_array_api_obj(y)
    move = partial(move_labels, reference=y if follows_y else np.empty(0))
    return serialization.map_arrays(move, target_encoder.attributes) | {
        "estimator_": pretrained,
        "coefs_": arrays[0::2],
        "intercepts_": arrays[1::2],
        "n_updates_": result.n_updates,
        "uses_unlabeled_": result.uses_unlabeled,
        "history_": {name: list(values) for name, values in result.history.items()},
        "_incomplete_columns": np.flatnonzero(result.is_incomplete).tolist(),
    }


def move_labels(array: np.ndarray, reference: Array) -> Array:
    """Move numeric labels to the device of `reference`. Others stay on the host."""
    if array.dtype.kind not in "fiub" or isinstance(reference, np.ndarray):
        return array
    backend_reference = to_backend(reference)
    dtype = getattr(namespace(backend_reference), array.dtype.name)
    return from_backend(asarray_like(array, backend_reference, dtype), reference)


def check_no_missing_targets(missing_mask: np.ndarray) -> None:
    """Raise if any entry of the targets' `missing_mask` is true."""
    if missing_mask.any():
        raise ValueError(
            "Input y contains NaN or None. Pass the rows whose targets are unknown as "
            "X_unlabeled."
        )
