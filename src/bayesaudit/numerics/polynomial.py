"""A polynomial that stands in for a costly smooth function of a few numbers in [−1, 1]."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Vector

_POINTS_A_TERM, _TRIAL_POINTS = 2, 100
# Monomials of a higher degree would cancel too many digits.
_MAX_DEGREE = 12


@dataclass(frozen=True, eq=False)
class Polynomial:
    """Each monomial after the constant is an earlier one times a variable."""

    steps: list[tuple[int, int]]
    coefficients: Matrix
    """Shape (outputs, monomials)."""

    @classmethod
    def fitted(
        cls, function: Callable[[Matrix], Matrix], sizes: Vector, tolerance: float, max_terms: int
    ) -> Polynomial | None:
        """One that is within ``tolerance`` at points that it has not seen, or None.

        ``function`` maps points shaped (variables, n) to values shaped (outputs, n). A monomial is
        expected to matter about as much as the product of its variables' ``sizes``.
        """
        rng = np.random.default_rng(0)
        points, values, least = np.empty((len(sizes), 0)), [], tolerance * 10
        while (steps := _steps(sizes, least, max_terms)) is not None and least > tolerance**2:
            # Chebyshev's density keeps least squares stable, and tries the corners hardest.
            count = _POINTS_A_TERM * len(steps) + _TRIAL_POINTS + 20 - points.shape[1]
            fresh = np.cos(np.pi * rng.random((len(sizes), max(count, _TRIAL_POINTS))))
            values.append(function(fresh))
            if not np.isfinite(values[-1]).all():
                break
            points, known = np.hstack([points, fresh]), np.hstack(values)
            terms, seen = _monomials(steps, points), np.s_[:, :-_TRIAL_POINTS]
            coefficients = np.linalg.lstsq(terms[seen].T, known[seen].T)[0].T
            if (error := np.abs(coefficients @ terms - known).max()) <= tolerance:
                return cls(steps, coefficients)
            least *= min(tolerance / error, 0.3) / 2
        return None

    def __call__(self, points: Matrix) -> Matrix:
        return self.coefficients @ _monomials(self.steps, points)


def _steps(sizes: Vector, least: float, most: int) -> list[tuple[int, int]] | None:
    """The monomials whose size is above ``least``. None if there are too many."""
    found, steps = [(1.0, 0, 0)], []  # Each one's size, degree and last variable.
    for earlier, (size, degree, last) in enumerate(found):
        for variable in range(last, len(sizes) * (degree < _MAX_DEGREE)):
            if size * sizes[variable] > least:
                found.append((size * sizes[variable], degree + 1, variable))
                steps.append((earlier, variable))
        if len(steps) > most:
            return None
    return steps


def _monomials(steps: list[tuple[int, int]], points: Matrix) -> Matrix:
    terms = np.empty((1 + len(steps), points.shape[1]))
    terms[0] = 1.0
    rows, variables = list(terms), list(points)
    for row, (earlier, variable) in zip(rows[1:], steps, strict=True):
        np.multiply(rows[earlier], variables[variable], out=row)
    return terms
