"""Training on a GPU, against a centered PCD-1 loop in plain PyTorch."""

import os
import time

os.environ["SCIPY_ARRAY_API"] = "1"

import sklearn
import torch

from sklearn_caprbm import CapsuleRBM, SubspaceRBM

N_EPOCHS = 3


def fit_pytorch_baseline(X, n_hidden, batch_size):
    """Run the update of the `rbms` package, without sample weights or logging."""
    W = 0.01 * torch.randn(X.shape[1], n_hidden, device=X.device)
    a, b = torch.zeros_like(W[:, 0]), torch.zeros_like(W[0])
    chains = X[:batch_size]
    for _ in range(N_EPOCHS):
        for x in X[torch.randperm(len(X), device=X.device)].split(batch_size):
            hidden = torch.bernoulli(torch.sigmoid(chains @ W + b))
            chains = torch.bernoulli(torch.sigmoid(hidden @ W.T + a))
            h, g = torch.sigmoid(x @ W + b), torch.sigmoid(chains @ W + b)
            x_mean, h_mean = x.mean(0), h.mean(0)
            dW = (x - x_mean).T @ (h - h_mean) - (chains - x_mean).T @ (g - h_mean)
            dW /= batch_size
            a += 0.05 * (x_mean - chains.mean(0) - dW @ h_mean)
            b += 0.05 * (h_mean - g.mean(0) - x_mean @ dW)
            W += 0.05 * dW


def measure_best_time(function, *args):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        function(*args)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


sklearn.set_config(array_api_dispatch=True)
print(torch.cuda.get_device_name())
data = (torch.rand(60_000, 784, device="cuda") < 0.13).float()
for rbm, n_hidden, batch_size, n_rows in (
    (SubspaceRBM(500), 1500, 10, 10_000),
    (CapsuleRBM(), 680, 100, 60_000),
    (SubspaceRBM(4000), 12_000, 1000, 60_000),
):
    rbm.set_params(
        algorithm="pcd", learning_rate=0.05, batch_size=batch_size, n_iter=N_EPOCHS
    )
    rbm_seconds = measure_best_time(rbm.fit, data[:n_rows])
    baseline_seconds = measure_best_time(
        fit_pytorch_baseline, data[:n_rows], n_hidden, batch_size
    )
    print(
        f"{n_hidden} hidden, batch {batch_size}: {rbm_seconds:.2f}s, "
        f"{baseline_seconds / rbm_seconds:.2f}x"
    )
