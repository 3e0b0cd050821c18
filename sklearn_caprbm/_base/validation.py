"""Validation of the user's data, and its conversion to and from the backend's arrays."""

import reprlib
from dataclasses import dataclass
from typing import Any

import array_api_compat
import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import (
    get_pandas,
    is_into_dataframe,
    is_into_lazyframe,
    is_narwhals_dataframe,
    is_pandas_dataframe,
)
from scipy import sparse
from sklearn.utils import InputTags, check_array, check_random_state
from sklearn.utils.validation import validate_data

from .._backend.arrays import (
    Array,
    asarray_like,
    cast,
    get_float_dtype,
    is_backend_array,
    namespace,
    stack_rows,
    to_dense,
    to_host,
)
from .._preprocessing.labels import MAX_UNPOOLED_CATEGORIES
from .._preprocessing.schema import Schema
from .columns import find_categorical_columns
from .sklearn_private import check_sample_weight, move_to

_PLAIN_DTYPES = (
    *(nw.Boolean, nw.Float16, nw.Float32, nw.Float64),
    *(nw.Int8, nw.Int16, nw.Int32, nw.Int64, nw.UInt8, nw.UInt16, nw.UInt32, nw.UInt64),
)


@dataclass(frozen=True)
class ConcatenatedInput:
    """Two of the user's data sets with the same columns, to be read one below the other."""

    first: Any
    second: Any


def make_input_tags() -> InputTags:
    """Return scikit-learn's description of what `read_input` accepts."""
    return InputTags(sparse=True, allow_nan=True, categorical=True, string=True)


def _is_plain(X: Any) -> bool:
    """Return whether X holds nothing but numbers, in a form that scikit-learn converts."""
    if _is_sparse_frame(X):
        return True
    if is_pandas_dataframe(X):  # where narwhals takes time for each column
        X = X.iloc[:0, np.flatnonzero(~X.dtypes.duplicated())]
    if is_into_dataframe(X):
        return all(isinstance(d, _PLAIN_DTYPES) for d in nw.from_native(X).schema.values())
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "OUST" and X.ndim == 2):
        return True
    try:
        X.astype(np.float64)
    except TypeError, ValueError:
        return False
    return True


def fill_masked(values: Any) -> Any:
    """Return a masked array as a plain one with NaN, and anything else as it is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if not np.ma.is_masked(values):
        return values.data
    is_numeric = values.dtype.kind in "fiub"
    dtype = np.result_type(values.dtype, np.float32) if is_numeric else object
    return np.ma.filled(values.astype(dtype), np.nan)


def _check_row_lengths(rows: Any) -> None:
    lengths = {len(row) for row in rows if isinstance(row, list | np.ndarray)}
    if len(lengths) > 1:
        raise ValueError(
            f"The rows of X have from {min(lengths)} to {max(lengths)} values. Pad the "
            "short ones with None."
        )


def as_table(X: Any) -> Any:
    """Convert lists and masked arrays to NumPy arrays, and unwrap narwhals frames."""
    if is_into_lazyframe(X):
        raise TypeError(
            "X is a lazy frame. Call its collect() first, or compute() for a Dask frame."
        )
    if is_narwhals_dataframe(X):
        return X.to_native()
    if isinstance(X, list | tuple):
        _check_row_lengths(X)
        array = np.asarray(X)
        return np.asarray(X, object) if array.dtype.kind in "US" else array
    if getattr(X, "ndim", 0) == 1 and X.dtype == object:
        _check_row_lengths(X)
    return fill_masked(X)


def _check_column_names(estimator: Any, X: Any, reset: bool) -> None:
    """Record or compare a frame's column names. scikit-learn does so only for strings."""
    columns = nw.from_native(X).columns if is_into_dataframe(X) else []
    names = [str(name) for name in columns] or None
    if reset:
        estimator._column_names = names
        return
    fitted_names = estimator._column_names
    if names is None or fitted_names is None or names == fitted_names:
        return
    # Between string names and none, scikit-learn warns. Between strings, it raises.
    has_strings = hasattr(estimator, "feature_names_in_"), isinstance(columns[0], str)
    default_names = [str(index) for index in range(len(names))]
    if all(has_strings) or (any(has_strings) and default_names in (names, fitted_names)):
        return
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        "Feature names must be in the same order as they were in fit.\n"
        f"Expected {reprlib.repr(fitted_names)}, got {reprlib.repr(names)}."
    )


def _needs_labels(column: np.ndarray) -> bool:
    """Return whether an array's categorical column cannot serve as its own codes."""
    values = np.unique(column.astype(np.float64))
    values = values[~np.isnan(values)]
    return len(values) > MAX_UNPOOLED_CATEGORIES or bool((abs(values) >= 2**53).any())


def _make_schema(X: Any, visible: Any, is_plain: bool, incremental: bool) -> Schema | None:
    """Return the schema of training data, or None if it is read as a plain matrix."""
    if not is_into_dataframe(X):
        if (
            not (isinstance(X, np.ndarray) and X.ndim == 2 and X.size)
            or X.dtype.kind == "c"
        ):
            return None
        if is_plain:
            columns = (X[:, j] for j in find_categorical_columns(visible, None, X.shape[1]))
            if not any(incremental or _needs_labels(column) for column in columns):
                return None
    elif _is_sparse_frame(X):
        return None
    schema = Schema.from_data(X)
    return schema.declare_categorical(find_categorical_columns(visible, schema, X.shape[1]))


def read_input(
    estimator: Any,
    X: Any,
    schema: Schema | None,
    *,
    reset: bool = False,
    learn: bool = False,
    localize: bool = False,
    visible: Any = "auto",
    incremental: bool = False,
) -> tuple[Array, Schema | None]:
    """Return X as an array or CSR matrix of numbers, whose values are checked later.

    Also return the schema: a new one with `reset`, and with X's new labels with `learn`.
    A new schema has labels in the columns that `visible` declares categorical;
    `incremental` says that more chunks may follow. `localize` is as in `Column.parse`.
    """
    if isinstance(X, ConcatenatedInput):
        first, schema = read_input(
            estimator,
            X.first,
            schema,
            reset=reset,
            learn=learn,
            visible=visible,
            incremental=True,
        )
        second, schema = read_input(estimator, X.second, schema, learn=learn)
        check_device(estimator, second, first, "fit")
        if learn and schema is not None and isinstance(second, np.ndarray):
            schema = schema.widened(second)
        return stack_rows([first, second]), schema
    if (
        not reset
        and schema is None
        and type(X) is np.ndarray
        and X.dtype.kind in "fiub"
        and X.shape[1:] == (estimator.n_features_in_,)
        and len(X)
        and not hasattr(estimator, "feature_names_in_")
    ):
        return X, None  # scikit-learn's checks would take longer than transforming a row
    X = as_table(X)
    if len(shape := getattr(X, "shape", ())) > 2:
        raise ValueError(
            f"X has the shape {tuple(shape)}, but each row must be flat. Pass "
            "X.reshape(len(X), -1), and give a ConvolutionalRBM the shape of a row as "
            "input_shape."
        )
    if isinstance(X, np.ndarray) and X.ndim == 1 and len(X) and isinstance(X[0], str):
        raise ValueError(
            "X must be 2D, but it is a list of strings. To make each character a feature, "
            "pass [list(text) for text in X], and pad short rows with None."
        )
    is_frame = is_into_dataframe(X)
    if is_frame and not min(X.shape):
        raise ValueError(
            f"X has shape {X.shape}, but needs at least 1 sample and 1 feature."
        )
    _check_column_names(estimator, X, reset)
    is_numeric = schema is None or schema.is_numeric
    is_plain = is_numeric and _is_plain(X)
    if reset:
        schema = _make_schema(X, visible, is_plain, incremental)
        is_plain &= schema is None or schema.is_numeric
    may_infer_kinds = (
        learn and not reset and schema and any(c.is_empty for c in schema.columns)
    )
    if is_plain and not may_infer_kinds:
        if isinstance(X, np.ndarray) and X.dtype.kind in "OUST":
            X = X.astype(np.float64)
        X = validate_data(
            estimator, X, reset=reset, accept_sparse="csr", ensure_all_finite=False
        )
        # scikit-learn leaves the nullable booleans of polars as objects.
        return X.astype(np.float64) if X.dtype == object else X, schema
    if not is_frame:
        X = check_array(to_dense(X), dtype=None, ensure_all_finite=False)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if schema is None:
        return Schema.of_reals(X.shape[1]).read(X)[1], None
    schema, numbers = schema.read(X, learn=learn, localize=localize)
    return numbers if is_frame else cast(numbers, get_float_dtype(X)), schema


def _is_sparse_frame(X: Any) -> bool:
    """Return whether X is a pandas frame whose columns are all sparse."""
    return is_pandas_dataframe(X) and all(
        isinstance(dtype, get_pandas().SparseDtype) for dtype in X.dtypes
    )


def read_weights(sample_weight: Any, X: Array) -> np.ndarray | None:
    """Return one weight for each row of X, on the host."""
    if sample_weight is None:
        return None
    if not np.isscalar(sample_weight):
        sample_weight = to_host(to_backend(fill_masked(sample_weight)))
    rows = np.empty((X.shape[0], 0))
    return check_sample_weight(
        sample_weight, rows, dtype=np.float64, ensure_non_negative=True
    )


def _get_device(array: Array) -> tuple[Any, Any]:
    xp = namespace(array)
    return xp, "cpu" if xp is np else array_api_compat.device(array)


def check_device(estimator: Any, X: Array, reference: Array, method: str) -> None:
    """Raise if X and `reference` differ in their array library or device."""
    if _get_device(X) != _get_device(reference):
        actual, expected = (
            f"{xp.__name__} on {device}" for xp, device in map(_get_device, (X, reference))
        )
        raise ValueError(
            f"Inputs passed to {type(estimator).__name__}.{method}() must use the same "
            f"namespace and device as the model, which is in {expected}; got {actual}. "
            "Turn on scikit-learn's array_api_dispatch, or call the model's to_numpy()."
        )


def to_backend(array: Array) -> Array:
    """Return the array in a library, and with a precision, that the engine runs on."""
    if array_api_compat.is_torch_array(array):
        is_half = array.is_floating_point() and array.element_size() < 4
        array = array.detach().float() if is_half else array.detach()
        return array if is_backend_array(array) else to_host(array)
    if array_api_compat.is_cupy_array(array) and array.device != type(array.device)():
        raise ValueError(
            f"CuPy computes on its current device, but the data is on {array.device}. "
            "Make the call within `with X.device:`."
        )
    if sparse.issparse(array):
        return array
    if isinstance(array, np.ndarray) or not array_api_compat.is_array_api_obj(array):
        return np.asarray(array)
    return array if is_backend_array(array) else move_to(array, xp=np, device="cpu")


def from_backend(array: Array, reference: Array) -> Array:
    """Invert `to_backend`: return `array` in the library and device of `reference`."""
    if is_backend_array(reference):
        return array
    xp, device = _get_device(reference)
    if array.dtype == np.float64:
        dtypes = xp.__array_namespace_info__().dtypes(device=device)
        array = array if "float64" in dtypes else array.astype(np.float32)
    return xp.asarray(array, device=device)


def check_gates(gates: Any, shape: tuple[int, int], reference: Array) -> Array:
    """Return clamped gates as one row for each sample."""
    xp = namespace(reference)
    gates = asarray_like(to_backend(fill_masked(gates)), reference)
    if tuple(gates.shape) not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(
            f"gates must have shape {shape[1:]} or {shape}, got {tuple(gates.shape)}."
        )
    if not ((gates == 0) | (gates == 1) | xp.isnan(gates)).all():
        raise ValueError("gates must hold 0, 1, or NaN for a free gate.")
    return xp.broadcast_to(gates, shape)


def make_seed(random_state: Any) -> int:
    """Return a seed from scikit-learn's usual `random_state`."""
    return int(check_random_state(random_state).randint(2**31 - 1))
