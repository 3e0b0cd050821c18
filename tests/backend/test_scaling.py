"""Parallel execution leaves results unchanged, and large inputs need bounded memory."""

import tracemalloc
from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal
from scipy import sparse

from sklearn_caprbm._backend import row_blocks


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_results_do_not_depend_on_n_jobs(make_rbm, binary, monkeypatch):
    monkeypatch.setattr(row_blocks, "_BLOCK_ENTRIES", 2**12)  # At most 64 rows per block.

    def compute_outputs(n_jobs):
        rbm = make_rbm(n_jobs=n_jobs, algorithm="pcd").fit(binary)
        methods = rbm.transform, rbm.score_samples, rbm.gibbs, rbm.reconstruct
        return (
            *(method(binary) for method in methods),
            rbm.sample(1100, n_steps=3),
            rbm.log_partition(n_steps=20, n_chains=100).value,
        )

    for actual, expected in zip(compute_outputs(2), compute_outputs(None), strict=True):
        assert_array_equal(actual, expected)


def test_a_memmap_is_read_in_blocks(make_rbm, rng, tmp_path):
    shape = 80_000, 500
    (255 * rng.integers(0, 2, shape, dtype=np.uint8)).tofile(tmp_path / "X")
    X = np.memmap(tmp_path / "X", np.uint8, "r", shape=shape)
    rbm = make_rbm(1, n_components=2, n_iter=1, batch_size=500, algorithm="cd")
    rbm.fit(X[:1000]).transform(X[:1000])  # Loading the kernels must not be measured.
    assert measure_peak_bytes(lambda: rbm.fit(X).transform(X)) < X.nbytes


def test_sparse_input_is_densified_in_blocks(make_rbm):
    X = sparse.random_array((3000, 10_000), density=1e-3, format="csr", rng=0)
    rbm = make_rbm(1, n_components=2, n_iter=1, batch_size=50, algorithm="cd", verbose=1)
    max_bytes = 48e6  # Even the 800 scored rows would take 64e6 bytes if dense.
    assert measure_peak_bytes(lambda: rbm.fit(X).score_samples(X[:800])) < max_bytes


def test_bias_calibration_of_wide_rows_needs_little_memory(make_rbm):
    X = sparse.random_array((60, 30_000), density=0.001, format="csr", rng=0) > 0
    rbm = make_rbm(n_iter=1).partial_fit(X)
    # A long stream stores 2,048 chain states, whose visible logits would take 234 MiB.
    state = rbm._model_state
    assert state.calibration == "pending"
    rbm._model_state = replace(state, chain_states=state.chain_states[np.arange(2048) % 50])
    assert (
        measure_peak_bytes(lambda: rbm.sample(2, gates=np.ones(8), n_steps=1)) < 50 * 2**20
    )
