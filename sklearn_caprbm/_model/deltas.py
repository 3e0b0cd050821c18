"""The response of the hidden layer's term of -F(x) to many alternative changes of x."""

from .._backend.arrays import Array
from .._backend.row_blocks import make_row_blocks, map_blocks
from ..families import Bernoulli
from .convolution import ConvolutionalHiddenLayer
from .hidden import HiddenLayer


def compute_deltas(hidden: HiddenLayer, preactivations: Array, changes: Array) -> Array:
    """Return the increase in the sum of the log factors, of shape (n_rows, n_changes).

    Each row of `changes` is added, on its own, to each row of `preactivations`.
    """
    (n_rows, n_outputs), n_changes = preactivations.shape, len(changes)
    if (
        min(n_rows, n_changes) >= hidden.ops.min_size_for_binary_deltas
        and type(hidden.family) is Bernoulli
        and not isinstance(hidden, ConvolutionalHiddenLayer)
    ):
        max_change = float(abs(changes).reshape(n_changes, -1, hidden.n_gates).sum(1).max())
        if max_change < 30:  # or p(gate = 0) could underflow, yet matter
            gate_logits = hidden.compute_gate_logits(preactivations + 0, with_units=False)[
                0
            ]
            unit_logits = preactivations.reshape(n_rows, -1, hidden.n_gates)
            unit_logits = unit_logits[:, : hidden.capsule_size] + hidden.bias[:-1]
            return hidden.ops.compute_binary_deltas(
                gate_logits, unit_logits, changes, max_change
            )
    before = hidden.compute_log_factors(preactivations + 0)

    def compute_block(rows: slice) -> Array:
        changed = (preactivations[rows, None] + changes).reshape(-1, n_outputs)
        after = hidden.compute_log_factors(changed).reshape(-1, n_changes, before.shape[1])
        return (after - before[rows, None]).sum(2)

    blocks = make_row_blocks(n_rows, 4 * n_changes * n_outputs, preactivations, min_rows=1)
    return map_blocks(compute_block, blocks)
