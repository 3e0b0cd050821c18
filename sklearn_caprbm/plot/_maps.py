"""The gate activation maps of a convolutional model."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._base import Display


class GateMapDisplay(Display):
    """The probability of some gates at each position of one row.

    For an image, each gate has a map. For a sequence, one heat map has a row for each gate.

    Parameters
    ----------
    maps : ndarray of shape (n_gates, length) or (n_gates, height, width)
        The probabilities.
    gates : sequence of int
        The index of each map's gate.
    """

    def __init__(self, maps: np.ndarray, gates: Sequence[int]) -> None:
        self.maps, self.gates = maps, gates

    @classmethod
    def from_estimator(
        cls, estimator: Any, x: Any, *, gates: Sequence[int] | None = None, ax: Any = None
    ) -> Self:
        """Plot the maps of a ``ConvolutionalRBM`` for the row `x`.

        By default, `gates` are the 24 with the highest maximum probability.
        """
        check_is_fitted(estimator)
        X = x if np.ndim(x) == 2 else np.asarray(x)[None]
        if np.shape(X)[0] != 1:
            raise ValueError(f"x must be one flat row, got the shape {np.shape(X)}.")
        unpooled = copy(estimator).set_params(grid=None, output="gates")
        maps = np.moveaxis(
            np.asarray(unpooled.transform(X)).reshape(unpooled.output_shape_), -1, 0
        )
        if gates is None:
            gates = np.argsort(-maps.reshape(len(maps), -1).max(axis=1))[:24].tolist()
        return cls(maps[list(gates)], gates).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        style: dict[str, Any] = {"cmap": "viridis", "vmin": 0, "vmax": self.maps.max()}
        labels = [str(gate) for gate in self.gates]
        if self.maps.ndim == 3:
            self._plot_tiles(ax, self.maps, None, labels, **style)
        else:
            ax = self._prepare_axes(ax, (9, 1 + len(labels) / 6))
            self.im_ = ax.imshow(self.maps, aspect="auto", interpolation="nearest", **style)
            ax.set_yticks(range(len(labels)), labels, size=7)
            ax.locator_params(axis="x", integer=True)
            ax.set(xlabel="position", ylabel="gate")
        self.colorbar_ = self.figure_.colorbar(
            self.im_, ax=self.ax_, label="p(gate)", shrink=0.8
        )
        return self
