"""Single-pass column statistics."""

import numpy as np

from ..arrays import Array
from .launch import kernel
from .vectors import LANES, cast_to_float, load, maximum, minimum, store

_ROWS_PER_TILE = 16  # Few enough concurrent reads for the hardware prefetcher.


@kernel("in2")
def scan_columns(block: Array) -> Array:
    """Return the statistics of `Operations.scan_columns` as the rows of one array."""
    out = np.zeros((5, block.shape[1]))
    for j in range(0, block.shape[1], LANES):
        store(out, (0, j), cast_to_float(load(block, (0, j)), out))
        store(out, (1, j), load(out, (0, j)))
    for row_start in range(0, len(block), _ROWS_PER_TILE):
        for j in range(0, block.shape[1], LANES):
            low = load(out, (0, j))
            high = load(out, (1, j))
            first_row = cast_to_float(load(block, (0, j)), out)
            deviation_sum = load(out, (2, j))
            squared_sum = load(out, (3, j))
            n_nonzero = load(out, (4, j))
            for r in range(row_start, min(row_start + _ROWS_PER_TILE, len(block))):
                values = cast_to_float(load(block, (r, j)), out)
                low, high = minimum(low, values), maximum(high, values)
                deviation_sum = deviation_sum + (values - first_row)
                squared_sum = squared_sum + (values - first_row) * (values - first_row)
                n_nonzero += (values < 0) + (values > 0)
            for i, statistic in enumerate(
                (low, high, deviation_sum, squared_sum, n_nonzero)
            ):
                store(out, (i, j), statistic)
    return out
