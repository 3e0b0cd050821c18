"""Arguments that name columns: `visible`, `given` and `column`."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from .._preprocessing.schema import Schema
from ..families import Categorical, Family
from ..families._registry import BUILT_IN_FAMILIES, as_family

_FAMILY_BY_KIND = {"label": "categorical", "boolean": "bernoulli"}


def find_column(key: Any, schema: Schema | None, n_columns: int) -> int:
    """Return the index of the column with that name, or else at that position."""
    names = [] if schema is None else [column.name for column in schema.columns]
    if key in names:
        return names.index(key)
    if isinstance(key, Integral) and -n_columns <= int(key) < n_columns:
        return int(key) % n_columns
    has_names = names and schema and schema.library != "numpy"
    hint = f", or one of {names[:30]}" if has_names else ""
    raise ValueError(f"There is no column {key!r}. Give an index below {n_columns}{hint}.")


def _list_requests(visible: Any, schema: Schema | None, n_columns: int) -> list[Any]:
    """Return the family that `visible` requests for each column."""
    requests = ["auto" if isinstance(visible, Mapping) else visible] * n_columns
    for key, family in visible.items() if isinstance(visible, Mapping) else ():
        if not (isinstance(family, Family) or family in ("auto", *BUILT_IN_FAMILIES)):
            raise ValueError(
                f"visible[{key!r}] must be 'auto', one of {list(BUILT_IN_FAMILIES)} or a "
                f"Family, got {family!r}."
            )
        requests[find_column(key, schema, n_columns)] = family
    return requests


def find_categorical_columns(
    visible: Any, schema: Schema | None, n_columns: int
) -> list[int]:
    """Return the indices of the columns that `visible` declares categorical."""
    requests = enumerate(_list_requests(visible, schema, n_columns))
    return [
        j
        for j, request in requests
        if getattr(request, "name", request) == Categorical.name
    ]


def resolve_families(
    visible: Any, schema: Schema | None, n_columns: int, *, by_kind: bool = True
) -> list[str | Family]:
    """Return the family that `visible` requests for each column, or one for all of them.

    With `by_kind`, labels and booleans get their families instead of "auto".
    """
    if schema is None and not isinstance(visible, Mapping):
        return [visible]
    requests = _list_requests(visible, schema, n_columns)
    for j, column in enumerate(schema.columns if schema else ()):
        if requests[j] == "auto":
            requests[j] = _FAMILY_BY_KIND.get(column.kind, "auto") if by_kind else "auto"
        elif column.kind == "label":
            labels = column.label_table.labels
            is_binary = requests[j] == "bernoulli" and len(labels) <= 2
            if not (is_binary or isinstance(as_family(requests[j]), Categorical)):
                raise ValueError(
                    f"Column {column.name!r} holds labels such as {labels[:3]}, "
                    f"which the {as_family(requests[j]).name} family cannot model. Convert "
                    "it to numbers, or name the other columns' families in a dict."
                )
    return requests


def make_given_row(
    given: Mapping[Any, Any], schema: Schema | None, n_columns: int
) -> np.ndarray:
    """Return one row of numbers with the `given` values, and NaN in the other columns."""
    row = np.full((1, n_columns), None, object)
    for key, value in given.items():
        if np.ndim(value):
            raise ValueError(
                f"given[{key!r}] must be one value. For a different one in each "
                "sample, give rows with missing values in the columns to sample."
            )
        row[0, find_column(key, schema, n_columns)] = value
    return row.astype(np.float64) if schema is None else row
