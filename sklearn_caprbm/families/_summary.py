"""Per-feature statistics, from which families fit their offsets and scales."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Summary:
    """Statistics of the training data, before scaling and ignoring NaN.

    Attributes
    ----------
    count, mean, variance, minimum, maximum : ndarray of shape (n_features,)
        The statistics of each feature; zeros for one that was never observed.
    density : ndarray of shape (n_features,)
        The fraction of nonzero values in each feature.
    """

    count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray
    density: np.ndarray

    def merge(self, other: Summary) -> Summary:
        """Return the summary of the rows of both `self` and `other`."""
        count = self.count + other.count
        fraction = other.count / np.maximum(count, 1)
        shift = other.mean - self.mean
        within_variance = (1 - fraction) * self.variance + fraction * other.variance

        def merge_extrema(
            combine: np.ufunc, current: np.ndarray, new: np.ndarray
        ) -> np.ndarray:
            return np.where(
                fraction == 0, current, np.where(fraction == 1, new, combine(current, new))
            )

        return Summary(
            count,
            self.mean + fraction * shift,
            within_variance + fraction * (1 - fraction) * shift**2,
            merge_extrema(np.minimum, self.minimum, other.minimum),
            merge_extrema(np.maximum, self.maximum, other.maximum),
            self.density + fraction * (other.density - self.density),
        )

    def select(self, columns: np.ndarray) -> Summary:
        """Return the summary of the features in `columns`."""
        return Summary(**{name: values[columns] for name, values in vars(self).items()})

    def find_two_valued(self) -> np.ndarray:
        """Return a mask of the features that have at most two distinct values.

        Only those attain the Bhatia-Davis upper bound on the variance.
        """
        max_variance = (self.mean - self.minimum) * (self.maximum - self.mean)
        return self.variance >= max_variance * (1 - 1e-6)

    def has_common_range(self) -> bool:
        """Return whether the median non-constant feature spans about the overall range."""
        is_varying = self.maximum > self.minimum
        if not is_varying.any():
            return True
        low, high = self.minimum[is_varying], self.maximum[is_varying]
        total_range = high.max() - low.min()
        return bool(
            np.median(low) - low.min() <= 0.02 * total_range
            and np.median(high - low) >= 0.5 * total_range
        )
