"""The no-U-turn sampler, on coordinates that the curvature at the mode has whitened.

Where the mode says little of the bulk, as in a hierarchy, short runs learn the shape instead. A
target that has standardised itself gets a sampler that takes advantage of that.
"""

import functools
import os
from collections.abc import Callable

import numpy as np

from bayesaudit.errors import check_count, check_fraction
from bayesaudit.inference.diagnostics.convergence import ess_mean
from bayesaudit.inference.evidence.annealing import standardised_evidence
from bayesaudit.inference.evidence.bridge import bridge_evidence
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.optimise.modes import Modes, is_bell_shaped
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.sampling import standardised
from bayesaudit.inference.sampling.nutpie_link import sample
from bayesaudit.inference.sampling.preconditioner import learned_shape
from bayesaudit.inference.sampling.retries import Attempt, until_converged
from bayesaudit.inference.sampling.whitening import cheapest_whitening
from bayesaudit.inference.solution import Solution
from bayesaudit.inference.target import StandardisedTarget, Target
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import unwhitened, whitened
from bayesaudit.numerics.seeds import draw_seed

# Chains start wider than the posterior, so that R-hat has something to find.
_START_SPREAD = 1.5
_MANY_PARAMETERS, _VERY_MANY_PARAMETERS = 200, 4000
_TUNE = 400
_MAX_PILOTS, _PILOT_DRAWS = 3, 400


def run(
    problem: Problem,
    rng: np.random.Generator,
    modes: Modes | None = None,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
) -> Solution:
    """``draws`` and ``tune`` count each chain's. The evidence is bridged when it is asked for.

    A run that fails its diagnostics is repeated, changing only the settings that were not given.
    """
    cores = (os.cpu_count() or 1) if cores is None else cores
    if draws is not None:
        check_count("draws", draws, least=4)
    if tune is not None:
        check_count("tune", tune, least=10)
    check_count("chains", chains)
    check_count("cores", cores)
    if target_accept is not None:
        check_fraction("target_accept", target_accept)
    target = methods_for(problem).sampling_target()
    modes, size = modes or find_modes(problem, target, rng), len(target.start)
    if isinstance(target, StandardisedTarget) and not modes.has_others:
        # Its draws are nearly independent, so fewer do where group effects would fill memory.
        is_large = size - len(problem.layout.labels) > _VERY_MANY_PARAMETERS
        usual, tune = 500 if is_large else 1000, tune or standardised.TUNE
        attempt = _on_standardised(problem, target, modes, chains, cores, rng)
    else:
        # Among hundreds of parameters, one R-hat of a shorter run would pass its limit by chance.
        usual, tune = 1000 if size <= _MANY_PARAMETERS else 2000, tune or _TUNE
        attempt = _on_whitened(problem, target, modes, tune, chains, cores, rng)
    first = Attempt(draws or usual, tune, target_accept or 0.8)
    return until_converged(
        problem, attempt, first, may_lengthen=draws is None, may_refine=target_accept is None
    )


def _sampled(problem: Problem, target: Target, points: Array) -> SampledPosterior:
    values = target.constrain(points.reshape(points.shape[0] * points.shape[1], -1))
    return SampledPosterior(problem, values, len(points))


def _on_standardised(
    problem: Problem,
    target: StandardisedTarget,
    modes: Modes,
    chains: int,
    cores: int,
    rng: np.random.Generator,
) -> Callable[[Attempt], Solution]:
    sampler = standardised.StandardisedChains(target, chains, cores, rng)

    def attempt(settings: Attempt) -> Solution:
        points, statistics, ratios = sampler.run(settings.draws, settings.tune, settings.acceptance)
        step_size = float(statistics["step_size"].mean())
        evidence = functools.partial(
            standardised_evidence, sampler.target, ratios, step_size, cores, draw_seed(rng)
        )
        posterior = _sampled(problem, sampler.target, points)
        findings = modes.findings + sampler.target.missed_by(points)
        return Solution(posterior, evidence, findings, sample_stats=statistics)

    return attempt


def _on_whitened(
    problem: Problem,
    target: Target,
    modes: Modes,
    tune: int,
    chains: int,
    cores: int,
    rng: np.random.Generator,
) -> Callable[[Attempt], Solution]:
    mode, given = modes.major[0], target.chain_starts(rng, chains)
    is_whitened = (target.is_log_concave and mode.converged) or is_bell_shaped(target, mode)
    if is_whitened and given is not None:
        # A mixture's highest peak may hold little mass. Its own starts then lie far outside it.
        is_whitened = bool(whitened(given - mode.point, mode.cov_factor).std() < 2)
    if is_whitened:
        centre, root = mode.point, mode.cov_factor
    elif modes.has_others:
        centre, root = mode.point, mode.sds
    else:
        centre, root = target.start, np.ones(len(target.start))
    if given is None:
        given = centre + unwhitened(_starts(target, modes, centre, root, chains, rng), root)
    root, stretch = cheapest_whitening(root, gradient_cost=len(target.data))
    starts = np.ascontiguousarray(stretch(whitened(given - centre, root), power=-1))

    def chains_of(length: int, warm_up: int, acceptance: float) -> tuple[Array, dict[str, Array]]:
        settings = {"num_tune": warm_up, "num_draws": length, "target_accept": acceptance}
        return sample(target, centre, root, stretch, starts, draw_seed(rng), cores, settings)

    for _ in range(0 if is_whitened else _MAX_PILOTS):
        points, _ = chains_of(max(_PILOT_DRAWS // chains, 20), tune // 2 + 5, 0.8)
        flat = points.reshape(-1, len(centre))
        if (shape := learned_shape(flat, target.evaluate(flat)[1])) is None:
            break
        centre, root, stretch = shape
        starts = stretch((points[:, -1] - centre) / root, power=-1)
        if (ess_mean(points) > _PILOT_DRAWS / 10).all():
            break

    def attempt(settings: Attempt) -> Solution:
        points, statistics = chains_of(settings.draws, settings.tune, settings.acceptance)
        posterior = _sampled(problem, target, points)
        evidence = functools.partial(bridge_evidence, target, points, draw_seed(rng))
        return Solution(posterior, evidence, modes.missed_by(points), sample_stats=statistics)

    return attempt


def _starts(
    target: Target, modes: Modes, centre: Vector, root: Array, chains: int, rng: np.random.Generator
) -> Matrix:
    """Whitened starts, each drawn in towards the centre until its density is sane."""
    starts = _START_SPREAD * rng.standard_normal((chains, len(centre)))
    at_centre = target.log_density(centre[None])[0]
    # Far from the mode the density is steep, and a large fall is no sign of trouble.
    lowest = (
        at_centre
        - 100
        - 5 * len(centre)
        - (0 if centre is modes.major[0].point else abs(at_centre))
    )
    for _ in range(60):
        values, gradients = target.evaluate(centre + unwhitened(starts, root))
        is_wild = ~(values > lowest) | ~np.isfinite(gradients).all(axis=1)
        if not is_wild.any():
            break
        starts[is_wild] /= 2
    # Chains that can't cross between the modes will then disagree, and R-hat will say so.
    if len(modes.major) > 1:
        peaks = [modes.major[chain % len(modes.major)] for chain in range(chains)]
        nudged = [
            m.point + unwhitened(rng.normal(0, 0.01, len(centre)), m.cov_factor) for m in peaks
        ]
        return np.ascontiguousarray(whitened(np.array(nudged) - centre, root))
    return starts
