"""Least squares by stochastic gradient (LMS) on a stream of blocks, with no step size to tune."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bayesaudit.errors import InputError, check_count, check_positive
from bayesaudit.inference.linear.least_squares import LeastSquares
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.numerics.blocks import CELLS_IN_CACHE
from bayesaudit.numerics.linear_algebra import column_norms

# More batches in a pass would cost time and save no passes.
_BATCHES = 4


def solve_by_sgd(
    problem: GaussianProblem, rng: np.random.Generator, *, max_iter: int = 500, tol: float = 0.01
) -> Solution:
    """At most ``max_iter`` passes, until every estimate is within ``tol`` standard errors.

    The predictors are whitened, so the curvature is known and the best step is one over the share
    of the rows seen. Each pass starts as if some had been seen, and more when progress stalls.
    """
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    if problem.dataset is None:
        raise InputError("'sgd' reads the rows, and this fit does not hold them. Use method='ml'.")
    squares = LeastSquares.of(problem)
    whitening = squares.whitening.astype(np.float64)
    optimum = squares.optimum.astype(np.float64)
    # The statistics only judge the result: they say how far the squared error is above its least.
    residual_df = max(problem.n_rows - len(optimum), 1)
    errors = column_norms(squares.residuals(optimum)) / np.sqrt(residual_df)
    errors = np.maximum(errors, 1e-11 * column_norms(optimum) + 1e-300)  # for a perfect fit

    estimate, head_start, distance = np.zeros_like(optimum), 0.0, np.inf
    path: list[float] = []
    while len(path) < max_iter and distance > tol:
        seen = head_start
        for features, response in _batches(problem, whitening, rng):
            seen += len(features) / problem.n_rows
            descent = features.T @ (response - features @ estimate)
            # No step may overshoot its own batch, as a row of high leverage would make it.
            curvature = column_norms(features @ descent) / (column_norms(descent) + 1e-300)
            estimate += descent / np.maximum(seen, curvature**2)
        path.append(-float((squares.residuals(estimate) ** 2).sum()) / 2)
        before, distance = distance, column_norms((estimate - optimum) / errors).max()
        if distance > before * (head_start + 0.5) / (head_start + 1):
            head_start = 2 * head_start + 0.25

    reason = (
        f"After {len(path)} passes it is within {distance:.2g} standard errors of least squares"
    )
    finding = Finding("trust", f"{reason}.")
    if distance > tol:
        finding = Finding("reject", f"{reason}: it stopped before converging. Raise max_iter.")
    return squares.solution(estimate, (finding,), np.array(path))


def _batches(
    problem: GaussianProblem, whitening: Matrix, rng: np.random.Generator
) -> Iterator[tuple[Matrix, Matrix]]:
    """One pass of whitened predictors and responses, shuffled within each block."""
    assert problem.dataset is not None
    first, width = int(problem.design.has_intercept), len(problem.design.columns)
    origin = problem.statistics.origin * first
    size = min(-(-problem.n_rows // _BATCHES), 4 * CELLS_IN_CACHE // len(origin) + 1)
    for rows in problem.dataset.blocks():
        order = rng.permutation(len(rows))
        for chosen in (order[start : start + size] for start in range(0, len(rows), size)):
            features = (rows.predictors.take(chosen, 0) - origin[:width]) @ whitening[first:]
            if first:
                features += whitening[0]
            response = rows.observed.take(chosen, 0) - origin[width:]
            if rows.weights is not None:
                scales = np.sqrt(rows.weights[chosen, None])
                features, response = scales * features, scales * response
            yield features, response
