"""Elementary functions of SIMD vectors, accurate to a few units in the last place."""

import math
from collections.abc import Callable
from typing import Any

from numba.extending import overload

from ..arrays import Array
from .launch import jit_inline
from .vectors import broadcast_like, exp2, floor_log2, maximum, minimum, rint

_SQRT_2 = math.sqrt(2)
_LOG_2 = math.log(2)
# Cody-Waite split of log(2). The high part has 9 significant bits.
_LOG_2_HIGH = 0.693359375
_LOG_2_LOW = -2.1219444005469058e-4


def _make_constant_getter(float32_value: Any, float64_value: Any) -> Callable[[Array], Any]:
    """Return a compiled function that selects a constant by its argument's dtype."""

    def get_constant(x):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        value = float32_value if x.dtype.bitwidth == 32 else float64_value
        return lambda x: value

    overload(get_constant, jit_options={"forceinline": True})(get_constant)
    return get_constant


def _make_series_getter(
    coefficient: Callable[[int], float], *lengths: int
) -> Callable[[Array], Any]:
    """Return a getter of series coefficients, with `lengths` for float32 and float64."""
    return _make_constant_getter(
        *(tuple(map(coefficient, reversed(range(n)))) for n in lengths)
    )


_get_exp_coefficients = _make_series_getter(lambda k: 1 / math.factorial(k), 7, 13)
_get_atanh_coefficients = _make_series_getter(lambda k: 2 / (2 * k + 1), 5, 11)
_get_sin_coefficients = _make_series_getter(
    lambda k: (-1) ** k / math.factorial(2 * k + 1), 6, 11
)
# The lower bound keeps products of probabilities from becoming subnormal (slow).
_get_min_exp_argument = _make_constant_getter(-40.0, -300.0)
_get_max_exp_argument = _make_constant_getter(89.0, 710.0)


@jit_inline
def _evaluate_polynomial(x: Array, coefficients: tuple[float, ...]) -> Array:
    value = broadcast_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return value


@jit_inline
def exp(x: Array) -> Array:
    """Return ``exp(x)``, with `x` clipped from below as in `logistic.sigmoid`."""
    x = minimum(maximum(x, _get_min_exp_argument(x)), _get_max_exp_argument(x))
    n = rint(x * (1 / _LOG_2))
    remainder = x - n * _LOG_2_HIGH - n * _LOG_2_LOW
    return _evaluate_polynomial(remainder, _get_exp_coefficients(x)) * exp2(n)


@jit_inline
def log(x: Array) -> Array:
    """Return the logarithm of positive, finite numbers."""
    n = floor_log2(x * _SQRT_2)
    mantissa = x * exp2(0 - n)
    ratio = (mantissa - 1) / (mantissa + 1)
    return (
        ratio * _evaluate_polynomial(ratio * ratio, _get_atanh_coefficients(x)) + n * _LOG_2
    )


@jit_inline
def sin(x: Array) -> Array:
    """Return ``sin(x)`` for `x` in [-pi / 2, pi / 2]."""
    return x * _evaluate_polynomial(x * x, _get_sin_coefficients(x))


@jit_inline
def compute_logistic_terms(logit: Array) -> tuple[Array, Array, Array]:
    """Return the sigmoid, and the softplus split as ``linear + log(factor)``.

    The result is (sigmoid, linear, factor). The factor is in [1, 2], so many factors can
    be multiplied before one logarithm is taken.
    """
    exp_negative_abs = exp(minimum(logit, 0 - logit))
    return (
        maximum(exp_negative_abs, logit > 0) / (exp_negative_abs + 1),
        maximum(logit, 0),
        exp_negative_abs + 1,
    )
