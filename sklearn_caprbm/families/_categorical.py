"""One-hot encoded features: categories, or the histogram bins of a numeric feature."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, Self  # noqa: F401

import numpy as np

from .._backend.arrays import Array, as_index_array, cast, make_empty, make_zeros, namespace
from .._backend.random import Random
from ._base import Family, check_max_count
from ._summary import Summary


@dataclass(unsafe_hash=True)
class Categorical(Family):
    """Unordered categories, for visible units only.

    The categories are the values seen in training: strings, numbers or any other labels.
    The model has one input for each. In a column with over 32 categories, those beyond
    the 128 most frequent share one input, and those with fewer rows than the estimator's
    ``min_frequency`` are not stored. The point prediction is the most probable category.
    """

    name = "categorical"

    # Set by `_bind_widths`. They have no annotations, so they are not dataclass fields.
    _widths = np.zeros(0, np.int64)
    _groups = ()  # type: Any
    _padded_indices = None  # type: Any

    @property
    def support(self) -> tuple[float, float]:
        return 0, int(self._widths.max()) - 1

    def for_data(self, summary: Summary, template: Array) -> Self:
        check_max_count(self, summary)
        return self._bind_widths(summary.maximum.clip(0).astype(np.int64) + 1, template)

    def _bind_widths(self, widths: np.ndarray, reference: Array) -> Self:
        """Return a copy of the family for columns with `widths` states each."""
        bound, starts = copy(self), np.cumsum(widths) - widths
        bound._widths, bound._groups = widths, []
        # Columns of similar width form one array, padded with the index `widths.sum()`.
        width_classes = np.ceil(np.log2(widths.clip(4)) * 1.5)
        padded_indices = np.empty(widths.sum(), int)
        n_padded = 0
        for width_class in np.unique(width_classes):
            (columns,) = np.nonzero(width_classes == width_class)
            codes = np.arange(widths[columns].max())[:, None]
            is_valid = codes < widths[columns]
            inputs = np.where(is_valid, starts[columns] + codes, len(padded_indices))
            padded_indices[inputs[is_valid]] = n_padded + np.flatnonzero(is_valid)
            n_padded += inputs.size
            bound._groups.append(
                [as_index_array(indices, reference) for indices in (columns, inputs)]
            )
        bound._padded_indices = as_index_array(padded_indices, reference)
        return bound

    def _split_groups(self, array: Array, padding: float) -> Iterator[tuple[Array, Array]]:
        """Yield each group's column indices, and its entries as (state, column, row)."""
        padded = make_empty((array.shape[1] + 1, array.shape[0]), array)
        padded[:-1], padded[-1] = array.T, padding
        return ((columns, padded[inputs]) for columns, inputs in self._groups)

    def _merge_groups(self, groups: list[Array]) -> Array:
        """Invert `_split_groups`."""
        flat = [group.reshape(-1, group.shape[-1]) for group in groups]
        merged = flat[0] if len(flat) == 1 else namespace(flat[0]).concat(flat)
        return cast(merged[self._padded_indices].T, merged.dtype)

    def _compute_shifted_exps(self, logits: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield each group's columns, maximum logits and ``exp(logits - maximum)``."""
        xp = namespace(logits)
        for columns, group in self._split_groups(logits, -1e30):
            max_logits = xp.max(group, axis=0)
            group -= max_logits
            # The lower bound avoids subnormal numbers, which are slow.
            group = group.clip(-60.0 if logits.dtype == xp.float32 else -600.0, None)
            yield columns, max_logits, xp.exp(group, out=group)

    def log_partition(self, field: Array) -> Array:
        out = make_zeros((field.shape[0], len(self._widths)), field)
        for columns, max_logits, exps in self._compute_shifted_exps(field):
            out[:, columns] = (max_logits + namespace(field).log(exps.sum(0))).T
        return out

    def mean(self, field: Array) -> Array:
        return self._merge_groups(
            [exps / exps.sum(0) for _, _, exps in self._compute_shifted_exps(field)]
        )

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean)

    def sample(self, mean: Array, rng: Random) -> Array:
        uniforms = rng.uniform(make_empty((mean.shape[0], len(self._widths)), mean))
        groups = []
        for columns, cumulative in self._split_groups(mean, 0.0):
            for state in range(1, len(cumulative)):
                cumulative[state] += cumulative[state - 1]
            is_reached = cumulative >= (1 - uniforms[:, columns].T) * cumulative[-1]
            is_reached[1:] = is_reached[1:] ^ is_reached[:-1]
            groups.append(is_reached)
        return cast(self._merge_groups(groups), mean.dtype)

    def _find_modes(self, mean: Array) -> Array:
        """Return the most probable state of each column."""
        codes = make_zeros((mean.shape[0], len(self._widths)), mean)
        for columns, group in self._split_groups(mean, -1.0):
            codes[:, columns] = cast(group.argmax(0).T, mean.dtype)
        return codes

    def admit(self, x: Array) -> tuple[Array, bool]:
        return x, False


@dataclass(unsafe_hash=True)
class Ordinal(Categorical):
    """Numeric values with any distribution, for visible units only.

    A column is discretized into about 32 bins, with a separate bin for each frequent
    value. The model has one input per bin, and training smooths the weights of adjacent
    bins. Sampling selects a bin, then a value from the training distribution within it.
    """

    name = "ordinal"
