"""Displays of the gates' weights: as images, bar charts, lines or sequence logos."""

import inspect
from collections.abc import Sequence
from functools import reduce
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from ._base import Display, Shape, reshape_to_images, tile_images, transform_with_output
from ._terms import (
    Term,
    aggregate_weights_by_term,
    arrange_convolutional_filters,
    choose_kind,
    plot_bars,
    plot_lines,
    plot_logo,
)

_MAX_PANELS = {"bars": 12, "logo": 4, "lines": 24}
_VIEW_PARAMETERS_DOC = """\
image_shape : tuple of int, default=None
    (height, width), or (height, width, 3) for RGB. None assumes square images.
kind : {"image", "bars", "logo", "lines"}, default="image"
    The plot kind. ``from_estimator`` defaults to ``"auto"``, which selects images if
    `image_shape` is given or the features are unnamed pixels of a square, a logo if all
    categories are single characters, and otherwise bars. Bars are labeled with
    ``feature_names``, such as a vectorizer's vocabulary, or else the training columns.
    Bars show the 12 gates with the largest weight norm, and logos 4. The bar of an
    ordinal feature is the linear trend of its weights over its bins.
terms : sequence of (str, str or None), default=None
    For bars and logos, each weight's feature, and its category if it has one."""


def _insert_view_docs[T: type](cls: T) -> T:
    cls.__doc__ = inspect.cleandoc(cls.__doc__ or "").replace(
        "{view}", _VIEW_PARAMETERS_DOC
    )
    return cls


def _compute_capsule_contributions(estimator: Any, hidden: np.ndarray) -> np.ndarray:
    """Return each capsule's contribution to the visible pre-activations.

    `hidden` is one row of `transform` with ``output="both"``.
    """
    if hasattr(estimator, "kernel_shape_"):
        raise TypeError("For a ConvolutionalRBM, use FilterDisplay or GateMapDisplay.")
    n_gates, n_units, _ = estimator.components_.shape
    gates, units = hidden[:n_gates], hidden[n_gates:].reshape(n_gates, n_units)
    contributions = np.einsum("kj,kjd->kd", units, estimator.components_)
    return contributions + gates[:, None] * estimator.gate_components_


def _compute_projective_fields(estimator: Any, X: Any) -> np.ndarray:
    mean = transform_with_output(estimator, X, "both").mean(axis=0)
    contributions = _compute_capsule_contributions(estimator, mean)
    return contributions / (mean[: len(contributions), None] + 1e-30)


def _compute_output_projections(estimator: Any, X: Any) -> np.ndarray:
    """Return each `transform` column's contribution to the visible pre-activations."""
    if estimator.output == "gates":
        return _compute_projective_fields(estimator, X)
    gates = estimator.gate_components_
    units = estimator.components_.reshape(-1, gates.shape[1])
    return units if estimator.output == "units" else np.vstack([gates, units])


def _scale_by_max_abs(images: np.ndarray, axes: tuple[int, ...] | None) -> np.ndarray:
    return images / (np.abs(images).max(axis=axes, keepdims=True) + 1e-30)


def _prepare_view(
    estimator: Any, weights: np.ndarray, shape: Shape | None, kind: str, names: Any
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the weights by term, and the display's keyword arguments."""
    if hasattr(estimator, "kernel_shape_"):
        return arrange_convolutional_filters(estimator, weights, kind)
    weights, terms = aggregate_weights_by_term(estimator, weights, names)
    if kind == "auto":
        kind = choose_kind(estimator, terms, shape, has_names=names is not None)
    return weights, {"image_shape": shape, "kind": kind, "terms": terms}


def _select_largest_groups(groups: np.ndarray, kind: str) -> np.ndarray:
    """Return group indices by decreasing norm, up to the panel limit of `kind`."""
    norms = np.linalg.norm(groups.reshape(len(groups), -1), axis=1)
    return np.argsort(-norms, kind="stable")[: _MAX_PANELS.get(kind)]


class _WeightDisplay(Display):
    def __init__(
        self,
        *,
        image_shape: Shape | None = None,
        kind: str = "image",
        terms: Sequence[Term] | None = None,
    ) -> None:
        if kind not in ("image", *_MAX_PANELS):
            raise ValueError(
                f"kind must be 'image', 'bars', 'logo' or 'lines', got {kind!r}."
            )
        self.image_shape, self.kind, self.terms = image_shape, kind, terms

    def _plot_signed_tiles(self, ax: Any, tiles: np.ndarray, labels: Sequence[Any]) -> Self:
        self._plot_tiles(
            ax, tiles, None, [*map(str, labels)], cmap="RdBu_r", vmin=-1, vmax=1
        )
        if tiles.ndim == 4:  # RGB tiles have no colorbar; gray is 0.
            return self
        self.colorbar_ = self.figure_.colorbar(
            self.im_, ax=self.ax_, label="weight / peak", shrink=0.8, ticks=[-1, 0, 1]
        )
        return self

    def _plot_terms(self, ax: Any, groups: np.ndarray, gates: Sequence[int]) -> Self:
        """Plot one panel for each gate's group of filters."""
        if not len(groups):
            self._prepare_axes(ax, (4, 1)).set_axis_off()
            self.ax_.set_title("No gate is on")
            return self
        terms = self.terms or [(str(j), None) for j in range(groups.shape[-1])]
        plot_group = {"logo": plot_logo, "bars": plot_bars, "lines": plot_lines}[self.kind]
        is_long = self.kind == "logo" and len(dict(terms)) > 20
        layout = (1, (11, 1.9)) if is_long else (3, (4, 2))
        panels = self._make_panels(ax, len(groups), *layout)
        for panel, group, gate in zip(panels, groups, gates, strict=True):
            plot_group(panel, group, terms)
            panel.set_title(f"gate {gate}", size=9)
            panel.tick_params(labelsize=8)
        if self.kind == "lines" and len({value for _, value in terms}) > 1:
            panels[0].legend(fontsize=7)
        return self


@_insert_view_docs
class FilterDisplay(_WeightDisplay):
    """The weights of each gate's units.

    Images are tiled, with each gate's group of filters scaled by its maximum absolute
    weight. A bar is the mean of a group, with a dot for each filter. A logo shows the
    group's filter with the largest norm. For a ``ConvolutionalRBM``, the shape is
    ``kernel_shape_``, and the filters of a real-valued signal are plotted as lines.

    Parameters
    ----------
    filters : ndarray of shape (n_gates, n_filters, n_features)
        The filters, grouped by gate.
    gates : sequence of int
        The index of each group's gate.
    {view}
    """

    def __init__(self, filters: np.ndarray, gates: Sequence[int], **view: Any) -> None:
        super().__init__(**view)
        self.filters, self.gates = filters, gates

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        gates: Sequence[int] | None = None,
        image_shape: Shape | None = None,
        kind: str = "auto",
        feature_names: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot `gates`; for images, by default the first ones up to about 350 filters.

        A gate's own weights, if it has any, come first in its group.
        """
        check_is_fitted(estimator)
        filters = estimator.components_
        if estimator.gate_components_.any():
            filters = np.hstack([estimator.gate_components_[:, None], filters])
        filters, view = _prepare_view(estimator, filters, image_shape, kind, feature_names)
        if gates is None and view["kind"] == "image":
            gates = range(min(len(filters), max(350 // filters.shape[1], 1)))
        elif gates is None:
            gates = list(_select_largest_groups(filters, view["kind"]))
        display = cls(filters[list(gates)], gates, **view).plot(ax)
        if len(gates) < len(filters) and ax is None:
            display.figure_.suptitle(f"{len(gates)} of {len(filters)} gates", size=10)
        return display

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        if self.kind != "image":
            return self._plot_terms(ax, self.filters, self.gates)
        groups = reshape_to_images(
            _scale_by_max_abs(self.filters, (1, 2)), self.image_shape
        )
        strips = np.array([tile_images(group, len(group), 1) for group in groups])
        return self._plot_signed_tiles(ax, strips, self.gates)


@_insert_view_docs
class ProjectiveFieldDisplay(_WeightDisplay):
    """Each capsule's mean contribution to the visible pre-activations when it is on.

    Parameters
    ----------
    fields : ndarray of shape (n_gates, n_features)
        One projective field per gate.
    {view}
    """

    def __init__(self, fields: np.ndarray, **view: Any) -> None:
        super().__init__(**view)
        self.fields = fields

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        layer: int = -1,
        image_shape: Shape | None = None,
        kind: str = "auto",
        feature_names: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Self:
        """Average each capsule's units over the rows of `X` that activate it.

        For a ``DeepBeliefNetwork``, `layer` is the index of the layer to plot. The
        projective field of an upper gate is the weighted sum of those in the layer below.
        """
        check_is_fitted(estimator)
        layers = getattr(estimator, "layers_", [estimator])
        check_scalar(
            layer, "layer", Integral, min_val=-len(layers), max_val=len(layers) - 1
        )
        *lower_layers, selected_layer = layers[: layer % len(layers) + 1]
        projections = []
        for rbm in lower_layers:
            projections.append(_compute_output_projections(rbm, X))
            X = np.asarray(rbm.transform(X))
        fields = reduce(
            np.matmul, reversed(projections), _compute_projective_fields(selected_layer, X)
        )
        fields, view = _prepare_view(layers[0], fields, image_shape, kind, feature_names)
        return cls(fields, **view).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        if self.kind != "image":
            gates = _select_largest_groups(self.fields, self.kind)
            return self._plot_terms(ax, self.fields[gates, None], list(gates))
        images = reshape_to_images(_scale_by_max_abs(self.fields, (1,)), self.image_shape)
        return self._plot_signed_tiles(ax, images, range(len(images)))


@_insert_view_docs
class DecompositionDisplay(_WeightDisplay):
    """One input, its reconstruction, and the contribution of each active capsule.

    Parameters
    ----------
    images : ndarray of shape (2, n_features)
        The input and its reconstruction. Bars and logos omit them.
    parts : ndarray of shape (n_active, n_features)
        Each active capsule's contribution to the visible pre-activations.
    gates : sequence of int
        The index of each part's gate.
    {view}
    """

    def __init__(
        self, images: np.ndarray, parts: np.ndarray, gates: Sequence[int], **view: Any
    ) -> None:
        super().__init__(**view)
        self.images, self.parts, self.gates = images, parts, gates

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        x: Any,
        *,
        image_shape: Shape | None = None,
        kind: str = "auto",
        feature_names: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Self:
        """Decompose the row `x` into the capsules with p(gate) > 0.5, largest first."""
        X = x if np.ndim(x) == 2 else np.asarray(x)[None]
        if np.shape(X)[0] != 1:
            raise ValueError(f"x must be one row, got {np.shape(X)[0]}.")
        hidden = transform_with_output(estimator, X, "both")[0]
        contributions = _compute_capsule_contributions(estimator, hidden)
        contributions, view = _prepare_view(
            estimator, contributions, image_shape, kind, feature_names
        )
        order = _select_largest_groups(contributions, "image")
        gates = order[hidden[order] > 0.5]
        images = np.vstack([estimator.impute(X), estimator.reconstruct(X)])
        return cls(images, contributions[gates], gates.tolist(), **view).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Plot on `ax`, or in a new figure."""
        if self.kind != "image":
            max_panels = _MAX_PANELS[self.kind]
            return self._plot_terms(
                ax, self.parts[:max_panels, None], self.gates[:max_panels]
            )
        parts = _scale_by_max_abs(self.parts, None) if len(self.parts) else self.parts
        rows = np.vstack([_scale_by_max_abs(self.images - self.images.min(), None), parts])
        labels = ["input", "recon.", *self.gates]
        return self._plot_signed_tiles(
            ax, reshape_to_images(rows, self.image_shape), labels
        )
