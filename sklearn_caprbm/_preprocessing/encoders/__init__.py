"""The three kinds of column encoder, and the `TableEncoder` that combines them."""

from .affine import AffineEncoder
from .base import ColumnEncoder, EncodedRows
from .continuous import ContinuousEncoder
from .discrete import CategoricalEncoder, DiscreteEncoder, OrdinalEncoder
from .table import TableEncoder

__all__ = [
    "AffineEncoder",
    "CategoricalEncoder",
    "ColumnEncoder",
    "ContinuousEncoder",
    "DiscreteEncoder",
    "EncodedRows",
    "OrdinalEncoder",
    "TableEncoder",
]
