"""The initial state of training."""

import math

from .._backend.arrays import (
    Array,
    asarray_like,
    make_aligned_zeros,
    make_empty,
    make_zeros,
    namespace,
)
from .._backend.random import Random, RandomStream, make_random
from .._inference.gibbs import GibbsSampler
from .._model.convolution import ConvolutionalWeights, repeat_layer
from .._model.hidden import HiddenLayer
from .._model.rbm import GatedRBM
from .._model.visible import VisibleLayer
from .._preprocessing.dataset import Dataset
from .._preprocessing.encoders import TableEncoder
from ..families._base import link_with_margin
from ..families._registry import as_family, check_family_pair
from .config import TrainingConfig
from .convolution import ConvolutionalOptimizer
from .optimizer import Optimizer
from .preconditioner import Preconditioner
from .regularization import make_prior_mean
from .request import Architecture, make_weights
from .state import InputLimits, TrainingState
from .statistics import Moments, SufficientStatistics

_N_SAMPLE_ROWS = 256


def make_zero_model(encoder: TableEncoder, architecture: Architecture) -> GatedRBM:
    """Return a float32 model whose parameters are all zero."""
    family, convolution = as_family(architecture.unit_family), architecture.convolution
    for block in encoder.blocks if architecture.capsule_size else ():
        check_family_pair(block.family, family)
    reference = asarray_like(0, encoder.reference, namespace(encoder.reference).float32)
    n_inputs = (
        convolution.make_patch_grid(encoder.n_inputs) if convolution else encoder
    ).n_inputs
    shape = n_inputs, architecture.n_outputs
    try:
        # Training holds the weights and the float64 copy that it publishes. Requesting both
        # now fails at once, where touching their pages one by one would not.
        make_empty((3, *shape), reference)
    except (MemoryError, ValueError, RuntimeError) as error:
        raise MemoryError(
            f"A model of {shape[0]:,} inputs x {shape[1]:,} hidden variables needs "
            f"{12 * math.prod(shape) / 2**30:,.1f} GiB to train, which cannot be "
            "allocated. Lower n_components or the number of units per gate."
        ) from error
    weights = make_weights(
        make_aligned_zeros(shape, reference), convolution, encoder.n_inputs
    )
    bias = make_zeros((architecture.capsule_size + 1, architecture.n_gates), reference)
    hidden = HiddenLayer(family, bias, 0 * bias[0], architecture.mean_field)
    visible = VisibleLayer(encoder.layout, make_zeros((encoder.n_inputs,), reference))
    return GatedRBM(visible, weights, repeat_layer(hidden, weights))


def compute_marginal_logits(encoder: TableEncoder, means: Array) -> Array:
    """Return the visible biases that give the inputs these `means` without any weights."""
    return encoder.map_to_inputs(
        lambda block, part: link_with_margin(block.family, part, block.min_probability),
        means,
    )


def _limit_rows(model: GatedRBM, n_rows: int) -> int:
    """Return `n_rows`, or fewer if their hidden states would take much memory."""
    return min(n_rows, max(2**23 // model.hidden.n_variables, 1))


def read_sample(state: TrainingState, dataset: Dataset, seed: int) -> Array:
    """Return the unscaled inputs of a few random rows."""
    n_rows = min(_N_SAMPLE_ROWS, max(2**22 // state.encoder.n_inputs, 16))
    rows = dataset.subsample(_limit_rows(state.model, n_rows), seed)
    return state.encoder.encode_for_training(rows.read())[0]


def make_optimizer(state: TrainingState, config: TrainingConfig) -> Optimizer:
    """Return the optimizer that suits the model's weights."""
    is_convolutional = state.model.weights.is_convolutional
    return (ConvolutionalOptimizer if is_convolutional else Optimizer)(state, config)


def _initialize_weights(state: TrainingState, centered: Array, rng: Random) -> None:
    """Set small random weights, plus one of the `centered` rows for each gate."""
    model, hidden, weights, xp = (
        state.model,
        state.model.hidden,
        state.model.weights,
        namespace(centered),
    )
    if isinstance(weights, ConvolutionalWeights):
        # Shuffle the patches, with those of a high variance most likely to come first.
        centered = weights.patches.extract_patches(centered)
        keys = rng.uniform(centered[:, 0]) / ((centered * centered).sum(1) + 1e-9)
        centered = centered[xp.argsort(keys)[:1024]]
    n_inputs, n_outputs = weights.matrix.shape
    # Many hidden variables on few unsaturated inputs would add up to distant modes.
    damping = 1.0 if model.layout.is_binary else min(math.sqrt(n_inputs / n_outputs), 1)
    variance = (centered * centered).mean(0)
    input_scale = variance.clip(1, None) ** 0.5  # counts can vary by far more than 1
    std = 0.05 / max(1.0, math.sqrt(float(variance.clip(0, 1).sum()) / 50))
    if hidden.family.growth > 1:  # a spectral norm above 1 would diverge
        std = min(std, 0.5 / (math.sqrt(n_inputs) + math.sqrt(n_outputs)))
    model.ops.fill_normal(weights.matrix, rng)
    weights.matrix *= (std * damping**0.5 / input_scale)[:, None]

    examples = centered / input_scale
    Preconditioner(state.encoder).smooth(examples, model.ops, root=True)
    norms = xp.sqrt((examples * examples).sum(1))
    # If most rows are nearly the mean, normalizing them would point all gates the same way.
    norms = xp.maximum(norms, 0.5 * (norms**2).mean() ** 0.5)
    examples *= 0.25 * damping / (norms[:, None] + 1e-6)
    filters = weights.get_filters(hidden.n_gates)
    filters = filters[:, hidden.capsule_size :] if model.has_gate_weights else filters
    for start in range(0, hidden.n_gates, len(examples)):
        part = filters[start : start + len(examples)]
        part += (examples / input_scale)[: len(part), None]


def _initialize_hidden_bias(state: TrainingState, config: TrainingConfig) -> None:
    """Set the biases that give the mean input its initial gate activity."""
    hidden, weights, activity = (
        state.model.hidden,
        state.model.weights,
        config.sparsity_target or 0.5,
    )
    unit_bias = asarray_like([0.0 if hidden.family.continuous else -0.5], hidden.bias)
    hidden.bias[:-1] = unit_bias
    hidden.bias[-1] = math.log(activity / (1 - activity)) - config.initial_gate_offset
    hidden.bias[-1] -= hidden.capsule_size * hidden.family.log_partition(unit_bias)
    at_mean = weights.project_to_hidden(state.input_means[None])[0, : weights.n_outputs]
    hidden.bias.reshape(-1)[: len(at_mean)] -= at_mean


def initialize_state(
    model: GatedRBM,
    encoder: TableEncoder,
    dataset: Dataset,
    statistics: SufficientStatistics,
    config: TrainingConfig,
    noise: float,
    seed: int,
) -> TrainingState:
    """Initialize a zero `model` so that its means match those of `dataset`."""
    hidden, visible, xp = model.hidden, model.visible, namespace(model.reference)
    rng = make_random((seed, RandomStream.INITIALIZATION), model.reference)
    limits = InputLimits.from_encoder(encoder)
    log_noise = math.log(noise) * limits.is_continuous if encoder.has_continuous else None
    moments = Moments(0 * visible.bias, 0 * visible.bias, None, None, None)
    state = TrainingState(
        model, encoder, log_noise, limits, moments, statistics, chains=None
    )

    sample = read_sample(state, dataset, seed)
    x = state.scale_inputs(sample)
    _initialize_weights(state, x - state.input_means, rng)
    if (prior_mean := make_prior_mean(state, config.prior_slope)) is not None:
        model.weights.matrix += prior_mean
    _initialize_hidden_bias(state, config)
    states = hidden.stack_states(*model.infer_exactly(x)).reshape(
        len(x) * hidden.n_positions, -1
    )
    moments.hidden_mean = states.mean(0)
    moments.hidden_variance = ((states - moments.hidden_mean) ** 2).mean(0) + 0.01
    logits = compute_marginal_logits(encoder, state.input_means)
    mean_state = xp.concat([moments.hidden_mean] * hidden.n_positions)
    visible.bias = logits - model.weights.project_to_visible(mean_state[None])[0]

    # Chains start from independent inputs, so that they hold no trace of a training row.
    n_chains = _limit_rows(model, _N_SAMPLE_ROWS if encoder.n_inputs < 2**14 else 16)
    means = make_zeros((n_chains, 1), x) + visible.compute_means(logits[None])
    chains = GibbsSampler(model, rng).sample_hidden(visible.sample_from_means(means, rng))
    state.chains = chains > 0 if hidden.family.support == (0, 1) else chains
    moments.top_axis = rng.normal(model.weights.matrix[:, 0])
    make_optimizer(state, config).update_input_moments(sample, 1.0, n_power_steps=5)
    return state
