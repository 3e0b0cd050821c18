"""Tables 1 to 3 and Figure 2 of Tomczak and Gonczarek, by the paper's protocol.

The paper defines neither reconstruction error nor active units. Here they are the mean
Euclidean distance per image, and the mean number of gates with probability over 0.5.
"""

from functools import partial

import numpy as np
from common import (
    compute_classification_error,
    load_images,
    load_or_compute,
    parse_arguments,
    sample_stratified_indices,
    write_table,
)
from sklearn import config_context

from sklearn_caprbm import CapsuleRBM, SubspaceRBM, plot

PROTOCOL = {
    "algorithm": "cd",
    "learning_rate": 0.01,
    "learning_rate_schedule": "constant",
    "batch_size": 10,
    "alpha": 0,
    "sparsity_target": None,
    "early_stopping": "reconstruction",
    "n_iter_no_change": 10,
    "random_state": 0,
}
# The paper sets no limit. Validating after each epoch takes most of the time.
MAX_EPOCHS = {100: 1000, 1000: 300, 10_000: 60}

args = parse_arguments(__doc__, ["100", "1000", "10000"], device=True)
X, y, X_test, y_test = load_images("mnist", args.data)
validation = X[50_000:], y[50_000:]


def move_to_device(X):
    if args.device is None:
        return X
    import torch

    return torch.asarray(X, device=args.device)


def run_experiment(n_rows, subspace_size):
    rows = sample_stratified_indices(y, n_rows, seed=0)
    rbm = (
        SubspaceRBM(500, subspace_size=subspace_size)
        if subspace_size
        else CapsuleRBM(500, capsule_size=0)
    )
    rbm.set_params(n_iter=MAX_EPOCHS[n_rows], **PROTOCOL)
    with config_context(array_api_dispatch=args.device is not None):
        rbm = rbm.fit(
            move_to_device(X[rows]), X_val=move_to_device(validation[0])
        ).to_numpy()
    # The paper's penalties, interpreted as alpha.
    error = compute_classification_error(
        rbm, (X[rows], y[rows]), validation, (X_test, y_test), (0.1, 0.01, 0)
    )
    distances = np.linalg.norm(rbm.reconstruct(X_test) - X_test, axis=1)
    return rbm, {
        "rows": n_rows,
        "model": f"K={subspace_size}" if subspace_size else "RBM",
        "reconstruction": float(distances.mean()),
        "error": error,
        "active": float((rbm.transform(X_test) > 0.5).sum(axis=1).mean()),
        "epochs": rbm.n_iter_,
    }


for n_rows in map(int, args.only):
    runs = [
        load_or_compute(
            args.out,
            f"subspace_{n_rows}_{subspace_size}",
            partial(run_experiment, n_rows, subspace_size),
        )
        for subspace_size in (0, 3, 5, 7)
    ]
    write_table(args.out / f"subspace_{n_rows}.csv", [metrics for _, metrics in runs])
    gates = np.sort(np.random.default_rng(0).choice(500, 40, replace=False))
    display = plot.FilterDisplay.from_estimator(runs[1][0], gates=gates)
    display.figure_.savefig(args.out / f"subspace_{n_rows}_filters.png")
