"""One column of the caller's data, in a form that loses no digit."""

import datetime as dt
from collections.abc import Hashable
from functools import cached_property
from importlib import import_module
from numbers import Number
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np

from ..exceptions import UnsupportedValueWarning, _warn
from .dtypes import DTypeDescription, ZoneDescription, describe_dtype, describe_zone

type Kind = Literal["real", "integer", "boolean", "label", "date", "datetime", "duration"]

# A column of objects has the first kind whose types cover all of its values.
_PYTHON_TYPES: dict[Kind, Any] = {
    "boolean": bool | np.bool_,
    "duration": dt.timedelta | np.timedelta64,
    "integer": int | np.integer,
    "real": Number,
    "datetime": dt.datetime | np.datetime64,
    "date": dt.date,
}
_NARWHALS_TYPES: dict[Kind, Any] = {
    "boolean": nw.Boolean,
    "duration": nw.Duration,
    "integer": nw.dtypes.IntegerType,
    "real": nw.dtypes.NumericType,
    "datetime": nw.Datetime,
    "date": nw.Date,
    "label": (nw.String, nw.Categorical, nw.Enum),
}
_NUMPY_KINDS: dict[str, Kind] = {
    "b": "boolean",
    "m": "duration",
    "i": "integer",
    "u": "integer",
    "f": "real",
    "M": "datetime",
}


def is_missing(value: Any) -> bool:
    """Return whether a Python object is None, NaN, NaT or pandas's NA."""
    # NaN and NaT differ from themselves, and NA has no truth value.
    is_equal = value == value
    return value is None or not (isinstance(is_equal, bool | np.bool_) and is_equal)


def to_object_array(values: list[Any]) -> np.ndarray:
    """Return a 1D array of the values, even if they are tuples."""
    return np.fromiter(values, object, len(values))


def _to_datetime64(value: Any) -> np.datetime64:
    """Convert a date or a datetime, to UTC if it has a time zone."""
    if hasattr(value, "to_datetime64"):  # pandas's Timestamp, which has nanoseconds
        return value.to_datetime64()
    if isinstance(value, dt.datetime):
        value = value.replace(tzinfo=None) - (value.utcoffset() or dt.timedelta())
    return np.datetime64(value)


def _to_timedelta64(value: Any) -> np.timedelta64:
    return value.to_timedelta64() if hasattr(value, "asm8") else np.timedelta64(value)


def _normalize_series(series: nw.Series[Any]) -> nw.Series[Any]:
    """Convert the pandas dtypes that narwhals reports as unknown."""
    if not series.implementation.is_pandas():
        return series
    pd, native = import_module("pandas"), series.to_native()
    if isinstance(native.dtype, pd.SparseDtype):
        return nw.from_native(native.sparse.to_dense(), series_only=True)
    if isinstance(native.dtype, pd.DatetimeTZDtype):
        return nw.from_native(native.dt.tz_convert("UTC"), series_only=True)
    return series


class InputSeries:
    """A column of a data frame or of a NumPy array.

    Attributes
    ----------
    name : hashable
        The column's name, for messages.
    library : str
        "numpy", or the name of the data frame library.
    """

    def __init__(self, data: nw.Series[Any] | np.ndarray, name: Hashable) -> None:
        self.name, self._original = name, data
        if isinstance(data, np.ndarray):
            self.library, self._data = "numpy", self._original
        else:
            self.library = data.implementation.name.lower()
            self._data = _normalize_series(data)

    def __len__(self) -> int:
        return len(self._data)

    @cached_property
    def dtype(self) -> DTypeDescription:
        """The description of the dtype. Arrays give the dtype of their results."""
        data = self._original
        if not isinstance(data, np.ndarray):
            return describe_dtype(data)
        if data.dtype.kind not in "fiub":
            return "object"
        return "float32" if data.dtype == np.float32 else "float64"

    @cached_property
    def _narwhals_dtype(self) -> Any:
        return None if isinstance(self._data, np.ndarray) else self._data.dtype

    @cached_property
    def _dtype_kind(self) -> Kind | None:
        """The kind that the dtype implies, or None if it depends on the values."""
        if isinstance(self._data, np.ndarray):
            return _NUMPY_KINDS.get(self._data.dtype.kind)
        kinds = _NARWHALS_TYPES.items()
        return next(
            (k for k, base in kinds if isinstance(self._narwhals_dtype, base)), None
        )

    @cached_property
    def kind(self) -> Kind:
        """What the values are. A column of objects without any value is "real"."""
        if self._dtype_kind is not None:
            return self._dtype_kind
        if not (types := set(map(type, self.objects))):
            return "real"
        if any(issubclass(t, complex | np.complexfloating) for t in types):
            raise ValueError(f"Complex data not supported, as in column {self.name!r}.")
        kinds = _PYTHON_TYPES.items()
        return next(
            (k for k, base in kinds if all(issubclass(t, base) for t in types)), "label"
        )

    @property
    def is_categorical(self) -> bool:
        """Whether the dtype declares the values to be categories."""
        return isinstance(self._narwhals_dtype, nw.Categorical | nw.Enum)

    @cached_property
    def categories(self) -> list[Any]:
        """The categories that the dtype lists, in its order."""
        if self.library == "pandas" and self.dtype[0] == "category":
            return self._original.to_native().cat.categories.tolist()  # type: ignore[union-attr]
        is_enum = isinstance(self._narwhals_dtype, nw.Enum)
        return list(self._narwhals_dtype.categories) if is_enum else []

    @cached_property
    def _all_objects(self) -> list[Any]:
        data = self._data
        if isinstance(data, np.ndarray):
            return list(data) if data.dtype.kind in "mM" else data.tolist()
        return (self._original if self.library == "pandas" else data).to_list()  # type: ignore[union-attr]

    @cached_property
    def _typed_values(self) -> tuple[np.ndarray, np.ndarray] | None:
        """`observed_mask` and `values`, if NumPy has a dtype for the column."""
        data, dtype = self._data, self._narwhals_dtype
        if self._dtype_kind in (None, "label"):
            return None
        if isinstance(dtype, nw.Decimal | nw.Int128 | nw.UInt128):
            return None
        if isinstance(data, np.ndarray):
            return data == data, data[data == data]
        if self.kind == "real":
            values = data.to_numpy()
            return values == values, values[values == values]
        mask = ~data.is_null().to_numpy()
        values = (data if mask.all() else data.drop_nulls()).to_numpy()
        return None if values.dtype == object else (mask, values)

    @cached_property
    def observed_mask(self) -> np.ndarray:
        """True for each row whose value is not missing."""
        if self._typed_values is not None:
            return self._typed_values[0]
        if self._dtype_kind == "label" and self.dtype != "object":
            return ~self._data.is_null().to_numpy()  # type: ignore[union-attr]
        items = self._all_objects
        mask = ~np.fromiter(map(is_missing, items), bool, len(items))
        if unhashable := {t for t in set(map(type, items)) if not issubclass(t, Hashable)}:
            mask &= [type(item) not in unhashable for item in items]
            problem = (
                f"Column {self.name!r} holds values of type "
                f"{sorted(t.__name__ for t in unhashable)}, but each value of the X "
                "argument must be a string, a number or a date."
            )
            if not mask.any():
                raise TypeError(problem)
            _warn(f"{problem} They are read as missing.", UnsupportedValueWarning)
        return mask

    @cached_property
    def objects(self) -> list[Any]:
        """The observed values as Python objects."""
        return to_object_array(self._all_objects)[self.observed_mask].tolist()

    @cached_property
    def values(self) -> np.ndarray:
        """The observed values, as objects unless a NumPy dtype is exact. Times are UTC."""
        if self._typed_values is not None:
            return self._typed_values[1]
        if self.kind in ("date", "datetime"):
            return np.array([*map(_to_datetime64, self.objects)], "datetime64")
        if self.kind == "duration":
            return np.array([*map(_to_timedelta64, self.objects)], "timedelta64")
        if (
            self.kind != "label"
            and (typed := np.array(self.objects)).tolist() == self.objects
        ):
            return typed
        return to_object_array(self.objects)

    @cached_property
    def zone(self) -> ZoneDescription | None:
        """The time zone of datetimes, which is UTC if they have several; None if naive."""
        if self.kind != "datetime":
            return None
        if self.dtype[0] == "datetime":
            return self.dtype[2]
        if self._dtype_kind is not None:
            return getattr(self._narwhals_dtype, "time_zone", None)
        all_zones = (getattr(value, "tzinfo", None) for value in self.objects)
        zones = {id(zone): zone for zone in all_zones}.values()  # some are unhashable
        first, *others = (zone and describe_zone(zone) for zone in zones)
        if None in (first, *others) and any((first, *others)):
            raise ValueError(
                f"Column {self.name!r} mixes naive and time-zone-aware datetimes. Give "
                "all of them a time zone, or none."
            )
        return first if all(zone == first for zone in others) else "UTC"

    def to_numbers(self) -> np.ndarray:
        """Return all rows as float64, with times in microseconds and NaN for missing."""
        values, numbers = self.values, np.full(len(self), np.nan)
        if values.dtype.kind in "mM":
            values = values.astype(f"{values.dtype.kind}8[us]").astype(np.int64)
        numbers[self.observed_mask] = values
        return numbers

    def to_native(self) -> Any:
        """Return the series in its own library, with a default index."""
        data = self._original
        return (
            data if isinstance(data, np.ndarray) else nw.maybe_reset_index(data).to_native()
        )

    def replace_objects(self, objects: list[Any]) -> InputSeries:
        """Return a column of objects with these observed values."""
        data = np.full(len(self), None, object)
        data[self.observed_mask] = to_object_array(objects)
        return InputSeries(data, self.name)


def split_columns(X: Any) -> list[InputSeries]:
    """Return the columns of a data frame or of a 2D NumPy array."""
    if isinstance(X, np.ndarray):
        return [InputSeries(column, index) for index, column in enumerate(X.T)]
    frame = nw.from_native(X, eager_only=True)
    return list(map(InputSeries, frame.iter_columns(), frame.columns, strict=True))
