"""`fit_encoder`: from a dataset to the families, outlier bounds and maps of its columns."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import fdtri

from .._backend.arrays import asarray_like, get_float_dtype, to_dense, to_host
from ..exceptions import EmptyColumnWarning, OutlierWarning, _warn
from ..families import Bernoulli, Categorical, Family, Gaussian, Ordinal, Summary
from ..families._registry import as_family
from .asinh import select_asinh_scale
from .binning import (
    MAX_BINS,
    find_resolution,
    fit_categorical_histogram,
    fit_numeric_histogram,
)
from .column_view import ColumnView, pool_summary
from .dataset import MAX_TABLE_COLUMNS, Dataset
from .encoders import (
    AffineEncoder,
    CategoricalEncoder,
    ColumnEncoder,
    ContinuousEncoder,
    OrdinalEncoder,
    TableEncoder,
)
from .factor_whitening import fit_factor_whitening
from .family_selection import (
    MAX_RATINGS_DENSITY,
    MIN_MATRIX_COLUMNS,
    select_convolutional_family,
    select_families,
)
from .linear_map import LinearMap
from .outliers import OutlierReport, compute_outlier_bounds, get_outlier_margins
from .schema import Schema
from .spectral_whitening import fit_spectral_whitening

_SMALL_SAMPLE_VALUES = 2**17
_LARGE_SAMPLE_VALUES = 2**21
_MAX_ORDINAL_INPUTS = 2048


@dataclass(frozen=True)
class EncoderSpec:
    """What an estimator asks of its encoder.

    Attributes
    ----------
    families : list
        A family, its name or "auto", for each column or once for all.
    schema : Schema or None
        That of a data frame, by which warnings name columns and values.
    input_shape : tuple or None
        (height, width, channels) for a convolutional model, whose positions share one map.
    patch_size, noise : int or None, float
        As in `fit_spectral_whitening`.
    """

    families: list[str | Family]
    schema: Schema | None
    input_shape: tuple[int, int, int] | None = None
    patch_size: int | None = None
    noise: float = 1.0


@dataclass(frozen=True)
class _BlockRequest:
    """Columns that share a family. `is_automatic` if `visible="auto"` selected it."""

    requested_family: str | Family
    columns: np.ndarray
    is_automatic: bool = False


def _group_columns(
    view: ColumnView, summary: Summary, spec: EncoderSpec
) -> list[_BlockRequest]:
    if spec.input_shape is not None:
        request = next((family for family in spec.families if family != "auto"), "auto")
        if request == "auto":
            sample = view.subsample(_SMALL_SAMPLE_VALUES, min_rows=8)
            request = select_convolutional_family(sample, spec.input_shape)
        return [_BlockRequest(request, view.columns)]
    groups, keys = [], np.array([*map(repr, spec.families)])
    for key, request in dict(zip(keys, spec.families, strict=True)).items():
        columns = np.flatnonzero(keys == key) if len(keys) > 1 else view.columns
        if request != "auto":
            groups.append(_BlockRequest(request, columns))
            continue
        sample = replace(view, columns=columns).subsample(_SMALL_SAMPLE_VALUES, min_rows=16)
        names = select_families(sample, summary.select(columns))
        groups += [
            _BlockRequest(str(n), columns[names == n], True) for n in np.unique(names)
        ]
    return groups


def _are_ratings(groups: list[_BlockRequest], summary: Summary, n_rows: int) -> bool:
    first, *others = groups
    family = as_family(first.requested_family)
    is_matrix = len(first.columns) > MAX_TABLE_COLUMNS or (
        first.is_automatic and family.continuous
    )
    is_mostly_missing = summary.count.mean() <= MAX_RATINGS_DENSITY * n_rows
    return (
        is_matrix and is_mostly_missing and not (others or isinstance(family, Categorical))
    )


def _pool_ratings(summary: Summary) -> Summary:
    """Shrink each column's statistics toward those of all, if they share their units."""
    pooled = pool_summary(summary, 1)
    if pooled.variance[0] > 3 * np.average(summary.variance, weights=summary.count):
        return summary
    n_prior_rows = 10
    weights = summary.count / (summary.count + n_prior_rows)
    return replace(pooled, mean=weights * summary.mean + (1 - weights) * pooled.mean)


def _varies_by_position(summary: Summary) -> bool:
    """Return whether a channel's mean row varies more than its rows vary about it.

    The mean of a few rows varies by chance, so it must also pass an F test at 1%.
    """
    summary = summary.select(summary.count >= 2)
    if not len(count := summary.count) or not np.ptp(summary.mean):
        return False
    n_rows = 1 / np.average(1 / count, weights=count - 1)
    between = np.cov(summary.mean, aweights=count - 1, ddof=0)
    within = np.average(summary.variance * count / (count - 1), weights=count - 1)
    return bool(between > max(fdtri(1, n_rows - 1, 0.99) / n_rows, 1) * within)


def _pool_channels(summary: Summary, n_channels: int) -> tuple[Summary, np.ndarray]:
    """Return the statistics that standardize real images or signals, and their scales.

    The positions of a channel share them, unless it has a fixed profile, as spectra do.
    Filters would then see little else.
    """
    pooled = pool_summary(summary, n_channels)
    scale = Gaussian().unit_map(pooled)[1]
    for channel in np.arange(len(scale)).reshape(-1, n_channels).T:
        observed = channel[summary.count[channel] > 0]
        if _varies_by_position(own := summary.select(observed)):
            for name in "mean", "variance", "minimum", "maximum":
                getattr(pooled, name)[observed] = getattr(own, name)
            if own.variance.any():
                min_variance = max(np.median(own.variance), 1e-3 * own.variance.mean())
                scale[observed] = Gaussian().unit_map(own)[1].clip(min_variance**0.5)
    return pooled, scale


class _BlockFitter:
    """Fits the encoder of one group. Its constructor masks the group's outliers."""

    def __init__(
        self,
        group: _BlockRequest,
        dataset: Dataset,
        summary: Summary,
        spec: EncoderSpec,
        are_ratings: bool,
    ) -> None:
        self.group, self.spec, self.are_ratings = group, spec, are_ratings
        self.family, n_columns = as_family(group.requested_family), len(group.columns)
        self.reference = asarray_like(
            0, to_dense(dataset.X[:1]), get_float_dtype(dataset.X)
        )
        self.view = ColumnView(dataset, group.columns)
        n_channels = n_columns if spec.input_shape is None else spec.input_shape[2]
        self.bounds = compute_outlier_bounds(
            map(to_host, self.view.iter_blocks()),
            n_columns,
            1 if are_ratings or isinstance(self.family, Bernoulli) else n_channels,
            get_outlier_margins(self.family),
        )
        lower, upper = self.bounds
        if ((summary.minimum < lower) | (summary.maximum > upper)).any():
            self.view = replace(self.view, bounds=self.bounds)
            summary = self.view.summarize()
        if not np.isfinite(summary.variance).all():
            raise ValueError("Input X has values too large to square. Rescale it.")
        self.summary = _pool_ratings(summary) if are_ratings else summary

    def fit(self) -> ColumnEncoder:
        if self.family.continuous:
            if self.spec.input_shape is not None:
                return self._fit_spectral(self.spec.input_shape)
            return self._fit_continuous()
        summary = self.summary
        if self.spec.input_shape is not None:
            summary = pool_summary(summary, self.spec.input_shape[2])
        if isinstance(self.family, Categorical):
            return self._fit_discrete(summary)
        family = self.family.for_data(summary, self.reference)
        encoder = self._build(AffineEncoder, family, summary, *family.unit_map(summary))
        family.admit(encoder.standardized_range)  # rejects data outside the support
        return encoder

    def _build(
        self,
        encoder_class: type[ColumnEncoder],
        family: Family,
        summary: Summary,
        offset: np.ndarray,
        scale: np.ndarray,
        **fields: Any,
    ) -> ColumnEncoder:
        return encoder_class(
            family=family,
            columns=self.group.columns,
            requested_family=self.group.requested_family,
            summary=summary,
            outlier_bounds=self.bounds,
            offset=asarray_like(offset, self.reference),
            scale=asarray_like(scale, self.reference),
            **fields,
        )

    def _fit_discrete(self, summary: Summary) -> ColumnEncoder:
        view, n_columns, weights = self.view, len(summary.count), self.view.dataset.weights
        is_ordinal = isinstance(self.family, Ordinal)
        if self.spec.input_shape is not None:
            sample = view.subsample(_LARGE_SAMPLE_VALUES, min_rows=8)
            channels = sample.reshape(-1, self.spec.input_shape[2]).T
            histograms = [fit_categorical_histogram(values, None) for values in channels]
            histograms *= n_columns // len(channels)
        elif is_ordinal:
            max_bins = np.clip(_MAX_ORDINAL_INPUTS // n_columns, 4, MAX_BINS)
            n_bins = int(min(max(np.sqrt(len(view.dataset)), 16), max_bins))
            histograms = [
                fit_numeric_histogram(v, weights, n_bins) for v in view.iter_columns()
            ]
        else:
            histograms = [
                fit_categorical_histogram(v, weights) for v in view.iter_columns()
            ]
        encoder_class = OrdinalEncoder if is_ordinal else CategoricalEncoder
        offset, scale = np.zeros(n_columns), np.ones(n_columns)
        return self._build(
            encoder_class, self.family, summary, offset, scale, histograms=histograms
        )

    def _find_resolution(self, origins: Any) -> float:
        """Return the spacing of the values, on a grid that includes `origins`."""
        sample = self.view.subsample(_SMALL_SAMPLE_VALUES, min_rows=16)
        return find_resolution(np.unique(np.r_[sample[~np.isnan(sample)][:4096], origins]))

    def _fit_continuous(self) -> ColumnEncoder:
        view, summary, asinh_scale = self.view, self.summary, None

        def read_sample(view: ColumnView) -> np.ndarray:
            return view.subsample(_LARGE_SAMPLE_VALUES, min_rows=32, max_rows=256)

        if self.group.is_automatic and not self.are_ratings:
            asinh_scale = select_asinh_scale(read_sample(view))
        if asinh_scale is not None:
            view = replace(view, asinh_scale=asinh_scale)
            summary = view.summarize()
        family = self.family.for_data(summary, self.reference)
        (offset, scale), linear_map = family.unit_map(summary), LinearMap()
        if (
            isinstance(family, Gaussian)
            and family.adapts
            and len(scale) >= MIN_MATRIX_COLUMNS
            and not self.are_ratings
        ):
            linear_map, shift, scale = fit_factor_whitening(
                read_sample(view) - offset, scale, len(view.dataset)
            )
            summary = replace(summary, mean=(offset := offset + shift))
        resolution = None  # a family that the user names keeps its whole support
        if self.group.is_automatic:
            resolution = self._find_resolution(
                summary.minimum if asinh_scale is None else 0
            )
        fields = {"linear_map": linear_map, "asinh_scale": asinh_scale}
        return self._build(
            ContinuousEncoder,
            family,
            summary,
            offset,
            scale,
            resolution=resolution,
            **fields,
        )

    def _fit_spectral(self, input_shape: tuple[int, int, int]) -> ColumnEncoder:
        summary, scale = _pool_channels(self.summary, input_shape[2])
        x = (self.view.subsample(_LARGE_SAMPLE_VALUES, min_rows=8) - summary.mean) / scale
        return self._build(
            ContinuousEncoder,
            self.family,
            summary,
            summary.mean,
            scale,
            linear_map=fit_spectral_whitening(
                x, input_shape, self.spec.patch_size, self.spec.noise
            ),
            resolution=self._find_resolution(summary.minimum),
        )


def fit_encoder(dataset: Dataset, spec: EncoderSpec, *, warn: bool = True) -> TableEncoder:
    """Select the families of the columns of `dataset`, and fit their encoders.

    With `warn`, outliers and empty columns are reported.
    """
    view = ColumnView(dataset, np.arange(dataset.n_columns))
    summary = view.summarize()
    groups = _group_columns(view, summary, spec)
    are_ratings = spec.input_shape is None and _are_ratings(groups, summary, len(dataset))
    encoders = [
        _BlockFitter(group, dataset, summary.select(group.columns), spec, are_ratings).fit()
        for group in groups
    ]
    encoder = TableEncoder(encoders, ignores_missing=bool(are_ratings))
    lower, upper = encoder.outlier_bounds
    if warn and ((summary.minimum < lower) | (summary.maximum > upper)).any():
        warn_of_outliers(dataset, encoder, spec)
    if warn and not (summary.count.all() or are_ratings or spec.input_shape):
        indices = np.flatnonzero(summary.count == 0).tolist()
        names = [spec.schema.columns[j].name if spec.schema else j for j in indices]
        _warn(
            f"{len(names)} columns hold no value, such as {names[:5]}. Nothing can be "
            "learned about them, so their imputed values mean nothing.",
            EmptyColumnWarning,
        )
    return encoder


def warn_of_outliers(dataset: Dataset, encoder: TableEncoder, spec: EncoderSpec) -> None:
    """Warn if training on `dataset` will read any of its values as missing."""
    report = OutlierReport(encoder.outlier_bounds)
    for block in dataset.iter_blocks(dataset.n_columns):
        report.add(block.read())
    report.warn(spec.schema, "Training treats them as missing.", OutlierWarning)


def _extend_categorical_blocks(
    encoder: TableEncoder,
    get_values: Callable[[int, CategoricalEncoder], Iterable[np.ndarray]],
    row_fraction: float,
) -> TableEncoder:
    blocks = [
        block.add_categories(get_values(index, block), row_fraction)
        if isinstance(block, CategoricalEncoder)
        else block
        for index, block in enumerate(encoder.blocks)
    ]
    return encoder if blocks == list(encoder.blocks) else replace(encoder, blocks=blocks)


def add_categories(
    encoder: TableEncoder, dataset: Dataset, spec: EncoderSpec, row_fraction: float
) -> TableEncoder:
    """Return `encoder` with the new categories in `dataset`, or itself if there are none.

    Each row counts as `row_fraction` of all rows so far.
    """

    def read_columns(_: int, block: CategoricalEncoder) -> Iterable[np.ndarray]:
        view = ColumnView(dataset, block.columns)
        if spec.input_shape is None:
            return view.iter_columns()
        sample = view.subsample(_LARGE_SAMPLE_VALUES, min_rows=8)
        return sample.reshape(-1, spec.input_shape[2]).T

    n_positions = math.prod(spec.input_shape[:2]) if spec.input_shape else 1
    return _extend_categorical_blocks(encoder, read_columns, row_fraction / n_positions)


def restore_categories(
    encoder: TableEncoder, previous: TableEncoder, spec: EncoderSpec, row_fraction: float
) -> TableEncoder:
    """Return a refitted `encoder` with any categories of `previous` that it lacks."""

    def list_categories(index: int, _: CategoricalEncoder) -> Iterable[np.ndarray]:
        block: Any = previous.blocks[index]
        n_channels = spec.input_shape[2] if spec.input_shape else len(block.columns)
        pairs = zip(block.histograms[:n_channels], block.summary.count, strict=False)
        return [histogram.low[: None if count else 0] for histogram, count in pairs]

    return _extend_categorical_blocks(encoder, list_categories, row_fraction)
