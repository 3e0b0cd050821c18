"""The encoder of binary values, intensities and counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from ..._backend.arrays import Array, asarray_like, cast, namespace, to_dense
from ..._backend.random import Random
from ...families import Bernoulli
from .base import ColumnEncoder, DiscreteValues, EncodedRows, check_support, find_observed

_OUT_OF_SUPPORT_PENALTY = 10.0  # nats for each unit by which an input is clipped


@dataclass(frozen=True, eq=False)
class AffineEncoder(ColumnEncoder):
    """Maps each column to the input ``(X - offset) / scale`` of a discrete family."""

    kind = "affine"

    @property
    def preserves_sparsity(self) -> bool:
        """Whether zeros stay zeros and add nothing to the energy."""
        return self.family._ignores_zeros and not self.offset.any()

    def has_intensities(self, X: Array = None) -> bool:
        """Return whether X, or the training data, has Bernoulli values inside (0, 1)."""
        if not isinstance(self.family, Bernoulli):
            return False
        if X is None:
            return not self.summary.find_two_valued().all()
        x = self.standardize(asarray_like(to_dense(X), self.scale))
        return bool((abs(x * (1 - x)) > 1e-4).any())

    def _clip_to_support(self, values: Array) -> Array:
        high = self.family.support[1]
        if not self.family._rescales and np.isfinite(high):
            values = values.clip(None, high)  # a count may exceed the training maximum
        return check_support(self.family, values)

    def encode(self, X: Array, dtype: Any, *, for_scoring: bool = False) -> EncodedRows:
        xp, X = namespace(self.scale), cast(to_dense(X), dtype)
        if (observed_mask := find_observed(X)) is not None:
            X = xp.where(observed_mask, X, asarray_like(self.summary.minimum, X))
        values = self.standardize(X)
        x, penalty = self._clip_to_support(values), 0.0
        if for_scoring and x is not values:
            penalty = _OUT_OF_SUPPORT_PENALTY * abs(values - x).sum(1)
        if observed_mask is None:
            return EncodedRows(x, None, -penalty)
        x = xp.where(observed_mask, x, asarray_like(self.input_means, x))
        return EncodedRows(x, ~observed_mask, -penalty)

    def encode_sparse(self, X: sparse.csr_array, dtype: Any) -> EncodedRows:
        """Return sparse inputs, unless X has NaN. This requires `preserves_sparsity`."""
        x = sparse.csr_array(X, dtype=dtype, copy=True)
        x.sum_duplicates()
        if not np.isfinite(x.data).all():
            return self.encode(X, dtype, for_scoring=True)
        values = x.data / asarray_like(self.scale[x.indices], x.data)
        x.data = self._clip_to_support(values) if x.nnz else values
        excess = sparse.csr_array((abs(values - x.data), x.indices, x.indptr), x.shape)
        return EncodedRows(x, None, -_OUT_OF_SUPPORT_PENALTY * excess.sum(axis=1))

    def decode(self, x: Array, rng: Random | None = None, source: Array = None) -> Array:
        return self.unstandardize(x)

    def list_values(self, column: int) -> DiscreteValues:
        low, high = self.family.support
        if not np.isfinite(high - low):
            minimum, maximum = (float(end[column]) for end in self.standardized_range)
            low, high = max(low, -2 * abs(minimum) - 20), min(high, 2 * maximum + 20)
        states = np.arange(low, high + 1)
        values = states * float(self.scale[column]) + float(self.offset[column])
        return DiscreteValues(values, states, np.ones(len(states)))
