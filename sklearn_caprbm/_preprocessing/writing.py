"""The conversion of the model's numbers to rows in the form of the training data."""

import datetime as dt
from contextlib import suppress
from decimal import Decimal
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe, is_pandas_dataframe

from .dtypes import DTypeDescription, build_series, restore_zone
from .labels import format_label, sort_labels
from .schema import Column, Schema
from .series import InputSeries, split_columns, to_object_array


def write_rows(
    schema: Schema, numbers: np.ndarray, source: Any = None, *, copy_observed: bool = True
) -> Any:
    """Return rows of numbers as a frame or an array with the schema's columns.

    `source` is the caller's data, with as many rows as `numbers` or one row for all. The
    result takes its index and, with `copy_observed`, its observed values. Each column gets
    its training dtype if that holds the values exactly, and otherwise a dtype that does.
    """
    sources: Any = [None] * len(schema.columns)
    if source is not None and copy_observed:
        sources = split_columns(source if is_into_dataframe(source) else np.asarray(source))
    all_series = [
        _write_column(column, schema.library, numbers[:, j], sources[j])
        for j, column in enumerate(schema.columns)
    ]
    if schema.library == "numpy":
        return np.column_stack(all_series)
    by_name: Any = {c.name: s for c, s in zip(schema.columns, all_series, strict=True)}
    if schema.library != "pandas":
        return nw.from_dict(by_name, backend=schema.library).to_native()  # type: ignore[arg-type]
    frame = import_module("pandas").DataFrame(by_name)
    if is_pandas_dataframe(source) and source.shape == frame.shape:
        frame.index = source.index
        if source.columns.equals(frame.columns):
            frame.columns = source.columns  # with the names of their levels
    return frame


def _is_result(source: InputSeries, column: Column, library: str, n_rows: int) -> bool:
    """Return whether `source` is complete, and already has the form of the result."""
    return (
        source.library == library != "numpy"
        and (source.dtype, source.kind, len(source)) == (column.dtype, column.kind, n_rows)
        and bool(source.observed_mask.all())
    )


def _write_column(
    column: Column, library: str, numbers: np.ndarray, source: InputSeries | None
) -> Any:
    if source is not None and _is_result(source, column, library, len(numbers)):
        return source.to_native()
    values, zone, categories = column.decode(numbers), column.zone, column.categories
    if column.is_empty and column.kind not in ("real", "integer"):
        values = np.full_like(values, False if column.kind == "boolean" else None)
    dtypes: list[DTypeDescription] = [column.dtype]
    # Unlike these, the model's real numbers and times may be rounded to the dtype.
    must_be_exact = np.full(len(values), column.kind in ("integer", "label"))
    if source is not None and source.library == library:
        dtypes.append(source.dtype)
        if source.categories and column.dtype[0] == source.dtype[0]:
            dtypes, categories = dtypes[::-1], source.categories
    if source is not None and source.observed_mask.any():
        if not column.accepts(source):
            values, dtypes = np.full(len(values), None), dtypes[1:] or ["object"]
        elif column.kind != "label":
            source = column.parse(source, localize=True)
            if (column.kind, source.kind, column.dtype) == ("date", "datetime", "object"):
                # Python cannot compare a date with a datetime.
                values, dtypes = values.astype("M8[us]"), dtypes[::-1]
            zone = source.zone if column.is_zone_aware is None else zone
        if dtypes[0] == "object" or column.kind == "label":
            values, observed = (
                _to_python_objects(values, zone),
                _get_objects(column, source),
            )
        else:
            observed = source.values
        is_observed = np.broadcast_to(source.observed_mask, values.shape)
        values, must_be_exact = (
            _merge(values, observed, is_observed),
            must_be_exact | is_observed,
        )
    elif dtypes[0] == "object":
        values = _to_python_objects(values, zone)
    if column.kind == "label":
        new_labels = set(values.tolist()).difference(categories, [None])
        categories = [*categories, *sort_labels(new_labels)]
    for dtype in dtypes:
        with suppress(TypeError, ValueError, ArithmeticError), np.errstate(all="ignore"):
            series = build_series(values, library, dtype, categories=categories, zone=zone)
            if dtype == "object" or _is_unchanged(series, values, must_be_exact):
                return series
    return build_series(values, library, None, categories=categories, zone=zone)


def _to_python_objects(values: np.ndarray, zone: Any) -> np.ndarray:
    """Convert an array to objects, and datetimes from UTC to any `zone`."""
    if zone is None or values.dtype.kind != "M":
        return values.astype(object)
    zone = restore_zone(zone)
    times = [t and t.replace(tzinfo=dt.UTC).astimezone(zone) for t in values.tolist()]
    return to_object_array(times)


def _get_objects(column: Column, source: InputSeries) -> np.ndarray:
    """Return the observed objects, where a label such as 7 gets the column's type."""
    objects, table = source.objects, column.label_table
    if column.kind == "label":
        objects = table.match(objects, normalize=False)
        is_text = table.codes and all(isinstance(label, str) for label in table.codes)
        if is_text and source.kind in ("real", "integer"):
            objects = [format_label(value) for value in objects]
    return to_object_array(objects)


def _merge(values: np.ndarray, observed: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Return `values` with `observed` at `is_observed`, in a dtype that holds both."""
    dtype = np.result_type(values.dtype, observed.dtype)
    if dtype.kind == "f" and not _are_equal(observed.astype(dtype), observed):
        # Floats cannot hold these integers, so the model's values become integers.
        values, dtype = (
            to_object_array([round(v) for v in values.tolist()]),
            np.dtype(object),
        )
    merged = values.astype(dtype)
    if len(observed) and all(isinstance(value, Decimal) for value in observed):
        n_decimals = max(0, *(-value.as_tuple().exponent for value in observed))
        merged[:] = [
            Decimal(f"{v:.{n_decimals}f}") if type(v) is float else v for v in merged
        ]
    merged[is_observed] = observed
    return merged


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare two arrays exactly, even integers with floats."""
    if {first.dtype.kind, second.dtype.kind} in ({"i", "f"}, {"u", "f"}):
        return first.tolist() == second.tolist()
    return np.array_equal(first, second)


def _is_unchanged(series: Any, values: np.ndarray, mask: np.ndarray) -> bool:
    """Return whether a series that was built from `values` equals them at `mask`."""
    if not mask.any():
        return True
    is_array = isinstance(series, np.ndarray)
    result = InputSeries(
        series if is_array else nw.from_native(series, series_only=True), ""
    )
    is_present = np.ones(len(values), bool)
    if values.dtype == object:
        is_present[:] = [value is not None for value in values]
    actual = to_object_array(result.objects) if values.dtype == object else result.values
    return np.array_equal(result.observed_mask[mask], is_present[mask]) and _are_equal(
        actual[mask[result.observed_mask]], values[mask & is_present]
    )
