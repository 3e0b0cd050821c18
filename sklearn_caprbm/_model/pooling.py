"""Pooling of feature maps to a small grid of overlapping regions."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from .._backend.arrays import Array, asarray_like, namespace
from .._backend.operations import Operations
from .patches import Pair

_OUTPUT_GAIN = 3.0


@cache
def _make_triangular_weights(n_positions: int, n_regions: int) -> np.ndarray:
    """Return a row of weights for each region, with a half-width of 1.3 regions."""
    centers = (np.arange(n_positions) + 0.5) * n_regions / n_positions
    weights = (1 - abs(centers - np.arange(n_regions)[:, None] - 0.5) / 1.3).clip(0)
    return weights / weights.sum(axis=1, keepdims=True)


def _resample(
    maps: Array, vertical: np.ndarray, horizontal: np.ndarray, ops: Operations
) -> Array:
    """Apply a matrix along each spatial axis of `maps`, which is (row, position, depth)."""
    n_rows, _, depth = maps.shape
    vertical, horizontal = asarray_like(vertical, maps), asarray_like(horizontal, maps)

    def apply_vertical(maps: Array) -> Array:
        rows = maps.reshape(n_rows, vertical.shape[1], -1)
        return namespace(maps).stack([ops.matmul(vertical, row) for row in rows])

    def apply_horizontal(maps: Array) -> Array:
        maps = maps.reshape(-1, horizontal.shape[1], depth).swapaxes(0, 1)
        maps = ops.matmul(horizontal, maps.reshape(len(maps), -1))
        return maps.reshape(len(horizontal), -1, depth).swapaxes(0, 1)

    # The horizontal pass needs a transposed copy, so it runs while the maps are small.
    if vertical.shape[0] < vertical.shape[1]:
        return apply_horizontal(apply_vertical(maps)).reshape(n_rows, -1, depth)
    return apply_vertical(apply_horizontal(maps)).reshape(n_rows, -1, depth)


@dataclass(frozen=True)
class Pooling:
    """L2 pooling from `input_shape` positions to `output_shape` regions.

    In each region, a feature's root mean square (RMS) is divided by a power of the sum over
    all features, which discounts thick strokes and high contrast. The output is
    ``tanh(3 * sqrt(ratio))``, in which rare and common features have similar scales.

    Attributes
    ----------
    n_gates, n_units : int
        The numbers at one position. Gates and units are normalized separately.
    """

    input_shape: Pair
    output_shape: Pair
    n_gates: int
    n_units: int

    @property
    def is_identity(self) -> bool:
        """Whether the maps are left as they are."""
        return self.output_shape == self.input_shape

    @property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        vertical, horizontal = map(
            _make_triangular_weights, self.input_shape, self.output_shape, strict=True
        )
        return vertical, horizontal

    @property
    def _exponent(self) -> float:
        """The power of the normalizing sum. At 1, a region would lose its activity."""
        return 0.75 * (1 - 1 / self.n_gates)

    def _sum_features(self, values: Array) -> Array:
        """Return the sum over the gates, or the units, of each entry's region."""
        if values.shape[2] != self.n_gates + self.n_units:
            return values.sum(2)[..., None]
        parts = values[..., : self.n_gates], values[..., self.n_gates :]
        return namespace(values).concat(
            [0 * a + a.sum(2)[..., None] for a in parts], axis=2
        )

    def _compute_rms(self, maps: Array, n_rows: int, ops: Operations) -> Array:
        squares = (maps * maps).reshape(n_rows, -1, maps.shape[1])
        return (_resample(squares, *self._matrices, ops) + 1e-12) ** 0.5

    def _normalize(self, rms: Array) -> Array:
        return _OUTPUT_GAIN * (rms / self._sum_features(rms) ** self._exponent) ** 0.5

    def apply(self, maps: Array, n_rows: int, ops: Operations) -> Array:
        """Return `n_rows` of pooled features, from `maps` with one row for each patch."""
        if not self.is_identity:
            maps = namespace(maps).tanh(
                self._normalize(self._compute_rms(maps, n_rows, ops))
            )
        return maps.reshape(n_rows, -1)

    def backpropagate(self, gradient: Array, maps: Array, ops: Operations) -> Array:
        """Convert a `gradient` with respect to the result of `apply` to one for `maps`."""
        if self.is_identity:
            return gradient.reshape(maps.shape)
        rms = self._compute_rms(maps, len(gradient), ops)
        normalized = self._normalize(rms)
        # First with respect to the log of each ratio, and then to the log of each RMS.
        gradient = gradient.reshape(rms.shape) * (1 - namespace(rms).tanh(normalized) ** 2)
        gradient *= normalized / 2
        gradient -= (
            self._exponent * self._sum_features(gradient) * rms / self._sum_features(rms)
        )
        vertical, horizontal = self._matrices
        gradient = _resample(gradient / rms**2, vertical.T, horizontal.T, ops)
        return gradient.reshape(maps.shape) * maps

    def invert(self, features: Array, ops: Operations) -> Array:
        """Return smooth maps, with a row for each patch, that pool to about `features`."""
        if self.is_identity:
            return features.reshape(len(features) * math.prod(self.input_shape), -1)
        ratios = (namespace(features).atanh(features.clip(0, 1 - 1e-6)) / _OUTPUT_GAIN) ** 2
        ratios = ratios.reshape(len(features), math.prod(self.output_shape), -1)
        rms = ratios * self._sum_features(ratios) ** (self._exponent / (1 - self._exponent))
        vertical, horizontal = (a.T / a.sum(axis=0)[:, None] for a in self._matrices)
        return _resample(rms.clip(0, 1), vertical, horizontal, ops).reshape(
            -1, rms.shape[2]
        )
