"""The no-U-turn sampler, on coordinates that the curvature at the mode has whitened.

Where the mode says little of the bulk, as in a hierarchy, short runs learn the shape instead.
"""

import functools
import os

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.errors import check_count, check_fraction
from bayesaudit.inference.bridge import bridge_evidence
from bayesaudit.inference.modes import find_mode, is_bell_shaped
from bayesaudit.inference.optimise import Mode
from bayesaudit.inference.roots import coloured, whitened
from bayesaudit.inference.shape import Stretch, learned_shape
from bayesaudit.models.diagnostics import ess_mean
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.seeds import draw_seed
from bayesaudit.models.solution import Solution
from bayesaudit.models.target import Target

# Chains start wider than the posterior, so that R-hat has something to find.
_START_SPREAD = 1.5
_MANY_PARAMETERS = 200
_ACCEPTANCES = (0.8, 0.95)
_LEAST_VISITS = 10
"""How often the chains must enter each mode for its share to count as known."""
_MOST_PILOTS, _PILOT_DRAWS = 3, 400


def run(
    problem: Problem,
    rng: np.random.Generator,
    *,
    draws: int | None = None,
    tune: int = 400,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float | None = None,
) -> Solution:
    """``draws`` and ``tune`` count each chain's. The evidence is bridged when it is asked for.

    Unless ``target_accept`` is given, a run with divergences is repeated once with smaller steps.
    """
    from bayesaudit.inference.nutpie_link import sample

    cores = (os.cpu_count() or 1) if cores is None else cores
    if draws is not None:
        check_count("draws", draws, least=4)
    check_count("tune", tune, least=10)
    check_count("chains", chains)
    check_count("cores", cores)
    if target_accept is not None:
        check_fraction("target_accept", target_accept)
    target = problem.sampling_target()
    # Among hundreds of parameters, one R-hat of a shorter run would pass its limit by chance.
    draws = draws or (1000 if len(target.start) <= _MANY_PARAMETERS else 2000)
    mode, given = find_mode(target), target.chain_starts(rng, chains)
    is_whitened = (target.is_log_concave and mode.converged) or is_bell_shaped(target, mode)
    if is_whitened and given is not None:
        # A mixture's highest peak may hold little mass. Its own starts then lie far outside it.
        is_whitened = bool(whitened(given - mode.point, mode.root).std() < 2)
    centre = mode.point if is_whitened else target.start
    root = _cheapest(mode.root) if is_whitened else np.ones(len(centre))
    if given is None:
        starts = _starts(target, mode, centre, root, chains, rng)
    else:
        starts = np.ascontiguousarray(whitened(given - centre, root))
    stretch = Stretch.none(len(centre))

    def chains_of(length: int, warm_up: int, acceptance: float) -> tuple[Array, dict[str, Array]]:
        settings = {"num_tune": warm_up, "num_draws": length, "target_accept": acceptance}
        return sample(target, centre, root, stretch, starts, draw_seed(rng), cores, settings)

    for _ in range(0 if is_whitened else _MOST_PILOTS):
        points, _ = chains_of(max(_PILOT_DRAWS // chains, 20), tune // 2 + 5, 0.8)
        flat = points.reshape(-1, len(centre))
        if (shape := learned_shape(flat, target.evaluate(flat)[1])) is None:
            break
        centre, root, stretch = shape
        starts = stretch((points[:, -1] - centre) / root, power=-1)
        if (ess_mean(points) > _PILOT_DRAWS / 10).all():
            break
    for acceptance in _ACCEPTANCES if target_accept is None else (target_accept,):
        points, statistics = chains_of(draws, tune, acceptance)
        if not statistics["diverging"].any():
            break
    values = target.constrain(points.reshape(chains * draws, -1))
    evidence = functools.partial(bridge_evidence, target, points, draw_seed(rng))
    findings = (mode.finding,) if mode.rivals and not _all_visited(mode, points) else ()
    posterior = SampledPosterior(problem, values, chains)
    return Solution(posterior, evidence, findings, sample_stats=statistics)


def _all_visited(mode: Mode, points: Array) -> bool:
    """Whether the chains pass freely between the modes, so that each has its right share."""
    flat = points.reshape(-1, points.shape[2])
    distances = [
        np.linalg.norm(whitened(flat - peak.point, peak.root), axis=1)
        for peak in (mode, *mode.rivals)
    ]
    nearest = np.argmin(distances, axis=0).reshape(points.shape[:2])
    entered = nearest[:, 1:][nearest[:, 1:] != nearest[:, :-1]]
    return bool(np.bincount(entered, minlength=len(distances)).min() >= _LEAST_VISITS)


def _cheapest(root: Array) -> Array:
    """Only the scales, where rotating would cost d² a step and gain nothing."""
    if root.ndim == 1:
        return root
    scales = np.linalg.norm(root, axis=1)
    unit = root / scales[:, None]
    return scales if np.linalg.norm(unit @ unit.T - np.eye(len(unit))) < 0.5 else root


def _starts(
    target: Target, mode: Mode, centre: Vector, root: Array, chains: int, rng: np.random.Generator
) -> Matrix:
    """Whitened starts, each drawn in towards the centre until its density is sane."""
    starts = _START_SPREAD * rng.standard_normal((chains, len(centre)))
    at_centre = target.log_density(centre[None])[0]
    # Far from the mode the density is steep, and a large fall is no sign of trouble.
    lowest = at_centre - 100 - 5 * len(centre) - (0 if centre is mode.point else abs(at_centre))
    for _ in range(60):
        values, gradients = target.evaluate(centre + coloured(starts, root))
        is_wild = ~(values > lowest) | ~np.isfinite(gradients).all(axis=1)
        if not is_wild.any():
            break
        starts[is_wild] /= 2
    # Chains that can't cross between the modes will then disagree, and R-hat will say so.
    peaks = (mode, *mode.rivals)[:chains] if mode.rivals else ()
    for chain, peak in enumerate(peaks):
        starts[chain] = whitened(peak.point - centre, root)
    return starts
