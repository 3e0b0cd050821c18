"""Each compiled kernel agrees with its array implementation on the same inputs."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

numba = pytest.importorskip("numba")

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm._backend.kernels import vector_math, vectors
from sklearn_caprbm._backend.kernels.operations import CompiledOperations
from sklearn_caprbm._backend.operations import ARRAY_OPERATIONS
from sklearn_caprbm._backend.random import make_random
from sklearn_caprbm._model.hidden import HiddenLayer
from sklearn_caprbm.families import Bernoulli, Binomial, Gaussian, Poisson

# (n_rows, n_inputs, n_outputs). These reach the untiled loops for few rows or columns,
# partial vectors and tiles, and the split of the inner axis between threads.
SHAPES = [
    (1, 1, 1),
    (3, 7, 5),
    (2, 900, 333),
    (50, 300, 16),
    (20, 1101, 515),
    (200, 130, 701),
]


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


def make_operations(n_threads=2, is_training=False):
    ops = CompiledOperations(is_training)
    ops.count_threads = lambda _: n_threads
    return ops


def make_hidden_layer(family, bias):
    return HiddenLayer(family, bias, 0 * bias[0]).with_operations(make_operations())


def make_visible_layers(X, visible, dtype):
    """Return the array version and the compiled version of one visible layer."""
    rbm = CapsuleRBM(1, visible=visible, n_iter=0, random_state=0).fit(X.astype(dtype))
    layer = rbm._make_model().visible
    return layer, layer.with_operations(make_operations())


def assert_within_rounding(actual, expected, dtype):
    assert actual.shape == expected.shape
    tolerance = 40 * np.finfo(dtype).eps * abs(expected).max(initial=1)
    assert abs(actual - expected).max(initial=0) <= tolerance


def assert_matches_array_operation(name, dtype, *arguments, is_training=False):
    """Compare the results and the mutated arguments, which no thread count may change."""

    def run_operation(ops):
        copies = deepcopy(arguments)
        result = getattr(ops, name)(*copies)
        values = *(result if isinstance(result, tuple) else [result]), *copies
        return [value for value in values if isinstance(value, np.ndarray)]

    compiled = [run_operation(make_operations(n, is_training)) for n in (1, 2, 5)]
    for expected, serial, *threaded in zip(
        run_operation(ARRAY_OPERATIONS), *compiled, strict=True
    ):
        assert serial.dtype == expected.dtype
        assert_within_rounding(serial, expected, dtype)
        for actual in threaded:
            assert np.array_equal(actual, serial)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("density", "is_training"), [(0, False), (0.05, True), (1, False)])
def test_matrix_products(rng, shape, density, is_training, dtype):
    n_rows, *widths = shape
    W = rng.standard_normal(widths, dtype)
    x, h = (
        rng.random((n_rows, n), dtype) * (rng.random((n_rows, n)) < density) for n in widths
    )
    for arguments in (x, W), (x, W, W[0]), (h, W.T, W[:, 0]), (x[:, ::2], W[::2, ::3]):
        assert_matches_array_operation("matmul", dtype, *arguments, is_training=is_training)
    assert_matches_array_operation("add_outer", dtype, W, x, h)


def test_products_of_strided_views_write_only_inside_the_view(rng):
    W, x, h = (rng.standard_normal(shape) for shape in ((90, 200), (9, 180), (9, 200)))
    expected, ops = W.copy(), make_operations()
    expected[1:-1, 3:140] += x[:, 4::2].T @ h[:, 3:140]
    ops.add_outer(W[1:-1, 3:140], x[:, 4::2], h[:, 3:140])
    assert_within_rounding(W, expected, float)
    assert_within_rounding(ops.matmul(x[:, ::2], W[:, ::2]), x[:, ::2] @ W[:, ::2], float)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_update_kernels(rng, shape):
    dtype = np.float32  # Training has no other dtype.
    n_rows, n_inputs, n_outputs = shape
    x, states = (rng.random((n_rows, n), dtype) for n in (n_inputs, n_outputs))
    input_mean, input_scales = rng.random((2, n_inputs), dtype)
    hidden_mean, step_sizes = rng.random((2, n_outputs), dtype)
    row_weights, W = rng.random(n_rows, dtype), rng.random((n_inputs, n_outputs), dtype)
    means = input_mean, hidden_mean
    calls = [
        ("factor_gradient", x, states, row_weights, input_mean, input_scales, step_sizes),
        ("recenter_biases", input_scales, step_sizes, x, states, *means),
        ("add_sparsity_gradient", states, 2 * hidden_mean - 0.5, 0.2, 0.5, 0.01, 0.1),
        ("update_moving_average", hidden_mean, states, 0.9, 0.2, False),
        ("update_moving_average", hidden_mean, states, 0.9, 0.2, True),
        *(
            ("shrink_weights", W - 0.5, target, step_sizes, l1, input_scales, *means)
            for target, l1 in [(None, None), (W[::-1], hidden_mean / 5)]
        ),
    ]
    for name, *arguments in calls:
        assert_matches_array_operation(name, dtype, *arguments)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions(rng, shape, dtype):
    x = rng.random(shape[:2], dtype)
    assert_matches_array_operation("scan_columns", dtype, (x - 0.3) * (x < 0.6))
    assert_matches_array_operation("scan_columns", dtype, (200 * x).astype(np.uint8))
    assert_matches_array_operation("logsumexp", dtype, 300 * x - 1000)


@pytest.mark.parametrize("size", [0, 1, 6])
@pytest.mark.parametrize("gate_weights", [False, True])
def test_binary_deltas(rng, size, gate_weights, dtype):
    n_gates = 37
    gate_logits = 8 * rng.standard_normal((9, n_gates), dtype)
    unit_logits = 8 * rng.standard_normal((9, size, n_gates), dtype)
    perturbations = rng.standard_normal((150, max(size + gate_weights, 1) * n_gates), dtype)
    max_change = float(abs(perturbations).reshape(150, -1, n_gates).sum(1).max())
    assert_matches_array_operation(
        "compute_binary_deltas", dtype, gate_logits, unit_logits, perturbations, max_change
    )


@pytest.mark.parametrize(
    "family", [Bernoulli(), Binomial(5), Gaussian(), Poisson()], ids=repr
)
@pytest.mark.parametrize(
    ("size", "n_gates", "n_filters"), [(0, 5, 1), (3, 37, 3), (3, 1, 4), (150, 17, 151)]
)
def test_hidden_layer(rng, family, size, n_gates, n_filters, dtype):
    bias = rng.standard_normal((size + 1, n_gates), dtype)
    preactivations = rng.standard_normal((11, n_filters * n_gates), dtype)
    preactivations[0] *= 5 if isinstance(family, Poisson) else 100

    def compute_outputs(layer):
        logits, units = layer.compute_gate_logits(preactivations.copy(), bias / 2)
        gates, _ = layer.infer_exactly(preactivations.copy())
        log_factors = layer.compute_log_factors(preactivations.copy())
        states = layer.stack_states(gates, units, bias.reshape(-1))
        return logits, units, gates, log_factors, states

    compiled = make_hidden_layer(family, bias)
    outputs = map(compute_outputs, (compiled, compiled.with_operations(ARRAY_OPERATIONS)))
    for actual, expected in zip(*outputs, strict=True):
        # The first row is far larger than the others, so each row has its own tolerance.
        for actual_row, expected_row in zip(actual, expected, strict=True):
            assert_within_rounding(actual_row, expected_row, dtype)


@pytest.mark.parametrize("method", ["compute_means", "compute_log_partitions"])
def test_visible_layer_with_every_family(rng, method, dtype):
    names = ["bernoulli", "binomial", "poisson", "gaussian", "categorical", "ordinal"] * 3
    X = rng.integers(0, np.arange(18) ** 2 // 5 + 2, (300, 18))
    layers = make_visible_layers(X, dict(enumerate(names)), dtype)
    logits = 3 * rng.standard_normal((37, layers[0].layout.n_inputs), dtype)
    expected, actual = (getattr(layer, method)(logits) for layer in layers)
    eps = np.finfo(dtype).eps
    assert_allclose(actual, expected, rtol=40 * eps, atol=8 * eps)


@numba.njit
def apply_elementary_functions(x):
    """Replace the three rows of x with their exp, log and sin, in one compilation."""
    for j in range(0, x.shape[1], vectors.LANES):
        vectors.store(x, (0, j), vector_math.exp(vectors.load(x, (0, j))))
        vectors.store(x, (1, j), vector_math.log(vectors.load(x, (1, j))))
        vectors.store(x, (2, j), vector_math.sin(vectors.load(x, (2, j))))


def test_elementary_functions(dtype):
    x = np.array(
        [
            np.linspace(-40, 88, 10_001),
            np.r_[np.geomspace(1e-30, 1e30, 9002), np.linspace(0.5, 2, 999)],
            np.linspace(-np.pi / 2, np.pi / 2, 10_001),
        ],
        dtype,
    )
    expected = [
        function(row.astype(float))
        for function, row in zip((np.exp, np.log, np.sin), x, strict=True)
    ]
    apply_elementary_functions(x)
    assert_allclose(x, expected, rtol=4 * np.finfo(dtype).eps)


def test_overflow_and_nan_propagate(dtype):
    layer = make_hidden_layer(Poisson(), np.zeros((2, 1), dtype))
    log_factors = layer.compute_log_factors(np.array([[1e3], [np.nan]], dtype))
    assert not np.isfinite(log_factors).any()
    layer = replace(layer, family=Bernoulli())
    assert np.isnan(layer.infer_exactly(np.full((1, 1), np.nan, dtype))[0]).all()


def sample_units(family, mean, random, shape=(1000, 3, 100), dtype=np.float32):
    """Sample units of `shape` (n_rows, units per gate, n_gates) with all gates on."""
    n_rows, size, n_gates = shape
    layer = make_hidden_layer(family, np.zeros((size + 1, n_gates), dtype))
    gates, means = np.ones((n_rows, n_gates), dtype), np.full(shape, mean, dtype)
    return layer.sample_states(gates, means, random)[:, :-n_gates]


@pytest.mark.parametrize(
    ("family", "distribution"),
    [
        (Bernoulli(), stats.bernoulli(0.3)),
        (Bernoulli(), stats.bernoulli(1e-3)),
        (Binomial(9), stats.binom(9, 0.7)),
        (Binomial(100), stats.binom(100, 0.2)),
        (Gaussian(), stats.norm(2)),
        *((Poisson(), stats.poisson(rate)) for rate in (0.01, 3, 36, 500)),
    ],
)
def test_unit_samples_pass_a_chi_squared_test(family, distribution, dtype):
    random = make_random((0,), np.zeros(1))
    samples = sample_units(family, distribution.mean(), random, dtype=dtype).reshape(-1)
    edges = np.unique(distribution.ppf(special.ndtr(np.linspace(-4, 4, 41))))
    edges = edges[distribution.sf(edges) > 1e-5]
    counts = np.bincount(edges.searchsorted(samples), minlength=len(edges) + 1)
    expected = np.diff(np.r_[0, distribution.cdf(edges), 1]) * len(samples)
    assert stats.chisquare(counts, expected).pvalue > 1e-4


def test_samples_are_independent_across_entries_and_calls():
    random = make_random((1,), np.zeros(1))
    samples = np.array([sample_units(Gaussian(), 0, random, (512, 1, 512)) for _ in "ab"])
    for centered in samples, samples**2 - 1:
        spectra = np.fft.rfft2(centered / centered.std())
        # The correlation at every shift of rows and columns, in standard errors.
        z_scores = np.fft.irfft2(spectra * spectra[0].conj()) / 512
        z_scores[0, 0, 0] = 0
        assert abs(z_scores).max() < 5.8


def test_gates_are_sampled_independently_of_their_units():
    layer = make_hidden_layer(Bernoulli(), np.zeros((3, 21), np.float32))
    gates = np.full((20_000, 21), 0.3, np.float32)
    units = np.full((20_000, 2, 21), 0.6, np.float32)
    states = layer.sample_states(gates, units, make_random((0,), gates)).reshape(-1, 3, 21)
    assert_allclose(states.mean(0), np.repeat([[0.18], [0.18], [0.3]], 21, 1), atol=0.015)
    assert (states[:, :2] <= states[:, 2:]).all()
    assert_allclose(states.prod(1).mean(), 0.3 * 0.6**2, atol=0.002)


def test_categorical_samples_follow_their_probabilities(rng, dtype):
    X = rng.integers(0, [1, 2, 5, 30], (999, 4))
    layer, compiled = make_visible_layers(X, "categorical", dtype)
    logits = np.tile(rng.standard_normal(layer.layout.n_inputs, dtype), (50_001, 1))
    means, random = layer.compute_means(logits), make_random((0,), logits)
    for x in compiled.sample(logits, random), compiled.sample_from_means(means, random):
        assert_array_equal(np.add.reduceat(x, [0, 1, 3, 8], axis=1), 1)
        assert_allclose(x.mean(0), means[0], atol=0.008)
        assert abs(np.corrcoef(x[:, 1:8].T)[:2, 2:]).max() < 0.02
