"""Parameter averaging, which removes the oscillation between a model and its chains."""

from .._backend.arrays import Array
from .._model.rbm import GatedRBM


class ParameterAverage:
    """An average in which step t has a weight in proportion to ``t ** (exponent - 1)``.

    An `exponent` of 1 gives the plain mean. A greater one covers about the same final
    fraction of the steps, which suits training without an end.

    Parameters
    ----------
    model : GatedRBM
        The average of the first `n_steps`. Its arrays are changed in place.
    """

    def __init__(self, model: GatedRBM, n_steps: int, exponent: float) -> None:
        self._means, self.n_steps, self._exponent = model.parameters, n_steps, exponent

    def add(self, model: GatedRBM, n_steps: int) -> None:
        """Let `model` represent the steps since the last call, up to `n_steps`."""
        weight = 1 - (self.n_steps / n_steps) ** self._exponent
        for mean, array in zip(self._means, model.parameters, strict=True):
            mean += weight * (array - mean)
        self.n_steps = n_steps

    def assign(self, model: GatedRBM) -> list[Array]:
        """Give `model` the average, and return the offsets that restore its parameters."""
        offsets = []
        for mean, array in zip(self._means, model.parameters, strict=True):
            offsets.append(array - mean)
            array[...] = mean
        return offsets
