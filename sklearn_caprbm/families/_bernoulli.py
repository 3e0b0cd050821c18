"""Binary variables, and values in [0, 1] interpreted as probabilities."""

from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array, einsum, namespace
from .._backend.logistic import compute_clipped_exp, get_exp_limits, sigmoid, softplus
from .._backend.random import Random
from ._base import Family
from ._summary import Summary


@dataclass(frozen=True)
class Bernoulli(Family):
    """Binary values; a visible value between 0 and 1 is interpreted as a probability.

    Data in [0, 1] is used unchanged. Other data is min-max scaled to [0, 1], with one
    range if the features have a common range, and per feature otherwise.

    Parameters
    ----------
    rescale : bool, default=True
        If False, every value is used as a probability without scaling, however narrow
        its range. The upper layers of a ``DeepBeliefNetwork`` use False.
    """

    rescale: bool = True

    name = "bernoulli"
    support = (0, 1)
    _ignores_zeros = True
    _rescales = True

    def log_partition(self, field: Array) -> Array:
        return softplus(field)

    def mean(self, field: Array) -> Array:
        return sigmoid(field)

    def link(self, mean: Array) -> Array:
        return namespace(mean).log(mean / (1 - mean))

    def sample(self, mean: Array, rng: Random) -> Array:
        return rng.bernoulli(mean)

    def pool(self, fields: Array, with_means: bool) -> tuple[Array, Array]:
        # Both results reuse one exp, and the sum of logs is taken as the log of a product.
        xp = namespace(fields)
        odds, excess = compute_clipped_exp(fields)
        factors = odds + 1
        n_products = -(-fields.shape[1] // get_exp_limits(fields)[1])
        products = factors[:, :n_products] * 1
        for j in range(n_products, fields.shape[1], n_products):
            next_factors = factors[:, j : j + n_products]
            partial_products = products[:, : next_factors.shape[1]]
            partial_products *= next_factors
        xp.log(products, out=products)
        total = products[:, 0] if n_products == 1 else einsum("njk->nk", products)
        if excess is not None:
            total += einsum("njk->nk", excess)
        if not with_means:
            return total, None
        odds /= factors
        return total, odds

    def unit_map(self, summary: Summary) -> tuple[np.ndarray, np.ndarray]:
        low, high = summary.minimum, summary.maximum
        if not self.rescale:
            if low.min() < 0 or high.max() > 1:
                raise ValueError(
                    f"Bernoulli(rescale=False) takes probabilities, but X ranges from "
                    f"{low.min():g} to {high.max():g}."
                )
            return super().unit_map(summary)
        is_varying = high > low
        range_mask = is_varying if is_varying.any() else np.ones_like(is_varying)
        common_low, common_high = low[range_mask].min(), high[range_mask].max()
        if common_low == common_high:
            common_low, common_high = min(common_low, 0), max(common_high, 0) or 1
        if common_low >= 0 and 0.5 < common_high <= 1 and summary.has_common_range():
            common_low, common_high = 0, 1
        # A constant feature uses the common range of the other features.
        uses_feature_range = is_varying & (
            summary.find_two_valued().all() or not summary.has_common_range()
        )
        is_out_of_range = (summary.count > 0) & ((low < common_low) | (high > common_high))
        offset = np.where(uses_feature_range | is_out_of_range, low, common_low)
        return offset, np.where(uses_feature_range, high - low, common_high - common_low)

    def admit(self, x: Array) -> tuple[Array, bool]:
        low, high = float(x.min()), float(x.max())
        if low >= 0 and high <= 1:
            return x, False
        return x.clip(0, 1), False
