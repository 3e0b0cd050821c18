"""Models survive a round trip, and the files of every released format still load."""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
from brute_force import make_training_data
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_caprbm import (
    CapsuleRBM,
    ConvolutionalRBM,
    DeepBeliefNetwork,
    RBMClassifier,
    RBMImputer,
    RBMRegressor,
    SubspaceRBM,
)
from sklearn_caprbm._base import serialization
from sklearn_caprbm.families import Binomial, Categorical

# Each model file has an .npz file of the same stem, with inputs and recorded outputs.
SAVED_MODELS = sorted(
    path
    for path in (Path(__file__).parents[1] / "saved").iterdir()
    if path.suffix != ".npz"
)
TRUSTED_TYPES = [
    CapsuleRBM,
    ConvolutionalRBM,
    DeepBeliefNetwork,
    RBMClassifier,
    RBMImputer,
    RBMRegressor,
    SubspaceRBM,
]


def load_model(path):
    match path.suffix:
        case ".pickle":
            return pickle.loads(path.read_bytes())
        case ".skops":
            return skops.io.load(path, trusted=TRUSTED_TYPES)
        case _:
            return joblib.load(path, mmap_mode="r" if path.suffix == ".mmap" else None)


@pytest.fixture(params=["mmap", "skops"])
def round_trip(request, tmp_path):
    """A function that saves and loads a model. "mmap" is joblib's pickle, read-only."""

    def round_trip(model):
        path = tmp_path / f"{type(model).__name__}.{request.param}"
        (skops.io if request.param == "skops" else joblib).dump(model, path)
        return load_model(path)

    return round_trip


def assert_same_behavior(loaded, original, X):
    assert loaded.get_params() == original.get_params()
    assert loaded.history_ == original.history_
    assert_array_equal(loaded.transform(X), original.transform(X))
    assert_array_equal(loaded.score_samples(X[:5]), original.score_samples(X[:5]))
    assert_array_equal(loaded.sample(3, n_steps=4), original.sample(3, n_steps=4))
    assert_array_equal(
        loaded.partial_fit(X).components_, original.partial_fit(X).components_
    )


@pytest.mark.parametrize(
    "visible", ["bernoulli", "poisson", "gaussian", Binomial(5), Categorical()], ids=str
)
def test_round_trip_of_each_visible_family(make_rbm, round_trip, visible):
    X = make_training_data(getattr(visible, "name", visible), 5)
    rbm = make_rbm(visible=visible, algorithm="pcd").fit(X)
    rbm.gibbs(X)  # This advances the random stream, whose position must be saved.
    assert_same_behavior(round_trip(rbm), rbm, X)


def test_round_trip_of_a_hidden_family(round_trip):
    X = make_training_data("bernoulli", 5)
    rbm = CapsuleRBM(3, capsule_size=2, hidden=Binomial(3), n_iter=3, random_state=0).fit(X)
    assert_same_behavior(round_trip(rbm), rbm, X)


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian", "categorical"])
def test_round_trip_of_a_convolutional_rbm(round_trip, visible):
    X = make_training_data(visible, 40, n_rows=20)
    rbm = ConvolutionalRBM(3, input_shape=(5, 4, 2), grid=2, visible=visible, n_iter=2)
    rbm.set_params(random_state=0).fit(X)
    assert_same_behavior(round_trip(rbm), rbm, X)


@pytest.mark.parametrize(
    ("library", "n_rows"), [(pd, 150), (pl, 30)], ids=["pandas", "polars"]
)
def test_round_trip_of_a_dataframe_model(make_rbm, round_trip, rng, library, n_rows):
    X = library.DataFrame(
        {
            "kind": ["a", None, "b"] * (n_rows // 3),
            "day": np.datetime64("2020-01-01", "us") + np.arange(n_rows).astype("m8[D]"),
            "size": rng.normal(size=n_rows),
            "count": rng.poisson(2, n_rows),
            "flag": rng.random(n_rows) < 0.5,
        }
    )
    visible = {"count": Binomial(20), "size": "gaussian"}
    rbm = make_rbm(visible=visible, algorithm="cd").partial_fit(X)
    loaded = round_trip(rbm)
    assert loaded.sample(5, n_steps=2).equals(rbm.sample(5, n_steps=2))
    assert loaded.impute(X).equals(rbm.impute(X))
    assert loaded.partial_fit(X).n_updates_ > rbm.n_updates_
    imputer = RBMImputer(make_rbm()).fit(X)
    assert round_trip(imputer).transform(X).equals(imputer.transform(X))


@pytest.mark.parametrize(
    ("predictor_class", "method"),
    [(RBMClassifier, "predict_proba"), (RBMRegressor, "predict")],
)
def test_round_trip_of_a_fine_tuned_network(
    make_rbm, round_trip, rng, predictor_class, method
):
    X = pd.DataFrame({"kind": ["a", None, "b"] * 20, "size": rng.normal(size=60)})
    y = X["size"] if predictor_class is RBMRegressor else X["kind"].fillna("none")
    dbn = DeepBeliefNetwork([make_rbm(algorithm="cd"), make_rbm(algorithm="cd")])
    model = predictor_class(dbn, max_updates=10, early_stopping=False, random_state=0).fit(
        X, y
    )
    loaded = round_trip(model)
    assert loaded.history_ == model.history_
    for compute_output in (
        lambda model: getattr(model, method)(X),
        lambda model: model.predict(X),
        lambda model: model.estimator_.sample(3, n_steps=2)["size"],
        lambda model: model.estimator_.partial_fit(X).transform(X),
    ):
        assert_array_equal(compute_output(loaded), compute_output(model))


@pytest.mark.parametrize(
    "visible", [{"name": "poisson"}, {0: Binomial(3), "a": "gaussian"}]
)
def test_a_dict_parameter_is_not_loaded_as_a_family(make_rbm, visible):
    assert pickle.loads(pickle.dumps(make_rbm(visible=visible))).visible == visible


def test_loading_a_newer_format_raises(make_rbm, binary, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(serialization, "FORMAT_VERSION", serialization.FORMAT_VERSION + 1)
        saved = pickle.dumps(make_rbm().fit(binary))
    with pytest.raises(ValueError, match="Upgrade sklearn_caprbm"):
        pickle.loads(saved)


def load_recording(path, model):
    """Return the recorded inputs of the file `path`, and the outputs by method name."""
    outputs = dict(np.load(path.with_suffix(".npz")))
    X = outputs.pop("X")
    if "kind" in outputs:  # A frame's string column is stored separately.
        X = pd.DataFrame(X, columns=model.feature_names_in_).assign(
            kind=outputs.pop("kind")
        )
    return X, outputs


@pytest.mark.parametrize("path", SAVED_MODELS, ids=lambda path: path.name)
def test_a_released_file_reproduces_its_outputs(path):
    model = load_model(path)
    rbm, (X, outputs) = getattr(model, "estimator_", model), load_recording(path, model)
    if path.stem == "format2_sketch":
        # Format 2 excluded an improbable, distant cluster from an ordinal column's mean.
        del outputs["reconstruct"]
    rtol, atol = (1e-6, 1e-9) if path.stem.startswith("format1") else (1e-5, 1e-8)
    for method, expected in outputs.items():
        estimator = model if method.startswith("predict") else rbm
        assert_allclose(getattr(estimator, method)(X), expected, rtol, atol, err_msg=method)


@pytest.mark.parametrize("path", SAVED_MODELS, ids=lambda path: path.name)
def test_a_released_file_samples_and_resumes_training(path):
    model = load_model(path)
    rbm, (X, outputs) = getattr(model, "estimator_", model), load_recording(path, model)
    assert rbm.sample(2, n_steps=2).shape == (2, X.shape[1])

    def get_progress():
        layers = getattr(rbm, "layers_", [rbm])
        return np.array([(layer.n_iter_, layer.n_updates_) for layer in layers])

    initial_progress = get_progress()
    H = rbm.partial_fit(X).transform(X)
    assert (get_progress() > initial_progress).all()
    assert H.shape == outputs["transform"].shape
    assert np.isfinite(H).all()
