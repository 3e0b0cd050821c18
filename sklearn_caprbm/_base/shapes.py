"""The parameters that give sizes along the axes of an image or a sequence."""

import math
from numbers import Integral
from typing import Any

from .._model.patches import Pair
from .._training.request import ConvolutionShape

_MAX_AUTO_GRID_SIZE = 6
_MIN_IMAGE_SIDE = 8  # From this size, a square shape is probably not (length, channels).


def _check_sizes(
    name: str, value: Any, lengths: tuple[int, ...], expected: str
) -> tuple[int, ...]:
    sizes = (value,) if isinstance(value, Integral) else tuple(value)
    if len(sizes) not in lengths or not all(
        isinstance(n, Integral) and int(n) >= 1 for n in sizes
    ):
        raise ValueError(f"{name} must be {expected} of positive integers, got {value!r}.")
    return tuple(map(int, sizes))


def _resolve_input_shape(value: Any, n_features: int) -> tuple[int, int, int]:
    if value is None:
        return n_features, 1, 1
    expected = "(length, channels) or (height, width, channels)"
    shape = _check_sizes("input_shape", value, (2, 3), expected)
    if math.prod(shape) != n_features:
        raise ValueError(
            f"input_shape={shape} has {math.prod(shape)} values, but X has {n_features} "
            f"features. It must be {expected}, and each row of X must be flat."
        )
    *leading, side, n_channels = shape
    is_square = not leading and side == n_channels
    if min(side, n_channels) >= _MIN_IMAGE_SIDE and (leading in ([1], [3]) or is_square):
        image_shape = side, n_channels, *(leading or [1])
        hint = f" If it is a sequence, give it a width of 1: {(side, 1, n_channels)}."
        raise ValueError(
            f"input_shape={shape} would mean {n_channels} channels, since they come last. "
            f"For an image, write {image_shape} and put its channels last in X."
            + ("" if leading == [3] else hint)
        )
    return (
        (shape[0], 1, n_channels) if len(shape) == 2 else (shape[0], shape[1], n_channels)
    )


def _resolve_pair(name: str, value: Any, max_sizes: Pair, limit_name: str) -> Pair:
    """Return a size for each axis. One number applies to every axis longer than 1."""
    sizes = _check_sizes(name, value, (1, 2), "a number or a pair")
    if len(sizes) == 1:
        sizes = tuple(sizes[0] if n > 1 or max(max_sizes) == 1 else 1 for n in max_sizes)
    if sizes[0] > max_sizes[0] or sizes[1] > max_sizes[1]:
        limit = max_sizes[0] if max_sizes[1] == 1 else max_sizes
        raise ValueError(f"{name}={value!r} is larger than {limit_name}, {limit}.")
    return sizes[0], sizes[1]


def resolve_convolution(
    input_shape: Any, kernel_size: Any, stride: Any, n_features: int
) -> ConvolutionShape:
    """Return the validated shapes for rows of `n_features`."""
    shape = _resolve_input_shape(input_shape, n_features)
    spatial_shape = shape[:2]
    if isinstance(kernel_size, str):
        max_size = 7 if min(spatial_shape) > 1 else 16
        kernel_size = [min(max(n // 4, 3), max_size, n) for n in spatial_shape]
    kernel = _resolve_pair("kernel_size", kernel_size, spatial_shape, "the input")
    return ConvolutionShape(
        shape, kernel, _resolve_pair("stride", stride, kernel, "the kernel")
    )


def resolve_grid(grid: Any, map_shape: Pair) -> Pair:
    """Return the number of pooling regions along each axis, for maps of `map_shape`."""
    if grid is None:
        return map_shape
    if grid == "auto":
        return min(map_shape[0], _MAX_AUTO_GRID_SIZE), min(
            map_shape[1], _MAX_AUTO_GRID_SIZE
        )
    return _resolve_pair("grid", grid, map_shape, "the feature maps")
