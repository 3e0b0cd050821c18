"""Real-valued variables."""

import math
from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array
from .._backend.random import Random
from ._base import Family
from ._summary import Summary


@dataclass(frozen=True)
class Gaussian(Family):
    """Real values with unit variance, whose mean is the natural parameter.

    Visible features are centered and scaled. Training learns each scale, so
    ``1 / scale_**2`` is the feature's precision given the hidden layer.

    Parameters
    ----------
    adapts : bool, default=True
        Whether to shrink any factors that dominate the features (partial PCA whitening).
        False gives the papers' model, on standardized features. ``ConvolutionalRBM``
        whitens its input in both cases.
    """

    adapts: bool = True

    name = "gaussian"
    support = (-math.inf, math.inf)
    continuous = True
    growth = 2
    _rescales = True

    def log_partition(self, field: Array) -> Array:
        return field * field / 2

    def mean(self, field: Array) -> Array:
        return field

    def link(self, mean: Array) -> Array:
        return mean

    def sample(self, mean: Array, rng: Random) -> Array:
        samples = rng.normal(mean)
        samples += mean
        return samples

    def log_base(self, x: Array) -> Array:
        return -(x * x + math.log(2 * math.pi)) / 2

    def unit_map(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        # Dividing a nearly constant feature by its standard deviation gives huge outliers.
        value_range = summary.maximum - summary.minimum
        scale = np.maximum(np.sqrt(summary.variance), value_range / 8)
        is_varying = value_range > 0
        default_scale = np.median(scale[is_varying]) if is_varying.any() else 1.0
        return summary.mean, np.where(is_varying, scale, default_scale)
