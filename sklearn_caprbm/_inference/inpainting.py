"""Initial values for the missing pixels of a convolutional model, from their neighbors.

Sharp filters mix slowly, so a chain that starts with a break in a stroke tends to keep it.
"""

from dataclasses import replace

from .._backend.arrays import Array, asarray_like, cast, namespace
from .._model.convolution import ConvolutionalWeights
from .._model.patches import PatchGrid
from .._model.rbm import GatedRBM

_MAX_DISTANCE = 4  # pixels; those further from any observed one stay at their means


def sum_neighbors(x: Array, patches: PatchGrid) -> Array:
    """Return the sum of each pixel's neighbors. Those that share an edge count twice."""
    height, width = min(patches.shape[0], 2), min(patches.shape[1], 2)
    pairs = replace(patches, kernel_size=(height, width), stride=(1, 1))
    pixels = pairs.extract_patches(x).reshape(-1, height * width, patches.depth)
    return pairs.fold_patches(pixels.sum(1)[:, None] - pixels)


def inpaint(model: GatedRBM, x: Array, missing_mask: Array, input_means: Array) -> Array:
    """Return x with each missing input regressed on its neighbors, row by row."""
    weights, layout = model.weights, model.layout
    if not isinstance(weights, ConvolutionalWeights) or layout.has_continuous:
        return x  # the encoder of whitened rows has already interpolated them
    known, input_means = cast(~missing_mask, x.dtype), asarray_like(input_means, x)
    centered, slopes = (x - input_means) * known, None
    for _ in range(_MAX_DISTANCE):
        sums, counts = (sum_neighbors(a, weights.patches) for a in (centered, known))
        means = sums / counts.clip(1, None)
        if slopes is None:
            # This is near 1 for strokes, near 0 for tokens, and negative for stripes.
            slopes = (centered * means).sum(1) / ((means * means * known).sum(1) + 1e-6)
        border = (1 - known) * counts.clip(None, 1)
        centered = centered + border * slopes.clip(-1, 1)[:, None] * means
        if (known := known + border).all():
            break
    estimates = (input_means + centered).clip(*layout.blocks[0].input_range)
    return namespace(x).where(missing_mask, estimates, x)
