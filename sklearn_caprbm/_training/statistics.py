"""Statistics of the inputs and the hidden states that training keeps."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._backend.arrays import Array, asarray_like, cast, einsum, to_host, to_host_float64
from .._backend.operations import Operations
from .._preprocessing.dataset import Dataset
from .._preprocessing.encoders import TableEncoder
from ..families._layout import Layout


@dataclass
class Moments:
    """Exponential moving averages, which center the gradient and set the step sizes.

    In each method, `weight` is that of the new rows.

    Attributes
    ----------
    input_mean, input_variance : arrays of shape (n_inputs,)
        The moments of the inputs, before `TrainingState.scale_inputs`.
    hidden_mean, hidden_variance : arrays of shape (n_variables,)
        The moments of the hidden state at one position.
    top_axis : array of shape (n_inputs,)
        The first principal axis of the preconditioned inputs, times its variance.
    """

    input_mean: Array
    input_variance: Array
    hidden_mean: Array
    hidden_variance: Array
    top_axis: Array

    @property
    def top_variance(self) -> Array:
        """The variance along `top_axis`, which measures the curvature of the objective."""
        return (self.top_axis**2).sum() ** 0.5

    def update_inputs(self, x: Array, weight: float) -> Array:
        """Update the inputs' mean and variance, and return x centered."""
        self.input_mean += weight * (x.mean(0) - self.input_mean)
        x = x - self.input_mean
        variance = einsum("ij,ij->j", x, x) / x.shape[0]
        self.input_variance += weight * (variance - self.input_variance)
        return x

    def update_top_axis(self, x: Array, weight: float) -> None:
        """Take a step of Oja's rule, with centered and preconditioned inputs x."""
        direction = self.top_axis + 1e-6
        direction /= (direction * direction).sum() ** 0.5
        product = einsum("i,ij->j", einsum("ij,j->i", x, direction), x) / len(x)
        self.top_axis += weight * (product - self.top_axis)

    def update_hidden_variance(self, centered: Array, ops: Operations) -> None:
        """Update the variance with `centered` states of both the data and the chains."""
        weight = 0.05
        ops.update_moving_average(self.hidden_variance, centered, 1 - weight, weight, True)

    def update_hidden_mean(self, centered: Array, weight: float, ops: Operations) -> None:
        """Update the mean with `centered` states of the data."""
        ops.update_moving_average(self.hidden_mean, centered, 1.0, weight, False)


@dataclass(frozen=True)
class SufficientStatistics:
    """Sums over all training rows so far, weighted by `sample_weight`.

    Attributes
    ----------
    total, count : ndarray of shape (n_inputs,)
        The sum and the number of each input's observed values, before any learned scale.
    weight, n_rows : float
        The total weight and the number of the rows.
    """

    total: np.ndarray
    count: np.ndarray
    weight: float
    n_rows: float

    @classmethod
    def from_dataset(cls, dataset: Dataset, encoder: TableEncoder) -> Self:
        """Return the statistics of `dataset`, from a subsample if it is large."""
        n_rows, max_rows = len(dataset), max(2**24 // encoder.n_inputs, 16)
        dataset = dataset if n_rows <= max_rows else dataset.subsample(max_rows)
        sums = np.zeros((2, encoder.n_inputs))
        for block in dataset.iter_blocks(encoder.n_inputs):
            x, missing_mask = encoder.encode_for_training(block.read())
            weights = np.ones(len(x)) if block.weights is None else block.weights
            weights = asarray_like(weights, x)[:, None]
            if missing_mask is not None:
                weights = weights * cast(~missing_mask, x.dtype)
            sums[0] += to_host((weights * x).sum(0))
            sums[1] += to_host(weights.sum(0))
        total, count = sums * n_rows / len(dataset) * dataset.weight_scale
        return cls(total, count, n_rows * dataset.weight_scale, float(n_rows))

    @classmethod
    def from_encoder_rows(cls, dataset: Dataset, encoder: TableEncoder) -> Self:
        """Return `from_dataset` for the rows of `encoder`, if possible without a pass."""
        is_complete = all(
            (block.summary.count == len(dataset)).all() for block in encoder.blocks
        )
        if encoder.has_one_hot or dataset.weights is not None or not is_complete:
            return cls.from_dataset(dataset, encoder)
        means, weight = (
            to_host_float64(encoder.input_means),
            len(dataset) * dataset.weight_scale,
        )
        return cls(means * weight, np.full(len(means), weight), weight, float(len(dataset)))

    @property
    def means(self) -> np.ndarray:
        """The mean of each input, or 0 if it was never observed."""
        return self.total / self.count.clip(1e-300)

    def count_observed_columns(self, layout: Layout) -> float:
        """Return the mean number of observed values in a row."""
        return float(layout.to_column_mask(self.count[None]).sum() / self.weight)

    def __add__(self, other: SufficientStatistics) -> Self:
        return type(self)(
            *(value + vars(other)[name] for name, value in vars(self).items())
        )

    def scale_to(self, n_rows: float) -> Self:
        """Return the statistics of `n_rows` rows like these."""
        return type(self)(
            *(value * (n_rows / self.n_rows) for value in vars(self).values())
        )

    def select_inputs(self, indices: np.ndarray, is_new: np.ndarray) -> Self:
        """Return the statistics of the inputs at `indices`. New ones have a total of 0."""
        return replace(self, total=self.total[indices] * ~is_new, count=self.count[indices])
