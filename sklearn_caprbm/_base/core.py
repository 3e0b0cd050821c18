"""What every RBM estimator holds: its parameters, its state and its fitted attributes."""

import secrets
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._backend.arrays import Array
from .._model.rbm import GatedRBM
from .._preprocessing.schema import Schema
from .._training.model_state import ModelState
from .._training.request import Architecture
from ..families._registry import as_family
from . import attributes, serialization
from .parameters import CONSTRAINTS, Visibles
from .sklearn_private import CallbackSupportMixin, validate_params


def validate_arguments(**constraints: list[Any]) -> Callable[[Any], Any]:
    """Return a decorator that checks a method's arguments."""
    return validate_params(constraints, prefer_skip_nested_validation=True)


class RBMCore(CallbackSupportMixin, BaseEstimator):
    """An estimator without methods that take rows."""

    _parameter_constraints: ClassVar[dict[str, Any]] = CONSTRAINTS

    n_components: int
    visible: Visibles
    output: str
    min_frequency: int
    warm_start: bool
    n_jobs: int | None
    verbose: int
    random_state: Any

    _model_state: ModelState
    _schema: Schema | None  # None if the training data was a plain numeric matrix.
    _reference: Array  # An array of the training data's library, on its device.
    _column_names: list[str] | None  # Those of a training frame, as strings.
    _n_sampling_calls: int  # The calls that took a seed from the estimator's random stream.
    _origin_id: int  # The ID of the process that fitted this object, or random in a copy.

    components_ = attributes.components
    gate_components_ = attributes.gate_components
    intercept_visible_ = attributes.intercept_visible
    intercept_hidden_ = attributes.intercept_hidden
    intercept_gate_ = attributes.intercept_gate
    knees_ = attributes.knees
    offset_ = attributes.offset
    scale_ = attributes.scale
    factor_weights_ = attributes.factor_weights
    factor_loadings_ = attributes.factor_loadings
    alpha_ = attributes.make_resolved_property("alpha")
    batch_size_ = attributes.make_resolved_property("batch_size")
    l1_ratio_ = attributes.make_resolved_property("l1_ratio")
    learning_rate_ = attributes.make_resolved_property("learning_rate")
    solver_ = attributes.make_resolved_property("solver")
    sparsity_target_ = attributes.make_resolved_property("sparsity_target")

    @property
    def families_(self) -> np.ndarray:
        """The name of each feature's family."""
        encoder = self._model_state.encoder
        return encoder.map_to_columns(
            lambda block: np.full(len(block.columns), block.family.name, object)
        )

    @property
    def visible_(self) -> str:
        """The name of the family that all features share, or "mixed"."""
        names = {block.family.name for block in self._model_state.encoder.blocks}
        return names.pop() if len(names) == 1 else "mixed"

    @property
    def input_features_(self) -> np.ndarray:
        """The index of the feature that each input belongs to."""
        return self._model_state.encoder.input_columns

    @property
    def input_values_(self) -> np.ndarray:
        """The category, or the mean of the bin, that each input represents."""
        return attributes.get_input_values(self._model_state, self._schema)

    @property
    def hidden_(self) -> str:
        """The name of the units' family."""
        return as_family(self._model_state.unit_family).name

    @property
    def history_(self) -> dict[str, list[float]]:
        """The metrics of each epoch."""
        return self._model_state.history

    @property
    def n_iter_(self) -> int:
        """The number of epochs that have run."""
        return len(self.history_.get("gate_activity", ()))

    @property
    def n_updates_(self) -> int:
        """The number of minibatch updates that led to the parameters."""
        return self._model_state.n_updates

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store the arguments of `__init__` unchanged, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _get_architecture(self) -> Architecture:
        """Return the hidden layer that the parameters describe."""
        raise NotImplementedError

    @property
    def _grid(self) -> Any:
        """The grid of `Pooling`, or None for a dense model."""
        return None

    def _make_model(self) -> GatedRBM:
        return self._model_state.make_model(self._get_architecture().mean_field, self._grid)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model_state")

    def __getstate__(self) -> dict[str, Any]:
        state = serialization.save_attributes(super().__getstate__())
        state.pop("_origin_id", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(serialization.load_attributes(state))
        if self.__sklearn_is_fitted__():
            self._origin_id = secrets.randbits(63)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # the full check builds every tag
            check_is_fitted(self)
