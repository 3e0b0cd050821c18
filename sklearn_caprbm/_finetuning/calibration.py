"""Temperature scaling of the head, and the class priors of unlabeled rows.

`margins` are a network's raw predictions minus the `baseline` of `Loss.fit_baseline`.
"""

import numpy as np
from scipy.optimize import minimize_scalar

from .losses import ABSENT_CLASS_LOGIT, CrossEntropy, Loss

_MAX_CLASSIFICATION_SCALE = 4.0
_MAX_REGRESSION_SCALE = 1.2
_N_EM_STEPS = 3


def fit_margin_scale(
    loss: Loss,
    baseline: np.ndarray,
    margins: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
) -> tuple[float, np.ndarray, float]:
    """Return the factor on `margins` that minimizes the loss, and the rows' losses with it.

    Each loss is multiplied by its row's weight, over the mean weight. Also return the mean
    loss of `baseline` alone.
    """
    targets, weights = loss.encode_targets(y), weights / weights.mean()
    # Platt's label smoothing keeps the scale finite if every row is classified correctly.
    smoothed = targets + (loss.compute_means(baseline[None]) - targets) / (len(y) + 1)

    def compute_losses(scale: float, targets: np.ndarray) -> np.ndarray:
        return weights * loss.compute_losses(baseline + scale * margins, targets)

    is_classifier = isinstance(loss, CrossEntropy)
    scale = minimize_scalar(
        lambda scale: compute_losses(scale, smoothed).mean(),
        bounds=(0, _MAX_CLASSIFICATION_SCALE if is_classifier else _MAX_REGRESSION_SCALE),
        options={"xatol": 0.01},
    ).x
    baseline_loss = float(compute_losses(0, targets).mean())
    return float(scale), compute_losses(scale, targets), baseline_loss


def compute_margin_std(loss: Loss, margins: np.ndarray) -> float:
    """Return the root of the total variance over rows, ignoring shifts of a softmax."""
    if isinstance(loss, CrossEntropy):
        margins = loss.split_outputs(margins)
        margins = margins - margins.mean(axis=1, keepdims=True)
    return float(margins.var(axis=0).sum() ** 0.5)


def estimate_class_priors(
    loss: CrossEntropy, baseline: np.ndarray, margins: np.ndarray, n_labeled: int
) -> np.ndarray:
    """Estimate the class proportions of the unlabeled rows that have `margins`.

    A few EM steps (Saerens, Latinne and Decaestecker, 2002) start from the labeled rows'
    proportions. The result is shrunk toward the uniform distribution, by as much as
    sampling error among `n_labeled` rows can explain of the difference.
    """
    priors = loss.compute_means(baseline[None])[0]
    for _ in range(_N_EM_STEPS):
        priors = loss.compute_means(margins + np.log(priors)).mean(axis=0)
    priors = loss.split_outputs(priors[None])[0]
    is_present = loss.split_outputs(baseline[None] > ABSENT_CLASS_LOGIT)[0]
    n_classes = is_present.sum(axis=0)
    uniform, dof = is_present / n_classes, n_classes - 1
    chi_squared = n_labeled * n_classes * ((priors - uniform) ** 2).sum(axis=0)
    weight = (1 - (dof + 2 * np.sqrt(2 * dof)) / (chi_squared + 1e-9)).clip(0)
    return (uniform + weight * (priors - uniform)).reshape(-1).clip(1e-6)
