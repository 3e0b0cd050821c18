"""The input preconditioner, which makes the bins of an ordinal column learn together.

Steps are those of a model whose inputs are each bin's score and, more weakly, indicators
``bin >= j``. So a column's weights start as a slope, and bend only where the data requires.
"""

import math
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from .._backend.arrays import Array, asarray_like, namespace
from .._backend.operations import Operations
from .._preprocessing.binning import MAX_BINS, standardize_robustly
from .._preprocessing.encoders import OrdinalEncoder, TableEncoder
from .._preprocessing.histogram import Histogram

_INPUTS_PER_MATRIX = 128


def compute_bin_scores(histogram: Histogram) -> np.ndarray:
    """Return a standardized value for each bin, mostly from its rank.

    With the values themselves, the outer bins of a skewed column would take all the mass
    under any slope toward them.
    """
    frequencies = histogram.bin_frequencies
    normal_scores = ndtri((np.cumsum(frequencies) - frequencies / 2).clip(1e-4, 1 - 1e-4))
    scores = 0.7 * normal_scores + 0.3 * standardize_robustly(
        histogram.bin_means, frequencies
    )
    scores -= frequencies @ scores
    # A nearly constant column gets smaller scores, or rare flags would take all the gates.
    std = np.sqrt(frequencies @ scores**2)
    return scores / max(std, 0.9) * min(std / 0.9, 1) ** 2


def _compute_square_root(histogram: Histogram, max_rows: float) -> np.ndarray:
    """Return the symmetric square root of one column's block of the preconditioner."""
    n_bins = histogram.n_bins
    indicators = 1.0 * (np.arange(n_bins)[:, None] >= np.arange(1, n_bins))
    indicators -= histogram.bin_frequencies @ indicators
    # A curve takes more rows to learn than a slope does.
    gain = np.clip(np.sqrt(min(histogram.counts.sum(), max_rows)) / 45, 1 / 3, 1)
    gain *= min(np.sqrt(MAX_BINS / n_bins), 1.5)
    # As in the adaptive solver, indicators that seldom vary take longer steps.
    gain *= (0.26 / (histogram.bin_frequencies @ indicators**2 + 0.01)) ** 0.25
    features = np.column_stack([compute_bin_scores(histogram), gain * indicators])
    axes, singular_values, _ = np.linalg.svd(features, full_matrices=False)
    return axes * singular_values @ axes.T


def _compute_quadratic_scores(histogram: Histogram) -> np.ndarray:
    """Return the part of each bin's squared score that its score does not explain."""
    frequencies, scores = histogram.bin_frequencies, compute_bin_scores(histogram)
    squares = scores**2 - frequencies @ scores**2
    squares -= frequencies @ (squares * scores) / (frequencies @ scores**2 or 1) * scores
    return squares / max(np.sqrt(frequencies @ squares**2), 1)


class Preconditioner:
    """Block-diagonal for ordinal columns, and equal to the solver's factors for the others.

    `max_rows` limits the number of rows that the curves are assumed to be learned from.
    """

    def __init__(self, encoder: TableEncoder, max_rows: float = math.inf) -> None:
        self._reference, self._max_rows = encoder.reference, max_rows
        pairs = zip(encoder.blocks, encoder.input_slices, strict=True)
        self._blocks = [(b, inputs) for b, inputs in pairs if isinstance(b, OrdinalEncoder)]

    def _to_device(self, array: np.ndarray) -> Array:
        return asarray_like(array, self._reference, namespace(self._reference).float32)

    @cached_property
    def _matrices(self) -> list[tuple[slice, Array, Array]]:
        """For each run of columns: its inputs, its matrix's square root, and the matrix."""
        matrices = []
        for block, inputs in self._blocks:
            roots = [_compute_square_root(h, self._max_rows) for h in block.histograms]
            runs = np.cumsum(block.widths) // _INPUTS_PER_MATRIX
            for first, last in pairwise(
                [*np.flatnonzero(np.diff(runs, prepend=-1)), len(roots)]
            ):
                root, start = (
                    block_diag(*roots[first:last]),
                    inputs.start + block.first_inputs[first],
                )
                run = slice(int(start), int(start) + len(root))
                matrices.append((run, self._to_device(root), self._to_device(root @ root)))
        return matrices

    @cached_property
    def _quadratic_scores(self) -> list[tuple[slice, Array]]:
        return [
            (
                inputs,
                self._to_device(block_diag(*map(_compute_quadratic_scores, b.histograms))),
            )
            for b, inputs in self._blocks
        ]

    def get_diagonal(self, factors: Array) -> Array:
        """Return the solver's `factors`, with 1 for the inputs that `smooth` applies to."""
        factors = factors + 0 if self._blocks else factors
        for _, inputs in self._blocks:
            factors[inputs] = 1
        return factors

    def smooth(self, x: Array, ops: Operations, *, root: bool = False) -> None:
        """Multiply the ordinal inputs of x by their blocks, or by their roots, in place."""
        for inputs, square_root, matrix in self._matrices:
            factor = asarray_like(square_root if root else matrix, x)
            x[:, inputs] = ops.matmul(x[:, inputs], factor)

    def apply(
        self, x: Array, factors: Array, ops: Operations, *, root: bool = False
    ) -> None:
        """Multiply the rows x by the preconditioner, or by its square root, in place."""
        x *= self.get_diagonal(factors**0.5 if root else factors)
        self.smooth(x, ops, root=root)

    def apply_to_bias(self, gradient: Array, factors: Array) -> Array:
        """Return the direction of the visible biases' step."""
        direction = gradient * factors
        # A narrower conditional distribution needs a bias that is quadratic in the value.
        for inputs, scores in self._quadratic_scores:
            scores = asarray_like(scores, gradient)
            direction[inputs] += 8 * (scores @ gradient[inputs]) @ scores
        return direction
