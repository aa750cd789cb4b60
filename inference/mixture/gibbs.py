"""The method ``gibbs``, whose chains can jump between modes and run as long as they need.

Sweeps alone cannot cross from one good clustering to another. So between sweeps each chain may
swap its state for a draw from a `Proposal` that covers every mode found, by iterated importance
resampling, which leaves the posterior invariant and weighs the modes by their true mass.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics, ess_mean
from bayesaudit.inference.diagnostics.verdicts import ESS_LIMITS, LABEL_FREE
from bayesaudit.inference.mixture import findings
from bayesaudit.inference.mixture.collapsed import CollapsedPosterior
from bayesaudit.inference.mixture.em import PLAUSIBLE, variational
from bayesaudit.inference.mixture.evidence import MAX_COMPONENTS, Proposal, bridged, log_ratios
from bayesaudit.inference.mixture.optimisers import ROUGH, Search
from bayesaudit.inference.mixture.relabelling import relabelled
from bayesaudit.inference.mixture.sweeps import sweep, sweep_each, sweep_seconds
from bayesaudit.inference.mixture.target import MixtureTarget
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.likelihood import log_densities
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.numerics.arrays import Vector, split_by_sizes
from bayesaudit.numerics.seeds import draw_seed

DRAWS, CHAINS = 1000, 4
_SECONDS = 2.0
"""What thinning may cost for each `DRAWS` draws a chain, by `sweep_seconds`."""
_RESERVE = 3
"""How many times as much again may go on chains that would otherwise fail a diagnostic."""
_MAX_AUTOCORRELATION_TIME, _MAX_R_HAT_EXCESS = 5.0, 0.008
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

SHORT = {"label_free": True, "chains": 16, "draws": 64, "tune": 40}
"""The options of a run that only has to rank a model, or score a row. Its chains jump together."""
_PROBED_ROWS, _LABEL_FREE_PILOTS = 8, 100
_ROUGH_ERROR = 0.1
"""Of the evidence, in nats."""

_PILOTS, _PILOT_DRAWS, _PILOT_THIN = 12, 6, 4
_MEMBERS = 64
"""Draws of the warm-up that jumps may aim at."""
_TRIES = 4
"""Offers at each chance to jump."""
_MIN_SECONDS_FOR_THREADS = 5e-4
"""Of one chain's work between two jumps. Handing less to a thread costs more than the work."""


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
    label_free: bool = False,
) -> Solution:
    """``thin`` sweeps lie between draws; by default, as many as make them nearly independent.

    ``restarts``, ``max_iter`` and ``tol`` govern the search for the modes that chains start from.
    With ``label_free``, only what needs no labels must mix, which is enough for the evidence and
    the density.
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
    if label_free:
        return _label_free(sampler, draws, thin)
    affordable = _SECONDS / (DRAWS * chains * sweep_seconds(problem.shape, problem.n_rows))
    reserve = _RESERVE * affordable
    spacing = thin or 1
    while True:
        kept = sampler.run(draws, spacing, _jumps(problem, draws, spacing))
        components = relabelled(kept.flattened())
        affordable -= spacing
        posterior = SampledPosterior(problem, problem.units.draws(components), chains)
        diagnostics = ChainDiagnostics(posterior.by_chain())
        slowness = 0.0 if thin else _slowness(diagnostics)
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
        sampler.learn(kept, int(min(8 * spacing, _MAX_LEARNT) / _crowding(problem)))
    modes = tuple(findings.of_separate_modes(problem, components, chains))
    counts = problem.n_rows * np.median(np.exp(components.log_weights), axis=0)
    found = (*modes, *findings.of_empty_components(counts))
    if problem.prior.distribution.is_conjugate:
        posterior = CollapsedPosterior.of(problem, components, chains, rng)
    vars(posterior)["diagnostics"] = diagnostics  # They cost as much as a short run.
    return Solution(
        posterior,
        partial(bridged, problem, components, chains, modes, draw_seed(rng)),
        (*found, SLOW) if is_slow else found,
        {"thin": spacing},
    )


def _label_free(sampler: Chains, draws: int, thin: int | None) -> Solution:
    """A spare component's own parameters mix far more slowly than the mixture as a whole does."""
    problem, rng, chains, spacing = sampler.problem, sampler.rng, len(sampler.states), thin or 4
    affordable = _SECONDS / (draws * chains * sweep_seconds(problem.shape, problem.n_rows))
    probes = problem.rows.observed[:: -(-problem.n_rows // _PROBED_ROWS)]
    kept = sampler.run(draws, spacing, _jumps(problem, draws, spacing))
    while True:
        flat = kept.flattened()
        densities = log_densities(problem.units, flat.terms.coefficients(), probes)
        values = np.hstack([np.sort(flat.log_weights)[:, -2:], densities])
        size = np.nanmin(ess_mean(values.reshape(chains, draws, -1)))
        if thin or size >= ESS_LIMITS[1] or 2 * spacing > affordable:
            break
        # Twice as long, with the run so far as its first half.
        sampler.learn(kept, _MEMBERS // 2)
        more = sampler.run(draws, spacing, _jumps(problem, draws, spacing))
        pairs, spacing = zip(kept.arrays, more.arrays, strict=True), 2 * spacing
        kept = Components(problem.shape, *(np.hstack(pair)[:, 1::2] for pair in pairs))
    components = relabelled(flat, _LABEL_FREE_PILOTS)
    modes = tuple(findings.of_separate_modes(problem, components, 1))
    doubt = LABEL_FREE
    if not size >= ESS_LIMITS[1]:
        reason = f"The mixture's density has only {size:.0f} effective draws. Raise draws or thin."
        doubt = Finding("reject", reason)
    posterior = SampledPosterior(problem, problem.units.draws(components))
    if problem.prior.distribution.is_conjugate:
        posterior = CollapsedPosterior.of(problem, components, None, rng)
    evidence = partial(bridged, problem, flat, chains, modes, draw_seed(rng), _ROUGH_ERROR)
    return Solution(posterior, evidence, (*modes, doubt), {"thin": spacing})


def _jumps(problem: MixtureProblem, draws: int, thin: int) -> int:
    """How many chances to jump each chain gets."""
    return math.ceil(draws * min(_JUMPS_PER_SWEEP * thin, _MAX_JUMPS_PER_DRAW / _crowding(problem)))


def _crowding(problem: MixtureProblem) -> float:
    return max(problem.shape.components / _COMPONENTS_FOR_JUMPS, 1) ** 3


def fits_in_memory(problem: MixtureProblem, draws: int = CHAINS * DRAWS) -> bool:
    """Whether so many draws can be held."""
    per_draw = math.prod(problem.shape.of_blocks) + problem.prior.distribution.centres.size
    return draws * per_draw <= _MAX_NUMBERS


def _slowness(found: ChainDiagnostics) -> float:
    """By how many times the chains fall short; at most 1 if they are clear of every limit."""
    chains, draws, _ = found.values.shape
    autocorrelation_time = chains * draws / np.nanmin([found.ess_bulk, found.ess_tail])
    # R-hat's excess over 1 is about the autocorrelation time over half a chain's length.
    disagreement = (np.nanmax(found.r_hat) - 1) * draws / DRAWS
    return float(
        max(autocorrelation_time / _MAX_AUTOCORRELATION_TIME, disagreement / _MAX_R_HAT_EXCESS)
    )


@dataclass(eq=False)
class Chains:
    """The chains' present ``states``, and the states ``visited`` by pilot chains and warm-up."""

    problem: MixtureProblem
    states: Components
    rng: np.random.Generator
    cores: int = 1
    visited: Components | None = None

    @classmethod
    def warmed_up(
        cls,
        problem: MixtureProblem,
        rng: np.random.Generator,
        chains: int,
        tune: int,
        search: Search = ROUGH,
        cores: int = 1,
    ) -> Chains:
        """Chains that started from the plausible variational optima, after ``tune`` sweeps."""
        optima, runs = search.run(problem, variational, problem.prior.distribution, rng)
        pilots = cls(problem, optima[:_PILOTS].sample(rng, 1)[0].copied(), rng, cores)
        visited = pilots.run(_PILOT_DRAWS + 2, _PILOT_THIN, jumps=0)[:, 2:].flattened()
        plausible = (runs.objectives[:_PILOTS] > runs.objectives[0] - PLAUSIBLE).sum()
        starts = pilots.states[np.arange(chains) % plausible].copied()
        warmed = cls(problem, starts, rng, cores, visited)
        warmed.learn(warmed.run(max(tune // 5, 1), 5, jumps=10), _MEMBERS)
        return warmed

    def learn(self, draws: Components, count: int) -> None:
        """Let later jumps also go where ``count`` of these draws, shaped (chains, draws), were."""
        assert self.visited is not None
        flat = draws.flattened()
        self.visited = self.visited.joined(flat[self.rng.permutation(len(flat))[:count]])

    def run(self, draws: int, thin: int, jumps: int) -> Components:
        """Draws shaped (chains, draws), ``thin`` sweeps apart, with ``jumps`` chances to jump."""
        problem, chains = self.problem, len(self.states)
        sizes = [array[0].size for array in self.states.arrays]
        kept, streams = np.empty((chains, draws, sum(sizes))), self.rng.spawn(chains)
        jumps = min(jumps, draws) if 1 < problem.shape.components <= MAX_COMPONENTS else 0
        edges = np.linspace(0, draws, max(jumps, 1) + 1).astype(np.intp)
        stretch = edges[1] * thin * sweep_seconds(problem.shape, problem.n_rows)
        columns, prior, chances = problem.columns, problem.prior.arrays, self._jumps(jumps)

        def advance(chain: int, part: slice) -> None:
            state = self.states[chain].arrays
            sweep(columns, *prior, state, thin, streams[chain], kept[chain, part])

        with ThreadPoolExecutor(self.cores) as pool:
            for part in map(slice, edges, edges[1:]):
                next(chances, None)
                if stretch > _MIN_SECONDS_FOR_THREADS:
                    list(pool.map(advance, range(chains), [part] * chains))
                else:
                    states, ends = self.states.arrays, (part.start, part.stop)
                    sweep_each(columns, *prior, states, thin, streams[0], kept, *ends)
        parts = zip(split_by_sizes(kept, sizes), self.states.arrays, strict=True)
        arrays = (part.reshape(chains, draws, *like.shape[1:]) for part, like in parts)
        return Components(problem.shape, *arrays)

    def _jumps(self, count: int) -> Iterator[None]:
        """Each step of this iterator gives every chain one chance."""
        if not count or self.visited is None:
            return
        chains, target = len(self.states), MixtureTarget(self.problem)
        proposal = Proposal.around(self.problem, self.visited, self.rng)

        def log_weights(components: Components, unknown: float) -> Vector:
            """No jump goes to or from a state that the proposal can't score, which is fair."""
            ratios = log_ratios(target.log_joint(components), proposal.log_density(components))
            return np.where(np.isnan(ratios), unknown, ratios) + self.rng.gumbel(size=len(ratios))

        offers = proposal.sample(self.rng, count * chains * _TRIES)
        # The largest of the log weights plus Gumbel noise is a draw in proportion to the weights.
        noisy = log_weights(offers, -np.inf).reshape(-1, _TRIES)
        best = (np.arange(len(noisy)) * _TRIES + noisy.argmax(axis=1)).reshape(count, chains)
        for chosen in best:
            moves = noisy.ravel()[chosen] > log_weights(self.states, np.inf)
            for ours, offered in zip(self.states.arrays, offers.arrays, strict=True):
                ours[moves] = offered[chosen[moves]]
            yield
