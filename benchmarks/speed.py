"""Speed and memory as ratios to BernoulliRBM with as many weights, from one run.

Each time is the best of several, with the models interleaved. A ratio above 1 means that
this library is faster. Memory is the peak that NumPy allocates during the call.
"""

import argparse
import subprocess
import sys
import time
import tracemalloc
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
from pytorch_baselines import PYTORCH_BASELINES
from scipy import sparse
from scoring.datasets import load_data
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM

from sklearn_caprbm import CapsuleRBM, SubspaceRBM
from sklearn_caprbm._backend import operations

sys.path.append(str(Path(__file__).parents[1] / "examples" / "papers"))
from common import load_images

SINGLE_ROW_METHODS = "transform", "gibbs", "free_energy", "score_samples", "partial_fit"
PCD_PARAMS = {"algorithm": "pcd", "n_iter": 1}


def measure_best_times(functions, n_rounds):
    times = np.zeros((n_rounds, len(functions)))
    for index in np.ndindex(times.shape):
        time.sleep(0.15)  # Let the previous function's threads stop busy-waiting.
        start = time.perf_counter()
        functions[index[1]]()
        times[index] = time.perf_counter() - start
    return times.min(axis=0)


def measure_peak_mib(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def run_without_numba(function):
    with patch.object(operations, "_has_numba", lambda: False):
        function()


def compare_timings(name, run_rbm, run_baseline, *, n_rounds=3, memory=False, **others):
    candidates = [run_rbm, run_baseline, *others.values()]
    rbm_seconds, baseline_seconds, *other_seconds = measure_best_times(candidates, n_rounds)
    line = f"{name:46} {rbm_seconds:7.3f}s {baseline_seconds / rbm_seconds:6.2f}x"
    for label, seconds in zip(others, other_seconds, strict=True):
        line += f"  {label} {baseline_seconds / seconds:.2f}x"
    if memory:
        line += f"  peak {measure_peak_mib(run_rbm):.0f} MiB"
        line += f" against {measure_peak_mib(run_baseline):.0f}"
    print(line, flush=True)


def make_baseline(rbm):
    size = getattr(rbm, "subspace_size", None) or rbm.capsule_size + 1
    batch_size = 10 if rbm.batch_size == "auto" else rbm.batch_size
    return BernoulliRBM(rbm.n_components * size, batch_size=batch_size, n_iter=rbm.n_iter)


def make_repeated_call(function, items):
    return lambda: [function(item) for item in items]


def benchmark_fitting(mnist, fashion):
    X, X_fashion = mnist[0][:20_000], fashion[0][:20_000]
    digits = load_digits().data.astype(np.float32) / 16
    for name, rbm, data in (
        ("MNIST, 500 x 3", SubspaceRBM(500, batch_size=10), X),
        ("MNIST, 500 x 3", SubspaceRBM(500, batch_size=100), X),
        ("MNIST, 40 x 16", CapsuleRBM(batch_size=100), X),
        ("MNIST as float64, 500 x 3", SubspaceRBM(500, batch_size=100), X.astype(float)),
        ("MNIST as float64, 40 x 16", CapsuleRBM(batch_size=100), X.astype(float)),
        ("Fashion, 40 x 16", CapsuleRBM(batch_size=32), X_fashion),
        ("Fashion, 40 x 16", CapsuleRBM(batch_size=100), X_fashion),
        ("Fashion, Gaussian", CapsuleRBM(visible="gaussian", batch_size=100), X_fashion),
        ("digits, 64 x 3", SubspaceRBM(64, batch_size=10), digits),
    ):
        rbm.set_params(**PCD_PARAMS | ({"n_iter": 10} if data is digits else {}))
        fit, baseline = partial(rbm.fit, data), partial(make_baseline(rbm).fit, data)
        others = {"no-extra": partial(run_without_numba, fit)}
        compare_timings(
            f"fit {name}, batch {rbm.batch_size}", fit, baseline, memory=True, **others
        )


def benchmark_table(data_directory):
    """Time Adult as a data frame, against BernoulliRBM on the same bins one-hot encoded."""
    frame = load_data("adult", data_directory).train.X
    rbm = SubspaceRBM(batch_size=100, algorithm="pcd", n_iter=10).fit(frame)
    one_hot = rbm._fitted.visible.encode(rbm._schema.read(frame)[1]).x.astype(np.float32)
    fit, baseline = partial(rbm.fit, frame), partial(make_baseline(rbm).fit, one_hot)
    compare_timings(
        "fit Adult",
        fit,
        baseline,
        n_rounds=2,
        **{"no-extra": partial(run_without_numba, fit)},
    )


def benchmark_pytorch_baselines(mnist, _):
    """Time the PyTorch baselines. Run this last, since their threads affect timings."""
    for n_hidden, batch_size, n_rows in (1500, 10, 2000), (680, 100, 10_000):
        X = mnist[0][:n_rows]
        run_baseline = partial(
            BernoulliRBM(n_hidden, batch_size=batch_size, n_iter=1).fit, X
        )
        for name, fit in PYTORCH_BASELINES.items():
            run = partial(fit, X, n_hidden, batch_size)
            compare_timings(
                f"{name}, {n_hidden} units, batch {batch_size}",
                run,
                run_baseline,
                n_rounds=2,
            )


def benchmark_inference(mnist, _):
    X = (mnist[0][:10_000] > 0.5).astype(np.float32)
    rbm = SubspaceRBM(500, n_iter=2).fit(X)
    baseline = make_baseline(rbm).fit(X[:1000])
    baseline.free_energy = baseline._free_energy
    for method in ("transform", "gibbs", "free_energy", "score_samples"):
        run_rbm, run_baseline = (partial(getattr(m, method), X) for m in (rbm, baseline))
        others = (
            {"no-extra": partial(run_without_numba, run_rbm)}
            if method != "score_samples"
            else {}
        )
        compare_timings(
            f"{method}, 10,000 rows", run_rbm, run_baseline, memory=True, **others
        )
    for method, n_rows in *((name, 1) for name in SINGLE_ROW_METHODS), ("partial_fit", 10):
        chunks = np.split(X[: 100 * n_rows], 100)
        run_rbm, run_baseline = (
            make_repeated_call(getattr(m, method), chunks) for m in (rbm, baseline)
        )
        compare_timings(f"{method}, 100 calls of {n_rows}", run_rbm, run_baseline)
    rbm = SubspaceRBM(500, n_iter=6).fit(X)
    chain = make_repeated_call(baseline.gibbs, [X[:1000]] * 10)
    compare_timings(
        "sample(1000), against as many gibbs steps", partial(rbm.sample, 1000), chain
    )
    anneal = partial(rbm.log_partition, n_steps=500)
    chain = make_repeated_call(baseline.gibbs, [X[:64]] * 1300)
    compare_timings("log_partition, against as many gibbs steps", anneal, chain, n_rounds=2)


def benchmark_families(mnist, _):
    counts = np.round(3 * mnist[0][:5000])
    baseline = partial(BernoulliRBM(680, batch_size=100, n_iter=1).fit, counts / 3)
    pairs = [(v, "bernoulli") for v in ("bernoulli", "gaussian", "binomial", "poisson")]
    pairs += [("bernoulli", h) for h in ("gaussian", "binomial", "poisson")]
    for visible, hidden in [*pairs, ("gaussian", "gaussian"), ("categorical", "bernoulli")]:
        rbm = CapsuleRBM(visible=visible, hidden=hidden, batch_size=100, n_iter=1)
        # Four categories make four inputs, so a quarter of the pixels match in weights.
        X = counts[:, 300:496] if visible == "categorical" else counts
        compare_timings(
            f"fit, default solver, {visible}-{hidden}", partial(rbm.fit, X), baseline
        )


def benchmark_small_and_sparse(*_):
    X = load_digits().data.astype(np.float32) / 16
    baseline = BernoulliRBM(768)
    compare_timings(
        "fit digits, defaults", partial(SubspaceRBM().fit, X), partial(baseline.fit, X)
    )
    X = sparse.random_array((5000, 100_000), density=1e-3, format="csr", dtype="f4", rng=0)
    X.data[:] = 1
    rbm = SubspaceRBM(64, batch_size=10, n_iter=1)
    baseline = make_baseline(rbm)
    for method, rows in ("fit", X[:200]), ("transform", X), ("score_samples", X[:200]):
        run_rbm, run_baseline = (partial(getattr(m, method), rows) for m in (rbm, baseline))
        compare_timings(
            f"{method}, CSR of 100,000 features",
            run_rbm,
            run_baseline,
            n_rounds=2,
            memory=True,
        )
    names = "sklearn_caprbm", "sklearn.neural_network"
    runs = (partial(subprocess.run, [sys.executable, "-c", f"import {n}"]) for n in names)
    compare_timings("import", *runs)


def benchmark_scaling(mnist, _):
    pixels = np.round(255 * mnist[0]).astype(np.uint8)
    rbm = CapsuleRBM(n_iter=1)
    for X in pixels[:6000], pixels:
        for method in (rbm.fit, rbm.free_energy):
            call = partial(method, X)
            seconds, peak = measure_best_times([call], 2)[0], measure_peak_mib(call)
            print(f"{method.__name__}, {len(X)} uint8 rows: {seconds:.2f}s, {peak:.0f} MiB")
    with redirect_stdout(StringIO()):
        fits = [partial(CapsuleRBM(n_iter=1, verbose=v).fit, pixels) for v in (0, 1)]
        silent_seconds, verbose_seconds = measure_best_times(fits, 3)
    print(f"verbose=1 takes {verbose_seconds / silent_seconds:.3f} times as long")


def benchmark_time_to_accuracy(mnist, _):
    X, y, X_test, y_test = mnist[0][:10_000], mnist[1][:10_000], *mnist[2:]
    candidates = BernoulliRBM(500), SubspaceRBM(500), SubspaceRBM(500, n_iter=2)
    times = measure_best_times(
        [partial(c.set_params(random_state=0).fit, X) for c in candidates], 1
    )
    for rbm, seconds in zip(candidates, times, strict=True):
        logistic = LogisticRegression(max_iter=500).fit(rbm.transform(X), y)
        error = 1 - logistic.score(rbm.transform(X_test), y_test)
        print(f"{rbm}: error {error:.2%} in {seconds:.1f}s, {times[0] / seconds:.1f}x")


BENCHMARKS = {
    "fitting": benchmark_fitting,
    "inference": benchmark_inference,
    "families": benchmark_families,
    "small_and_sparse": benchmark_small_and_sparse,
    "scaling": benchmark_scaling,
    "time_to_accuracy": benchmark_time_to_accuracy,
    "pytorch_peers": benchmark_pytorch_baselines,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory of .npz files; default OpenML")
    parser.add_argument("--only", nargs="+", choices=["table", *BENCHMARKS])
    args = parser.parse_args()
    data = [load_images(name, args.data) for name in ("mnist", "fashion_mnist")]
    if args.data and (args.only is None or "table" in args.only):
        benchmark_table(args.data)
    for name, benchmark in BENCHMARKS.items():
        if args.only is None or name in args.only:
            benchmark(*data)
