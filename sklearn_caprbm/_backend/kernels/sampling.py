"""Counter-based random sampling: each variate is a hash of a key and an entry's index.

Samples therefore depend neither on the thread count nor on the SIMD width.
"""

import math

from ..arrays import Array
from .launch import jit_inline
from .vector_math import exp, log, sin
from .vectors import broadcast_like, cast_to_float, get_lane_indices, get_nonzero_mask, sqrt

# Family codes. Bernoulli is BINOMIAL with one trial.
BINOMIAL = 0
GAUSSIAN = 1
POISSON = 2

MAX_TRIALS = 64  # With more binomial trials, NumPy's sampler is faster.
MAX_RATE = 36  # At higher Poisson rates, only NumPy's sampler is exact.
_KEY_INCREMENT = 0x2545F4914F6CDD1D


@jit_inline
def get_flat_indices(row: int, column: int, width: int) -> Array:
    """Return the flat indices of the `LANES` matrix entries from (`row`, `column`) on."""
    return get_lane_indices() + (row * width + column)


@jit_inline
def _hash_indices(key: int, indices: Array) -> Array:
    # The shifts and factors are those of Chris Wellons's public-domain hash triple32.
    x = indices ^ key
    x = (x ^ (x >> 17)) * 0xED5AD4BB + (key >> 31)
    x = (x ^ (x >> 11)) * 0xAC4C1B51
    x = (x ^ (x >> 15)) * 0x31848BAB
    return x ^ (x >> 14)


@jit_inline
def sample_uniform(key: int, indices: Array, reference: Array) -> Array:
    """Sample from [0, 1) with a resolution of 2**-24, in the dtype of `reference`."""
    return cast_to_float(_hash_indices(key, indices) >> 8, reference) * 2.0**-24


@jit_inline
def sample_family(
    family_code: int, n_trials: int, mean: Array, key: int, indices: Array
) -> Array:
    """Sample from the family `family_code`, with the given `mean` in each lane."""
    if family_code == BINOMIAL:
        count = sample_uniform(key, indices, mean) * n_trials < mean
        for trial in range(1, n_trials):
            count += (
                sample_uniform(key + trial * _KEY_INCREMENT, indices, mean) * n_trials
                < mean
            )
        return count
    if family_code == GAUSSIAN:  # Box-Muller, up to 6.6 standard deviations.
        radial_uniform = (
            cast_to_float(_hash_indices(key + _KEY_INCREMENT, indices) >> 1, mean)
            * 2.0**-31
            + 2.0**-32
        )
        angle = (sample_uniform(key, indices, mean) - 0.5) * math.pi
        return mean + sqrt(-2 * log(radial_uniform)) * sin(angle)
    # Poisson, by inversion: subtract each count's probability from a uniform variate,
    # until that is negative or the tail probability is below its resolution.
    remainder = sample_uniform(key, indices, mean)
    probability = exp(0 - mean)
    count = broadcast_like(mean, 0)
    for k in range(1, 3 * MAX_RATE):
        remainder -= probability
        is_active = (remainder > 0) * (probability + (k < mean) > 2.0**-24)
        if not get_nonzero_mask(is_active):
            break
        count += is_active
        probability *= is_active * mean * (1 / k)
        remainder *= is_active
    return count
