"""The results of doc/images.rst, on the test splits of the full data sets."""

import argparse
import logging
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.linear_model import LogisticRegression

from sklearn_caprbm import ConvolutionalRBM, RBMClassifier

SHAPES = {"mnist": (28, 28, 1), "fashion_mnist": (28, 28, 1), "cifar_small": (32, 32, 3)}
# The plain models have as many gates as the default, and as many weights.
MODELS = {
    "default": {},
    "noisy": {"noise": 0.7},
    "plain": {"capsule_size": 0},
    "plain192": {"capsule_size": 0, "n_components": 192},
}


def load_splits(name, args):
    arrays = np.load(args.data / f"{name}.npz")
    order = np.random.default_rng(args.seed).permutation(len(arrays["y_train"]))
    train = arrays["X_train"][order], arrays["y_train"][order]
    return train, (arrays["X_test"], arrays["y_test"])


def time_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def benchmark_features(row, args):
    """Evaluate the features on `row`, which has the form "dataset:n_images"."""
    name, _, n_rows = row.partition(":")
    train, (X_test, y_test) = load_splits(name, args)
    X, y = (part[: int(n_rows)] for part in train)
    for model in args.models:
        rbm = ConvolutionalRBM(
            input_shape=SHAPES[name], random_state=args.seed, **MODELS[model]
        )
        _, seconds = time_call(rbm.fit, X)
        Z, Z_test = (rbm.transform(part.astype(np.float32)) for part in (X, X_test))
        error = 1 - LogisticRegression(max_iter=1000).fit(Z, y).score(Z_test, y_test)
        print(f"{row:22}{model:10}error {error:.2%}   fit {seconds:.0f} s", flush=True)
        if rbm.capsule_size:
            correlations = np.array([np.corrcoef(units)[0, 1] for units in rbm.components_])
            print(
                f"{'':32}gates whose units correlate above 0.9: "
                f"{np.mean(correlations > 0.9):.0%}"
            )


def benchmark_fine_tuning(args):
    train, test = load_splits("mnist", args)
    model = RBMClassifier(
        ConvolutionalRBM(input_shape=SHAPES["mnist"]), random_state=args.seed
    )
    _, seconds = time_call(model.fit, *train)
    print(
        f"RBMClassifier on MNIST: error {1 - model.score(*test):.2%}   fit {seconds:.0f} s"
    )


def benchmark_motifs(args):
    rng = np.random.default_rng(args.seed)
    X, true_motifs = rng.choice(list("ACGT"), (2000, 100)), rng.choice(list("ACGT"), (3, 8))
    for motif in true_motifs:
        for row in np.flatnonzero(rng.random(len(X)) < 0.5):
            start = rng.integers(93)
            X[row, start : start + 8] = motif
    rbm, seconds = time_call(ConvolutionalRBM(random_state=args.seed).fit, X)
    filters = rbm.components_.reshape(-1, *rbm.kernel_shape_)
    consensus_sequences = [
        "".join(letters) for letters in rbm.input_values_[filters.argmax(axis=2)]
    ]
    counts = [
        sum("".join(motif) in sequence for sequence in consensus_sequences)
        for motif in true_motifs
    ]
    print(f"Filters that spell each motif: {counts}   fit {seconds:.0f} s")


def benchmark_density(args):
    """Model 12 x 12 gray patches: two photos' left halves to train, right to test."""
    photos = [image.mean(axis=2)[::2, ::2] for image in load_sample_images().images]
    train, test = (
        np.concatenate(
            [
                extract_patches_2d(
                    np.hsplit(photo, 2)[half],
                    (12, 12),
                    max_patches=500,
                    random_state=args.seed,
                )
                for photo in photos
            ]
        ).reshape(-1, 144)
        for half in (0, 1)
    )
    print(f"Gaussian: {-LedoitWolf().fit(train).score(test) / 144:.2f} nats a pixel")
    for model in "default", "noisy":
        rbm = ConvolutionalRBM(
            input_shape=(12, 12, 1), random_state=args.seed, **MODELS[model]
        )
        log_z = rbm.fit(train).log_partition(n_chains=16, n_steps=500)
        loss = -rbm.log_likelihood(test, log_partition=log_z).mean()
        bound_width = log_z.upper - log_z.lower
        print(f"{model}: {loss / 144:.2f}, with bounds {bound_width / 144:.2f} apart")


def benchmark_against_learnergy(args):
    """Time one epoch of each model, with 192 filters of 7 x 7, at two batch sizes."""
    import torch
    from learnergy.models.bernoulli import ConvRBM

    logging.disable(logging.INFO)
    X = load_splits("mnist", args)[0][0][:1024].astype(np.float32) / 255
    dataset = torch.utils.data.TensorDataset(torch.from_numpy(X), torch.zeros(len(X)))
    for batch_size in (4, 128):
        rbm = ConvolutionalRBM(input_shape=SHAPES["mnist"], batch_size=batch_size, n_iter=1)
        baseline = ConvRBM(n_filters=192, learning_rate=1e-4)
        timings = [
            (time_call(rbm.fit, X)[1], time_call(baseline.fit, dataset, batch_size, 1)[1])
            for _ in range(3)
        ]
        rbm_seconds, baseline_seconds = np.min(timings, axis=0)
        print(
            f"Batch {batch_size}: {baseline_seconds / rbm_seconds:.1f} "
            "times as fast as learnergy"
        )


def benchmark_scaling(args):
    rng, reference_seconds = np.random.default_rng(args.seed), None
    ConvolutionalRBM(input_shape=(16, 16, 3), n_iter=1).fit(rng.random((64, 768)))
    for side, n_rows in ((64, 16), (128, 16), (256, 16), (64, 256)):
        X = rng.random((n_rows, side * side * 3), np.float32)
        rbm = ConvolutionalRBM(input_shape=(side, side, 3), n_iter=1)
        tracemalloc.start()
        seconds = time_call(rbm.fit_transform, X)[1] / X.size
        peak_mib = tracemalloc.get_traced_memory()[1] / 2**20
        reference_seconds = reference_seconds or seconds
        tracemalloc.stop()
        print(f"{n_rows} images of side {side}: {peak_mib:.0f} MiB", end=", ")
        print(f"time per pixel {seconds / reference_seconds:.2f}")


OTHER_BENCHMARKS = {
    "tuned": benchmark_fine_tuning,
    "motifs": benchmark_motifs,
    "density": benchmark_density,
    "race": benchmark_against_learnergy,
    "scale": benchmark_scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    rows = [
        "mnist:1000",
        "mnist:10000",
        "fashion_mnist:10000",
        "cifar_small:5000",
        *OTHER_BENCHMARKS,
    ]
    parser.add_argument(
        "--data", type=Path, required=True, help="the scorecard's data directory"
    )
    parser.add_argument("--rows", nargs="+", default=rows, help=f"a subset of {rows}")
    parser.add_argument("--models", nargs="+", default=["default"], choices=MODELS)
    parser.add_argument(
        "--seed", type=int, default=0, help="seed of the fits and of the row order"
    )
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for row in args.rows:
        OTHER_BENCHMARKS[row](args) if row in OTHER_BENCHMARKS else benchmark_features(
            row, args
        )


if __name__ == "__main__":
    main()
