"""Passes through a stack of models, each of which takes the features of the one below."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .._backend.arrays import Array
from .._backend.operations import Operations
from .._backend.random import Random
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import ColumnEncoder, TableEncoder
from .._preprocessing.factor_whitening import FactorWhitening
from .features import compute_features, has_pooling, invert_features, split_features
from .gibbs import GibbsSampler
from .spectra import SpectrumSampler, restore_low_frequencies

_N_GIBBS_STEPS = 10


class StackLayer(NamedTuple):
    """A model, its encoder, and the `output` that it passes to the layer above."""

    model: GatedRBM
    encoder: TableEncoder
    output: str

    def invert_features(self, features: Array) -> Array:
        """Return the expected inputs for `features`."""
        return invert_features(self.model, features, self.output, self.encoder.input_means)


def _restore_factors(encoder: ColumnEncoder, reconstructed: Array, x: Array) -> Array:
    """Cancel the errors along shrunk factors, which decoding would magnify."""
    if isinstance(linear_map := getattr(encoder, "linear_map", None), FactorWhitening):
        return x + linear_map.apply(reconstructed - x)
    return reconstructed


@dataclass(frozen=True)
class Stack:
    """Layers from the bottom up. A single RBM is a stack of one."""

    layers: list[StackLayer]

    def convert(self, dtype: Any, ops: Operations) -> Self:
        """Return the stack in `dtype`, computing with `ops`."""
        return type(self)(
            [
                a._replace(model=a.model.astype(dtype).with_operations(ops))
                for a in self.layers
            ]
        )

    def compute_features(self, x: Array) -> Array:
        """Return the top layer's features for inputs x."""
        for model, _, output in self.layers:
            x = compute_features(model, x, output)
        return x

    def reconstruct(self, x: Array) -> Array:
        """Return the expected inputs after one pass to the top and back."""
        *lower, top = self.layers
        result = top.model.reconstruct(Stack(lower).compute_features(x))
        for layer in reversed(lower):
            result = layer.invert_features(result)
        model, encoder, _ = self.layers[0]
        result = encoder.map_to_inputs(_restore_factors, result, x)
        return restore_low_frequencies(model, encoder, result, x)

    def sample_down(
        self,
        features: Array,
        rng: Random,
        return_means: bool,
        spectrum_sampler: SpectrumSampler | None,
    ) -> Array:
        """Sample inputs given the top `features`, or return their conditional means.

        In each layer, a short chain samples the hidden variables that the features lack.
        """
        for index, layer in reversed(list(enumerate(self.layers))):
            model, x = layer.model, layer.invert_features(features)
            gibbs = GibbsSampler(
                model, rng, split_features(model.hidden, features, layer.output)
            )
            if spectrum_sampler is not None and index == 0:
                logits = spectrum_sampler.run(gibbs, x, _N_GIBBS_STEPS)  # a Gaussian's mean
                return spectrum_sampler.sample(logits, return_means=return_means)
            states = gibbs.sample_hidden(gibbs.run(x, _N_GIBBS_STEPS))
            if has_pooling(self.layers[index - 1].model) if index else return_means:
                features = model.compute_visible_means(states)
            else:
                features = gibbs.sample_visible(states)
        return features
