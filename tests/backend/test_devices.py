"""PyTorch and CuPy arrays stay on their device, and give the same results as NumPy."""

import numpy as np
import pytest
import sklearn
from brute_force import make_training_data
from numpy.testing import assert_allclose

from sklearn_caprbm import (
    CapsuleRBM,
    ConvolutionalRBM,
    DeepBeliefNetwork,
    RBMClassifier,
)
from sklearn_caprbm._backend import arrays
from sklearn_caprbm._backend.arrays import to_host
from sklearn_caprbm.exceptions import EmptyColumnWarning


def fail_on_numpy_conversion(*args, **kwargs):
    pytest.fail("NumPy converted a tensor implicitly, which would raise on a GPU.")


@pytest.fixture
def torch():
    with sklearn.config_context(array_api_dispatch=True):
        yield pytest.importorskip("torch")


@pytest.fixture(params=["torch-cpu", "torch-cuda", "cupy"])
def to_device(request, monkeypatch):
    """A function that copies a NumPy array to each device."""
    if request.param == "cupy":
        convert = pytest.importorskip("cupy").asarray
    else:
        torch, device = pytest.importorskip("torch"), request.param.removeprefix("torch-")
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("requires a CUDA device")
        monkeypatch.setattr(torch.Tensor, "__array__", fail_on_numpy_conversion)

        def convert(X):
            return torch.tensor(X, device=device)

    with sklearn.config_context(array_api_dispatch=True):
        yield convert


def add_missing_values(X, fraction, rng):
    return np.where(rng.random(X.shape) < fraction, np.nan, X)


def assert_matches_numpy(estimator, method, X, to_device, **tolerances):
    X_device = to_device(X)
    actual = getattr(estimator, method)(X_device)
    assert actual.device == X_device.device
    expected = getattr(estimator.to_numpy(), method)(X)
    assert_allclose(to_host(actual), expected, err_msg=method, **tolerances)


def assert_same_moments(actual, expected):
    """Compare the column means and standard deviations of two independent samples."""
    std = expected.std(axis=0)
    z_scores = (
        (actual.mean(axis=0) - expected.mean(axis=0)) / std * (len(actual) / 2) ** 0.5
    )
    assert abs(z_scores).max() < 5
    assert_allclose(actual.std(axis=0), std, rtol=0.12)


@pytest.mark.parametrize(
    ("visible", "hidden", "algorithm"),
    [
        ("bernoulli", "poisson", "pt"),
        ("binomial", "binomial", "pcd"),
        ("categorical", "bernoulli", "cd"),
        ("poisson", "bernoulli", "cd"),
        ("gaussian", "gaussian", "pcd"),
    ],
)
def test_methods_match_numpy(to_device, visible, hidden, algorithm):
    X = make_training_data(visible, 4)
    X_missing, X_device = np.where(np.eye(*X.shape), np.nan, X), to_device(X)
    rbm = CapsuleRBM(3, capsule_size=2, visible=visible, hidden=hidden, output="both")
    rbm.set_params(n_iter=3, algorithm=algorithm, random_state=0).fit(to_device(X_missing))
    for method in ("transform", "score_samples", "free_energy"):
        assert_matches_numpy(rbm, method, X[:8], to_device, atol=1e-7)
    assert_matches_numpy(rbm, "impute", X_missing[:8], to_device, atol=1e-7)
    H = rbm.to_numpy().transform(X)
    assert_matches_numpy(rbm, "inverse_transform", H, to_device, atol=1e-7)

    numpy_rbm, initial_states = rbm.to_numpy(), X.repeat(50, axis=0)
    for actual, expected in [
        (rbm.gibbs(to_device(initial_states)), numpy_rbm.gibbs(initial_states)),
        (rbm.sample(2000, n_steps=1), numpy_rbm.sample(2000, n_steps=1)),
    ]:
        assert actual.device == X_device.device
        assert_same_moments(to_host(actual), expected)


@pytest.mark.parametrize("method", ["exact", "ais"])
def test_log_partition_matches_numpy(to_device, make_rbm, binary, method):
    rbm = make_rbm(1, n_components=3, algorithm="cd").fit(to_device(binary[:50, 16:32]))
    expected = rbm.to_numpy().log_partition(method="exact").value
    actual = rbm.log_partition(method=method, n_steps=20, n_chains=32).value
    assert actual == pytest.approx(expected, abs=0.15 if method == "ais" else 1e-7)


def test_training_reaches_the_same_score_as_numpy(to_device, make_rbm, binary):
    X = (255 * binary[:, 16:48]).astype(np.uint8)
    rbm = make_rbm(n_iter=10)
    expected = rbm.fit(X).score(X)
    assert make_rbm(n_iter=0).fit(X).score(X) < 1.12 * expected  # Scores are negative.
    assert rbm.fit(to_device(X)).score(to_device(X)) == pytest.approx(expected, rel=0.06)


def test_numpy_input_to_a_device_model_raises(to_device, make_rbm, binary):
    with pytest.raises(ValueError, match="to_numpy"):
        make_rbm(n_iter=0).fit(to_device(binary)).transform(binary)


def test_fine_tuning_a_deep_belief_network(to_device, make_rbm, rng):
    y = np.arange(60) % 2
    X = add_missing_values(rng.integers(0, 3, (60, 2)) + 3 * y[:, None], 0.02, rng)
    dbn = DeepBeliefNetwork([make_rbm(n_components=16, algorithm="cd")] * 2)
    classifier = RBMClassifier(dbn, max_updates=25, early_stopping=False, random_state=0)
    X_device = to_device(X)
    classifier.fit(X_device[:40], to_device(y[:40]), X_unlabeled=X_device[40:])
    assert_matches_numpy(classifier, "predict_proba", X, to_device, atol=1e-6)
    assert_matches_numpy(classifier, "predict", X, to_device)
    assert classifier.to_numpy().score(X[40:], y[40:]) > 0.8
    assert classifier.estimator_.sample(3, n_steps=2).device == X_device.device


@pytest.mark.parametrize("visible", ["bernoulli", "gaussian", "categorical"])
def test_convolutional_methods_match_numpy(to_device, rng, visible):
    X = make_training_data(visible, 60, n_rows=20)
    X_missing, X_device = to_device(add_missing_values(X, 0.01, rng)), to_device(X)
    rbm = ConvolutionalRBM(3, input_shape=(6, 5, 2), stride=2, grid=2, visible=visible)
    rbm.set_params(n_iter=2, random_state=0).fit(X_missing)
    for method in ("transform", "score_samples", "reconstruct"):
        assert_matches_numpy(rbm, method, X[:4], to_device, rtol=1e-5, atol=1e-6)
    classifier = RBMClassifier(rbm, max_updates=4, early_stopping=False, random_state=0)
    classifier.fit(X_device, to_device(np.arange(20) % 2), X_unlabeled=X_device)
    for result in (
        rbm.impute(X_missing),
        rbm.sample(2, n_steps=2),
        rbm.inverse_transform(rbm.transform(X_device)),
        classifier.predict_proba(X_device),
    ):
        assert result.device == X_device.device


def test_asinh_transform_and_factor_whitening(to_device, make_rbm, rng):
    X = np.exp(rng.normal(0, 0.1, (100, 40)) + rng.normal(0, 1, (100, 1)))
    X_missing = add_missing_values(X, 0.1, rng)
    rbm = make_rbm(n_components=4, algorithm="pcd").fit(to_device(X_missing))
    assert np.isfinite(to_host(rbm.knees_)).all()
    assert len(rbm.factor_weights_) == 1
    assert rbm.factor_weights_.device == to_device(X).device
    assert_matches_numpy(rbm, "transform", X, to_device, atol=1e-5)
    assert_matches_numpy(rbm, "score_samples", X[:5], to_device, atol=0.01)
    log_errors = np.log(to_host(rbm.impute(to_device(X_missing[:20]))) / X[:20])
    assert log_errors[np.isnan(X_missing[:20])].std() < 0.15
    assert rbm.sample(2, n_steps=2).device == to_device(X).device


def test_partial_fit_refits_the_encoder(to_device, make_rbm, rng):
    X = rng.normal(size=(120, 3)) + 12 * (np.arange(120) >= 60)[:, None]
    X_missing = add_missing_values(X, 0.1, rng)
    X_missing[:60, 0] = np.nan
    rbm = make_rbm(visible={1: "gaussian"}, algorithm="cd")
    with pytest.warns(EmptyColumnWarning):
        rbm.fit(to_device(X_missing[:60]))
    for chunk in np.split(X_missing[60:], 2):
        rbm.partial_fit(to_device(chunk))
    assert_matches_numpy(rbm, "transform", X, to_device, atol=1e-6)
    # The encoder of `fit` covers neither the first column nor values near 12.
    assert (to_host(rbm.sample(200, n_steps=2)).max(axis=0) > 10).all()


def test_samples_after_bias_calibration_have_the_data_frequencies(to_device, make_rbm, rng):
    X = rng.choice(3, (100, 2), p=[0.7, 0.2, 0.1])
    rbm = make_rbm(1, n_components=2, visible="categorical").fit(to_device(X))
    samples = to_host(rbm.sample(2000, n_steps=1))
    assert rbm._model_state.calibrated.calibration == "done"
    assert_allclose((samples == 0).mean(axis=0), (X == 0).mean(axis=0), atol=0.05)


@pytest.mark.filterwarnings("ignore:torch.asarray. unspecified requires_grad")
def test_tensors_that_require_grad(torch, make_rbm, binary):
    rbm = make_rbm().fit(torch.tensor(binary[:50], requires_grad=True))
    H = rbm.transform(torch.tensor(binary[:50], requires_grad=True))
    expected = rbm.inverse_transform(H)
    assert torch.equal(rbm.inverse_transform(H.requires_grad_()), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_is_converted_to_float32(torch, make_rbm, binary, dtype):
    X = torch.tensor(binary[:50], dtype=torch.float32)
    actual = make_rbm().fit_transform(X.to(getattr(torch, dtype)))
    assert torch.equal(actual, make_rbm().fit_transform(X))


def test_n_jobs_in_inference_mode(torch, make_rbm, binary):
    rbm = make_rbm().fit(torch.tensor(binary[:50, 16:32]))
    expected = rbm.sample(1100, n_steps=1, random_state=0)
    with torch.inference_mode():
        actual = rbm.set_params(n_jobs=2).sample(1100, n_steps=1, random_state=0)
    assert torch.equal(actual, expected)


def test_a_device_without_float64_computes_in_numpy(torch, make_rbm, binary, monkeypatch):
    monkeypatch.setattr(arrays, "_TORCH_DEVICES_WITHOUT_FLOAT64", ("cpu",))
    X = torch.tensor(binary[:50], dtype=torch.int32)
    rbm, numpy_rbm = make_rbm().fit(X), make_rbm().fit(binary[:50])
    assert_allclose(rbm.transform(X).numpy(), numpy_rbm.transform(binary[:50]))
    assert_allclose(rbm.sample(3).numpy(), numpy_rbm.sample(3))


@pytest.mark.parametrize("device_name", ["device1", "no_float64"])
def test_integer_input_on_array_api_strict_devices(make_rbm, binary, device_name):
    xp = pytest.importorskip("array_api_strict", minversion="2.6")
    device = xp.Device(device_name)

    def compute_outputs(X, gates):
        rbm = make_rbm().fit(X)
        return rbm.transform(X), rbm.sample(2, gates=gates, return_means=True)

    with sklearn.config_context(array_api_dispatch=True):
        outputs = compute_outputs(
            xp.asarray(binary.astype(np.int32), device=device),
            xp.ones(8, dtype=xp.float32, device=device),
        )
    for actual, expected in zip(outputs, compute_outputs(binary, [1] * 8), strict=True):
        assert actual.device == device
        actual = np.from_dlpack(actual.to_device(xp.Device("CPU_DEVICE")))
        assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("algorithm", "n_moves"), [("cd", 0), ("pcd", 0), ("auto", 30)])
def test_only_metropolis_moves_synchronize_with_cuda(
    torch, make_rbm, binary, algorithm, n_moves
):
    if not torch.cuda.is_available():
        pytest.skip("requires a CUDA device")

    def count_synchronizations(batch_size):
        X = torch.tensor(binary, device="cuda")
        with pytest.warns() as records:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                make_rbm(n_iter=1, batch_size=batch_size, algorithm=algorithm).fit(X)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(record.message) for record in records)

    # With batch_size=2 there are 150 updates, of which every fifth makes a move.
    assert 0 < count_synchronizations(2) <= count_synchronizations(30) + n_moves
