"""The distribution of a row's missing values given its observed ones."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    cast,
    einsum,
    make_zeros,
    namespace,
    to_host,
)
from .._backend.logistic import logsumexp
from .._backend.random import CommonRandom
from .._backend.row_blocks import make_row_blocks
from .._model.deltas import compute_deltas
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import TableEncoder
from .._preprocessing.factor_whitening import FactorWhitening
from .gibbs import Evidence, GibbsSampler
from .inpainting import inpaint

_MAX_INITIAL_STATES = 1024
_N_BURN_IN_SWEEPS = 3
_N_SAMPLING_SWEEPS = 8

# A function of completed rows, and of the index of the row that each of them completes.
type RowFunction = Callable[[Array, np.ndarray], Array]
# Completed rows, and their log weights with the shape (n_rows, n_completions).
type Completions = Iterator[tuple[Array, Array]]


def to_digits(numbers: np.ndarray, radices: np.ndarray) -> np.ndarray:
    """Return the digits of `numbers`, in the mixed `radices` along the last axis."""
    radices = radices.astype(np.int64)
    return numbers[..., None] // (np.cumprod(radices, axis=-1) // radices) % radices


def select_states(
    model: GatedRBM, logits: Array, evidence: Evidence, uniform: Array
) -> Array:
    """Return indices of hidden states, sampled in proportion to p(observed values | state).

    `logits` are the states' visible logits. `uniform` has some variates for each row, and
    each selects one state. Chains that start there give every mode its weight.
    """
    x, missing_mask, encoder = evidence.x, evidence.missing_mask, evidence.encoder
    assert encoder is not None
    xp, logs = namespace(x), make_zeros((len(x), len(logits)), x)
    for block, inputs in zip(encoder.blocks, encoder.input_slices, strict=True):
        if isinstance(linear_map := getattr(block, "linear_map", None), FactorWhitening):
            # These inputs mix columns, so they cannot be left out one by one.
            parts = x[:, inputs], missing_mask[:, inputs], logits[:, inputs]
            logs += linear_map.compute_log_likelihoods(*parts)
            missing_mask = cast(missing_mask, missing_mask.dtype, copy=True)
            missing_mask[:, inputs] = True
    observed = cast(~model.layout.to_column_mask(missing_mask), x.dtype)
    logs += model.ops.matmul(xp.where(missing_mask, 0.0, x), logits.T)
    logs -= model.ops.matmul(observed, model.visible.compute_log_partitions(logits).T)
    cumulative = xp.exp(
        (logs - xp.max(logs, axis=1, keepdims=True)).clip(-60, None)
    ).cumsum(1)
    return (cumulative[:, None, :-1] < (uniform * cumulative[:, -1:])[:, :, None]).sum(2)


@dataclass
class Posterior:
    """Computes expectations over missing values: by enumeration, or by short Gibbs chains.

    All rows use the same random numbers, so a row's result does not depend on the others.

    Attributes
    ----------
    chain_states : array of shape (n_states, n_variables)
        Hidden states that were sampled from the model.
    """

    model: GatedRBM
    encoder: TableEncoder
    chain_states: Array
    seed: tuple[int, ...]

    @cached_property
    def _sorted_states(self) -> tuple[Array, Array]:
        """Some states and their visible logits, sorted along the logits' principal axis.

        Evenly spaced variates then give a stratified sample of the modes.
        """
        states = asarray_like(self.chain_states[:_MAX_INITIAL_STATES], self.model.reference)
        logits = self.model.compute_visible_logits(states)
        centered = logits - logits.mean(0)
        scores = einsum("ij,j->i", centered, centered[0])
        for _ in range(3):  # power iteration
            axis = einsum("i,ij->j", scores / (abs(scores).max() + 1e-30), centered)
            scores = einsum("ij,j->i", centered, axis)
        order = namespace(scores).argsort(scores)
        return states[order], logits[order]

    @cached_property
    def binarizes(self) -> bool:
        """Whether chains need `GibbsSampler.binarizes`, as filters saw no intensities."""
        return self.model.weights.is_convolutional and self.encoder.has_intensities()

    def initialize_states(self, evidence: Evidence, uniform: Array) -> Array:
        """Return an initial hidden state for each `uniform` variate of each row."""
        model, x = self.model, evidence.x
        if model.weights.is_convolutional:  # no stored state resembles a given image
            x = inpaint(model, x, evidence.missing_mask, self.encoder.input_means)
            states = GibbsSampler(model, None).sample_hidden(x)
            return states[as_index_array(np.arange(len(x)).repeat(uniform.shape[-1]), x)]
        states, logits = self._sorted_states
        return states[select_states(model, logits, evidence, uniform).reshape(-1)]

    def compute_expectation(
        self,
        x: Array,
        missing_mask: Array,
        function: RowFunction | None = None,
        *,
        cost: float = 1,
        in_log_space: bool = False,
    ) -> Array:
        """Return each row's expectation of `function`, or of its inputs if that is None.

        `cost` is the number of passes that `function` takes. With `in_log_space`, both it
        and this method return logs.
        """
        model, apply = self.model, function or (lambda x, _: x)
        if missing_mask is None or (function and model.layout.ignores_missing):
            return apply(x, np.arange(x.shape[0]))
        if model.layout.ignores_missing:
            return GibbsSampler(model, None).run(x)
        n_chains = min(max(2**21 // model.weights.n_multiplications, 4), 64)
        n_chains = 4 if model.weights.is_convolutional else n_chains
        n_sweeps = max(int(_N_SAMPLING_SWEEPS / cost), 1)
        if self.binarizes and not function:
            n_sweeps *= 4  # to average out the noise of binarization
        is_missing = to_host(model.layout.to_column_mask(missing_mask))
        radices = np.where(is_missing, model.layout.n_states, 1)
        # Two completions cost as much as one sweep of one chain.
        max_completions = max(
            2 * n_chains * (_N_BURN_IN_SWEEPS + _N_SAMPLING_SWEEPS) / cost, 64
        )
        max_completions = min(max_completions, max(2**26 / model.row_width, 2))
        # Rows with similar numbers of completions are enumerated together.
        n_bits = np.ceil(np.log2(radices).sum(axis=1) - 1e-9)
        n_bits[n_bits > math.log2(max_completions)] = math.inf
        evidence, out = Evidence(x, missing_mask, self.encoder), None
        for group_bits in np.unique(n_bits):
            (group,) = np.nonzero(n_bits == group_bits)
            n_each = n_chains if group_bits == math.inf else int(2**group_bits)
            for block in make_row_blocks(
                len(group), n_each * model.row_width // 2, x, min_rows=1
            ):
                indices = group[block]
                part = evidence.select_rows(rows := as_index_array(indices, x))
                if group_bits == 0:
                    result = apply(part.x, indices)
                else:
                    completions = (
                        self._sample_completions(part, n_chains, n_sweeps, function is None)
                        if group_bits == math.inf
                        else self._enumerate_completions(part, radices[indices], n_each)
                    )
                    result = _average(completions, apply, indices, in_log_space)
                out = (
                    make_zeros((len(x), *result.shape[1:]), result) if out is None else out
                )
                out[rows] = result
        return out

    def _enumerate_completions(
        self, evidence: Evidence, radices: np.ndarray, n_each: int
    ) -> Completions:
        """Yield all completions, padded with ones of weight 0 to `n_each` for each row."""
        x, xp, numbers = evidence.x, namespace(evidence.x), np.arange(n_each)
        digits = to_digits(numbers, radices[:, None]).reshape(-1, radices.shape[1])
        completed = self.model.visible.expand_digits(digits).reshape(len(x), n_each, -1)
        completed = xp.where(evidence.missing_mask[:, None], completed, x[:, None])
        completed = completed.reshape(len(digits), -1)
        is_padding = asarray_like(numbers >= radices.prod(axis=1)[:, None], x) > 0
        logs = -self.model.compute_free_energy(completed).reshape(len(x), -1)
        logs = xp.where(is_padding, -xp.inf, logs)
        yield completed, logs - logsumexp(logs)[:, None]

    def _sample_completions(
        self, evidence: Evidence, n_chains: int, n_sweeps: int, yields_means: bool
    ) -> Completions:
        """Yield the chains, or their means, after each of the last `n_sweeps`."""
        model, x = self.model, evidence.x
        rows = as_index_array(np.arange(len(x)).repeat(n_chains), x)
        rng = CommonRandom(self.seed, n_chains)
        gibbs = GibbsSampler(
            model, rng, evidence.select_rows(rows), binarizes=self.binarizes
        )
        log_weights = make_zeros((len(x), n_chains), x) - math.log(n_chains * n_sweeps)
        if model.weights.is_convolutional and model.layout.is_binary:
            # A pass through the hidden layer would fade the inpainted strokes.
            chains = inpaint(model, x, evidence.missing_mask, self.encoder.input_means)[
                rows
            ]
        else:
            uniform = asarray_like((np.arange(n_chains) + 0.5) / n_chains, x)
            chains = gibbs.sample_visible(self.initialize_states(evidence, uniform))
        for n_left in reversed(
            range(_N_BURN_IN_SWEEPS + max(n_sweeps, _N_SAMPLING_SWEEPS))
        ):
            means = model.compute_visible_means(gibbs.sample_hidden(chains))
            chains = gibbs.sample_from_means(means)
            if n_left < n_sweeps:
                yield (
                    gibbs.evidence.clamp_inputs(means) if yields_means else chains,
                    log_weights,
                )

    def compute_column_probabilities(
        self, x: Array, missing_mask: Array, column: int, states: np.ndarray
    ) -> Array:
        """Return p(state | the other columns) for each of the `states` of `column`."""
        model, layout, xp = self.model, self.model.layout, namespace(x)
        block, block_inputs, index = layout.find_column(column)
        is_column = asarray_like(layout.input_columns == column, x) > 0
        # Each state sets one input to one value.
        offsets, values = (
            (states, 0 * states + 1) if block.is_one_hot else (0 * states, states)
        )
        inputs = as_index_array(block_inputs.start + block.first_inputs[index] + offsets, x)
        values = asarray_like(values, x)
        changes = model.weights.project_single_inputs(inputs) * values[:, None]
        logits = values * model.visible.bias[inputs] + block.family.log_base(values)

        def condition_on_others(x: Array, _: np.ndarray) -> Array:
            preactivations = model.weights.project_to_hidden(xp.where(is_column, 0.0, x))
            logs = compute_deltas(model.hidden, preactivations, changes) + logits
            return xp.exp(logs - logsumexp(logs)[:, None])

        if missing_mask is not None:
            # The column is marginalized with the others, unless it alone is missing.
            has_others = (missing_mask & ~is_column).any(1)[:, None]
            missing_mask = (missing_mask | is_column) & has_others
        cost = len(states) / 2
        return self.compute_expectation(x, missing_mask, condition_on_others, cost=cost)


def _average(
    completions: Completions, function: RowFunction, indices: np.ndarray, in_log_space: bool
) -> Array:
    total = None
    for completed, log_weights in completions:
        xp = namespace(log_weights)
        values = function(completed, indices.repeat(log_weights.shape[1]))
        values = values.reshape(*log_weights.shape, -1)
        if in_log_space:
            part = logsumexp(values + log_weights[:, :, None])
            total = part if total is None else xp.logaddexp(total, part)
        else:
            part = (values * xp.exp(log_weights)[:, :, None]).sum(1)
            total = part if total is None else total + part
    return total
