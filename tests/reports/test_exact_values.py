"""The caller's values, dtypes and column names are preserved exactly."""

import datetime as dt
import pickle
from decimal import Decimal
from zoneinfo import ZoneInfo

import dask.dataframe
import dateutil.tz
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from sklearn_caprbm import DeepBeliefNetwork, RBMClassifier, RBMImputer

N_ROWS = 60
CODES = np.arange(N_ROWS) % 3
LABELS = np.array(["x", "y", "z"])[CODES].tolist()
DAYS = pd.date_range("2024-01-01", periods=N_ROWS)
NANOSECONDS = 1_700_000_000_123_456_789 + 10**12 * np.arange(N_ROWS)
TOKYO = ZoneInfo("Asia/Tokyo")


def make_frame(values):
    return pd.DataFrame({"a": values, "b": np.arange(N_ROWS)})


def mask_second_row(frame):
    return frame.assign(a=frame["a"].mask(frame.index == 1))


def round_trip_with_skops(model):
    return skops.io.loads(skops.io.dumps(model), trusted=[type(model)])


def make_arrow_column(values, arrow_type):
    return pd.arrays.ArrowExtensionArray(pa.array(values).cast(arrow_type))


DECIMALS = [Decimal("123456789.123456789") + i for i in range(N_ROWS)]
PANDAS_COLUMNS = {
    "nanosecond times": pd.to_datetime(NANOSECONDS),
    "nanosecond durations": pd.to_timedelta(NANOSECONDS),
    "large Int64": pd.array(2**60 + np.arange(N_ROWS), "Int64"),
    "aware objects": pd.Series(DAYS.tz_localize(TOKYO).to_pydatetime(), dtype=object),
    "decimal objects": DECIMALS,
    "dateutil zone": DAYS.tz_localize("dateutil/Europe/Paris"),
    "dateutil offset": DAYS.tz_localize(dateutil.tz.tzoffset(None, 7200)),
    "dateutil UTC": DAYS.tz_localize(dateutil.tz.UTC),
    "named offset": DAYS.tz_localize(dt.timezone(dt.timedelta(hours=5.5), "IST")),
    "unnamed offset": DAYS.tz_localize("-03:00"),
    "Arrow dictionary": make_arrow_column(LABELS, pa.dictionary(pa.int8(), pa.string())),
    "Arrow integer dictionary": pd.arrays.ArrowExtensionArray(
        pa.array(CODES).dictionary_encode()
    ),
    "Arrow decimal": make_arrow_column(DECIMALS, pa.decimal128(18, 9)),
    "Arrow string": make_arrow_column(LABELS, pa.string()),
    "Arrow timestamp": make_arrow_column(NANOSECONDS, pa.timestamp("ns", "+02:00")),
    "Arrow seconds": make_arrow_column(DAYS, pa.timestamp("s")),
    "Arrow date": make_arrow_column(DAYS.date, pa.date32()),
    "Arrow float": make_arrow_column(CODES / 4, pa.float32()),
    "Python string": pd.array(LABELS, "string[python]"),
    "sparse": pd.arrays.SparseArray(CODES / 2, fill_value=0.0),
    "categorical of dates": pd.Categorical(DAYS.date[CODES]),
    "categorical of times": pd.Categorical(DAYS.tz_localize(TOKYO)[CODES]),
    "categorical of durations": pd.Categorical(pd.to_timedelta(CODES, "h")),
    "categorical of intervals": pd.cut(CODES, 3),
    "periods": DAYS.to_period("M"),
}


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_pandas_values_and_dtypes_are_preserved(make_rbm, name):
    frame = make_frame(PANDAS_COLUMNS[name])
    rbm = round_trip_with_skops(make_rbm().fit(frame))
    imputed = rbm.impute(mask_second_row(frame))
    assert_frame_equal(imputed.drop(1), frame.drop(1), check_exact=True)
    assert type(imputed["a"][1]) is type(frame["a"][1])
    for result in rbm.sample(5), rbm.reconstruct(frame):
        assert result.dtypes.equals(frame.dtypes)
        assert np.isfinite(rbm.free_energy(result)).all()


@pytest.mark.parametrize(
    "series",
    [
        pl.Series(DECIMALS, dtype=pl.Decimal(18, 9)),
        pl.Series(NANOSECONDS).cast(pl.Datetime("ns", "Asia/Tokyo")),
        pl.Series(NANOSECONDS).cast(pl.Duration("ns")),
        pl.Series([2**100 + i * 2**60 + 1 for i in range(N_ROWS)], dtype=pl.Int128),
        pl.Series(CODES, dtype=pl.Int128),
        pl.Series([2**63 + i * 2**40 + 1 for i in range(N_ROWS)], dtype=pl.UInt64),
    ],
    ids=lambda series: str(series.dtype),
)
def test_polars_values_and_dtypes_are_preserved(make_rbm, series):
    frame = pl.DataFrame({"a": series.clone().scatter(0, None), "b": range(N_ROWS)})
    rbm = make_rbm().fit(frame)
    imputed = rbm.impute(frame)
    assert imputed[1:].equals(frame[1:])
    assert imputed["a"].null_count() == 0
    assert imputed.schema == rbm.sample(5).schema == frame.schema


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.filterwarnings("ignore::sklearn_caprbm.exceptions.OutOfRangeWarning")
def test_float64_is_preserved_after_a_fit_in_lower_precision(make_rbm, rng, dtype):
    frame = make_frame(rng.normal(size=N_ROWS))
    rbm = make_rbm().fit(frame.astype(dtype))
    frame.loc[0, "a"] = 1e40 if dtype == "float32" else 1e6
    imputed = rbm.impute(mask_second_row(frame))
    assert_array_equal(imputed.drop(1), frame.drop(1))
    assert np.isfinite(imputed["a"][1])


@pytest.mark.parametrize("library", [pd, pl])
def test_times_of_day_are_preserved_after_a_fit_on_dates(make_rbm, library):
    rbm = make_rbm().fit(library.DataFrame({"a": DAYS.date.tolist(), "b": range(N_ROWS)}))
    evening = dt.datetime(2024, 1, 2, 18)
    imputed = rbm.impute(library.DataFrame({"a": [evening, None], "b": [1, 2]}))
    assert imputed["a"][0] == evening
    assert DAYS[0] <= imputed["a"][1] <= DAYS[-1]


@pytest.mark.parametrize("fitted_zone, zone", [(TOKYO, None), (None, TOKYO)])
@pytest.mark.parametrize("dtype", [None, object])
def test_naive_and_aware_times_do_not_mix(make_rbm, fitted_zone, zone, dtype):
    rbm = make_rbm().fit(make_frame(pd.Series(DAYS.tz_localize(fitted_zone), dtype=dtype)))
    other = make_frame(DAYS.tz_localize(zone))
    for call in (
        lambda: rbm.transform(other),
        lambda: rbm.transform(other.astype({"a": str})),
        lambda: rbm.partial_fit(other),
        lambda: rbm.sample(given={"a": other["a"][0]}),
    ):
        with pytest.raises(ValueError, match=r"Column 'a' held .* time zone"):
            call()


def test_column_of_naive_and_aware_times_raises(make_rbm):
    times = [*DAYS[1:], DAYS[0].tz_localize(TOKYO)]
    with pytest.raises(ValueError, match="Column 'a' mixes naive"):
        make_rbm().fit(make_frame(times))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_text_in_given_is_in_the_zone_of_the_column(make_rbm, convert):
    rbm = make_rbm().fit(convert(make_frame(DAYS.tz_localize("Europe/Paris"))))
    samples = nw.from_native(rbm.sample(2, given={"a": "2024-01-09 18:00"}))
    assert samples["a"].to_list() == [dt.datetime(2024, 1, 9, 17, tzinfo=dt.UTC)] * 2
    with pytest.raises(ValueError, match="clock change"):
        rbm.sample(given={"a": "2024-10-27 02:30"})


def test_numpy_times_in_given(make_rbm):
    rbm = make_rbm().fit(pd.DataFrame({"a": DAYS, "b": DAYS - DAYS[0]}))
    given = {"a": np.datetime64("2024-01-09"), "b": np.timedelta64(3, "D")}
    assert (rbm.sample(2, given=given) == pd.Series(given)).all(axis=None)


@pytest.mark.parametrize(
    "columns", [[2020, 2021], [1, 0], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])]
)
def test_reordered_columns_raise_for_names_of_any_type(make_rbm, rng, columns):
    frame = pd.DataFrame(rng.normal(size=(N_ROWS, 2)), columns=columns)
    rbm = pickle.loads(pickle.dumps(make_rbm().fit(frame)))
    assert_frame_equal(rbm.impute(frame), frame)
    for method in (
        rbm.impute,
        rbm.partial_fit,
        RBMImputer(make_rbm()).fit(frame).transform,
        DeepBeliefNetwork([make_rbm()]).fit(frame).transform,
        RBMClassifier(make_rbm(), max_updates=5).fit(frame, CODES).predict,
    ):
        with pytest.raises(ValueError, match="must be in the same order"):
            method(frame.iloc[:, ::-1])


def test_dask_frame_raises(make_rbm):
    frame = make_frame(CODES)
    for method in make_rbm().fit, make_rbm().fit(frame).transform:
        with pytest.raises(TypeError, match=r"lazy frame.*compute"):
            method(dask.dataframe.from_pandas(frame[["b", "a"]]))


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, np.asarray])
def test_large_integer_categories_are_exact(make_rbm, convert):
    codes = 1_234_567_890_123_456_789 + CODES[:, None]
    rbm = make_rbm(visible="categorical").fit(convert(codes))
    expected = set(codes.ravel().tolist())
    assert set(np.asarray(rbm.sample(200)).ravel().tolist()) == expected
    assert set(rbm.conditional_proba(convert(codes), 0)[0].tolist()) == expected


def test_arrow_tables_and_narwhals_frames(make_rbm):
    columns = {"word": LABELS, "day": DAYS, "size": CODES / 2, "flag": CODES == 1}
    columns |= {"code": pd.Categorical(CODES), "aware_time": DAYS.tz_localize(TOKYO)}
    columns |= {
        "hash": pd.array([2**63 + 10**9 * int(code) + 1 for code in CODES], "UInt64")
    }
    frame = pd.DataFrame(columns | {"count": pd.array(CODES, "Int64")})
    frame.loc[1, frame.columns.drop("flag")] = None
    table, expected = pa.table(frame), make_rbm().fit_transform(frame)
    for X in table, nw.from_native(table), nw.from_native(frame):
        assert_array_equal(make_rbm().fit_transform(X), expected)
    rbm = make_rbm().fit(nw.from_native(table))
    imputed = rbm.impute(nw.from_native(table))
    assert imputed.schema == rbm.sample(3).schema == table.schema
    assert imputed[2:].to_pylist() == table[2:].to_pylist()
    assert imputed.drop_null().num_rows == N_ROWS


@pytest.mark.parametrize(
    ("convert", "y"),
    [(pa.array, LABELS), (lambda y: pa.chunked_array([y]), CODES.tolist())],
    ids=["text array", "chunked integers"],
)
def test_arrow_targets_and_weights(make_rbm, convert, y):
    model, X, weights = (
        RBMClassifier(make_rbm(), max_updates=5, random_state=0),
        make_frame(y),
        CODES + 1,
    )
    expected = model.fit(X, y, weights).predict_proba(X)
    assert_array_equal(
        model.fit(X, convert(y), convert(weights)).predict_proba(X), expected
    )


def test_numpy_variable_width_strings(make_rbm):
    X = np.array([LABELS, LABELS[::-1]]).T
    strings = X.astype(np.dtypes.StringDType())
    assert_array_equal(make_rbm().fit_transform(strings), make_rbm().fit_transform(X))
    assert_array_equal(make_rbm().fit(strings).impute(strings), X)


def test_visible_as_a_frozendict(make_rbm):
    rbm = make_rbm(visible=frozendict(a="categorical"))
    rbm = round_trip_with_skops(rbm.fit(make_frame(CODES)))
    assert rbm.families_.tolist() == ["categorical", "ordinal"]
    assert rbm.visible == {"a": "categorical"}
