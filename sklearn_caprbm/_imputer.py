"""An RBM's `impute` as a scikit-learn transformer."""

from contextlib import suppress
from typing import Any, ClassVar, Self

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_into_dataframe
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ._backend.arrays import (
    Array,
    asarray_like,
    get_float_dtype,
    namespace,
    to_dense,
    to_host,
)
from ._base import serialization
from ._base.callbacks import StageCallbacks, route_metadata
from ._base.parameters import add_default_estimator
from ._base.sklearn_private import (
    CallbackSupportMixin,
    HasMethods,
    MissingValues,
    fit_context,
)
from ._base.validation import as_table, from_backend, make_input_tags, to_backend
from ._preprocessing.dtypes import cast_series
from ._preprocessing.series import is_missing, split_columns
from ._subspace import SubspaceRBM


def _replace_marker(X: Any, marker: Any) -> Any:
    """Return X with a missing value wherever it equals `marker`."""
    X = as_table(X)
    if is_missing(marker):
        return X
    if not is_into_dataframe(X):
        if sparse.issparse(X) and marker != 0:
            X = sparse.csr_array(X, dtype=get_float_dtype(X), copy=True)
            X.data[X.data == marker] = np.nan
            return X
        array = to_backend(to_dense(X))
        if isinstance(array, np.ndarray):
            return as_table(np.ma.masked_array(array, _find_values(array, marker)))
        return from_backend(namespace(array).where(array == marker, np.nan, array), X)
    frame = nw.from_native(X, eager_only=True)
    for series in split_columns(X):
        if series.kind in ("real", "integer", "label") and marker in series.values.tolist():
            column = frame.get_column(series.name)  # type: ignore[arg-type]
            column = _mask_series(column, marker)
            if isinstance(marker, str) and column.dtype == nw.String:
                # The marker may be the only reason that a CSV reader returned text.
                with suppress(ValueError):
                    column = cast_series(column, nw.Float64)
            frame = frame.with_columns(column)
    return frame.to_native()


def _find_values(array: np.ndarray, marker: Any) -> np.ndarray:
    if array.dtype != object:
        return array == marker
    return np.vectorize(lambda v: not is_missing(v) and v == marker, [bool])(array)


def _mask_series(series: nw.Series[Any], marker: Any) -> nw.Series[Any]:
    if series.implementation.is_pandas():
        values = series.to_native()
        values = values.convert_dtypes() if series.dtype.is_integer() else values
        return nw.from_native(values.mask(values.isin([marker])), series_only=True)
    column = nw.col(series.name)
    return series.to_frame().select(nw.when(column != marker).then(column))[series.name]


def _find_missing(X: Any) -> Array:
    """Return a Boolean matrix, on the host, that is True where X has a missing value."""
    if sparse.issparse(X):
        X = sparse.csr_array(X)
        return sparse.csr_array((np.isnan(X.data), X.indices, X.indptr), X.shape)
    X = X if is_into_dataframe(X) else to_host(to_backend(X))
    return np.column_stack([~series.observed_mask for series in split_columns(X)])


class RBMImputer(
    CallbackSupportMixin, OneToOneFeatureMixin, TransformerMixin, BaseEstimator
):
    """Impute missing values with an RBM.

    It takes whatever the RBM takes, and returns a data frame for a data frame.

    Parameters
    ----------
    estimator : estimator, default=None
        An unfitted model with an ``impute`` method, or a fitted one in scikit-learn's
        ``FrozenEstimator``. None is ``SubspaceRBM(random_state=0)``, whose parameters
        `set_params` takes as ``estimator__n_components`` and so on.
    missing_values : int, float, str, None or pandas.NA, default=np.nan
        A value to impute, such as -1. NaN, None, ``pd.NA`` and NaT are always imputed.
        A text column that holds only this value and numbers is read as numbers.
    add_indicator : bool, default=False
        Whether `transform` appends a column for each feature that had missing values in
        `fit`. It is true where the value was missing.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    indicator_features_ : ndarray of shape (n_indicators,)
        The indices of the features that have an indicator. Only with `add_indicator`.
    n_features_in_ : int
        Number of features seen in training.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had them.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_caprbm import RBMImputer
    >>> X = [[10, 1], [20, 2], [30, 3]] * 20
    >>> RBMImputer().fit(X).transform([[30, np.nan]]).round()
    array([[30.,  3.]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "estimator": [HasMethods(["fit", "impute"]), None],
        "missing_values": [MissingValues()],
        "add_indicator": ["boolean"],
    }

    def __init__(
        self,
        estimator: Any = None,
        *,
        missing_values: Any = np.nan,
        add_indicator: bool = False,
    ) -> None:
        self.estimator = estimator
        self.missing_values = missing_values
        self.add_indicator = add_indicator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = make_input_tags()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return serialization.save_attributes(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(serialization.load_attributes(state))

    @property
    def n_features_in_(self) -> int:
        """Number of features seen in training."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        """Their names, if X had them."""
        return self.estimator_.feature_names_in_

    def set_params(self, **params: Any) -> Self:
        """Set parameters. If `estimator` is None, nested ones configure the default.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self : RBMImputer
            The imputer.
        """
        default = SubspaceRBM(random_state=0)
        return super().set_params(**add_default_estimator(self, params, default))

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the RBM to X.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Training data, which may itself have missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        self : RBMImputer
            The fitted imputer.
        """
        model = (
            SubspaceRBM(random_state=0) if self.estimator is None else clone(self.estimator)
        )
        metadata = route_metadata(self, "fit", {}, sample_weight=sample_weight)
        stages = StageCallbacks(self, "fit", 1, X, y, metadata)
        X = _replace_marker(X, self.missing_values)
        # Without callbacks to pass down, the model may have a ProgressBar of its own.
        propagates = hasattr(self, "_skl_callbacks") and not isinstance(
            model, FrozenEstimator
        )
        with stages.open_stage("estimator", model if propagates else None):
            model.fit(X, None, sample_weight=sample_weight)
        self.__dict__.pop("indicator_features_", None)
        if self.add_indicator:
            self.indicator_features_ = np.flatnonzero(_find_missing(X).sum(axis=0))
        self.estimator_ = model
        stages.end()
        return self

    def transform(self, X: Any) -> Any:
        """Return X with each missing value replaced by its expectation given the row.

        Parameters
        ----------
        X : {array-like, data frame, sparse matrix} of shape (n_samples, n_features)
            Data with missing values.

        Returns
        -------
        X_new : {ndarray, data frame} of shape (n_samples, n_features_out)
            What the RBM's ``impute`` returns, followed by any indicators.
        """
        check_is_fitted(self)
        X = _replace_marker(X, self.missing_values)
        imputed = self.estimator_.impute(X)
        if not len(features := getattr(self, "indicator_features_", ())):
            return imputed
        indicators = to_dense(_find_missing(X)[:, features])
        if not is_into_dataframe(imputed):
            array = to_backend(imputed)
            joined = namespace(array).concat(
                [array, asarray_like(indicators, array)], axis=1
            )
            return from_backend(joined, imputed)
        frame = nw.from_native(imputed)
        names = self.get_feature_names_out()[-len(features) :]
        return frame.with_columns(
            nw.new_series(name, values, backend=frame.implementation)
            for name, values in zip(names, indicators.T, strict=True)
        ).to_native()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the features. None takes those from `fit`, or "x0", "x1" and so on.

        Returns
        -------
        names : ndarray of str
            Those names, then one such as ``"missingindicator_age"`` for each indicator.
        """
        names = super().get_feature_names_out(input_features)
        features = getattr(self, "indicator_features_", ())
        return np.array(
            [*names, *(f"missingindicator_{names[j]}" for j in features)], object
        )
