"""Displays of gate activations and of training curves."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._base import Display, transform_with_output


class ActivitySpectrumDisplay(Display):
    """Gate probabilities as a heat map, with the rows grouped by class.

    Parameters
    ----------
    activities : ndarray of shape (n_samples, n_gates)
        Gate probabilities.
    y : array-like of shape (n_samples,), default=None
        Class labels.
    """

    def __init__(self, activities: np.ndarray, y: Any = None) -> None:
        self.activities, self.y = activities, y

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None
    ) -> Self:
        """Plot the gate probabilities for the rows of `X`, grouped by `y`."""
        return cls(transform_with_output(estimator, X, "gates"), y).plot(ax)

    def plot(self, ax: Any = None, *, sort_gates: bool = True) -> Self:
        """Plot on `ax`. `sort_gates` orders gates by the class that activates them most.

        The order is stored in ``gate_order_``.
        """
        n_rows, n_gates = self.activities.shape
        y = np.zeros(n_rows) if self.y is None else np.asarray(self.y)
        if y.shape != (n_rows,):
            raise ValueError(
                f"y must have one label per row, shape ({n_rows},), got {y.shape}."
            )
        y = y.astype(str) if y.dtype == object else y  # Labels and NaN cannot be sorted.
        classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        means = np.array(
            [self.activities[codes == c].mean(axis=0) for c in range(len(classes))]
        )
        self.gate_order_ = np.arange(n_gates)
        if sort_gates:
            self.gate_order_ = np.lexsort((-means.max(axis=0), means.argmax(axis=0)))
        ax = self._prepare_axes(ax, (8 if n_gates <= 100 else 12, 5))
        image = self.activities[np.argsort(codes, kind="stable")][:, self.gate_order_]
        self.im_ = ax.imshow(
            image, aspect="auto", cmap="magma", vmin=0, vmax=1, interpolation="nearest"
        )
        boundaries = np.cumsum(counts) - 0.5
        for boundary in boundaries[:-1]:
            ax.axhline(boundary, color="c", linewidth=0.8)
        if self.y is not None:
            ax.set_yticks(boundaries - counts / 2, classes)
        if n_gates <= 50:
            ax.set_xticks(range(n_gates), self.gate_order_, size=7, rotation=90)
        elif sort_gates:
            ax.set_xticks([])
        ax.set_xlabel("gate, by preferred class" if sort_gates else "gate")
        ax.set_ylabel("row" if self.y is None else "rows, by class")
        ax.figure.colorbar(self.im_, ax=ax, label="p(gate on)")
        return self


class TrainingCurveDisplay(Display):
    """Reconstruction error by epoch.

    Parameters
    ----------
    history : dict
        An estimator's ``history_``.
    """

    def __init__(self, history: dict[str, list[float]]) -> None:
        self.history = history

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the ``history_`` of a fitted estimator."""
        check_is_fitted(estimator)
        return cls(estimator.history_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        ax = self._prepare_axes(ax, (5, 3.5))
        curves = {"reconstruction_error": "training", "validation_error": "validation"}
        for key, label in curves.items():
            if key in self.history:
                errors = self.history[key]
                ax.plot(range(1, len(errors) + 1), errors, ".-", label=label)
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.set(xlabel="epoch", ylabel="mean absolute reconstruction error")
        ax.legend()
        return self
