"""Processing in row blocks, which bounds working memory and allows multithreading."""

from collections.abc import Callable, Iterator
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .arrays import Array, cast, is_on_cuda, make_empty, namespace

_BLOCK_ENTRIES = 2**19


def make_row_blocks(
    n_rows: int, width: int, reference: Array, *, min_rows: int = 32
) -> list[slice]:
    """Split `n_rows` rows of `width` entries into slices, whatever the thread count."""
    max_entries = _BLOCK_ENTRIES * (64 if is_on_cuda(reference) else 1)
    # A product with few rows is memory-bound, so wide blocks may exceed `max_entries`.
    block_size = max(
        max_entries // max(width, 1), min(min_rows, 8 * max_entries // max(width, 1)), 1
    )
    return [slice(i, min(i + block_size, n_rows)) for i in range(0, n_rows, block_size)]


def map_in_threads(
    function: Callable[[Any], Any], tasks: list[Any], n_jobs: int | None
) -> Iterator[Any]:
    """Yield ``function(task)`` for each task in order, using `n_jobs` threads.

    Floating-point warnings are suppressed, so callers must check for overflow.
    """
    function = np.errstate(all="ignore")(function)
    if len(tasks) == 1 or (n_jobs := effective_n_jobs(n_jobs)) == 1:
        return map(function, tasks)
    parallel = Parallel(n_jobs, backend="threading", return_as="generator")
    return parallel(delayed(function)(task) for task in tasks)


def allocate_in_memory(shape: tuple[int, ...], reference: Array) -> Array:
    """Return an uninitialized array with the dtype and device of `reference`."""
    return make_empty(shape, reference)


def allocate_on_disk(shape: tuple[int, ...], reference: Array) -> Array:
    """Return a float32 array mapped to a temporary file, which is deleted with it.

    If `reference` is not a NumPy array, allocate on its device instead.
    """
    if not isinstance(reference, np.ndarray):
        return allocate_in_memory(shape, cast(reference[:0], namespace(reference).float32))
    with TemporaryFile() as file:
        return np.memmap(file, np.float32, "w+", shape=shape)


def map_blocks(
    function: Callable[[slice], Array],
    blocks: list[slice],
    n_jobs: int | None = None,
    allocate: Callable[[tuple[int, ...], Array], Array] = allocate_in_memory,
) -> Array:
    """Apply `function` to each block, and concatenate the results along axis 0."""
    first_result = next(map_in_threads(function, blocks[:1], None))
    if len(blocks) == 1:
        return first_result
    out = allocate((blocks[-1].stop, *first_result.shape[1:]), first_result)
    out[blocks[0]] = first_result
    # Only this thread writes to `out`, since PyTorch's inference mode is thread-local.
    for block, result in zip(
        blocks[1:], map_in_threads(function, blocks[1:], n_jobs), strict=True
    ):
        out[block] = result
    return out
