"""Samples from a fitted model, by Gibbs chains that start from those of training."""

import math
from collections.abc import Callable
from copy import copy
from itertools import pairwise

import numpy as np

from .._backend.arrays import Array, as_index_array, asarray_like, make_zeros, namespace
from .._backend.random import Random, make_random
from .._backend.row_blocks import map_blocks
from .gibbs import Evidence, GibbsSampler
from .metropolis import IndependenceSampler
from .posterior import Posterior
from .spectra import SpectrumSampler

_MAX_CHAINS_PER_BLOCK = 512


def select_evenly(n_states: int, n_selected: int, reference: Array, rng: Random) -> Array:
    """Return random indices below `n_states`, whose counts differ by at most 1."""
    order = namespace(reference).argsort(rng.uniform(make_zeros((n_states,), reference)))
    return order[as_index_array(np.arange(n_selected) % n_states, reference)]


def sample_rows(
    posterior: Posterior,
    n_samples: int,
    *,
    evidence: Evidence,
    given: Array,
    spectra: np.ndarray | None,
    n_steps: int,
    uses_metropolis: bool,
    return_means: bool,
    seed: tuple[int, ...],
    n_jobs: int | None,
    report_progress: Callable[[float], None],
) -> Array:
    """Return samples in the user's units, or their means given the last hidden state.

    `given` is None, or the rows that `evidence` encodes. Without `uses_metropolis`, distant
    modes keep their weights among the stored states. `report_progress` gets each further
    fraction of the work that is done.
    """
    model, encoder, stored = posterior.model, posterior.encoder, posterior.chain_states
    reference, ignores_missing = model.reference, model.layout.ignores_missing
    indices = select_evenly(
        len(stored), max(n_samples, len(stored)), reference, make_random(seed, reference)
    )
    metropolis = IndependenceSampler()
    is_free = evidence.missing_mask is None and evidence.gates is None
    if uses_metropolis and is_free and not ignores_missing:
        metropolis = IndependenceSampler.from_states(model, stored[indices[: len(stored)]])

    def run_chains(rows: slice, evidence: Evidence, rng: Random) -> Array:
        n_rows, moves = rows.stop - rows.start, copy(metropolis)
        binarizes = evidence.missing_mask is not None and posterior.binarizes
        gibbs = GibbsSampler(model, rng, evidence, binarizes=binarizes)
        if ignores_missing:  # one pass up and down is the model's prediction
            means = make_zeros((n_rows, 1), reference) + asarray_like(
                encoder.input_means, reference
            )
            states = gibbs.sample_hidden(means if evidence.x is None else evidence.x)
        elif evidence.missing_mask is None:
            states = asarray_like(stored[indices[rows]], reference)
        else:
            states = posterior.initialize_states(evidence, rng.uniform(evidence.x[:, :1]))
        for _ in range(0 if ignores_missing else n_steps):
            states = moves.run_sweep(gibbs, states)
            report_progress(n_rows / n_samples / n_steps)
        return GibbsSampler(model, None if return_means else rng, evidence).sample_visible(
            states
        )

    def run_chains_with_spectra(rows: slice, evidence: Evidence, rng: Random) -> Array:
        assert spectra is not None
        if evidence.missing_mask is None:
            sampler = SpectrumSampler.from_random_spectra(encoder, spectra, rows, seed)
        else:
            block_seed = (*seed, 1 + rows.start)
            sampler = SpectrumSampler.from_nearest_spectra(
                encoder, spectra, evidence, block_seed
            )
        logits = make_zeros((rows.stop - rows.start, model.layout.n_inputs), reference)
        for _ in range(n_steps):
            logits = sampler.run(GibbsSampler(model, rng), logits, 1)
            report_progress(len(logits) / n_samples / n_steps)
        return sampler.sample(logits, return_means=return_means)

    def sample_block(rows: slice) -> Array:
        rng = make_random((*seed, 1 + rows.start), reference)
        has_spectra = spectra is not None and evidence.gates is None
        run = run_chains_with_spectra if has_spectra else run_chains
        x = asarray_like(run(rows, evidence.select_rows(rows), rng), encoder.reference)
        source = None if given is None else given[rows]
        return encoder.decode(x, None if return_means else rng, source)

    block_size = min(_MAX_CHAINS_PER_BLOCK, max(2**24 // model.row_width, 1))
    n_blocks = math.ceil(n_samples / block_size)
    edges = [n_samples * i // n_blocks for i in range(n_blocks + 1)]
    return map_blocks(sample_block, [slice(*pair) for pair in pairwise(edges)], n_jobs)


def run_gibbs(
    posterior: Posterior,
    x: Array,
    spectra: np.ndarray | None,
    n_steps: int,
    seed: tuple[int, ...],
) -> Array:
    """Return rows in the user's units, after `n_steps` Gibbs sweeps from inputs x."""
    model, encoder = posterior.model, posterior.encoder
    gibbs = GibbsSampler(model, make_random(seed, model.reference))
    if spectra is None:
        return encoder.decode(gibbs.run(x, n_steps), gibbs.rng)
    sampler = SpectrumSampler.from_nearest_spectra(encoder, spectra, Evidence(x), seed)
    logits = model.compute_visible_logits(gibbs.sample_hidden(x))
    return encoder.decode(
        sampler.sample(sampler.run(gibbs, logits, n_steps - 1)), gibbs.rng
    )
