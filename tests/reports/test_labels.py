"""Text columns: infrequent labels, unparsed numbers and dates, and other spellings."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from data_helpers import fit_in_chunks
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from sklearn_caprbm import (
    ConvolutionalRBM,
    DeepBeliefNetwork,
    RBMClassifier,
    RBMImputer,
)
from sklearn_caprbm.exceptions import UnknownCategoryWarning, UnsupportedValueWarning

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn_caprbm.exceptions.UnknownCategoryWarning"),
]

N_ROWS = 200
EMAILS = [f"user{i}@example.org" for i in range(N_ROWS)]


@pytest.fixture
def customers(rng):
    """Unique e-mail addresses, and cities of which 50 have one row."""
    cities = [*["Paris", "Rome", "Oslo"] * 50, *(f"Village {i}" for i in range(50))]
    return pd.DataFrame({"email": EMAILS, "city": cities, "age": rng.integers(20, 70, 200)})


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_infrequent_labels_are_not_saved(make_rbm, customers, dtype):
    X = customers.astype({"email": dtype, "city": dtype})
    for model in (
        make_rbm().fit(X),
        make_rbm(n_iter=0).fit(X, sample_weight=np.full(N_ROWS, 300)),
        make_rbm().fit(X[["email", "city"]], sample_weight=np.arange(N_ROWS) % 9 + 1),
        fit_in_chunks(make_rbm(), X, 50),
        RBMImputer(make_rbm()).fit(X),
        DeepBeliefNetwork([make_rbm(), make_rbm()]).fit(X),
        RBMClassifier(make_rbm(), max_updates=5).fit(
            X[20:], X["age"][20:] > 40, None, X[:20]
        ),
    ):
        saved = pickle.dumps(model)
        assert b"Paris" in saved
        assert b"example.org" not in saved and b"Village" not in saved


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_infrequent_labels_are_sampled_as_missing(make_rbm, customers, convert):
    samples = make_rbm().fit(convert(customers)).sample(2000)
    samples = samples if convert is pd.DataFrame else samples.to_pandas()
    assert samples["email"].isna().all()
    assert set(samples["city"].dropna()) == {"Paris", "Rome", "Oslo"}
    assert samples["city"].isna().mean() == pytest.approx(0.25, abs=0.06)


def test_impute_keeps_infrequent_labels_and_imputes_frequent_ones(make_rbm, customers):
    X = customers[100:].copy()  # where the infrequent cities together are the most frequent
    rbm = make_rbm().fit(X)
    X.loc[100:109, "city"] = None
    imputed = rbm.impute(X)
    assert imputed[10:].equals(X[10:])
    assert imputed["city"][:10].isin(["Paris", "Rome", "Oslo"]).all()


def test_infrequent_label_has_a_fraction_of_the_pooled_probability(make_rbm, customers):
    X = customers[["city"]]
    rbm = make_rbm().fit(X)
    values, probabilities = rbm.conditional_proba(X[:1], "city")
    assert values.tolist() == [None, "Oslo", "Paris", "Rome"]
    rows = pd.DataFrame({"city": ["Village 0", "Oslo", "Paris", "Rome"]})
    # Half of one row's probability, out of 50 pooled rows.
    log_probabilities = rbm.log_likelihood(rows) + np.log([100, 1, 1, 1])
    assert_allclose(np.exp(log_probabilities), probabilities[0], rtol=1e-5)
    assert logsumexp(log_probabilities) == pytest.approx(0, abs=1e-5)
    with pytest.raises(ValueError, match=r"'Village 0'.*min_frequency"):
        rbm.sample(given={"city": "Village 0"})


@pytest.mark.parametrize(
    "n_categories, min_frequency, n_stored",
    [(32, 5, 32), (33, 5, 29), (33, 1, 33), (33, 30, 4)],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, np.asarray])
def test_min_frequency_of_declared_codes(
    make_rbm, convert, n_categories, min_frequency, n_stored
):
    counts = np.arange(1, n_categories + 1)
    X = (1000 + counts).repeat(counts)[:, None]
    rbm = make_rbm(visible={0: "categorical"}, min_frequency=min_frequency).fit(convert(X))
    stored = set(rbm.conditional_proba(convert(X[-1:]), 0)[0]) - {None}
    assert stored == set(1000 + counts[-n_stored:])
    samples = pd.DataFrame(rbm.sample(500))[0]
    assert pd.api.types.is_numeric_dtype(samples)
    assert set(samples.dropna()) <= stored


@pytest.mark.parametrize("is_stacked", [False, True])
def test_stream_counts_labels_across_chunks(make_rbm, is_stacked):
    labels = [f"shop {i}" for i in range(50)]
    X = pd.DataFrame({"shop": labels * 6, "size": np.arange(300) % 50})
    model = DeepBeliefNetwork([make_rbm()]) if is_stacked else make_rbm()
    assert fit_in_chunks(model, X[:200], 50).sample(200)["shop"].isna().all()
    samples = fit_in_chunks(model, X[200:], 50).sample(3000)["shop"]
    assert set(samples.dropna()) == set(labels)


def test_infrequent_tokens_are_counted_over_all_positions(rng):
    X = np.array([[f"token {i}" for i in range(40)]] * 10, object)
    X = rng.permuted(X, axis=1)
    X[0, 0] = "secret"
    rbm = ConvolutionalRBM(4, n_iter=1, random_state=0).fit(X)
    assert b"secret" not in pickle.dumps(rbm)
    assert len(set(rbm.input_values_) - {None}) == 40


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_unused_categories_are_not_stored(make_rbm, library, is_weighted):
    categories = [f"name {i}" for i in range(600, 0, -1)]
    names = pd.Categorical(np.repeat(categories, 10), categories, ordered=True)
    X = pd.DataFrame({"name": names, "size": np.arange(6000) % 7})
    if library == "polars":
        X = pl.from_pandas(X).cast({"name": pl.Enum(categories)})
    weights = np.arange(6000) < 100
    rbm = (
        make_rbm().fit(X, sample_weight=weights) if is_weighted else make_rbm().fit(X[:100])
    )
    assert b"name 590" not in pickle.dumps(rbm)
    assert list(rbm.sample(5)["name"].dtype.categories) == categories[:10]
    assert rbm.impute(X[:110]).equals(X[:110])


def test_stream_keeps_the_declared_order_of_categories(make_rbm):
    sizes = pd.Categorical(["small", "large", "medium"], ["small", "medium", "large"], True)
    X = pd.DataFrame({"size": sizes.repeat(100)})
    assert fit_in_chunks(make_rbm(), X, 100).sample(5)["size"].dtype == sizes.dtype


@pytest.fixture
def csv_text(rng):
    columns = {"charge": rng.uniform(0, 9000, 100).round(2), "months": np.arange(100)}
    return pd.DataFrame(columns | {"plan": ["a", "b"] * 50}).to_csv(index=False)


@pytest.mark.parametrize(
    "corrupt, message",
    [
        (lambda text: text + "?,3,a\n", r"'charge'.*\['\?'\].*na_values"),
        (lambda text: text + " ,3,a\n", r"'charge'.*\[' '\].*na_values"),
        (lambda text: "Report,2024,Q1\n" + text, r"'Report'.*\['charge'\].*skiprows"),
        (lambda text: text.replace("plan\n", "plan\nEUR,count,\n"), r"'charge'.*'EUR'"),
        (lambda text: text.replace(",", ";"), "'charge;months;plan'.*sep=';'"),
        (lambda text: text.replace(",", " "), "no usable column.*'charge months plan'"),
    ],
)
@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_misread_file_raises(make_rbm, csv_text, corrupt, message, library, method):
    options = {"infer_schema_length": None} if library is pl else {}
    X = library.read_csv(io.StringIO(corrupt(csv_text)), **options)
    with pytest.raises(ValueError, match=message):
        getattr(make_rbm(), method)(X)


@pytest.mark.parametrize(
    "pattern", [" {:.1f}", "{:,.2f}", "${:.0f}", "{:.0f}%", "{:.0f},5"]
)
def test_formatted_numbers_raise(make_rbm, rng, pattern):
    amounts = [pattern.format(value) for value in rng.uniform(0, 5000, 100)]
    X = pd.DataFrame({"amount": amounts, "b": range(100)})
    with pytest.raises(ValueError, match=r"'amount' holds mostly numbers.*'categorical'"):
        RBMClassifier(make_rbm()).fit(X, X["b"] > 50)


@pytest.mark.parametrize(
    "pattern", ["%F", "%FT%H:%M:%SZ", "%d.%m.%Y", "%m/%d/%y", "%b %d, %Y"]
)
def test_dates_as_text_raise(make_rbm, pattern):
    days = pd.date_range("2024-01-01", periods=40).strftime(pattern).repeat(6)
    with pytest.raises(ValueError, match=r"'day' holds 40 distinct dates.*parse_dates"):
        make_rbm().fit(pd.DataFrame({"day": days, "b": range(240)}))


@pytest.mark.parametrize(
    "labels",
    [
        [f"{10_000 + 7 * (i // 10)}" for i in range(500)],
        [f"{10_000 + 7 * i}" for i in range(500)],
        ["unknown", *(f"{177 * i:05}" for i in range(499))],
        ["10A", *map(str, range(49))] * 10,
        [f"10.0.{i}.1" for i in range(250)] * 2,
        [f"+1415000{i:04}" for i in range(500)],
        ["unknown", "99999", *(f"{10_000 + i // 10}" for i in range(498))],
    ],
    ids=[
        "frequent zip codes",
        "rare zip codes",
        "leading zeros",
        "rooms",
        "addresses",
        "phone numbers",
        "zip codes and text",
    ],
)
def test_codes_as_text_are_labels(make_rbm, labels):
    rbm = make_rbm().fit(pd.DataFrame({"code": labels, "b": range(500)}))
    assert rbm.families_[0] == "categorical"


def test_frequent_integers_with_a_marker_raise(make_rbm, rng):
    ages = ["?", *map(str, rng.normal(40, 10, 3000).round().astype(int))]
    with pytest.raises(ValueError, match=r"'age' holds mostly numbers.*'\?'"):
        make_rbm().fit(pd.DataFrame({"age": ages, "b": range(3001)}))


def test_declared_categorical_column_skips_the_text_check(make_rbm, csv_text):
    X = pd.read_csv(io.StringIO(csv_text + "?,3,a\n"))
    assert make_rbm(visible={"charge": "categorical"}).fit(X).families_[0] == "categorical"
    assert make_rbm().fit(X.astype({"charge": "category"})).families_[0] == "categorical"


@pytest.mark.parametrize("spelling", ["paris", " Paris", "PARIS "])
def test_case_and_whitespace_match_a_known_label(make_rbm, customers, spelling):
    rbm, X = make_rbm().fit(customers), customers[:3]
    other = X.replace("Paris", spelling)
    assert_array_equal(rbm.score_samples(other), rbm.score_samples(X))
    assert rbm.impute(other).equals(other)


def test_lower_case_dna_matches_upper_case(rng):
    X = rng.choice(list("ACGT"), (30, 20))
    rbm = ConvolutionalRBM(4, n_iter=1, random_state=0).fit(X)
    assert_array_equal(rbm.transform(np.strings.lower(X)), rbm.transform(X))


def test_label_that_matches_several_is_unknown(make_rbm):
    rbm = make_rbm().fit(pd.DataFrame({"gene": ["AA", "aa", "b"] * 20, "b": range(60)}))
    X = pd.DataFrame({"gene": ["Aa", "c", None, "b"], "b": 1})
    with pytest.warns(UnknownCategoryWarning, match=r"'gene'.*\['Aa', 'c'\]") as record:
        features = rbm.transform(X)
    assert record[0].filename == __file__
    assert_allclose(features[:2], features[[2, 2]])
    rbm.transform(X[1:])  # only half of the observed values are unknown


def test_container_among_other_values_is_missing(make_rbm):
    X = pd.DataFrame({"a": [{"key": 1}, *range(59)], "b": range(60)})
    with pytest.warns(UnsupportedValueWarning, match="'a' holds values of type"):
        rbm = make_rbm().fit(X)
    assert rbm.families_[0] == "ordinal"
    with pytest.raises(TypeError, match="'a' holds values of type"):
        make_rbm().fit(X.assign(a=[[1]] * 60))
