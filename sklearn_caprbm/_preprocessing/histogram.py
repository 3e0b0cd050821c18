"""The distribution of one column: intervals, which are grouped into the model's bins."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

# The position of the border in the gap between two intervals. It is off the middle, so
# that no rounded value lies on it and falls to either side by rounding error.
BORDER_POSITION = 0.4871


@dataclass(frozen=True, eq=False)
class Histogram:
    """Disjoint intervals in ascending order. An interval may be a single value.

    The model gives the probability of a bin. Within the bin, each interval has its
    frequency in the training data, and is uniform.

    Attributes
    ----------
    low, high, mean : ndarray of shape (n_intervals,)
        The minimum, maximum and mean of each interval.
    counts : ndarray of shape (n_intervals,)
        The weighted number of training rows in each interval.
    bins : ndarray of shape (n_intervals,)
        The index of the bin that each interval belongs to.
    resolution : float
        The spacing of the column's values if they are rounded, and 0 otherwise.
    """

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    counts: np.ndarray
    bins: np.ndarray
    resolution: float

    @classmethod
    def from_categories(
        cls, categories: np.ndarray, counts: np.ndarray, bins: np.ndarray
    ) -> Self:
        """Return the histogram of a categorical column."""
        return cls(categories, categories, categories, counts, bins, 1.0)

    def merge(self, other: Histogram) -> Self:
        """Return the intervals of both histograms, which must be disjoint."""
        order = np.argsort(np.r_[self.low, other.low], kind="stable")
        names = "low", "high", "mean", "counts", "bins"
        merged = {n: np.r_[getattr(self, n), getattr(other, n)][order] for n in names}
        return replace(self, **merged)

    @property
    def n_bins(self) -> int:
        """The number of bins."""
        return len(self.bin_counts)

    @cached_property
    def bin_counts(self) -> np.ndarray:
        """The weighted number of training rows in each bin."""
        return np.bincount(self.bins, self.counts)

    @property
    def bin_frequencies(self) -> np.ndarray:
        """The fraction of the training rows in each bin."""
        return self.bin_counts / self.bin_counts.sum()

    @cached_property
    def bin_means(self) -> np.ndarray:
        """The mean value of each bin."""
        return np.bincount(self.bins, self.probabilities * self.mean)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """The probability of each interval, given its bin."""
        return self.counts / self.bin_counts[self.bins]

    @cached_property
    def _order(self) -> np.ndarray:
        """The indices that sort the intervals by bin, and then by count."""
        return np.lexsort((self.counts, self.bins))

    @cached_property
    def modes(self) -> np.ndarray:
        """The index of each bin's most frequent interval."""
        return self._order[np.cumsum(np.bincount(self.bins)) - 1]

    @cached_property
    def _borders(self) -> np.ndarray:
        return self.high[:-1] + BORDER_POSITION * (self.low[1:] - self.high[:-1])

    @cached_property
    def _tolerances(self) -> np.ndarray:
        """How far outside each interval a value may lie after rounding to float32."""
        errors = 2e-7 * np.maximum(abs(self.low), abs(self.high))
        errors = errors.clip(None, (self.high[-1] - self.low[0]) / 1000 or np.inf)
        return np.maximum(errors * (self.resolution < 1), self.resolution / 50)

    def find_intervals(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of each value's nearest interval, and the distance to it."""
        intervals = self._borders.searchsorted(values)
        distances = np.maximum(self.low[intervals] - values, values - self.high[intervals])
        return intervals, np.where(distances > self._tolerances[intervals], distances, 0.0)

    def find_adjacent_bins(
        self, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a lower and an upper bin for each value, and the weight of the upper one.

        The weighted mean of their `bin_means` is the value. Weights lie in [-2, 3], which
        limits the extrapolation beyond the outermost bins.
        """
        order = np.argsort(self.bin_means)
        means = self.bin_means[order]
        lower = means[1:-1].searchsorted(values)
        weights = (values - means[lower]) / np.diff(means)[lower].clip(1e-300)
        return order[lower], order[lower + 1], weights.clip(-2, 3)

    @cached_property
    def _log_densities(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The log density inside and just outside each interval, and the tails' scales.

        The tails are exponential, and each has the mass of about one row.
        """
        step, spans = self.resolution, self.high - self.low
        # A rounded value has a density over its step, but an integer has a probability.
        measure = 1.0 if step % 1 == 0 else step
        widths = (spans / step + 1) * measure if step else np.where(spans, spans, 1)
        total_span = (self.high[-1] - self.low[0]) or abs(self.low[0]) or 1.0
        tail_scales = np.maximum(spans / 2, max(step, total_span / 32))
        tail_widths = tail_scales * (measure / step if step else 1)
        inside = self.counts / widths
        outside = np.minimum(inside, 1 / tail_widths)
        half_gaps = np.r_[np.inf, self.low[1:] - self.high[:-1] - step, np.inf].clip(0) / 2
        n_tails = 2 - np.exp(-half_gaps[:-1] / tail_scales)
        n_tails -= np.exp(-half_gaps[1:] / tail_scales)
        # Single values lose no mass, so that a discrete column's probabilities sum to 1.
        tail_counts = np.where(spans > 0, outside * tail_widths * n_tails, 0)
        totals = np.bincount(self.bins, self.counts + tail_counts)[self.bins]
        return np.log(inside / totals), np.log(outside / totals), tail_scales

    def compute_log_densities(
        self, intervals: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """Return the log density given its bin, for each result of `find_intervals`."""
        inside, outside, tail_scales = (part[intervals] for part in self._log_densities)
        return np.where(distances > 0, outside - distances / tail_scales, inside)

    def sample(self, bins: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Return a value from each of `bins`, given two rows of uniform variates."""
        cumulative = np.cumsum(self.probabilities[self._order])
        last = np.cumsum(np.bincount(self.bins))[bins] - 1
        positions = np.minimum(cumulative.searchsorted(bins + 1e-9 + uniform[0]), last)
        low, high = self.low[self._order[positions]], self.high[self._order[positions]]
        if not (step := self.resolution):
            return low + uniform[1] * (high - low)
        n_steps = np.floor(uniform[1] * np.round((high - low) / step + 1))
        values = round_decimals(low + n_steps * step, step).clip(low, high)
        return np.where(high > low, values, low)


def round_decimals(values: np.ndarray, resolution: float) -> np.ndarray:
    """Remove the floating-point error from multiples of a decimal `resolution`."""
    is_decimal = resolution and round(resolution, 6) == resolution
    return np.round(values, 6) if is_decimal else values
