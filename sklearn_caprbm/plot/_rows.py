"""Displays of real and generated samples."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from narwhals.dependencies import is_into_dataframe

from .._backend.arrays import to_dense
from .._base.columns import find_column
from .._preprocessing.schema import Schema
from ._base import Display, Shape, reshape_to_images

_MAX_BARS = 12


class ImageGridDisplay(Display):
    """A grid of images, such as samples or reconstructions.

    Parameters
    ----------
    images : array-like of shape (n_images, n_features)
        One image per row.
    image_shape : tuple of int, default=None
        (height, width), or (height, width, 3) for RGB. None assumes square images.
    n_columns : int, default=None
        Images per row of the grid.
    """

    def __init__(
        self,
        images: Any,
        *,
        image_shape: Shape | None = None,
        n_columns: int | None = None,
    ) -> None:
        self.images, self.image_shape, self.n_columns = images, image_shape, n_columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any = None,
        *,
        n_samples: int = 100,
        image_shape: Shape | None = None,
        random_state: Any = None,
        ax: Any = None,
    ) -> Self:
        """Plot the rows of `X` above their reconstructions, or samples if `X` is None."""
        first_layer = getattr(estimator, "layers_", [estimator])[0]
        if "categorical" in first_layer.families_ and first_layer.visible_ == "mixed":
            raise ValueError(
                "The estimator was fitted on tabular data with categorical columns, "
                "not images. Use ColumnDistributionDisplay."
            )
        if image_shape is None and hasattr(first_layer, "kernel_shape_"):
            if len(first_layer.kernel_shape_) == 2:
                raise ValueError(
                    "The estimator was fitted on sequences, not images. "
                    "Use FilterDisplay or GateMapDisplay."
                )
            image_shape = first_layer._model_state.convolution.input_shape
        if X is None:
            means = estimator.sample(
                n_samples, return_means=True, random_state=random_state
            )
            n_columns = math.ceil(math.sqrt(n_samples))
            return cls(means, image_shape=image_shape, n_columns=n_columns).plot(ax)
        reconstructions = estimator.reconstruct(X)
        images = np.vstack([to_dense(X), reconstructions])
        return cls(images, image_shape=image_shape, n_columns=len(reconstructions)).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        images = reshape_to_images(self.images, self.image_shape)
        low, high = np.nanpercentile(images, [0.5, 99.5])
        self._plot_tiles(ax, images, self.n_columns, cmap="gray", vmin=low, vmax=high)
        return self


class ColumnDistributionDisplay(Display):
    """The distribution of each column in real and in generated samples.

    Parameters
    ----------
    real, drawn : {array-like, data frame} of shape (n_rows, n_features)
        Real and generated rows with the same columns. Missing values are ignored.
    columns : sequence of str or int, default=None
        The columns to plot. None selects the first 16.

    Attributes
    ----------
    axes_ : list of matplotlib Axes
        One for each column. A categorical column shows its 12 most frequent values.
    """

    def __init__(self, real: Any, drawn: Any, *, columns: Sequence[Any] | None = None):
        self.real, self.drawn, self.columns = real, drawn, columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        columns: Sequence[Any] | None = None,
        n_samples: int = 2000,
        random_state: Any = None,
        ax: Any = None,
    ) -> Self:
        """Compare the rows of `X` with `n_samples` generated samples."""
        generated = estimator.sample(n_samples, random_state=random_state)
        return cls(X, generated, columns=columns).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        real, generated = (
            X if is_into_dataframe(X) else np.asarray(to_dense(X), object)
            for X in (self.real, self.drawn)
        )
        n_columns = real.shape[1]
        if generated.shape[1] != n_columns:
            raise ValueError(
                f"real has {n_columns} columns, but drawn has {generated.shape[1]}."
            )
        schema, real = Schema.from_data(real).read(real, learn=True)
        schema, generated = schema.read(generated, learn=True)
        column_indices: Sequence[int] = range(min(n_columns, 16))
        if self.columns is not None:
            column_indices = [find_column(key, schema, n_columns) for key in self.columns]
        for panel, column_index in zip(
            self._make_panels(ax, len(column_indices), 4, (3.1, 2.4)),
            column_indices,
            strict=True,
        ):
            real_and_generated = [
                X[~np.isnan(X[:, column_index]), column_index] for X in (real, generated)
            ]
            is_label = schema.columns[column_index].kind == "label"
            if is_label or len(np.unique(np.concatenate(real_and_generated))) <= _MAX_BARS:
                _plot_value_frequencies(panel, real_and_generated, schema, column_index)
            else:
                _plot_histograms(panel, real_and_generated, schema, column_index)
            panel.set_title(str(schema.columns[column_index].name), size=10)
            panel.tick_params(labelsize=8)
        self.axes_[0].legend(["real", "generated"], fontsize=8)
        return self


def _plot_value_frequencies(
    ax: Any, real_and_generated: list[np.ndarray], schema: Schema, column_index: int
) -> None:
    values, counts = np.unique(np.concatenate(real_and_generated), return_counts=True)
    if schema.columns[column_index].kind == "label":
        values = values[np.argsort(-counts, kind="stable")[:_MAX_BARS]]
    positions = np.arange(len(values))
    for column_values, shift in zip(real_and_generated, (-0.2, 0.2), strict=True):
        ax.barh(
            positions + shift,
            (column_values[:, None] == values).sum(0) / max(len(column_values), 1),
            0.4,
        )
    names = [
        f"{v:g}" if isinstance(v, float) else str(v)
        for v in schema.columns[column_index].decode(values)
    ]
    ax.set_yticks(positions, [name[:20] for name in names], parse_math=False)
    ax.invert_yaxis()
    ax.set_xlabel("fraction of rows", size=8)


def _plot_histograms(
    ax: Any, real_and_generated: list[np.ndarray], schema: Schema, column_index: int
) -> None:
    all_values = np.concatenate(real_and_generated)
    low, high = np.percentile(all_values, [0.2, 99.8], method="nearest")
    # A bin width that is a multiple of the resolution avoids aliasing on quantized data.
    resolution = np.diff(np.unique(all_values)).min()
    bin_width = resolution * max(math.ceil((high - low) / 30 / resolution), 1)
    edges = low - resolution / 2 + bin_width * np.arange((high - low) // bin_width + 2)
    is_time = schema.columns[column_index].kind in ("date", "datetime")
    for values, is_real in zip(real_and_generated, (True, False), strict=True):
        fractions = np.histogram(values, edges)[0] / max(len(values), 1)
        style = {"fill": True, "alpha": 0.5} if is_real else {"linewidth": 1.5}
        ax.stairs(
            fractions,
            schema.columns[column_index].decode(edges) if is_time else edges,
            **style,
        )
    ax.tick_params("x", rotation=30 * is_time)
    if not is_time:
        ax.locator_params("x", nbins=4)
    ax.set_ylabel("fraction of rows", size=8)
