"""The hidden layer: binary gates, each with a capsule of units.

Hidden arrays have the axes (row, unit, gate), so that a sum over a gate's units runs along
contiguous memory. *Preactivations* are ``x @ weights``, without biases. A *hidden state*
is ``gate * unit`` for every unit, followed by the gates themselves, flattened.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

from .._backend.arrays import Array, cast, einsum, make_empty, namespace
from .._backend.logistic import sigmoid, softplus
from .._backend.operations import ARRAY_OPERATIONS, Operations
from .._backend.random import Random
from ..families import Bernoulli, Family
from ..families._base import link_with_margin

_MAX_MEAN_FIELD_STEPS = 1000


@dataclass
class HiddenLayer:
    """The gates and units, in a parametrization that both papers' models share.

    Attributes
    ----------
    family : Family
        The family of the units.
    bias : array of shape (capsule_size + 1, n_gates)
        The units' biases, then the gates' biases minus `off_log_partition`. In this form
        both papers' models have the same marginal distribution and the same gradient.
    off_log_partition : array of shape (n_gates,)
        The log partition function of each gate's units while the gate is off.
    mean_field : bool
        Whether `infer` uses the capsule paper's approximation.
    """

    family: Family
    bias: Array
    off_log_partition: Array
    mean_field: bool = False
    ops: Operations = ARRAY_OPERATIONS

    n_positions = 1  # at which a convolutional model repeats the layer

    @property
    def capsule_size(self) -> int:
        """The number of units of each gate."""
        return self.bias.shape[0] - 1

    @property
    def n_gates(self) -> int:
        """The number of gates at each position."""
        return self.bias.shape[1]

    @property
    def n_variables(self) -> int:
        """The length of a hidden state."""
        return self.n_positions * math.prod(self.bias.shape)

    @property
    def total_off_log_partition(self) -> Array:
        """The log partition function of all units while every gate is off."""
        return self.n_positions * self.off_log_partition.sum()

    def astype(self, dtype: Any, *, copy: bool = False) -> Self:
        """Return the layer with parameters of `dtype`."""
        bias, off = (cast(a, dtype, copy=copy) for a in (self.bias, self.off_log_partition))
        return replace(self, bias=bias, off_log_partition=off)

    def with_operations(self, ops: Operations) -> HiddenLayer:
        """Return a layer that shares these parameters and computes with `ops`."""
        layer_class = HiddenLayer
        if ops is not ARRAY_OPERATIONS:
            from .compiled import CompiledHiddenLayer as layer_class
        return layer_class(
            self.family, self.bias, self.off_log_partition, self.mean_field, ops
        )

    def compute_gate_logits(
        self, preactivations: Array, bias: Array = None, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        """Return the gates' logits, and E[unit | x, gate = 1] if `with_units`.

        This overwrites `preactivations`, which lack the gates' part if those have no
        weights. `bias` replaces the layer's own, and may have a leading axis of rows.
        """
        bias, size = self.bias if bias is None else bias, self.capsule_size
        logits = preactivations.reshape(preactivations.shape[0], -1, self.n_gates)
        logits += bias[..., : logits.shape[1], :]
        if size == 0:
            return logits[:, 0], logits[:, :0]
        gate_logits, units = self.family.pool(logits[:, :size], with_units)
        gate_logits += logits[:, -1] if logits.shape[1] > size else bias[..., -1, :]
        return gate_logits, units

    def compute_log_factors(self, preactivations: Array, bias: Array = None) -> Array:
        """Return each gate's term of -F(x). Arguments are as in `compute_gate_logits`."""
        return softplus(self.compute_gate_logits(preactivations, bias, with_units=False)[0])

    def infer_exactly(
        self, preactivations: Array, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        """Return p(gate = 1 | x) and E[unit | x, gate = 1]. Overwrites `preactivations`."""
        logits, units = self.compute_gate_logits(preactivations, with_units=with_units)
        return sigmoid(logits), units

    def infer(
        self, preactivations: Array, *, with_units: bool = True, n_steps: int | None = None
    ) -> tuple[Array, Array]:
        """Return `infer_exactly`, or with `mean_field` its approximation.

        The approximation takes `n_steps`, or runs to convergence if that is None.
        """
        size = self.capsule_size
        if not self.mean_field or size == 0:
            return self.infer_exactly(preactivations, with_units=with_units)
        xp = namespace(preactivations)
        preactivations = preactivations.reshape(preactivations.shape[0], -1, self.n_gates)
        gate_bias = self.bias[-1] + self.family.log_partition(self.bias[:-1]).sum(0)
        if preactivations.shape[1] > size:
            gate_bias = gate_bias + preactivations[:, -1]
        preactivations = preactivations[:, :size]
        gates = xp.full_like(preactivations[:, 0], 0.5)
        # Each gate's update is increasing in the gate, so it converges monotonically.
        for _ in range(n_steps or _MAX_MEAN_FIELD_STEPS):
            units = self.family.mean(self.bias[:-1] + gates[:, None] * preactivations)
            updated = sigmoid(gate_bias + einsum("njk,njk->nk", preactivations, units))
            if n_steps is None:
                # A converged gate is frozen, so that a row does not depend on its batch.
                is_moving = abs(updated - gates) > xp.finfo(gates.dtype).eps ** 0.7
                if not is_moving.any():
                    break
                updated = xp.where(is_moving, updated, gates)
            gates = updated
        return gates, units

    def stack_states(self, gates: Array, units: Array, center: Array = None) -> Array:
        """Return the hidden states of `gates` and `units`, minus any `center`."""
        states = make_empty((gates.shape[0], *self.bias.shape), gates)
        namespace(gates).multiply(units, gates[:, None], out=states[:, :-1])
        states[:, -1] = gates
        states = states.reshape(gates.shape[0], -1)
        if center is not None:
            states -= center
        return states

    def sample_states(self, gates: Array, units: Array, rng: Random) -> Array:
        """Sample hidden states, given the results of `infer_exactly`."""
        return self.stack_states(rng.bernoulli(gates), self.family.sample(units, rng))

    def compute_bias_for(self, mean_state: Array) -> Array:
        """Return the `bias` under which a layer without weights has `mean_state`."""
        mean_state = mean_state.reshape(self.bias.shape)
        bias = namespace(mean_state).zeros_like(mean_state)
        gate_means = mean_state[-1].clip(1e-3, None)
        bias[:-1] = link_with_margin(self.family, mean_state[:-1] / gate_means, 1e-3)
        bias[-1] = link_with_margin(Bernoulli(), gate_means, 1e-3)
        bias[-1] -= self.family.log_partition(bias[:-1]).sum(0)
        return bias


@dataclass(frozen=True)
class Intercepts:
    """The hidden biases as the papers define them, which users read and assign.

    Attributes
    ----------
    units : array of shape (n_gates, capsule_size)
    gates : array of shape (n_gates,)
    biased_when_off : bool
        Whether a unit keeps its bias while its gate is off. Otherwise its logit is 0.
    """

    units: Array
    gates: Array
    biased_when_off: bool

    @classmethod
    def from_layer(cls, layer: HiddenLayer, biased_when_off: bool) -> Self:
        """Convert the biases of `layer`."""
        units = cast(layer.bias[:-1].T, layer.bias.dtype, copy=True)
        off = _compute_off_log_partition(layer.family, units, biased_when_off)
        return cls(units, layer.bias[-1] + off, biased_when_off)

    def to_layer(self, family: Family, mean_field: bool) -> HiddenLayer:
        """Invert `from_layer`."""
        off = _compute_off_log_partition(family, self.units, self.biased_when_off)
        bias = namespace(self.units).concat([self.units.T, (self.gates - off)[None]])
        return HiddenLayer(family, cast(bias, bias.dtype), off, mean_field)


def _compute_off_log_partition(
    family: Family, units: Array, biased_when_off: bool
) -> Array:
    return family.log_partition(units.T if biased_when_off else 0 * units.T).sum(0)
