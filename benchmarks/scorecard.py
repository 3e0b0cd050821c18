"""Evaluate both RBMs at their defaults against baselines, on every data set and job.

Each entry is a metric, for which lower is better, and the seconds that the fit and the
job took. doc/scorecard.rst defines the metrics.
"""

import argparse
import json
import time
import warnings
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scoring.baselines import BASELINES, Predictor
from scoring.datasets import BUNDLED_DATASETS, JOBS_BY_DATASET, load_data
from scoring.jobs import JOBS, is_applicable

from sklearn_caprbm import (
    CapsuleRBM,
    ConvolutionalRBM,
    RBMClassifier,
    RBMRegressor,
    SubspaceRBM,
)

RBMS = {"subspace": SubspaceRBM, "capsule": CapsuleRBM}
MODELS = [*RBMS, "convolutional", "tuned", *BASELINES]
QUICK_TRAINING_ROWS = 500
QUICK_TEST_ROWS = 300
# Jobs dominated by annealing or sampling, which less data would not speed up.
SLOW_JOB_PATTERNS = (
    *("*/classes", "*mnist/labels", "*/impute50", "*mnist/impute20", "semeion/impute20"),
    *("sampled_mnist/*", "cifar_small/*", "nips/*", "*/synthesis", "*/stream_*"),
)


class TimedModel:
    """Caches one fit per key, and accumulates the seconds spent in the model."""

    def __init__(self, make_model):
        self.make_model, self.fit_cache = make_model, {}

    def run_job(self, job, data):
        """Return the job's metrics and seconds, including the time of a cached fit."""
        self.seconds = 0.0
        metrics = job(self.fit, data)
        if not np.isfinite(list(metrics.values())).all():
            raise ValueError(f"The metrics are not finite: {metrics}")
        return metrics, self.seconds

    def fit(self, X, key, train=None, **params):
        """`train(model, X)` replaces the call of `fit`, and returns the model."""
        if key not in self.fit_cache:
            start = time.perf_counter()
            model = (
                train(self.make_model(), X) if train else self.make_model().fit(X, **params)
            )
            self.fit_cache[key] = model, time.perf_counter() - start
        self.model, seconds = self.fit_cache[key]
        self.seconds += seconds
        return self

    def __getattr__(self, method):
        def call_timed(*args):
            start = time.perf_counter()
            result = getattr(self.model, method)(*args)
            self.seconds += time.perf_counter() - start
            return result

        return call_timed


def score_dataset(name, jobs, data, factories):
    """Yield one record for each metric of each model on one data set."""
    timed_models = {
        model: TimedModel(make_model) for model, make_model in factories.items()
    }
    for job in jobs:
        function, baselines = JOBS[job]
        models = baselines if "tuned" in baselines else (*RBMS, *baselines)
        models = [m for m in models if m in factories and is_applicable(m, data)]
        results, errors = {}, {}
        for model in models:
            try:
                results[model] = timed_models[model].run_job(function, data)
            except Exception as error:  # Record the failure and continue.
                errors[model] = f"{type(error).__name__}: {error}".splitlines()[0]
        for metric in next(iter(results.values()))[0] if results else [""]:
            line = []
            for model in models:
                record = {"row": f"{name}/{job}", "figure": metric, "model": model}
                if model in errors:
                    line.append(f"{model} failed")
                    yield record | {"error": errors[model]}
                else:
                    value, seconds = results[model][0][metric], results[model][1]
                    line.append(f"{model} {value:.4g} ({seconds:.1f}s)")
                    yield record | {"value": value, "seconds": seconds}
            line = "".join(f"{entry:27}" for entry in line).rstrip()
            print(f"{name + '/' + job:32}{metric:16}{line}", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", type=Path, help="the data directory; default: bundled sets only"
    )
    parser.add_argument("--mode", choices=["validation", "test"], default="validation")
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="ROW", help="such as wine/* or */draws"
    )
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--quick", action="store_true", help="fewer rows, and none of the slowest jobs"
    )
    parser.add_argument(
        "--params", type=json.loads, default={}, help='RBM parameters: {"alpha": 0.01}'
    )
    parser.add_argument("--seed", type=int, default=0, help="seed of the RBMs")
    parser.add_argument(
        "--csv", type=Path, help="output file for the metrics and error messages"
    )
    args = parser.parse_args()

    def is_selected(row):
        is_skipped = args.quick and any(
            fnmatch(row, pattern) for pattern in SLOW_JOB_PATTERNS
        )
        return not is_skipped and any(fnmatch(row, pattern) for pattern in args.only)

    names = [name for name in JOBS_BY_DATASET if args.data or name in BUNDLED_DATASETS]
    jobs_by_dataset = {
        n: [job for job in JOBS_BY_DATASET[n] if is_selected(f"{n}/{job}")] for n in names
    }
    args.jobs_by_dataset = {name: jobs for name, jobs in jobs_by_dataset.items() if jobs}
    if not args.jobs_by_dataset:
        parser.error(f"No row matches. A row is data/job; the data sets are {names}.")
    if args.data and not args.data.is_dir():
        parser.error(f"{args.data} is not a directory.")
    return args


def main():
    args = parse_arguments()
    warnings.simplefilter("ignore")
    rbms = {
        n: partial(rbm, random_state=args.seed, **args.params) for n, rbm in RBMS.items()
    }
    rbms["tuned"] = lambda: Predictor(
        RBMClassifier(random_state=args.seed), RBMRegressor(random_state=args.seed)
    )
    records = []
    for name, jobs in args.jobs_by_dataset.items():
        data = load_data(name, args.data)
        data = data.with_validation_as_test() if args.mode == "validation" else data
        if args.quick and jobs != ["ratings"]:
            data = data.truncate(QUICK_TRAINING_ROWS, QUICK_TEST_ROWS)
        rbms["convolutional"] = partial(
            ConvolutionalRBM,
            input_shape=data.input_shape,
            random_state=args.seed,
            **args.params,
        )
        factories = {
            n: make_model
            for n, make_model in (rbms | BASELINES).items()
            if n in args.models
        }
        records += score_dataset(name, jobs, data, factories)
        if args.csv:
            pd.DataFrame(records).to_csv(args.csv, index=False)
    failures = (f"{r['row']}, {r['model']}: {r['error']}" for r in records if "error" in r)
    print(*dict.fromkeys(failures), sep="\n")


if __name__ == "__main__":
    main()
