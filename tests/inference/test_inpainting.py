"""Convolutional models initialize missing pixels from their neighbors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import convolve

from sklearn_caprbm import ConvolutionalRBM
from sklearn_caprbm._inference.inpainting import inpaint, sum_neighbors
from sklearn_caprbm._model.patches import PatchGrid


def inpaint_columns(X, is_missing):
    """Return the binary sequences X, with the columns in `is_missing` inpainted."""
    model = ConvolutionalRBM(2, n_iter=0).fit(X.repeat(20, axis=0))._make_model()
    missing_mask = np.broadcast_to(is_missing, X.shape)
    return inpaint(model, np.where(missing_mask, 0.5, X), missing_mask, X.mean(axis=0))


def test_neighbors_are_summed_within_each_channel(rng):
    x, patches = rng.random((2, 5, 6, 3)), PatchGrid((5, 6), 3, (4, 4), (2, 2))
    actual = sum_neighbors(x.reshape(2, -1), patches).reshape(x.shape)
    kernel = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]])[None, :, :, None]
    assert_allclose(actual[:, 1:-1, 1:-1], convolve(x, kernel)[:, 1:-1, 1:-1])


@pytest.mark.parametrize("run_length", [1, 10])
def test_inpainting_continues_alternation_and_runs(run_length):
    X = np.float32((np.arange(40) // run_length + np.arange(2)[:, None]) % 2)
    assert_allclose(inpaint_columns(X, np.arange(40) % 10 == 5), X, atol=0.1)


def test_inpainting_reaches_the_center_of_a_wide_missing_region():
    X = np.float32(np.arange(60) // 20 == np.arange(3)[:, None])
    assert_allclose(inpaint_columns(X, abs(np.arange(60) - 30) < 4), X, atol=0.1)
