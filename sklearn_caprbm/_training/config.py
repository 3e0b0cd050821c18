"""`TrainingConfig`, and the rules behind every training parameter that may be "auto".

The constants were chosen on the scorecard's validation rows.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend.arrays import Array, to_host
from .._model.convolution import ConvolutionalWeights
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import TableEncoder
from ..families._base import link_with_margin
from .statistics import SufficientStatistics

N_STORED_STATES = 2048
DEFAULT_BATCH_SIZE = 100
_MIN_UPDATES = 600
_PATCHES_PER_BATCH = 2000


@dataclass(frozen=True)
class TrainingConfig:
    """The estimator's training parameters, with every choice made."""

    # The negative phase.
    is_persistent: bool
    uses_metropolis: bool
    uses_tempering: bool
    uses_data_chains: bool  # chains that start at the data, beside the persistent ones
    binarizes: bool  # whether intensities are sampled to 0 or 1 for each update
    n_gibbs_steps: int
    n_chains: int
    n_stored_states: int  # of the chains, for sampling to start from

    # Step sizes; see `Optimizer.compute_rates`.
    solver: str
    learning_rate: float | None  # None is automatic
    safety_factor: float  # the automatic rate, as a fraction of the stable one
    max_rate_boost: float  # for Gaussian inputs whose noise has fallen
    unit_rate_ratio: float  # the units' rate over the gates'
    decays: bool
    centering_weight: float  # of a minibatch in the moving average of the hidden state
    noise_floors: tuple[float, float] | None  # see `update_noise`; None fixes the noise

    # The length of training, and its end.
    batch_size: int
    n_iter: int
    n_fit_updates: float  # of a `fit` on these rows, but no more than with n_iter="auto"
    shuffle: bool
    averages: bool  # whether the result is a `ParameterAverage`
    calibrates: bool  # whether `calibrate_biases` follows

    # Regularization.
    alpha: float  # the initial penalty
    l1_ratio: float
    n_held_out: (
        int  # rows that are left out of the first half of `fit`, to tune the penalty
    )
    max_alpha: float  # of that tuning
    tuned_l1_ratio: float  # of the penalty that it adds
    prior_slope: float  # see `make_prior_mean`
    sparsity_target: float | None
    sparsity_cost: float
    decorrelation: float  # the penalty on gates that copy each other, over `sparsity_cost`
    initial_gate_offset: float  # by which gates start below their target's logit


def _get_param(params: dict[str, Any], name: str, automatic_value: Any) -> Any:
    return automatic_value if params[name] == "auto" else params[name]


def _select_n_updates(model: GatedRBM, n_rows: int) -> float:
    n_updates = 20 * math.sqrt(n_rows)
    # With Gaussian layers, the units would in the end take over from their gates.
    is_gaussian = model.layout.has_continuous and model.hidden.family.continuous
    if not (model.layout.has_one_hot or is_gaussian):
        # A small model's updates are cheap, so it gets many, up to 6 for each row.
        n_cheap = min(4e9 / model.weights.n_multiplications, 6000, 6 * n_rows)
        n_updates = max(2.5 * n_updates, n_cheap)
    return min(max(n_updates, _MIN_UPDATES), 20_000)


def _select_alpha(model: GatedRBM, n_rows: float) -> float:
    """Return the minimum penalty: a prior on the weights, or what keeps chains mixing."""
    layout, prior = model.layout, 4 / n_rows
    if layout.ignores_missing:
        return min(60 / n_rows, 0.04)
    if layout.has_one_hot:
        return prior
    # The wider the rows, the higher the energy barriers that given weights make.
    for_mixing = layout.n_columns / 200_000 if layout.is_binary else math.inf
    return min(max(1.5 * prior, for_mixing), 0.004)


def compute_rate_boost(dispersion: Array) -> Array:
    """Return a factor on the rate, given the inputs' variance over that of their noise.

    Steps are divided by the variance. If the gates explain most of it, they would be too
    short for the noise, and rare modes would stay blurred.
    """
    return (dispersion / 2).clip(1, 20)


def _compute_dispersion(encoder: TableEncoder) -> Array:
    """Return the median ratio of a column's variance to what its family alone gives it."""
    ratios = []
    for block in encoder.blocks:
        family = block.family
        logits = link_with_margin(family, block.input_means, block.min_probability)
        variance = (family.mean(logits + 0.05) - family.mean(logits - 0.05)) / 0.1
        ratios.append(block.summary.variance / to_host(variance * block.scale**2))
    return np.median(np.concatenate(ratios))


def _select_safety_factor(model: GatedRBM, encoder: TableEncoder, batch_size: int) -> float:
    layout, factor = model.layout, min(batch_size / DEFAULT_BATCH_SIZE, 1) ** 0.5
    if layout.ignores_missing:
        return 0.25 * factor  # a row's few values give a noisy gradient
    if layout.is_binary or layout.has_one_hot:
        # On few inputs, units are alike and their steps add up.
        return 0.75 * min(layout.n_inputs / 150, 1) ** 0.5 * factor
    if layout.has_continuous:
        return factor
    is_bounded = model.hidden.family.growth == 1
    return (
        0.5
        * float(compute_rate_boost(_compute_dispersion(encoder)) if is_bounded else 1)
        * factor
    )


def _select_unit_rate_ratio(model: GatedRBM) -> float:
    """Unbounded units amplify their own growth, most of all through unbounded inputs."""
    if model.hidden.family.growth == 1:
        return 1.0
    return 0.1 if model.layout.is_bounded else 0.01


def _select_noise_floors(model: GatedRBM, is_real_matrix: bool) -> tuple[float, float]:
    """Less noise would fit the training rows better, but chains would stop mixing."""
    if not model.hidden.family.continuous:
        return 0.1 if is_real_matrix else 0.3, 0.3
    # On wide data, the gates of Gaussian units would also stay on and say little.
    floor = min(max(math.sqrt(model.layout.n_inputs / 400), 0.3), 0.95)
    return floor, floor


def _select_batch_size(model: GatedRBM, n_rows_read: float) -> int:
    """Training that reads few rows in all needs smaller batches, to make enough updates."""
    if model.layout.ignores_missing:
        return 32  # more rows would touch more columns, at a greater cost
    return int(
        min(max(n_rows_read / _MIN_UPDATES, DEFAULT_BATCH_SIZE // 2), DEFAULT_BATCH_SIZE)
    )


def resolve_config(
    params: dict[str, Any],
    model: GatedRBM,
    encoder: TableEncoder,
    statistics: SufficientStatistics,
    n_rows: int,
    *,
    is_new: bool,
    incremental: bool,
) -> TrainingConfig:
    """Resolve `params` for training on `n_rows`, the latest of those in `statistics`.

    `is_new` says that the model is untrained, and `incremental` that more rows may follow.
    """
    layout, hidden, algorithm = model.layout, model.hidden, params["algorithm"]
    is_table, are_ratings = layout.has_one_hot, layout.ignores_missing
    is_real_matrix = layout.has_continuous and not (is_table or are_ratings)
    n_total_rows = max(statistics.n_rows, n_rows)
    n_observed = max(statistics.count_observed_columns(layout), 1)

    # A row of ratings has a model of its own columns, so chains cannot persist.
    is_persistent = algorithm != "cd" and not are_ratings
    uses_metropolis = is_persistent and algorithm == "auto"
    n_rows_read = _get_param(params, "n_iter", math.inf) * float(n_rows)
    batch_size = _get_param(params, "batch_size", _select_batch_size(model, n_rows_read))
    batch_size = min(batch_size, n_rows)
    n_updates, n_batches = _select_n_updates(model, n_rows), math.ceil(n_rows / batch_size)
    n_iter = _get_param(params, "n_iter", math.ceil(n_updates / n_batches))

    rate, decays = (
        _get_param(params, "learning_rate", None),
        params["learning_rate_schedule"] == "decay",
    )
    has_boost = rate is None and is_real_matrix and hidden.family.growth == 1

    n_held_out = min(n_rows // 6, max(2**21 // model.row_width, 32))
    tunes_alpha = params["alpha"] == "auto" and is_persistent and is_new and not incremental
    tunes_alpha &= n_iter >= 4 and n_held_out >= 4 and n_observed > layout.n_columns / 2
    # An ordinal column's slope and curvature need different penalties, as smoothing gives.
    tunes_alpha &= all(block.family.name != "ordinal" for block in layout.blocks)
    # Few rows support only some of the weights, and an L1 penalty finds which.
    tuned_l1_ratio = _get_param(params, "l1_ratio", 0.3)
    # With few gates, each must cover many rows. Few columns allow few patterns.
    activity = min(2.4 / math.sqrt(min(hidden.n_gates, max(n_observed, 36))), 0.5)

    config = TrainingConfig(
        is_persistent=is_persistent,
        uses_metropolis=uses_metropolis,
        uses_tempering=is_persistent and algorithm == "pt",
        # Real inputs pass through spurious modes, and the rate of a stream never reaches 0.
        uses_data_chains=is_table
        or not (layout.is_binary or layout.has_continuous)
        or (is_real_matrix and incremental),
        binarizes=encoder.has_intensities()
        and (algorithm == "auto" or float(encoder.input_means.mean()) > 0.2),
        n_gibbs_steps=params["n_gibbs_steps"],
        n_chains=max(batch_size, 50 if algorithm == "auto" or is_table else 10),
        n_stored_states=N_STORED_STATES,
        solver=_get_param(params, "solver", "adaptive" if rate is None else "sgd"),
        learning_rate=rate,
        safety_factor=_select_safety_factor(model, encoder, batch_size),
        # On few inputs, a boost loses the tails of skewed ones.
        max_rate_boost=max(layout.n_inputs / 20, 1) if has_boost else 1.0,
        unit_rate_ratio=_select_unit_rate_ratio(model),
        decays=decays,
        # A center that lags makes unbounded inputs overshoot.
        centering_weight=0.05 if layout.is_binary else 0.3,
        noise_floors=_select_noise_floors(model, is_real_matrix),
        batch_size=batch_size,
        n_iter=n_iter,
        n_fit_updates=min(n_updates, n_iter * n_batches),
        shuffle=params["shuffle"],
        averages=uses_metropolis and decays,
        calibrates=is_persistent and (is_table or algorithm == "auto"),
        alpha=_get_param(params, "alpha", _select_alpha(model, n_total_rows)),
        l1_ratio=_get_param(params, "l1_ratio", 0.0),
        n_held_out=n_held_out if tunes_alpha else 0,
        # Many rows cannot be overfitted, whatever a chance difference may suggest.
        max_alpha=200 / n_total_rows / (1 + 20 * tuned_l1_ratio),
        tuned_l1_ratio=tuned_l1_ratio,
        prior_slope=2.5 if is_table else 0.0,
        # At 0.5, gates respond in proportion to a few ratings.
        sparsity_target=_get_param(
            params, "sparsity_target", 0.5 if are_ratings else activity
        ),
        sparsity_cost=params["sparsity_cost"],
        # On narrow rows, this penalty would outweigh what the gates can gain.
        decorrelation=min(n_observed / 260, 3) * hidden.family.continuous,
        # Gates that start low specialize as they come on.
        initial_gate_offset=0.0 if are_ratings else math.log(n_observed) / 3,
    )
    if isinstance(model.weights, ConvolutionalWeights):
        return _adapt_to_convolution(config, params, model, encoder, n_rows, incremental)
    return config


def _adapt_to_convolution(
    config: TrainingConfig,
    params: dict[str, Any],
    model: GatedRBM,
    encoder: TableEncoder,
    n_rows: int,
    incremental: bool,
) -> TrainingConfig:
    """Return the config of a convolutional model, for which each patch is one example."""
    assert isinstance(model.weights, ConvolutionalWeights)
    patches, is_real = model.weights.patches, model.layout.has_continuous
    batch_size = min(
        max(round(_PATCHES_PER_BATCH / patches.n_positions), 1), DEFAULT_BATCH_SIZE
    )
    batch_size = min(_get_param(params, "batch_size", batch_size), n_rows)
    max_updates = max(12e6 / max(patches.n_positions, _PATCHES_PER_BATCH), _MIN_UPDATES)
    n_updates = min(max(10 * math.sqrt(n_rows * patches.n_positions), 1000), max_updates)
    n_batches = math.ceil(n_rows / batch_size)
    n_iter = _get_param(params, "n_iter", math.ceil(n_updates / n_batches))
    # Strokes and motifs are rare, but the fewer gates cover a pixel, the more each must do.
    n_covering_gates = model.hidden.n_gates * math.prod(patches.kernel_size)
    activity = 0.05 if is_real else min(0.28 / math.sqrt(n_covering_gates), 0.15)
    return replace(
        config,
        uses_metropolis=False,  # no stored state is near enough to a whole image
        uses_data_chains=is_real and incremental,
        binarizes=encoder.has_intensities(),
        n_chains=batch_size,
        n_stored_states=min(2**22 // model.hidden.n_variables, 256),
        solver=_get_param(params, "solver", "adaptive"),  # SGD hardly moves rare gates
        safety_factor=1.5 if is_real else 3.0,
        max_rate_boost=1.0,
        noise_floors=None,
        batch_size=batch_size,
        n_iter=n_iter,
        n_fit_updates=min(n_updates, n_iter * n_batches),
        calibrates=False,
        alpha=_get_param(params, "alpha", 1e-3 if is_real else 1e-4),
        n_held_out=0,
        prior_slope=0.0,
        sparsity_target=_get_param(params, "sparsity_target", activity),
        decorrelation=3.0 * is_real,
        initial_gate_offset=2.0,
    )
