"""Plots of weights by feature name: bar charts, line plots and sequence logos."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib import colormaps
lazy from matplotlib.collections import PathCollection
lazy from matplotlib.font_manager import FontProperties
lazy from matplotlib.textpath import TextPath
lazy from matplotlib.transforms import Bbox, BboxTransform

from ._base import Shape

_MAX_LINE_CHANNELS = 6  # More lines would be hard to distinguish.
_N_BARS = 8

# (feature name, category), where the category is None for a numeric feature.
type Term = tuple[str, str | None]


def aggregate_weights_by_term(
    estimator: Any, weights: np.ndarray, feature_names: Sequence[str] | None
) -> tuple[np.ndarray, list[Term]]:
    """Reduce per-input `weights` to one per numeric feature and one per category.

    Adding a constant to all weights of a one-hot feature only changes a bias, so category
    weights are centered. An ordinal feature's weight is the linear trend over its bins.
    """
    n_features = estimator.n_features_in_
    names: Any = feature_names
    if names is None:
        names = getattr(estimator, "feature_names_in_", range(n_features))
    if len(names) != n_features:
        raise ValueError(f"feature_names must have {n_features} names, got {len(names)}.")
    feature_indices, values = estimator.input_features_, estimator.input_values_
    inputs_by_feature = np.split(
        np.argsort(feature_indices, kind="stable"), np.cumsum(np.bincount(feature_indices))
    )
    term_weights, terms = [], list[Term]()
    for name, family, indices in zip(
        names, estimator.families_, inputs_by_feature, strict=False
    ):
        feature_weights = weights[..., indices]
        if family == "categorical":
            feature_weights = feature_weights - feature_weights.mean(axis=-1, keepdims=True)
            terms += [
                (str(name), "other" if v is None else str(v)) for v in values[indices]
            ]
        else:
            terms.append((str(name), None))
        if family == "ordinal":
            ranks = np.arange(len(indices)) - (len(indices) - 1) / 2
            feature_weights = (
                feature_weights @ ranks[:, None] / (len(indices) * ranks.std() or 1)
            )
        term_weights.append(feature_weights)
    return np.concatenate(term_weights, axis=-1), terms


def arrange_convolutional_filters(
    estimator: Any, weights: np.ndarray, kind: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return convolutional filters arranged for plotting, and the display's arguments."""
    *spatial_shape, n_channels = estimator.kernel_shape_
    kernels = weights.reshape(*weights.shape[:-1], *spatial_shape, n_channels)
    if len(spatial_shape) == 2 and n_channels == 3 and estimator.visible_ != "categorical":
        return weights, {"image_shape": (*spatial_shape, 3), "kind": "image"}
    if len(spatial_shape) == 2:  # Stack the channels vertically.
        planes = np.moveaxis(kernels, -1, -3).reshape(weights.shape)
        return planes, {
            "image_shape": (n_channels * spatial_shape[0], spatial_shape[1]),
            "kind": "image",
        }
    values = [str(v) for v in range(n_channels)]
    if estimator.visible_ == "categorical":
        values = [
            "other" if v is None else str(v) for v in estimator.input_values_[:n_channels]
        ]
        weights = (kernels - kernels.mean(axis=-1, keepdims=True)).reshape(weights.shape)
    if kind == "auto" and estimator.visible_ == "categorical":
        kind = "logo"
    elif kind == "auto":
        kind = "lines" if n_channels <= _MAX_LINE_CHANNELS else "image"
    terms = [
        (str(position), value) for position in range(spatial_shape[0]) for value in values
    ]
    return weights, {
        "image_shape": (spatial_shape[0], n_channels),
        "kind": kind,
        "terms": terms,
    }


def choose_kind(
    estimator: Any, terms: list[Term], shape: Shape | None, has_names: bool
) -> str:
    """Return the plot kind that suits the estimator's features."""
    if shape is not None:
        return "image"
    categories = {value for _, value in terms} - {"other"}
    if estimator.n_features_in_ > 4 and all(
        value and len(value) == 1 for value in categories
    ):
        return "logo"
    is_square = math.isqrt(len(terms)) ** 2 == len(terms)
    is_tabular = {"ordinal", "categorical"} & set(estimator.families_)
    has_names = has_names or hasattr(estimator, "feature_names_in_")
    return "image" if is_square and not (has_names or is_tabular) else "bars"


def plot_bars(ax: Any, group: np.ndarray, terms: Sequence[Term]) -> None:
    """Plot the mean of the largest terms in `group` as bars, with a dot per filter."""
    mean = group.mean(axis=0)
    top_indices = np.argsort(-abs(group).mean(axis=0), kind="stable")[:_N_BARS]
    positions = np.arange(len(top_indices))
    ax.barh(
        positions,
        mean[top_indices],
        color=np.where(mean[top_indices] > 0, "tab:red", "tab:blue"),
    )
    if len(group) > 1:
        ax.plot(group[:, top_indices].T, positions, ".", color="k", markersize=2.5)
    names = [" = ".join(p[:20] for p in terms[i] if p is not None) for i in top_indices]
    ax.set_yticks(positions, names, parse_math=False)
    ax.invert_yaxis()
    ax.axvline(0, color="k", linewidth=0.5)


def plot_lines(ax: Any, group: np.ndarray, terms: Sequence[Term]) -> None:
    """Plot each filter in `group` against position, with one color per channel."""
    n_channels = len({value for _, value in terms})
    for channel in range(n_channels):
        channel_weights = group[:, channel::n_channels].T
        ax.plot(channel_weights, color=f"C{channel}", linewidth=1)[0].set_label(
            f"channel {channel}"
        )
    ax.axhline(0, color="k", linewidth=0.5)


def plot_logo(ax: Any, group: np.ndarray, terms: Sequence[Term]) -> None:
    """Plot the filter in `group` with the largest norm as a sequence logo."""
    weights = group[np.linalg.norm(group, axis=1).argmax()]
    positions = {name: i for i, name in enumerate(dict.fromkeys(name for name, _ in terms))}
    symbols = ["?" if v in (None, "other") else str(v)[0] for _, v in terms]
    font, alphabet = FontProperties(family="monospace", weight="bold"), sorted(set(symbols))
    glyphs = {v: TextPath((0, 0), v.strip() or "_", prop=font) for v in alphabet}
    palette = colormaps["tab10" if len(alphabet) <= 10 else "tab20"]
    stack_heights, paths, colors = np.zeros((len(positions), 2)), [], []
    for i in np.argsort(abs(weights)):
        position, is_positive = positions[terms[i][0]], int(weights[i] > 0)
        bottom = stack_heights[position, is_positive] + min(weights[i], 0)
        stack_heights[position, is_positive] += weights[i]
        if abs(weights[i]) > 0.02 * abs(weights).max():
            glyph = glyphs[symbols[i]]
            box = Bbox.from_bounds(position - 0.45, bottom, 0.9, abs(weights[i]))
            paths.append(glyph.transformed(BboxTransform(glyph.get_extents(), box)))
            colors.append(palette(alphabet.index(symbols[i]) % palette.N))
    ax.add_collection(PathCollection(paths, facecolors=colors, linewidths=0))
    ax.set(
        xlim=(-1, len(positions)),
        ylim=(1.05 * stack_heights.min() - 1e-9, 1.05 * stack_heights.max() + 1e-9),
    )
    ax.axhline(0, color="k", linewidth=0.5)
    ax.set_xlabel("position", size=8)
