"""Test negative log-likelihood of the default fit, over three seeds.

The data directory has one ``.npz`` per data set, with ``X_train`` and ``X_test``. MNIST
is stochastically binarized once.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import logsumexp

from sklearn_caprbm import CapsuleRBM, SubspaceRBM

DATASET_NAMES = ["nltcs", "mushrooms", "dna", "nips", "mnist"]
RBMS = {"subspace": SubspaceRBM, "capsule": CapsuleRBM}


def load_splits(path):
    data, rng = np.load(path), np.random.default_rng(0)
    splits = data["X_train"], data["X_test"]
    if path.stem == "mnist":
        splits = [rng.integers(0, 255, X.shape, dtype=np.uint8) < X for X in splits]
    return [X.astype(np.float32) for X in splits]


def evaluate_model(rbm, train, test):
    """Return the test loss, and half the distance between the bounds on log Z."""
    log_z = rbm.fit(train).log_partition(n_steps=10_000)
    log_likelihoods = rbm.log_likelihood(test, log_partition=log_z)
    # If the distinct rows' probabilities sum to more than 1, AIS has missed a mode.
    excess = logsumexp(log_likelihoods[np.unique(test, axis=0, return_index=True)[1]])
    loss = max(excess, 0) - log_likelihoods.mean()
    return loss, (log_z.upper - log_z.lower) / 2


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", type=Path, required=True)
parser.add_argument("--only", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
parser.add_argument("--models", nargs="+", choices=RBMS, default=list(RBMS))
args = parser.parse_args()

for name in args.only:
    train_and_test = load_splits(args.data / f"{name}.npz")
    for model in args.models:
        runs = [
            evaluate_model(RBMS[model](random_state=seed), *train_and_test)
            for seed in range(3)
        ]
        losses, half_widths = np.transpose(runs)
        print(
            f"{name}, {model}: {losses.mean():.3f}, deviation {losses.std(ddof=1):.3f}, "
            f"bounds {half_widths.mean():.2f} to each side",
            flush=True,
        )
