"""Running a method over the user's rows: checks, row blocks, and the result's form."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    cast,
    get_float_dtype,
    is_all_finite,
    make_empty,
    namespace,
    to_dense,
    to_host,
)
from .._backend.row_blocks import allocate_in_memory, make_row_blocks, map_blocks
from .._inference.posterior import Posterior
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import TableEncoder
from .._preprocessing.labels import POOLED_CODE
from .._preprocessing.outliers import OutlierReport
from .._preprocessing.writing import write_rows
from ..exceptions import OutOfRangeWarning
from .columns import make_given_row
from .validation import as_table, check_device, from_backend, read_input, to_backend

_MIN_ROWS_TO_CAST = 64  # Fewer take less time than casting the weights does.


class RowBlock(NamedTuple):
    """One block of a call: its `rows`, their values X, and the fields of `EncodedRows`."""

    rows: slice
    X: Array
    x: Array
    missing_mask: Array
    log_jacobian: Any


def check_finite(result: Array, method: str) -> Array:
    """Return the result, unless it overflowed."""
    if not is_all_finite(result):
        raise ValueError(
            f"{method} overflowed {result.dtype}. Either X is far outside the training "
            "range, or training diverged and needs a lower learning_rate."
        )
    return result


def check_sample_memory(n_samples: int, encoder: TableEncoder) -> None:
    """Raise before sampling if the result would not fit in memory."""
    try:
        make_empty((2, n_samples, encoder.n_columns), encoder.reference)
    except (MemoryError, ValueError, RuntimeError, TypeError) as error:
        raise MemoryError(
            f"{n_samples:,} samples of {encoder.n_columns:,} features do not fit in "
            "memory. Lower n_samples, and call sample repeatedly."
        ) from error


def make_model_for(estimator: Any, X: Array, n_passes: int = 1) -> GatedRBM:
    """Return the fitted model in its own precision, or in float32 for many such rows."""
    model = estimator._make_model()
    if X.dtype == namespace(X).float32 and X.shape[0] > _MIN_ROWS_TO_CAST:
        model = model.astype(X.dtype)
    return model.optimize_for(n_passes * X.shape[0])


def format_rows(
    estimator: Any, numbers: Array, source: Any = None, *, copy_observed: bool = True
) -> Any:
    """Return rows of numbers in the form of the training data; see `write_rows`."""
    if estimator._schema is None:
        return from_backend(numbers, estimator._reference)
    source = to_dense(as_table(source)) if copy_observed else source
    return write_rows(
        estimator._schema, numbers.astype(np.float64), source, copy_observed=copy_observed
    )


def read_rows(estimator: Any, X: Any, method: str) -> Array:
    """Return rows for a fitted estimator as numbers that the engine computes on."""
    estimator._check_fitted()
    numbers, _ = read_input(estimator, X, estimator._schema, localize=method == "sample")
    check_device(estimator, numbers, estimator._reference, method)
    return to_backend(numbers)


def read_given(estimator: Any, given: Any, n_rows: int) -> tuple[Any, Array]:
    """Return the values that `sample` clamps: as given, and as `n_rows` rows of numbers."""
    if isinstance(given, Mapping):
        schema, reference = estimator._schema, estimator._model_state.visible_bias
        given = make_given_row(given, schema, estimator.n_features_in_)
        numbers = schema.read(given, localize=True, warn=False)[1] if schema else given
        values = asarray_like(numbers, reference, namespace(reference).float64)
        _check_known_categories(estimator, given, values)
    else:
        if estimator._schema:
            given = estimator._schema.with_all_columns(
                given, range(estimator.n_features_in_)
            )
        values = to_dense(read_rows(estimator, given, "sample"))
    if len(values) == n_rows:
        return given, values
    if len(values) != 1:
        raise ValueError(
            f"given has {len(values)} rows, but n_samples is {n_rows}. Give one row for "
            "each sample, or one for all."
        )
    return given, values[as_index_array(np.zeros(n_rows), values)]


def _check_known_categories(estimator: Any, given: np.ndarray, values: Array) -> None:
    """Raise for a category that the model does not know, which is probably a typo."""
    encoder = estimator._model_state.encoder
    missing_mask = encoder.encode(values, values.dtype).missing_mask
    is_unknown = values == POOLED_CODE
    if missing_mask is not None:
        is_unknown |= encoder.to_column_mask(missing_mask) & (values == values)
    for index in np.flatnonzero(to_host(is_unknown)):
        name = estimator._schema.columns[index].name if estimator._schema else int(index)
        inputs = estimator.input_values_[estimator.input_features_ == index]
        known = [value for value in inputs if value is not None]
        raise ValueError(
            f"given holds {given[0, index]!r}, which training never saw in column "
            f"{name!r}, or saw in fewer than min_frequency rows. Its categories include "
            f"{known[:20]}."
        )


def warn_of_out_of_range(estimator: Any, report: OutlierReport) -> None:
    """Warn if `report` has found values outside the fitted outlier bounds."""
    report.warn(
        estimator._schema, "Is X in the same units as the training data?", OutOfRangeWarning
    )


def apply_to_rows(
    estimator: Any,
    method: str,
    X: Any,
    function: Callable[[Posterior, RowBlock], Array],
    *,
    allow_nan: bool = False,
    for_scoring: bool = False,
    keep_sparse: bool = False,
    n_passes: int = 1,
    returns: Literal["numbers", "rows", "imputed rows"] = "numbers",
    allocate: Callable[[tuple[int, ...], Array], Array] = allocate_in_memory,
) -> Any:
    """Stack ``function(posterior, block)`` over the row blocks of X.

    `for_scoring` and `keep_sparse` are as in `TableEncoder.encode`. `n_passes` is about how
    often a row passes through the weights. "imputed rows" keep the observed values of X.
    `allocate` makes the array that the blocks are written to.
    """
    source, X = X, read_rows(estimator, X, method)
    model = make_model_for(estimator, X, n_passes)
    posterior = estimator._model_state.make_posterior(model)
    encoder, report = posterior.encoder, OutlierReport(posterior.encoder.outlier_bounds)
    keep_sparse = keep_sparse and encoder.preserves_sparsity(X)
    row_width = model.hidden.n_variables if keep_sparse else model.row_width
    # A frame's dates and large integers need all the digits.
    is_frame = returns != "numbers" and estimator._schema is not None
    dtype = np.float64 if is_frame else get_float_dtype(X)

    def apply_to_block(rows: slice) -> Array:
        values = X[rows]
        encoded = encoder.encode(
            values, model.reference.dtype, for_scoring=for_scoring, keep_sparse=keep_sparse
        )
        report.add(values)
        if encoded.missing_mask is not None and not allow_nan:
            raise ValueError(
                f"Input X contains NaN, which {method} cannot take. Replace the missing "
                "values with impute first."
            )
        result = cast(function(posterior, RowBlock(rows, values, *encoded)), dtype)
        if returns == "imputed rows":
            xp, values = namespace(result), asarray_like(to_dense(values), result)
            result = xp.where(xp.isnan(values), result, values)
        return check_finite(result, method)

    blocks = make_row_blocks(X.shape[0], row_width, X)
    result = map_blocks(apply_to_block, blocks, estimator.n_jobs, allocate)
    warn_of_out_of_range(estimator, report)
    if returns == "numbers":
        return from_backend(result, estimator._reference)
    return format_rows(estimator, result, source, copy_observed=returns == "imputed rows")
