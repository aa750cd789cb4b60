"""The method ``gibbs``, which runs as long as its chains need, within a budget."""

from __future__ import annotations

import math
import os
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.models.mixture import findings
from bayesaudit.models.mixture.chains import Chains, sweep_seconds
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.evidence import bridged
from bayesaudit.models.mixture.labelled_posterior import LabelledPosterior
from bayesaudit.models.mixture.relabelling import relabelled
from bayesaudit.models.mixture.restarts import ROUGH, Search
from bayesaudit.models.mixture.shape import diagonals
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import Solution

if TYPE_CHECKING:
    from bayesaudit.models.mixture.problem import MixtureProblem

DRAWS, CHAINS = 1000, 4
_SECONDS = 4.0
"""What thinning may cost for each `DRAWS` draws a chain, by `sweep_seconds`."""
_SLOWEST = 3.0
"""Draws per effective draw. Above it, R-hat often passes 1.01 by chance."""
_JUMPS_PER_SWEEP, _MOST_JUMPS_PER_DRAW = 0.03, 0.5
_MOST_NUMBERS = 250_000_000


def gibbs(
    problem: MixtureProblem,
    rng: np.random.Generator,
    *,
    draws: int = DRAWS,
    tune: int = 200,
    chains: int = CHAINS,
    cores: int | None = None,
    thin: int | None = None,
    restarts: int = ROUGH.restarts,
    max_iter: int = ROUGH.max_iter,
    tol: float = ROUGH.tol,
) -> Solution:
    """``thin`` sweeps lie between draws; by default, as many as make them nearly independent.

    ``restarts``, ``max_iter`` and ``tol`` govern the search for the modes that chains start from.
    """
    cores = (os.cpu_count() or 1) if cores is None else cores
    check_count("draws", draws, least=4)
    check_count("tune", tune, least=0)
    check_count("chains", chains)
    check_count("cores", cores)
    check_count("thin", 1 if thin is None else thin)
    if not fits_in_memory(problem, chains * draws):
        raise InputError(
            f"{chains * draws:,} draws of this mixture would take gigabytes. Lower draws, or use "
            "method='vb' or covariance='diagonal'."
        )
    sampler = Chains.warmed_up(problem, rng, chains, tune, Search(restarts, max_iter, tol), cores)
    affordable = _SECONDS / (DRAWS * chains * sweep_seconds(problem.shape, problem.n_rows))
    spacing = thin or 1
    while True:
        jumps = math.ceil(draws * min(_JUMPS_PER_SWEEP * spacing, _MOST_JUMPS_PER_DRAW))
        kept = sampler.run(draws, spacing, jumps)
        components = relabelled(kept.end_to_end())
        affordable -= spacing
        slowness = 0.0 if thin else _slowness(components, chains)
        if slowness <= _SLOWEST or affordable < 1.5 * spacing:
            break
        # The run so far becomes warm-up. Batch means understate a long memory, hence the power.
        wanted = math.ceil(spacing * (slowness / 2) ** 1.2)
        spacing = wanted if 2 * wanted < affordable else int(affordable)
        sampler.learn(kept)
    modes = tuple(findings.of_separate_modes(problem, components, chains))
    counts = problem.n_rows * np.median(np.exp(components.log_weights), axis=0)
    return Solution(
        LabelledPosterior.of(problem, components, chains, rng)
        if problem.prior.belief.is_conjugate
        else SampledPosterior(problem, problem.frame.draws(components), chains),
        partial(bridged, problem, components, chains, modes, int(rng.integers(2**62))),
        (*modes, *findings.of_empty_components(counts)),
        {"thin": spacing},
    )


def fits_in_memory(problem: MixtureProblem, draws: int = CHAINS * DRAWS) -> bool:
    """Whether so many draws can be held."""
    return (
        draws * (math.prod(problem.shape.of_blocks) + problem.prior.belief.centres.size) * 4
        <= _MOST_NUMBERS
    )


def _slowness(components: Components, chains: int) -> float:
    """Roughly the longest autocorrelation time, from batch means of the ranks."""
    length, count = len(components) // chains, len(components)
    batch = max(length // 25, 1)
    parts = components.log_weights, components.means, diagonals(components.whiteners)
    values = np.hstack([part.reshape(count, -1) for part in parts]).T
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, np.argsort(values, axis=1), np.arange(count) / count, axis=1)
    batches = ranks[np.ptp(values, axis=1) > 0].reshape(-1, chains, length)
    means = batches[..., : length - length % batch].reshape(len(batches), -1, batch).mean(axis=2)
    return float(12 * batch * means.var(axis=1).max())
