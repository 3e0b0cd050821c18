"""The learning rate schedule."""

import math
from dataclasses import dataclass

from .update import RATE_INTERVAL

_WARMUP_UPDATES = 24
_STREAM_DECAY_UPDATES = 2000


@dataclass
class Schedule:
    """A linear warmup, then a constant rate, and then a linear decay to zero.

    All positions count the model's updates, including those of earlier calls.

    Attributes
    ----------
    warmup_start, start, end : int
        The end of the last `fit`, or 0; and the limits of this call.
    n_decay_updates : float
        The length of the decay. 0 omits it.
    incremental : bool
        Whether the rate also falls with the square root of the update count.
    """

    warmup_start: int
    start: int
    end: int
    n_decay_updates: float
    incremental: bool

    def get_rate_fraction(self, n_updates: int) -> float:
        """Return the fraction of the full rate for the update that follows `n_updates`."""
        fraction = min((n_updates - self.warmup_start + RATE_INTERVAL) / _WARMUP_UPDATES, 1)
        if self.n_decay_updates:
            fraction *= min((self.end - n_updates) / self.n_decay_updates, 1)
        if self.incremental:
            fraction *= max((1 + n_updates / _STREAM_DECAY_UPDATES) ** -0.5, 0.05)
        return fraction

    def shorten(self, n_updates: int, updates_per_epoch: int, *, decays: bool) -> None:
        """End after `n_updates`, or if the rate `decays`, after half as many again."""
        n_epochs = (
            math.ceil((n_updates - self.start) / 2 / updates_per_epoch) if decays else 0
        )
        if n_updates + (n_left := n_epochs * updates_per_epoch) < self.end:
            # The decay goes on from the present rate.
            fraction = min((self.end - n_updates) / self.n_decay_updates, 1)
            self.end, self.n_decay_updates = n_updates + n_left, n_left / fraction
