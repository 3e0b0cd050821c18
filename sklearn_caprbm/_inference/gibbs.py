"""The block Gibbs sampler, with evidence and a temperature. Every chain runs on it."""

from dataclasses import dataclass, replace
from typing import Any, Self

from .._backend.arrays import Array, namespace
from .._backend.logistic import sigmoid
from .._backend.random import Random
from .._model.rbm import GatedRBM
from .._preprocessing.encoders import TableEncoder


@dataclass(frozen=True)
class Evidence:
    """The values that a sampler clamps in each row. None clamps nothing of that kind.

    Attributes
    ----------
    x, missing_mask : arrays of shape (n_rows, n_inputs)
        The inputs are clamped to x, except where `missing_mask` is true.
    encoder : TableEncoder or None
        The encoder of x. It is needed if its inputs mix columns.
    gates : array of shape (n_rows, n_gates)
        The probability of each gate. NaN leaves a gate free.
    gated_units : array of shape (n_rows, capsule_size * n_gates)
        The units' part of the hidden state.
    """

    x: Array = None
    missing_mask: Array = None
    encoder: TableEncoder | None = None
    gates: Array = None
    gated_units: Array = None

    def select_rows(self, rows: Any) -> Self:
        """Return the evidence for `rows`."""
        names = "x", "missing_mask", "gates", "gated_units"
        arrays = {name: getattr(self, name) for name in names}
        return replace(self, **{k: a[rows] for k, a in arrays.items() if a is not None})

    def clamp_inputs(self, x: Array) -> Array:
        """Return x with the observed values restored."""
        if self.missing_mask is None:
            return x
        if self.encoder is None:
            return namespace(x).where(self.missing_mask, x, self.x)
        return self.encoder.clamp(x, self.x, self.missing_mask)


@dataclass(frozen=True)
class Temperature:
    """Scales the weights by `beta`, and interpolates the biases from a base distribution.

    `beta` is a float, or an array with one inverse temperature for each row.
    """

    beta: Any
    base_visible_bias: Array
    base_hidden_bias: Array

    def _broadcast_beta(self, n_axes: int) -> Any:
        beta = self.beta
        return beta if isinstance(beta, float) else beta.reshape(-1, *[1] * n_axes)

    def compute_gate_logits(
        self, model: GatedRBM, preactivations: Array, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        """Return `HiddenLayer.compute_gate_logits`, from preactivations at beta = 1."""
        base = self.base_hidden_bias
        bias = base + self._broadcast_beta(2) * (model.hidden.bias - base)
        preactivations = preactivations * self._broadcast_beta(1)
        return model.hidden.compute_gate_logits(preactivations, bias, with_units=with_units)

    def compute_visible_logits(self, model: GatedRBM, states: Array) -> Array:
        """Return the natural parameters of p(x | hidden state)."""
        base = self.base_visible_bias
        logits = model.weights.project_to_visible(states, model.visible.bias - base)
        logits *= self._broadcast_beta(1)
        logits += base
        return logits


@dataclass(frozen=True)
class GibbsSampler:
    """Samples the gates, the units and the inputs in turn.

    Attributes
    ----------
    rng : Random or None
        None replaces every sample with its mean, which gives mean-field iteration.
    temperature : Temperature or None
        None samples from the model itself.
    mean_bounds : array of shape (2, n_inputs) or None
        Clips the inputs' means, so that the chains of an unfinished model cannot diverge.
    binarizes : bool
        Whether clamped intensities are sampled to 0 or 1 in each sweep, as in training.
    """

    model: GatedRBM
    rng: Random | None
    evidence: Evidence = Evidence()
    temperature: Temperature | None = None
    mean_bounds: Array = None
    binarizes: bool = False

    def sample_states(self, gates: Array, units: Array) -> Array:
        """Return hidden states, given the gates' probabilities and the units' means."""
        hidden, evidence = self.model.hidden, self.evidence
        if evidence.gates is not None:
            xp = namespace(gates)
            gates = xp.where(xp.isnan(evidence.gates), gates, evidence.gates)
        if self.rng is None:
            states = hidden.stack_states(gates, units)
        else:
            states = hidden.sample_states(gates, units, self.rng)
        if evidence.gated_units is not None:
            patches = states.reshape(len(states) * hidden.n_positions, -1)
            patches[:, : -hidden.n_gates] = evidence.gated_units.reshape(len(patches), -1)
        return states

    def sample_hidden(self, x: Array) -> Array:
        """Return hidden states given inputs."""
        model = self.model
        if self.binarizes and self.rng is not None:
            x = model.visible.binarize(x, self.rng)
        if self.temperature is None:
            return self.sample_states(*model.infer_exactly(x))
        preactivations = model.weights.project_to_hidden(x)
        logits, units = self.temperature.compute_gate_logits(model, preactivations)
        return self.sample_states(sigmoid(logits), units)

    def sample_visible(self, states: Array) -> Array:
        """Return inputs given hidden states."""
        if self.temperature is None:
            logits = self.model.compute_visible_logits(states)
        else:
            logits = self.temperature.compute_visible_logits(self.model, states)
        if self.rng is None or self.mean_bounds is not None:
            return self.sample_from_means(self.model.visible.compute_means(logits))
        return self.evidence.clamp_inputs(self.model.visible.sample(logits, self.rng))

    def sample_from_means(self, means: Array) -> Array:
        """Return inputs given their conditional means."""
        x = means if self.mean_bounds is None else means.clip(*self.mean_bounds)
        if self.rng is not None:
            x = self.model.visible.sample_from_means(x, self.rng)
        return self.evidence.clamp_inputs(x)

    def run(self, x: Array, n_steps: int = 1) -> Array:
        """Return the inputs after `n_steps` sweeps from x."""
        for _ in range(n_steps):
            x = self.sample_visible(self.sample_hidden(x))
        return x
