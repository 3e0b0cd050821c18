"""The schema of a data frame or an array of objects, and its conversion to numbers."""

import datetime as dt
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe

from ..exceptions import UnknownCategoryWarning, _warn
from .dtypes import DTypeDescription, ZoneDescription, restore_zone
from .labels import LabelTable, sort_labels
from .series import InputSeries, Kind, split_columns

_MICROSECONDS_PER_DAY = 86_400e6
_KIND_NAMES = {
    "real": "numbers",
    "integer": "integers",
    "boolean": "booleans",
    "label": "labels",
    "date": "dates",
    "datetime": "dates",
    "duration": "durations",
}
# Kinds can stand for each other if they have the same entry here, or both have none.
_TIME_KINDS = {"date": "dates", "datetime": "dates", "duration": "durations"}


@dataclass(frozen=True)
class Column:
    """What a training column held, and how it was stored.

    Attributes
    ----------
    kind : {"real", "integer", "boolean", "label", "date", "datetime", "duration"}
        Times are read as microseconds, and labels as their codes in `label_table`.
    dtype : str or list
        The result of `describe_dtype`.
    is_categorical : bool
        Whether the dtype or the `visible` parameter declares the values to be categories.
    categories : list
        The stored labels that a categorical dtype lists, in its order.
    is_zone_aware : bool or None
        Whether times have a time zone, which is then `zone`. None if that is unknown.
    is_empty : bool
        Whether training has seen no value in it, so that `kind` is only a guess.
    """

    name: Hashable
    kind: Kind
    dtype: DTypeDescription
    label_table: LabelTable = field(default_factory=LabelTable)
    is_categorical: bool = False
    categories: list[Any] = field(default_factory=list)
    is_zone_aware: bool | None = None
    zone: ZoneDescription | None = None
    is_empty: bool = False

    @classmethod
    def from_series(cls, series: InputSeries) -> Self:
        """Describe a series, without learning its labels."""
        is_empty = not series.observed_mask.any()
        return cls(
            series.name,
            series.kind,
            series.dtype,
            is_categorical=series.is_categorical,
            is_zone_aware=None if is_empty else series.zone is not None,
            zone=series.zone,
            is_empty=is_empty,
        )

    def accepts(self, series: InputSeries) -> bool:
        """Return False for an empty training column and a series of another kind."""
        return not self.is_empty or self.kind in (series.kind, "label")

    def learn(self, series: InputSeries) -> Column:
        """Return the column with what more training values show, such as new labels."""
        column = self._learn_kind(Column.from_series(series)) if self.is_empty else self
        if column.kind != "label":
            return column
        labels = column.label_table.match(series.objects, normalize=False)
        return replace(
            column,
            label_table=column.label_table.extend(labels, series.categories),
            categories=list(dict.fromkeys([*series.categories, *column.categories])),
        )

    def _learn_kind(self, later: Column) -> Column:
        """Return this empty column, given its description in a later chunk."""
        if later.is_empty or self.kind == "label":
            return replace(self, is_empty=later.is_empty)
        if later.kind == "label":
            raise ValueError(
                f"Column {self.name!r} was empty at first, so its dtype made it a column "
                f"of {_KIND_NAMES[self.kind]}, but now it holds labels. Give it a string "
                "dtype from the first chunk on, for example with read_csv's dtype argument."
            )
        # A reader of files gives an empty column floats, or the coarsest kind of time.
        if self.kind in ("real", *_TIME_KINDS) and later.kind in ("boolean", *_TIME_KINDS):
            return replace(later, name=self.name)
        return replace(self, is_empty=False)

    def parse(self, series: InputSeries, *, localize: bool) -> InputSeries:
        """Return a series for a column of numbers or times, with any text parsed.

        With `localize`, text without a time zone is in the zone of this column.
        """
        if not series.observed_mask.any():
            return series
        problem = None
        if series.kind == "label":
            try:
                parsed = [self._parse_value(value, localize) for value in series.objects]
                series = series.replace_objects(parsed)
            except ValueError as error:
                problem = f"others ({error})"
        if series.kind == "label" or _TIME_KINDS.get(self.kind) != _TIME_KINDS.get(
            series.kind
        ):
            raise ValueError(
                f"Column {self.name!r} held {_KIND_NAMES[self.kind]} in training, but X "
                f"has {problem or _KIND_NAMES[series.kind]}. Convert the column, or mark "
                "those values as missing."
            )
        if self.is_zone_aware not in (None, series.zone is not None):
            names = ["naive", "time-zone-aware"]
            expected, actual = reversed(names) if self.is_zone_aware else names
            raise ValueError(
                f"Column {self.name!r} held {expected} times in training, but got {actual} "
                "ones. Add or remove the time zone, for example with dt.tz_localize."
            )
        return series

    def _parse_value(self, value: Any, localize: bool) -> Any:
        if not isinstance(value, str):
            return value
        if self.kind not in ("date", "datetime"):
            return int(value) if value.strip().isdecimal() else float(value)
        time = dt.datetime.fromisoformat(value)
        if not (localize and self.zone and time.tzinfo is None):
            return time
        time = time.replace(tzinfo=restore_zone(self.zone))
        if time.utcoffset() != time.replace(fold=1).utcoffset():
            raise ValueError(f"{value!r} falls in a clock change, so it needs a UTC offset")
        return time

    def decode(self, numbers: np.ndarray) -> np.ndarray:
        """Return the values that numbers stand for, with datetimes in UTC."""
        if self.kind == "real":
            return numbers
        if self.kind == "label":
            return self.label_table.decode(numbers)
        rounded = np.round(numbers / (_MICROSECONDS_PER_DAY if self.kind == "date" else 1))
        if self.kind == "integer" and abs(rounded).max(initial=0) >= 2**63:
            return np.array([int(value) for value in rounded], object)
        dtypes = {
            "boolean": "?",
            "date": "M8[D]",
            "datetime": "M8[us]",
            "duration": "m8[us]",
        }
        return rounded.astype(np.int64).astype(dtypes.get(self.kind, np.int64))


@dataclass(frozen=True)
class Schema:
    """The library and the columns of the training data."""

    library: str
    columns: list[Column]

    @classmethod
    def from_data(cls, X: Any) -> Self:
        """Describe a data frame or a 2D NumPy array, without learning its labels."""
        all_series = split_columns(X)
        library = all_series[0].library if all_series else "numpy"
        return cls(library, [Column.from_series(series) for series in all_series])

    @classmethod
    def of_reals(cls, n_columns: int) -> Self:
        """Return the schema of an array of floats."""
        return cls("numpy", [Column(j, "real", "object") for j in range(n_columns)])

    @property
    def is_numeric(self) -> bool:
        """Whether every column holds numbers or booleans."""
        return all(column.kind in ("real", "integer", "boolean") for column in self.columns)

    def declare_categorical(self, indices: Collection[int]) -> Self:
        """Return the schema with labels in the columns at `indices`."""
        columns = list(self.columns)
        for index in indices:
            columns[index] = replace(columns[index], kind="label", is_categorical=True)
        return replace(self, columns=columns)

    def read(
        self, X: Any, *, learn: bool = False, localize: bool = False, warn: bool = True
    ) -> tuple[Self, np.ndarray]:
        """Return the schema, with the new labels of X if `learn`, and X as numbers.

        `localize` is as in `Column.parse`. `warn` enables `UnknownCategoryWarning`.
        """
        columns, all_numbers, unknown_labels = [], [], {}
        for column, series in zip(self.columns, split_columns(X), strict=True):
            series.name = column.name
            column = column.learn(series) if learn else column
            if not column.accepts(series):
                # The model has learned nothing about these values, but they are observed.
                numbers = np.where(series.observed_mask, 0.0, np.nan)
            elif column.kind == "label":
                table, numbers = column.label_table, np.full(len(series), np.nan)
                labels = table.match(series.objects, normalize=True)
                numbers[series.observed_mask] = table.encode(labels)
                n_expected = table.stored_fraction * len(labels)
                if 2 * np.count_nonzero(numbers >= 0) < n_expected:
                    unknown_labels[column.name] = set(labels) - table.codes.keys()
            else:
                numbers = column.parse(series, localize=localize).to_numbers()
            columns.append(column)
            all_numbers.append(numbers)
        if unknown_labels and warn:
            _warn_of_unknown_labels(unknown_labels)
        return replace(self, columns=columns), np.column_stack(all_numbers)

    def share_labels(
        self, numbers: np.ndarray, n_channels: int, previous: Schema | None
    ) -> tuple[Self, np.ndarray]:
        """Return the schema and its numbers, with one `LabelTable` for each channel.

        A channel is the columns that lie a multiple of `n_channels` apart. The labels of
        the `previous` schema keep their codes.
        """
        columns = list(self.columns)
        for channel in range(n_channels):
            members = {j: columns[j] for j in range(channel, len(columns), n_channels)}
            _check_same_kind(members.values())
            if not (labelled := [c for c in members.values() if c.kind == "label"]):
                continue
            table = (
                LabelTable() if previous is None else previous.columns[channel].label_table
            )
            table = table.extend(v for c in labelled for v in c.label_table.labels)
            for j, column in members.items():
                numbers[:, j] = recode(numbers[:, j], column.label_table, table)
                columns[j] = replace(
                    labelled[0], name=column.name, label_table=table, is_empty=False
                )
        return replace(self, columns=columns), numbers

    def widened(self, numbers: np.ndarray) -> Self:
        """Return the schema with floats for each integer column that now has fractions."""
        float_dtype: DTypeDescription = {"pandas": "float64", "numpy": "object"}.get(
            self.library, ["Float64"]
        )

        def widen(column: Column, values: np.ndarray) -> Column:
            has_fractions = column.kind == "integer" and (values % 1 > 0).any()
            return (
                replace(column, kind="real", dtype=float_dtype) if has_fractions else column
            )

        return replace(self, columns=list(map(widen, self.columns, numbers.T, strict=True)))

    def with_all_columns(self, X: Any, allowed: Sequence[int]) -> Any:
        """Return a frame with the `allowed` columns that it lacks, as missing cells."""
        if self.library == "numpy" or not is_into_dataframe(X):
            return X
        frame, names = nw.from_native(X, eager_only=True), [c.name for c in self.columns]
        absent = [names[j] for j in allowed if names[j] not in frame.columns]
        if not absent or {*frame.columns, *absent} != set(names):
            return X
        if frame.implementation.is_pandas():
            return frame.to_native().reindex(columns=names)
        blanks = {str(name): nw.lit(None, nw.Float64) for name in absent}
        return frame.with_columns(**blanks).select(map(str, names)).to_native()


def recode(codes: np.ndarray, source: LabelTable, target: LabelTable) -> np.ndarray:
    """Convert codes from the `source` table to the `target` table. NaN stays NaN."""
    mapping = np.append(target.encode(source.labels), np.nan)
    return mapping[np.nan_to_num(codes, nan=-1).astype(np.int64)]


def _check_same_kind(channel: Iterable[Column]) -> None:
    """Refuse a channel whose columns hold values that one filter cannot compare."""
    names = {
        (_TIME_KINDS | {"label": "labels"}).get(c.kind, "numbers"): c.name
        for c in channel
        if c.kind == "label" or not c.is_empty
    }
    if len(names) > 1:
        (kind, name), (other, other_name), *_ = names.items()
        raise ValueError(
            f"Column {name!r} holds {kind}, but column {other_name!r} of the same channel "
            f"holds {other}. All positions need one kind of value."
        )


def _warn_of_unknown_labels(labels_by_column: dict[Hashable, set[Any]]) -> None:
    (name, labels), *others = labels_by_column.items()
    more = f" The same holds for {len(others)} more columns." if others else ""
    _warn(
        f"Over half of the values in column {name!r} are not among its fitted categories, "
        f"such as {sort_labels(labels)[:3]}.{more}",
        UnknownCategoryWarning,
    )
