"""Faults reported against other RBM libraries.

The reports on the gradient and on annealing are in test_gradient and test_partition.
"""

import pickle

import numpy as np
import pytest
from data_helpers import fit_in_chunks
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale

from sklearn_caprbm._training import monitor

FAMILIES = "bernoulli", "binomial", "categorical", "gaussian", "ordinal", "poisson"
PARAMETER_NAMES = (
    "components_",
    "gate_components_",
    "intercept_visible_",
    "intercept_hidden_",
    "intercept_gate_",
)


def make_family_data(rng, visible):
    return rng.integers(2 if visible == "bernoulli" else 4, size=(60, 5)).astype(float)


def set_parameters_to_zero(rbm):
    for name in PARAMETER_NAMES:
        setattr(rbm, name, np.zeros_like(getattr(rbm, name)))


@pytest.mark.parametrize("maximum", [255, 1e-3])
def test_intensities_on_any_scale(make_rbm, digits, maximum):
    X, rbm = digits[0][:300] / 16, make_rbm(n_iter=10)
    expected = rbm.fit_transform(X)
    assert_allclose(rbm.fit_transform(X * maximum), expected, atol=1e-4)
    assert set(rbm.sample(3, return_means=False).flat) == {0, maximum}
    assert rbm.sample(200).mean() == pytest.approx(X.mean() * maximum, rel=0.05)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (1, 2)])
def test_binary_data_with_any_two_values(make_rbm, binary, low, high):
    X, rbm = np.where(binary, high, low), make_rbm()
    assert_allclose(rbm.fit_transform(X), make_rbm().fit_transform(binary), atol=1e-4)
    assert set(rbm.sample(3, n_steps=2).flat) == set(rbm.gibbs(X).flat) == {low, high}


@pytest.mark.parametrize(
    ("load_data", "rescale"),
    [(load_iris, np.asarray), (load_iris, minmax_scale), (load_wine, np.asarray)],
)
def test_features_of_unscaled_tables_separate_classes(make_rbm, load_data, rescale):
    X, y = load_data(return_X_y=True)
    X, X_test, y, y_test = train_test_split(
        rescale(X), y, test_size=0.5, stratify=y, random_state=0
    )
    pipeline = make_pipeline(make_rbm(n_components=64, n_iter=100), LogisticRegression())
    assert pipeline.fit(X, y).score(X_test, y_test) >= 0.9


def test_partial_fit_scores_close_to_fit(make_rbm, binary):
    X, X_test = train_test_split(binary, test_size=60, random_state=0)
    streamed = fit_in_chunks(make_rbm(batch_size=10, n_iter=1), np.tile(X, (10, 1)), 80)
    fitted = make_rbm(batch_size=10, n_iter=10).fit(X)
    assert streamed.score(X_test) > 1.05 * fitted.score(X_test)


@pytest.mark.parametrize("n_features", [64, 640])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_copies_of_a_row_have_equal_scores(make_rbm, binary, n_features, dtype):
    X = np.tile(binary[:50], n_features // 64).astype(dtype)
    rbm = make_rbm().fit(X)
    scores = rbm.score_samples(X[[3] * 5])
    assert_allclose(scores, rbm.score_samples(X)[3], rtol=300 * np.finfo(dtype).eps)
    assert_allclose(scores, scores[0], rtol=10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n_features", [6, 200])
def test_zero_model_scores_minus_log_two_per_feature(make_rbm, rng, n_features):
    rbm = make_rbm(n_iter=0).fit(X := rng.integers(2, size=(60, n_features)))
    set_parameters_to_zero(rbm)
    assert_allclose(rbm.score_samples(X), -n_features * np.log(2))


def test_gibbs_differs_between_calls_and_repeats_after_refitting(make_rbm, binary):
    rbm = make_rbm().fit(binary)
    first, second = rbm.gibbs(binary), rbm.gibbs(binary)
    assert (first != second).any()
    rbm.fit(binary)
    assert_array_equal([rbm.gibbs(binary), rbm.gibbs(binary)], [first, second])


@pytest.mark.parametrize(
    "convert", [sparse.csr_matrix, sparse.csr_array, sparse.csc_matrix, sparse.csc_array]
)
def test_sparse_input_equals_dense_input(make_rbm, digits, convert):
    X = np.tile(digits[0][:60], 2)
    rbm = make_rbm(verbose=1).fit(convert(X))
    assert_array_equal(rbm.components_, make_rbm().fit(X).components_)
    for method in "transform", "score_samples", "free_energy", "reconstruct", "impute":
        assert_allclose(getattr(rbm, method)(convert(X)), getattr(rbm, method)(X))


def test_verbose_scores_a_small_sample_of_large_data(make_rbm, rng, monkeypatch):
    compute_losses, value_counts = monitor.compute_losses, []

    def record_losses(model, encoder, x, mask, exact):
        value_counts.append(mask.sum())
        return compute_losses(model, encoder, x, mask, exact=exact)

    monkeypatch.setattr(monitor, "compute_losses", record_losses)
    make_rbm(verbose=1, n_iter=1).fit(rng.integers(2, size=(20_000, 30)))
    assert 0 < sum(value_counts) < 0.05 * 20_000


@pytest.mark.parametrize("visible", FAMILIES)
def test_float32_is_preserved(make_rbm, rng, visible):
    X = make_family_data(rng, visible).astype(np.float32)
    rbm = make_rbm(visible=visible, n_components=2).partial_fit(X).partial_fit(X)
    methods = "transform score_samples free_energy reconstruct impute gibbs log_likelihood"
    outputs = [getattr(rbm, method)(X) for method in methods.split()]
    outputs += [rbm.inverse_transform(outputs[0]), rbm.sample(2, n_steps=2)]
    outputs += [getattr(rbm, name) for name in PARAMETER_NAMES]
    assert {output.dtype for output in outputs} == {np.dtype(np.float32)}


@pytest.mark.filterwarnings("error")
def test_large_float32_preactivations_do_not_overflow(make_rbm):
    X = np.array([[0, 0], [1, 0], [0, 1]], np.float32)
    set_parameters_to_zero(rbm := make_rbm(n_components=1, n_iter=0).fit(X))
    rbm.components_[0] = [1000, -1000]
    assert_allclose(rbm.free_energy(X), [-np.log(16), -3000, -np.log(9)], rtol=1e-6)
    assert_allclose(rbm.transform(X)[:, 0], [1 / 2, 1, 1 / 9], rtol=1e-6)


@pytest.mark.parametrize("visible", FAMILIES)
def test_constant_columns(make_rbm, rng, visible):
    X = make_family_data(rng, visible)
    X[:, :2] = 0, 1
    rbm = make_rbm(visible=visible, n_iter=50).fit(X)
    assert all(np.isfinite(getattr(rbm, name)).all() for name in PARAMETER_NAMES)
    assert_allclose(rbm.reconstruct(X)[:, :2].mean(axis=0), [0, 1], atol=0.2)


@pytest.mark.parametrize(
    ("solver", "learning_rate", "max_ratio"), [("sgd", 1000, 0.7), ("adaptive", 1, 1)]
)
def test_gaussian_visibles_train_at_a_high_learning_rate(
    make_rbm, solver, learning_rate, max_ratio
):
    X, rbm = load_wine().data, make_rbm(n_components=32, n_iter=60, visible="gaussian")
    rbm.set_params(solver=solver, learning_rate=learning_rate).fit(X)
    assert abs(rbm.reconstruct(X) - X).mean() < max_ratio * abs(X - X.mean(axis=0)).mean()


def test_training_resumes_after_pickling(make_rbm, binary):
    rbm = make_rbm(algorithm="pcd").partial_fit(binary)
    loaded, score = pickle.loads(pickle.dumps(rbm)), rbm.score(binary)
    assert_array_equal(rbm.sample(4, n_steps=5), loaded.sample(4, n_steps=5))
    # The replay buffer is not saved, so the loaded model trains on other rows.
    gain, loaded_gain = (m.partial_fit(binary).score(binary) - score for m in (rbm, loaded))
    assert loaded_gain > 0.5 * gain > 0
