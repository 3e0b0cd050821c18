"""The correspondence between the columns of X, their families and the model's inputs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap

import numpy as np

from .._backend.arrays import Array, as_index_array, cast, make_zeros, namespace
from ._base import Family
from ._categorical import Categorical


@dataclass(frozen=True, eq=False)
class Block:
    """The columns of X that share one family.

    A categorical or ordinal column has one input for each of its states, and is one-hot.
    Any other column has one input.
    """

    family: Family
    columns: np.ndarray

    @property
    def is_one_hot(self) -> bool:
        """Whether each column is a group of one-hot inputs."""
        return isinstance(self.family, Categorical)

    @property
    def input_range(self) -> tuple[float, float]:
        """The minimum and the maximum of an input."""
        return (0, 1) if self.is_one_hot else self.family.support

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of inputs of each column."""
        if isinstance(self.family, Categorical):
            return self.family._widths
        return np.ones(len(self.columns), np.int64)

    @cached_property
    def first_inputs(self) -> np.ndarray:
        """The index, within the block, of each column's first input."""
        return np.cumsum(self.widths) - self.widths

    @property
    def n_states(self) -> np.ndarray:
        """The number of values that each column can take, which may be infinite."""
        if self.is_one_hot:
            return self.widths.astype(float)
        low, high = self.family.support
        n_states = math.inf if self.family.continuous else high - low + 1.0
        return np.full(len(self.columns), n_states)

    def repeat_for_inputs(self, per_column: Array) -> Array:
        """Repeat each entry along the last axis once for each input of its column."""
        if not self.is_one_hot:
            return per_column
        indices = np.arange(len(self.columns)).repeat(self.widths)
        return per_column[..., as_index_array(indices, per_column)]

    def expand_states(self, states: Array) -> Array:
        """Return the inputs for `states`, which has one value for each column."""
        if not self.is_one_hot:
            return states
        x = make_zeros((states.shape[0], int(self.widths.sum())), states)
        rows = as_index_array(np.arange(len(x))[:, None], x)
        x[rows, as_index_array(self.first_inputs, x) + cast(states, namespace(x).int64)] = 1
        return x


@dataclass(frozen=True, eq=False)
class Layout[B: Block]:
    """A sequence of blocks, whose inputs are concatenated in that order.

    Attributes
    ----------
    ignores_missing : bool
        Whether a missing value is left out of its row's model, as for ratings, rather than
        marginalized. Its input then stays at the column's mean, where it has no effect.
    """

    blocks: Sequence[B]
    ignores_missing: bool = False

    @cached_property
    def input_slices(self) -> list[slice]:
        """The inputs of each block."""
        sizes = (int(block.widths.sum()) for block in self.blocks)
        return list(starmap(slice, pairwise(accumulate(sizes, initial=0))))

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return self.input_slices[-1].stop

    @cached_property
    def n_columns(self) -> int:
        """The number of columns."""
        return sum(len(block.columns) for block in self.blocks)

    @cached_property
    def is_binary(self) -> bool:
        """Whether every input lies in [0, 1]."""
        return all(block.input_range == (0, 1) for block in self.blocks)

    @cached_property
    def is_bounded(self) -> bool:
        """Whether every input has a bounded support."""
        return all(block.family.growth == 1 for block in self.blocks)

    @cached_property
    def has_one_hot(self) -> bool:
        """Whether any column is categorical or ordinal, as in a table."""
        return any(block.is_one_hot for block in self.blocks)

    @cached_property
    def has_continuous(self) -> bool:
        """Whether any column has a continuous family."""
        return any(block.family.continuous for block in self.blocks)

    @property
    def input_columns(self) -> np.ndarray:
        """The index of the column that each input belongs to."""
        return self.map_to_inputs(lambda block: block.columns.repeat(block.widths))

    @property
    def n_states(self) -> np.ndarray:
        """The number of values that each column can take."""
        return self.map_to_columns(lambda block: block.n_states)

    def map_blocks[T](self, function: Callable[..., T], *arrays: Array) -> list[T]:
        """Call ``function(block, *parts)`` with each block's part of per-input `arrays`."""
        if len(self.blocks) == 1:
            return [function(self.blocks[0], *arrays)]
        return [
            function(block, *(None if a is None else a[..., inputs] for a in arrays))
            for block, inputs in zip(self.blocks, self.input_slices, strict=True)
        ]

    def map_to_inputs(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Concatenate the results of `map_blocks`, which have an entry for each input."""
        return concatenate_inputs(self.map_blocks(function, *arrays))

    def map_to_columns(self, function: Callable[..., Array], *arrays: Array) -> Array:
        """Join the per-column results of `map_blocks`, in the order of the columns of X."""
        joined = self.map_to_inputs(function, *arrays)
        if len(self.blocks) == 1:
            return joined
        order = np.argsort(np.concatenate([block.columns for block in self.blocks]))
        return joined[..., as_index_array(order, joined)]

    def select_columns(self, block: Block, X: Array) -> Array:
        """Return the columns of X that belong to `block`."""
        return X if len(self.blocks) == 1 else X[..., as_index_array(block.columns, X)]

    def to_column_mask(self, input_mask: Array) -> Array:
        """Convert a matrix with an entry for each input to one for each column."""
        return self.map_to_columns(
            lambda block, part: part[:, as_index_array(block.first_inputs, part)],
            input_mask,
        )

    def to_input_mask(self, column_mask: Array) -> Array:
        """Invert `to_column_mask`."""
        return self.map_to_inputs(
            lambda block: block.repeat_for_inputs(self.select_columns(block, column_mask))
        )

    def find_column(self, column: int) -> tuple[B, slice, int]:
        """Return the block of `column`, that block's inputs, and its index in the block."""
        pairs = zip(self.blocks, self.input_slices, strict=True)
        block, inputs = next(pair for pair in pairs if column in pair[0].columns)
        return block, inputs, int(block.columns.searchsorted(column))


def concatenate_inputs(parts: list[Array]) -> Array:
    """Concatenate arrays along their last axis. A single one is not copied."""
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concat(parts, axis=-1)
