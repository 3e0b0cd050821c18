"""Methods that return rows preserve the columns and dtypes of a data frame."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_caprbm.exceptions import EmptyColumnWarning

N_ROWS = 60
CODES = np.arange(N_ROWS) % 3
LABELS = np.array(["x", "y", "z"])[CODES]
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(10 * CODES, "D")


def set_missing_value(series, marker=None):
    series = series.copy()
    series.iloc[1] = marker
    return series


PANDAS_COLUMNS = {
    "str": set_missing_value(pd.Series(LABELS)),
    "string": set_missing_value(pd.Series(LABELS, dtype="string"), pd.NA),
    "object strings": set_missing_value(pd.Series(LABELS, dtype=object), np.nan),
    "mixed objects": set_missing_value(pd.Series(["a", 2, 3.5] * 20), pd.NaT),
    "category": set_missing_value(pd.Series(pd.Categorical(LABELS, ["z", "y", "x"], True))),
    "intervals": set_missing_value(pd.Series(pd.cut(CODES, 3)), np.nan),
    "bool": pd.Series(CODES == 1),
    "boolean": set_missing_value(pd.Series(CODES == 1, dtype="boolean")),
    "object flags": set_missing_value(pd.Series(CODES == 1, dtype=object)),
    "uint8": pd.Series(CODES * 127, dtype="uint8"),
    "Int32": set_missing_value(pd.Series(CODES - 1, dtype="Int32")),
    "float32": set_missing_value(pd.Series(CODES / 10, dtype="float32"), np.nan),
    "Float64": set_missing_value(pd.Series(CODES / 10, dtype="Float64")),
    "datetime": set_missing_value(pd.Series(DAYS), pd.NaT),
    "time zone": set_missing_value(pd.Series(DAYS.tz_localize("Asia/Tokyo")), pd.NaT),
    "dates": set_missing_value(pd.Series(DAYS.date)),
    "timedelta": set_missing_value(pd.Series(DAYS - DAYS[0]), pd.NaT),
}
POLARS_COLUMNS = {
    "String": (LABELS.tolist(), pl.String),
    "Categorical": (LABELS.tolist(), pl.Categorical),
    "Enum": (LABELS.tolist(), pl.Enum(["z", "y", "x"])),
    "Boolean": ((CODES == 1).tolist(), pl.Boolean),
    "Int16": (CODES.tolist(), pl.Int16),
    "Float32": ((CODES / 4).tolist(), pl.Float32),
    "Decimal": ([Decimal(int(code)) / 4 for code in CODES], pl.Decimal(9, 2)),
    "Date": (DAYS.date.tolist(), pl.Date),
    "Datetime": (DAYS.to_pydatetime().tolist(), pl.Datetime("ms", "Asia/Tokyo")),
    "Duration": ([dt.timedelta(hours=int(code)) for code in CODES], pl.Duration("us")),
}


def call_row_methods(rbm, table):
    imputed = rbm.impute(table)
    reconstructions = rbm.reconstruct(table), rbm.inverse_transform(rbm.transform(table))
    return imputed, rbm.sample(N_ROWS, n_steps=1), rbm.gibbs(imputed), *reconstructions


@pytest.mark.parametrize("name", PANDAS_COLUMNS)
def test_pandas_dtypes(make_rbm, name):
    table = pd.DataFrame({"a": PANDAS_COLUMNS[name], "b": CODES}).set_axis(
        range(N_ROWS, 0, -1)
    )
    imputed, samples, gibbs_samples, *_ = outputs = call_row_methods(
        make_rbm().fit(table), table
    )
    for output in outputs:
        assert output.dtypes.equals(table.dtypes)
        assert output.notna().all().all()
    is_observed = table["a"].notna()
    pd.testing.assert_frame_equal(imputed[is_observed], table[is_observed])
    assert set(samples["a"]) | set(gibbs_samples["a"]) == set(table["a"][is_observed])


@pytest.mark.parametrize("name", POLARS_COLUMNS)
def test_polars_dtypes(make_rbm, name):
    values, dtype = POLARS_COLUMNS[name]
    table = pl.DataFrame({"a": pl.Series([None, *values[1:]], dtype=dtype), "b": CODES})
    imputed, samples, *_ = outputs = call_row_methods(make_rbm().fit(table), table)
    for output in outputs:
        assert output.schema == table.schema
        assert output["a"].null_count() == 0
    assert imputed[1:].equals(table[1:])
    assert set(samples["a"]) == set(table["a"][1:])


@pytest.fixture
def table(rng):
    size = (10 * CODES + rng.normal(size=N_ROWS)).round(1)
    frame = pd.DataFrame({"kind": LABELS, "size": size, "count": rng.poisson(3, N_ROWS)})
    return frame.mask(rng.random(frame.shape) < [0.1, 0.1, 0])


def test_every_container_gives_the_same_model(make_rbm, table):
    expected, text = make_rbm().fit_transform(table), table.to_csv(index=False)
    for other in (
        pl.read_csv(io.StringIO(text)),
        table.convert_dtypes(),
        table.astype({"kind": "category"}),
        table.to_numpy(),
        table.to_numpy().tolist(),
    ):
        assert_allclose(make_rbm().fit_transform(other), expected)


def test_categories_are_matched_by_label_not_by_code(make_rbm, table):
    rbm = make_rbm().fit(table.astype({"kind": "category"}))
    other = table.astype({"kind": pd.CategoricalDtype(["z", "new", "x", "y"])})
    assert_array_equal(rbm.transform(other), rbm.transform(table))


def test_impute_keeps_values_outside_the_training_dtype(make_rbm, table):
    rbm = make_rbm().fit(table.astype({"kind": "category"}))
    X = pd.DataFrame({"kind": ["new", "x"], "size": [25.0, 1], "count": [2.5, np.nan]})
    assert rbm.impute(X).iloc[0].tolist() == ["new", 25, 2.5]


def test_large_integers_are_kept(make_rbm, table):
    table["id"] = 2**60 + np.arange(N_ROWS)
    assert_array_equal(make_rbm().fit(table).impute(table)["id"], table["id"])


def test_empty_columns(make_rbm, table):
    table = table.assign(
        empty=np.nan, empty_time=pd.NaT, empty_label=pd.Categorical([None] * N_ROWS, ["u"])
    )
    with pytest.warns(EmptyColumnWarning):
        rbm = make_rbm().fit(table)
    assert np.isfinite(rbm.score_samples(table)).all()
    for rows in rbm.impute(table), rbm.sample(20):
        assert rows.pop("empty_time").isna().all() and rows.pop("empty_label").isna().all()
        assert (rows["empty"] == 0).all()
        assert rows.notna().all().all()


def test_text_in_a_numeric_column_raises(make_rbm, table):
    rbm = make_rbm().fit(table)
    with pytest.raises(ValueError, match="'size' held numbers"):
        rbm.transform(table.assign(size="?"))


def test_reordered_columns_raise(make_rbm, table):
    with pytest.raises(ValueError, match="feature names"):
        make_rbm().fit(table).transform(table[["size", "kind", "count"]])


@pytest.mark.parametrize("library", [pd, pl])
def test_labels_match_whether_they_were_read_as_text_or_numbers(make_rbm, library):
    rbm = make_rbm().fit(
        library.DataFrame({"room": ["1", "2", "10A"] * 10, "a": range(30)})
    )
    text, numbers = (
        library.DataFrame({"room": v, "a": [3, 4]}) for v in (["1", "2"], [1, 2])
    )
    assert (rbm.score_samples(numbers) == rbm.score_samples(text)).all()


@pytest.mark.parametrize("library", [pd, pl])
def test_text_in_a_column_that_was_empty_in_training(make_rbm, library):
    empty = library.DataFrame({"a": np.arange(30.0), "note": np.full(30, np.nan)})
    X_new = library.DataFrame({"a": [1.0, 2.0], "note": ["late", None]})
    with pytest.warns(EmptyColumnWarning):
        rbm = make_rbm().fit(empty)
    assert rbm.impute(X_new)["note"][0] == "late"
    with pytest.raises(ValueError, match="'note' was empty at first"):
        rbm.partial_fit(X_new)


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_may_omit_the_target_columns(make_rbm, library):
    X = library.DataFrame({"kind": ["x", "y"] * 15, "a": range(30)})
    rbm = make_rbm().fit(X)
    assert list(rbm.sample(30, given=X[["kind"]])["kind"]) == list(X["kind"])
    _, probabilities = rbm.conditional_proba(X[["a"]], "kind")
    assert (probabilities == rbm.conditional_proba(X, "kind")[1]).all()


def test_date_string_in_given(make_rbm):
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=30), "a": range(30)})
    samples = make_rbm().fit(X).sample(3, given={"day": "2024-01-09"})
    assert (samples["day"] == pd.Timestamp("2024-01-09")).all()


def test_lazy_frame_raises(make_rbm):
    with pytest.raises(TypeError, match="collect"):
        make_rbm().fit(pl.LazyFrame({"a": [1, 2]}))


def test_sampled_integers_do_not_overflow(make_rbm, rng):
    frame = pd.DataFrame(rng.integers(100, 128, (50, 2), np.int8), columns=["a", "b"])
    samples = make_rbm(visible="gaussian").fit(frame).sample(300).to_numpy()
    assert samples.max() > 127
    assert samples.min() > 0
