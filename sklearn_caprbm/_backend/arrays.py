"""Array helpers that hide the differences between NumPy, PyTorch and CuPy."""

from typing import Any

import array_api_compat
import numpy as np
from scipy import sparse, special

type Array = Any

_HOST_TYPES = np.ndarray, np.generic, sparse.sparray, sparse.spmatrix
_TORCH_DEVICES_WITHOUT_FLOAT64 = ("mps",)
_CACHE_LINE_BYTES = 64


def namespace(array: Array) -> Any:
    """Return the array API namespace of `array`: NumPy, PyTorch or CuPy."""
    # NumPy follows the array API standard, and is faster than its compatibility layer.
    if isinstance(array, _HOST_TYPES):
        return np
    return array_api_compat.array_namespace(array)


def to_host(array: Array) -> np.ndarray:
    """Return `array` as a NumPy array, without a copy if it is one."""
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    if array_api_compat.is_torch_array(array):
        return array.detach().cpu().numpy()
    return array.get()


def is_backend_array(array: Array) -> bool:
    """Return whether the backend supports the library and device of `array`."""
    if array_api_compat.is_torch_array(array):
        return array.device.type not in _TORCH_DEVICES_WITHOUT_FLOAT64
    return namespace(array) is np or array_api_compat.is_cupy_array(array)


def is_on_cuda(array: Array) -> bool:
    """Return whether `array` is on a CUDA device."""
    return "cuda" in str(getattr(array, "device", "")).lower()


def asarray_like(values: Any, reference: Array, dtype: Any = None) -> Array:
    """Convert `values` to the device of `reference` and, by default, to its dtype."""
    dtype = reference.dtype if dtype is None else dtype
    xp = namespace(reference)
    if xp is np:
        return np.asarray(values, dtype=dtype)
    return xp.asarray(values, dtype=dtype, device=array_api_compat.device(reference))


def as_index_array(indices: Any, reference: Array) -> Array:
    """Convert `indices` to an int64 array on the device of `reference`."""
    return asarray_like(indices, reference, namespace(reference).int64)


def make_zeros(shape: tuple[int, ...], reference: Array) -> Array:
    """Return an array of zeros with the dtype and device of `reference`."""
    xp = namespace(reference)
    if xp is np:
        return np.zeros(shape, dtype=reference.dtype)
    return xp.zeros(shape, dtype=reference.dtype, device=array_api_compat.device(reference))


def make_empty(shape: tuple[int, ...], reference: Array) -> Array:
    """Return an uninitialized array with the dtype and device of `reference`."""
    xp = namespace(reference)
    if xp is np:
        return np.empty(shape, dtype=reference.dtype)
    return xp.empty(shape, dtype=reference.dtype, device=array_api_compat.device(reference))


def make_aligned_zeros(shape: tuple[int, ...], reference: Array) -> Array:
    """Return a zero matrix as `make_zeros` does, with cache-aligned rows in NumPy."""
    if not isinstance(reference, np.ndarray):
        return make_zeros(shape, reference)
    line_size = _CACHE_LINE_BYTES // reference.itemsize
    row_stride = -(-shape[1] // line_size) * line_size
    buffer = np.zeros(shape[0] * row_stride + line_size, reference.dtype)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // reference.itemsize
    padded = buffer[start : start + shape[0] * row_stride]
    return padded.reshape(-1, row_stride)[:, : shape[1]]


def cast(array: Array, dtype: Any, *, copy: bool = False) -> Array:
    """Return `array` converted to `dtype`. NumPy results are C-contiguous."""
    if sparse.issparse(array):
        return array.astype(dtype, copy=copy)
    if isinstance(array, np.ndarray):
        return array.astype(dtype, order="C", copy=copy)
    return namespace(array).astype(array, dtype, copy=copy)


def get_float_dtype(X: Array) -> Any:
    """Return the output dtype for `X`: float32 if `X` is float32, else float64."""
    xp = namespace(X)
    return xp.float32 if X.dtype == xp.float32 else xp.float64


def to_dense(array: Array) -> Array:
    """Return `array` as a dense array, without a copy if it is one."""
    return array.toarray() if sparse.issparse(array) else array


def stack_rows(matrices: list[Array]) -> Array:
    """Concatenate `matrices` along axis 0. The result is CSR if any is sparse."""
    if any(map(sparse.issparse, matrices)):
        return sparse.vstack([*map(sparse.csr_array, matrices)], "csr")
    return namespace(matrices[0]).concat(matrices)


def is_all_finite(array: Array) -> bool:
    """Return whether `array` contains no NaN or infinity."""
    return bool(namespace(array).isfinite(array).all())


def may_exceed(array: Array, bound: float) -> bool:
    """Return False only if no entry of `array` is NaN or greater than `bound`.

    Only NumPy arrays are inspected, to avoid synchronizing with a device.
    """
    return not isinstance(array, np.ndarray) or not array.max(initial=0) <= bound


def einsum(subscripts: str, *operands: Array) -> Array:
    """Evaluate an Einstein summation without BLAS.

    BLAS threads would compete with Numba's, and BLAS rounding depends on the row index.
    """
    return namespace(operands[0]).einsum(subscripts, *operands)


def log_factorial(array: Array) -> Array:
    """Return ``log(array!)``."""
    if array_api_compat.is_torch_array(array):
        return (array + 1).lgamma()
    return special.gammaln(array + 1)  # A ufunc, so it dispatches to CuPy too.


def to_host_float64(array: Array) -> np.ndarray:
    """Return a float64 NumPy copy of `array`."""
    return to_host(array).astype(np.float64)
