"""Every private or experimental name that the package takes from scikit-learn."""

from sklearn.base import _fit_context as fit_context
from sklearn.callback import CallbackSupportMixin, ProgressBar
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils._array_api import move_to
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    MissingValues,
    StrOptions,
    validate_params,
)
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "CallbackSupportMixin",
    "HasMethods",
    "Interval",
    "MissingValues",
    "ProgressBar",
    "StrOptions",
    "callback_management_context",
    "check_sample_weight",
    "fit_context",
    "move_to",
    "validate_params",
]
