"""`ReplayBuffer` is an unbiased, bounded sample of the rows that were added."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from sklearn_caprbm._backend.arrays import to_dense
from sklearn_caprbm._preprocessing import replay
from sklearn_caprbm._preprocessing.dataset import Dataset


def make_buffer(chunks, rng, weights=None):
    buffer = replay.ReplayBuffer()
    for index, chunk in enumerate(chunks):
        chunk_weights = None if weights is None else np.full(chunk.shape[0], weights[index])
        buffer = buffer.add(Dataset.from_array(chunk, chunk_weights), rng)
    return buffer


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_short_stream_is_stored_whole_in_few_segments(rng, convert):
    X = np.arange(500.0)[:, None]
    buffer = make_buffer(map(convert, np.split(X, 500)), rng)
    assert_array_equal(buffer.to_dataset(1000, rng).read_float64(), X)
    assert len(buffer.segments) <= np.log2(500) + 1
    rows, indices = buffer.sample(1000, rng)
    assert_array_equal(to_dense(rows)[indices], X.repeat(2, axis=0))


@pytest.mark.parametrize("n_chunks", [1, 400])
def test_long_stream_is_sampled_uniformly_within_max_bytes(rng, monkeypatch, n_chunks):
    monkeypatch.setattr(replay, "MAX_BYTES", 24 * 4000)  # 8 bytes of data, 16 of weights
    buffer = make_buffer(np.split(np.arange(200_000.0)[:, None], n_chunks), rng)
    assert 2700 < len(buffer) < 4200
    assert buffer.total_weight == pytest.approx(200_000, rel=0.1)
    quartiles = np.quantile(buffer.to_dataset(10**6, rng).read_float64(), [0.25, 0.5, 0.75])
    assert_allclose(quartiles / 200_000, [0.25, 0.5, 0.75], atol=0.05)


def test_rows_are_sampled_by_weight(rng):
    buffer = make_buffer([np.zeros((300, 1)), np.ones((50, 1))], rng, [0.5, 4.5])
    rows, indices = buffer.sample(1000, rng)
    assert rows[indices].mean() == pytest.approx(225 / 375, abs=0.002)


def test_adding_copies_the_rows_and_leaves_the_old_buffer_unchanged(rng):
    X = np.ones((5, 2))
    buffer = make_buffer([X], rng)
    X[:] = 7
    assert len(buffer.add(Dataset.from_array(X), rng)) == 10
    assert_array_equal(buffer.to_dataset(10, rng).read_float64(), np.ones((5, 2)))
