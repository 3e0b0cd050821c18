"""The solvers, which scale each weight's gradient.

A weight gets one factor for its input and one for its hidden variable. The gradient is a
product of two thin matrices, so the factors apply to those, and no solver needs state of
the size of the weights.
"""

from .._backend.arrays import Array, namespace


class SGD:
    """Plain gradient steps. Only variables with a variance above 1 are scaled."""

    def compute_input_factors(self, variance: Array) -> Array:
        """Return the factor of each input."""
        return 1 / variance.clip(1, None)

    def compute_hidden_factors(self, variance: Array) -> Array:
        """Return the factor of each hidden variable."""
        return 1 / variance.clip(1, None) ** 0.5


class Adaptive(SGD):
    """A factored RMSprop: it divides by the standard deviations at a weight's two ends."""

    def compute_input_factors(self, variance: Array) -> Array:
        return 1 / namespace(variance).maximum((variance + 0.01) ** 0.5, variance)

    def compute_hidden_factors(self, variance: Array) -> Array:
        return 1 / (variance + 0.002) ** 0.5


SOLVERS = {"sgd": SGD(), "adaptive": Adaptive()}
