"""The base of estimators that hold fitted RBMs, one above the other."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from .._model.rbm import GatedRBM
from . import serialization
from .rbm import BaseGatedRBM
from .sklearn_private import CallbackSupportMixin
from .validation import make_input_tags


def _delegate_to_first_layer(name: str, doc: str | None = None) -> Any:
    return property(lambda self: getattr(self._layers[0], name), doc=doc)


def clone_with_seed(estimator: Any, seed: int | None, index: int) -> Any:
    """Return a clone. If it has no `random_state`, derive one from `seed` and `index`."""
    estimator = clone(estimator)
    if estimator.random_state is None and seed is not None:
        derived_seed = np.random.default_rng((seed, index)).integers(2**31 - 1)
        estimator.set_params(random_state=int(derived_seed))
    return estimator


class BaseStack(CallbackSupportMixin, BaseEstimator):
    """Delegates to its first RBM the attributes that `apply_to_rows` needs."""

    n_features_in_ = _delegate_to_first_layer(
        "n_features_in_", "Number of features seen in training."
    )
    feature_names_in_ = _delegate_to_first_layer(
        "feature_names_in_", "Their names, if X had them."
    )
    n_jobs = _delegate_to_first_layer("n_jobs", "That of the first RBM.")
    _model_state = _delegate_to_first_layer("_model_state")
    _schema = _delegate_to_first_layer("_schema")
    _column_names = _delegate_to_first_layer("_column_names")
    _reference = _delegate_to_first_layer("_reference")

    @property
    def _layers(self) -> list[BaseGatedRBM]:
        """The fitted RBMs from the bottom up; an AttributeError until there are any."""
        raise NotImplementedError

    def _make_model(self) -> GatedRBM:
        return self._layers[0]._make_model()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_layers")

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # the full check builds every tag
            check_is_fitted(self)

    def __getstate__(self) -> dict[str, Any]:
        return serialization.save_attributes(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(serialization.load_attributes(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = make_input_tags()
        tags.array_api_support = True
        return tags
