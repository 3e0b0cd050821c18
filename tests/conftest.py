import os

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads this on its first import.
os.environ["MPLBACKEND"] = "agg"

import numpy as np
import pytest
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from sklearn_caprbm import CapsuleRBM, SubspaceRBM

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker already occupies one core.
    threadpool_limits(1)
    # These limit PyTorch, which is imported later, and subprocesses.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"


@pytest.fixture(params=[CapsuleRBM, SubspaceRBM])
def estimator_class(request):
    """Each dense estimator class, for behavior that the two do not share."""
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def make_rbm():
    """A factory of small, seeded SubspaceRBMs with `size` units per gate."""

    def make_rbm(size=3, **params):
        defaults = {"n_components": 8, "n_iter": 3, "random_state": 0}
        return SubspaceRBM(**defaults | {"subspace_size": size} | params)

    return make_rbm


@pytest.fixture(scope="session")
def digits():
    """The 8 x 8 digit images, read-only, and their labels."""
    X, y = load_digits(return_X_y=True)
    X.flags.writeable = False
    return X, y


@pytest.fixture(scope="session")
def binary(digits):
    """The first 300 digit images, thresholded to 0 and 1, and read-only."""
    X = (digits[0][:300] > 7).astype(float)
    X.flags.writeable = False
    return X
