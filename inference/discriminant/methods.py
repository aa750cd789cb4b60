"""The discriminant's one method: the classes' means and their pooled covariance, plugged in."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesaudit.inference.methods import Methods, Solver
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.models.classes import ClassStatistics, class_counts, pooled
from bayesaudit.models.discriminant.model import NO_PROBABILITIES, DiscriminantProblem
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.linear_algebra import safe_cholesky, triangular_inverse


class DiscriminantMethods(Methods[DiscriminantProblem], of=DiscriminantProblem):
    default_method = "ml"
    posterior_method = None
    is_differentiable = False

    def solvers(self) -> Mapping[str, Solver]:
        return {"ml": _solve}

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {"classes": self.problem.design.classes}


def _solve(problem: DiscriminantProblem, rng: np.random.Generator) -> Solution:
    has_rows = class_counts(problem.statistics) > 0
    weights = np.zeros((len(has_rows), len(problem.design.columns) + 1))
    weights[has_rows] = _weights(tuple(one for one in problem.statistics if one.count))
    # A class with no rows always scores below the first that has some.
    weights[~has_rows, 0] = -1.0
    weights = weights[1:] - weights[0]
    return Solution(
        PointEstimate(problem, {"coefficients": weights.reshape(1, -1)}), NO_PROBABILITIES
    )


def _weights(statistics: ClassStatistics) -> Matrix:
    """Shape (K, 1 + d): each class's intercept and slopes, less the first class's."""
    counts, first = class_counts(statistics), statistics[0]
    gaps = np.array([one.mean_less(first) for one in statistics])
    whitening = _whitening(statistics)
    slopes = gaps @ whitening @ whitening.T * counts.sum()
    intercepts = np.log(counts / counts[0]) - np.vecdot(slopes, first.mean + gaps / 2)
    return np.column_stack([intercepts, slopes])


def _whitening(statistics: ClassStatistics) -> Matrix:
    """W such that W·Wᵀ inverts the scatter within the classes."""
    within = np.vstack([one.centred for one in statistics])
    # Usually every direction varies within the classes. With many columns this is thrice as fast.
    rounding = np.max([one.rounding for one in statistics], axis=0)
    factor = safe_cholesky(within.T @ within)
    if factor is not None and (factor.diagonal() > len(statistics) * rounding).all():
        return triangular_inverse(factor.T).T
    # Directions in which no row differs are dropped first. Among the rest, one with no spread
    # within the classes separates them perfectly: it must dominate, where a pseudo-inverse
    # would ignore it.
    everything = pooled(statistics)
    sizes = everything.sizes(True)
    scales = 1 / np.where(sizes, sizes, np.inf)
    _, spread, directions = np.linalg.svd(everything.centred * scales, full_matrices=False)
    kept = spread > 1e-10
    basis = scales[:, None] * directions[kept].T / spread[kept]
    within = within @ basis
    variances, axes = np.linalg.eigh(within.T @ within)
    return basis @ axes / np.sqrt(variances.clip(1e-12))
