"""The interface of the linear map in a `ContinuousEncoder`."""

from dataclasses import dataclass
from typing import ClassVar, Self

from .._backend.arrays import Array, namespace


@dataclass(frozen=True, eq=False)
class LinearMap:
    """An invertible linear map of standardized rows. This base class is the identity."""

    kind: ClassVar[str] = "identity"  # identifies the class in saved models

    @property
    def log_determinant(self) -> float:
        """The log of the determinant."""
        return 0.0

    def apply(self, values: Array) -> Array:
        """Return the inputs for standardized `values`."""
        return values

    def invert(self, x: Array) -> Array:
        """Invert `apply`."""
        return x

    def rescale(self, factors: Array) -> Self:
        """Return the same map, for values and inputs that are divided by `factors`."""
        return self

    def clamp(self, x: Array, observed_x: Array, missing_mask: Array) -> Array:
        """Project x onto the inputs whose `invert` has the observed values of `observed_x`.

        The model's noise is isotropic, so this makes a sample an exact conditional one.
        """
        return namespace(x).where(missing_mask, x, observed_x)

    def apply_to_observed(self, values: Array, missing_mask: Array) -> Array:
        """Return `apply`, with the missing values that give the smallest inputs."""
        x = self.apply(values)
        if missing_mask is None or type(self) is LinearMap:
            return x
        return self.clamp(0 * x, x, missing_mask)
