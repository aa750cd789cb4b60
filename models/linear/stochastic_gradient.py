"""Least squares by stochastic gradient (LMS) on a stream of blocks, with no step size to tune."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Matrix
from bayesaudit.errors import InputError, check_count, check_positive
from bayesaudit.models.blocks import row_blocks
from bayesaudit.models.linear.least_squares import LeastSquares
from bayesaudit.models.solution import Finding, Solution

if TYPE_CHECKING:
    from bayesaudit.models.linear.summarised import Summarised

_BATCHES, _SMALLEST_BATCH, _LARGEST_BATCH = 32, 16, 4096


def solve_by_sgd(
    problem: Summarised, rng: np.random.Generator, *, max_iter: int = 500, tol: float = 0.01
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
    # The summary only judges the result: it says how far the squared error is above its least.
    spare = max(problem.n_rows - len(optimum), 1)
    errors = np.linalg.norm(squares.residuals(optimum), axis=0) / np.sqrt(spare)
    errors += 1e-8 * np.linalg.norm(optimum, axis=0) + 1e-300

    estimate, head_start, distance = np.zeros_like(optimum), 0.0, np.inf
    path: list[float] = []
    while len(path) < max_iter and distance > tol:
        seen = head_start
        for features, response in _batches(problem, whitening, rng):
            seen += len(features) / problem.n_rows
            # No step may overshoot its own batch, as a row of high leverage would make it.
            step = 1 / max(seen, np.linalg.norm(features.T @ features))
            estimate += step * (features.T @ (response - features @ estimate))
        path.append(-float((squares.residuals(estimate) ** 2).sum()) / 2)
        before, distance = distance, np.linalg.norm((estimate - optimum) / errors, axis=0).max()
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
    problem: Summarised, whitening: Matrix, rng: np.random.Generator
) -> Iterator[tuple[Matrix, Matrix]]:
    """One pass of whitened predictors and responses, shuffled within each block."""
    assert problem.dataset is not None
    first = int(problem.design.has_intercept)
    predictor_origin, response_origin = np.split(
        problem.summary.origin * first, [len(problem.design.columns)]
    )
    size = min(_LARGEST_BATCH, max(-(-problem.n_rows // _BATCHES), _SMALLEST_BATCH))
    for rows in problem.dataset.blocks():
        order = rng.permutation(len(rows))
        for part in row_blocks(len(rows), 1, _LARGEST_BATCH // size * size):
            chosen = order[part]
            features = (rows.predictors[chosen] - predictor_origin) @ whitening[first:]
            features += whitening[:first].sum(axis=0)
            response = rows.observed[chosen] - response_origin
            if rows.weights is not None:
                scales = np.sqrt(rows.weights[chosen, None])
                features, response = scales * features, scales * response
            for start in range(0, len(chosen), size):
                yield features[start : start + size], response[start : start + size]
