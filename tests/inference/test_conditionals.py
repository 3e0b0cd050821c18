"""Inference given part of a row agrees with the enumerated joint of a mixed table."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from brute_force import PARAMETERS, make_grid, randomize_parameters
from numpy.testing import assert_allclose
from scipy import special

from sklearn_caprbm import CapsuleRBM, RBMImputer
from sklearn_caprbm._inference import posterior

VALUES = {
    "color": ["blue", "green", "red"],
    "size": [1.0, 2.0, 5.0, 9.0],
    "flag": [False, True],
    "hits": [0.0, 1.0, 2.0],
    "shape": ["flat", "round"],
    "height": [-1.0, 0.0, 4.0],
}
ALL_ROWS = pd.DataFrame(product(*VALUES.values()), columns=list(VALUES))
# The index into VALUES of each entry of ALL_ROWS.
ALL_CODES = np.array(list(np.ndindex(*map(len, VALUES.values()))))


class Oracle:
    """The joint distribution of `ALL_ROWS` and every hidden state, from public attributes.

    The methods take a row as a dict of its observed values.
    """

    def __init__(self, rbm):
        W, omega, a, b, c = (getattr(rbm, name) for name in PARAMETERS)
        x = np.column_stack(
            [
                ALL_ROWS.iloc[:, j] if value is None else ALL_ROWS.iloc[:, j] == value
                for j, value in zip(rbm.input_features_, rbm.input_values_, strict=True)
            ]
        ).astype(float)
        self.gates, units = np.hsplit(make_grid([0.0, 1.0], c.size + b.size), [c.size])
        gated_units = units.reshape(-1, *b.shape) * self.gates[:, :, None]
        logits = np.einsum("skj,kjd->sd", gated_units, W) + self.gates @ omega + a
        log_base = np.log(special.comb(2, ALL_ROWS[["hits"]].to_numpy()))
        hidden_terms = self.gates @ c + units @ b.ravel()
        self.joint = special.softmax(x @ logits.T + hidden_terms + log_base)

    def condition_joint(self, row):
        mask = np.ones(len(ALL_ROWS), bool)
        for codes, (name, values) in zip(ALL_CODES.T, VALUES.items(), strict=True):
            if name in row:
                mask &= codes == values.index(row[name])
        return self.joint * mask[:, None] / self.joint[mask].sum()

    def compute_row_probabilities(self, row):
        return self.condition_joint(row).sum(axis=1)

    def compute_column_probabilities(self, row, name):
        """Return the distribution of column `name`, given the other observed values."""
        others = {key: value for key, value in row.items() if key != name}
        codes = ALL_CODES[:, list(VALUES).index(name)]
        return np.bincount(codes, self.compute_row_probabilities(others))


def to_observed_dicts(frame):
    return [row.dropna().to_dict() for _, row in frame.iterrows()]


def assert_sampled_from(samples, probabilities):
    index = pd.MultiIndex.from_frame(ALL_ROWS)
    counts = samples.value_counts().reindex(index, fill_value=0).to_numpy()
    expected = len(samples) * probabilities
    assert counts.sum() == len(samples)
    assert (abs(counts - expected) <= 5 * np.sqrt(expected) + (expected > 0)).all()


@pytest.fixture(scope="module")
def rbm():
    rbm = CapsuleRBM(2, capsule_size=2, visible={"hits": "binomial"}, n_iter=0)
    rbm.set_params(random_state=0).fit(pd.concat([ALL_ROWS] * 3))
    return randomize_parameters(rbm, 0.7, np.random.default_rng(0))


@pytest.fixture(scope="module")
def oracle(rbm):
    return Oracle(rbm)


@pytest.fixture
def X_missing(rng):
    """25 rows, whose fraction of missing values rises from 0 to 1."""
    rows = ALL_ROWS.sample(25, random_state=0).astype({"flag": "boolean"})
    return rows.mask(rng.random(rows.shape) < np.linspace(0, 1, 25)[:, None])


@pytest.fixture(params=["enumeration", "gibbs"])
def tolerance(request, monkeypatch):
    """Force one method of marginalizing missing values, and return its tolerance."""
    if request.param == "enumeration":
        # A row is enumerated if that is cheaper than the Gibbs sweeps.
        monkeypatch.setattr(posterior, "_N_BURN_IN_SWEEPS", 1000)
        return 1e-9

    def sample_completions(self, evidence, *_):
        return self._sample_completions(evidence, 64, 8, yields_means=False)

    monkeypatch.setattr(posterior.Posterior, "_enumerate_completions", sample_completions)
    return 0.1


def test_log_likelihood(rbm, oracle):
    assert set(rbm.families_) == {"categorical", "ordinal", "bernoulli", "binomial"}
    expected = np.log(oracle.compute_row_probabilities({}))
    assert_allclose(rbm.log_likelihood(ALL_ROWS), expected)


def test_impute(rbm, oracle, X_missing, tolerance):
    imputed_rows = to_observed_dicts(rbm.impute(X_missing))
    for row, imputed in zip(to_observed_dicts(X_missing), imputed_rows, strict=True):
        for name in ("size", "hits", "height"):
            expected = oracle.compute_row_probabilities(row) @ ALL_ROWS[name]
            assert abs(imputed[name] - expected) < tolerance * ALL_ROWS[name].std()
        for name in {"color", "flag", "shape"} - row.keys():
            p = oracle.compute_column_probabilities(row, name)
            assert p[VALUES[name].index(imputed[name])] > p.max() - tolerance


def test_transform(rbm, oracle, X_missing, tolerance):
    expected = [
        oracle.condition_joint(row).sum(axis=0) @ oracle.gates
        for row in to_observed_dicts(X_missing)
    ]
    assert_allclose(rbm.transform(X_missing), expected, atol=tolerance / 2)


@pytest.mark.parametrize("name", VALUES)
def test_conditional_proba(rbm, oracle, X_missing, tolerance, name):
    values, actual = rbm.conditional_proba(X_missing, name)
    assert values.tolist() == VALUES[name]
    rows = to_observed_dicts(X_missing)
    expected = [oracle.compute_column_probabilities(row, name) for row in rows]
    assert_allclose(actual, expected, atol=tolerance / 2)


def test_score_samples_sums_over_the_observed_values(rbm, oracle, X_missing, tolerance):
    expected = [
        sum(
            np.log(
                oracle.compute_column_probabilities(row, name)[VALUES[name].index(value)]
            )
            for name, value in row.items()
        )
        for row in to_observed_dicts(X_missing)
    ]
    assert_allclose(rbm.score_samples(X_missing), expected, atol=3 * tolerance)


@pytest.mark.usefixtures("tolerance")
def test_transform_does_not_depend_on_the_batch(rbm, X_missing):
    expected = np.vstack([rbm.transform(X_missing[i : i + 1]) for i in range(25)])
    assert_allclose(rbm.transform(X_missing), expected)


@pytest.mark.parametrize(
    ("given", "row"),
    [
        ({}, {}),
        ({"color": "red", "size": 5}, {"color": "red", "size": 5}),
        ({2: True, "hits": 0}, {"flag": True, "hits": 0}),
    ],
)
def test_sample_given_a_dict(rbm, oracle, given, row):
    samples = rbm.sample(10_000, given=given, n_steps=8, random_state=0)
    assert_sampled_from(samples, oracle.compute_row_probabilities(row))


def test_sample_given_rows(rbm, oracle, X_missing):
    given = X_missing.iloc[[10, 17] * 5000]
    samples = rbm.sample(len(given), given=given, n_steps=8, random_state=0)
    assert samples.index.equals(given.index)
    for i, row in enumerate(to_observed_dicts(given[:2])):
        assert_sampled_from(samples[i::2], oracle.compute_row_probabilities(row))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"colour": "red"}, "no column 'colour'"),
        ({"color": "mauve"}, "never saw.*blue"),
        ({"size": [1, 2]}, "must be one value"),
        ({"size": "big"}, "'size' held numbers"),
        (ALL_ROWS[:3], "3 rows, but n_samples is 5"),
    ],
)
def test_invalid_given_raises(rbm, given, message):
    with pytest.raises(ValueError, match=message):
        rbm.sample(5, given=given)


def test_rbm_imputer_matches_impute(make_rbm, X_missing):
    X = pd.concat([X_missing] * 3)
    actual = RBMImputer(make_rbm()).fit_transform(X)
    pd.testing.assert_frame_equal(actual, make_rbm().fit(X).impute(X))


def test_conditional_proba_of_a_continuous_column_raises(make_rbm, rng):
    X = rng.normal(size=(100, 2))
    with pytest.raises(ValueError, match="continuous"):
        make_rbm().fit(X).conditional_proba(X, 0)
