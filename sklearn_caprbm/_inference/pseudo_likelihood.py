"""The log pseudo-likelihood: the sum over columns of log p(value | the other values).

The *loss* of a value is the negative of its term.
"""

import math

import numpy as np

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    einsum,
    make_zeros,
    namespace,
    to_host,
)
from .._backend.logistic import logsumexp
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._model.deltas import compute_deltas
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import ColumnEncoder, TableEncoder
from ..families import Bernoulli, Gaussian
from .convolutional_scores import (
    compute_categorical_losses,
    compute_gaussian_losses,
    compute_shift_deltas,
    needs_spline,
)
from .posterior import Posterior

_MAX_EXACT_COLUMNS = 64
_MAX_FREQUENT_COLUMNS = 2048
_MAX_TAIL_STEPS = 500


def score_rows(posterior: Posterior, x: Array, missing_mask: Array, exact: bool) -> Array:
    """Return the log pseudo-likelihood of each row's observed values.

    If some are missing, 1 / p(value | observed others) is the posterior mean of
    1 / p(value | all others).
    """
    model, encoder, layout = posterior.model, posterior.encoder, posterior.model.layout
    exact = exact or (layout.n_columns <= _MAX_EXACT_COLUMNS and not needs_spline(model))
    mask = np.ones((len(x), layout.n_columns), bool)
    if missing_mask is not None:
        mask = ~to_host(layout.to_column_mask(missing_mask))
    losses = posterior.compute_expectation(
        x,
        missing_mask,
        lambda x, rows: compute_losses(model, encoder, x, mask[rows], exact),
        cost=min(layout.n_inputs, 8),
        in_log_space=True,
    )
    return sum_losses(encoder, losses, mask)


def sum_losses(encoder: TableEncoder, losses: Array, mask: np.ndarray) -> Array:
    """Return each row's log pseudo-likelihood over `mask`, in the user's units."""
    log_scales = asarray_like(encoder.compute_log_scales(), losses)
    return -losses.sum(1) - einsum("ij,j->i", asarray_like(mask, losses), log_scales)


def compute_losses(
    model: GatedRBM, encoder: TableEncoder, x: Array, mask: np.ndarray, exact: bool
) -> Array:
    """Return the loss of each value in `mask`, and 0 for the others. x must be complete."""
    preactivations = model.weights.project_to_hidden_rowwise(x)

    def compute_block(block: ColumnEncoder, inputs: Array, x: Array) -> Array:
        block_mask = encoder.select_columns(block, mask)
        if block.is_one_hot and model.weights.is_convolutional:
            return asarray_like(block_mask, x) * compute_categorical_losses(
                model, preactivations, x
            )
        if needs_spline(model) and not exact:
            return asarray_like(block_mask, x) * compute_gaussian_losses(
                model, preactivations, x
            )
        scorer = _BlockScorer(model, block, inputs, preactivations, x)
        if block.is_one_hot:
            return scorer.score_one_hot(block_mask)
        return scorer.score_scalars(block_mask, exact)

    inputs = as_index_array(np.arange(encoder.n_inputs), x)
    return encoder.map_to_columns(compute_block, inputs, x)


class _BlockScorer:
    """Computes losses for one block, which has the indices `inputs` and the values x."""

    def __init__(
        self,
        model: GatedRBM,
        block: ColumnEncoder,
        inputs: Array,
        preactivations: Array,
        x: Array,
    ) -> None:
        self.model, self.block, self.inputs = model, block, inputs
        self.preactivations, self.x = preactivations, x

    def score_one_hot(self, mask: np.ndarray) -> Array:
        """Return the exact losses of categorical or ordinal columns."""
        model, block, x = self.model, self.block, self.x
        losses = make_zeros(mask.shape, x)
        states = as_index_array(block.family._find_modes(x), x)  # type: ignore[attr-defined]
        for j in np.flatnonzero(mask.any(axis=0)):
            rows = as_index_array(np.flatnonzero(mask[:, j]), x)
            inputs, observed = (
                self.inputs[block.first_inputs[j] :][: block.widths[j]],
                states[rows, j],
            )
            changes = model.weights.project_single_inputs(inputs)
            others = self.preactivations[rows] - changes[observed]
            logits = (
                compute_deltas(model.hidden, others, changes) + model.visible.bias[inputs]
            )
            observed_logits = logits[as_index_array(np.arange(len(rows)), x), observed]
            losses[rows, j] = logsumexp(logits) - observed_logits
        return losses

    def score_scalars(self, mask: np.ndarray, exact: bool) -> Array:
        """Return the losses of columns with one input each, by the fastest valid method."""
        family, x, is_convolutional = (
            self.block.family,
            self.x,
            self.model.weights.is_convolutional,
        )
        losses, is_quadratic = make_zeros(x.shape, x), np.zeros_like(mask)
        if isinstance(family, Bernoulli):
            is_quadratic = mask & to_host(x * (1 - x) == 0) if exact else mask.copy()
        elif isinstance(family, Gaussian) and not exact:
            is_quadratic = mask.copy()
        is_summed = mask & ~is_quadratic
        if (
            isinstance(family, Bernoulli)
            and len(self.inputs) > _MAX_FREQUENT_COLUMNS
            and not (exact or is_convolutional)
        ):
            # A zero in a rare column has a small loss, and so a small mean-field error.
            frequencies = to_host(self.block.input_means)
            is_rare = mask & (
                frequencies <= min(np.sort(frequencies)[-_MAX_FREQUENT_COLUMNS], 0.01)
            )
            losses += asarray_like(is_rare, x) * self._approximate_zeros()
            is_quadratic &= ~is_rare
            is_summed |= is_rare & to_host(x != 0)
        (columns,) = np.nonzero(is_quadratic.any(axis=0))
        batch_size = x.shape[1] if is_convolutional else 128
        for start in range(0, len(columns), batch_size):
            batch = columns[start : start + batch_size]
            batch_mask, batch = (
                asarray_like(is_quadratic[:, batch], x),
                as_index_array(batch, x),
            )
            losses[:, batch] += batch_mask * self._approximate_quadratically(batch)
        if isinstance(family, Gaussian) and not exact:
            # The approximation fails beyond about 3 standard deviations, which is 5 nats.
            # Up to 4 such values in each row are recomputed.
            approximate = to_host(losses)
            fifth_largest = np.sort(approximate, axis=1)[:, -5:][:, :1]
            is_summed |= approximate > np.maximum(fifth_largest, 5.0)
        if is_summed.any():
            rows, columns = (as_index_array(a, x) for a in np.nonzero(is_summed))
            losses[rows, columns] = self._sum_over_support(rows, columns)
        return losses

    def _approximate_zeros(self) -> Array:
        """Return the loss of a zero in each column, given the expected hidden state."""
        hidden = self.model.hidden
        states = hidden.stack_states(*hidden.infer_exactly(self.preactivations + 0))
        logits = self.model.compute_visible_logits(states)[:, self.inputs]
        return self.block.family.log_partition(logits)

    def _approximate_quadratically(self, columns: Array) -> Array:
        """Return losses from a parabola through shifts of 1 and -1; exact for 0 and 1."""
        model, x, inputs = self.model, self.x[:, columns], self.inputs[columns]
        xp = namespace(x)
        if model.weights.is_convolutional:
            deltas = compute_shift_deltas(model, self.preactivations, (1, -1))
            increased, decreased = (part[:, inputs] for part in deltas)
        else:
            changes = model.weights.project_single_inputs(inputs)
            both = compute_deltas(
                model.hidden, self.preactivations, xp.concat([changes, -changes])
            )
            increased, decreased = both[:, : len(inputs)], both[:, len(inputs) :]
        linear = (increased - decreased) / 2 + model.visible.bias[inputs]
        quadratic = (increased + decreased) / 2
        if self.block.family.continuous:
            precision = (1 - 2 * quadratic).clip(0.1, None)
            return ((linear - x) ** 2 / precision + xp.log(2 * math.pi / precision)) / 2
        return xp.logaddexp(
            *(shift * (linear + shift * quadratic) for shift in (-x, 1 - x))
        )

    def _sum_over_support(self, all_rows: Array, all_columns: Array) -> Array:
        """Return exact losses: log of the sum over integers v of p(row with v) / p(row)."""
        model, family, x, xp = self.model, self.block.family, self.x, namespace(self.x)
        log_factors = model.hidden.compute_log_factors(self.preactivations + 0)
        low, high = family.support
        # The sum always covers this range: a bounded support, or else the training range.
        is_bounded = math.isfinite(high - low)
        if is_bounded:
            minima, maxima = (make_zeros(x.shape[1:], x) + end for end in (low, high))
        else:
            minima, maxima = xp.round(asarray_like(self.block.standardized_range, x))

        def sum_block(block: slice) -> Array:
            rows, columns = all_rows[block], all_columns[block]
            values, minimum, maximum = x[rows, columns], minima[columns], maxima[columns]

            def compute_log_ratios(active: Array, new: Array) -> Array:
                old, inputs = values[active], self.inputs[columns[active]]
                changed = model.weights.project_single_inputs(inputs)
                changed *= (new - old)[:, None]
                changed += self.preactivations[rows[active]]
                logs = (
                    model.hidden.compute_log_factors(changed) - log_factors[rows[active]]
                ).sum(1)
                logs += (new - old) * model.visible.bias[inputs]
                return logs + family.log_base(new) - family.log_base(old)

            start = xp.minimum(xp.maximum(xp.round(values), minimum), maximum)
            total = make_zeros(values.shape, x)
            (active,) = xp.nonzero(start != values)
            if len(active):
                total[active] = compute_log_ratios(active, start[active])
            for step, end in ((1, maximum), (-1, minimum)):
                limit = (
                    end if is_bounded else (end + step * _MAX_TAIL_STEPS).clip(low, high)
                )
                (active,) = xp.nonzero(start != limit)
                new = start[active]
                while len(active):
                    new = new + step
                    term = compute_log_ratios(active, new)
                    total[active] = xp.logaddexp(total[active], term)
                    # Beyond `end`, a tail is dropped once it is 21 nats below the sum.
                    continues = (term > total[active] - 21) | (
                        step * (end[active] - new) > 0
                    )
                    continues &= new != limit[active]
                    active, new = active[continues], new[continues]
            # A value that the sum cannot reach is added, so that its loss is positive.
            is_unreached = abs(values - start) > _MAX_TAIL_STEPS
            return xp.where(is_unreached, xp.logaddexp(total, 0 * total), total)

        width = 2 * self.preactivations.shape[1]
        return map_blocks(sum_block, make_row_blocks(len(all_rows), width, x))
