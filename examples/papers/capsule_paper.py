"""Figures 2 and 3 of Li and Zhu, by the paper's protocol, against a plain RBM."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
from common import (
    compute_classification_error,
    count_saturated_gates,
    load_images,
    load_or_compute,
    parse_arguments,
    write_table,
)
from sklearn.metrics import silhouette_score

from sklearn_caprbm import CapsuleRBM, plot
from sklearn_caprbm.families import Gaussian

PROTOCOL = {
    "algorithm": "pcd",
    "batch_size": 100,
    "n_iter": 20,
    "alpha": 0,
    "sparsity_target": None,
    "early_stopping": False,  # The test rows are only for the plotted curve.
    "random_state": 0,
}
MODELS = {
    "mnist": {"n_components": 40, "learning_rate": 0.02},
    "fashion_mnist": {
        "n_components": 20,
        "learning_rate": 0.005,
        "visible": Gaussian(adapts=False),
        "hidden": "gaussian",
    },
}
VARIANTS = {
    "mean_field": {"inference": "mean_field"},
    "exact": {},
    "plain": {"n_components": 640, "capsule_size": 0},
}

args = parse_arguments(__doc__, list(MODELS))


def run_experiment(params, X, y, X_test, y_test):
    rbm = CapsuleRBM(**PROTOCOL | params).fit(X, X_val=X_test)
    labeled, validation = (X[:10_000], y[:10_000]), (X[50_000:], y[50_000:])
    gates = rbm.transform(X_test)
    other_inference = "exact" if rbm.inference == "mean_field" else "mean_field"
    other_gates = rbm.to_numpy().set_params(inference=other_inference).transform(X_test)
    metrics = {
        "reconstruction": rbm.history_["validation_error"][-1],
        "error": compute_classification_error(
            rbm, labeled, validation, (X_test, y_test), (1, 0.01)
        ),
        "silhouette": float(silhouette_score(gates[:3000], y_test[:3000])),
        "stuck": count_saturated_gates(rbm, X_test),
        "inferences_disagree": float(((gates > 0.5) != (other_gates > 0.5)).mean()),
    }
    return rbm, rbm.sample(100, return_means=True), metrics


for name in args.only:
    data = load_images(name, args.data)
    X_test, y_test = data[2:]
    plotted_indices = np.concatenate(
        [np.flatnonzero(y_test == label)[:10] for label in range(10)]
    )
    figure, axes = plt.subplots(3, 3, figsize=(14, 11), layout="constrained")
    table = []
    for (variant, params), row in zip(VARIANTS.items(), axes, strict=True):
        job = partial(run_experiment, MODELS[name] | params, *data)
        rbm, samples, metrics = load_or_compute(args.out, f"capsule_{name}_{variant}", job)
        table.append({"model": variant, **metrics})
        plot.TrainingCurveDisplay.from_estimator(rbm, ax=row[0]).ax_.set_title(variant)
        plot.ImageGridDisplay(samples, n_columns=10).plot(row[1])
        plot.ActivitySpectrumDisplay.from_estimator(
            rbm, X_test[plotted_indices], y_test[plotted_indices], ax=row[2]
        )
    figure.savefig(args.out / f"capsule_{name}.png", dpi=80)
    write_table(args.out / f"capsule_{name}.csv", table)
