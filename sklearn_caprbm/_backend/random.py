"""Independent random number streams, on any device."""

from enum import IntEnum
from typing import Any

import array_api_compat
import numpy as np
from scipy import special

from .arrays import Array, asarray_like, cast, namespace, to_host, to_host_float64

# Above this count, the normal approximation of a quantile is not refined.
_MAX_REFINED_COUNT = 10**6


class RandomStream(IntEnum):
    """The purpose of random numbers. A seed and a member identify an independent stream."""

    SHUFFLING = 0
    TRAINING = 1
    IMPUTATION = 2
    INITIALIZATION = 3
    SAMPLING = 4
    ANNEALING = 5
    CALIBRATION = 6
    FINE_TUNING = 7
    REPLAY = 8


class Random:
    """A random number generator on the same device as the model's arrays.

    Each sampling method returns a new array with the shape, dtype and device of its last
    argument.
    """

    supports_kernels = True

    def __init__(self, generator: Any) -> None:
        self.generator = generator

    def key(self) -> int:
        """Return a 63-bit key that seeds one call of a compiled kernel."""
        return self.generator.bit_generator.random_raw() >> 1

    def uniform(self, template: Array) -> Array:
        """Sample from the uniform distribution on [0, 1)."""
        return self.generator.random(template.shape, dtype=template.dtype)

    def normal(self, template: Array) -> Array:
        """Sample from the standard normal distribution."""
        return self.generator.standard_normal(template.shape, dtype=template.dtype)

    def bernoulli(self, probability: Array) -> Array:
        """Sample zeros and ones, where 1 has the given `probability`."""
        return cast(self.uniform(probability) < probability, probability.dtype)

    def poisson(self, rate: Array) -> Array:
        """Sample Poisson counts with mean `rate`."""
        return cast(self.generator.poisson(rate, rate.shape), rate.dtype)

    def binomial(self, n_trials: int, probability: Array) -> Array:
        """Sample the number of successes in `n_trials` trials."""
        samples = self.generator.binomial(n_trials, probability, probability.shape)
        return cast(samples, probability.dtype)


class _NumpyRandom(Random):
    def bernoulli(self, probability: Array) -> Array:
        if probability.dtype != np.float32 or probability.size < 4096:
            return super().bernoulli(probability)
        # Comparing raw 32-bit words takes half the time of generating floats.
        words = self.generator.bit_generator.random_raw((probability.size + 1) // 2)
        words = words.view(np.int32)[: probability.size].reshape(probability.shape)
        words &= 2**24 - 1
        uniforms = words.astype(np.float32)
        uniforms *= 2.0**-24
        return (uniforms < probability).astype(np.float32)


class TorchRandom(Random):
    def uniform(self, template: Array) -> Array:
        return template.new_empty(template.shape).uniform_(generator=self.generator)

    def normal(self, template: Array) -> Array:
        return template.new_empty(template.shape).normal_(generator=self.generator)

    def poisson(self, rate: Array) -> Array:
        return namespace(rate).poisson(rate, generator=self.generator)

    def binomial(self, n_trials: int, probability: Array) -> Array:
        xp = namespace(probability)
        trials = xp.full_like(probability, n_trials)
        return xp.binomial(trials, probability, generator=self.generator)


class CommonRandom(Random):
    """Common random numbers: every group of `n_chains` rows gets the same variates.

    An estimate from the chains of one input row is then independent of the other rows.
    """

    # Kernels run only on large inputs, so a row's samples would depend on the input size.
    supports_kernels = False

    def __init__(self, seed: tuple[int, ...], n_chains: int) -> None:
        super().__init__(np.random.default_rng(seed))
        self.n_chains = n_chains

    def _sample_tiled(self, sampler: Any, reference: Array) -> Array:
        samples = asarray_like(
            sampler((self.n_chains, *reference.shape[1:]), np.float32), reference
        )
        tiled_shape = (len(reference) // self.n_chains, *samples.shape)
        tiled = namespace(samples).broadcast_to(samples, tiled_shape)
        return tiled.reshape(reference.shape) + 0  # A writable copy.

    def uniform(self, template: Array) -> Array:
        return self._sample_tiled(self.generator.random, template)

    def normal(self, template: Array) -> Array:
        return self._sample_tiled(self.generator.standard_normal, template)

    def bernoulli(self, probability: Array) -> Array:
        uniforms = self.uniform(probability[: self.n_chains])
        is_success = uniforms < probability.reshape(-1, *uniforms.shape)
        return cast(is_success.reshape(probability.shape), probability.dtype)

    def _sample_by_inverse_cdf(self, mean: Array, variance: np.ndarray, cdf: Any) -> Array:
        """Sample counts by inverting `cdf`, starting from a normal approximation."""
        uniforms = to_host_float64(self.uniform(mean)).clip(1e-9)
        counts = (
            (to_host(mean) + np.sqrt(variance) * special.ndtri(uniforms)).round().clip(0)
        )
        # SciPy's inverse CDFs are many times slower. NaN terminates both searches.
        active_mask = counts < _MAX_REFINED_COUNT
        while active_mask.any():
            active_mask[active_mask] = (
                cdf(counts[active_mask], active_mask) < uniforms[active_mask]
            )
            counts += active_mask
        active_mask = (counts > 0) & (counts < _MAX_REFINED_COUNT)
        while active_mask.any():
            active_mask[active_mask] = (
                cdf(counts[active_mask] - 1, active_mask) >= uniforms[active_mask]
            )
            counts -= active_mask
            active_mask &= counts > 0
        return asarray_like(counts, mean)

    def poisson(self, rate: Array) -> Array:
        host_rate = to_host_float64(rate)
        return self._sample_by_inverse_cdf(
            rate, host_rate, lambda k, mask: special.pdtr(k, host_rate[mask])
        )

    def binomial(self, n_trials: int, probability: Array) -> Array:
        p = to_host_float64(probability)

        def cdf(counts: np.ndarray, mask: np.ndarray) -> np.ndarray:
            return special.bdtr(counts.clip(None, n_trials), n_trials, p[mask])

        return self._sample_by_inverse_cdf(
            n_trials * probability, n_trials * p * (1 - p), cdf
        )


def resample_systematic(weights: np.ndarray, n_samples: int, offset: float) -> np.ndarray:
    """Return `n_samples` indices into `weights`, by systematic resampling.

    `offset`, in [0, 1), is the first threshold as a fraction of the threshold spacing.
    """
    cumulative_weights = np.cumsum(weights)
    thresholds = (np.arange(n_samples) + offset) * (cumulative_weights[-1] / n_samples)
    return cumulative_weights[:-1].searchsorted(thresholds, side="right")


def make_random(seed: tuple[int, ...], reference: Array) -> Random:
    """Return a generator seeded with `seed`, on the device of `reference`."""
    xp = namespace(reference)
    if xp is np:
        return _NumpyRandom(np.random.Generator(np.random.SFC64(seed)))
    device_seed = int(np.random.SeedSequence(seed).generate_state(1)[0])
    if array_api_compat.is_torch_array(reference):
        return TorchRandom(xp.Generator(reference.device).manual_seed(device_seed))
    return Random(xp.random.default_rng(device_seed))
