"""The convolutional RBM."""

import math
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

from ._backend.arrays import Array
from ._base.parameters import COUNT, with_shared_docs
from ._base.rbm import BaseGatedRBM
from ._base.shapes import resolve_convolution, resolve_grid
from ._base.sklearn_private import Interval, StrOptions
from ._model.patches import Pair, PatchGrid
from ._preprocessing.schema import Schema
from ._training.model_state import ModelState
from ._training.request import Architecture
from .families import Bernoulli, Categorical, Gaussian

_SIZES = [COUNT, tuple, list]
_AUTO = StrOptions({"auto"})


@with_shared_docs
class ConvolutionalRBM(BaseGatedRBM):
    """A gated RBM for images and sequences, whose filters all positions share.

    Each filter has a gate and its units at every position. Rows of X are flat, with the
    channels of a pixel adjacent, as ``images.reshape(len(images), -1)`` leaves them.

    Parameters
    ----------
    n_components : int, default=96
        Gates at each position.
    input_shape : tuple of int, default=None
        ``(length, channels)`` or ``(height, width, channels)``. None reads a row as a
        sequence with one channel. A token is one channel, whatever the vocabulary size.
    kernel_size : int, pair of int or "auto", default="auto"
        The size of a filter along each axis. ``"auto"`` is a quarter of the
        side, but at least 3, and at most 7 for images and 16 for sequences.
    stride : int or pair of int, default=1
        The distance between positions, up to `kernel_size`. On an image, 2 is four
        times as fast as 1.
    grid : int, pair of int, "auto" or None, default="auto"
        The number of regions that `transform` pools the positions to, along each axis. None
        returns the full feature maps. ``"auto"`` is at most 6. It may change after `fit`.
    capsule_size : int, default=2
        Units per gate. With 0 the gates have the weights themselves, as in a plain
        convolutional RBM.
    visible : {"auto", "bernoulli", "gaussian", "categorical"} or Family, default="auto"
        The family of every feature. ``"auto"`` takes Bernoulli for binary data and for
        nearly binary images. It takes categorical for strings, and for up to 32 distinct
        integers that behave as labels do. All other data is Gaussian, and is whitened.
    noise : float or "auto", default="auto"
        The standard deviation of Gaussian features given the gates, as a fraction of the
        data's, from 0.1 to 1. Less gives sharper features, and more a better density.
        ``"auto"`` is 0.25 for images and 0.55 for sequences, but 0.9 for rows of under 8
        pixels or time steps. It is ignored when training resumes from a fitted model.
    {shared}
    algorithm : {"auto", "cd", "pcd", "pt"}, default="auto"
        ``"auto"`` is persistent contrastive divergence (PCD) that returns the average of
        its last weights. The others are the textbook methods: contrastive divergence,
        plain PCD, and PCD with parallel tempering.
    solver : {"auto", "sgd", "adaptive"}, default="auto"
        ``"auto"`` is ``"adaptive"``, which divides each weight's step by the standard
        deviations of the two variables that it connects.
    learning_rate : float or "auto", default="auto"
        The maximum step size; 0.05 to 0.5 suits the adaptive solver. ``"auto"`` follows
        the leading variance of the patches.
    batch_size : int or "auto", default="auto"
        Rows per update. ``"auto"`` holds about 2,000 positions, and at most 100 rows.
    alpha : float or "auto", default="auto"
        Strength of the penalty on the weights. ``"auto"`` is 0.001 for Gaussian data, and
        0.0001 for others.
    l1_ratio : float or "auto", default="auto"
        The fraction of that penalty which is L1; the rest is L2. ``"auto"`` is 0.
    sparsity_target : float, "auto" or None, default="auto"
        The fraction of positions at which each gate should be on. ``"auto"`` is at most
        0.15; None sets no target.

    See Also
    --------
    SubspaceRBM : The same gates, each with weights to the whole row.

    Notes
    -----
    The last axis of ``components_`` has the inputs of one patch, in the shape
    ``kernel_shape_``. The ``gates`` of `sample` are ordered like the feature maps.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_caprbm import ConvolutionalRBM
    >>> X, _ = load_digits(return_X_y=True)
    >>> rbm = ConvolutionalRBM(16, input_shape=(8, 8, 1), grid=2, n_iter=2).fit(X)
    >>> rbm.kernel_shape_, rbm.output_shape_, rbm.transform(X).shape
    ((3, 3, 1), (2, 2, 16), (1797, 64))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseGatedRBM._parameter_constraints,
        "input_shape": [tuple, list, None],
        "kernel_size": [*_SIZES, _AUTO],
        "stride": _SIZES,
        "grid": [*_SIZES, _AUTO, None],
        "capsule_size": [Interval(Integral, 0, None, closed="left")],
        "visible": [
            StrOptions({"auto", "bernoulli", "gaussian", "categorical"}),
            Bernoulli,
            Gaussian,
            Categorical,
        ],
        "noise": [Interval(Real, 0.1, 1, closed="both"), _AUTO],
    }

    input_shape: Any
    kernel_size: Any
    stride: Any
    grid: Any
    capsule_size: int
    noise: float | str

    def __init__(
        self,
        n_components: int = 96,
        *,
        input_shape: Any = None,
        kernel_size: Any = "auto",
        stride: Any = 1,
        grid: Any = "auto",
        capsule_size: int = 2,
        visible: Any = "auto",
        noise: float | str = "auto",
        min_frequency: int = 5,
        output: str = "gates",
        algorithm: str = "auto",
        n_gibbs_steps: int = 1,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        learning_rate_schedule: str = "decay",
        batch_size: int | str = "auto",
        n_iter: int | str = "auto",
        alpha: float | str = "auto",
        l1_ratio: float | str = "auto",
        sparsity_target: float | str | None = "auto",
        sparsity_cost: float = 2.0,
        shuffle: bool = True,
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 10,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self._store_parameters(locals())

    def _get_architecture(self) -> Architecture:
        return Architecture(
            n_gates=int(self.n_components),
            capsule_size=int(self.capsule_size),
            has_gate_weights=not self.capsule_size,
            unit_family="bernoulli",
            biased_when_off=True,
            mean_field=False,
        )

    def _prepare_input(
        self, X: Array, schema: Schema | None, previous: ModelState | None
    ) -> tuple[Array, Schema | None, Architecture]:
        convolution = resolve_convolution(
            self.input_shape, self.kernel_size, self.stride, X.shape[1]
        )
        resolve_grid(self.grid, convolution.make_patch_grid(X.shape[1]).output_shape)
        if previous is not None and previous.convolution != convolution:
            raise ValueError(
                "input_shape, kernel_size and stride cannot change when training resumes "
                "from a fitted model. Restore them, or call fit with warm_start=False."
            )
        if schema is not None and not schema.is_numeric:
            if X.shape[1] == 1 and any(
                len(str(v)) > 8 for v in schema.columns[0].label_table.labels
            ):
                raise ValueError(
                    "X has one column of long strings. Make each character a feature, as "
                    "in [list(text) for text in texts]."
                )
            previous_schema = None if previous is None else self._schema
            schema, X = schema.share_labels(X, convolution.input_shape[2], previous_schema)
        return X, schema, replace(self._get_architecture(), convolution=convolution)

    @property
    def _patches(self) -> PatchGrid:
        state = self._model_state
        assert state.convolution is not None
        return state.convolution.make_patch_grid(state.encoder.n_inputs)

    @property
    def _grid(self) -> Pair:
        return resolve_grid(self.grid, self._patches.output_shape)

    def _make_shape(self, spatial_shape: Pair, depth: int) -> tuple[int, ...]:
        return (
            (spatial_shape[0], depth)
            if self._patches.shape[1] == 1
            else (*spatial_shape, depth)
        )

    @property
    def kernel_shape_(self) -> tuple[int, ...]:
        """The shape of a filter. Its last axis has each channel, or each category."""
        return self._make_shape(self._patches.kernel_size, self._patches.depth)

    @property
    def output_shape_(self) -> tuple[int, ...]:
        """The shape of a row of `transform`: the pooling regions, then their features."""
        return self._make_shape(self._grid, super()._n_features_out)

    @property
    def _n_features_out(self) -> int:
        return math.prod(self.output_shape_)
