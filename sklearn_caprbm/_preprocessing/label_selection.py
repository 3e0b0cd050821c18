"""Which labels of the training rows a model stores: the rule of `min_frequency`."""

from dataclasses import replace
from typing import Any

import numpy as np

from .labels import MAX_UNPOOLED_CATEGORIES, LabelTable
from .schema import Column, Schema, recode
from .text import check_single_column, check_text_column


def _count_labels(table: LabelTable, codes: np.ndarray) -> dict[Any, int]:
    """Return how often each label occurs in a matrix of codes."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64))
    return {table.labels[code]: int(counts[code]) for code in np.flatnonzero(counts)}


def _check_usable(columns: list[Column], min_frequency: int) -> None:
    """Raise ValueError if `min_frequency` has left no column with a value."""
    pooled = [column for column in columns if column.label_table.pooled_count]
    if not pooled or any(c.is_categorical or c.label_table.codes for c in pooled):
        return
    if len(pooled) + sum(column.is_empty for column in columns) == len(columns):
        name, examples = pooled[0].name, list(pooled[0].label_table.infrequent)[:3]
        raise ValueError(
            f"X has no usable column. Column {name!r} holds over {MAX_UNPOOLED_CATEGORIES} "
            f"labels, such as {examples}, and each has fewer than "
            f"min_frequency={min_frequency} rows. Check the separator that the file was "
            "read with, or lower min_frequency."
        )


def select_labels(
    schema: Schema,
    previous: Schema | None,
    numbers: np.ndarray,
    weights: np.ndarray | None,
    *,
    min_frequency: int,
    n_channels: int,
    incremental: bool,
) -> Schema:
    """Return the schema without unused and infrequent labels, and recode `numbers`.

    Parameters
    ----------
    schema : Schema
        The result of `Schema.read` with ``learn=True``, which has every label.
    previous : Schema or None
        The schema before these rows. Its labels keep their codes.
    numbers : ndarray of shape (n_samples, n_features)
        The training rows. Their codes are changed in place.
    weights : ndarray of shape (n_samples,) or None
        The sample weights. A row of any positive weight counts once, or large weights
        would make unique identifiers frequent.
    min_frequency : int
        The estimator's parameter.
    n_channels : int
        Columns that lie a multiple of this apart share their labels.
    incremental : bool
        Whether to keep counting infrequent labels, for later chunks.
    """
    columns = list(schema.columns)
    if previous is None and len(columns) == 1 and not columns[0].is_categorical:
        check_single_column(columns[0].name)
    channels = [j for j in range(n_channels) if columns[j].kind == "label"]
    if not channels:
        return schema
    is_used = slice(None) if weights is None else weights > 0
    for channel in channels:
        column = columns[channel]
        counts = _count_labels(column.label_table, numbers[is_used, channel::n_channels])
        table = LabelTable() if previous is None else previous.columns[channel].label_table
        if not (column.is_categorical or table.labels or table.pooled_count):
            check_text_column(column.name, counts)
        table = table.count_rows(counts, min_frequency)
        categories = [label for label in column.categories if label in table.codes]
        codes = numbers[:, channel::n_channels]
        codes[...] = recode(codes, column.label_table, table)
        for j in range(channel, len(columns), n_channels):
            columns[j] = replace(columns[j], label_table=table, categories=categories)
    if previous is None:
        _check_usable(columns, min_frequency)
    for j, column in enumerate(() if incremental else columns):
        if column.label_table.infrequent:
            table = replace(column.label_table, infrequent={})
            columns[j] = replace(column, label_table=table)
    return replace(schema, columns=columns)
