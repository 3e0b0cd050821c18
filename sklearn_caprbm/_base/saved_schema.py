"""A `Schema` in the saved format.

Labels and column names are hashable, so a list cannot be one. If skops would not trust
their type, they are saved as a list of a tag and built-in values.
"""

import datetime as dt
from decimal import Decimal
from importlib import import_module
from typing import Any

from narwhals.dependencies import get_pandas

from .._preprocessing.dtypes import describe_zone, restore_zone
from .._preprocessing.labels import LabelTable
from .._preprocessing.schema import Column, Schema


def save_schema(schema: Schema) -> list[Any]:
    """Return the library's name and a dict for each column, without infrequent labels."""

    def save_column(column: Column) -> dict[str, Any]:
        saved = dict(vars(column))
        table = saved.pop("label_table")
        return saved | {
            "name": _save_scalar(column.name),
            "categories": [*map(_save_scalar, column.categories)],
            "labels": [*map(_save_scalar, table.labels)],
            "counts": table.counts,
            "pooled_count": table.pooled_count,
        }

    return [schema.library, [*map(save_column, schema.columns)]]


def load_schema(saved: list[Any]) -> Schema:
    """Invert `save_schema`."""

    def load_column(fields: dict[str, Any]) -> Column:
        fields = fields | {
            "name": _load_scalar(fields["name"]),
            "categories": [*map(_load_scalar, fields["categories"])],
        }
        labels = [*map(_load_scalar, fields.pop("labels"))]
        table = LabelTable(labels, fields.pop("counts"), fields.pop("pooled_count"))
        return Column(**fields, label_table=table)

    library, columns = saved
    return Schema(library, [*map(load_column, columns)])


def _save_scalar(value: Any) -> Any:
    """Return a label or a column name in the saved format."""
    match value:
        case tuple():
            return ["tuple", *map(_save_scalar, value)]
        case Decimal():
            return ["decimal", str(value)]
        case dt.datetime():
            zone = value.tzinfo and describe_zone(value.tzinfo)
            return ["datetime", value.isoformat(), zone, getattr(value, "unit", None)]
        case dt.date() | dt.time():
            return ["date" if isinstance(value, dt.date) else "time", value.isoformat()]
        case dt.timedelta():
            nanoseconds = getattr(value, "nanoseconds", 0)
            return ["timedelta", value // dt.timedelta(microseconds=1), nanoseconds]
    if (pd := get_pandas()) and isinstance(value, pd.Interval):
        return [
            "interval",
            _save_scalar(value.left),
            _save_scalar(value.right),
            value.closed,
        ]
    if pd and isinstance(value, pd.Period):
        return ["period", value.ordinal, value.freqstr]
    return value


def _load_scalar(saved: Any) -> Any:
    """Invert `_save_scalar`."""
    if not isinstance(saved, list):
        return saved
    match saved:
        case ["tuple", *items]:
            return tuple(map(_load_scalar, items))
        case ["decimal", text]:
            return Decimal(text)
        case ["datetime", text, zone, pandas_unit]:
            if pandas_unit is None:
                time = dt.datetime.fromisoformat(text)
            else:
                time = import_module("pandas").Timestamp(text).as_unit(pandas_unit)
            return time.astimezone(restore_zone(zone)) if zone else time
        case ["date" | "time" as name, text]:
            return getattr(dt, name).fromisoformat(text)
        case ["timedelta", microseconds, 0]:
            return dt.timedelta(microseconds=microseconds)
        case ["timedelta", microseconds, nanoseconds]:
            return import_module("pandas").Timedelta(1000 * microseconds + nanoseconds)
        case ["interval", left, right, closed]:
            bounds = _load_scalar(left), _load_scalar(right)
            return import_module("pandas").Interval(*bounds, closed)
        case ["period", ordinal, frequency]:
            return import_module("pandas").Period(ordinal=ordinal, freq=frequency)
    raise ValueError(f"The saved model holds a value of unknown type {saved[0]!r}.")
