"""The backward pass against finite differences, and the forward one against the RBMs."""

from itertools import cycle

import numpy as np
import pytest
from brute_force import PAIRS, make_training_data
from numpy.testing import assert_allclose
from scipy import special

from sklearn_caprbm import CapsuleRBM, ConvolutionalRBM, DeepBeliefNetwork, SubspaceRBM
from sklearn_caprbm._backend.operations import ARRAY_OPERATIONS, choose_operations
from sklearn_caprbm._finetuning.losses import CrossEntropy, SquaredError
from sklearn_caprbm._finetuning.network import Network
from sklearn_caprbm._finetuning.optimizer import LayerOptimizer
from sklearn_caprbm._supervised.base import _make_layers

LOSSES = {
    "squared_error": (SquaredError(), np.array([[0.3, -1], [2, 0], [-1, 1], [0, 0.5]])),
    "cross_entropy": (
        CrossEntropy(np.array([3, 2])),
        np.array([[0.0, 1], [2, 0], [1, 1], [2, 1]]),
    ),
}


@pytest.fixture(params=["arrays", "kernels"])
def ops(request):
    if request.param == "arrays":
        return ARRAY_OPERATIONS
    pytest.importorskip("numba")
    return choose_operations(np.zeros(1), np.inf)


def make_capsule_rbm(**params):
    return CapsuleRBM(3, **{"capsule_size": 2, "n_iter": 1, "random_state": 0} | params)


def compute_reference_loss(name, raw_predictions):
    """Written from the definitions, without the package."""
    y = LOSSES[name][1]
    if name == "squared_error":
        return ((raw_predictions - y) ** 2).sum() / 2
    log_probabilities = (
        special.log_softmax(raw_predictions[:, ::2], 1),
        special.log_softmax(raw_predictions[:, 1:4:2], 1),
    )
    return -sum(
        output[range(4), codes].sum()
        for output, codes in zip(log_probabilities, y.T.astype(int), strict=True)
    )


def make_perturbed_network(model, X, name, ops, rng):
    """Return a float64 network with every parameter away from zero, and its inputs."""
    loss, y = LOSSES[name]
    x = model.fit(X)._model_state.encoder.encode(X[:4], np.float64).x
    network = Network.from_stack(_make_layers(model), 0, loss.fit_baseline(y, None))
    network = network.astype(np.float64).with_operations(ops)
    for array in network.get_parameters():
        array += rng.normal(0, 0.2, array.shape)
    return network, x


def compute_numerical_gradient(function, array):
    gradient = np.empty(array.shape)
    for index in np.ndindex(array.shape):
        array[index] += 1e-6
        above = function()
        array[index] -= 2e-6
        gradient[index] = (above - function()) / 2e-6
        array[index] += 1e-6
    return gradient


def check_gradients(network, x, name):
    loss, y = LOSSES[name]

    def make_dropout_mask(outputs):
        return 1.25 * (np.random.default_rng(1).random(outputs.shape) < 0.8)

    def compute_log_likelihood():
        return -compute_reference_loss(name, network.forward(x, make_dropout_mask)[0])

    raw_predictions, caches = network.forward(x, make_dropout_mask)
    targets = loss.encode_targets(y)
    assert_allclose(
        loss.compute_losses(raw_predictions, targets).sum(), -compute_log_likelihood()
    )
    gradients = network.backward(targets - loss.compute_means(raw_predictions), caches)
    for layer, cache, gradient in zip(network.layers, caches, gradients, strict=True):
        weights, bias = layer.weights.matrix, layer.hidden.bias
        row_gradients = gradient.reshape(len(cache.x), -1)
        pairs = [
            (weights, cache.x.T @ row_gradients[:, : weights.shape[1]]),
            (bias, row_gradients.sum(0)),
        ]
        if cache is caches[0]:
            pairs.append((x, layer.weights.project_to_visible(gradient)))
        for array, actual in pairs:
            expected = compute_numerical_gradient(compute_log_likelihood, array)
            assert abs(expected).max() > 1e-5
            assert_allclose(actual.reshape(array.shape), expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(("visible", "hidden"), [*PAIRS, ("ordinal", "bernoulli")])
def test_gradients_for_each_pair_of_families(ops, rng, visible, hidden):
    X = make_training_data("gaussian" if visible == "ordinal" else visible, 3)
    model = make_capsule_rbm(visible=visible, hidden=hidden)
    check_gradients(
        *make_perturbed_network(model, X, "squared_error", ops, rng), "squared_error"
    )


STACKS = {
    "plain": [
        make_capsule_rbm(capsule_size=0, output="both"),
        make_capsule_rbm(capsule_size=0),
    ],
    "gates": [
        SubspaceRBM(4, n_iter=1),
        make_capsule_rbm(hidden="gaussian"),
        SubspaceRBM(3, n_iter=1),
    ],
    "units": [
        SubspaceRBM(3, n_iter=1, output="units"),
        make_capsule_rbm(hidden="binomial"),
    ],
    "both": [
        make_capsule_rbm(output="both"),
        make_capsule_rbm(output="both", gate_weights=False),
        make_capsule_rbm(),
    ],
}


@pytest.mark.parametrize(("stack", "name"), [*zip(STACKS, cycle(LOSSES))])
def test_gradients_of_stacks(ops, rng, stack, name):
    model = DeepBeliefNetwork(STACKS[stack], random_state=0)
    check_gradients(
        *make_perturbed_network(model, make_training_data("bernoulli", 4), name, ops, rng),
        name,
    )


def make_convolutional_rbm(**params):
    return ConvolutionalRBM(2, **{"n_iter": 1, "sparsity_target": 0.1} | params)


@pytest.mark.parametrize(
    "layers",
    [
        [make_convolutional_rbm(input_shape=(5, 4, 1), kernel_size=2, grid=2)],
        [
            make_convolutional_rbm(
                input_shape=(10, 2), stride=2, grid=None, capsule_size=0
            ),
            make_capsule_rbm(),
        ],
        [
            make_convolutional_rbm(input_shape=(4, 5, 1), kernel_size=2, output="both"),
            make_convolutional_rbm(grid=1),
        ],
    ],
    ids=["pooled", "under a dense layer", "two"],
)
def test_gradients_of_convolutional_layers(ops, rng, layers):
    model = DeepBeliefNetwork(layers, random_state=0)
    check_gradients(
        *make_perturbed_network(
            model, make_training_data("bernoulli", 20), "squared_error", ops, rng
        ),
        "squared_error",
    )


@pytest.mark.parametrize("stack", STACKS)
def test_head_input_is_negative_log_probability_of_inactive_gate(ops, stack):
    X = make_training_data("bernoulli", 4)
    model = DeepBeliefNetwork(STACKS[stack], random_state=0).fit(X)
    network = (
        Network.from_stack(_make_layers(model), 0, np.zeros(3))
        .astype(np.float64)
        .with_operations(ops)
    )
    network.get_parameters()[-2][...] = np.eye(3)
    assert_allclose(network.predict_raw(X), -np.log1p(-model.transform(X)), rtol=1e-5)


def test_step_is_centered_gradient_scaled_by_input_and_output_factors(ops, rng):
    model, X = make_capsule_rbm(), rng.random((40, 5))
    network = Network.from_stack(
        _make_layers(model.set_params(visible="bernoulli").fit(X)), 0, np.zeros(2)
    )
    layer = network.astype(np.float64).with_operations(ops).layers[0]
    weights, bias = layer.weights.matrix.copy(), layer.hidden.bias.copy()
    gradient = rng.normal(size=(40, 9))
    LayerOptimizer(layer).take_step(X, gradient, 1.0)
    step = layer.weights.matrix - weights
    ratios = step / ((X - X.mean(0)).T @ gradient)
    assert ratios.min() > 0
    assert_allclose(ratios, np.outer(ratios[:, 0], ratios[0] / ratios[0, 0]))
    change_at_mean = (layer.hidden.bias - bias).reshape(-1) + X.mean(0) @ step
    assert_allclose(np.ptp(change_at_mean / gradient.sum(0) / ratios[0]), 0, atol=1e-9)
