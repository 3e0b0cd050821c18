"""The outlier rule, and the warnings about outliers and empty columns."""

import numpy as np
import pandas as pd
import pytest
from data_helpers import fit_in_chunks, mask_at_random
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_caprbm._preprocessing.outliers import compute_outlier_bounds, mask_outliers
from sklearn_caprbm.exceptions import EmptyColumnWarning, OutlierWarning, OutOfRangeWarning

pytestmark = pytest.mark.filterwarnings("error")


def compute_reference_bounds(column, margins):
    """Return the bounds of one column, by growing its set of inliers until it is stable."""
    values = np.sort(column[~np.isnan(column)])
    inliers = values[4:-4]
    # The trimmed range counts only if 10 values lie below its top, and 10 above its bottom.
    if not len(inliers) or min(sum(values < inliers[-1]), sum(values > inliers[0])) < 10:
        inliers = values
    if len(set(inliers)) < 2:
        return -np.inf, np.inf
    while True:
        below, above = np.multiply(margins, inliers[-1] - inliers[0])
        lower, upper = inliers[0] - below, inliers[-1] + above
        within_bounds = values[(lower <= values) & (values <= upper)]
        if len(within_bounds) == len(inliers):
            return lower, upper
        inliers = within_bounds


@pytest.mark.parametrize("margins", [(0.5, 2), (10, 10)])
@pytest.mark.parametrize("n_rows", [3, 14, 15, 60])
def test_bounds_match_the_reference(rng, n_rows, margins):
    n_columns = 300
    X = rng.standard_cauchy((n_rows, n_columns)) ** 3
    X[:, ::2] = X[:, ::2].round()  # ties
    X *= rng.random(X.shape) < rng.choice([0.1, 1, 1], n_columns)
    X = mask_at_random(X, rng.choice([0, 0, 0.5, 1], n_columns), rng)
    bounds = compute_outlier_bounds(np.array_split(X, 3), n_columns, n_columns, margins)
    assert_allclose(bounds.T, [compute_reference_bounds(column, margins) for column in X.T])
    assert ((bounds[0] > X) | (bounds[1] < X)).any() == (n_rows >= 15)


@pytest.mark.parametrize(
    ("extreme_values", "n_outliers"),
    [
        pytest.param([11], 0, id="at the bound"),
        pytest.param([11.1], 1, id="beyond the bound"),
        pytest.param([1e6] * 4, 4, id="4 rows"),
        pytest.param([1e6] * 5, 0, id="5 rows"),
        pytest.param([1e6] * 4 + [-1e6] * 4, 8, id="4 rows at each end"),
        pytest.param([10, 100, 1000], 0, id="heavy tail"),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_outlier_count(extreme_values, n_outliers, sign):
    X = sign * np.r_[np.linspace(0, 1, 50), extreme_values][:, None]
    masked = mask_outliers(
        X, compute_outlier_bounds([X], 1, n_channels=1, margins=(10, 10))
    )
    assert np.isnan(masked).sum() == n_outliers
    assert_array_equal(masked[:50], X[:50])


def test_few_nonzero_values_are_inliers():
    X = np.r_[np.zeros(100), 1, 2, 3, 4, 5, 1e6][:, None]
    assert_array_equal(
        mask_outliers(X, compute_outlier_bounds([X], 1, 1, margins=(10, 10))), X
    )


def test_columns_of_a_group_share_bounds_and_count_each_row_once():
    X = np.linspace(0, 1, 50)[:, None] * np.tile([1, 100], 6)
    X[20] = 1e6
    bounds = compute_outlier_bounds([X], 12, n_channels=2, margins=(10, 10))
    assert_allclose(bounds, np.tile([[-10, -1000], [11, 1100]], 6))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_mask_outliers_converts_integers_and_copies(convert):
    X = convert(np.array([[0, 9], [9, 0]]))
    masked = mask_outliers(X, np.array([[-1, -1], [5, 50]]))
    assert_array_equal(masked, [[0, 9], [np.nan, 0]])
    assert X.sum() == 18


@pytest.fixture
def table(rng):
    return pd.DataFrame(rng.uniform(1, 2, (100, 3)), columns=["age", "income", "rent"])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_outlier_warning_names_the_column(make_rbm, table, method):
    table.loc[[3, 8], "income"], table.loc[5, "rent"] = 9999, -9999
    message = r"Column 'income' has 2 values .* 9999\. So do 1 more .* as missing"
    with pytest.warns(OutlierWarning, match=message) as record:
        rbm = getattr(make_rbm(), method)(table)
    assert [warning.filename for warning in record] == [__file__]
    assert rbm.sample(500).stack().between(1, 2).all()


@pytest.mark.parametrize("visible", ["ordinal", "gaussian", "bernoulli"])
def test_training_reads_outliers_as_missing(make_rbm, table, visible):
    X = table.to_numpy(copy=True)
    X[7, 1] = np.nan
    expected = make_rbm(visible=visible, shuffle=False).fit(X).components_
    X[7, 1] = 1e12
    with pytest.warns(OutlierWarning, match="Column 1 has a value"):
        rbm = make_rbm(visible=visible, shuffle=False).fit(X)
    assert_allclose(rbm.components_, expected, atol=1e-6)


def test_outliers_stay_masked_when_they_are_replayed(make_rbm, rng):
    X = rng.normal(size=(300, 4)) + np.arange(300)[:, None] / 30
    X[::100] = 1e6
    with pytest.warns(OutlierWarning, match="has a value") as record:
        samples = fit_in_chunks(make_rbm(), X, 100).sample(1000)
    assert len(record) == 3
    assert samples.max() < 20
    assert_allclose(np.quantile(samples, [0.1, 0.5, 0.9]), [1, 5, 9], atol=0.6)


def test_five_distant_rows_are_sampled(make_rbm, table):
    table.loc[:4, "income"] = 9999
    samples = make_rbm().fit(table).sample(4000)
    assert (samples["income"] == 9999).mean() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize(
    "method", ["transform", "score_samples", "reconstruct", "impute", "gibbs", "sample"]
)
def test_out_of_range_warning_names_the_column(make_rbm, table, method):
    rbm = make_rbm().fit(table)

    def call_method(X):
        return rbm.sample(2, given=X) if method == "sample" else getattr(rbm, method)(X)

    call_method(table[:2].assign(rent=10))  # outside the range, but within the bounds
    message = "Column 'rent' has 2 values .* 9999.*same units"
    with pytest.warns(OutOfRangeWarning, match=message) as record:
        call_method(table[:2].assign(rent=9999))
    assert [warning.filename for warning in record] == [__file__]


@pytest.mark.parametrize(("low", "high"), [(0, 255), (-1, 1)])
def test_binary_data_in_other_units_warns(make_rbm, binary, low, high):
    rbm = make_rbm().fit(binary)
    with pytest.warns(OutOfRangeWarning, match="far outside"):
        rbm.transform(np.where(binary, high, low))


def test_empty_column_warning_names_the_column(make_rbm, table):
    with pytest.warns(EmptyColumnWarning, match=r"\['income'\]") as record:
        make_rbm().fit(table.assign(income=np.nan))
    assert [warning.filename for warning in record] == [__file__]


def test_the_warning_shows_a_date_as_a_date(make_rbm):
    days = pd.date_range("2020-01-01", periods=50).insert(0, pd.Timestamp("1920-01-05"))
    with pytest.warns(OutlierWarning, match="'day' has a value .* 1920-01-05"):
        make_rbm().fit(pd.DataFrame({"day": days}))
