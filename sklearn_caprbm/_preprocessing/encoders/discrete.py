"""The encoders that give a column one one-hot input for each category or bin."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    make_zeros,
    namespace,
    to_dense,
    to_host,
    to_host_float64,
)
from ..._backend.random import Random
from ...families import Categorical
from ..binning import extend_histogram, fit_categorical_histogram
from ..histogram import Histogram
from ..labels import POOLED_CODE
from .base import ColumnEncoder, DiscreteValues, EncodedRows, find_observed


@dataclass(frozen=True, eq=False)
class DiscreteEncoder(ColumnEncoder):
    """Maps each column to the one-hot index of its bin. `offset` is 0 and `scale` is 1."""

    family: Categorical
    histograms: list[Histogram]

    def __post_init__(self) -> None:
        widths = np.array([histogram.n_bins for histogram in self.histograms])
        object.__setattr__(self, "family", self.family._bind_widths(widths, self.scale))

    @abstractmethod
    def _find_intervals(
        self, histogram: Histogram, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the interval that stands for each value, and the distance to it."""

    @abstractmethod
    def _compute_log_densities(
        self, histogram: Histogram, intervals: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """Return log p(value | bin) for each result of `_find_intervals`."""

    @abstractmethod
    def _predict(self, histogram: Histogram, probabilities: np.ndarray) -> np.ndarray:
        """Return one value for each row of bin probabilities."""

    @cached_property
    def input_means(self) -> Array:
        frequencies = [histogram.bin_frequencies for histogram in self.histograms]
        return asarray_like(np.concatenate(frequencies), self.scale)

    @property
    def min_probability(self) -> float:
        return 1e-20  # training has seen every bin

    def encode(self, X: Array, dtype: Any, *, for_scoring: bool = False) -> EncodedRows:
        columns = to_host_float64(to_dense(X)).T
        observed_mask = find_observed(columns)
        states, log_densities = np.zeros(columns.shape), np.zeros(columns.shape[1])
        missing_mask = np.isnan(columns)
        # An unknown category says nothing about the rest of its row, but it scores low.
        masks_unknown = isinstance(self, CategoricalEncoder) and not for_scoring
        for j, histogram in enumerate(self.histograms):
            rows = slice(None) if observed_mask is None else observed_mask[j]
            intervals, distances = self._find_intervals(histogram, columns[j, rows])
            states[j, rows] = histogram.bins[intervals]
            if masks_unknown:
                missing_mask[j, rows] = distances > 0
            if for_scoring:
                log_densities[rows] += self._compute_log_densities(
                    histogram, intervals, distances
                )
        x = self.expand_states(asarray_like(states.T, self.scale, dtype))
        if not missing_mask.any():
            return EncodedRows(x, None, asarray_like(log_densities, x))
        input_mask = self.repeat_for_inputs(asarray_like(missing_mask.T, x) > 0)
        x = namespace(x).where(input_mask, asarray_like(self.input_means, x), x)
        return EncodedRows(x, input_mask, asarray_like(log_densities, x))

    def decode(self, x: Array, rng: Random | None = None, source: Array = None) -> Array:
        if rng is None:
            probabilities = np.split(to_host(x), self.first_inputs[1:], axis=1)
            columns = map(self._predict, self.histograms, probabilities, strict=True)
        else:
            states = to_host(self.family._find_modes(x)).astype(np.int64).T
            uniform = to_host_float64(rng.uniform(make_zeros((len(states), 2, len(x)), x)))
            columns = map(Histogram.sample, self.histograms, states, uniform, strict=True)
        return asarray_like(np.column_stack([*columns]), x, namespace(x).float64)

    def list_values(self, column: int) -> DiscreteValues | None:
        histogram = self.histograms[column]
        low, high, step = histogram.low, histogram.high, histogram.resolution
        if (low == high).all():
            return DiscreteValues(low, histogram.bins, histogram.probabilities)
        if step < 1 or step % 1 or high[-1] - low[0] > 10_000 * step:
            return None
        values = np.arange(low[0], high[-1] + 0.5, step)
        intervals, distances = histogram.find_intervals(values)
        values, intervals = values[distances == 0], intervals[distances == 0]
        probabilities = (
            histogram.probabilities[intervals] / np.bincount(intervals)[intervals]
        )
        return DiscreteValues(values, histogram.bins[intervals], probabilities)

    def _match_bins(self, old: Histogram, new: Histogram) -> np.ndarray:
        indices = old.bins[self._find_intervals(old, new.mean[new.modes])[0]]
        return np.array([indices, indices, 0 * indices])

    def match_inputs(self, previous: Any) -> np.ndarray:
        columns = zip(
            previous.first_inputs, previous.histograms, self.histograms, strict=True
        )
        return np.hstack(
            [self._match_bins(old, new) + np.c_[[i, i, 0]] for i, old, new in columns]
        )


@dataclass(frozen=True, eq=False)
class CategoricalEncoder(DiscreteEncoder):
    """A `DiscreteEncoder` of unordered categories."""

    kind = "categorical"

    def _find_intervals(
        self, histogram: Histogram, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        intervals, distances = histogram.find_intervals(values)
        # An unknown category has no neighbor, so the least frequent one stands for it.
        is_unknown = distances > 0
        return np.where(is_unknown, histogram.counts.argmin(), intervals), 1.0 * is_unknown

    def _compute_log_densities(
        self, histogram: Histogram, intervals: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        # An unknown or pooled label counts as half a row of its category.
        is_unknown = (distances > 0) | (histogram.low[intervals] == POOLED_CODE)
        log_fractions = np.log(0.5 / np.maximum(histogram.counts[intervals], 1))
        return np.log(histogram.probabilities[intervals]) + is_unknown * log_fractions

    def _predict(self, histogram: Histogram, probabilities: np.ndarray) -> np.ndarray:
        values = histogram.low[histogram.modes]
        probabilities = probabilities * histogram.probabilities[histogram.modes]
        return values[np.where(values == POOLED_CODE, -1, probabilities).argmax(axis=1)]

    @property
    def input_values(self) -> np.ndarray:
        return np.concatenate(
            [
                np.where(np.bincount(h.bins) > 1, np.nan, h.low[h.modes])
                for h in self.histograms
            ]
        )

    def add_categories(self, groups: Iterable[np.ndarray], row_fraction: float) -> Self:
        """Return an encoder with inputs for the new categories in `groups`.

        There is one array of values for each column, or for each channel if the columns
        of a channel share their categories. A value counts as `row_fraction` of all rows.
        """
        histograms, counts = [], []
        for j, values in enumerate(groups):
            histogram, values = self.histograms[j], values[~np.isnan(values)]
            unknown = values[histogram.find_intervals(values)[1] > 0]
            if len(values) and not self.summary.count[j]:
                # The one bin of an empty column stands for no value.
                histogram = fit_categorical_histogram(values, None)
            elif len(unknown):
                weight = row_fraction * histogram.counts.sum()
                histogram = extend_histogram(histogram, unknown, weight)
            histograms.append(histogram)
            counts.append(len(values))
        if all(new is old for new, old in zip(histograms, self.histograms, strict=False)):
            return self
        n_positions = len(self.columns) // len(histograms)
        count = np.maximum(self.summary.count, np.tile(counts, n_positions) / n_positions)
        summary = replace(self.summary, count=count)
        return replace(self, histograms=histograms * n_positions, summary=summary)


@dataclass(frozen=True, eq=False)
class OrdinalEncoder(DiscreteEncoder):
    """A `DiscreteEncoder` of numbers, whose bins are in ascending order."""

    kind = "ordinal"

    def _find_intervals(
        self, histogram: Histogram, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return histogram.find_intervals(values)

    def _compute_log_densities(
        self, histogram: Histogram, intervals: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        return histogram.compute_log_densities(intervals, distances)

    def _predict(self, histogram: Histogram, probabilities: np.ndarray) -> np.ndarray:
        mean = probabilities @ histogram.bin_means / probabilities.sum(axis=1, dtype=float)
        return mean.clip(histogram.low[0], histogram.high[-1])

    def _match_bins(self, old: Histogram, new: Histogram) -> np.ndarray:
        if old is new or old.n_bins == 1:
            return super()._match_bins(old, new)
        lower, upper, weights = old.find_adjacent_bins(new.bin_means)
        # Extrapolated parameters would make the outermost bins far too probable.
        return np.array([lower, upper, weights.clip(0, 1)])

    @property
    def input_values(self) -> np.ndarray:
        return np.concatenate([histogram.bin_means for histogram in self.histograms])

    def interpolate(self, X: Array, x: Array) -> None:
        """Overwrite the one-hot inputs x with a linear interpolation of X between bins."""
        columns = to_host_float64(to_dense(X)).T
        firsts = self.first_inputs.tolist()
        for histogram, values, first in zip(self.histograms, columns, firsts, strict=True):
            if histogram.n_bins == 1:
                continue
            (rows,) = np.nonzero(~np.isnan(values))
            values = values[rows].clip(histogram.low[0], histogram.high[-1])
            lower, upper, weights = histogram.find_adjacent_bins(values)
            rows = as_index_array(rows, x)
            x[rows, first : first + histogram.n_bins] = 0
            x[rows, as_index_array(first + lower, x)] = asarray_like(1 - weights, x)
            x[rows, as_index_array(first + upper, x)] = asarray_like(weights, x)
