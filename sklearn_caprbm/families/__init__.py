"""Exponential families for visible and hidden units."""

from .._backend.arrays import namespace
from .._backend.random import Random
from ._base import Family
from ._bernoulli import Bernoulli
from ._binomial import Binomial
from ._categorical import Categorical, Ordinal
from ._gaussian import Gaussian
from ._poisson import Poisson
from ._summary import Summary

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "Family",
    "Gaussian",
    "Ordinal",
    "Poisson",
    "Random",
    "Summary",
    "namespace",
]
