"""Results of both estimators with default parameters except size, against BernoulliRBM."""

import time
from functools import partial

import numpy as np
from common import (
    compute_classification_error,
    count_saturated_gates,
    load_images,
    load_or_compute,
    make_logistic_regression,
    parse_arguments,
    sample_stratified_indices,
    write_table,
)
from sklearn.datasets import load_digits
from sklearn.neural_network import BernoulliRBM

from sklearn_caprbm import CapsuleRBM, SubspaceRBM, plot

SEEDS = range(3)

args = parse_arguments(__doc__, ["subspace", "capsule", "peer", "gaussian"])


def time_fit(rbm, X):
    start = time.perf_counter()
    return rbm.fit(X), time.perf_counter() - start


def summarize_seeds(runs):
    """Return the mean and the standard deviation of each metric over `runs`."""
    table = {name: [run[name] for run in runs] for name in runs[0]}
    return {k: f"{np.mean(v):.4g} +- {np.std(v, ddof=1):.2g}" for k, v in table.items()}


def save_figure(display, name):
    display.figure_.savefig(args.out / f"defaults_{name}.png")


def evaluate_subspace():
    X, y, *test = load_images("mnist", args.data)
    validation = X[50_000:], y[50_000:]

    def run_trial(n_rows, seed):
        rows = (
            slice(None) if n_rows == len(X) else sample_stratified_indices(y, n_rows, seed)
        )
        rbm, seconds = time_fit(SubspaceRBM(500, random_state=seed), X[rows])
        # With all rows in training, no validation set is left, so alpha keeps its default.
        options = {"alphas": (1,)} if n_rows == len(X) else {}
        error = compute_classification_error(
            rbm, (X[rows], y[rows]), validation, test, **options
        )
        distance = np.linalg.norm(rbm.reconstruct(test[0]) - test[0], axis=1).mean()
        active = (rbm.transform(test[0]) > 0.5).sum(axis=1).mean()
        names = "error", "reconstruction", "active", "seconds"
        return rbm, dict(zip(names, (error, distance, active, seconds), strict=True))

    for n_rows in 100, 1000, 10_000, 60_000:
        runs = [
            load_or_compute(
                args.out, f"defaults_{n_rows}_{seed}", partial(run_trial, n_rows, seed)
            )
            for seed in SEEDS
        ]
        yield {"rows": n_rows, **summarize_seeds([metrics for _, metrics in runs])}
    rbm = runs[0][0]
    save_figure(plot.FilterDisplay.from_estimator(rbm), "subspace_filters")
    spectra = plot.ActivitySpectrumDisplay.from_estimator(rbm, test[0][:300], test[1][:300])
    save_figure(spectra, "subspace_spectra")


def fit_and_score_capsules(name, rbm, X, y, X_test, y_test):
    rbm, seconds = load_or_compute(args.out, f"defaults_{name}", partial(time_fit, rbm, X))
    labeled, validation = (X[:10_000], y[:10_000]), (X[50_000:], y[50_000:])
    return rbm, {
        "error": compute_classification_error(rbm, labeled, validation, (X_test, y_test)),
        "reconstruction": float(abs(rbm.reconstruct(X_test) - X_test).mean()),
        "stuck": count_saturated_gates(rbm, X_test),
        "seconds": seconds,
    }


def evaluate_capsule():
    data = load_images("mnist", args.data)
    runs = [
        fit_and_score_capsules(f"capsule_{seed}", CapsuleRBM(random_state=seed), *data)
        for seed in SEEDS
    ]
    rbm = runs[0][0]
    X, y = data[2][:300], data[3][:300]
    save_figure(plot.ActivitySpectrumDisplay.from_estimator(rbm, X, y), "capsule_spectra")
    save_figure(plot.FilterDisplay.from_estimator(rbm), "capsule_filters")
    save_figure(plot.ProjectiveFieldDisplay.from_estimator(rbm, X), "capsule_fields")
    save_figure(plot.DecompositionDisplay.from_estimator(rbm, X[0]), "capsule_parts")
    save_figure(
        plot.ImageGridDisplay.from_estimator(rbm, random_state=0), "capsule_samples"
    )
    yield summarize_seeds([metrics for _, metrics in runs])


def evaluate_against_baseline():
    digits, labels = load_digits(return_X_y=True)
    datasets = {"digits": np.split(np.c_[digits / 16, labels], [1000, 1300])}
    datasets["digits"] = [(split[:, :-1], split[:, -1]) for split in datasets["digits"]]
    X, y, *test = load_images("fashion_mnist", args.data)
    datasets["fashion_mnist"] = (X[:10_000], y[:10_000]), (X[50_000:], y[50_000:]), test

    def run_trial(estimator, seed, splits):
        return compute_classification_error(
            estimator(random_state=seed).fit(splits[0][0]), *splits
        )

    def compute_errors(name, seed):
        return {
            estimator_class.__name__: load_or_compute(
                args.out,
                f"{estimator_class.__name__}_{name}_{seed}",
                partial(run_trial, estimator_class, seed, datasets[name]),
            )
            for estimator_class in (BernoulliRBM, SubspaceRBM, CapsuleRBM)
        }

    for name in datasets:
        yield {
            "data": name,
            **summarize_seeds([compute_errors(name, seed) for seed in SEEDS]),
        }


def evaluate_gaussian():
    data = load_images("fashion_mnist", args.data)
    classifier = make_logistic_regression(10).fit(data[0][:10_000], data[1][:10_000])
    for seed in range(5):
        rbm = CapsuleRBM(20, visible="gaussian", hidden="gaussian", random_state=seed)
        rbm, metrics = fit_and_score_capsules(f"gaussian_{seed}", rbm, *data)
        counts = np.bincount(classifier.predict(rbm.sample(500)), minlength=10)
        yield {"seed": seed, **metrics} | {
            "norm": float(np.linalg.norm(rbm.components_.reshape(320, -1), ord=2)),
            "classes_with_15": int((counts >= 15).sum()),
        }
    save_figure(
        plot.ImageGridDisplay.from_estimator(rbm, random_state=0), "gaussian_samples"
    )


EXPERIMENTS = {
    "subspace": evaluate_subspace,
    "capsule": evaluate_capsule,
    "peer": evaluate_against_baseline,
    "gaussian": evaluate_gaussian,
}
for name, run_experiment in EXPERIMENTS.items():
    if name in args.only:
        write_table(args.out / f"defaults_{name}.csv", list(run_experiment()))
