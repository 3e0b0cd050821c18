"""Samples and densities of ordinal and categorical columns of any distribution."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sklearn_caprbm._preprocessing.binning import fit_numeric_histogram

N_ROWS = 3000
COLUMNS = {
    "normal": lambda rng: rng.normal(size=N_ROWS),
    "heavy tail": lambda rng: rng.pareto(1.5, N_ROWS),
    "cents": lambda rng: rng.lognormal(2, 1, N_ROWS).round(2),
    "integers": lambda rng: rng.integers(-500, 500, N_ROWS),
    "hundreds": lambda rng: 100 * rng.poisson(30, N_ROWS),
    "clipped": lambda rng: rng.normal(size=N_ROWS).clip(None, 1),
    "point mass": lambda rng: np.where(
        rng.random(N_ROWS) < 0.4, 40, rng.integers(0, 99, N_ROWS)
    ),
    "two clusters": lambda rng: rng.random(N_ROWS) + 1000 * rng.integers(2, size=N_ROWS),
    "small scale": lambda rng: 1e-12 * rng.random(N_ROWS),
    "large offset": lambda rng: 1.7e9 + rng.random(N_ROWS),
    "constant": lambda rng: np.full(N_ROWS, 3.3),
}
RESOLUTIONS = {"cents": 0.01, "integers": 1, "hundreds": 100, "point mass": 1}

ignore_out_of_range = pytest.mark.filterwarnings(
    "ignore::sklearn_caprbm.exceptions.OutOfRangeWarning"
)


@pytest.mark.parametrize("name", COLUMNS)
def test_samples_follow_the_column(make_rbm, rng, name):
    column = COLUMNS[name](rng)
    rbm = make_rbm(n_iter=1).fit(np.c_[column, rng.normal(size=N_ROWS)])
    samples = rbm.sample(5000, n_steps=2)[:, 0]
    assert column.min() <= samples.min() and samples.max() <= column.max()
    assert stats.ks_2samp(column, samples, method="asymp").statistic < 0.035
    values, counts = np.unique(column, return_counts=True)
    for value, count in zip(values[counts > 50], counts[counts > 50], strict=True):
        frequency = count / N_ROWS
        assert (samples == value).mean() == pytest.approx(
            frequency, abs=frequency**0.5 / 10
        )
    if resolution := RESOLUTIONS.get(name):
        multiples = samples / resolution
        assert_allclose(multiples, multiples.round(), rtol=0, atol=1e-6)
    if name == "two clusters":
        assert not ((samples > 2) & (samples < 999)).any()


@ignore_out_of_range
@pytest.mark.parametrize("name", ["normal", "heavy tail", "integers", "point mass"])
def test_likelihood_integrates_to_one(make_rbm, rng, name):
    column = COLUMNS[name](rng)
    rbm = make_rbm(n_components=2, n_iter=1).fit(column[:, None])
    if column.dtype.kind == "i":
        total = np.exp(rbm.log_likelihood(np.arange(-2000, 2000)[:, None])).sum()
    else:
        grid = np.sinh(np.linspace(-9, 9, 50_000))
        total = np.trapezoid(np.exp(rbm.log_likelihood(grid[:, None])), grid)
    assert total == pytest.approx(1, abs=0.01)


@ignore_out_of_range
@pytest.mark.parametrize("name", COLUMNS)
def test_score_falls_with_distance_from_the_range(make_rbm, rng, name):
    column = COLUMNS[name](rng)
    rbm = make_rbm(n_iter=0).fit(column[:, None])
    distances = (np.ptp(column) or 1) * np.array([[0], [0.1], [1], [10], [1e4]])
    for X in column.max() + distances, column.min() - distances:
        assert (np.diff(rbm.score_samples(X)) < 0).all()
        assert (np.diff(rbm.free_energy(X)) > 0).all()


def test_rare_values_keep_their_frequencies(make_rbm, rng):
    probabilities = np.r_[0.9, np.full(20, 0.005)]
    table = pd.DataFrame({"a": rng.choice(21, N_ROWS, p=probabilities).astype(str)})
    table["b"] = rng.choice([0, 7, 99_999], N_ROWS, p=[0.8, 0.195, 0.005])
    samples = make_rbm(n_iter=1).fit(table).sample(20_000)
    for name, column in table.items():
        expected, actual = (c.value_counts(normalize=True) for c in (column, samples[name]))
        assert_allclose(actual[expected.index], expected, rtol=0.5)


def test_identifier_column_does_not_degrade_imputation(make_rbm, rng):
    x = rng.normal(size=1000)
    table = pd.DataFrame({"x": x, "y": x + rng.normal(0, 0.3, 1000)})

    def compute_error(table):
        rbm = make_rbm(n_components=16, n_iter=15).fit(table)
        assert rbm.components_.shape[2] <= 3 * 34
        return (rbm.impute(table[:500].assign(y=np.nan))["y"] - table["y"]).std()

    baseline = compute_error(table)
    assert baseline < 0.6
    assert compute_error(table.assign(id=rng.permutation(1000))) < 1.15 * baseline


def test_unknown_category_is_accepted_by_every_method(make_rbm, rng):
    table = pd.DataFrame({"a": rng.choice(["x", "y"], 200), "b": rng.normal(size=200)})
    rbm, X = make_rbm().fit(table), pd.DataFrame({"a": ["x", "y", "new", None], "b": 0.0})
    assert_allclose(*rbm.transform(X)[2:])
    for method in rbm.score_samples, rbm.log_likelihood:
        *known_scores, unknown_score = method(X[:3])
        assert unknown_score < min(known_scores) - 3
    assert set(rbm.gibbs(X[:3])["a"]) | set(rbm.reconstruct(X)["a"]) <= {"x", "y"}


def test_large_amounts_are_sampled_in_cents(make_rbm, rng):
    samples = make_rbm().fit(rng.uniform(0, 5e6, (300, 2)).round(2)).sample(300)
    assert_array_equal(samples, samples.round(2))


def test_distance_from_the_range_is_precise_at_a_large_offset(rng):
    histogram = fit_numeric_histogram((1.7e9 + rng.uniform(0, 1000, 300)).round(1), None)
    _, distances = histogram.find_intervals(np.array([1.7e9 + 1300]))
    assert distances == pytest.approx(300, abs=30)
