"""Whitening of images and signals in the basis of the discrete cosine transform (DCT).

Adjacent values are so alike that, without this map, the gates would model only brightness.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from .._backend.arrays import Array, asarray_like, to_host
from .linear_map import LinearMap

_MAX_CG_ITERATIONS = 100
_CG_TOLERANCE = 1e-3
_MIN_RELATIVE_POWER = 1e-3  # of a DCT coefficient; a new row may be noisier than that
_MAX_DC_FRACTION = 0.75  # of a channel's variance; photographs and random walks have less
_MIN_AVERAGED_COEFFICIENTS = 200  # in the estimate of each one's power


@dataclass(frozen=True, eq=False)
class SpectralWhitening(LinearMap):
    """A symmetric map that scales each DCT coefficient along each principal channel axis.

    Attributes
    ----------
    axes : ndarray of shape (n_channels, n_channels)
        The principal axes of the channels, as columns.
    gains : ndarray of shape (height, width, n_channels)
        The factor on each coefficient.
    """

    kind = "spectral_whitening"

    axes: np.ndarray
    gains: np.ndarray

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        """The height and the width."""
        return self.gains.shape[:2]

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.gains).sum())

    def apply_dct(self, x: np.ndarray) -> np.ndarray:
        """Return the coefficients of flat rows. Each row has the shape of `gains`."""
        rotated = x.reshape(-1, *self.gains.shape) @ self.axes.astype(x.dtype)
        return fft.dctn(rotated, axes=(1, 2), norm="ortho")

    def invert_dct(self, coefficients: np.ndarray) -> np.ndarray:
        """Invert `apply_dct`."""
        rotated = fft.idctn(coefficients, axes=(1, 2), norm="ortho")
        return (rotated @ self.axes.T.astype(rotated.dtype)).reshape(len(rotated), -1)

    def _filter(self, x: np.ndarray, exponent: int) -> np.ndarray:
        gains = (self.gains**exponent).astype(x.dtype)
        return self.invert_dct(self.apply_dct(x) * gains).reshape(x.shape)

    def apply(self, values: Array) -> Array:
        return asarray_like(self._filter(to_host(values), 1), values)

    def invert(self, x: Array) -> Array:
        return asarray_like(self._filter(to_host(x), -1), x)

    def clamp(self, x: Array, observed_x: Array, missing_mask: Array) -> Array:
        """Solve for each row's missing values, by preconditioned conjugate gradients."""

        def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return (first * second).sum(axis=1, keepdims=True)

        is_free = to_host(missing_mask)
        residual = is_free * self._filter(to_host(x - observed_x), 1)
        solution, direction = np.zeros_like(residual), np.zeros_like(residual)
        rho, tolerance = (
            np.ones_like(residual[:, :1]),
            _CG_TOLERANCE**2 * dot(residual, residual),
        )
        for _ in range(_MAX_CG_ITERATIONS):
            if not (is_active := dot(residual, residual) > tolerance).any():
                break
            preconditioned = is_free * self._filter(residual, -2)
            rho, previous_rho = dot(residual, preconditioned) + 1e-30, rho
            direction = is_active * (preconditioned + rho / previous_rho * direction)
            product = is_free * self._filter(direction, 2)
            step = is_active * rho / (dot(direction, product) + 1e-30)
            solution, residual = solution + step * direction, residual - step * product
        return observed_x + asarray_like(self._filter(solution, 1), observed_x)


def _split_channel_means(x: np.ndarray, n_channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's channel means, and the residuals, which are 0 where x is NaN."""
    values = np.ma.masked_invalid(x.reshape(len(x), -1, n_channels))
    means = values.mean(axis=1, keepdims=True).filled(0)
    return means, (values - means).filled(0)


def _smooth_power(power: np.ndarray, n_rows: int) -> np.ndarray:
    """Average the `power` of few rows over nearby frequencies, within an octave."""
    n_axes = max((power.shape[0] > 1) + (power.shape[1] > 1), 1)
    max_size = int((_MIN_AVERAGED_COEFFICIENTS / n_rows) ** (1 / n_axes)) | 1
    if max_size == 1:
        return power
    # The DC coefficient can be far stronger than its neighbors, so it is left out.
    flat = power.reshape(-1, power.shape[2]).copy()
    flat[0] = flat[min(1, len(flat) - 1)]
    without_dc, frequencies = flat.reshape(power.shape), np.indices(power.shape)[:2].max(0)
    smoothed = ndimage.uniform_filter(without_dc, 3, axes=(0, 1))
    for size in 2 ** np.arange(3, max_size.bit_length() + 1) - 1:
        wider = ndimage.uniform_filter(without_dc, min(size, max_size), axes=(0, 1))
        smoothed = np.where(frequencies >= size, wider, smoothed)
    smoothed[0, 0] = np.maximum(power[0, 0], smoothed[0, 0])
    return smoothed.clip(0)


def _compute_dc_limit(power: np.ndarray) -> np.ndarray:
    """Return factors on `power` that limit each channel's DC to `_MAX_DC_FRACTION`.

    Otherwise, if the rows' means lie far apart, all else would pass for noise.
    """
    dc, ac = power[0, 0], power.reshape(-1, power.shape[2])[1:].sum(axis=0)
    total, factors = dc + ac, np.ones_like(power)
    exceeds = (dc > _MAX_DC_FRACTION * total) & (ac > 1e-9 * total)
    exceeds &= total > _MIN_RELATIVE_POWER * total.mean()
    factors[..., exceeds] = (1 - _MAX_DC_FRACTION) * total[exceeds] / ac[exceeds]
    factors[0, 0, exceeds] = _MAX_DC_FRACTION * total[exceeds] / dc[exceeds]
    return factors


def _fit_complete_rows(
    x: np.ndarray, shape: tuple[int, ...], patch_size: int | None, noise: float
) -> SpectralWhitening:
    means, residuals = _split_channel_means(x, shape[2])
    flat = residuals.reshape(-1, shape[2])
    # The second term gives an axis of its own to a channel that is constant in each row.
    covariance = flat.T @ flat + 1e-6 * residuals.shape[1] * means[:, 0].T @ means[:, 0]
    rotation = SpectralWhitening(np.linalg.eigh(covariance)[1], np.ones(shape))
    power = (rotation.apply_dct(residuals + means) ** 2).mean(axis=0)
    if not power.any():
        return rotation
    dc_limit = _compute_dc_limit(power)
    power = dc_limit * _smooth_power(power, len(x))
    squared_gains = inverse_power = 1 / power.clip(_MIN_RELATIVE_POWER * power.mean())
    if patch_size is not None:
        # No patch sees more power than this. With a lower gain, gates would lose the DC.
        max_power = patch_size * power.mean()
        visible_power = power.clip(None, max_power)
        squared_gains = 1 / (visible_power + 0.1 * visible_power.mean())
        squared_gains /= (squared_gains * power).mean()
        # Gates can only add to the model's noise, so no coefficient may be weaker than it.
        squared_gains = np.maximum(squared_gains, noise**2 * inverse_power)
        # A DC that was constant in training may vary later, and must not dominate then.
        squared_gains[0, 0, power[0, 0] < _MIN_RELATIVE_POWER * power.mean()] = (
            1 / max_power
        )
    return SpectralWhitening(rotation.axes, np.sqrt(dc_limit * squared_gains))


def fit_spectral_whitening(
    x: np.ndarray, shape: tuple[int, ...], patch_size: int | None, noise: float
) -> SpectralWhitening:
    """Fit the map to a sample x of standardized rows of `shape`.

    The inputs get a variance of about 1. With a `patch_size`, the whitening is regularized
    for filters of so many positions and a model with that `noise`. With None, it is full.
    """
    whitening, missing_mask = _fit_complete_rows(x, shape, patch_size, noise), np.isnan(x)
    if missing_mask.any():
        # Missing values look like white noise at first, so impute them and fit again.
        means, residuals = _split_channel_means(x, shape[2])
        for _ in range(3):
            inputs = whitening.apply_to_observed(residuals.reshape(x.shape), missing_mask)
            imputed = whitening.invert(inputs).reshape(residuals.shape) + means
            whitening = _fit_complete_rows(imputed, shape, patch_size, noise)
    return whitening
