"""Inputs on which an automatic rule of this library once gave a wrong result."""

import pickle

import numpy as np
import pandas as pd
import pytest
from data_helpers import fit_in_chunks

from sklearn_caprbm import ConvolutionalRBM, SubspaceRBM
from sklearn_caprbm._inference.gibbs import GibbsSampler


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chunk_size", [None, 1000])
def test_rare_large_amounts_are_not_outliers(make_rbm, rng, chunk_size):
    is_large = np.arange(4000) % 100 == 0
    amounts = np.where(is_large, rng.uniform(5000, 9000, 4000), rng.uniform(5, 100, 4000))
    table = pd.DataFrame({"amount": amounts, "is_large": is_large})
    rbm = fit_in_chunks(make_rbm(n_components=32, n_iter="auto"), table, chunk_size)
    imputed = rbm.impute(pd.DataFrame({"amount": [np.nan], "is_large": [True]}))
    assert (rbm.sample(10_000)["amount"] > 1000).mean() == pytest.approx(0.01, rel=0.3)
    assert 5000 < imputed["amount"][0] < 9000


def test_wide_sparse_spending_is_not_read_as_word_counts(make_rbm, rng):
    X = (rng.lognormal(3, 1, (300, 257)) * (rng.random((300, 257)) < 0.06)).round(2)
    samples = make_rbm(n_components=2, n_iter=1).fit(X).sample(100)
    assert (samples > 0).mean() == pytest.approx(0.06, abs=0.02)
    assert np.median(samples[samples > 0]) == pytest.approx(20, rel=0.15)


def test_scores_from_0_to_11_are_not_read_as_an_image(make_rbm, rng):
    X = rng.binomial(11, rng.beta(0.3, 0.3, (300, 40)))
    X[:, :4] *= rng.random((300, 4)) < 0.03
    assert set(make_rbm().fit(X).sample(100).flat) == set(range(12))


def test_dummies_with_scaled_numbers_are_not_read_as_an_image(make_rbm, rng):
    labels = pd.DataFrame(rng.zipf(2, (300, 4)).clip(1, 10)).astype(str)
    dummies = pd.get_dummies(labels).to_numpy(float)
    X = np.c_[dummies, rng.random((300, 46 - dummies.shape[1]))]
    assert set(make_rbm().fit(X).sample(100)[:, : dummies.shape[1]].flat) == {0, 1}


@pytest.mark.parametrize("model_class", [SubspaceRBM, ConvolutionalRBM])
@pytest.mark.parametrize("n_rows", [20, 99])
def test_pickle_of_a_short_stream_contains_no_row(rng, model_class, n_rows):
    X = rng.normal(size=(n_rows, 40))
    serialized = pickle.dumps(model_class(4, n_iter=1, random_state=0).partial_fit(X))
    assert not any(row.tobytes() in serialized for row in [*X, *X.astype(np.float32)])


def test_sampling_a_wide_model_after_one_epoch_takes_few_sweeps(make_rbm, rng, monkeypatch):
    rbm = make_rbm(n_iter=1).fit(rng.normal(size=(200, 3000)))
    sample_visible, row_counts = GibbsSampler.sample_visible, []

    def record_sweep(self, states):
        row_counts.append(len(states))
        return sample_visible(self, states)

    monkeypatch.setattr(GibbsSampler, "sample_visible", record_sweep)
    rbm.sample(100)
    assert rbm.visible_ == "gaussian"
    assert 100 <= sum(row_counts) <= 20 * 100  # including the bias calibration
