"""Sampling of whitened rows, conditional on their brightness and contrast.

Small filters do not control those, and each active filter makes its neighbors more likely,
so a free chain fades out or saturates. Samples are therefore conditioned on the *spectrum*
of a training row: for each channel axis, its DC coefficient and its norm in each band.
"""

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from .._backend.arrays import Array, asarray_like, to_host, to_host_float64
from .._model.convolution import ConvolutionalWeights
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import TableEncoder
from .._preprocessing.spectral_whitening import SpectralWhitening
from .gibbs import Evidence, GibbsSampler

_FIRST_BAND_SIZE = 7  # coefficients; each later band has twice as many as the one before


def has_spectrum(spatial_shape: tuple[int, ...]) -> bool:
    """Return whether rows are long enough that their spectra do not reveal them."""
    return math.prod(spatial_shape) > _FIRST_BAND_SIZE


def get_whitening(encoder: TableEncoder) -> SpectralWhitening | None:
    """Return the spectral whitening of `encoder`, or None if its rows have no spectra."""
    linear_map = getattr(encoder.blocks[0], "linear_map", None)
    if isinstance(linear_map, SpectralWhitening) and has_spectrum(linear_map.spatial_shape):
        return linear_map
    return None


@cache
def _get_bands(height: int, width: int) -> list[np.ndarray]:
    """Return the indices of each band's coefficients. The DC, at index 0, is in no band."""
    frequencies = np.hypot(np.arange(height)[:, None] / height, np.arange(width) / width)
    order = frequencies.ravel().argsort(kind="stable")[1:]
    n_bands = int(math.log2(len(order) / _FIRST_BAND_SIZE + 1))
    return np.split(order, _FIRST_BAND_SIZE * (2 ** np.arange(1, n_bands) - 1))


def _compute_coefficients(whitening: SpectralWhitening, x: Array) -> np.ndarray:
    """Return the DCT of x, with the axes (row, channel, coefficient)."""
    coefficients = whitening.apply_dct(to_host_float64(x))
    return coefficients.reshape(len(x), -1, coefficients.shape[3]).swapaxes(1, 2)


def compute_spectra(whitening: SpectralWhitening, x: Array) -> np.ndarray:
    """Return the spectra of inputs x, of shape (n_rows, n_channels, 1 + n_bands)."""
    coefficients, bands = (
        _compute_coefficients(whitening, x),
        _get_bands(*whitening.spatial_shape),
    )
    norms = [np.linalg.norm(coefficients[..., band], axis=2) for band in bands]
    return np.stack([coefficients[..., 0], *norms], axis=2)


def _sample_cosines(
    concentrations: np.ndarray, n_dimensions: int, rng: np.random.Generator
) -> np.ndarray:
    """Sample the cosine between a von Mises-Fisher direction and its mode (Wood, 1994)."""
    n, shape = n_dimensions - 1, concentrations.shape
    b = n / (2 * concentrations + np.hypot(2 * concentrations, n))
    mode, cosines = (1 - b) / (1 + b), np.full(shape, np.nan)
    for _ in range(100):  # over half of the proposals are accepted
        z = rng.beta(n / 2, n / 2, shape)
        proposals = (1 - (1 + b) * z) / (1 - (1 - b) * z)
        log_ratios = concentrations * (proposals - mode)
        log_ratios += n * np.log((1 - mode * proposals) / (1 - mode**2))
        accepts = np.isnan(cosines) & (log_ratios > -rng.exponential(size=shape))
        cosines[accepts] = proposals[accepts]
        if not np.isnan(cosines).any():
            break
    return cosines


def _normalize(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-300)


def _get_observed_fractions(evidence: Evidence) -> np.ndarray:
    return 1 - to_host(evidence.missing_mask).mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class SpectrumSampler:
    """Samples inputs given their logits, their `spectra` and any `evidence`."""

    whitening: SpectralWhitening
    spectra: np.ndarray
    rng: np.random.Generator
    evidence: Evidence = field(default_factory=Evidence)

    @classmethod
    def from_random_spectra(
        cls, encoder: TableEncoder, stored: np.ndarray, rows: slice, seed: tuple[int, ...]
    ) -> Self:
        """Assign the `stored` spectra evenly to all samples, and keep those of `rows`."""
        whitening = get_whitening(encoder)
        assert whitening is not None
        order = np.random.default_rng(seed).permutation(len(stored))
        spectra = stored[order[np.arange(rows.start, rows.stop) % len(order)]]
        return cls(whitening, spectra, np.random.default_rng((*seed, 1 + rows.start)))

    @classmethod
    def from_nearest_spectra(
        cls,
        encoder: TableEncoder,
        stored: np.ndarray,
        evidence: Evidence,
        seed: tuple[int, ...],
    ) -> Self:
        """Assign each row of ``evidence.x`` the nearest of the `stored` spectra.

        The fewer values a row has, the more random the choice is.
        """
        whitening, rng = get_whitening(encoder), np.random.default_rng(seed)
        assert whitening is not None
        is_complete = evidence.missing_mask is None
        observed = np.ones((1, 1)) if is_complete else _get_observed_fractions(evidence)
        # Missing values add nothing to the DCs and the squared norms.
        exponents = np.r_[1, np.full(stored.shape[2] - 1, 0.5)]
        spectra = compute_spectra(whitening, evidence.x)
        spectra /= (observed[..., None] + 1e-9) ** exponents
        candidates = stored.reshape(len(stored), -1)
        costs = observed * cdist(
            spectra.reshape(len(spectra), -1), candidates, "sqeuclidean"
        )
        variance = (candidates**2).sum(axis=1).mean() / evidence.x.shape[1]
        costs -= (1 - observed) * variance * rng.gumbel(size=costs.shape)
        return cls(whitening, stored[costs.argmin(axis=1)], rng, evidence)

    def run(self, gibbs: GibbsSampler, logits: Array, n_steps: int) -> Array:
        """Return the visible logits after `n_steps` Gibbs sweeps from `logits`."""
        for _ in range(n_steps):
            logits = gibbs.model.compute_visible_logits(
                gibbs.sample_hidden(self.sample(logits))
            )
        return logits

    def sample(self, logits: Array, *, return_means: bool = False) -> Array:
        """Sample inputs exactly, or return their means to within 1 / band size.

        Observed values determine the contrast of a small missing region by themselves. So
        the stored spectrum counts only by the fraction of the row that is missing.
        """
        coefficients = _compute_coefficients(self.whitening, logits)
        is_free = self.evidence.missing_mask is None
        observed = 0.0 if is_free else _get_observed_fractions(self.evidence)
        coefficients[..., 0] *= observed
        coefficients[..., 0] += (1 - observed) * self.spectra[..., 0]
        for i, band in enumerate(_get_bands(*self.whitening.spatial_shape), start=1):
            # On a sphere, a Gaussian with unit variance is a von Mises-Fisher distribution.
            means, size = coefficients[..., band] + 1e-100, len(band)
            norms = np.linalg.norm(means, axis=2)
            radii = (
                observed * np.sqrt(norms**2 + size) + (1 - observed) * self.spectra[..., i]
            )
            concentrations, directions = (radii * norms)[..., None], _normalize(means)
            if return_means:
                directions *= concentrations / (
                    size / 2 + np.hypot(size / 2, concentrations)
                )
            else:
                cosines = _sample_cosines(concentrations, size, self.rng)
                tangents = self.rng.standard_normal(directions.shape)
                tangents -= directions * np.vecdot(tangents, directions)[..., None]
                directions = cosines * directions + np.sqrt(1 - cosines**2) * _normalize(
                    tangents
                )
            coefficients[..., band] = radii[..., None] * directions
        coefficients = coefficients.swapaxes(1, 2).reshape(-1, *self.whitening.gains.shape)
        x = asarray_like(self.whitening.invert_dct(coefficients), logits)
        return self.evidence.clamp_inputs(x)


def restore_low_frequencies(
    model: GatedRBM, encoder: TableEncoder, reconstructed: Array, x: Array
) -> Array:
    """Copy to `reconstructed` the part of x with wavelengths over twice a filter's size."""
    if (whitening := get_whitening(encoder)) is None:
        return reconstructed
    assert isinstance(model.weights, ConvolutionalWeights)
    sizes = zip(whitening.spatial_shape, model.weights.patches.kernel_size, strict=True)
    # With filters shorter than 4, most of the row would be copied.
    n_vertical, n_horizontal = (math.ceil(n / max(kernel, 4)) for n, kernel in sizes)
    residual = whitening.apply_dct(to_host(x - reconstructed))
    residual[:, n_vertical:] = residual[:, :, n_horizontal:] = 0
    return reconstructed + asarray_like(whitening.invert_dct(residual), x)
