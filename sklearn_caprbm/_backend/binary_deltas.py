"""The array API implementation of `Operations.compute_binary_deltas`."""

import math

from .arrays import Array, cast, make_empty, make_zeros, namespace
from .logistic import sigmoid
from .row_blocks import make_row_blocks, map_blocks

_UNITS_PER_PRODUCT = 4
_TILE_ENTRIES = 2**15  # Small enough to stay in cache.
_MAX_LOG_PRODUCT = 600  # In nats, so that a product fits in float64.


def _enumerate_state_products(
    initial: Array, off_factors: Array, on_factors: Array
) -> Array:
    """Return `initial` times the product of the units' factors, for each joint state.

    The factors have shape (n_units, n_gates, n_rows), and the result has shape
    (2**n_units, n_gates, n_rows). ``off_factors=None`` means all ones.
    """
    products = make_empty((2 ** len(on_factors), *initial.shape), initial)
    products[0] = initial
    for j, on_factor in enumerate(on_factors):
        namespace(on_factor).multiply(
            products[: 2**j], on_factor, out=products[2**j : 2 ** (j + 1)]
        )
        if off_factors is not None:
            products[: 2**j] *= off_factors[j]
    return products


def compute_binary_deltas(
    gate_logits: Array, unit_logits: Array, perturbations: Array, max_logit_change: float
) -> Array:
    """Return the result of `Operations.compute_binary_deltas` in float64.

    For a small group of units, the posterior mean is a matrix product over their joint
    states, of each row's state probabilities and each perturbation's factors.
    """
    xp = namespace(unit_logits)
    n_rows, n_units, n_gates = unit_logits.shape
    n_perturbations = len(perturbations)

    def to_unit_major(array: Array) -> Array:
        flat = array.reshape(len(array), -1)
        return cast(flat.T, xp.float64, copy=True).reshape(-1, n_gates, len(array))

    gate_logits, unit_logits = to_unit_major(gate_logits)[0], to_unit_major(unit_logits)
    on_probabilities = sigmoid(unit_logits)
    off_probabilities = sigmoid(-unit_logits)
    factors = xp.exp(to_unit_major(perturbations))
    row_scale = sigmoid(gate_logits)
    perturbation_scale = factors[n_units] if len(factors) > n_units else factors[0] ** 0
    operand_pairs = []
    for j in range(0, max(n_units, 1), _UNITS_PER_PRODUCT):
        units = slice(j, min(j + _UNITS_PER_PRODUCT, n_units))
        state_probabilities = _enumerate_state_products(
            row_scale, off_probabilities[units], on_probabilities[units]
        )
        state_factors = _enumerate_state_products(perturbation_scale, None, factors[units])
        left = state_probabilities.swapaxes(0, 1).swapaxes(1, 2)
        operand_pairs.append((left, state_factors.swapaxes(0, 1)))
        row_scale, perturbation_scale = row_scale**0, perturbation_scale**0
    gate_off_probabilities = sigmoid(-gate_logits)[:, :, None]
    max_factors_per_log = max(int(_MAX_LOG_PRODUCT / (max_logit_change + 1e-3)), 1)

    def compute_tile(rows: slice) -> Array:
        log_total = make_zeros((rows.stop - rows.start, n_perturbations), unit_logits)
        step = min(max(_TILE_ENTRIES // math.prod(log_total.shape), 1), max_factors_per_log)
        product, n_factors = log_total + 1, 0
        for start in range(0, n_gates, step):
            gates = slice(start, start + step)
            ratios, *other_ratios = (
                left[gates, rows] @ right[gates] for left, right in operand_pairs
            )
            for other in other_ratios:
                ratios *= other
            ratios += gate_off_probabilities[gates, rows]
            if n_factors + step > max_factors_per_log:
                log_total += xp.log(product)
                product[...], n_factors = 1, 0
            product *= ratios[0] if step == 1 else xp.prod(ratios, axis=0)
            n_factors += step
        return log_total + xp.log(product)

    return map_blocks(
        compute_tile,
        make_row_blocks(n_rows, n_perturbations * 2**19 // _TILE_ENTRIES, unit_logits),
    )
