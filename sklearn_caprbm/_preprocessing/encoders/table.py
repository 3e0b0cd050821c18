"""The encoder of whole rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..._backend.arrays import Array, asarray_like, cast, make_zeros, namespace
from ..._backend.random import Random
from ...families._layout import Block, Layout, concatenate_inputs
from ..asinh import invert_asinh
from ..outliers import mask_outliers
from .affine import AffineEncoder
from .base import ColumnEncoder, EncodedRows
from .continuous import ContinuousEncoder


@dataclass(frozen=True, eq=False)
class TableEncoder(Layout[ColumnEncoder]):
    """An immutable list of column encoders, which together cover all columns.

    Attributes
    ----------
    is_frozen : bool
        Whether the user has assigned ``offset_`` or ``scale_``, so that `partial_fit` must
        not refit the encoder.
    """

    is_frozen: bool = False

    @cached_property
    def layout(self) -> Layout[Block]:
        """The families and columns alone, which is all that the model knows of them."""
        blocks = [Block(encoder.family, encoder.columns) for encoder in self.blocks]
        return Layout(blocks, self.ignores_missing)

    @property
    def reference(self) -> Array:
        """An array with the float dtype and the device of the training data."""
        return self.blocks[0].scale

    @cached_property
    def input_means(self) -> Array:
        """The mean of each input in the training data."""
        return self.map_to_inputs(lambda encoder: encoder.input_means)

    @cached_property
    def outlier_bounds(self) -> np.ndarray:
        """The lower and upper bound of each column, of shape (2, n_columns)."""
        return self.map_to_columns(lambda encoder: encoder.outlier_bounds)

    @property
    def asinh_scales(self) -> np.ndarray:
        """The asinh scale of each column, which is infinite if it has no such transform."""
        scales = np.full(self.n_columns, np.inf)
        for encoder in self.blocks:
            if isinstance(encoder, ContinuousEncoder) and encoder.asinh_scale is not None:
                scales[encoder.columns] = encoder.asinh_scale
        return scales

    @cached_property
    def training_range(self) -> np.ndarray:
        """The minimum and maximum of each column's inliers; inf and -inf if it had none."""

        def get_range(encoder: ColumnEncoder) -> np.ndarray:
            summary, scale = encoder.summary, getattr(encoder, "asinh_scale", None)
            extremes = invert_asinh(np.array([summary.minimum, summary.maximum]), scale)
            return np.where(summary.count > 0, extremes, [[np.inf], [-np.inf]])

        return self.map_to_columns(get_range)

    def has_same_kinds(self, other: TableEncoder) -> bool:
        """Return whether both encoders give each column the same family and transform."""

        def describe(encoder: TableEncoder) -> list[Any]:
            blocks = [(b.family.name, b.columns.tolist()) for b in encoder.blocks]
            return [blocks, encoder.ignores_missing, np.isinf(encoder.asinh_scales).all()]

        return describe(self) == describe(other)

    def has_intensities(self, X: Array = None) -> bool:
        """Return whether X, or the training data, has Bernoulli values inside (0, 1)."""
        return any(
            encoder.has_intensities(None if X is None else self.select_columns(encoder, X))
            for encoder in self.blocks
            if isinstance(encoder, AffineEncoder)
        )

    def preserves_sparsity(self, X: Array) -> bool:
        """Return whether X is sparse, and its inputs can be too."""
        first, *others = self.blocks
        is_affine = isinstance(first, AffineEncoder) and not others
        return sparse.issparse(X) and is_affine and first.preserves_sparsity  # type: ignore[attr-defined]

    def rescale(self, log_noise: Array) -> Self:
        """Return the encoder whose inputs are this one's divided by ``exp(log_noise)``.

        `log_noise` has an entry for each input, or is None if no input is continuous.
        """
        if log_noise is None:
            return self

        def rescale_block(encoder: ColumnEncoder, logs: Array) -> ColumnEncoder:
            if not isinstance(encoder, ContinuousEncoder):
                return encoder
            return encoder.rescale(namespace(logs).exp(asarray_like(logs, encoder.scale)))

        return replace(self, blocks=self.map_blocks(rescale_block, log_noise))

    def encode(
        self, X: Array, dtype: Any, *, for_scoring: bool = False, keep_sparse: bool = False
    ) -> EncodedRows:
        """Return the inputs of X; see `ColumnEncoder.encode`.

        With `keep_sparse`, they are sparse if `preserves_sparsity` allows it.
        """
        if keep_sparse and self.preserves_sparsity(X):
            return self.blocks[0].encode_sparse(X, dtype)  # type: ignore[attr-defined]
        parts = [
            encoder.encode(self.select_columns(encoder, X), dtype, for_scoring=for_scoring)
            for encoder in self.blocks
        ]
        missing_mask = None
        if any(part.missing_mask is not None for part in parts):
            missing_mask = concatenate_inputs(
                [
                    make_zeros(x.shape, x) != 0 if mask is None else mask
                    for x, mask, _ in parts
                ]
            )
        x = concatenate_inputs([part.x for part in parts])
        return EncodedRows(x, missing_mask, sum(part.log_jacobian for part in parts))

    def encode_for_training(self, X: Array) -> tuple[Array, Array]:
        """Return float32 inputs and their `missing_mask`. Outliers count as missing."""
        X = mask_outliers(X, self.outlier_bounds)
        x, missing_mask, _ = self.encode(X, self.reference.dtype)
        return cast(x, namespace(x).float32), missing_mask

    def decode(self, x: Array, rng: Random | None = None, source: Array = None) -> Array:
        """Convert inputs to the user's units; see `ColumnEncoder.decode`."""

        def decode_block(encoder: ColumnEncoder, x: Array) -> Array:
            columns = None if source is None else self.select_columns(encoder, source)
            return encoder.decode(x, rng, columns)

        return self.map_to_columns(decode_block, x)

    def clamp(self, x: Array, observed_x: Array, missing_mask: Array) -> Array:
        """Return the inputs nearest to x that keep the observed values of `observed_x`."""
        return self.map_to_inputs(
            lambda encoder, *parts: encoder.clamp(*parts), x, observed_x, missing_mask
        )

    def compute_log_scales(self) -> Array:
        """Return the constant part of ``log p(x) - log p(X)``, for each column."""
        return self.map_to_columns(lambda encoder: encoder.compute_log_scales())
