"""The metrics of each epoch, early stopping, and the test for divergence."""

import math
import time

import numpy as np

from .._backend.arrays import Array, asarray_like, cast, to_host
from .._backend.random import CommonRandom
from .._inference.convolutional_scores import estimate_scoring_cost
from .._inference.gibbs import Evidence, GibbsSampler
from .._inference.pseudo_likelihood import compute_losses, sum_losses
from .._preprocessing.dataset import Dataset
from .state import TrainingState

_SCORING_INTERVAL = 20  # updates


def _measure_reconstruction(state: TrainingState, dataset: Dataset) -> tuple[float, float]:
    """Return the mean absolute error in the user's units, and the gates' mean activity."""
    model, encoder = state.model, state.make_scaled_encoder()
    scale = encoder.map_to_inputs(lambda block: block.repeat_for_inputs(block.scale))
    scale = asarray_like(scale, model.reference)
    error = count = activity = 0.0
    for block in dataset.iter_blocks(model.row_width):
        x, missing_mask = state.encode(block.read())
        observed: Array = 1.0 if missing_mask is None else cast(~missing_mask, x.dtype)
        gates, units = model.infer(x, n_steps=20)
        errors = abs(
            model.compute_visible_means(model.hidden.stack_states(gates, units)) - x
        )
        error += float((errors * observed * scale).sum())
        count += math.prod(x.shape) if missing_mask is None else float(observed.sum())
        activity += float(gates.mean(1).sum())
    return error / max(count, 1), activity / len(dataset)


def has_diverged(state: TrainingState, dataset: Dataset) -> bool:
    """Return whether the model reconstructs some rows far worse than their mean does."""
    model = state.model
    if not model.is_finite():
        return True
    x, missing_mask = state.encode(
        dataset[: min(max(2**23 // model.hidden.n_variables, 1), 64)].read()
    )
    observed = 1.0 if missing_mask is None else cast(~missing_mask, x.dtype)
    error, baseline = (
        float(((estimate - x) ** 2 * observed).mean())
        for estimate in (model.reconstruct(x), state.input_means)
    )
    # The errors of bounded inputs are small, so the mean of a few rows is relatively noisy.
    tolerance = 0.05 + 0.5 / len(x) if model.layout.is_binary else 5
    return not error <= 2 * baseline + tolerance


def _score_rows(
    state: TrainingState, dataset: Dataset, max_columns: int = 128
) -> np.ndarray:
    """Estimate each row's pseudo-likelihood from up to `max_columns` random columns."""
    model, encoder, layout = state.model, state.make_scaled_encoder(), state.model.layout
    x, missing_mask = state.encode(
        dataset[: max(2**25 // estimate_scoring_cost(model), 2)].read()
    )
    mask = np.zeros((len(x), layout.n_columns), bool)
    columns = np.random.default_rng(0).permutation(layout.n_columns)[:max_columns]
    mask[:, columns] = True
    if missing_mask is not None:
        mask &= ~to_host(layout.to_column_mask(missing_mask))
    if missing_mask is not None and not layout.ignores_missing:
        evidence = Evidence(x, missing_mask, encoder)
        x = GibbsSampler(model, CommonRandom((0,), len(x)), evidence).run(x, 3)
    scores = sum_losses(encoder, compute_losses(model, encoder, x, mask, exact=False), mask)
    return to_host(scores) * (layout.n_columns / len(columns))


class Monitor:
    """Records the `history`, prints it under any `label`, and keeps the best epoch.

    Training metrics come from a fixed `sample` of about 3% of the rows. `n_iter_no_change`
    enables early stopping, by the validation rows' pseudo-likelihood or, with
    `uses_reconstruction`, by their reconstruction error.
    """

    def __init__(
        self,
        dataset: Dataset,
        validation: Dataset | None,
        history: dict[str, list[float]],
        *,
        n_iter_no_change: int | None,
        uses_reconstruction: bool,
        label: str | None,
    ) -> None:
        self.history = {name: list(values) for name, values in history.items()}
        self.sample = dataset.subsample(min(max(len(dataset) // 32, 16), 1000))
        self._validation, self._n_iter_no_change, self._label = (
            validation,
            n_iter_no_change,
            label,
        )
        self._scored_rows, self._next_scored_update = None, 0
        if (
            validation is not None
            and n_iter_no_change is not None
            and not uses_reconstruction
        ):
            self._scored_rows = validation.subsample(256)
        self._best_state: TrainingState | None = None
        self._best_scores = self._scores = np.array([-math.inf])
        self._n_epochs_since_best, self._last_time = 0, time.perf_counter()

    def record_epoch(self, state: TrainingState) -> bool:
        """Measure the epoch that has just ended, and return whether to stop early."""
        error, activity = _measure_reconstruction(state, self.sample)
        metrics = {"reconstruction_error": error, "gate_activity": activity}
        if self._validation is not None:
            metrics["validation_error"], _ = _measure_reconstruction(
                state, self._validation
            )
            if self._scored_rows is None:
                self._scores = np.array([-metrics["validation_error"]])
        # Scoring can take far longer than an epoch of few rows.
        if self._scored_rows is not None and state.n_updates >= self._next_scored_update:
            self._next_scored_update = state.n_updates + _SCORING_INTERVAL
            self._scores = _score_rows(state, self._scored_rows)
            metrics["validation_score"] = float(self._scores.mean())
        n_previous = len(self.history.get("gate_activity", ()))
        for name in metrics.keys() - self.history.keys():
            self.history[name] = [math.nan] * n_previous
        self.history = dict(sorted(self.history.items()))
        for name, values in self.history.items():
            values.append(metrics.get(name, math.nan))
        if self._label is not None:
            self._print_epoch(state, n_previous + 1)
        return self._n_iter_no_change is not None and self._has_stalled(
            state, self._n_iter_no_change
        )

    def _has_stalled(self, state: TrainingState, n_iter_no_change: int) -> bool:
        self._n_epochs_since_best += 1
        if self._best_state is None or self._scores.mean() > self._best_scores.mean():
            self._best_state, self._best_scores = state.copy(), self._scores
            self._n_epochs_since_best = 0
        # An epoch of few rows is too short to show progress through the noise.
        min_updates = max(
            1.5 * self._best_state.n_updates, self._best_state.n_updates + 200
        )
        has_waited = self._scored_rows is None or state.n_updates >= min_updates
        return self._n_epochs_since_best >= n_iter_no_change and has_waited

    def select_state(self, last: TrainingState) -> TrainingState:
        """Return `last`, unless the best epoch beats it by two standard errors."""
        if self._best_state is None:
            return last
        if self._scored_rows is not None:
            self._scores = _score_rows(last, self._scored_rows)
        gains = self._best_scores - self._scores
        return (
            last
            if gains.mean() <= 2 * gains.std() / math.sqrt(len(gains))
            else self._best_state
        )

    def _print_epoch(self, state: TrainingState, epoch: int) -> None:
        score = _score_rows(state, self.sample[:32], max_columns=16).mean()
        start, self._last_time = self._last_time, time.perf_counter()
        print(
            f"[{self._label}] Iteration {epoch}, pseudo-likelihood = {score:.2f}, "
            f"time = {self._last_time - start:.2f}s"
        )
