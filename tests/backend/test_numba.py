"""Estimator methods on the Numba kernels, with threads, forks and broken installations."""

import multiprocessing
import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from sklearn_caprbm import CapsuleRBM
from sklearn_caprbm._backend import operations


def run_python(code, **environment):
    """Run `code` in a new interpreter with two threads, and return its output."""
    names = "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"
    environment = os.environ | dict.fromkeys(names, "2") | environment
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, env=environment, text=True, timeout=200).strip()


def fit_weights():
    """Fit a model that is large enough for every kernel to use threads."""
    X = np.random.default_rng(0).random((400, 500)) < 0.2
    return CapsuleRBM(batch_size=400, n_iter=2, random_state=0).fit(X).components_


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("visible", ["bernoulli", "gaussian", "ordinal"])
def test_methods_match_the_array_operations(make_rbm, digits, visible, dtype, monkeypatch):
    pytest.importorskip("numba")
    X = digits[0][:100, 16:48].astype(dtype)
    rbm = make_rbm(visible=visible, output="both").fit(X)
    methods = rbm.transform, rbm.reconstruct, rbm.free_energy, rbm.score_samples
    monkeypatch.setattr(operations, "_MIN_COMPILED_MULTIPLICATIONS", np.inf)
    array_results = [method(X) for method in methods]
    monkeypatch.setattr(operations, "_MIN_COMPILED_MULTIPLICATIONS", 0)
    monkeypatch.setattr(operations.Operations, "matmul", None)  # A fallback would raise.
    for method, expected in zip(methods, array_results, strict=True):
        tolerance = 1000 * np.finfo(dtype).eps * abs(expected).max()
        assert_allclose(method(X), expected, atol=tolerance)


def test_imputation_is_the_same_for_small_and_large_inputs(make_rbm, binary, rng):
    X = np.where(rng.random(binary.shape) < 0.5, np.nan, binary)
    rbm = make_rbm().fit(binary)
    assert_allclose(rbm.impute(X[:2]), rbm.impute(X)[:2])


def test_numpy_scalar_parameters_match_python_scalars(make_rbm, binary):
    def compute_outputs(int_type, float_type):
        rbm = make_rbm(
            n_iter=int_type(50),  # The number of updates, 150, overflows int8.
            batch_size=int_type(100),
            alpha=float_type(0.01),
            l1_ratio=float_type(0.5),
            learning_rate=float_type(0.1),
            sparsity_target=float_type(0.25),
        ).fit(binary)
        count = int_type(100)
        return (
            rbm.gibbs(binary, count),
            rbm.sample(count, n_steps=count),
            rbm.log_partition(n_chains=int_type(64), n_steps=count, method="ais").value,
        )

    outputs = compute_outputs(np.int8, np.longdouble), compute_outputs(int, float)
    for actual, expected in zip(*outputs, strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore:.*is multi-threaded, use of fork:DeprecationWarning")
def test_fit_is_the_same_in_threads_and_forks():
    pytest.importorskip("numba")
    with threadpool_limits(2):
        expected = fit_weights()
        tasks = (joblib.delayed(fit_weights)() for _ in range(2))
        results = joblib.Parallel(2, backend="threading")(tasks)
        if sys.platform == "linux":
            with multiprocessing.get_context("fork").Pool(1) as pool:
                results.append(pool.apply_async(fit_weights).get(timeout=100))
    for actual in results:
        assert_array_equal(actual, expected)


@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
def test_fit_in_a_fork_after_unrelated_parallel_numba_code():
    pytest.importorskip("numba")
    code = """
import os, numba, numpy
numba.njit(parallel=True)(lambda a: a.sum())(numpy.ones(10))
if not os.fork():
    from sklearn_caprbm import CapsuleRBM
    CapsuleRBM(n_iter=1).fit(numpy.eye(500))
    os._exit(0)
print(os.wait()[1])
"""
    assert run_python(code) == "0"


@pytest.mark.skipif(joblib.cpu_count() < 2, reason="requires 2 cores")
@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpool_limits_apply_to_the_kernels(user_api):
    launch = pytest.importorskip("sklearn_caprbm._backend.kernels.launch")
    with threadpool_limits(2):
        assert launch.ThreadCounter()(10**9) == min(2, launch.numba.get_num_threads())
        with threadpool_limits(1, user_api):
            assert launch.ThreadCounter()(10**9) == 1


def test_numba_is_imported_lazily_and_needs_no_writable_cache_directory():
    pytest.importorskip("numba")
    code = """
import sys, numpy
from sklearn_caprbm import SubspaceRBM
from sklearn_caprbm._backend.operations import choose_operations
SubspaceRBM(4, n_iter=1).fit_transform(numpy.eye(50))
print(sorted({"numba", "matplotlib"} & sys.modules.keys()))
operations = choose_operations(numpy.zeros(1), 1e9)
print(type(operations).__name__, operations.scan_columns(numpy.full((1, 1), 2.0))[0])
"""
    # This locator rejects every source file, as all do if no directory is writable.
    output = run_python(code, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator")
    assert output.splitlines() == ["[]", "CompiledOperations [2.]"]


def test_array_operations_are_used_if_importing_numba_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba", None)  # The import raises ImportError.
    monkeypatch.setattr(operations, "_has_numba", operations._has_numba.__wrapped__)
    assert operations.choose_operations(np.zeros(1), 1e9) is operations.ARRAY_OPERATIONS
