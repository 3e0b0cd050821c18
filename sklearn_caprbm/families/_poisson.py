"""Counts without an upper bound."""

import math
from dataclasses import dataclass
from typing import Self

from .._backend.arrays import Array, log_factorial, namespace
from .._backend.random import Random
from ._base import Family, check_max_count
from ._summary import Summary


@dataclass(frozen=True)
class Poisson(Family):
    """Counts whose rate is the exponential of the natural parameter."""

    name = "poisson"
    support = (0, math.inf)
    growth = math.inf
    _ignores_zeros = True

    def log_partition(self, field: Array) -> Array:
        return namespace(field).exp(field)

    def mean(self, field: Array) -> Array:
        return namespace(field).exp(field)

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean)

    def sample(self, mean: Array, rng: Random) -> Array:
        # Generators reject very large and NaN rates. Such a mean is returned unchanged,
        # so that the caller can detect the divergence.
        xp = namespace(mean)
        is_valid = mean < 1e9
        return xp.where(is_valid, rng.poisson(xp.where(is_valid, mean, 0.0)), mean)

    def log_base(self, x: Array) -> Array:
        return -log_factorial(x)

    def for_data(self, summary: Summary, template: Array) -> Self:
        check_max_count(self, summary)
        return self
