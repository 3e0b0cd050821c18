"""`fine_tune`, which trains pre-trained layers and a new head to predict targets.

A *trial* trains one copy of the network for each validation fold, with early stopping. If
there are unlabeled rows, another trial uses them. The average of the best trial's copies
then continues on all rows, while the learning rate decays to zero.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._backend.arrays import asarray_like, is_all_finite, namespace, to_host
from .._backend.random import RandomStream, make_random
from .._inference.posterior import Posterior
from .._training.fit import Observer
from .calibration import compute_margin_std, estimate_class_priors, fit_margin_scale
from .examples import Batches, BatchLoader, Examples
from .inputs import InputEncoder
from .losses import CrossEntropy, Loss
from .network import Layer, Network
from .schedule import BatchSchedule
from .trainer import OptimizerConfig, Trainer

_BASE_LEARNING_RATE = 2.0
_MIN_ROWS_TO_VALIDATE = 10  # Duplicates count once.
_ROUND_GROWTH_FACTOR = 1.3
_N_UPDATES_NO_CHANGE = 200
_N_FINAL_ROUNDS = 4
_RESTART_WEIGHT_FACTOR = 0.1
_RESTART_RATE_FACTOR = 0.2
_N_MARGIN_STD_ROWS = 500
_N_CLASS_PRIOR_ROWS = 5000


@dataclass(frozen=True)
class FineTuningRequest:
    """The model, the data and the parameters that an estimator passes to `fine_tune`.

    Attributes
    ----------
    posterior : Posterior
        That of the first layer, which encodes and imputes the rows.
    """

    estimator_name: str
    params: dict[str, Any]
    stack: list[Layer]
    posterior: Posterior
    loss: Loss
    labeled: Examples
    unlabeled: Examples | None
    validation: Examples | None
    seed: int

    @property
    def is_table(self) -> bool:
        """Whether the first layer is dense, and has inputs for bins or categories."""
        model = self.posterior.model
        return model.layout.has_one_hot and not model.weights.is_convolutional


@dataclass(frozen=True)
class FineTuningResult:
    """A calibrated network and its history. `is_incomplete` is as in `InputEncoder`."""

    network: Network
    is_incomplete: np.ndarray
    n_updates: int
    uses_unlabeled: bool
    history: dict[str, list[Any]]


@dataclass(frozen=True)
class _TrialResult:
    """The average of a trial's networks after a round.

    Attributes
    ----------
    losses, baseline_loss : ndarray, float
        The results of `fit_margin_scale` for the validation rows.
    margin_std : float or None
        That of a calibrated network on training rows. The final one is scaled to match it.
    """

    network: Network
    config: OptimizerConfig
    n_updates: int = 0
    perturbation_norm: float = 0.0
    losses: Any = None
    baseline_loss: float = 0.0
    margin_std: float | None = None

    def is_better_than(self, other: _TrialResult, n_standard_errors: float) -> bool:
        """Return whether the mean loss is lower by over `n_standard_errors`."""
        differences = other.losses - self.losses
        standard_error = differences.std() / math.sqrt(len(differences))
        return bool(differences.mean() > n_standard_errors * standard_error)


class _Split(NamedTuple):
    """Indices into the labeled examples, and into those that validate."""

    train: np.ndarray
    validation: np.ndarray


def _make_round_boundaries(max_updates: int) -> list[int]:
    """Return 0, and the geometrically spaced update counts at which to validate."""
    n_rounds = max(int(math.log(max_updates / 16, _ROUND_GROWTH_FACTOR)), 0) + 1
    exponents = reversed(range(n_rounds))
    return [0, *(round(max_updates / _ROUND_GROWTH_FACTOR**i) for i in exponents)]


class _Search:
    """Runs the trials and the final phase."""

    def __init__(
        self, request: FineTuningRequest, observer: Observer[FineTuningResult]
    ) -> None:
        self.request, self.observer = request, observer
        params, labeled = request.params, request.labeled
        self.validates = params["early_stopping"] and (
            request.validation is not None
            or labeled.groups.max() + 1 >= _MIN_ROWS_TO_VALIDATE
        )
        self.host_rng = np.random.default_rng((request.seed, RandomStream.FINE_TUNING))
        self.all_indices = np.arange(len(labeled))
        self.splits = self._make_splits()
        self.schedule = BatchSchedule.from_stack(
            request.stack,
            params["max_updates"],
            n_rows=len(labeled),
            n_folds=len(self.splits),
            has_unlabeled=bool(request.unlabeled),
        )
        model = request.posterior.model
        model = model.astype(namespace(model.reference).float32)
        model = model.optimize_for(300 * self.schedule.max_updates, is_training=True)
        self.rng = make_random((request.seed, RandomStream.FINE_TUNING, 1), model.reference)

        posterior = replace(request.posterior, model=model)
        encoder = InputEncoder.from_rows(posterior, labeled.rows)
        self.labeled = BatchLoader(labeled, encoder, posterior)
        self.unlabeled, validation = (
            BatchLoader(examples, encoder, posterior) if examples else None
            for examples in (request.unlabeled, request.validation)
        )
        self.validation = validation or self.labeled
        self.subsample = self.host_rng.permutation(self.splits[0].train)[
            :_N_MARGIN_STD_ROWS
        ]

        self.baseline = request.loss.fit_baseline(labeled.y, labeled.rows.weights)
        config = OptimizerConfig(
            encoder,
            request.loss,
            asarray_like(self.baseline, model.reference),
            learning_rate=_BASE_LEARNING_RATE * params["learning_rate"],
            dropout=params["dropout"],
            # With a weight for each bin, a small table is easily overfitted.
            weight_decay=1 / len(labeled) if request.is_table else 0.0,
        )
        n_indicators = len(encoder.indicator_columns)
        network = Network.from_stack(request.stack, n_indicators, config.baseline)
        self.initial = _TrialResult(network.with_operations(model.ops), config)
        self.latest, self.is_stopped = self.initial, False
        self.history: dict[str, list[Any]] = {
            name: [] for name in ("n_updates", "uses_unlabeled", "validation_loss")
        }

    def _make_splits(self) -> list[_Split]:
        request, indices = self.request, self.all_indices
        if request.validation is not None:
            return [_Split(indices, np.arange(len(request.validation)))]
        if not self.validates:
            return [_Split(indices, indices)]
        folds = request.labeled.make_folds(self.host_rng)
        return [_Split(np.setdiff1d(indices, fold), fold) for fold in folds]

    def _compute_margins(
        self, network: Network, loader: BatchLoader, indices: np.ndarray
    ) -> np.ndarray:
        """Return the raw predictions minus the baseline, on the host."""
        blocks = [to_host(network.predict_raw(x)) for x, _ in loader.iter_blocks(indices)]
        return np.concatenate(blocks) - self.baseline

    def _compute_margin_std(self, network: Network) -> float:
        margins = self._compute_margins(network, self.labeled, self.subsample)
        return compute_margin_std(self.request.loss, margins)

    def _make_batches(
        self, indices: np.ndarray, config: OptimizerConfig
    ) -> tuple[Batches, Batches | None]:
        """Return minibatches of the labeled rows at `indices`, and of unlabeled rows."""
        if not (self.unlabeled and config.uses_unlabeled):
            batch_size = self.schedule.get_batch_size(len(indices))
            return self.labeled.iter_batches(indices, batch_size, self.host_rng), None
        n_labeled, n_unlabeled = self.schedule.get_semi_supervised_batch_sizes()
        unlabeled_indices = np.arange(len(self.unlabeled.examples))
        return (
            self.labeled.iter_batches(indices, n_labeled, self.host_rng),
            self.unlabeled.iter_batches(unlabeled_indices, n_unlabeled, self.host_rng),
        )

    def _validate(self, networks: list[Network], trainers: list[Trainer]) -> _TrialResult:
        """Evaluate each network on its validation fold, and average the networks."""
        margins = [
            self._compute_margins(network, self.validation, split.validation)
            for network, split in zip(networks, self.splits, strict=True)
        ]
        indices = np.concatenate([split.validation for split in self.splits])
        examples = self.validation.examples
        scale, losses, baseline_loss = fit_margin_scale(
            self.request.loss,
            self.baseline,
            np.concatenate(margins),
            examples.y[indices],
            examples.weights[indices],
        )
        average = networks[0].copy()
        for count, network in enumerate(networks[1:], 2):
            average.move_toward(network, 1 / count)
        return _TrialResult(
            average,
            trainers[0].config,
            trainers[0].n_updates,
            float(np.mean([trainer.perturbation_norm for trainer in trainers])),
            losses,
            baseline_loss,
            scale * self._compute_margin_std(networks[0]),
        )

    def _end_round(self, result: _TrialResult, message: str) -> None:
        if self.request.params["verbose"]:
            name = self.request.estimator_name
            rows = "all" if result.config.uses_unlabeled else "labelled"
            print(f"[{name}] {result.n_updates} updates on {rows} rows, {message}")
        self.latest = result
        self.is_stopped |= self.observer.end_epoch()

    def run_trial(self, network: Network, config: OptimizerConfig) -> _TrialResult:
        """Train a copy of `network` on each split, and return the best round."""
        trainers = [Trainer(network.copy(), config, self.rng) for _ in self.splits]
        batches = [self._make_batches(split.train, config) for split in self.splits]
        best, best_loss, last_improvement = None, math.inf, 0
        for start, stop in pairwise(_make_round_boundaries(self.schedule.max_updates)):
            self.observer.begin_epoch()
            networks = [
                trainer.run_round(*iterators, stop - start)
                for trainer, iterators in zip(trainers, batches, strict=True)
            ]
            result = self._validate(networks, trainers)
            loss = float(result.losses.mean())
            if loss < 0.997 * best_loss:
                last_improvement = stop
            if best is None or loss < best_loss:
                best, best_loss = result, loss
            self.history["n_updates"].append(stop)
            self.history["uses_unlabeled"].append(config.uses_unlabeled)
            self.history["validation_loss"].append(loss)
            self._end_round(result, f"validation loss {loss:.5f}")
            # If the targets depend only on interactions, the loss starts on a plateau.
            has_learned = best_loss < 0.97 * best.baseline_loss
            has_converged = stop > 2 * last_improvement + _N_UPDATES_NO_CHANGE
            if self.is_stopped or (has_learned and has_converged):
                break
        assert best is not None
        return best

    def run_supervised_trials(self) -> _TrialResult:
        """Return the best trial on the labeled rows alone.

        If the first one overfits at once, a second starts from smaller weights at a lower
        rate. That keeps the network nearly linear for longer, which suits few rows.
        """
        network, config = self.initial.network, self.initial.config
        best = self.run_trial(network, config)
        if best.n_updates > _N_UPDATES_NO_CHANGE or self.is_stopped:
            return best
        input_mean = self.labeled.load(self.subsample[:100])[0].mean(0)
        candidate = self.run_trial(
            network.scale_first_layer(_RESTART_WEIGHT_FACTOR, input_mean),
            replace(config, learning_rate=_RESTART_RATE_FACTOR * config.learning_rate),
        )
        return candidate if candidate.is_better_than(best, 1) else best

    def make_semi_supervised_config(self, supervised: _TrialResult) -> OptimizerConfig:
        """Return the config for unlabeled rows, with class priors from `supervised`."""
        assert self.unlabeled
        config, priors = self.initial.config, None
        if isinstance(config.loss, CrossEntropy):
            indices = self.host_rng.permutation(len(self.unlabeled.examples))
            margins = self._compute_margins(
                self._calibrate(supervised), self.unlabeled, indices[:_N_CLASS_PRIOR_ROWS]
            )
            n_labeled = len(self.all_indices)
            priors = estimate_class_priors(config.loss, self.baseline, margins, n_labeled)
        rate = config.learning_rate / 2
        return replace(config, learning_rate=rate, uses_unlabeled=True, class_priors=priors)

    def run_final_phase(self, result: _TrialResult, n_updates: int) -> _TrialResult:
        """Continue from `result` on all rows, while the learning rate decays to zero."""
        trainer = Trainer(result.network.copy(), result.config, self.rng)
        trainer.perturbation_norm = result.perturbation_norm
        trainer.n_updates = result.n_updates
        batches = self._make_batches(self.all_indices, result.config)
        for steps in np.array_split(np.arange(n_updates), _N_FINAL_ROUNDS):
            if self.is_stopped:
                break
            self.observer.begin_epoch()
            for step in steps.tolist():
                trainer.update(*batches, min((step + 1) / 20, 1) * (1 - step / n_updates))
            result = replace(result, network=trainer.network, n_updates=trainer.n_updates)
            self._end_round(result, "none held out")
        return result

    def calibrate_on_training_rows(self, result: _TrialResult) -> _TrialResult:
        """Set `margin_std` without validation rows, so that label smoothing limits it."""
        examples = self.labeled.examples
        margins = self._compute_margins(result.network, self.labeled, self.all_indices)
        scale, *_ = fit_margin_scale(
            self.request.loss, self.baseline, margins, examples.y, examples.weights
        )
        return replace(result, margin_std=scale * self._compute_margin_std(result.network))

    def _calibrate(self, result: _TrialResult) -> Network:
        """Return a copy of the network, with its head scaled to `result.margin_std`."""
        network, baseline = result.network.copy(), result.config.baseline
        if result.margin_std is not None:
            scale = result.margin_std / (self._compute_margin_std(network) + 1e-30)
            *_, weights, bias = network.get_parameters()
            weights *= scale
            bias[...] = baseline + scale * (bias - baseline)
        return network

    def make_result(self, trial: _TrialResult) -> FineTuningResult:
        """Return the calibrated network of `trial`, or raise if it has diverged."""
        network = self._calibrate(trial)
        if not all(map(is_all_finite, network.get_parameters())):
            raise ValueError("Fine-tuning diverged. Lower learning_rate.")
        return FineTuningResult(
            network,
            trial.config.encoder.is_incomplete,
            trial.n_updates,
            trial.config.uses_unlabeled,
            self.history,
        )


def fine_tune(
    request: FineTuningRequest, observer: Observer[FineTuningResult]
) -> FineTuningResult:
    """Return the fine-tuned network, without modifying `request.stack`."""
    search = _Search(request, observer)
    n_trials = search.validates * (3 if request.unlabeled else 2)
    n_rounds = len(_make_round_boundaries(search.schedule.max_updates)) - 1
    observer.begin(
        n_trials * n_rounds + _N_FINAL_ROUNDS, lambda: search.make_result(search.latest)
    )
    if not search.validates:
        result, has_few_labels = search.initial, request.params["early_stopping"]
        # So few labels cannot show that a table's unlabeled rows help.
        if request.unlabeled and not (request.is_table and has_few_labels):
            result = replace(result, config=search.make_semi_supervised_config(result))
        result = search.run_final_phase(result, search.schedule.max_updates)
        if has_few_labels and isinstance(request.loss, CrossEntropy):
            result = search.calibrate_on_training_rows(result)
        return search.make_result(result)

    best = search.run_supervised_trials()
    if request.unlabeled and not search.is_stopped:
        config = search.make_semi_supervised_config(best)
        candidate = search.run_trial(search.initial.network, config)
        # A table's classes rarely form clusters, so its improvement must be significant.
        if candidate.is_better_than(best, 2 if request.is_table else 0):
            best = candidate
    min_updates = search.schedule.get_min_final_updates(len(request.labeled))
    n_updates = max(math.ceil(best.n_updates / 2), min_updates)
    was_improving = _ROUND_GROWTH_FACTOR * best.n_updates >= search.schedule.max_updates - 1
    if best.config.uses_unlabeled and was_improving:
        # Labels propagate slowly through the unlabeled rows.
        n_updates = 4 * best.n_updates
    return search.make_result(search.run_final_phase(best, n_updates))
