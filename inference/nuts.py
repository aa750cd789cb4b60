"""The no-U-turn sampler, on coordinates that the curvature at the mode has whitened."""

import functools
import os

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.errors import check_count, check_fraction
from bayesaudit.inference.optimise import find_mode
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import Evidence, Solution
from bayesaudit.models.target import Target

# Chains start wider than the posterior, so that R-hat has something to find.
_START_SPREAD = 1.5


def run(
    problem: Problem,
    rng: np.random.Generator,
    *,
    draws: int = 1000,
    tune: int = 400,
    chains: int = 4,
    cores: int | None = None,
    target_accept: float = 0.8,
) -> Solution:
    """``draws`` and ``tune`` count each chain's. The evidence is bridged when it is asked for."""
    from bayesaudit.inference.nutpie_link import sample

    cores = (os.cpu_count() or 1) if cores is None else cores
    check_count("draws", draws, least=4)
    check_count("tune", tune, least=10)
    check_count("chains", chains)
    check_count("cores", cores)
    check_fraction("target_accept", target_accept)
    target = problem.sampling_target()
    centre, root = _whitening(target)
    points, statistics = sample(
        target,
        centre,
        root,
        _starts(target, centre, root, chains, rng),
        seed=int(rng.integers(2**62)),
        cores=cores,
        tune=tune,
        draws=draws,
        target_accept=target_accept,
    )
    values = target.constrain(points.reshape(chains * draws, -1))
    evidence = functools.partial(_bridge, target, points, int(rng.integers(2**62)))
    return Solution(SampledPosterior(problem, values, chains), evidence, sample_stats=statistics)


def _bridge(target: Target, points: Array, seed: int) -> Evidence:
    from bayesaudit.inference.bridge import bridge_evidence

    return bridge_evidence(target, points, np.random.default_rng(seed))


def _whitening(target: Target) -> tuple[Vector, Array]:
    """A centre and a root; only scales, where rotating would cost d² a step and gain nothing."""
    mode = find_mode(target)
    if not mode.converged:
        return target.start, np.ones(len(target.start))
    scales = np.linalg.norm(mode.root, axis=1)
    unit = mode.root / scales[:, None]
    is_round = np.linalg.norm(unit @ unit.T - np.eye(len(unit))) < 0.5
    return mode.point, scales if is_round else mode.root


def _starts(
    target: Target, centre: Vector, root: Array, chains: int, rng: np.random.Generator
) -> Matrix:
    """Whitened starts, each drawn in towards the centre until its density is sane."""
    matrix = np.diag(root) if root.ndim == 1 else root
    if (given := target.chain_starts(rng, chains)) is not None:
        return np.ascontiguousarray(np.linalg.solve(matrix, (given - centre).T).T)
    starts = _START_SPREAD * rng.standard_normal((chains, len(centre)))
    lowest = target.log_density(centre[None])[0] - 100 - 5 * len(centre)
    for _ in range(60):
        values, gradients = target.evaluate(centre + starts @ matrix.T)
        is_wild = ~(values > lowest) | ~np.isfinite(gradients).all(axis=1)
        if not is_wild.any():
            break
        starts[is_wild] /= 2
    return starts
