"""One matrix product kernel, with time proportional to the left operand's nonzeros.

For each nonzero, a multiple of a row of the right operand is added to a *tile* of the
output that stays in registers. The right operand is packed one *panel* at a time into a
buffer that stays in the L1 cache while all rows are processed. Each entry is summed in a
fixed order, and depends neither on the other rows nor on the number of threads.

Packing is not amortized over very few rows or columns, so those have separate loops.
"""

import numpy as np
from numba import prange

from ..arrays import Array
from .launch import get_partition_bounds, jit_inline, jit_internal, kernel
from .vectors import (
    LANES,
    count_trailing_zeros,
    get_nonzero_mask,
    load,
    load_like,
    load_unmasked,
    make_zero_vector,
    reduce_sum,
    store,
    transpose_tile,
)

_PANEL_ROWS = 64  # One for each bit of an int64 mask.
_TILE_REGISTERS = 8
_HALF_TILE_REGISTERS = 4
_MAX_UNTILED_ROWS = 2
MAX_UNTILED_COLUMNS = 16


@jit_inline
def _compute_nonzero_masks(masks: Array, left: Array) -> None:
    """Set a bit for each nonzero of `left`, in one mask per panel and row."""
    n_rows, inner_size = left.shape
    for panel_index in range(len(masks)):
        inner_start = panel_index * _PANEL_ROWS
        n_panel_rows = min(_PANEL_ROWS, inner_size - panel_index * _PANEL_ROWS)
        if left.strides[1] == left.itemsize:
            for r in range(n_rows):
                bits = 0
                for k in range(0, n_panel_rows, LANES):
                    bits |= get_nonzero_mask(load(left, (r, inner_start + k))) << k
                masks[panel_index, r] = bits
            continue
        for r in range(n_rows):
            masks[panel_index, r] = 0
        for k in range(n_panel_rows):
            column = left[:, inner_start + k]
            for r in range(n_rows):
                masks[panel_index, r] |= np.int64(column[r] != 0) << k


@jit_inline
def _pack_panel(
    panel: Array, right: Array, inner_start: int, column_start: int, row_mask: int
) -> None:
    """Copy the `row_mask` rows of ``right[inner_start:, column_start:]`` to `panel`."""
    if right.strides[1] == right.itemsize:
        tile = make_zero_vector(panel, _TILE_REGISTERS)
        while row_mask:
            k = count_trailing_zeros(row_mask)
            store(panel, (k, 0), load_like(right, (inner_start + k, column_start), tile))
            row_mask &= row_mask - 1
        return
    source = right.T
    for j in range(0, min(panel.shape[1], len(source) - column_start), LANES):
        for k in range(0, _PANEL_ROWS, LANES):
            if row_mask >> k & (2**LANES - 1):
                transpose_tile(source, (column_start + j, inner_start + k), panel, (k, j))


@jit_inline
def _accumulate_panel(
    out: Array,
    left: Array,
    panel: Array,
    masks: Array,
    inner_start: int,
    column_start: int,
    accumulate: bool,
    initial_tile: Array,
) -> None:
    """Add the panel's term of the product to one tile in each row of `out`.

    If `accumulate` is false, the sum starts from `initial_tile` instead of from `out`.
    """
    for r in range(len(masks)):
        bits = masks[r]
        if accumulate and not bits:
            continue
        tile = (
            load_like(out, (r, column_start), initial_tile) if accumulate else initial_tile
        )
        while bits:
            k = count_trailing_zeros(bits)
            tile += left[np.uint64(r), np.uint64(inner_start + k)] * load_unmasked(
                panel, (k, 0), initial_tile
            )
            bits &= bits - 1
        store(out, (r, column_start), tile)


@jit_inline
def _matmul_by_rows(out: Array, left: Array, right: Array, offset: Array) -> None:
    """Accumulate whole rows of `right`, in the same order as `_matmul_by_tiles`."""
    for r in range(len(out)):
        for j in range(0, out.shape[1], LANES):
            store(out, (r, j), load(offset, (j,)))
        for k in range(len(right)):
            factor = left[r, k]
            if factor != 0:
                for j in range(0, out.shape[1], LANES):
                    store(out, (r, j), load(out, (r, j)) + factor * load(right, (k, j)))


@jit_inline
def _matmul_by_dots(out: Array, left: Array, columns: Array, offset: Array) -> None:
    """Compute each entry as the dot product of two contiguous rows."""
    zero = make_zero_vector(out, _HALF_TILE_REGISTERS)
    width = _HALF_TILE_REGISTERS * LANES * 4 // out.itemsize
    for r in range(len(out)):
        for j in range(len(columns)):
            sums = zero
            for k in range(0, left.shape[1], width):
                sums += load_like(left, (r, k), zero) * load_like(columns, (j, k), zero)
            out[r, j] = reduce_sum(sums) + offset[j] if len(offset) else reduce_sum(sums)


@jit_internal
def _matmul_by_tiles(
    out: Array, left: Array, right: Array, offset: Array, accumulate: bool
) -> None:
    width = _TILE_REGISTERS * LANES * 4 // out.itemsize
    buffer = np.empty(_PANEL_ROWS * width + 16, out.dtype)
    padding = -buffer.ctypes.data % 64 // out.itemsize  # Align to a cache line.
    panel = buffer[padding : padding + _PANEL_ROWS * width].reshape(_PANEL_ROWS, width)
    masks = np.empty((max(-(-len(right) // _PANEL_ROWS), 1), len(left)), np.int64)
    _compute_nonzero_masks(masks, left)
    for column_start in range(0, out.shape[1], width):
        for panel_index in range(len(masks)):
            panel_masks, inner_start = masks[panel_index], panel_index * _PANEL_ROWS
            row_mask, add_to_out = 0, accumulate or panel_index > 0
            for bits in panel_masks:
                row_mask |= bits
            _pack_panel(panel, right, inner_start, column_start, row_mask)
            if 2 * (out.shape[1] - column_start) > width:
                full_tile = load_like(
                    offset, (column_start,), make_zero_vector(out, _TILE_REGISTERS)
                )
                _accumulate_panel(
                    out,
                    left,
                    panel,
                    panel_masks,
                    inner_start,
                    column_start,
                    add_to_out,
                    full_tile,
                )
            else:
                half_tile = load_like(
                    offset, (column_start,), make_zero_vector(out, _HALF_TILE_REGISTERS)
                )
                _accumulate_panel(
                    out,
                    left,
                    panel,
                    panel_masks,
                    inner_start,
                    column_start,
                    add_to_out,
                    half_tile,
                )


@jit_internal
def _matmul_partition(
    out: Array,
    partial_sums: Array,
    left: Array,
    right: Array,
    offset: Array,
    accumulate: bool,
    partition: int,
    n_partitions: int,
) -> None:
    row_start, row_stop = 0, len(out)
    column_start, column_stop = 0, out.shape[1]
    inner_start, inner_stop = 0, len(right)
    if len(partial_sums):
        inner_half, column_partition = divmod(partition, n_partitions // 2)
        column_start, column_stop = get_partition_bounds(
            column_stop, column_partition, n_partitions // 2, 16
        )
        inner_start, inner_stop = get_partition_bounds(inner_stop, inner_half, 2, 16)
        out, offset = (partial_sums, offset[:0]) if inner_half else (out, offset)
    elif row_stop >= min(_PANEL_ROWS * n_partitions, column_stop):
        # There are enough rows to amortize packing every panel in each partition.
        row_start, row_stop = get_partition_bounds(
            row_stop, partition, n_partitions, 16 if accumulate else 1
        )
    else:
        column_start, column_stop = get_partition_bounds(
            column_stop, partition, n_partitions, 16
        )
    has_few_rows = len(out) <= _MAX_UNTILED_ROWS and not accumulate
    has_few_columns = out.shape[1] <= MAX_UNTILED_COLUMNS and not accumulate
    out = out[row_start:row_stop, column_start:column_stop]
    left = left[row_start:row_stop, inner_start:inner_stop]
    right = right[inner_start:inner_stop, column_start:column_stop]
    offset = offset[column_start:column_stop]
    is_inner_contiguous = left.strides[1] == right.strides[0] == out.itemsize
    if (has_few_rows or has_few_columns) and is_inner_contiguous:
        _matmul_by_dots(out, left, right.T, offset)
    elif has_few_rows and right.strides[1] == out.itemsize:
        _matmul_by_rows(out, left, right, offset)
    else:
        _matmul_by_tiles(out, left, right, offset, accumulate)


@jit_internal
def _add_partial_sums(
    out: Array, partial_sums: Array, partition: int, n_partitions: int
) -> None:
    start, stop = get_partition_bounds(len(partial_sums), partition, n_partitions, 1)
    for r in range(start, stop):
        for j in range(0, out.shape[1], LANES):
            store(out, (r, j), load(out, (r, j)) + load(partial_sums, (r, j)))


@kernel("out2 out2 in2 in2 in1 boolean int64", parallel=True)
def matmul(
    out: Array,
    partial_sums: Array,
    left: Array,
    right: Array,
    offset: Array,
    accumulate: bool,
    n_threads: int,
) -> None:
    """Set `out` to ``left @ right + offset``, or add the product to it if `accumulate`.

    `offset` may be empty. `left` may have any strides, and `right` must be contiguous
    along one axis. If `partial_sums` has rows, the inner dimension is split in two, and
    the second half is accumulated there first.
    """
    n_partitions = 2 * max(n_threads // 2, 1) if len(partial_sums) else n_threads
    if n_threads == 1:
        for partition in range(n_partitions):
            _matmul_partition(
                out, partial_sums, left, right, offset, accumulate, partition, n_partitions
            )
        _add_partial_sums(out, partial_sums, np.int64(0), n_threads)
        return
    for partition in prange(n_partitions):
        _matmul_partition(
            out,
            partial_sums,
            left,
            right,
            offset,
            accumulate,
            np.int64(partition),
            n_partitions,
        )
    if len(partial_sums):
        for partition in prange(n_threads):
            _add_partial_sums(out, partial_sums, np.int64(partition), n_threads)
