"""Descriptions of dtypes and time zones that can be saved, and series built from them.

A pandas dtype is described by its name where pandas can parse that name, and otherwise by
a list that starts with a tag. A polars dtype is described by narwhals's class name and
arguments. An Arrow type is described by its serialized schema, in any library.
"""

import datetime as dt
from importlib import import_module
from typing import Any
from zoneinfo import ZoneInfo

import narwhals.stable.v2 as nw
import numpy as np

type DTypeDescription = str | list[Any]
type ZoneDescription = str | list[Any]


def describe_zone(zone: dt.tzinfo) -> ZoneDescription:
    """Return the name of a time zone, or its library, offset in seconds and name."""
    library, offset = type(zone).__module__.partition(".")[0], zone.utcoffset(None)
    if library == "dateutil" and offset is None:
        return "dateutil/" + getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    if offset is None or isinstance(zone, ZoneInfo):
        return str(zone)
    return [library, offset.total_seconds(), zone.tzname(None)]


def restore_zone(description: ZoneDescription) -> dt.tzinfo:
    """Invert `describe_zone`. An offset such as "+01:00" is how Arrow names a zone."""
    match description:
        case ["dateutil", 0, "UTC"]:
            return import_module("dateutil.tz").UTC
        case ["dateutil", seconds, name]:
            return import_module("dateutil.tz").tzoffset(name, seconds)
        case [_, 0, "UTC"]:
            return dt.UTC
        case [_, seconds, name]:
            return dt.timezone(dt.timedelta(seconds=seconds), name or "")
        case str(name) if name.startswith("dateutil/"):
            return import_module("dateutil.tz").gettz(name.removeprefix("dateutil/"))
        case str(name) if name.startswith(("+", "-")):
            return dt.datetime.strptime(name, "%z").tzinfo or dt.UTC
    return ZoneInfo(str(description))


def _describe_arrow_type(arrow_type: Any) -> DTypeDescription:
    schema = import_module("pyarrow").schema([("", arrow_type)])
    return ["arrow", schema.serialize().to_pybytes()]


def _restore_arrow_type(description: DTypeDescription) -> Any:
    pa = import_module("pyarrow")
    return pa.ipc.read_schema(pa.py_buffer(description[1])).types[0]


def _build_arrow_array(values: Any, description: DTypeDescription) -> Any:
    """Convert a sequence or a series to the described Arrow type, possibly with loss."""
    pa, arrow_type = import_module("pyarrow"), _restore_arrow_type(description)
    is_dictionary = pa.types.is_dictionary(arrow_type)
    value_type = arrow_type.value_type if is_dictionary else arrow_type
    # Arrow infers int64 for Python integers, even if they are too large for it.
    array = pa.array(values, value_type if value_type == pa.uint64() else None)
    array = pa.chunked_array([array]).cast(value_type, safe=False)
    return array.dictionary_encode().cast(arrow_type) if is_dictionary else array


def _describe_pandas_dtype(dtype: Any) -> DTypeDescription:
    pd = import_module("pandas")
    match dtype:
        case pd.ArrowDtype():
            return _describe_arrow_type(dtype.pyarrow_dtype)
        case pd.CategoricalDtype():
            categories_dtype = _describe_pandas_dtype(dtype.categories.dtype)
            return ["category", bool(dtype.ordered), categories_dtype]
        case pd.DatetimeTZDtype():
            return ["datetime", dtype.unit, describe_zone(dtype.tz)]
        case pd.SparseDtype():
            return ["sparse", str(dtype.subtype), np.asarray(dtype.fill_value).item()]
        case pd.StringDtype() if dtype.na_value is pd.NA:
            return f"string[{dtype.storage}]"
    return str(dtype)


def _restore_pandas_dtype(description: DTypeDescription, categories: list[Any]) -> Any:
    pd = import_module("pandas")
    match description:
        case ["arrow", _]:
            return pd.ArrowDtype(_restore_arrow_type(description))
        case ["category", is_ordered, categories_dtype]:
            index = pd.Index(categories, tupleize_cols=False)
            if categories_dtype is not None:
                index = index.astype(_restore_pandas_dtype(categories_dtype, []))
            return pd.CategoricalDtype(index, is_ordered)
        case ["datetime", unit, zone]:
            return pd.DatetimeTZDtype(unit, restore_zone(zone))
        case ["sparse", subtype, fill_value]:
            return pd.SparseDtype(subtype, fill_value)
    return pd.api.types.pandas_dtype(description)


def describe_dtype(series: nw.Series[Any]) -> DTypeDescription:
    """Return the description of a series' dtype, without any categories."""
    if series.implementation.is_pandas():
        return _describe_pandas_dtype(series.to_native().dtype)
    if series.implementation.is_pyarrow():
        return _describe_arrow_type(series.to_native().type)
    dtype, names = series.dtype, ("time_unit", "time_zone", "precision", "scale")
    arguments = [getattr(dtype, name) for name in names if hasattr(dtype, name)]
    return [type(dtype).__name__, *arguments]


def cast_series(series: nw.Series[Any], dtype: Any) -> nw.Series[Any]:
    """Cast in an expression, where narwhals turns a library's errors into ValueError."""
    return series.to_frame().select(nw.nth(0).cast(dtype)).get_column(series.name)


def build_series(
    values: np.ndarray,
    library: str,
    dtype: DTypeDescription | None,
    *,
    categories: list[Any],
    zone: ZoneDescription | None,
) -> Any:
    """Return `values` as a series of `library`. The cast to `dtype` may lose digits.

    Parameters
    ----------
    values : ndarray of shape (n_rows,)
        None and NaT are missing.
    library : str
        "numpy", or the name of a data frame library.
    dtype : str, list or None
        The result of `describe_dtype`. With None, the library infers a dtype.
    categories : list
        The categories, if `dtype` is categorical.
    zone : str, list or None
        The time zone of datetime64 values, which are then in UTC. None if they are naive.
    """
    if library == "numpy":
        return values.astype(str(dtype or "object"))
    zone = zone if values.dtype.kind == "M" else None
    if library == "pandas":
        return _build_pandas_series(values, dtype, categories, zone)
    items: Any = values.tolist() if values.dtype == object else values
    if values.dtype == object and any(isinstance(item, str) for item in items):
        # These libraries have no dtype for text that is mixed with other values.
        items = [None if item is None else str(item) for item in items]
    if dtype is not None and dtype[0] == "arrow":
        return _build_arrow_array(items, dtype)  # which reads naive datetimes as UTC
    backend: Any = library
    series = nw.new_series("", items, backend=backend)
    if zone is not None:
        series = series.dt.replace_time_zone("UTC")
    match dtype:
        case ["Enum"]:
            series = cast_series(series, nw.Enum(categories))
        case [name, *arguments] if name != "Unknown":
            series = cast_series(series, getattr(nw, name)(*arguments))
    return series.to_native()


def _build_pandas_series(
    values: np.ndarray,
    dtype: DTypeDescription | None,
    categories: list[Any],
    zone: ZoneDescription | None,
) -> Any:
    pd = import_module("pandas")
    series = pd.Series(values, dtype=object if values.dtype == object else None)
    if zone is not None:
        series = series.dt.tz_localize("UTC").dt.tz_convert(restore_zone(zone))
    if dtype is None:
        return series.convert_dtypes() if values.dtype == object else series
    if dtype[0] == "arrow":
        return pd.Series(pd.arrays.ArrowExtensionArray(_build_arrow_array(series, dtype)))
    return series.astype(_restore_pandas_dtype(dtype, categories))
