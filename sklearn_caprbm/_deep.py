"""A stack of RBMs, trained one above the other."""

from collections.abc import Callable
from copy import copy
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_array

from ._backend.arrays import Array, cast, namespace, to_host
from ._backend.random import make_random
from ._backend.row_blocks import (
    allocate_in_memory,
    allocate_on_disk,
    make_row_blocks,
    map_blocks,
)
from ._base.callbacks import StageCallbacks, route_metadata
from ._base.core import validate_arguments
from ._base.parameters import COUNT
from ._base.rbm import BaseGatedRBM
from ._base.row_methods import (
    RowBlock,
    apply_to_rows,
    check_finite,
    check_sample_memory,
    format_rows,
    make_model_for,
)
from ._base.sklearn_private import StrOptions, fit_context
from ._base.stacked import BaseStack, clone_with_seed
from ._base.validation import (
    check_device,
    from_backend,
    make_seed,
    read_weights,
    to_backend,
)
from ._convolutional import ConvolutionalRBM
from ._inference.features import compute_expected_features, has_pooling
from ._inference.posterior import Posterior
from ._inference.spectra import SpectrumSampler
from ._inference.stack import Stack, StackLayer
from ._subspace import SubspaceRBM
from .families import Bernoulli
from .families._registry import as_family

_UNSCALED_BERNOULLI = Bernoulli(rescale=False)


def _check_layers(layers: list[Any]) -> None:
    if not layers or not all(isinstance(layer, BaseGatedRBM) for layer in layers):
        raise ValueError(
            f"layers must be a list of RBMs such as SubspaceRBM, got {layers!r}."
        )
    for index, layer in enumerate(layers):
        layer._validate_params()
        if index and layer.visible not in (
            "auto",
            "bernoulli",
            Bernoulli(),
            _UNSCALED_BERNOULLI,
        ):
            raise ValueError(
                f"Layer {index} reads probabilities, so its visible must be 'auto' or "
                f"'bernoulli', got {layer.visible!r}."
            )
        is_binary = isinstance(as_family(layer._get_architecture().unit_family), Bernoulli)
        if index < len(layers) - 1 and layer.output != "gates" and not is_binary:
            raise ValueError(
                f"Layer {index} must pass probabilities up, but its units are not binary. "
                "Set its output to 'gates'."
            )


def _copy_attributes(layer: BaseGatedRBM) -> Any:
    """Return a shallow copy that, unlike `copy.copy`, keeps what is never saved."""
    duplicate = object.__new__(type(layer))
    duplicate.__dict__.update(vars(layer))
    return duplicate


def _resolve_shapes(lower: BaseGatedRBM, upper: BaseGatedRBM) -> None:
    """Set the automatic `grid` and `input_shape` between two convolutional layers."""
    if not (isinstance(lower, ConvolutionalRBM) and isinstance(upper, ConvolutionalRBM)):
        return
    if lower.grid == "auto":
        lower.set_params(grid=tuple(-(-n // 2) for n in lower._patches.output_shape))
    if upper.input_shape is None:
        upper.set_params(input_shape=(*lower._grid, lower.output_shape_[-1]))


def _compute_features(
    estimator: Any, layers: list[Any], X: Any, allocate: Any = allocate_in_memory
) -> Array:
    """Return the top layer's features for X, without the wrapping of `set_output`."""
    convert_upper = _make_stack_converter(layers[1:])

    def transform_block(posterior: Posterior, block: RowBlock) -> Array:
        features = compute_expected_features(
            posterior, block.x, block.missing_mask, layers[0]._output
        )
        return convert_upper(features.dtype, posterior.model.ops).compute_features(features)

    return apply_to_rows(
        estimator,
        "transform",
        X,
        transform_block,
        allow_nan=True,
        keep_sparse=True,
        allocate=allocate,
    )


def _make_stack_converter(layers: list[Any]) -> Callable[..., Stack]:
    """Return a cached `Stack.convert` of fitted `layers`, so a call casts weights once."""
    stack_layers = [
        StackLayer(layer._make_model(), layer._model_state.encoder, layer._output)
        for layer in layers
    ]
    return cache(Stack(stack_layers).convert)


def _compute_training_features(layer: BaseGatedRBM, X: Any) -> Array:
    """Return the rows that the next layer trains on: float32, and not held in memory."""
    if X is None:
        return None
    features = to_backend(_compute_features(layer, [layer], X, allocate_on_disk))
    return from_backend(cast(features, namespace(features).float32), layer._reference)


class DeepBeliefNetwork(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseStack):
    """A stack of RBMs, each trained on the probabilities that the one below gives.

    It takes whatever its first layer takes. The rows that an upper layer trains on are
    made in blocks, and kept in a temporary file.

    Parameters
    ----------
    layers : list of SubspaceRBM, CapsuleRBM or ConvolutionalRBM, default=None
        Unfitted models, from the bottom up. None is ``[SubspaceRBM(256),
        SubspaceRBM(128)]``. A layer passes up its ``output``, which must be
        gates or binary units. The parameters of the first are named like
        ``layers__0__n_components``. A convolutional layer above another needs no
        ``input_shape``, and the lower one's automatic ``grid`` then halves its map size.
    random_state : int or RandomState instance, default=None
        Seeds each layer that has no ``random_state`` of its own.

    Attributes
    ----------
    layers_ : list of estimators
        The fitted layers.
    n_features_in_ : int
        Number of features seen in training.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had them.

    See Also
    --------
    RBMClassifier, RBMRegressor : Fine-tune a stack to predict targets.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn_caprbm import DeepBeliefNetwork, SubspaceRBM
    >>> X, _ = load_digits(return_X_y=True)
    >>> layers = [SubspaceRBM(64, n_iter=20), SubspaceRBM(16, n_iter=20)]
    >>> dbn = DeepBeliefNetwork(layers, random_state=0).fit(X)
    >>> dbn.transform(X).shape, dbn.sample(3).shape
    ((1797, 16), (3, 64))
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "layers": [list, tuple, None],
        "random_state": ["random_state"],
    }

    layers_: list[BaseGatedRBM]

    def __init__(self, layers: Any = None, *, random_state: Any = None) -> None:
        self.layers = layers
        self.random_state = random_state

    @property
    def _layers(self) -> list[BaseGatedRBM]:
        return self.layers_

    @property
    def _n_features_out(self) -> int:
        return self.layers_[-1]._n_features_out

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _list_layers(self) -> list[Any]:
        if self.layers is None:
            return [SubspaceRBM(256), SubspaceRBM(128)]
        return list(self.layers) if isinstance(self.layers, list | tuple) else []

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; with `deep`, also those of each layer in `layers`.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add names like ``layers__0`` and ``layers__0__n_components``.

        Returns
        -------
        params : dict
            The values by name.
        """
        params = super().get_params(deep=False)
        layers = self._list_layers() if deep and self.layers is not None else []
        for index, layer in enumerate(layers):
            if isinstance(layer, BaseGatedRBM):
                params[f"layers__{index}"] = layer
                params |= {
                    f"layers__{index}__{k}": v for k, v in layer.get_params().items()
                }
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters, whole layers such as ``layers__0``, or those of a layer.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self : DeepBeliefNetwork
            The estimator.
        """
        nested = {k: params.pop(k) for k in sorted(params) if k.startswith("layers__")}
        super().set_params(**params)
        layers = self._list_layers()
        for key, value in nested.items():
            index, _, name = key.removeprefix("layers__").partition("__")
            if not (index.isdigit() and int(index) < len(layers)):
                raise ValueError(
                    f"Invalid parameter {key!r}: the {len(layers)} layers are numbered "
                    "from 0, as in 'layers__0__n_components'."
                )
            # A copy, since a list like [rbm] * 2 holds one object twice.
            old = layers[int(index)]
            layers[int(index)] = clone(old).set_params(**{name: value}) if name else value
        if nested:
            self.layers = layers
        return self

    @fit_context(prefer_skip_nested_validation=False)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit each layer in turn. An error or Ctrl-C leaves the estimator as it was.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Training data, on any scale. It may have missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. An integer weight is equivalent to repeating the row.
        X_val : same kinds as X, of shape (n_val, n_features), default=None
            Validation rows, for each layer's early stopping.
        **params : dict
            Metadata for callbacks, such as ``y_val``, if metadata routing is enabled.

        Returns
        -------
        self : DeepBeliefNetwork
            The fitted estimator.
        """
        metadata = route_metadata(
            self, "fit", params, sample_weight=sample_weight, X_val=X_val
        )
        return self._train(
            self._clone_layers(), "fit", X, y, sample_weight, X_val, metadata
        )

    @fit_context(prefer_skip_nested_validation=False)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Call ``partial_fit`` of each layer in turn.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            A chunk of training data. It may have missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. An integer weight is equivalent to repeating the row.

        Returns
        -------
        self : DeepBeliefNetwork
            The updated estimator.
        """
        layers = self._clone_layers()
        if self.__sklearn_is_fitted__():
            if [*map(type, layers)] != [*map(type, self.layers_)]:
                raise ValueError("The layers cannot change between calls of partial_fit.")
            pairs = zip(self.layers_, layers, strict=True)
            layers = [
                _copy_attributes(old).set_params(**new.get_params()) for old, new in pairs
            ]
        metadata = route_metadata(self, "partial_fit", {}, sample_weight=sample_weight)
        return self._train(layers, "partial_fit", X, y, sample_weight, None, metadata)

    def _clone_layers(self) -> list[Any]:
        _check_layers(self._list_layers())
        seed = None if self.random_state is None else make_seed(self.random_state)
        layers = [
            clone_with_seed(layer, seed, index)
            for index, layer in enumerate(self._list_layers())
        ]
        for layer in layers[1:]:
            layer.set_params(visible=_UNSCALED_BERNOULLI)
        return layers

    def _train(
        self,
        layers: list[Any],
        method: str,
        X: Any,
        y: Any,
        weights: Any,
        X_val: Any,
        metadata: dict[str, Any],
    ) -> Self:
        stages = StageCallbacks(self, method, len(layers), X, y, metadata)
        for index, layer in enumerate(layers):
            if index:
                _resolve_shapes(layers[index - 1], layer)
                X, X_val = (
                    _compute_training_features(layers[index - 1], rows)
                    for rows in (X, X_val)
                )
            fit_params = {} if X_val is None else {"X_val": X_val}
            with stages.open_stage("layer", layer):
                getattr(layer, method)(X, sample_weight=weights, **fit_params)
        self.layers_ = layers
        stages.end()
        return self

    def transform(self, X: Any) -> Array:
        """Return the top layer's representation of X.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. Missing values are averaged over.

        Returns
        -------
        H : ndarray of shape (n_samples, n_features_out)
            What the layers' ``transform`` methods give, applied in turn.
        """
        self._check_fitted()
        return _compute_features(self, self.layers_, X)

    def inverse_transform(self, X: Any) -> Any:
        """Return the expected data for the output of `transform`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_out)
            Representations by the top layer.

        Returns
        -------
        X_original : {ndarray, data frame} of shape (n_samples, n_features)
            What the layers' ``inverse_transform`` methods give, from the top down.
        """
        self._check_fitted()
        X = check_array(X, input_name="X")
        check_device(self, X, self._reference, "inverse_transform")
        for layer in reversed(self.layers_):
            X = layer.inverse_transform(X)
        return X

    def _make_reconstructor(self) -> Callable[[Posterior, RowBlock], Array]:
        """Return the function that takes a block's inputs to the top and back."""
        self._check_fitted()
        convert_stack = _make_stack_converter(self.layers_)

        def reconstruct_inputs(posterior: Posterior, block: RowBlock) -> Array:
            x = posterior.compute_expectation(block.x, block.missing_mask)
            return convert_stack(x.dtype, posterior.model.ops).reconstruct(x)

        return reconstruct_inputs

    def reconstruct(self, X: Any) -> Any:
        """Return the expected data after one deterministic pass to the top and back.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. Missing values are imputed first.

        Returns
        -------
        X_new : {ndarray, data frame} of shape (n_samples, n_features)
            Reconstructions; for a categorical feature, the most probable category.
        """
        reconstruct_inputs = self._make_reconstructor()

        def reconstruct_block(posterior: Posterior, block: RowBlock) -> Array:
            return posterior.encoder.decode(
                reconstruct_inputs(posterior, block), source=block.X
            )

        return apply_to_rows(
            self, "reconstruct", X, reconstruct_block, allow_nan=True, returns="rows"
        )

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the squared error of `reconstruct`, for tuning without labels.

        Wider layers nearly always score higher. With labels, search in a pipeline.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. Missing values do not count.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            The mean over rows, of the sum over the first layer's inputs.
        """
        reconstruct_inputs = self._make_reconstructor()

        def compute_errors(posterior: Posterior, block: RowBlock) -> Array:
            squares = (reconstruct_inputs(posterior, block) - block.x) ** 2
            if (log_noise := self._model_state.log_noise) is not None:
                # Undo the learned scales, which would differ between candidate models.
                squares = squares * namespace(squares).exp(2 * log_noise)
            if block.missing_mask is not None:
                squares = squares * ~block.missing_mask
            return squares.sum(1)

        errors = apply_to_rows(self, "score", X, compute_errors, allow_nan=True)
        errors = to_host(to_backend(errors))
        return -float(np.average(errors, weights=read_weights(sample_weight, errors)))

    def impute(self, X: Any) -> Any:
        """Return X with each missing value replaced by its expectation given the row.

        The first layer alone does this.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units.

        Returns
        -------
        X_new : {ndarray, data frame} of shape (n_samples, n_features)
            What the first layer's ``impute`` returns.
        """
        self._check_fitted()
        return self.layers_[0].impute(X)

    @validate_arguments(
        n_samples=[COUNT],
        n_steps=[COUNT, StrOptions({"auto"})],
        return_means=["boolean", StrOptions({"auto"})],
        random_state=["random_state"],
    )
    def sample(
        self,
        n_samples: int = 1,
        *,
        gates: Any = None,
        n_steps: int | str = "auto",
        return_means: bool | str = "auto",
        random_state: Any = None,
    ) -> Any:
        """Sample from the top layer, and then from each layer given the one above.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows to generate.
        gates : array-like of shape (n_gates,) or (n_samples, n_gates), default=None
            Clamps each gate of the top layer to 0 or 1; NaN leaves it free.
        n_steps : int or "auto", default="auto"
            Gibbs steps per chain of the top layer.
        return_means : bool or "auto", default="auto"
            Whether to return the mean of the last step rather than a sample. ``"auto"``
            does so for grayscale images.
        random_state : int or RandomState instance, default=None
            The seed. None takes the next one from the estimator's random stream.

        Returns
        -------
        X : {ndarray, data frame} of shape (n_samples, n_features)
            Samples in the training data's units.
        """
        self._check_fitted()
        check_sample_memory(int(n_samples), self._model_state.encoder)
        with self.layers_[-1]._reserve_seed(random_state) as seed:
            return self._sample(n_samples, gates, n_steps, return_means, seed)

    def _sample(
        self,
        n_samples: int,
        gates: Any,
        n_steps: int | str,
        return_means: bool | str,
        seed: tuple[int, ...],
    ) -> Any:
        *lower, top = self.layers_
        samples = top.sample(
            n_samples,
            gates=gates,
            random_state=int(np.random.default_rng(seed).integers(2**31)),
            n_steps=n_steps,
            return_means=has_pooling(lower[-1]._make_model()) if lower else return_means,
        )
        if not lower:
            return samples
        if isinstance(return_means, str):
            return_means = self._model_state.has_grayscale_images
        features = to_backend(samples)
        states = [layer._model_state.calibrated for layer in lower]
        first_model = make_model_for(self, features, n_passes=80)
        layers = [
            StackLayer(state.make_model(grid=layer._grid), state.encoder, layer._output)
            for state, layer in zip(states, lower, strict=True)
        ]
        stack, encoder = (
            Stack(layers).convert(features.dtype, first_model.ops),
            states[0].encoder,
        )
        dtype = encoder.reference.dtype

        def sample_block(rows: slice) -> Array:
            rng, sampler = make_random((*seed, 0, 1 + rows.start), features), None
            if (spectra := states[0].spectra) is not None:
                sampler = SpectrumSampler.from_random_spectra(encoder, spectra, rows, seed)
            x = stack.sample_down(features[rows], rng, bool(return_means), sampler)
            return encoder.decode(cast(x, dtype), None if return_means else rng)

        X = map_blocks(
            sample_block,
            make_row_blocks(len(features), first_model.row_width, features),
            self.n_jobs,
        )
        return format_rows(
            self, check_finite(X if self._schema else cast(X, dtype), "sample")
        )

    def to_numpy(self) -> Self:
        """Return a copy of the model that holds and takes NumPy arrays.

        Returns
        -------
        model : DeepBeliefNetwork
            The same model in host memory. This one is unchanged.
        """
        self._check_fitted()
        estimator = copy(self)
        estimator.layers_ = [layer.to_numpy() for layer in self.layers_]
        return estimator
