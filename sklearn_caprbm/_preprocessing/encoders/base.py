"""The interface that all column encoders share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._backend.arrays import Array, asarray_like, make_zeros, namespace
from ..._backend.random import Random
from ...exceptions import OutOfRangeWarning, _warn
from ...families import Family, Summary
from ...families._layout import Block


class EncodedRows(NamedTuple):
    """Rows as the model's inputs.

    Attributes
    ----------
    x : array of shape (n_rows, n_inputs)
        The inputs. Those of missing values hold their training means.
    missing_mask : array of shape (n_rows, n_inputs) or None
        True for the inputs of missing values. None if no value is missing.
    log_jacobian : array of shape (n_rows,) or 0
        The part of ``log p(X) - log p(x)`` that varies by row: the derivative of the asinh
        transform, the density within a bin, and a penalty for values outside the support.
    """

    x: Array
    missing_mask: Array
    log_jacobian: Any = 0.0


class DiscreteValues(NamedTuple):
    """The values of a discrete column, their states, and p(value | state)."""

    values: np.ndarray
    states: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class ColumnEncoder(Block, ABC):
    """An immutable map between the columns of one block and their inputs.

    Attributes
    ----------
    requested_family : str or Family
        The family as it was requested or selected, before the data set its parameters.
    summary : Summary
        The statistics of the inliers, after any asinh transform.
    outlier_bounds : ndarray of shape (2, n_columns)
        The lower and upper bounds, in the user's units.
    offset, scale : array of shape (n_columns,)
        The affine part of the map. They have the dtype and device of the training data.
    """

    kind: ClassVar[str]  # identifies the class in saved models

    requested_family: str | Family
    summary: Summary
    outlier_bounds: np.ndarray
    offset: Array
    scale: Array

    @abstractmethod
    def encode(self, X: Array, dtype: Any, *, for_scoring: bool = False) -> EncodedRows:
        """Return dense inputs of `dtype`. Only `for_scoring` computes `log_jacobian`."""

    @abstractmethod
    def decode(self, x: Array, rng: Random | None = None, source: Array = None) -> Array:
        """Convert inputs to the user's units: samples if `rng` is given, or else means.

        `source` holds the rows that x was inferred from, if there are any.
        """

    def standardize(self, values: Array) -> Array:
        """Return ``(values - offset) / scale``."""
        offset, scale = asarray_like(self.offset, values), asarray_like(self.scale, values)
        values = values - offset if offset.any() else values
        return values / scale if (scale != 1).any() else values

    def unstandardize(self, x: Array) -> Array:
        """Invert `standardize`."""
        offset, scale = asarray_like(self.offset, x), asarray_like(self.scale, x)
        values = x * scale if (scale != 1).any() else x
        return values + offset if offset.any() else values

    @property
    def standardized_range(self) -> Array:
        """The standardized training minimum and maximum, of shape (2, n_columns)."""
        extremes = np.array([self.summary.minimum, self.summary.maximum])
        return self.standardize(asarray_like(extremes, self.scale))

    @property
    def input_means(self) -> Array:
        """The mean of each input in the training data."""
        means = self.standardize(asarray_like(self.summary.mean, self.scale))
        return means.clip(*self.family.support)

    @property
    def input_values(self) -> np.ndarray:
        """The category or bin mean that each input stands for, or NaN."""
        return np.full(len(self.columns), np.nan)

    @property
    def min_probability(self) -> float:
        """The probability that is assumed for a value that training never saw."""
        return 0.5 / float(self.summary.count.max() + 1)

    def compute_log_scales(self) -> Array:
        """Return the constant part of ``log p(x) - log p(X)``, for each column."""
        return make_zeros(self.scale.shape, self.scale)

    def clamp(self, x: Array, observed_x: Array, missing_mask: Array) -> Array:
        """Return the inputs nearest to x that keep the observed values of `observed_x`."""
        return namespace(x).where(missing_mask, x, observed_x)

    def list_values(self, column: int) -> DiscreteValues | None:
        """List the values of the block's `column`, or return None if it is continuous."""
        return None

    def match_inputs(self, previous: Any) -> np.ndarray:
        """Return how each input interpolates between two inputs of a `previous` encoder.

        The result has shape (3, n_inputs): both indices, and the weight of the second.
        """
        indices = np.arange(len(self.columns))
        return np.array([indices, indices, 0 * indices])


def find_observed(X: Array) -> Array:
    """Return a mask of the values that are not NaN, or None if all are. Reject infinity."""
    xp = namespace(X)
    observed_mask = xp.isfinite(X)
    if observed_mask.all():
        return None
    if xp.isinf(X).any():
        raise ValueError(f"Input X contains infinity or a value too large for {X.dtype}.")
    return observed_mask


def check_support(family: Family, x: Array) -> Array:
    """Return ``family.admit(x)``, and warn if the family finds a value far off."""
    x, is_far = family.admit(x)
    if is_far:
        message = f"X has values far outside the support of the {family.name} family."
        _warn(message, OutOfRangeWarning)
    return x
