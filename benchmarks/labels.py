"""The results of doc/labels.rst, on the test splits of the full data sets."""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scoring.baselines import BASELINES
from scoring.datasets import load_data
from scoring.jobs import evaluate_predictor, split_targets
from sklearn.callback import FitCallback
from sklearn.frozen import FrozenEstimator

from sklearn_caprbm import (
    CapsuleRBM,
    DeepBeliefNetwork,
    RBMClassifier,
    RBMRegressor,
    SubspaceRBM,
)

# Ablations: each changes one property of the RBM that the default fit selected.
VARIANTS = {
    "random": lambda rbm: SubspaceRBM(rbm.n_components, n_iter=0),
    "plain": lambda rbm: CapsuleRBM(
        3 * rbm.n_components, capsule_size=0, n_iter=rbm.n_iter
    ),
    "deep": lambda rbm: DeepBeliefNetwork(
        [SubspaceRBM(n, n_iter=rbm.n_iter) for n in (rbm.n_components, 256)]
    ),
    "unused": FrozenEstimator,  # Fine-tuned without the unlabeled rows.
}


def load_splits(name, data_directory):
    if not name.endswith("mnist"):
        return split_targets(load_data(name, data_directory))
    arrays = np.load(data_directory / f"{name}.npz")
    return [(arrays[f"X_{part}"], arrays[f"y_{part}"]) for part in ("train", "test")]


def fit_and_report(row, name, fit, test):
    start = time.perf_counter()
    model = fit()
    seconds, metrics = time.perf_counter() - start, evaluate_predictor(model, *test)
    summary = "   ".join(f"{metric} {value:.4g}" for metric, value in metrics.items())
    print(f"{row:20}{name:10}{summary}   {seconds:.0f} s", flush=True)
    return model


def compare_models(row, args):
    """Compare models on `row`: "dataset", or "dataset:n_labels" to hide the others."""
    name, _, n_labels = row.partition(":")
    (X, y), test = load_splits(name, args.data)
    X_unlabeled = None
    if n_labels:
        order = np.random.default_rng(args.seed).permutation(len(y))
        labeled_indices, unlabeled_indices = np.split(order, [int(n_labels)])
        X, y, X_unlabeled = (
            X.take(labeled_indices, axis=0),
            y[labeled_indices],
            X.take(unlabeled_indices, axis=0),
        )
    estimator_class = RBMRegressor if y.dtype.kind == "f" else RBMClassifier

    def fit(estimator, X_unlabeled=X_unlabeled):
        return estimator_class(estimator, random_state=args.seed).fit(
            X, y, X_unlabeled=X_unlabeled
        )

    rbm = fit_and_report(row, "default", partial(fit, None), test).estimator_
    for model_name in args.against:
        if model_name in BASELINES:
            fit_and_report(
                row, model_name, partial(BASELINES[model_name]().fit, X, y), test
            )
        else:
            unlabeled = None if model_name == "unused" else X_unlabeled
            fit_and_report(
                row, model_name, partial(fit, VARIANTS[model_name](rbm), unlabeled), test
            )


class TimeToErrorCallback(FitCallback):
    """Stops fine-tuning at the first epoch that reaches `target_error`, and times it."""

    def __init__(self, target_error, test):
        self.target_error = target_error
        self.test = test
        self.seconds = 0.0
        self.is_reached = False

    def setup(self, estimator, context):
        self.start = time.perf_counter()

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        if context.task_name != "epoch" or self.is_reached:
            return False
        self.seconds += time.perf_counter() - self.start
        self.is_reached = (
            evaluate_predictor(fitted_estimator, *self.test)["error %"] <= self.target_error
        )
        self.start = time.perf_counter()
        return self.is_reached

    on_fit_task_begin = teardown = lambda self, estimator, context: None


def benchmark_time_to_error(args):
    (X, y), test = load_splits("mnist", args.data)
    RBMClassifier(max_updates=20).fit(X[:100], y[:100])  # Load the kernels.
    start = time.perf_counter()
    baseline = BASELINES["mlp"]().fit(X, y)
    seconds = time.perf_counter() - start
    target_error = evaluate_predictor(baseline, *test)["error %"]
    callback = TimeToErrorCallback(target_error, test)
    RBMClassifier(random_state=args.seed).set_callbacks(callback).fit(X, y)
    print(f"MLPClassifier ends at {target_error:.2f}% after {seconds:.1f} s.")
    if callback.is_reached:
        print(f"RBMClassifier reaches that error after {callback.seconds:.1f} s.")
        print(f"That is {seconds / callback.seconds:.1f} times as fast.")
    else:
        print("RBMClassifier does not reach that error.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    rows = ["mnist", "mnist:1000", "mnist:100", "fashion_mnist", "adult", "housing", "race"]
    parser.add_argument(
        "--data", type=Path, required=True, help="the scorecard's data directory"
    )
    parser.add_argument(
        "--rows",
        nargs="+",
        default=rows,
        help="a data set such as adult, adult:200 for 200 labels, or race",
    )
    parser.add_argument(
        "--against",
        nargs="*",
        default=["linear"],
        choices=[*VARIANTS, "mlp", "linear", "boosted"],
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="seed of the fits and the labeled subset"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for row in args.rows:
        benchmark_time_to_error(args) if row == "race" else compare_models(row, args)


if __name__ == "__main__":
    main()
