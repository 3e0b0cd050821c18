"""The partition function Z: by enumeration, or by annealed importance sampling (AIS)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise

import numpy as np
from scipy.special import logsumexp

from .._backend.arrays import Array, asarray_like, namespace, to_host
from .._backend.random import make_random
from .._backend.row_blocks import make_row_blocks, map_in_threads
from .._model.rbm import GatedRBM
from .gibbs import GibbsSampler
from .metropolis import IndependenceSampler
from .posterior import to_digits
from .sampling import select_evenly
from .tempering import AnnealingPath, AnnealingSchedule

_CHAINS_PER_TASK = 64


class _Phase(IntEnum):
    """The phases of AIS, each of which has its own random stream."""

    PILOT = 0
    REVERSE = 1
    FORWARD = 2


@dataclass(frozen=True)
class LogPartition:
    """The log of a model's normalizing constant, in the user's units.

    Attributes
    ----------
    value : float
        The best estimate.
    lower, upper : float
        Equal to `value` when it is exact. Otherwise the lesser and the greater of the
        forward and reverse annealing estimates, each widened by two standard errors.
    """

    value: float
    lower: float
    upper: float


def _count_unit_states(model: GatedRBM) -> float:
    family = model.hidden.family
    return math.inf if family.continuous else family.support[1] - family.support[0] + 1


def _count_capsule_states(model: GatedRBM) -> np.ndarray:
    """Return the number of states of each gate together with its units."""
    if model.weights.is_convolutional:  # its hidden layer is never the smaller one
        return np.full(model.hidden.n_gates, np.inf)
    with np.errstate(over="ignore"):
        n_states = 1 + np.float64(_count_unit_states(model)) ** model.hidden.capsule_size
    return np.full(model.hidden.n_gates, n_states)


def estimate_enumeration_cost(model: GatedRBM) -> float:
    """Return log2 of the smaller layer's number of states times the length of a row."""
    n_states = model.layout.n_states, _count_capsule_states(model)
    return float(min(np.log2(n).sum() for n in n_states) + math.log2(model.row_width))


def enumerate_log_partition(
    model: GatedRBM, n_jobs: int | None, report_progress: Callable[[float], None]
) -> float:
    """Return the exact log Z, as a sum over the states of the smaller layer."""
    model = model.astype(namespace(model.reference).float64)
    visible, hidden = model.visible, model.hidden
    column_radices, capsule_radices = model.layout.n_states, _count_capsule_states(model)

    def compute_visible_terms(numbers: np.ndarray) -> Array:
        x = visible.expand_digits(to_digits(numbers, column_radices))
        return -model.compute_free_energy(x)

    def compute_hidden_terms(numbers: np.ndarray) -> Array:
        # A capsule's digit is 0 if its gate is off, or else 1 plus its units' state index.
        digits = to_digits(numbers, capsule_radices)
        unit_radices = np.full(hidden.capsule_size, _count_unit_states(model))
        values = to_digits((digits - 1).clip(0), unit_radices) + hidden.family.support[0]
        gates = asarray_like(digits > 0, model.reference)
        units = asarray_like(values.transpose(0, 2, 1), model.reference)
        states = hidden.stack_states(gates, units)
        terms = visible.compute_log_partitions(model.compute_visible_logits(states)).sum(1)
        terms += (hidden.family.log_base(units).sum(1) * gates).sum(1)
        return terms + states @ hidden.bias.reshape(-1) + hidden.total_off_log_partition

    if np.log2(column_radices).sum() <= np.log2(capsule_radices).sum():
        compute_terms, n_states = compute_visible_terms, int(column_radices.prod())
    else:
        compute_terms, n_states = compute_hidden_terms, int(capsule_radices.prod())

    def sum_block(block: slice) -> float:
        total = logsumexp(to_host(compute_terms(np.arange(block.start, block.stop))))
        report_progress((block.stop - block.start) / n_states)
        return total

    blocks = make_row_blocks(n_states, model.row_width, model.reference)
    return float(logsumexp(list(map_in_threads(sum_block, blocks, n_jobs))))


def _compute_log_mean(log_weights: np.ndarray) -> tuple[float, float]:
    """Return the log of the mean weight, and its standard error."""
    log_mean = logsumexp(log_weights) - math.log(len(log_weights))
    error = np.exp(log_weights - log_mean).std() / math.sqrt(len(log_weights))
    return float(log_mean), float(error)


def estimate_log_partition(
    path: AnnealingPath,
    chain_states: Array,
    *,
    n_chains: int,
    n_steps: int | None,
    seed: tuple[int, ...],
    n_jobs: int | None,
    log: Callable[[str], None],
    report_progress: Callable[[float], None],
) -> LogPartition:
    """Estimate log Z by AIS, forward and in reverse.

    In expectation the forward run is too low, and the reverse run, which starts from the
    model's own samples, is too high. `log` gets lines to print.
    """
    model, reference, n_states = path.model, path.model.reference, len(chain_states)
    rng = make_random((*seed, _Phase.PILOT), reference)
    gibbs = GibbsSampler(model, rng)
    states = chain_states[select_evenly(n_states, max(n_chains, 32), reference, rng)]
    states = asarray_like(states, reference)
    # Without these moves, the chains would keep the data's mode weights, not the model's.
    shuffled = chain_states[select_evenly(n_states, n_states, reference, rng)]
    metropolis = IndependenceSampler.from_states(model, shuffled)
    for _ in range(200):
        states = metropolis.run_sweep(gibbs, states)
    samples = gibbs.sample_visible(states)
    schedule = AnnealingSchedule.from_pilot_run(path, samples[:64], rng)
    if n_steps is None:
        # The variance of a log weight is length**2 / n_steps if each step mixes.
        n_steps = int(min(max(20 * schedule.length**2, 500), 20_000))
    betas = schedule.make_betas(n_steps).tolist()

    def run_task(task: tuple[_Phase, int]) -> np.ndarray:
        phase, first = task
        rng, is_forward = (
            make_random((*seed, phase, first), samples),
            phase == _Phase.FORWARD,
        )
        x = samples[first : min(first + _CHAINS_PER_TASK, n_chains)]
        x = path.sample_base(x, rng) if is_forward else x
        log_weights = asarray_like(np.zeros(len(x)), x, namespace(x).float64)
        for step, pair in enumerate(pairwise(betas if is_forward else betas[::-1]), 1):
            x, increments = path.anneal(x, *pair, rng)
            log_weights += increments
            report_progress(len(x) / (2 * n_chains * n_steps))
            if step % math.ceil(n_steps / 5) == 0:
                log(f"Annealing {phase.name.lower()} from chain {first}: {step}/{n_steps}")
        return to_host(log_weights)

    firsts = range(0, n_chains, _CHAINS_PER_TASK)
    tasks = [
        (phase, first) for phase in (_Phase.FORWARD, _Phase.REVERSE) for first in firsts
    ]
    log_weights = np.concatenate(list(map_in_threads(run_task, tasks, n_jobs))).reshape(
        2, -1
    )
    (forward, forward_error), (reverse, reverse_error) = map(_compute_log_mean, log_weights)
    base = path.compute_base_log_partition()
    forward, reverse = base + forward, base - reverse
    return LogPartition(
        # A forward run cannot be much too high, so it is the estimate if the two cross.
        value=max(forward, (forward + reverse) / 2),
        lower=min(forward - 2 * forward_error, reverse - 2 * reverse_error),
        upper=max(forward + 2 * forward_error, reverse + 2 * reverse_error),
    )
