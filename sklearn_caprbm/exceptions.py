"""The warnings that the estimators raise."""

import os
import warnings

import numpy as np
import sklearn

__all__ = [
    "EmptyColumnWarning",
    "NonBinaryDataWarning",
    "OutOfRangeWarning",
    "OutlierWarning",
    "UnknownCategoryWarning",
    "UnsupportedValueWarning",
]

# A warning points to the first caller outside these packages.
_LIBRARY_DIRECTORIES = tuple(
    os.path.dirname(file) + os.sep for file in (__file__, np.__file__, sklearn.__file__)
)


class EmptyColumnWarning(UserWarning):
    """A column of the training data has no observed value."""


class NonBinaryDataWarning(UserWarning):
    """Bernoulli features hold intensities, which have no probability under the model."""


class OutlierWarning(UserWarning):
    """Training has read a few values as missing, since they lie far from all others."""


class OutOfRangeWarning(UserWarning):
    """A fitted model got values far outside the range of its training data."""


class UnknownCategoryWarning(UserWarning):
    """Most values of a categorical column are not among its fitted categories."""


class UnsupportedValueWarning(UserWarning):
    """A column holds containers such as lists or dicts, which are read as missing."""


def _warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, skip_file_prefixes=_LIBRARY_DIRECTORIES)
