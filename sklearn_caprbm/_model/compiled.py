"""The layers, with their heavy methods on the compiled kernels. This module needs Numba.

A family that the kernels do not know, such as a user's own, keeps its array methods.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._backend.arrays import Array
from .._backend.kernels import layers, sampling
from .._backend.kernels.launch import as_row_contiguous
from .._backend.random import Random
from ..families import Bernoulli, Binomial, Categorical, Family, Gaussian, Ordinal, Poisson
from ..families._layout import Block
from .hidden import HiddenLayer
from .visible import VisibleLayer

_DISTRIBUTIONS = {
    Bernoulli: sampling.BINOMIAL,
    Binomial: sampling.BINOMIAL,
    Gaussian: sampling.GAUSSIAN,
    Poisson: sampling.POISSON,
}


class _KernelFamily(NamedTuple):
    """The two arguments by which the kernels know a family."""

    distribution: int
    n_trials: int

    def can_sample(self, means: Array) -> bool:
        if self.distribution == sampling.POISSON:
            return means.max(initial=0) <= sampling.MAX_RATE
        return self.n_trials <= sampling.MAX_TRIALS


def _get_kernel_family(family: Family) -> _KernelFamily | None:
    if (distribution := _DISTRIBUTIONS.get(type(family))) is None:
        return None
    n_trials = int(family.support[1]) if distribution == sampling.BINOMIAL else 1
    return _KernelFamily(distribution, n_trials)


@dataclass
class CompiledHiddenLayer(HiddenLayer):
    """A `HiddenLayer` for `CompiledOperations`."""

    ops: Any = None

    def __post_init__(self) -> None:
        self._kernel_family: Any = _get_kernel_family(self.family)

    def _can_pool(self, preactivations: Array, bias: Array) -> bool:
        bias = self.bias if bias is None else bias
        is_known = self._kernel_family is not None
        return is_known and bias.ndim == 2 and bias.dtype == preactivations.dtype

    def _pool(
        self, preactivations: Array, bias: Array, output: int, with_units: bool
    ) -> tuple[Array, Array]:
        bias, n_rows = self.bias if bias is None else bias, len(preactivations)
        units = as_row_contiguous(preactivations).reshape(n_rows, -1, self.n_gates)
        gates = np.empty((n_rows, self.n_gates), units.dtype)
        layers.pool_units(units.dtype)(
            gates,
            units,
            as_row_contiguous(bias),
            *self._kernel_family,
            output,
            with_units,
            self.ops.count_threads(units.size),
        )
        return gates, units[:, : self.capsule_size] if with_units else None

    def compute_gate_logits(
        self, preactivations: Array, bias: Array = None, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        if not self._can_pool(preactivations, bias):
            return super().compute_gate_logits(preactivations, bias, with_units=with_units)
        return self._pool(preactivations, bias, layers.LOGITS, with_units)

    def compute_log_factors(self, preactivations: Array, bias: Array = None) -> Array:
        if not self._can_pool(preactivations, bias):
            return super().compute_log_factors(preactivations, bias)
        return self._pool(preactivations, bias, layers.LOG_PARTITIONS, False)[0]

    def infer_exactly(
        self, preactivations: Array, *, with_units: bool = True
    ) -> tuple[Array, Array]:
        if not self._can_pool(preactivations, None):
            return super().infer_exactly(preactivations, with_units=with_units)
        return self._pool(preactivations, None, layers.MEANS, with_units)

    def _stack(self, gates: Array, units: Array, center: Array, *sampler: int) -> Array:
        states = np.empty((len(gates), self.bias.size), gates.dtype)
        layers.stack_states(states.dtype)(
            states,
            as_row_contiguous(gates),
            as_row_contiguous(units),
            states[:0, 0] if center is None else center,
            *sampler,
            self.ops.count_threads(states.size),
        )
        return states

    def stack_states(self, gates: Array, units: Array, center: Array = None) -> Array:
        return self._stack(gates, units, center, 0, 0, -1)  # a negative key samples nothing

    def sample_states(self, gates: Array, units: Array, rng: Random) -> Array:
        family = self._kernel_family
        if not (family and rng.supports_kernels and family.can_sample(units)):
            return super().sample_states(gates, units, rng)
        return self._stack(gates, units, None, *family, rng.key())


class CompiledVisibleLayer(VisibleLayer):
    """A `VisibleLayer` for `CompiledOperations`."""

    ops: Any

    def _run_kernel(
        self, block: Block, values: Array, output: int, rng: Random | None = None
    ) -> Array:
        """Return the `output` for `values`, or None if no kernel supports the case."""
        if rng is not None and not rng.supports_kernels:
            return None
        key, values = 0 if rng is None else rng.key(), as_row_contiguous(values)
        if type(block.family) in (Categorical, Ordinal):
            is_per_column = output == layers.LOG_PARTITIONS
            width = len(block.columns) if is_per_column else values.shape[1]
            out = np.empty((len(values), width), values.dtype)
            layers.apply_categorical(out.dtype)(out, values, block.widths, output, key)
            return out
        family = _get_kernel_family(block.family)
        if family is None or (rng is not None and not family.can_sample(values)):
            return None
        out = np.empty(values.shape, values.dtype)
        n_threads = self.ops.count_threads(out.size)
        layers.apply_elementwise(out.dtype)(out, values, *family, output, key, n_threads)
        return out

    def _compute_means(self, block: Block, logits: Array) -> Array:
        out = self._run_kernel(block, logits, layers.MEANS)
        return super()._compute_means(block, logits) if out is None else out

    def _compute_log_partitions(self, block: Block, logits: Array) -> Array:
        out = self._run_kernel(block, logits, layers.LOG_PARTITIONS)
        return super()._compute_log_partitions(block, logits) if out is None else out

    def _sample_from_means(self, block: Block, means: Array, rng: Random) -> Array:
        out = self._run_kernel(block, means, layers.SAMPLES_FROM_MEANS, rng)
        return super()._sample_from_means(block, means, rng) if out is None else out

    def _sample(self, block: Block, logits: Array, rng: Random) -> Array:
        needs_means = type(block.family) is Poisson  # `can_sample` depends on the rates
        out = None if needs_means else self._run_kernel(block, logits, layers.SAMPLES, rng)
        return super()._sample(block, logits, rng) if out is None else out
