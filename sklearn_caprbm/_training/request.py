"""What an estimator asks of training."""

import math
from dataclasses import dataclass
from typing import Any

from .._backend.arrays import Array
from .._inference.spectra import has_spectrum
from .._model.convolution import ConvolutionalWeights
from .._model.patches import Pair, PatchGrid
from .._model.weights import DenseWeights
from .._preprocessing.fitting import EncoderSpec
from .._preprocessing.schema import Schema
from ..families import Family


@dataclass(frozen=True)
class ConvolutionShape:
    """How convolutional filters apply to the user's rows. A sequence has a width of 1."""

    input_shape: tuple[int, int, int]
    kernel_size: Pair
    stride: Pair

    def make_patch_grid(self, n_inputs: int) -> PatchGrid:
        """Return the patches of a visible layer with `n_inputs`."""
        height, width, _ = self.input_shape
        depth = n_inputs // (height * width)
        return PatchGrid((height, width), depth, self.kernel_size, self.stride)


def make_weights(
    matrix: Array, convolution: ConvolutionShape | None, n_inputs: int
) -> DenseWeights:
    """Wrap `matrix` as dense or convolutional weights."""
    if convolution is None:
        return DenseWeights(matrix)
    return ConvolutionalWeights(matrix, patches=convolution.make_patch_grid(n_inputs))


@dataclass(frozen=True)
class Architecture:
    """The hidden layer that an estimator's parameters describe."""

    n_gates: int
    capsule_size: int
    has_gate_weights: bool
    unit_family: str | Family
    biased_when_off: bool  # as in `Intercepts`
    mean_field: bool
    convolution: ConvolutionShape | None = None

    @property
    def n_outputs(self) -> int:
        """The number of hidden variables that have weights."""
        return (self.capsule_size + self.has_gate_weights) * self.n_gates


@dataclass(frozen=True)
class TrainingRequest:
    """One call of `fit`, or of `partial_fit` if `incremental`.

    Attributes
    ----------
    estimator_name : str
        The prefix of printed lines.
    params : dict
        The estimator's parameters.
    families, schema
        As in `EncoderSpec`.
    """

    estimator_name: str
    params: dict[str, Any]
    architecture: Architecture
    families: list[str | Family]
    schema: Schema | None
    seed: int
    incremental: bool

    @property
    def initial_noise(self) -> float:
        """The standard deviation of a continuous input given the hidden layer.

        Dense models learn it from here. Convolutional ones keep it: less gives sharper
        features, from which images gain most, and more gives a better density.
        """
        if (convolution := self.architecture.convolution) is None:
            return 1.0
        if self.params["noise"] != "auto":
            return self.params["noise"]
        if not has_spectrum(spatial_shape := convolution.input_shape[:2]):
            return 0.9  # nothing but the noise gives such samples their contrast
        return 0.25 if min(spatial_shape) > 1 else 0.55

    @property
    def encoder_spec(self) -> EncoderSpec:
        """What the request asks of the encoder."""
        if (convolution := self.architecture.convolution) is None:
            return EncoderSpec(self.families, self.schema)
        shape, patch_size = convolution.input_shape, math.prod(convolution.kernel_size)
        return EncoderSpec(
            self.families,
            self.schema,
            shape,
            patch_size if has_spectrum(shape[:2]) else None,
            self.initial_noise,
        )
