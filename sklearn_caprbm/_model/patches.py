"""The patches of a row that convolutional filters apply to."""

import math
from dataclasses import dataclass
from functools import cached_property

from .._backend.arrays import Array, make_empty, make_zeros, namespace

type Pair = tuple[int, int]


@dataclass(frozen=True)
class PatchGrid:
    """Patches of `kernel_size` pixels, `stride` apart, in rows of `shape` pixels.

    A pixel has `depth` inputs, and a sequence has a width of 1. The last patches may extend
    past the row's end, where the inputs are 0, so that every pixel is in some patch.
    """

    shape: Pair
    depth: int
    kernel_size: Pair
    stride: Pair

    @cached_property
    def output_shape(self) -> Pair:
        """The number of patches along each axis."""
        sizes = zip(self.shape, self.kernel_size, self.stride, strict=True)
        height, width = (math.ceil((n - kernel) / step) + 1 for n, kernel, step in sizes)
        return height, width

    @property
    def n_positions(self) -> int:
        """The number of patches in a row."""
        return math.prod(self.output_shape)

    @property
    def n_inputs(self) -> int:
        """The number of inputs in a patch."""
        return math.prod(self.kernel_size) * self.depth

    @cached_property
    def _padded_shape(self) -> Pair:
        sizes = zip(self.output_shape, self.kernel_size, self.stride, strict=True)
        height, width = ((n - 1) * step + kernel for n, kernel, step in sizes)
        return height, width

    def _get_slices(self, axis: int) -> list[slice]:
        """Return the pixels that the patches have at each offset along `axis`."""
        step, n = self.stride[axis], self.output_shape[axis]
        return [
            slice(i, i + step * (n - 1) + 1, step) for i in range(self.kernel_size[axis])
        ]

    def extract_patches(self, x: Array) -> Array:
        """Return a matrix with a row for each patch of each row of x."""
        (height, width), n_rows = self.shape, len(x)
        x = x.reshape(n_rows, height, width, self.depth)
        if self.shape != self._padded_shape:
            x, unpadded = make_zeros((n_rows, *self._padded_shape, self.depth), x), x
            x[:, :height, :width] = unpadded
        # One axis at a time takes fewer and longer copies.
        strips = namespace(x).stack([x[:, :, s] for s in self._get_slices(1)], axis=3)
        patches = make_empty((n_rows, *self.output_shape, *self.kernel_size, self.depth), x)
        for offset, pixels in enumerate(self._get_slices(0)):
            patches[:, :, :, offset] = strips[:, pixels]
        return patches.reshape(-1, self.n_inputs)

    def fold_patches(self, patches: Array) -> Array:
        """Sum overlapping `patches` into rows. This is the adjoint of `extract_patches`."""
        patches = patches.reshape(-1, *self.output_shape, *self.kernel_size, self.depth)
        n_rows, (height, width) = len(patches), self._padded_shape
        strips_shape = n_rows, height, self.output_shape[1], self.kernel_size[1], self.depth
        strips = make_zeros(strips_shape, patches)
        for offset, pixels in enumerate(self._get_slices(0)):
            strips[:, pixels] += patches[:, :, :, offset]
        x = make_zeros((n_rows, height, width, self.depth), patches)
        for offset, pixels in enumerate(self._get_slices(1)):
            x[:, :, pixels] += strips[:, :, :, offset]
        return x[:, : self.shape[0], : self.shape[1]].reshape(n_rows, -1)

    def fold_repeated_patch(self, patch: Array) -> Array:
        """Return `fold_patches` of one row in which every position has `patch`."""
        shape = self.n_positions, self.n_inputs
        return self.fold_patches(namespace(patch).broadcast_to(patch, shape))[0]

    def compute_mean_patch(self, row: Array) -> Array:
        """Return a patch in which every pixel is the mean pixel of `row`."""
        mean = row.reshape(-1, self.depth).mean(0)
        return namespace(mean).concat([mean] * math.prod(self.kernel_size))
