"""Data, caching and scoring for the scripts in this directory."""

import argparse
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import fetch_openml
from sklearn.linear_model import LogisticRegression

OPENML_NAMES = {"mnist": "mnist_784", "fashion_mnist": "Fashion-MNIST"}


def parse_arguments(description, experiments, device=False):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="directory of .npz files; default OpenML")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--only", nargs="+", choices=experiments, default=experiments)
    if device:
        parser.add_argument("--device", help="train in PyTorch; needs SCIPY_ARRAY_API=1")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    return args


def load_images(name, data_directory):
    """Return training and test images in [0, 1], each followed by its labels."""
    if data_directory is None:
        X, y = fetch_openml(
            OPENML_NAMES[name],
            version=1,
            return_X_y=True,
            as_frame=False,
            parser="liac-arff",
        )
        X, y = X.astype(np.float32) / 255, y.astype(int)
        return X[:60_000], y[:60_000], X[60_000:], y[60_000:]
    # Keras's files have lower-case keys and square images.
    data = {key.lower(): a for key, a in np.load(data_directory / f"{name}.npz").items()}
    X, X_test = (
        data[k].reshape(-1, 784).astype(np.float32) / 255 for k in ("x_train", "x_test")
    )
    return X, data["y_train"], X_test, data["y_test"]


def load_or_compute(output_directory, name, compute):
    """Return the result cached under `name`, or call `compute` and cache its result."""
    path = output_directory / "finished" / f"{name}.joblib"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        joblib.dump(compute(), path.with_suffix(".partial"))
        path.with_suffix(".partial").replace(path)
    return joblib.load(path)


def sample_stratified_indices(y, n_rows, seed):
    """Return `n_rows` indices below 50,000, with equally many for each digit."""
    rng = np.random.default_rng(seed)
    class_indices = (np.flatnonzero(y[:50_000] == label) for label in range(10))
    selected = [
        rng.choice(indices, n_rows // 10, replace=False) for indices in class_indices
    ]
    return rng.permutation(np.concatenate(selected))


def make_logistic_regression(alpha):
    """Return a logistic regression with the penalty `alpha`."""
    return LogisticRegression(alpha=alpha, max_iter=500)


def compute_classification_error(
    rbm, train, validation, test, alphas=(1 / 0.3, 1, 0.1, 0.01)
):
    """Return the test error (%) of logistic regression, alpha chosen on validation rows."""
    train, validation, test = ((rbm.transform(X), y) for X, y in (train, validation, test))
    models = [make_logistic_regression(alpha).fit(*train) for alpha in alphas]
    best = max(models, key=lambda model: model.score(*validation))
    return 100 * (1 - best.score(*test))


def count_saturated_gates(rbm, X):
    """Return how many gates are on for under 2% or over 98% of the rows."""
    return int((abs(rbm.transform(X).mean(axis=0) - 0.5) > 0.48).sum())


def write_table(path, rows):
    """Print rows, which are dicts with the same keys, and save them as CSV."""
    formatted_rows = [
        [f"{v:.4g}" if isinstance(v, float) else str(v) for v in r.values()] for r in rows
    ]
    text = "".join(",".join(line) + "\n" for line in [list(rows[0]), *formatted_rows])
    path.write_text(text)
    print(text, flush=True)
