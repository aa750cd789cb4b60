"""The evidence of a target that is nearly a standard normal, by bridging or annealing from that.

Small departures in each of thousands of effects add up until the two hardly overlap. Annealed
importance sampling (Neal 2001) then crosses the gap in as many steps as it needs.
"""

import math

import numpy as np

from bayesaudit.inference.evidence import bridge
from bayesaudit.inference.evidence.optimal_bridge import optimal_bridge
from bayesaudit.inference.sampling.split_nuts import Chain
from bayesaudit.inference.sampling.standardised import advance
from bayesaudit.inference.solution import Evidence
from bayesaudit.inference.target import StandardisedTarget
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp

METHOD = "annealed importance sampling"
WANTED_ERROR = 0.035
_MAX_BRIDGED_VARIANCE = 12.0
_PATHS, _MIN_STEPS, _MAX_STEPS = 32, 20, 10_000


def standardised_evidence(
    target: StandardisedTarget, log_ratios: Matrix, step_size: float, cores: int, seed: int
) -> Evidence:
    """``log_ratios``, (chains, draws), are its log density plus ½|x|² at posterior draws."""
    rng, size, variance = np.random.default_rng(seed), len(target.start), log_ratios.var()
    constant = size * LOG_2PI / 2
    if variance < _MAX_BRIDGED_VARIANCE and log_ratios.size >= bridge.MIN_DRAWS:
        normals = (
            rng.standard_normal((block.stop - block.start, size))
            for block in row_blocks(log_ratios.size, size)
        )
        proposed = np.concatenate([_log_ratios(target, each) for each in normals])
        value, se = optimal_bridge(log_ratios, proposed)
        if se <= WANTED_ERROR:
            return Evidence(value + constant, se, bridge.METHOD, is_sampled=True)
    # The variance at the posterior overstates that along the way, so a first try takes fewer steps.
    needed = np.nan_to_num(variance) / (_PATHS * WANTED_ERROR**2)
    steps = float(np.clip(needed / 4, _MIN_STEPS, _MAX_STEPS))
    value, se = _annealed(target, int(steps), step_size, cores, rng)
    if se > 1.25 * WANTED_ERROR and steps < _MAX_STEPS:
        steps = min(steps * (se / WANTED_ERROR) ** 2, _MAX_STEPS)
        value, se = _annealed(target, int(steps), step_size, cores, rng)
    failure = None if se <= bridge.MAX_ERROR else "the posterior is too far from a Gaussian"
    return Evidence(value + constant, se, METHOD, failure=failure, is_sampled=True)


def _log_ratios(target: StandardisedTarget, points: Matrix) -> Vector:
    found = target.log_density(points) + np.vecdot(points, points) / 2
    return np.where(np.isfinite(found), found, -np.inf)


def _annealed(
    target: StandardisedTarget, steps: int, step_size: float, cores: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The powers rise slowly at first, while a path may still lie where the target is steep."""
    starts = rng.standard_normal((_PATHS, len(target.start)))
    first, powers = _log_ratios(target, starts), np.linspace(0, 1, steps + 2) ** 1.5
    is_kept = np.isfinite(first)
    if not is_kept.any():
        return math.nan, math.inf
    chains = [
        Chain(start, step_size, own)
        for start, own in zip(starts[is_kept], rng.spawn(_PATHS), strict=False)
    ]
    found = advance(target, chains, cores, powers[1:-1], "evidence", keeps_points=False)[1]
    log_weights = np.full(_PATHS, -np.inf)
    log_weights[is_kept] = np.column_stack([first[is_kept], found[..., -1]]) @ np.diff(powers)
    value = float(log_sum_exp(log_weights, 0)) - math.log(_PATHS)
    return value, float(np.exp(log_weights - value).std(ddof=1)) / math.sqrt(_PATHS)
