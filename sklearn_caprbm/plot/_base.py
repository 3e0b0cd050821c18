"""Axes, subplot and image grid helpers for the displays."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy import matplotlib.pyplot as plt

type Shape = tuple[int, ...]  # (height, width), or (height, width, 3) for RGB.


def transform_with_output(estimator: Any, X: Any, output: str) -> np.ndarray:
    """Return ``estimator.transform(X)`` with the `output` parameter overridden."""
    check_is_fitted(estimator)
    return np.asarray(copy(estimator).set_params(output=output).transform(X))


def reshape_to_images(rows: Any, image_shape: Shape | None) -> np.ndarray:
    """Reshape the last axis of `rows` to `image_shape`, or to a square if None."""
    rows = np.asarray(rows, dtype=float)
    n_features = rows.shape[-1]
    shape = image_shape or (math.isqrt(n_features), math.isqrt(n_features))
    if math.prod(shape) != n_features:
        raise ValueError(
            f"Cannot reshape {n_features} features to images of shape {shape}. "
            "Set image_shape."
        )
    return rows.reshape(*rows.shape[:-1], *(shape[:2] if shape[2:] == (1,) else shape))


def tile_images(tiles: np.ndarray, n_columns: int, spacing: int) -> np.ndarray:
    """Arrange `tiles` in a row-major grid, separated by `spacing` pixels of NaN."""
    channel_shape = tiles.shape[3:]
    pad_widths = (
        (0, -len(tiles) % n_columns),
        (0, spacing),
        (0, spacing),
        *[(0, 0)] * len(channel_shape),
    )
    tiles = np.pad(tiles, pad_widths, constant_values=np.nan)
    height, width = tiles.shape[1:3]
    rows = tiles.reshape(-1, n_columns, height, width, *channel_shape).swapaxes(1, 2)
    return rows.reshape(-1, n_columns * width, *channel_shape)[:-spacing, :-spacing]


class Display:
    """Base class of the displays."""

    ax_: Any
    figure_: Any

    def _prepare_axes(self, ax: Any, figsize: tuple[float, float]) -> Any:
        if ax is None:
            _, ax = plt.subplots(figsize=figsize, layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        return ax

    def _make_panels(
        self, ax: Any, n_panels: int, n_columns: int, panel_size: tuple[float, float]
    ) -> Any:
        """Divide `ax` into `n_panels` subplots, of `panel_size` inches in a new figure."""
        n_columns = min(n_columns, n_panels)
        n_rows = math.ceil(n_panels / n_columns)
        ax = self._prepare_axes(ax, (panel_size[0] * n_columns, panel_size[1] * n_rows))
        ax.set_axis_off()
        grid = ax.get_subplotspec().subgridspec(n_rows, n_columns)
        self.axes_ = [ax.figure.add_subplot(grid[i]) for i in range(n_panels)]
        return self.axes_

    def _plot_tiles(
        self,
        ax: Any,
        tiles: np.ndarray,
        n_columns: int | None,
        labels: Sequence[str] | None = None,
        **style: Any,
    ) -> None:
        """Plot `tiles` in a grid, by default with an aspect ratio of about 1.5."""
        n_tiles, height, width = tiles.shape[:3]
        n_columns = n_columns or math.ceil(math.sqrt(1.5 * n_tiles * height / width))
        n_columns = min(n_columns, n_tiles)
        spacing = max(height // (10 if labels is None else 3), 1)
        image = tile_images(tiles, n_columns, spacing)
        if image.ndim == 3:  # Matplotlib ignores vmin and vmax for RGB images.
            low = style.get("vmin", np.nanmin(image))
            high = style.get("vmax", np.nanmax(image))
            image = np.nan_to_num((image - low) / (high - low or 1), nan=1).clip(0, 1)
        figure_width = min(max(0.55 * image.shape[1] / height, 5), 16)
        ax = self._prepare_axes(
            ax, (figure_width, figure_width * len(image) / image.shape[1] + 0.4)
        )
        self.im_ = ax.imshow(image, interpolation="nearest", **style)
        ax.set_axis_off()
        for i, label in enumerate(labels or ()):
            row, column = divmod(i, n_columns)
            corner = column * (width + spacing) - 0.5, row * (height + spacing) - 0.7
            ax.text(*corner, label, size=7, va="bottom")
