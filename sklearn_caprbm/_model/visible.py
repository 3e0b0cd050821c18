"""The visible layer: the distribution of the inputs given their natural parameters.

The natural parameters are called *logits* for every family.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._backend.arrays import Array, asarray_like, cast
from .._backend.operations import ARRAY_OPERATIONS, Operations
from .._backend.random import Random
from ..families import Bernoulli, Family
from ..families._base import link_with_margin
from ..families._layout import Block, Layout


@dataclass
class VisibleLayer:
    """The inputs' families and biases. Each method applies to all blocks of `layout`."""

    layout: Layout[Block]
    bias: Array
    ops: Operations = ARRAY_OPERATIONS

    def astype(self, dtype: Any, *, copy: bool = False) -> Self:
        """Return the layer with biases of `dtype`."""
        return replace(self, bias=cast(self.bias, dtype, copy=copy))

    def with_operations(self, ops: Operations) -> VisibleLayer:
        """Return a layer that shares these biases and computes with `ops`."""
        layer_class = VisibleLayer
        if ops is not ARRAY_OPERATIONS:
            from .compiled import CompiledVisibleLayer as layer_class
        return layer_class(self.layout, self.bias, ops)

    # The compiled layer overrides these four methods.

    def _compute_means(self, block: Block, logits: Array) -> Array:
        return block.family.mean(logits)

    def _compute_log_partitions(self, block: Block, logits: Array) -> Array:
        return block.family.log_partition(logits)

    def _sample_from_means(self, block: Block, means: Array, rng: Random) -> Array:
        return block.family.sample(means, rng)

    def _sample(self, block: Block, logits: Array, rng: Random) -> Array:
        return self._sample_from_means(block, self._compute_means(block, logits), rng)

    def compute_means(self, logits: Array) -> Array:
        """Return the expected inputs."""
        return self.layout.map_to_inputs(self._compute_means, logits)

    def compute_log_partitions(self, logits: Array) -> Array:
        """Return the log normalizer of each column."""
        return self.layout.map_to_columns(self._compute_log_partitions, logits)

    def sample_from_means(self, means: Array, rng: Random) -> Array:
        """Sample inputs with the expectations `means`."""
        return self.layout.map_to_inputs(
            lambda block, part: self._sample_from_means(block, part, rng), means
        )

    def sample(self, logits: Array, rng: Random) -> Array:
        """Sample inputs with the natural parameters `logits`."""
        return self.layout.map_to_inputs(
            lambda block, part: self._sample(block, part, rng), logits
        )

    def binarize(self, x: Array, rng: Random) -> Array:
        """Return x with each Bernoulli intensity sampled to 0 or 1."""

        def binarize_block(block: Block, part: Array) -> Array:
            is_bernoulli = isinstance(block.family, Bernoulli)
            return self._sample_from_means(block, part, rng) if is_bernoulli else part

        return self.layout.map_to_inputs(binarize_block, x)

    def compute_logits(self, means: Array, margin: float) -> Array:
        """Invert `compute_means`, for means at least `margin` inside the support."""
        return self.layout.map_to_inputs(
            lambda block, part: link_with_margin(block.family, part, margin), means
        )

    def compute_log_base(self, x: Array) -> Array:
        """Return the log base measure of each row."""
        if sparse.issparse(x):
            values = self.layout.blocks[0].family.log_base(x.data)
            return type(x)((values, x.indices, x.indptr), x.shape).sum(axis=1)

        def sum_block(block: Block, part: Array) -> Array:
            is_zero = type(block.family).log_base is Family.log_base
            return block.family.log_base(part[:, :0] if is_zero else part).sum(1)

        return sum(self.layout.map_blocks(sum_block, x))

    def expand_digits(self, digits: np.ndarray) -> Array:
        """Return the inputs for `digits`, which number each column's states from 0."""

        def expand_block(block: Block) -> Array:
            # The limit keeps the digits finite in unbounded columns, which callers discard.
            states = digits[:, block.columns] + max(block.family.support[0], -(2**24))
            return block.expand_states(asarray_like(states, self.bias))

        return self.layout.map_to_inputs(expand_block)
