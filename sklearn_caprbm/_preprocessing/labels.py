"""The labels of a categorical column, and the integer codes that the model sees."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import Any, Self

import numpy as np

DEFAULT_MIN_FREQUENCY = 5
MAX_UNPOOLED_CATEGORIES = 32  # `min_frequency` applies to columns with more categories
POOLED_CODE = -(2.0**31)  # the one category that stands for all infrequent labels
UNKNOWN_CODE = -1.0  # an unknown label, in a column without infrequent labels
_MAX_INFREQUENT_LABELS = 2**16  # that a stream keeps counting in each column


def format_label(label: Any) -> str:
    """Return a label as text, so that 7, 7.0 and "7" are equal."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def _normalize_label(label: Any) -> str:
    return format_label(label).strip().casefold()


def sort_labels(labels: Iterable[Any]) -> list[Any]:
    """Sort numbers by value, followed by all other labels by their text."""
    return sorted(labels, key=lambda v: (0, v) if isinstance(v, Number) else (1, str(v)))


@dataclass(frozen=True)
class LabelTable:
    """The labels that a model stores for one column.

    Attributes
    ----------
    labels : list
        The label of each code. It is None if a stream stored the label while the column
        had few categories, and the label has since proved infrequent.
    counts : list of float
        The number of training rows of each code.
    pooled_count : float
        The number of training rows that had `POOLED_CODE`.
    infrequent : dict
        The row count and any former code of each infrequent label, so that a stream can
        store the label once it is frequent. This is never saved.
    """

    labels: list[Any] = field(default_factory=list)
    counts: list[float] = field(default_factory=list)
    pooled_count: float = 0
    infrequent: dict[Any, tuple[float, int | None]] = field(default_factory=dict)

    @cached_property
    def codes(self) -> dict[Any, int]:
        """The code of each stored label."""
        return {label: code for code, label in enumerate(self.labels) if label is not None}

    @property
    def stored_fraction(self) -> float:
        """The fraction of training rows whose label is stored; 0 if there were none."""
        stored_count = sum(self.counts)
        return stored_count and 1 / (1 + self.pooled_count / stored_count)

    def encode(self, labels: list[Any]) -> np.ndarray:
        """Return the code of each label, as float64."""
        codes, default = self.codes, POOLED_CODE if self.pooled_count else UNKNOWN_CODE
        return np.array([codes.get(label, default) for label in labels], np.float64)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """Return the label nearest to each code, and None for `POOLED_CODE`."""
        indices = codes.round().clip(0, max(len(self.labels) - 1, 0)).astype(np.int64)
        indices[codes == POOLED_CODE] = -1
        return np.fromiter([*self.labels, None], object)[indices]

    def match(self, values: list[Any], *, normalize: bool) -> list[Any]:
        """Replace each unknown value by the one stored label with the same text, if any.

        CSV readers return the same field as 7 or "7", depending on the other rows. With
        `normalize`, the comparison also ignores case and surrounding whitespace.
        """
        unknown = set(values) - self.codes.keys()
        matches: dict[Any, Any] = {}
        for get_key in (format_label, _normalize_label)[: 1 + normalize] if unknown else ():
            candidates: dict[str, list[Any]] = {}
            for label in self.codes:
                candidates.setdefault(get_key(label), []).append(label)
            for value in unknown - matches.keys():
                if len(labels := candidates.get(get_key(value), [])) == 1:
                    matches[value] = labels[0]
        return [matches.get(value, value) for value in values] if matches else values

    def extend(self, values: Iterable[Any], declared_order: Iterable[Any] = ()) -> Self:
        """Return a table with a code for each new value, and no rows counted for those."""
        new = set(values) - self.codes.keys() - {None}
        declared = [label for label in declared_order if label in new]
        labels = [*declared, *sort_labels(new.difference(declared))]
        return replace(
            self, labels=[*self.labels, *labels], counts=self.counts + [0] * len(labels)
        )

    def count_rows(self, new_counts: Mapping[Any, float], min_frequency: int) -> Self:
        """Return the table after more training rows, without its infrequent labels."""
        entries = self.infrequent | {
            label: (self.counts[code], code) for label, code in self.codes.items()
        }
        for label, n_rows in new_counts.items():
            count, code = entries.pop(label, (0, None))  # the latest labels go last
            entries[label] = count + n_rows, code
        has_many = self.pooled_count or len(entries) > MAX_UNPOOLED_CATEGORIES
        labels: list[Any] = [None] * len(self.labels)
        counts, infrequent = [0.0] * len(labels), []
        pooled_count = self.pooled_count
        for label, (count, code) in entries.items():
            if has_many and count < min_frequency:
                infrequent.append((label, (count, code)))
                pooled_count += new_counts.get(label, 0)
            elif code is None:
                labels.append(label)
                counts.append(count)
            else:
                labels[code], counts[code] = label, count
        latest = dict(infrequent[-_MAX_INFREQUENT_LABELS:])
        return type(self)(labels, counts, pooled_count, latest)
