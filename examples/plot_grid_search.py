"""
Grid search into logistic regression
====================================

Both estimators feed their gate probabilities to a classifier, from raw pixel values.
The data is scikit-learn's digits, or MNIST if you give the path of an ``.npz`` file
with ``X_train``, ``y_train``, ``X_test`` and ``y_test``.
"""

import argparse
import tempfile

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from sklearn_caprbm import CapsuleRBM, SubspaceRBM

parser = argparse.ArgumentParser()
parser.add_argument("mnist", nargs="?", help="path of mnist.npz")
parser.add_argument("--rows", type=int, default=10_000, help="MNIST training rows")
args = parser.parse_args()

if args.mnist:
    # Keras's file has lower-case keys and square images.
    data = {key.lower(): array for key, array in np.load(args.mnist).items()}
    X_train, X_test = (data[key].reshape(-1, 784) for key in ("x_train", "x_test"))
    X_train = X_train[: args.rows]
    y_train = data["y_train"][: args.rows]
    y_test = data["y_test"]
    searches = [(CapsuleRBM, [40]), (SubspaceRBM, [500])]
    n_iter = "auto"
else:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    searches = [(CapsuleRBM, [20, 40]), (SubspaceRBM, [128, 256])]
    n_iter = 100  # Enough for features. The default trains longer, for a better density.

for estimator, sizes in searches:
    steps = [
        ("rbm", estimator(n_iter=n_iter, random_state=0)),
        ("logistic", LogisticRegression(max_iter=1000)),
    ]
    grid = {"rbm__n_components": sizes, "logistic__alpha": [1, 0.1, 0.01]}
    # The cache fits each RBM once for all penalties.
    with tempfile.TemporaryDirectory() as cache:
        search = GridSearchCV(Pipeline(steps, memory=cache), grid, cv=3)
        search.fit(X_train, y_train)
    accuracy = search.score(X_test, y_test)
    print(f"{estimator.__name__}: test accuracy {accuracy:.2%} with {search.best_params_}")
