"""Counts with an upper bound."""

import math
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

from .._backend.arrays import Array, log_factorial, namespace
from .._backend.logistic import sigmoid, softplus
from .._backend.random import Random
from ._base import Family, check_max_count
from ._summary import Summary


@dataclass(frozen=True)
class Binomial(Family):
    """Counts of successes in a fixed number of trials.

    Parameters
    ----------
    n_trials : int, default=None
        The maximum count. If None, visible units use the maximum of the training data,
        and hidden units use 4.
    """

    n_trials: int | None = None
    name = "binomial"

    def __post_init__(self) -> None:
        n_trials = self.n_trials
        if n_trials is not None and not (isinstance(n_trials, Integral) and n_trials >= 1):
            raise ValueError(
                f"n_trials must be a positive integer or None, got {n_trials!r}."
            )

    @property
    def _n_trials(self) -> int:
        return int(self.n_trials or 4)

    @property
    def support(self) -> tuple[float, float]:
        return 0, self._n_trials

    def log_partition(self, field: Array) -> Array:
        return self._n_trials * softplus(field)

    def mean(self, field: Array) -> Array:
        return self._n_trials * sigmoid(field)

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean / (self._n_trials - mean))

    def sample(self, mean: Array, rng: Random) -> Array:
        probability = mean / self._n_trials
        if self._n_trials <= 16:  # Summing a few Bernoulli samples is faster.
            return sum(rng.bernoulli(probability) for _ in range(self._n_trials))
        return rng.binomial(self._n_trials, namespace(mean).nan_to_num(probability))

    def log_base(self, x: Array) -> Array:
        return (
            math.lgamma(self._n_trials + 1)
            - log_factorial(x)
            - log_factorial(self._n_trials - x)
        )

    def for_data(self, summary: Summary, template: Array) -> Self:
        return replace(self, n_trials=self.n_trials or check_max_count(self, summary))
