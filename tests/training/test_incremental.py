"""`partial_fit` approximates the model of `fit`, whatever the order of the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from data_helpers import compute_imputation_rmse, fit_in_chunks, mask_at_random
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

from sklearn_caprbm._preprocessing import replay
from sklearn_caprbm._training.averaging import ParameterAverage

N_ROWS = 600
TIME = np.arange(N_ROWS)[:, None] / N_ROWS


@pytest.fixture
def rbm(make_rbm):
    return make_rbm(n_components=16, n_iter=20)


def test_late_cluster_is_learned_without_forgetting(rbm, rng):
    X = rng.normal(100, 1, (N_ROWS, 10)) + 40 * (TIME >= 0.8)
    rbm.set_params(n_components=32, n_iter=40)
    fit_in_chunks(fit_in_chunks(rbm, X[:480], 240), X[480:], 40)
    assert (rbm.sample(1000) > 120).mean() == pytest.approx(0.2, abs=0.05)
    for cluster in X[:100], X[-100:]:
        samples = rbm.sample(100, given=np.where(np.arange(10) == 0, np.nan, cluster))
        assert (abs(samples - cluster)[:, 0] < 10).mean() > 0.9


@pytest.mark.parametrize(
    ("max_bytes", "tolerance"),
    [(replay.MAX_BYTES, 1), (30_000, 2)],
    ids=["all rows stored", "half of the rows stored"],
)
def test_trend_is_sampled_uniformly(rbm, rng, monkeypatch, max_bytes, tolerance):
    monkeypatch.setattr(replay, "MAX_BYTES", max_bytes)
    X = (rng.normal(size=(N_ROWS, 8)) + 20 * TIME).round(1)
    fit_in_chunks(rbm.set_params(n_iter=5), X, 100)
    samples, quantiles = rbm.sample(1000), [0.05, 0.25, 0.5, 0.75, 0.95]
    assert_allclose(
        np.quantile(samples, quantiles), np.quantile(X, quantiles), atol=tolerance
    )
    assert_array_equal(samples, samples.round(1))


@pytest.mark.parametrize(
    ("visible", "transform"),
    [
        ("auto", lambda X, rng: mask_at_random(X, 0.2, rng)),
        ("gaussian", lambda X, rng: X),
        ("poisson", lambda X, rng: rng.poisson(3 * np.exp(X / 2))),
    ],
    ids=["ordinal with missing values", "gaussian", "poisson"],
)
def test_table_sorted_by_label_keeps_its_first_labels(rbm, rng, visible, transform):
    y = np.arange(N_ROWS) // 200
    X = transform(rng.normal(0, 1.5, (3, 20))[y] + rng.normal(size=(N_ROWS, 20)), rng)
    table = pd.DataFrame(X).add_prefix("x")
    rbm.set_params(visible=dict.fromkeys(table, visible), n_iter=10)
    fit_in_chunks(rbm, table := table.assign(y=y.astype(str)), 200)
    labels, probabilities = rbm.conditional_proba(table[::10], "y")
    assert (labels[probabilities.argmax(axis=1)] == table["y"][::10]).mean() > 0.9


def test_sorted_sparse_rows_are_imputed_as_well_as_shuffled_ones(make_rbm, rng):
    probabilities = rng.choice([0.05, 0.8], (3, 60), p=[0.7, 0.3]).repeat(200, axis=0)
    X = 1.0 * (rng.random(probabilities.shape) < probabilities)
    sorted_rmse, shuffled_rmse = (
        compute_imputation_rmse(
            fit_in_chunks(
                make_rbm(n_components=32, n_iter=50), sparse.csr_array(rows), 100
            ),
            X[::5],
        )
        for rows in (X, rng.permutation(X))
    )
    assert sorted_rmse < 1.1 * shuffled_rmse < X.std(axis=0).mean()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_loaded_model_does_not_forget_its_rows(rbm, rng, method):
    X = rng.normal(size=(N_ROWS, 6)) + 12 * (TIME >= 0.4)
    rbm = pickle.loads(pickle.dumps(getattr(rbm, method)(X[:240])))
    assert compute_imputation_rmse(fit_in_chunks(rbm, X[240:], 120), X[::4]) < 1.5
    assert (rbm.sample(1000).mean(axis=1) < 6).mean() == pytest.approx(0.4, abs=0.07)


@pytest.mark.parametrize(
    ("add_factor", "uses_asinh"),
    [
        (lambda X: X - 20 * (TIME > 0.25), False),
        (lambda X: np.round(np.exp(4 + 3 * TIME + 0.15 * X)), True),
    ],
    ids=["step", "growth"],
)
def test_late_common_factor_changes_the_family(rbm, rng, add_factor, uses_asinh):
    y = rng.integers(4, size=N_ROWS)
    X = add_factor(rng.normal(0, 0.8, (4, 40))[y] + rng.normal(size=(N_ROWS, 40)))
    assert rbm.set_params(n_iter=10).partial_fit(X[:50]).visible_ == "ordinal"
    features = fit_in_chunks(rbm, X[50:], 110).transform(X)
    assert (rbm.visible_, np.isfinite(rbm.knees_).all()) == ("gaussian", uses_asinh)
    classifier = LogisticRegression().fit(features[::2], y[::2])
    assert classifier.score(features[1::2], y[1::2]) > 0.85


@pytest.mark.parametrize(
    ("dataset", "distort"),
    [("digits", lambda X: X / 50), ("digits", np.zeros_like), ("wine", lambda X: X[:1])],
    ids=["other scale", "zeros", "one row"],
)
def test_unrepresentative_first_chunk(make_rbm, digits, dataset, distort):
    X = digits[0][:150] if dataset == "digits" else load_wine().data
    rbm, reference = (
        fit_in_chunks(
            make_rbm(n_iter=10).partial_fit(first_chunk), np.tile(X, (3, 1)), len(X)
        )
        for first_chunk in (distort(X[:20]), X[:20])
    )
    error, reference_error = (
        (abs(model.reconstruct(X) - X) / np.ptp(X, axis=0).clip(1)).mean()
        for model in (rbm, reference)
    )
    assert rbm.visible_ == reference.visible_
    assert error < 1.25 * reference_error


def test_scale_follows_a_column_that_grows(make_rbm, rng):
    X = rng.normal(size=(N_ROWS, 10))
    X[50:, 0] *= 1000
    samples = fit_in_chunks(make_rbm(visible="gaussian"), X, 50).sample(300)
    assert_allclose([samples[:, 0].std(), samples[:, 1:].std()], [1000, 1], rtol=0.25)


def test_offset_is_the_mean_of_all_chunks(make_rbm, rng):
    X = mask_at_random(rng.normal(size=(N_ROWS, 10)) + 100 * TIME, 0.5, rng)
    rbm = fit_in_chunks(make_rbm(visible="gaussian", n_iter=1), X, 100)
    assert_allclose(rbm.offset_, np.nanmean(X, axis=0), rtol=1e-3)


@pytest.mark.parametrize("name", ["offset_", "scale_"])
def test_assigned_attribute_freezes_the_encoder(make_rbm, rng, name):
    X, expected = rng.normal(size=(300, 10)), np.full(10, 2.0)
    rbm = make_rbm(visible="gaussian", n_iter=1).partial_fit(X[:200])
    setattr(rbm, name, expected)
    rbm = pickle.loads(pickle.dumps(rbm)).partial_fit(X[200:])
    assert_allclose(getattr(rbm, name), expected, rtol=0.05)  # the noise is still learned


def test_sample_weights_survive_pickling(make_rbm, rng):
    X, rbm = rng.normal(size=(135, 4)), make_rbm()
    X[:, 0] = np.arange(135) < 20
    weights = 0.5 + 20 * X[:, 0]
    for rows in np.split(np.arange(135), 3):
        rbm = pickle.loads(
            pickle.dumps(rbm.partial_fit(X[rows], sample_weight=weights[rows]))
        )
    expected = np.average(X[:, 0], weights=weights)
    assert rbm.sample(1000)[:, 0].mean() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    "params", [{"batch_size": 7}, {"algorithm": "pcd"}, {"learning_rate": 0.02}], ids=str
)
def test_training_parameters_may_change_between_chunks(make_rbm, binary, params):
    rbm = make_rbm().partial_fit(binary)
    score = rbm.score(binary)
    assert rbm.set_params(**params).partial_fit(binary).score(binary) > score


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"n_components": 9}, "cannot change"),
        ({"visible": "gaussian"}, "cannot change"),
        ({"batch_size": 0}, "batch_size"),
    ],
)
def test_invalid_parameter_change_between_chunks(make_rbm, binary, params, message):
    rbm = make_rbm(n_iter=1).partial_fit(binary)
    with pytest.raises(ValueError, match=message):
        rbm.set_params(**params).partial_fit(binary)


def test_divergence_leaves_the_model_unchanged(make_rbm):
    X = load_wine().data
    rbm = make_rbm(visible="gaussian").fit(X)
    rbm.components_ = expected = 1e4 * rbm.components_
    with pytest.raises(ValueError, match="Training diverged"):
        rbm.partial_fit(X)
    assert_array_equal(rbm.components_, expected)


def test_parameter_average_weights_steps_by_a_power_of_their_index(make_rbm, binary, rng):
    mean_model, model = (make_rbm(n_iter=0).fit(binary)._make_model() for _ in range(2))
    average, values = ParameterAverage(mean_model, 0, exponent=16), rng.normal(size=30)
    for n_steps, value in enumerate(values, 1):
        model.visible.bias[:] = value
        average.add(model, n_steps)
    offsets = average.assign(model)
    expected = np.average(values, weights=np.diff(np.arange(31.0) ** 16))
    assert_allclose(model.visible.bias, expected, rtol=1e-5)
    assert_allclose(model.visible.bias + offsets[1], values[-1], rtol=1e-5)
