"""Minibatch updates of a network, with adversarial training and pseudo-labels."""

from dataclasses import dataclass

import numpy as np

from .._backend.arrays import Array, asarray_like, einsum, namespace
from .._backend.random import Random
from .examples import Batches
from .inputs import InputEncoder
from .losses import CrossEntropy, Loss
from .network import Network
from .optimizer import make_optimizer

# Set points for the expected error on perturbed rows, relative to that of the baseline.
_TARGET_ERROR = 0.06
_SEMI_SUPERVISED_TARGET_ERROR = 0.25
# Both are relative to the RMS distance of the inputs from their mean.
_PERTURBATION_NORM_STEP = 0.02
_MAX_PERTURBATION_NORM = 0.3
_ALIGNMENT_RATE = 0.02
_ALIGNMENT_DECAY = 0.002
_ADJUSTMENT_INTERVAL = 8
_N_WARMUP_UPDATES = 100
_N_PSEUDO_LABEL_WARMUP_UPDATES = 400


@dataclass(frozen=True)
class OptimizerConfig:
    """The objective and the hyperparameters of a `Trainer`.

    Attributes
    ----------
    baseline : array
        The result of `Loss.fit_baseline`.
    learning_rate : float
        A multiplier of each layer's automatic rate.
    weight_decay : float
        The fraction that an update removes from the first layer's weights, at a rate of 1.
    uses_unlabeled : bool
        Whether minibatches include unlabeled rows.
    class_priors : ndarray or None
        The class proportions of those rows, for a classifier that uses them.
    """

    encoder: InputEncoder
    loss: Loss
    baseline: Array
    learning_rate: float
    dropout: float
    weight_decay: float
    uses_unlabeled: bool = False
    class_priors: np.ndarray | None = None


def _sparsify(values: Array, threshold: float) -> Array:
    """Zero the entries below `threshold` times their row's RMS, so products skip them."""
    squares = values * values
    return values * (squares > threshold**2 * squares.mean(1)[:, None])


class Trainer:
    """Updates a network in place.

    A classifier trains on adversarially perturbed rows. The perturbation's norm grows
    while the error on them is below a set point, so it follows the margin between the
    classes, and is zero if they overlap. The target of an unlabeled row is its
    pseudo-label: the prediction without perturbation or dropout.
    """

    def __init__(self, network: Network, config: OptimizerConfig, rng: Random) -> None:
        self.network, self.config, self._rng = network, config, rng
        self._optimizers = [
            make_optimizer(layer, None if index else config.encoder.preconditioner)
            for index, layer in enumerate(network.layers)
        ]
        self.n_updates, self.perturbation_norm = 0, 0.0
        self._logit_offsets = 0 * config.baseline
        if config.class_priors is not None:
            self._class_priors = asarray_like(config.class_priors, config.baseline)
        means = config.loss.compute_means(config.baseline[None])
        self._baseline_error = float((means * (1 - means)).sum()) + 1e-9
        self._error_sum: Array = 0.0
        # In a convolutional network, more updates gain as much in less time.
        is_dense = not network.layers[0].weights.is_convolutional
        is_classifier = isinstance(config.loss, CrossEntropy)
        self._is_adversarial = is_classifier and (is_dense or config.uses_unlabeled)

    def _sample_dropout_mask(self, outputs: Array) -> Array:
        keep_probability = 1 - self.config.dropout
        if keep_probability == 1:
            return None
        mask = self._rng.bernoulli(namespace(outputs).full_like(outputs, keep_probability))
        mask *= 1 / keep_probability
        return mask

    def _make_pseudo_labels(self, x: Array) -> Array:
        """Return predictions. Classes are sharpened, and aligned with `class_priors`."""
        raw_predictions = self.network.predict_raw(x)
        if self.config.class_priors is None:
            return raw_predictions
        offsets = self._logit_offsets
        labels = self.config.loss.compute_means(2 * (raw_predictions + offsets))
        excess = labels.mean(0) / self._class_priors - 1
        offsets -= _ALIGNMENT_RATE * excess.clip(None, 3) + _ALIGNMENT_DECAY * offsets
        return labels

    def _perturb(self, x: Array, targets: Array) -> Array:
        """Return x plus a step of `perturbation_norm` along the gradient of the loss."""
        network, encoder = self.network, self.config.encoder
        weights = network.layers[0].weights
        logits, caches = network.forward(x, self._sample_dropout_mask)
        gradient = self.config.loss.compute_means(logits) - targets
        # A confidently correct row has a tiny gradient, and only its direction matters.
        gradient /= abs(gradient).sum(1)[:, None] + 1e-20
        gradient = _sparsify(network.backward(gradient, caches)[0], 0.5)
        step = weights.project_to_visible(gradient)
        encoder.preconditioner.smooth(step, weights.ops, root=True)
        step = _sparsify(step, 1.0)
        norms = einsum("ij,ij->i", step, step) ** 0.5 + 1e-20
        step *= (self.perturbation_norm / norms)[:, None]
        encoder.preconditioner.smooth(step, weights.ops, root=True)
        step += x
        is_bernoulli = (
            encoder.table_encoder.is_binary and not encoder.table_encoder.has_one_hot
        )
        return step.clip(0, None) if is_bernoulli else step

    def _adapt_perturbation_norm(self, x: Array, means: Array, targets: Array) -> None:
        self._error_sum = self._error_sum + (targets * (1 - means)).sum() / len(targets)
        if self.n_updates % _ADJUSTMENT_INTERVAL:
            return
        error = float(self._error_sum) / _ADJUSTMENT_INTERVAL / self._baseline_error
        error /= (
            _SEMI_SUPERVISED_TARGET_ERROR if self.config.uses_unlabeled else _TARGET_ERROR
        )
        self._error_sum = 0.0
        x = x - x.mean(0)
        std = float((x * x).sum() / len(x)) ** 0.5
        norm = self.perturbation_norm + _PERTURBATION_NORM_STEP * std * max(1 - error, -1)
        self.perturbation_norm = min(max(norm, 0.0), _MAX_PERTURBATION_NORM * std)

    def update(
        self, labeled: Batches, unlabeled: Batches | None, rate_fraction: float = 1.0
    ) -> None:
        """Take one step on the next minibatch, at `rate_fraction` of the learning rate."""
        config, network = self.config, self.network
        x, y = next(labeled)
        targets, n_labeled, xp = config.loss.encode_targets(y), len(x), namespace(x)
        self.n_updates += 1
        if unlabeled is not None:
            x_unlabeled = next(unlabeled)[0]
            x = xp.concat([x, x_unlabeled])
            targets = xp.concat([targets, self._make_pseudo_labels(x_unlabeled)])
        perturbed = self._perturb(x, targets) if self.perturbation_norm else x
        raw_predictions, caches = network.forward(perturbed, self._sample_dropout_mask)
        means = config.loss.compute_means(raw_predictions)
        if self._is_adversarial:
            self._adapt_perturbation_norm(x, means, targets)
        residuals = targets - means
        if unlabeled is not None:
            weight = min(self.n_updates / _N_PSEUDO_LABEL_WARMUP_UPDATES, 1)
            residuals[n_labeled:] *= weight * n_labeled / len(x_unlabeled)
        warmup = min(self.n_updates / _N_WARMUP_UPDATES, 1)
        rate = config.learning_rate * rate_fraction * warmup
        gradients = network.backward(residuals, caches)
        for optimizer, cache, gradient in zip(
            self._optimizers, caches, gradients, strict=True
        ):
            optimizer.take_step(cache.x, gradient, rate)
        if config.weight_decay and self.n_updates % _ADJUSTMENT_INTERVAL == 0:
            fraction = _ADJUSTMENT_INTERVAL * rate * config.weight_decay
            self._optimizers[0].apply_weight_decay(fraction)

    def run_round(
        self, labeled: Batches, unlabeled: Batches | None, n_updates: int
    ) -> Network:
        """Make `n_updates` at the full rate, and return the average network over them."""
        average, interval = self.network.copy(), max(n_updates // 12, 3)
        for index in range(n_updates):
            self.update(labeled, unlabeled)
            if (n_updates - 1 - index) % interval == 0:
                average.move_toward(self.network, 1 / (index // interval + 1))
        return average
