"""Kernel compilation and thread counts."""

import hashlib
import os
import threading
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import types
from threadpoolctl import ThreadpoolController

_MIN_ENTRIES_PER_THREAD = 2**17  # Amortizes the time to wake a thread.
_PF_FORKNOEXEC = 0x40  # A process flag in Linux's /proc/<pid>/stat.
_jit = partial(numba.njit, nogil=True, fastmath={"contract"}, error_model="numpy")
# Inlined functions allocate nothing, so they need no reference counting.
jit_inline = _jit(
    forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)
# For functions that only kernels call, and that may allocate.
jit_internal = _jit(no_cpython_wrapper=True, no_cfunc_wrapper=True)


@cache
def _hash_kernel_sources() -> str:
    """Return a digest of every file whose code a kernel may inline."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


def kernel(signature: str, *, parallel: bool = False) -> Callable[[Any], Any]:
    """Return a decorator that turns a function into a map from dtype to compiled kernel.

    `signature` has one type code per argument: "in2" or "out2" for a read-only or
    writable 2D array of that dtype, "indices" for a 1D int64 array, or the name of a
    Numba type. Fixed types mean one compilation per dtype.
    """

    def parse_type(type_code: str, dtype: np.dtype) -> Any:
        if type_code == "indices":
            return types.Array(types.int64, 1, "A", readonly=True)
        if type_code[:-1] not in ("in", "out"):
            return getattr(types, type_code)
        return types.Array(
            numba.from_dtype(dtype), int(type_code[-1]), "A", type_code[:-1] == "in"
        )

    def compile_for_dtype(function: Any, dtype: np.dtype) -> Any:
        jit = partial(
            _jit,
            [tuple(parse_type(type_code, dtype) for type_code in signature.split())],
            parallel=parallel,
        )
        try:
            return jit(cache=True)(function)
        except RuntimeError:  # No cache directory is writable.
            return jit()(function)

    def decorate(function: Any) -> Any:
        # Numba names a cache file after the function, and checks only that function's file.
        function.__qualname__ += f"_{_hash_kernel_sources()}"
        return cache(partial(compile_for_dtype, function))

    return decorate


@jit_inline
def get_partition_bounds(
    size: int, partition: int, n_partitions: int, step: int
) -> tuple[int, int]:
    """Return the start and stop of one near-equal partition of ``range(size)``.

    Boundaries between partitions are multiples of `step`.
    """
    n_steps = -(-size // step)
    index = int(np.int64(partition))  # prange indices are unsigned.
    start = n_steps * index // n_partitions * step
    stop = n_steps * (index + 1) // n_partitions * step
    return start, min(stop, size)


def as_row_contiguous(array: np.ndarray) -> np.ndarray:
    """Return `array` with a contiguous last axis, as the kernels require."""
    return array if array.strides[-1] == array.itemsize else np.ascontiguousarray(array)


def _is_forked_process() -> bool:
    """Return whether Linux reports that this process was forked without an exec."""
    stat_path = Path("/proc/self/stat")
    return stat_path.exists() and bool(
        int(stat_path.read_bytes().rsplit(b")", 1)[1].split()[6]) & _PF_FORKNOEXEC
    )


# OpenMP aborts a forked child that uses its parent's pool, whichever library started it.
_THREAD_POOL_PID = None if _is_forked_process() else os.getpid()
get_threadpool_controller = cache(ThreadpoolController)


class ThreadCounter:
    """Chooses the thread count for each kernel call of one workload."""

    @cached_property
    def _max_threads(self) -> int:
        if os.getpid() != _THREAD_POOL_PID:
            return 1
        limits = (pool.num_threads for pool in get_threadpool_controller().lib_controllers)
        return min([numba.get_num_threads(), *filter(None, limits)])

    def __call__(self, n_entries: int) -> int:
        """Return the thread count for work equivalent to one pass over `n_entries`."""
        # Numba's pool may not be thread-safe, and a call from a worker thread is already
        # parallelized by the caller.
        if (
            n_entries < 2 * _MIN_ENTRIES_PER_THREAD
            or threading.current_thread() is not threading.main_thread()
        ):
            return 1
        return min(self._max_threads, n_entries // _MIN_ENTRIES_PER_THREAD)
