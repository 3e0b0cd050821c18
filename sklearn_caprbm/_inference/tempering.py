"""The path of distributions from independent variables (beta = 0) to the model (1)."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from .._backend.arrays import (
    Array,
    as_index_array,
    asarray_like,
    einsum,
    make_zeros,
    namespace,
    to_host,
)
from .._backend.logistic import sigmoid, softplus
from .._backend.random import Random
from .._model.rbm import GatedRBM
from .gibbs import GibbsSampler, Temperature

_N_PILOT_STEPS = 100


@dataclass
class AnnealingPath:
    """A model, and the biases of the base distribution that the path starts from.

    In every method, `beta` is a float or an array with one entry for each row.
    """

    model: GatedRBM
    base_visible_bias: Array
    base_hidden_bias: Array

    @classmethod
    def from_means(cls, model: GatedRBM, input_mean: Array, hidden_mean: Array) -> Self:
        """Return the path from a base distribution with these means."""
        visible_bias = model.visible.compute_logits(input_mean, 1e-4)
        return cls(model, visible_bias, model.hidden.compute_bias_for(hidden_mean))

    def _get_temperature(self, beta: Any) -> Temperature:
        return Temperature(beta, self.base_visible_bias, self.base_hidden_bias)

    def compute_base_log_partition(self) -> float:
        """Return log Z at beta = 0."""
        model, hidden = self.model, self.model.hidden
        zeros = make_zeros(
            (1, hidden.n_positions * model.weights.n_outputs), model.reference
        )
        hidden_term = hidden.compute_log_factors(zeros, self.base_hidden_bias).sum()
        visible_term = model.visible.compute_log_partitions(
            self.base_visible_bias[None]
        ).sum()
        return float(visible_term + hidden_term + hidden.total_off_log_partition)

    def evaluate(
        self, x: Array, preactivations: Array, beta: Any, *, with_units: bool = True
    ) -> tuple[Array, Array, Array]:
        """Return log p(x) less the terms without `beta`, the gate logits, and the units."""
        logits, units = self._get_temperature(beta).compute_gate_logits(
            self.model, preactivations, with_units=with_units
        )
        bias_change = self.model.visible.bias - self.base_visible_bias
        return (
            beta * einsum("ij,j->i", x, bias_change) + softplus(logits).sum(1),
            logits,
            units,
        )

    def finish_sweep(self, logits: Array, units: Array, beta: Any, rng: Random) -> Array:
        """Sample inputs at `beta`, given the gate logits and units from `evaluate`."""
        gibbs = GibbsSampler(self.model, rng, temperature=self._get_temperature(beta))
        return gibbs.sample_visible(gibbs.sample_states(sigmoid(logits), units))

    def sample_base(self, reference: Array, rng: Random) -> Array:
        """Sample inputs at beta = 0, with the shape of `reference`."""
        means = self.model.visible.compute_means(0 * reference + self.base_visible_bias)
        return self.model.visible.sample_from_means(means, rng)

    def anneal(
        self, x: Array, old_beta: float, new_beta: float, rng: Random
    ) -> tuple[Array, Array]:
        """Take one step. Return the new rows and the increments of their log weights."""
        preactivations = self.model.weights.project_to_hidden(x)
        before, _, _ = self.evaluate(x, preactivations, old_beta, with_units=False)
        after, logits, units = self.evaluate(x, preactivations, new_beta)
        return self.finish_sweep(logits, units, new_beta, rng), after - before


@dataclass(frozen=True)
class AnnealingSchedule:
    """The thermodynamic length from beta = 0 to each of some `betas`."""

    betas: np.ndarray
    distances: np.ndarray

    @classmethod
    def from_pilot_run(cls, path: AnnealingPath, x: Array, rng: Random) -> Self:
        """Measure `path` in one short run, from samples x of the model to the base."""
        betas, deviations = 1 - np.linspace(0, 1, _N_PILOT_STEPS + 1) ** 2, []
        for old_beta, new_beta in pairwise(betas.tolist()):
            x, increments = path.anneal(x, old_beta, new_beta, rng)
            deviations.append(to_host(increments).std())
        # A short run can miss a phase transition, so every segment gets a minimum length.
        lengths = np.array(deviations) - np.diff(betas) * (0.25 * np.sum(deviations) + 0.1)
        if not np.isfinite(lengths).all():
            raise ValueError("Sampling overflowed. Refit with a lower learning_rate.")
        return cls(betas[::-1], np.r_[0, np.cumsum(lengths[::-1])])

    @property
    def length(self) -> float:
        """The sum of the standard deviations of the log weight increments."""
        return float(self.distances[-1])

    def make_betas(self, n_steps: int) -> np.ndarray:
        """Return ``n_steps + 1`` betas from 0 to 1, at equal thermodynamic distances."""
        return np.interp(
            np.linspace(0, self.length, n_steps + 1), self.distances, self.betas
        )


class ParallelTempering:
    """Non-reversible parallel tempering, with `n_chains` replicas at each of `betas`.

    The replicas start as copies of the rows of x, and are stored in the order of `betas`.
    """

    def __init__(self, x: Array, betas: np.ndarray, n_chains: int) -> None:
        indices = np.arange(len(betas) * n_chains).reshape(len(betas), n_chains)
        self._replicas = x[as_index_array(indices.reshape(-1) % len(x), x)]
        self._betas = asarray_like(betas.repeat(n_chains), x)
        self._pairings = []
        for parity in (0, 1):
            partners, lower = indices.copy(), np.arange(parity, len(betas) - 1, 2)
            partners[lower], partners[lower + 1] = indices[lower + 1], indices[lower]
            pairing = partners, np.minimum(indices, partners)
            self._pairings.append([as_index_array(a.reshape(-1), x) for a in pairing])

    def run_sweep(self, path: AnnealingPath, x: Array, rng: Random) -> Array:
        """Swap and sweep, with x as the replicas at beta = 1, and return those."""
        xp, replicas, betas = namespace(x), self._replicas, self._betas
        replicas[-len(x) :] = x
        self._pairings.reverse()
        partners, pair_indices = self._pairings[0]
        preactivations = path.model.weights.project_to_hidden(replicas)
        current, logits, units = path.evaluate(replicas, preactivations, betas)
        swapped, swapped_logits, swapped_units = path.evaluate(
            replicas, preactivations, betas[partners]
        )
        change = swapped - current
        accepts = xp.log(rng.uniform(change)[pair_indices]) < change + change[partners]
        logits = xp.where(accepts[:, None], swapped_logits[partners], logits)
        accepts = accepts.reshape(-1, *[1] * (units.ndim - 1))
        units = xp.where(accepts, swapped_units[partners], units)
        self._replicas = path.finish_sweep(logits, units, betas, rng)
        return self._replicas[-len(x) :]
