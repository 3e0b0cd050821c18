"""The arrays that updates change in place."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._backend.arrays import Array, asarray_like, cast, namespace, to_host_float64
from .._inference.tempering import AnnealingPath
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import ColumnEncoder, TableEncoder
from .statistics import Moments, SufficientStatistics


@dataclass(frozen=True)
class InputLimits:
    """Per-input constants of training, as float32 arrays on the model's device.

    Attributes
    ----------
    min_variance : array of shape (n_inputs,)
        The variance of the model's own noise in each input, if it can exceed the data's.
    mean_bounds : array of shape (2, n_inputs)
        The range for the chains' means, before `TrainingState.scale_inputs`.
    is_continuous : array of shape (n_inputs,)
        1 for the inputs whose noise is learned, and 0 for the others.
    max_log_noise : array of shape (n_inputs,)
        The `log_noise` at which the noise equals the column's standard deviation.
    """

    min_variance: Array
    mean_bounds: Array
    is_continuous: Array
    max_log_noise: Array

    @classmethod
    def from_encoder(cls, encoder: TableEncoder) -> Self:
        """Return the limits for the data that `encoder` was fitted on."""
        limits = encoder.map_to_inputs(_compute_limits)
        limits = asarray_like(
            limits, encoder.reference, namespace(encoder.reference).float32
        )
        return cls(limits[0], limits[1:3], limits[3], limits[4])

    def select_inputs(self, inputs: Array) -> Self:
        """Return the limits of `inputs`."""
        return type(self)(*(array[..., inputs] for array in vars(self).values()))


def _compute_limits(encoder: ColumnEncoder) -> np.ndarray:
    family, (low, high) = encoder.family, to_host_float64(encoder.standardized_range)
    min_variance, max_log_noise = 0 * high, 0 * high
    if family.continuous:
        ratios = encoder.summary.variance / to_host_float64(encoder.scale) ** 2
        min_variance, max_log_noise = (
            1 + 0 * high,
            np.log(np.where(ratios > 1.001, ratios, 1)) / 2,
        )
    elif encoder.input_range != (0, 1):
        # A count's variance grows with its mean, up to the middle of a bounded support.
        min_variance = high.clip(None, family.support[1] / 2)
    margin = (high - low) / 2 + 4 if family.growth > 1 else np.inf
    limits = (
        min_variance,
        low - margin,
        high + margin,
        0 * high + family.continuous,
        max_log_noise,
    )
    return encoder.repeat_for_inputs(np.array(limits))


@dataclass
class TrainingState:
    """A float32 model and everything else that changes as it trains.

    Attributes
    ----------
    encoder : TableEncoder
        The fixed part of the map from the user's units.
    log_noise : array of shape (n_inputs,) or None
        The learned part: the model sees the encoder's inputs divided by ``exp(log_noise)``.
        None if no input is continuous.
    chains : array of shape (n_chains, n_variables)
        The hidden states of the persistent chains; Boolean if the units are binary.
    past_chains : tuple of arrays
        Some earlier values of `chains`, with the latest first.
    n_updates_at_fit_end : int
        The value of `n_updates` when `fit` last ended, or 0.
    """

    model: GatedRBM
    encoder: TableEncoder
    log_noise: Array
    limits: InputLimits
    moments: Moments
    statistics: SufficientStatistics
    chains: Array
    n_updates: int = 0
    n_updates_at_fit_end: int = 0
    past_chains: tuple[Array, ...] = ()

    def copy(self) -> Self:
        """Return a float32 copy that later updates do not affect."""
        return replace(
            self,
            model=self.model.astype(namespace(self.chains).float32, copy=True),
            log_noise=None if self.log_noise is None else self.log_noise + 0,
            moments=Moments(**{name: a + 0 for name, a in vars(self.moments).items()}),
            chains=cast(self.chains, self.chains.dtype, copy=True),
        )

    def scale_inputs(self, x: Array, power: int = 1) -> Array:
        """Convert the encoder's inputs, or a `power` of them, to the model's."""
        if self.log_noise is None:
            return x
        return x * namespace(x).exp(-power * self.log_noise)

    def encode(self, X: Array) -> tuple[Array, Array]:
        """Return the model's inputs for training rows X, and their missing mask."""
        x, missing_mask = self.encoder.encode_for_training(X)
        return self.scale_inputs(x), missing_mask

    @property
    def input_means(self) -> Array:
        """The training means of the model's inputs."""
        return self.scale_inputs(
            asarray_like(self.encoder.input_means, self.model.reference)
        )

    def make_scaled_encoder(self) -> TableEncoder:
        """Return the encoder with the current `log_noise` applied."""
        return self.encoder.rescale(self.log_noise)

    def make_annealing_path(self) -> AnnealingPath:
        """Return the path from independent variables with the data's means to the model."""
        input_mean = self.scale_inputs(self.moments.input_mean)
        return AnnealingPath.from_means(self.model, input_mean, self.moments.hidden_mean)
