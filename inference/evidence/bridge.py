"""The evidence from posterior draws, by warped bridge sampling.

The warp is Meng and Schilling's third (2002): it whitens the posterior and mirrors it about its
mean, so that skew costs nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.evidence.optimal_bridge import optimal_bridge
from bayesaudit.inference.solution import Evidence
from bayesaudit.inference.target import Target
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import mirrored
from bayesaudit.numerics.logspace import LOG_2PI

METHOD = "bridge sampling"
MIN_DRAWS = 100
_DRAWS_PER_PARAMETER = 4
MAX_ERROR = 0.3
"""Beyond this a dozen draws carry the estimate, and its error can't itself be estimated."""
_SHRINKAGES = np.array([0.0, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 1.0])


def bridge_evidence(target: Target, points: Array, seed: int | np.random.Generator) -> Evidence:
    """The log of the target's integral, from its draws shaped (chains, draws, d).

    The first half of every chain fits the warp and only the second half is scored: using the
    same draws for both would bias the estimate downwards.
    """
    chains, length, size = points.shape
    needed = max(MIN_DRAWS, _DRAWS_PER_PARAMETER * size, 8 * chains)
    if chains * length < needed:
        return _failed(
            f"{chains * length} draws are too few for {size} parameters; take at least {needed}"
        )
    fitting, scored = (half.reshape(-1, size) for half in np.array_split(points, 2, axis=1))
    if not np.isfinite(points).all() or not np.ptp(fitting[: len(fitting) // 2], axis=0).all():
        return _failed("the draws of some parameter are constant or not finite")
    warp = _Warp.of(fitting)
    at_draws = warp.log_ratios(target, warp.whitened(scored))
    at_proposals = warp.log_ratios(
        target, np.random.default_rng(seed).standard_normal(scored.shape)
    )
    if not np.isfinite(at_draws).all():
        return _failed("the log density is not finite at some of the draws")
    value, se = optimal_bridge(at_draws.reshape(chains, -1), at_proposals)
    failure = None
    if not se <= MAX_ERROR:
        failure = "the posterior is too far from a Gaussian for this many draws; take more"
    return Evidence(value, se, METHOD, failure=failure, is_sampled=True)


def _failed(reason: str) -> Evidence:
    return Evidence(math.nan, math.inf, METHOD, failure=reason)


@dataclass(frozen=True, eq=False)
class _Warp:
    """point = mean + scale × axes (lengths × z), which makes z nearly a standard normal."""

    mean: Vector
    scale: Vector
    axes: Matrix
    lengths: Vector

    @classmethod
    def of(cls, draws: Matrix) -> "_Warp":
        mean, scale = draws.mean(axis=0), draws.std(axis=0)
        standard = (draws - mean) / scale
        # With many parameters most sample correlations are noise. Held-out draws say how much.
        trial, held_out = np.split(standard, [3 * len(standard) // 4])
        variances, axes = _principal_axes(trial)
        shrunk = variances + _SHRINKAGES[:, None] * (1 - variances)
        loss = (np.log(shrunk) + np.square(held_out @ axes).mean(axis=0) / shrunk).sum(axis=1)
        variances, axes = _principal_axes(standard)
        return cls(
            mean, scale, axes, np.sqrt(variances + _SHRINKAGES[loss.argmin()] * (1 - variances))
        )

    def whitened(self, points: Matrix) -> Matrix:
        return ((points - self.mean) / self.scale) @ self.axes / self.lengths

    def log_ratios(self, target: Target, white: Matrix) -> Vector:
        """ln(mirrored, whitened target / standard normal) at each row."""
        offsets = (white * self.lengths) @ self.axes.T * self.scale
        sides = target.log_density(mirrored(self.mean, offsets))
        sides = np.where(np.isfinite(sides), sides, -np.inf).reshape(2, -1)
        log_volume = np.log(self.scale).sum() + np.log(self.lengths).sum()
        log_normal = -0.5 * (np.square(white).sum(axis=1) + white.shape[1] * LOG_2PI)
        return np.logaddexp(*sides) - math.log(2) + log_volume - log_normal


def _principal_axes(standard: Matrix) -> tuple[Vector, Matrix]:
    variances, axes = np.linalg.eigh(standard.T @ standard / len(standard))
    return np.maximum(variances, 1e-15 * variances[-1]), axes
