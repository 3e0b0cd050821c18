"""The protocol that every exponential family follows."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Self

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.random import Random
from ._summary import Summary

MAX_COUNT = 10_000


class Family(ABC):
    """An exponential family, ``p(x) = exp(field * x + log_base(x) - log_partition)``.

    `field` is the natural parameter. A subclass sets `name` and `support` and implements
    the four abstract methods, which are elementwise and must not modify their argument.
    The defaults of the other members suit count data.

    Attributes
    ----------
    name : str
        The value of the estimator's ``visible_`` or ``hidden_`` attribute.
    support : tuple of float
        The minimum and maximum value, either of which may be infinite.
    continuous : bool
        False if the values are the integers of the support. If True, the base measure
        must have a width of about 1, because integrals are approximated by sums over the
        integers; training learns the scale of each feature to match.
    growth : float
        The order of growth of `log_partition` in the natural parameter: 1 for a bounded
        support, 2 for the Gaussian's ``field**2 / 2``, infinity for anything faster.
        It determines which pairs of families have a joint distribution.
    """

    name: ClassVar[str]
    continuous: ClassVar[bool] = False
    growth: ClassVar[float] = 1
    # Whether a zero adds nothing to the energy, so that sparse rows can stay sparse.
    _ignores_zeros: ClassVar[bool] = False
    # Whether `unit_map` is fitted to the data, and is therefore sensitive to outliers.
    _rescales: ClassVar[bool] = False

    @property
    @abstractmethod
    def support(self) -> tuple[float, float]:
        """The minimum and maximum value."""

    @abstractmethod
    def log_partition(self, field: Array) -> Array:
        """Return the log-normalizer at each natural parameter in `field`."""

    @abstractmethod
    def mean(self, field: Array) -> Array:
        """Return the mean at each natural parameter: the derivative of `log_partition`."""

    @abstractmethod
    def link(self, mean: Array) -> Array:
        """Return the natural parameter for each mean: the inverse of `mean`."""

    @abstractmethod
    def sample(self, mean: Array, rng: Random) -> Array:
        """Sample one value for each entry of `mean`, using `rng`."""

    def log_base(self, x: Array) -> Array:
        """Return the log of the base measure at each value."""
        return namespace(x).zeros_like(x)

    def pool(self, fields: Array, with_means: bool) -> tuple[Array, Array]:
        """Return `log_partition` summed over axis 1, and `mean` if `with_means` or None.

        Override it if the two have common subexpressions. It may overwrite `fields`.
        """
        total = self.log_partition(fields).sum(1)
        return total, self.mean(fields) if with_means else None

    def for_data(self, summary: Summary, template: Array) -> Self:
        """Return the family with its unset parameters inferred from `summary`.

        Any arrays that it stores must be on the device of the reference array `template`.
        """
        return self

    def unit_map(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        """Return each feature's offset and scale; the model gets (X - offset) / scale."""
        return np.zeros_like(summary.mean), np.ones_like(summary.mean)

    def admit(self, x: Array) -> tuple[Array, bool]:
        """Validate the scaled values `x`, and return them within the support, with a flag.

        The flag says whether any value was far out of range; it is always False for the
        built-in families. Raise a ValueError for values that the family cannot model.
        """
        low, high = self.support
        if self.continuous and low == -math.inf and high == math.inf:
            return x, False  # Every value is valid, so skip the pass over x.
        invalid_mask = (x < low) | (x > high)
        if not self.continuous:
            invalid_mask |= x != namespace(x).floor(x)
        if invalid_mask.any():
            kind = "values" if self.continuous else "integers"
            raise ValueError(
                f"The {self.name} family takes {kind} from {low:g} to {high:g}, but X "
                f"contains {float(x[invalid_mask][0]):g}. "
                "The ordinal family takes any numbers."
            )
        return x, False


def link_with_margin(family: Family, mean: Array, margin: float) -> Array:
    """Return ``family.link(mean)``, with `mean` clipped `margin` inside the support."""
    low, high = family.support
    high = max(high, low + 1)
    if math.isfinite(high):
        high -= max(margin, 1e-6 * high)
    return family.link(mean.clip(low + margin, high))


def check_max_count(family: Family, summary: Summary) -> int:
    """Return the maximum of the data, at least 1. Raise if it exceeds `MAX_COUNT`."""
    max_count = summary.maximum.max()
    if max_count > MAX_COUNT:
        raise ValueError(
            f"The {family.name} family takes integers up to {MAX_COUNT}, but column "
            f"{summary.maximum.argmax()} of X contains {max_count:g}. Recode it, or use "
            "visible='ordinal'."
        )
    return max(math.ceil(max_count), 1)
