"""Generated real-valued data, of kinds that no public set of the scorecard covers.

Each function returns 3,000 rows and their classes.
"""

import numpy as np

N_ROWS = 3000
N_CLASSES = 5


def make_common_factor(n_features=300, factor_scale=10.0):
    """Class patterns and unit noise, plus one factor common to all columns."""
    rng = np.random.default_rng(0)
    y = rng.integers(N_CLASSES, size=N_ROWS)
    patterns = rng.normal(0, 0.25, (N_CLASSES, n_features))
    noise = rng.normal(size=(N_ROWS, n_features))
    return patterns[y] + noise + rng.normal(0, factor_scale, (N_ROWS, 1)), y


def make_log_scale():
    """Positive values whose logarithms have a common factor."""
    X, y = make_common_factor(factor_scale=4.0)
    return 100 * np.exp(0.3 * X), y


def make_many_zeros():
    """The data of `make_log_scale`, with 40% of the values set to zero."""
    X, y = make_log_scale()
    return X * (np.random.default_rng(1).random(X.shape) > 0.4), y


def make_signals(length=64):
    """Noisy sine waves with a random phase and offset. The class sets the frequency."""
    rng = np.random.default_rng(0)
    y = rng.integers(N_CLASSES, size=N_ROWS)
    angles = (0.4 + 0.05 * y[:, None]) * np.arange(length) + rng.uniform(0, 7, (N_ROWS, 1))
    return np.sin(angles) + rng.normal(rng.normal(size=(N_ROWS, 1)), 0.5, angles.shape), y
