"""A DeepBeliefNetwork is the composition of its layers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from brute_force import make_grid, make_training_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.base import clone
from sklearn.callback import ProgressBar
from sklearn.linear_model import LogisticRegression

from sklearn_caprbm import CapsuleRBM, DeepBeliefNetwork, SubspaceRBM
from sklearn_caprbm.families import Bernoulli


@pytest.fixture
def dbn():
    params = {"n_iter": 5, "algorithm": "pcd"}
    layers = [SubspaceRBM(12, **params), CapsuleRBM(6, capsule_size=2, **params)]
    return DeepBeliefNetwork(layers, random_state=0)


@pytest.mark.parametrize("output", ["gates", "units", "both"])
def test_methods_compose_the_layers(dbn, binary, rng, output):
    X = np.where(rng.random(binary.shape) < 0.02, np.nan, binary)
    lower, upper = dbn.set_params(layers__0__output=output).fit(X).layers_
    H = upper.transform(lower.transform(X))
    assert_allclose(dbn.transform(X), H, atol=1e-5)
    expected = lower.inverse_transform(upper.inverse_transform(H))
    assert_allclose(dbn.inverse_transform(H), expected)
    expected = lower.inverse_transform(upper.reconstruct(lower.transform(binary)))
    assert_allclose(dbn.reconstruct(binary), expected, atol=1e-5)
    squared_error = ((expected - binary) ** 2).sum(axis=1).mean()
    assert dbn.score(binary) == pytest.approx(-squared_error, rel=1e-4)
    assert_array_equal(dbn.impute(X), lower.impute(X))


def test_an_upper_layer_equals_a_separate_fit_on_many_row_blocks(dbn, rng):
    X = sparse.random_array((1500, 40), density=0.2, rng=rng, format="csr").ceil()
    dbn.set_params(layers__0__n_components=300, layers__0__n_iter=1, layers__1__n_iter=1)
    lower, upper = dbn.fit(X).layers_
    expected = clone(upper).fit(lower.transform(X).astype(np.float32))
    assert_array_equal(upper.components_, expected.components_)


def test_upper_layers_do_not_rescale_small_probabilities(dbn, binary):
    dbn.set_params(layers__0__n_iter=0, layers__0__sparsity_target=0.01)
    lower, upper = dbn.fit(binary).layers_
    assert lower.transform(binary).max() < 0.1
    assert upper.visible_ == "bernoulli"
    assert_array_equal(upper.offset_, 0)
    assert_array_equal(upper.scale_, 1)


def test_bernoulli_without_rescaling_requires_probabilities(binary):
    with pytest.raises(ValueError, match="takes probabilities"):
        SubspaceRBM(visible=Bernoulli(rescale=False)).fit(2 * binary)


def test_samples_follow_the_enumerated_distribution(rng):
    layers = [
        SubspaceRBM(2, subspace_size=2, n_iter=0),
        CapsuleRBM(2, capsule_size=1, n_iter=0),
    ]
    dbn = DeepBeliefNetwork(layers, random_state=0).fit(make_training_data("bernoulli", 3))
    lower, upper = dbn.layers_
    for rbm in dbn.layers_:
        rbm.components_ = rng.normal(0, 1.2, rbm.components_.shape)
    upper.intercept_visible_ = np.array([1.5, -1.5])
    rows, gates = (make_grid([0.0, 1.0], n_columns) for n_columns in (3, 2))
    lower_marginal = special.softmax(-lower.free_energy(rows))
    p_on = lower.transform(rows)[:, None]
    joint = np.where(gates, p_on, 1 - p_on).prod(axis=2) * lower_marginal[:, None]
    expected = joint / joint.sum(axis=0) @ special.softmax(-upper.free_energy(gates))
    assert abs(expected - lower_marginal).max() > 0.04  # The upper layer has an effect.
    row_indices = (dbn.sample(20_000, n_steps=8, random_state=0) @ [4, 2, 1]).astype(int)
    assert_allclose(np.bincount(row_indices) / 20_000, expected, atol=0.012)


def test_samples_repeat_only_with_a_random_state(dbn, binary):
    dbn.fit(binary)
    assert (dbn.sample(5) != dbn.sample(5)).any()
    assert_array_equal(dbn.sample(5, random_state=1), dbn.sample(5, random_state=1))


def test_dataframe_input_gives_dataframe_output(dbn, rng):
    kinds = rng.choice(["a", "b"], 200)
    X = pd.DataFrame({"kind": kinds, "size": (kinds == "a") * 10 + rng.random(200)})
    X.index += 100
    with sklearn.config_context(transform_output="pandas"):
        H = dbn.set_params(layers__0__n_iter=70, layers__1__n_iter=70).fit(X).transform(X)
        assert H.columns[-1] == "deepbeliefnetwork5"
        assert dbn.inverse_transform(H)["kind"].tolist() == kinds.tolist()
    assert dbn.reconstruct(X)["kind"].equals(X["kind"])
    samples = dbn.sample(500)
    assert ((samples["kind"] == "a") == (samples["size"] > 5)).mean() > 0.9


def test_set_params_changes_only_the_indexed_layer():
    layers = [SubspaceRBM(5)] * 2
    dbn = DeepBeliefNetwork(layers).set_params(layers__1__n_components=3)
    assert [rbm.n_components for rbm in (*dbn.layers, *layers)] == [5, 3, 5, 5]
    dbn = DeepBeliefNetwork().set_params(layers__1=CapsuleRBM(), layers__1__capsule_size=2)
    assert dbn.get_params()["layers__1__capsule_size"] == 2
    with pytest.raises(ValueError, match="numbered from 0"):
        dbn.set_params(layers__2__n_components=3)


def test_partial_fit_trains_every_layer(dbn, binary):
    initial_score = dbn.partial_fit(binary).score(binary)
    for _ in range(20):
        dbn.partial_fit(binary)
    assert [rbm.n_iter_ for rbm in dbn.layers_] == [21, 21]
    assert dbn.score(binary) > initial_score + 1


@pytest.mark.parametrize(
    ("params", "method", "message"),
    [
        ({"layers__1__n_components": 7}, "partial_fit", "cannot change"),
        ({"layers": [SubspaceRBM(12)]}, "partial_fit", "cannot change"),
        ({"layers": []}, "fit", "must be a list of"),
        ({"layers": [LogisticRegression()]}, "fit", "must be a list of"),
        ({"layers__1__visible": "gaussian"}, "fit", "reads probabilities"),
        ({"layers__1__n_iter": -1}, "fit", "n_iter"),
        ({"layers__0": CapsuleRBM(hidden="gaussian", output="both")}, "fit", "not binary"),
    ],
)
def test_invalid_parameters_raise_and_preserve_the_layers(
    dbn, binary, params, method, message
):
    expected = pickle.dumps(dbn.fit(binary[:50]).layers_)
    with pytest.raises(ValueError, match=message):
        getattr(dbn.set_params(**params), method)(binary)
    assert pickle.dumps(dbn.layers_) == expected


def test_progress_bar_names_the_layers(dbn, binary, capsys):
    dbn.set_callbacks(ProgressBar()).fit(binary)
    output = capsys.readouterr().out
    assert "100%" in output
    assert "CapsuleRBM" in output
