"""The size and the number of fine-tuning's minibatches."""

import math
from dataclasses import dataclass
from typing import Self

from .network import Layer

_MIN_BATCH_SIZE = 32
_MAX_BATCH_SIZE = 100
_PATCHES_PER_BATCH = 8000
_MIN_FINAL_EPOCHS = 4
_MAX_MULTIPLICATIONS = 5e11  # In the forward passes of a convolutional network's trial.


@dataclass(frozen=True)
class BatchSchedule:
    """The batch sizes and the update limit for one stack and dataset.

    Attributes
    ----------
    max_updates : int
        The estimator's parameter, with "auto" resolved.
    convolutional_batch_size : int or None
        None if the first layer is dense.
    """

    max_updates: int
    convolutional_batch_size: int | None

    @classmethod
    def from_stack(
        cls,
        stack: list[Layer],
        max_updates: int | str,
        *,
        n_rows: int,
        n_folds: int,
        has_unlabeled: bool,
    ) -> Self:
        """Return the schedule for training `n_folds` networks on `n_rows` labeled rows."""
        limit = min(max(40 * math.sqrt(n_rows), min(20 * n_rows, 1000)), 20_000)
        batch_size = None
        if stack[0].weights.is_convolutional:
            batch_size = _PATCHES_PER_BATCH // stack[0].hidden.n_positions
            batch_size = min(max(batch_size, 2), _MIN_BATCH_SIZE)
            row_cost = sum(layer.weights.n_multiplications for layer in stack)
            # Unlabeled rows need larger batches, more passes, and a longer final phase.
            cost = n_folds * batch_size * row_cost * (10 if has_unlabeled else 1)
            limit = min(limit, max(_MAX_MULTIPLICATIONS / cost, 300))
        return cls(int(limit if isinstance(max_updates, str) else max_updates), batch_size)

    def get_batch_size(self, n_rows: int) -> int:
        """Return the batch size for training on `n_rows` labeled rows and no others."""
        dense_size = min(max(n_rows // 10, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        return self.convolutional_batch_size or dense_size

    def get_semi_supervised_batch_sizes(self) -> tuple[int, int]:
        """Return the numbers of labeled and unlabeled rows in a batch that has both."""
        size = self.convolutional_batch_size
        return (size, 2 * size) if size else (_MIN_BATCH_SIZE, _MAX_BATCH_SIZE)

    def get_min_final_updates(self, n_rows: int) -> int:
        """Return the minimum number of updates in which the rate decays to zero.

        Convolutional batches are so small that noise can stop a trial after few epochs.
        """
        if self.convolutional_batch_size is None:
            return 0
        n_updates = _MIN_FINAL_EPOCHS * n_rows // self.convolutional_batch_size
        return min(n_updates, 3 * self.max_updates // 2)
