"""The result of training, which an estimator holds and saves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from .._backend.arrays import Array, namespace
from .._backend.random import RandomStream, make_random
from .._inference.gibbs import Evidence
from .._inference.posterior import Posterior
from .._inference.sampling import sample_rows
from .._inference.tempering import AnnealingPath
from .._model.convolution import repeat_layer
from .._model.hidden import Intercepts
from .._model.patches import Pair
from .._model.rbm import GatedRBM
from .._model.visible import VisibleLayer
from .._model.weights import DenseWeights
from .._preprocessing.encoders import TableEncoder
from .._preprocessing.family_selection import MAX_SPARSE_DENSITY
from .._preprocessing.replay import ReplayBuffer
from ..families import Family
from ..families._registry import as_family
from .calibration import calibrate_biases
from .config import N_STORED_STATES
from .request import ConvolutionShape
from .state import InputLimits, TrainingState
from .statistics import Moments, SufficientStatistics


@dataclass(frozen=True)
class StreamState:
    """What `partial_fit` keeps between chunks. Only `n_encoder_rows` is saved.

    Attributes
    ----------
    n_encoder_rows : float
        The number of rows that the model had seen when its encoder was last fitted.
    n_rows : float
        The number that it has seen in all; 0 until the first chunk after `fit` or loading.
    n_real_rows : int
        The number of those that were added to `buffer`.
    is_complete : bool
        Whether `buffer` also represents the others, by samples of the model.
    n_out_of_range : ndarray of shape (n_features,) or 0
        The number of values outside the encoder's `training_range` since it was fitted.
    offsets : sequence of arrays
        The last parameters minus the published ones, if those are a `ParameterAverage`.
    """

    n_encoder_rows: float = 0
    buffer: ReplayBuffer = field(default_factory=ReplayBuffer)
    n_rows: float = 0
    n_real_rows: int = 0
    is_complete: bool = True
    n_out_of_range: Any = 0
    offsets: Sequence[Array] = ()


@dataclass(frozen=True)
class ModelState:
    """Everything that a fitted estimator knows. Training never modifies one.

    Attributes
    ----------
    base_encoder, log_noise, moments, statistics, n_updates, n_updates_at_fit_end
        As in `TrainingState`. The property `encoder` combines the first two.
    unit_family : str or Family
        The family of the units, as it was requested.
    chain_states : array of shape (n_states, n_variables)
        Present and past states of the persistent chains, from which sampling starts.
    calibration : {"none", "pending", "done"}
        The status of `calibrate_biases`. After `partial_fit` or a short `fit`, it waits
        for the first call of `sample`.
    spectra : ndarray or None
        The result of `compute_spectra` for some training rows, if they were whitened.
    history : dict of lists
        The metrics of each epoch.
    resolved_params : dict
        The value that each parameter which may be "auto" had in the last training.
    """

    base_encoder: TableEncoder
    log_noise: Array
    visible_bias: Array
    weights: DenseWeights
    intercepts: Intercepts
    unit_family: str | Family
    convolution: ConvolutionShape | None
    moments: Moments
    statistics: SufficientStatistics
    chain_states: Array
    calibration: Literal["none", "pending", "done"]
    spectra: np.ndarray | None
    stream: StreamState
    n_updates: int
    n_updates_at_fit_end: int
    seed: int
    history: dict[str, list[float]]
    resolved_params: dict[str, Any]

    @cached_property
    def encoder(self) -> TableEncoder:
        """The map between the user's units and the model's inputs."""
        return self.base_encoder.rescale(self.log_noise)

    @property
    def has_converged_chains(self) -> bool:
        """Whether `chain_states` represent the model, so that a few sweeps give samples."""
        are_many = len(self.chain_states) > N_STORED_STATES / 2 and self.n_updates > 0
        return (are_many or self.calibration != "none") and self.convolution is None

    @property
    def has_grayscale_images(self) -> bool:
        """Whether the rows consisted of intensities, and were not sparse counts."""
        first, *others = self.encoder.blocks
        is_dense = first.summary.density.mean() > MAX_SPARSE_DENSITY
        return bool(not others and is_dense and self.encoder.has_intensities())

    def make_model(self, mean_field: bool = False, grid: Pair | None = None) -> GatedRBM:
        """Return the model, which shares this state's weights and visible biases."""
        hidden = self.intercepts.to_layer(as_family(self.unit_family), mean_field)
        visible = VisibleLayer(self.base_encoder.layout, self.visible_bias)
        return GatedRBM(visible, self.weights, repeat_layer(hidden, self.weights, grid))

    def make_sampling_model(self, n_rows: int) -> GatedRBM:
        """Return the float32 model, for passes of `n_rows` in all."""
        float32 = namespace(self.chain_states).float32
        return self.make_model().astype(float32).optimize_for(n_rows)

    def make_posterior(self, model: GatedRBM) -> Posterior:
        """Return the posterior over missing values, for a `model` made from this state."""
        seed = self.seed, RandomStream.IMPUTATION
        return Posterior(model, self.encoder, self.chain_states, seed)

    def make_training_state(self, mean_field: bool = False) -> TrainingState:
        """Return the state to resume training from. Copy it before any update."""
        return TrainingState(
            model=self.make_model(mean_field),
            encoder=self.base_encoder,
            log_noise=self.log_noise,
            limits=InputLimits.from_encoder(self.base_encoder),
            moments=self.moments,
            statistics=self.statistics,
            chains=self.chain_states,
            n_updates=self.n_updates,
            n_updates_at_fit_end=self.n_updates_at_fit_end,
        )

    def make_annealing_path(self, n_rows: int) -> AnnealingPath:
        """Return the path to `make_sampling_model`."""
        state = replace(self.make_training_state(), model=self.make_sampling_model(n_rows))
        return state.make_annealing_path()

    @cached_property
    def calibrated(self) -> Self:
        """The state after `calibrate_biases`, if that is pending."""
        if self.calibration != "pending":
            return self
        model = self.make_sampling_model(30 * N_STORED_STATES)
        model.visible = model.visible.astype(model.reference.dtype, copy=True)
        state = replace(self.make_training_state(), model=model)
        seed = self.seed, RandomStream.CALIBRATION, self.n_updates
        calibrate_biases(state, make_random(seed, model.reference))
        bias = model.visible.astype(self.visible_bias.dtype).bias
        return replace(
            self, visible_bias=bias, chain_states=state.chains, calibration="done"
        )

    def sample(
        self,
        n_samples: int,
        *,
        seed: tuple[int, ...],
        n_steps: int | str = "auto",
        return_means: bool | str = "auto",
        evidence: Evidence | None = None,
        given: Array = None,
        n_jobs: int | None = None,
        report_progress: Callable[[float], None] = lambda fraction: None,
    ) -> Array:
        """Return samples in the user's units; see `sample_rows`."""
        state = self.calibrated
        if isinstance(n_steps, str):
            n_steps = 10 if state.has_converged_chains else 200
        if isinstance(return_means, str):
            return_means = state.has_grayscale_images
        return sample_rows(
            state.make_posterior(state.make_sampling_model(2 * n_samples * int(n_steps))),
            n_samples,
            evidence=evidence or Evidence(),
            given=given,
            spectra=state.spectra,
            n_steps=int(n_steps),
            # After calibration, the stored states weight the modes better than the model.
            uses_metropolis=state.calibration != "done" and state.convolution is None,
            return_means=return_means,
            seed=seed,
            n_jobs=n_jobs,
            report_progress=report_progress,
        )
