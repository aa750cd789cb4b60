"""The method ``gibbs``, which runs as long as its chains need, within a budget."""

from __future__ import annotations

import math
import os
from functools import partial

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics
from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.chains import Chains, sweep_seconds
from bayesaudit.inference.mixture.evidence import bridged
from bayesaudit.inference.mixture.relabelling import relabelled
from bayesaudit.inference.mixture.restarts import ROUGH, Search
from bayesaudit.inference.mixture.sampled import CollapsedPosterior
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.numerics.seeds import draw_seed

DRAWS, CHAINS = 1000, 4
_SECONDS = 2.0
"""What thinning may cost for each `DRAWS` draws a chain, by `sweep_seconds`."""
_RESERVE = 3
"""How many times as much again may go on chains that would otherwise fail a diagnostic."""
_LONGEST_MEMORY, _LARGEST_EXCESS = 5.0, 0.008
"""In draws per effective draw, and in R-hat above 1."""
_JUMPS_PER_SWEEP, _MAX_JUMPS_PER_DRAW = 0.03, 0.5
_COMPONENTS_FOR_JUMPS = 10
"""Beyond it jumps grow rarer, since each costs about K³."""
_MAX_LEARNT = 256
"""Draws of a slow run that the next run's jumps may aim at."""
_MAX_NUMBERS = 62_500_000
"""In all the draws. About four copies are held at once, which makes 2 GB."""
_FAILING = 2.5
"""Chains that fall this many times short have failed a diagnostic, which can't say why."""
SLOW = Finding(
    "caution",
    "Gibbs mixes slowly where the rows can't settle every component. Try fewer components, "
    "covariance='diagonal' or 'tied', or a higher thin.",
)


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
    reserve = _RESERVE * affordable
    spacing, crowding = thin or 1, max(problem.shape.components / _COMPONENTS_FOR_JUMPS, 1) ** 3
    while True:
        jumps = math.ceil(draws * min(_JUMPS_PER_SWEEP * spacing, _MAX_JUMPS_PER_DRAW / crowding))
        kept = sampler.run(draws, spacing, jumps)
        components = relabelled(kept.flattened())
        affordable -= spacing
        slowness = 0.0 if thin else _slowness(problem, problem.units.draws(components), chains)
        is_slow = slowness > _FAILING * max(len(components) / (CHAINS * DRAWS), 1)
        # The run so far becomes warm-up. The longer the next, the more its jumps may cost.
        if slowness > 1 and affordable >= 1.5 * spacing:
            wanted = math.ceil(2 * spacing * min(slowness, affordable))
            spacing = wanted if 2 * wanted < affordable else int(affordable)
        elif is_slow and reserve >= spacing:
            # A chain that stuck in a rare mode has shown the next run's jumps where it is.
            reserve -= spacing
        else:
            break
        sampler.learn(kept, int(min(8 * spacing, _MAX_LEARNT) / crowding))
    modes = tuple(findings.of_separate_modes(problem, components, chains))
    counts = problem.n_rows * np.median(np.exp(components.log_weights), axis=0)
    found = (*modes, *findings.of_empty_components(counts))
    return Solution(
        CollapsedPosterior.of(problem, components, chains, rng)
        if problem.prior.distribution.is_conjugate
        else SampledPosterior(problem, problem.units.draws(components), chains),
        partial(bridged, problem, components, chains, modes, draw_seed(rng)),
        (*found, SLOW) if is_slow else found,
        {"thin": spacing},
    )


def fits_in_memory(problem: MixtureProblem, draws: int = CHAINS * DRAWS) -> bool:
    """Whether so many draws can be held."""
    per_draw = math.prod(problem.shape.of_blocks) + problem.prior.distribution.centres.size
    return draws * per_draw <= _MAX_NUMBERS


def _slowness(problem: MixtureProblem, draws: Draws, chains: int) -> float:
    """By how many times the chains fall short; at most 1 if they are clear of every limit."""
    flat = problem.layout.flatten(draws)
    found = ChainDiagnostics(flat.reshape(chains, -1, flat.shape[1]))
    memory = len(flat) / np.nanmin([found.ess_bulk, found.ess_tail])
    # R-hat's excess over 1 is about the memory over the length of half a chain.
    disagreement = (np.nanmax(found.r_hat) - 1) * len(flat) / (chains * DRAWS)
    return float(max(memory / _LONGEST_MEMORY, disagreement / _LARGEST_EXCESS))
