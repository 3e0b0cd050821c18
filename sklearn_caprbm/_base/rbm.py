"""The base of every RBM estimator: training, features, reconstruction and imputation."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    cast,
    get_float_dtype,
    to_host,
)
from .._backend.row_blocks import make_row_blocks, map_blocks
from .._inference.features import compute_expected_features, count_features, invert_features
from .._inference.posterior import Posterior
from .._inference.stack import Stack, StackLayer
from .._preprocessing.label_selection import select_labels
from .._preprocessing.schema import Schema
from .._training.fit import TrainingInterrupted, train
from .._training.model_state import ModelState
from .._training.request import Architecture, TrainingRequest
from . import serialization
from .callbacks import EpochCallbacks, route_metadata
from .columns import find_column, resolve_families
from .parameters import check_families, check_request, convert_numpy_scalars
from .row_methods import (
    RowBlock,
    apply_to_rows,
    check_finite,
    format_rows,
    make_model_for,
)
from .sampling import SamplingMixin
from .scoring import ScoringMixin
from .sklearn_private import fit_context
from .validation import (
    check_device,
    from_backend,
    make_input_tags,
    make_seed,
    read_input,
    read_weights,
    to_backend,
)


class BaseGatedRBM(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, SamplingMixin, ScoringMixin
):
    """A gated RBM. A subclass lists its parameters and implements `_get_architecture`."""

    def _prepare_input(
        self, X: Array, schema: Schema | None, previous: ModelState | None
    ) -> tuple[Array, Schema | None, Architecture]:
        """Return training rows as the model takes them, with the architecture for them."""
        return X, schema, self._get_architecture()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = make_input_tags()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.array_api_support = True
        return tags

    @property
    def _output(self) -> str:
        """`output`, which may have been set since the parameters were checked."""
        if self.output not in ("gates", "units", "both"):
            self._validate_params()
        return self.output

    @property
    def _n_features_out(self) -> int:
        n_gates, size = self._model_state.intercepts.units.shape
        return sum(count_features(n_gates, size, self._output))

    @fit_context(prefer_skip_nested_validation=True)
    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the model to X.

        Ctrl-C keeps what has been learned so far. An error leaves the estimator as it
        was.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Training data, on any scale. It may have missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. An integer weight is equivalent to repeating the row.
        X_val : same kinds as X, of shape (n_val, n_features), default=None
            Validation rows, for early stopping and ``history_``.
        **params : dict
            Metadata for callbacks, such as ``y_val``, if metadata routing is enabled.

        Returns
        -------
        self : estimator
            The fitted estimator.
        """
        metadata = route_metadata(
            self, "fit", params, sample_weight=sample_weight, X_val=X_val
        )
        return self._train(X, y, sample_weight, X_val, metadata, "fit")

    @fit_context(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on a chunk of rows, together with a sample of the earlier ones.

        The chunks may come in any order. The model keeps up to 64 MiB of their rows in a
        :ref:`replay buffer <streams>`, which is never saved. It refits its families, bins
        and scales from that buffer, so the shape of ``components_`` may change.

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
        self : estimator
            The updated estimator.
        """
        if self.__sklearn_is_fitted__():
            self._validate_params()  # scikit-learn checks only before the first chunk
        metadata = route_metadata(self, "partial_fit", {}, sample_weight=sample_weight)
        return self._train(X, y, sample_weight, None, metadata, "partial_fit")

    def _train(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        X_val: Any,
        metadata: dict[str, Any],
        method: str,
    ) -> Self:
        incremental = method == "partial_fit"
        previous = (
            vars(self).get("_model_state") if incremental or self.warm_start else None
        )
        check_request(self, self._get_architecture(), previous)
        # scikit-learn records the feature names on an estimator. A blank one receives them,
        # so that this one changes only when training has succeeded.
        recorder = object.__new__(type(self)) if previous is None else self
        X_original, previous_schema = X, None if previous is None else self._schema
        X, schema = read_input(
            recorder,
            X,
            previous_schema,
            reset=previous is None,
            learn=True,
            visible=self.visible,
            incremental=incremental,
        )
        X, schema, architecture = self._prepare_input(X, schema, previous)
        weights = read_weights(sample_weight, X)
        families = resolve_families(self.visible, schema, X.shape[1])
        if previous is None:
            seed = make_seed(self.random_state)
            attributes = vars(recorder) | {
                "_n_sampling_calls": 0,
                "_origin_id": os.getpid(),
            }
        else:
            check_device(self, X, self._reference, method)
            check_families(
                resolve_families(self.visible, schema, X.shape[1], by_kind=False), previous
            )
            seed, attributes = previous.seed, {}
            if schema is not None and isinstance(X, np.ndarray):
                schema = schema.widened(X)
        if schema is not None:
            convolution = architecture.convolution
            schema = select_labels(
                schema,
                previous_schema,
                X,
                weights,
                min_frequency=int(self.min_frequency),
                n_channels=convolution.input_shape[2] if convolution else X.shape[1],
                incremental=incremental,
            )
        attributes["_schema"] = schema
        if X_val is not None:
            X_val, _ = read_input(recorder, X_val, schema)
            check_device(self, X_val, X, method)
            X_val = to_backend(X_val)

        def make_attributes(state: ModelState) -> dict[str, Any]:
            return attributes | {
                "_model_state": state,
                "_reference": from_backend(state.intercepts.gates, X),
            }

        def set_attributes(state: ModelState) -> None:
            if previous is None:
                self.__dict__.pop("feature_names_in_", None)
            self.__dict__.update(make_attributes(state))

        request = TrainingRequest(
            type(self).__name__,
            convert_numpy_scalars(self.__dict__),
            architecture,
            families,
            schema,
            seed,
            incremental,
        )
        callbacks = EpochCallbacks(self, method, X_original, y, metadata, make_attributes)
        try:
            set_attributes(
                train(request, previous, to_backend(X), weights, X_val, callbacks)
            )
        except TrainingInterrupted as interrupt:
            set_attributes(interrupt.state)
            raise KeyboardInterrupt from None
        callbacks.end()
        return self

    def transform(self, X: Any) -> Array:
        """Return the hidden representation of X.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. Missing values are averaged over.

        Returns
        -------
        H : ndarray of shape (n_samples, n_features_out)
            Depending on `output`: the gates' probabilities; the expectations of gate times
            unit, grouped by gate; or the first followed by the second.
        """

        def transform_block(posterior: Posterior, block: RowBlock) -> Array:
            return compute_expected_features(
                posterior, block.x, block.missing_mask, self._output
            )

        return apply_to_rows(
            self, "transform", X, transform_block, allow_nan=True, keep_sparse=True
        )

    def inverse_transform(self, X: Any) -> Array:
        """Return the expected visibles for the output of `transform`.

        With ``output="both"`` this equals `reconstruct`, except for data that is fully or
        partially whitened. With another output, the missing half of the hidden layer is
        inferred, by mean-field iteration.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features_out)
            Hidden representations.

        Returns
        -------
        X_original : {ndarray, data frame} of shape (n_samples, n_features)
            Expected visibles, in the training data's units.
        """
        self._check_fitted()
        X = check_array(X, input_name="X")
        check_device(self, X, self._reference, "inverse_transform")
        H = to_backend(X)
        if H.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {H.shape[1]} columns, but transform gives {self._n_features_out} "
                f"with output={self.output!r}."
            )
        model, encoder = make_model_for(self, H), self._model_state.encoder

        def decode_block(rows: slice) -> Array:
            features = asarray_like(H[rows], model.reference)
            x = invert_features(model, features, self.output, encoder.input_means)
            X = encoder.decode(check_finite(x, "inverse_transform"))
            return X if self._schema else cast(X, get_float_dtype(H))

        blocks = make_row_blocks(len(H), model.row_width, H)
        return format_rows(self, map_blocks(decode_block, blocks, self.n_jobs))

    def reconstruct(self, X: Any) -> Array:
        """Return the expected visibles after one deterministic pass through the model.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. Missing values are averaged over.

        Returns
        -------
        X_new : {ndarray, data frame} of shape (n_samples, n_features)
            Reconstructions; for a categorical feature, the most probable category.
        """

        def compute_block(posterior: Posterior, block: RowBlock) -> Array:
            stack = Stack([StackLayer(posterior.model, posterior.encoder, self._output)])
            mean = posterior.compute_expectation(
                block.x, block.missing_mask, lambda x, _: stack.reconstruct(x)
            )
            return posterior.encoder.decode(mean, source=block.X)

        return apply_to_rows(
            self, "reconstruct", X, compute_block, allow_nan=True, returns="rows"
        )

    def impute(self, X: Any) -> Any:
        """Return X with each missing value replaced by its expectation given the row.

        The expectation is exact where a row has few completions, and otherwise comes
        from short chains. It depends on the model and the row alone.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units.

        Returns
        -------
        X_new : {ndarray, data frame} of shape (n_samples, n_features)
            The observed values are unchanged. A missing category becomes the most
            probable one, and a frame's integer column takes the nearest integer.
        """

        def compute_block(posterior: Posterior, block: RowBlock) -> Array:
            mean = posterior.compute_expectation(block.x, block.missing_mask)
            return posterior.encoder.decode(mean, source=block.X)

        return apply_to_rows(
            self,
            "impute",
            X,
            compute_block,
            allow_nan=True,
            n_passes=32,
            returns="imputed rows",
        )

    def conditional_proba(self, X: Any, column: Any) -> tuple[np.ndarray, Array]:
        """Return a discrete column's values, and their probabilities in each row.

        They are given the row's other observed values. They are exact if none of those
        is missing, and otherwise as exact as `impute`.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data in the training data's units. What it holds in `column` is ignored, and
            a frame may lack it.
        column : str or int
            The column's name or index.

        Returns
        -------
        values : ndarray of shape (n_values,)
            The values that the model can generate. For unbounded counts, they end
            well past the training maximum. None represents all infrequent categories.
        probabilities : ndarray of shape (n_samples, n_values)
            Each row sums to 1.
        """
        self._check_fitted()
        index = find_column(column, self._schema, self._model_state.encoder.n_columns)
        encoder, _, position = self._model_state.encoder.find_column(index)
        if (support := encoder.list_values(position)) is None:
            raise ValueError(
                f"Column {column!r} is continuous, so its values have no probabilities. "
                "Use impute for its mean, or sample with given for its distribution."
            )
        entries, values, fractions = support
        X = self._schema.with_all_columns(X, [index]) if self._schema else X
        distinct, inverse = np.unique(values, return_inverse=True)

        def compute_block(posterior: Posterior, block: RowBlock) -> Array:
            result = posterior.compute_column_probabilities(
                block.x, block.missing_mask, index, distinct
            )
            return result[:, as_index_array(inverse, result)] * asarray_like(
                fractions, result
            )

        probabilities = apply_to_rows(
            self, "conditional_proba", X, compute_block, allow_nan=True
        )
        if self._schema is not None:
            entries = self._schema.columns[index].decode(entries)
            if entries.dtype == object and all(isinstance(v, int | float) for v in entries):
                entries = np.array(entries.tolist())
        return entries, probabilities

    def to_numpy(self) -> Self:
        """Return a copy of the model that holds and takes NumPy arrays.

        Returns
        -------
        model : estimator
            The same model in host memory. This one is unchanged.
        """
        estimator = object.__new__(type(self))
        estimator.__setstate__(
            serialization.map_arrays(lambda a: to_host(to_backend(a)), self.__getstate__())
        )
        return estimator
