"""`train`, which takes rows and any previous `ModelState` to a new one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from .._backend.arrays import Array, namespace
from .._inference.spectra import compute_spectra, get_whitening
from .._model.hidden import Intercepts
from .._preprocessing.dataset import Dataset
from .._preprocessing.encoders import TableEncoder
from .._preprocessing.fitting import fit_encoder
from .averaging import ParameterAverage
from .config import TrainingConfig, resolve_config
from .incremental import Increment, add_chunk, select_training_rows
from .initialization import initialize_state, make_optimizer, make_zero_model, read_sample
from .model_state import ModelState, StreamState
from .monitor import Monitor, has_diverged
from .optimizer import clip_spectral_norm
from .remapping import remap_parameters
from .request import TrainingRequest
from .state import TrainingState
from .statistics import SufficientStatistics
from .trainer import Trainer, make_divergence_error

_MIN_UPDATES_TO_CALIBRATE = 300
_STREAM_AVERAGING_EXPONENT = 16


class Observer[State](Protocol):
    """Follows training, and may stop it."""

    def begin(self, n_epochs: int, get_snapshot: Callable[[], State]) -> None:
        """Training starts. `get_snapshot` returns the state at any later time."""

    def begin_epoch(self) -> None:
        """An epoch starts."""

    def end_epoch(self) -> bool:
        """The epoch has ended. Return whether to stop."""


class TrainingInterrupted(KeyboardInterrupt):
    """Ctrl-C during training, with what had been learned by then."""

    def __init__(self, state: ModelState) -> None:
        self.state = state


def train(
    request: TrainingRequest,
    previous: ModelState | None,
    X: Array,
    sample_weight: np.ndarray | None,
    X_val: Array,
    observer: Observer[ModelState],
) -> ModelState:
    """Return the state after training on X, from `previous` or from nothing."""
    params = request.params
    dataset = Dataset.from_array(X, sample_weight, sort=params["shuffle"]).drop_empty_rows()
    if not len(dataset):
        if previous is None:
            raise ValueError("Input X holds nothing but NaN.")
        observer.begin(0, lambda: previous)
        return previous
    if previous is None and not request.incremental:
        encoder = fit_encoder(dataset, request.encoder_spec)
        increment = Increment(
            encoder, StreamState(len(dataset)), dataset, reinitializes=True
        )
    else:
        increment = add_chunk(request, dataset, previous)

    early_stopping = (
        X_val is not None
        if params["early_stopping"] == "auto"
        else params["early_stopping"]
    )
    early_stopping = not request.incremental and early_stopping
    validation = None if X_val is None else Dataset.from_array(X_val)
    if early_stopping and validation is None:
        if len(dataset) < 2:
            raise ValueError("early_stopping needs X_val, or more than 1 sample.")
        dataset, validation = dataset.split(params["validation_fraction"], request.seed)
        if previous is None:
            increment = replace(increment, encoder_rows=dataset)
    trainer = _make_trainer(request, dataset, increment, previous)
    monitor = Monitor(
        trainer.dataset,
        validation,
        {} if previous is None else previous.history,
        n_iter_no_change=params["n_iter_no_change"] if early_stopping else None,
        uses_reconstruction=early_stopping == "reconstruction",
        label=request.estimator_name if params["verbose"] else None,
    )
    if increment.encoder_rows is not None:
        spectra = _sample_spectra(trainer.state, increment.encoder_rows, None)
    else:
        spectra = _sample_spectra(
            trainer.state, dataset, previous.spectra if previous else None
        )

    def publish(state: TrainingState) -> ModelState:
        return _publish(request, trainer, state, monitor, increment.stream, spectra)

    observer.begin(trainer.n_epochs, lambda: publish(trainer.state.copy()))
    try:
        for _ in range(trainer.n_epochs):
            observer.begin_epoch()
            trainer.run_epoch()
            if monitor.record_epoch(trainer.state):
                trainer.stop_early(immediately=early_stopping == "reconstruction")
            if observer.end_epoch() or trainer.is_finished:
                break
    except KeyboardInterrupt as error:
        raise TrainingInterrupted(publish(monitor.select_state(trainer.state))) from error
    result = publish(monitor.select_state(trainer.state))
    if request.incremental or result.n_updates < _MIN_UPDATES_TO_CALIBRATE:
        return result  # calibration would take longer than training did, so it waits
    try:
        return result.calibrated
    except KeyboardInterrupt as error:
        raise TrainingInterrupted(result) from error


def _make_trainer(
    request: TrainingRequest,
    dataset: Dataset,
    increment: Increment,
    previous: ModelState | None,
) -> Trainer:
    """Return the trainer for `dataset`, which resumes from `previous` if possible."""
    encoder, encoder_rows, seed = increment.encoder, increment.encoder_rows, request.seed
    n_total_rows = increment.stream.n_rows or len(dataset)
    n_rows = round(n_total_rows) if request.incremental else len(dataset)
    resolve = partial(resolve_config, request.params, incremental=request.incremental)
    if encoder_rows is not None:
        chunk_statistics = None
        statistics = SufficientStatistics.from_encoder_rows(encoder_rows, encoder)
        statistics = statistics.scale_to(n_total_rows)
    else:
        chunk_statistics = SufficientStatistics.from_dataset(dataset, encoder)

    if previous is None or increment.reinitializes:
        assert encoder_rows is not None
        model = make_zero_model(encoder, request.architecture).optimize_for(
            len(encoder_rows)
        )
        config = resolve(model, encoder, statistics, n_rows, is_new=True)
        state = initialize_state(
            model, encoder, encoder_rows, statistics, config, request.initial_noise, seed
        )
        published = state
    else:
        published = previous.make_training_state(request.architecture.mean_field)
        state = _resume(published, previous, encoder, request.incremental)
        state.statistics = (
            statistics if chunk_statistics is None else state.statistics + chunk_statistics
        )
        config = resolve(state.model, encoder, state.statistics, n_rows, is_new=False)
        config = _keep_tuned_penalty(config, request, previous, n_total_rows)
        if encoder_rows is not None:
            sample = read_sample(state, encoder_rows, seed)
            make_optimizer(state, config).update_input_moments(sample, 0.5, n_power_steps=3)

    if not request.incremental:
        return Trainer(state, dataset, config, seed, incremental=False)
    dataset = select_training_rows(
        dataset, chunk_statistics, increment, state, config, seed
    )
    average = None
    if config.averages:
        n_steps = state.n_updates - state.n_updates_at_fit_end
        model = remap_parameters(published.copy(), encoder).model
        average = ParameterAverage(model, n_steps, _STREAM_AVERAGING_EXPONENT)
    return Trainer(state, dataset, config, seed, incremental=True, stream_average=average)


def _resume(
    published: TrainingState, previous: ModelState, encoder: TableEncoder, incremental: bool
) -> TrainingState:
    """Return a copy for `encoder`. A stream resumes from its unaveraged parameters."""
    state = published.copy()
    if incremental and previous.stream.offsets:
        for array, offset in zip(
            state.model.parameters, previous.stream.offsets, strict=True
        ):
            array += offset
    return remap_parameters(state, encoder)


def _keep_tuned_penalty(
    config: TrainingConfig,
    request: TrainingRequest,
    previous: ModelState,
    n_total_rows: float,
) -> TrainingConfig:
    """Keep a penalty that `fit` has tuned. A stream's new rows dilute it."""
    alpha, l1_ratio = (
        previous.resolved_params.get(name, 0) for name in ("alpha", "l1_ratio")
    )
    alpha *= previous.statistics.n_rows / n_total_rows if request.incremental else 1
    was_tuned = request.params["alpha"] == "auto" and previous.n_updates_at_fit_end
    if not was_tuned or alpha <= config.alpha:
        return config
    l1_ratio = l1_ratio if request.params["l1_ratio"] == "auto" else config.l1_ratio
    return replace(config, alpha=alpha, l1_ratio=l1_ratio)


def _sample_spectra(
    state: TrainingState, dataset: Dataset, previous: np.ndarray | None
) -> np.ndarray | None:
    """Return the spectra of up to 512 random rows, from `dataset` and from `previous`."""
    if (whitening := get_whitening(state.encoder)) is None:
        return None
    rng = np.random.default_rng(state.n_updates)
    n_spectra = min(max(2**22 // state.encoder.n_inputs, 16), 512)
    fraction = 1 if previous is None else min(len(dataset) / state.statistics.n_rows, 1)
    n_new = rng.binomial(n_spectra, fraction)
    spectra = compute_spectra(
        whitening, state.encode(dataset.subsample(max(n_new, 1)).read())[0]
    )
    if previous is None:
        return spectra
    return np.concatenate([spectra[:n_new], rng.permutation(previous)])[:n_spectra]


def _publish(
    request: TrainingRequest,
    trainer: Trainer,
    state: TrainingState,
    monitor: Monitor,
    stream: StreamState,
    spectra: np.ndarray | None,
) -> ModelState:
    """Convert `state`, which is the trainer's own or a copy of it, to a `ModelState`."""
    architecture = request.architecture
    clip_spectral_norm(state.model, state.moments.hidden_mean)
    if has_diverged(state, monitor.sample):
        raise make_divergence_error(trainer.config)
    model = state.model.with_operations().astype(state.encoder.reference.dtype)
    if request.incremental:
        stream = replace(stream, offsets=trainer.offsets)
    else:
        stream = StreamState(stream.n_encoder_rows)
    return ModelState(
        base_encoder=state.encoder,
        log_noise=state.log_noise,
        visible_bias=model.visible.bias,
        weights=model.weights,
        intercepts=Intercepts.from_layer(model.hidden, architecture.biased_when_off),
        unit_family=architecture.unit_family,
        convolution=architecture.convolution,
        moments=state.moments,
        statistics=state.statistics,
        chain_states=namespace(state.chains).concat([state.chains, *state.past_chains]),
        calibration="pending" if trainer.config.calibrates and state.n_updates else "none",
        spectra=spectra,
        stream=stream,
        n_updates=state.n_updates,
        n_updates_at_fit_end=state.n_updates_at_fit_end
        if request.incremental
        else state.n_updates,
        seed=request.seed,
        history={name: list(values) for name, values in monitor.history.items()},
        resolved_params=trainer.get_resolved_params(),
    )
