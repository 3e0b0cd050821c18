"""Errors for text that a file reader should have parsed as numbers, dates or columns."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

from .labels import DEFAULT_MIN_FREQUENCY, MAX_UNPOOLED_CATEGORIES

# With any thousands separator, decimal mark, currency symbol or percent sign.
_NUMBER = re.compile(
    r"[-+−]?[$€£¥]?\s?[-+]?(?=[.,]?\d)(\d{1,3}([,.'\s]\d{3})+|\d*)([.,]\d*)?"  # noqa: RUF001
    r"([eE][-+]?\d+)?\s?[$€£¥%]?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"""(
        \d{{4}}[-/.]\d\d?[-/.]\d\d?
        | \d\d?[-/.]\d\d?[-/.]\d{{4}}
        | \d\d?/\d\d?/\d\d
        | (\w+,\s)?(\d\d?[-\s]{_MONTH}|{_MONTH}\s\d\d?),?[-\s]\d{{2,4}}
    )([T\s,].*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_NUMERIC_LABELS = 10  # so few distinct numbers, such as grades, are always labels
_MAX_INFREQUENT_FRACTION = 0.25  # of the distinct numbers, if they are to be labels
_MIN_CODE_WIDTH = 5  # shorter numbers beside other text need not be so rare
_SEPARATORS = ";\t|"


def _format_alternative(name: Hashable) -> str:
    return (
        "If the values are labels, give the column a categorical dtype, or set the RBM's "
        f"visible={{{name!r}: 'categorical'}}."
    )


def _is_plain_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return text == text.strip()


def _are_identifiers(numbers: dict[str, float], has_other_values: bool) -> bool:
    """Return whether digit strings, given with their row counts, are text by intent.

    Identifiers have one width, as zip codes do, or are unique. Beside other values, which
    may be why a reader left them as text, only leading zeros show that intent.
    """
    has_one_width = len(set(map(len, numbers))) == 1
    if not all(text.removeprefix("+").isdigit() for text in numbers):
        return False
    if has_other_values:
        return has_one_width and any(text.startswith("0") for text in numbers)
    return has_one_width or max(numbers.values()) == 1


def check_text_column(name: Hashable, row_counts: Mapping[Any, float]) -> None:
    """Raise ValueError if a column's labels are mostly unparsed numbers or dates.

    `row_counts` maps each label to its number of rows.
    """
    if not any(isinstance(label, str) for label in row_counts):
        return
    texts = {str(label): count for label, count in row_counts.items()}
    n_rows = sum(texts.values())

    def find_majority(pattern: re.Pattern[str]) -> dict[str, float]:
        matches = {text: n for text, n in texts.items() if pattern.fullmatch(text.strip())}
        return matches if 2 * sum(matches.values()) > n_rows else {}

    if len(dates := find_majority(_DATE)) > MAX_UNPOOLED_CATEGORIES:
        raise ValueError(
            f"Column {name!r} holds {len(dates)} distinct dates as text, such as "
            f"{list(dates)[:3]}. Parse them with parse_dates in pandas.read_csv, with "
            "pandas.to_datetime, or with try_parse_dates in polars.read_csv. "
            + _format_alternative(name)
        )
    numbers = find_majority(_NUMBER)
    n_infrequent = sum(count < DEFAULT_MIN_FREQUENCY for count in numbers.values())
    has_other_values = len(numbers) < len(texts)
    are_rare = n_infrequent > _MAX_INFREQUENT_FRACTION * len(numbers)
    if has_other_values and len(numbers) > MAX_UNPOOLED_CATEGORIES:
        are_rare |= n_infrequent > 0 and min(map(len, numbers)) < _MIN_CODE_WIDTH
    if (
        are_rare
        and len(numbers) > _MAX_NUMERIC_LABELS
        and not _are_identifiers(numbers, has_other_values)
    ):
        non_numbers = sorted(texts.keys() - numbers)
        unparsed = non_numbers or [text for text in numbers if not _is_plain_number(text)]
        raise ValueError(
            f"Column {name!r} holds mostly numbers, but as text, with values such as "
            f"{list(unparsed or numbers)[:3]}. Read the file with na_values, skiprows, "
            "skipinitialspace, decimal or thousands (in polars: null_values, skip_rows or "
            "decimal_comma), or remove any symbols and call pandas.to_numeric with "
            "errors='coerce'. " + _format_alternative(name)
        )


def check_single_column(name: Hashable) -> None:
    """Raise ValueError if the name of a frame's only column is a whole header line."""
    for separator in _SEPARATORS:
        if separator in str(name):
            raise ValueError(
                f"X has the single column {name!r}. Read the file with sep={separator!r} "
                "(in polars: separator), or rename the column."
            )
