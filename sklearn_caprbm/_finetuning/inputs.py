"""The encoding of the user's rows as inputs of a network's first layer."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    cast,
    make_zeros,
    namespace,
    to_host,
)
from .._inference.posterior import Posterior
from .._preprocessing.dataset import MAX_TABLE_COLUMNS, Dataset
from .._preprocessing.encoders import OrdinalEncoder, TableEncoder
from .._training.preconditioner import Preconditioner


@dataclass(frozen=True)
class InputEncoder:
    """Gives the RBM's inputs, then a missing indicator for each incomplete column.

    An ordinal value is interpolated between two bins, so that predictions are continuous in
    it. A missing value in an incomplete column is replaced by the column's mean input.

    Attributes
    ----------
    is_incomplete : ndarray of shape (n_columns,)
        Whether each column had a missing value in the labeled rows.
    allows_indicators : bool
        False for a convolutional layer, which cannot take additional inputs.
    """

    table_encoder: TableEncoder
    is_incomplete: np.ndarray
    allows_indicators: bool
    n_labeled_rows: float = math.inf

    @classmethod
    def from_rows(cls, posterior: Posterior, rows: Dataset) -> Self:
        """Return the encoder for training on the labeled `rows`."""
        encoder, model = posterior.encoder, posterior.model
        is_incomplete = np.zeros(encoder.n_columns, bool)
        for block in rows.iter_blocks(encoder.n_inputs):
            missing_mask = encoder.encode(block.read(), model.reference.dtype).missing_mask
            if missing_mask is not None:
                is_incomplete |= to_host(encoder.to_column_mask(missing_mask).any(0))
        return cls(encoder, is_incomplete, not model.weights.is_convolutional, len(rows))

    @cached_property
    def preconditioner(self) -> Preconditioner:
        """Smooths over bins by the number of labeled rows, since others have no target."""
        return Preconditioner(self.table_encoder, self.n_labeled_rows)

    @property
    def indicator_columns(self) -> np.ndarray:
        """The indices of the columns that have a missing indicator."""
        is_table = self.allows_indicators and len(self.is_incomplete) <= MAX_TABLE_COLUMNS
        return np.flatnonzero(self.is_incomplete & is_table)

    @property
    def n_inputs(self) -> int:
        """The number of inputs, including the indicators."""
        return self.table_encoder.n_inputs + len(self.indicator_columns)

    def encode(self, X: Array, posterior: Posterior) -> Array:
        """Return the inputs for rows X in the user's units."""
        x, missing_mask, _ = self.table_encoder.encode(X, posterior.model.reference.dtype)
        return self.convert_rbm_inputs(X, x, missing_mask, posterior)

    def convert_rbm_inputs(
        self, X: Array, x: Array, missing_mask: Array, posterior: Posterior
    ) -> Array:
        """Return the inputs for rows X, given the result of `TableEncoder.encode`."""
        encoder, columns = self.table_encoder, self.indicator_columns
        indicators = make_zeros((x.shape[0], len(columns)), posterior.model.reference)
        if missing_mask is not None:
            column_mask = encoder.to_column_mask(missing_mask)
            indicators[...] = column_mask[:, as_index_array(columns, x)]
            # The RBM imputes the columns that the network has never seen missing.
            is_complete = encoder.to_input_mask(asarray_like(~self.is_incomplete, x) > 0)
            impute_mask = missing_mask & is_complete
            if impute_mask.any() and not encoder.ignores_missing:
                unknown_mask = missing_mask & impute_mask.any(1)[:, None]
                means = cast(posterior.compute_expectation(x, unknown_mask), x.dtype)
                x = encoder.clamp(means, x, impute_mask)
        for block, inputs in zip(encoder.blocks, encoder.input_slices, strict=True):
            if isinstance(block, OrdinalEncoder):
                block.interpolate(encoder.select_columns(block, X), x[:, inputs])
        return namespace(x).concat([x, indicators], axis=1) if len(columns) else x
