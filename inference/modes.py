"""The highest mode of a target, and any others that a method which starts there would miss."""

import dataclasses

import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.inference.optimise import MAX_ITERATIONS, Mode, Objective, climb, minimise
from bayesaudit.inference.roots import coloured, log_determinant, pulled_back, whitened
from bayesaudit.models.target import Target

_STARTS = 8
_MOST_SEARCHED = 100
"""Beyond this many dimensions a few starts would find little, at the cost of many Hessians."""
_LEAST_SHARE = 0.01
_LEAST_DISTANCE = 2.0


def find_mode(
    target: Target,
    *,
    jacobian: bool = True,
    max_iter: int = MAX_ITERATIONS,
    needs_hessian: bool = False,
) -> Mode:
    """Climb from the target's start, and from draws of its prior where it gives them.

    ``jacobian=False`` climbs the declared density, for MAP.
    """

    def objective(points: np.ndarray) -> tuple[Vector, np.ndarray]:
        values, gradients = target.evaluate(points)
        if jacobian:
            return values, gradients
        log_jacobian, its_gradient = target.log_jacobian(points)
        return values - log_jacobian, gradients - its_gradient

    def from_point(start: Vector) -> Mode:
        curvature = target.curvature if jacobian else lambda _: None
        return climb(objective, curvature, start, max_iter, needs_hessian)

    with np.errstate(all="ignore"):
        first = from_point(target.start)
        # The seed is fixed so that every method, on every run, sees the same modes.
        is_searched = len(first.point) <= _MOST_SEARCHED
        starts = target.prior_points(np.random.default_rng(0), _STARTS) if is_searched else None
        modes, failures = [first] * first.converged, 0
        for start in () if starts is None else starts:
            end = _approach(objective, start, modes[0].root if modes else np.ones(len(start)))
            if end is None or _is_known(end, modes):
                continue
            mode = from_point(end)
            if mode.converged and not _is_known(mode.point, modes):
                modes.append(mode)
            failures += not mode.converged
            if failures == 2:
                break
    if not modes:
        return first
    masses = np.array([mode.log_density + jacobian * log_determinant(mode.root) for mode in modes])
    best = modes[np.argmax(masses > masses.max() - 1e-6)]
    is_weighty = masses > masses.max() + np.log(_LEAST_SHARE)
    rivals = [m for m, counts in zip(modes, is_weighty, strict=True) if counts and m is not best]
    return dataclasses.replace(best, rivals=tuple(rivals))


def is_bell_shaped(target: Target, mode: Mode) -> bool:
    """Whether the mode and its curvature describe the bulk. A hierarchy's seldom do."""
    if not mode.converged:
        return False
    normals = np.random.default_rng(0).standard_normal((16, len(mode.point)))
    with np.errstate(all="ignore"):
        fall = mode.log_density - target.log_density(mode.point + coloured(normals, mode.root))
        gaps = np.nan_to_num(np.abs(fall - 0.5 * (normals**2).sum(axis=1)), nan=1e300, posinf=1e300)
    return bool(np.median(gaps) < 1.5 + 0.05 * len(mode.point))


def _approach(objective: Objective, start: Vector, root: np.ndarray) -> Vector | None:
    """Where a cheap climb ends; it needs no Hessian to find its way back to a known mode."""

    def loss(white: Vector) -> tuple[float, Vector]:
        values, gradients = objective((start + coloured(white, root))[None])
        return -values[0], -pulled_back(gradients[0], root)

    white, losses, _ = minimise(loss, np.zeros(len(start)), 100, 0.01)
    return start + coloured(white, root) if np.isfinite(losses[-1]) else None


def _is_known(point: Vector, modes: list[Mode]) -> bool:
    distances = (np.linalg.norm(whitened(point - mode.point, mode.root)) for mode in modes)
    return any(distance < _LEAST_DISTANCE for distance in distances)
