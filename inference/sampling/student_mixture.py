"""A mixture of heavy-tailed distributions on a target's coordinates, such as one at each mode."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.cholesky import (
    half_log_determinant,
    inverted,
    unwhitened,
    whitened_gradient,
)
from bayesaudit.numerics.logspace import log_sum_exp

DEGREES = 5.0
_LOG_CONSTANT = (
    math.lgamma((DEGREES + 1) / 2) - math.lgamma(DEGREES / 2) - math.log(DEGREES * math.pi) / 2
)


def log_student(z: Matrix) -> Vector:
    """The log density of rows of independent standard Student-t entries."""
    return z.shape[1] * _LOG_CONSTANT - (DEGREES + 1) / 2 * np.log(1 + z * z / DEGREES).sum(axis=1)


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """Component k is centres[k] + roots[k]·z, the entries of z being independent Student-t."""

    centres: Sequence[Vector]
    roots: Sequence[Array]
    weights: Vector

    def draw(self, rng: np.random.Generator, size: int) -> tuple[Positions, Matrix]:
        """Components, and values of z."""
        z = rng.standard_t(DEGREES, (size, len(self.centres[0])))
        if len(self.weights) == 1:
            return np.zeros(size, int), z
        return rng.choice(len(self.weights), size, p=self.weights), z

    def points(self, labels: Positions, z: Matrix) -> Matrix:
        """The points that these components make of z."""
        return _each(labels, z, lambda k, rows: self.centres[k] + unwhitened(rows, self.roots[k]))

    def standardised(self, labels: Positions, points: Matrix) -> Matrix:
        """The inverse of `points`."""
        return _each(labels, points, self._standardised)

    def whitened_gradient(self, labels: Positions, gradients: Matrix) -> Matrix:
        """Gradients with respect to z."""
        return _each(labels, gradients, lambda k, rows: whitened_gradient(rows, self.roots[k]))

    def log_joint(self, points: Matrix) -> Matrix:
        """Shape (components, points): the log of each weight times density."""
        each = [log_student(self._standardised(k, points)) for k in range(len(self.weights))]
        return np.array(each) + self._log_heights[:, None]

    def log_density(self, points: Matrix) -> Vector:
        """Of the whole mixture."""
        return log_sum_exp(self.log_joint(points), 0)

    def _standardised(self, label: int, points: Matrix) -> Matrix:
        return unwhitened(points - self.centres[label], self._inverses[label])

    @cached_property
    def _inverses(self) -> list[Array]:
        return [inverted(root) for root in self.roots]

    @cached_property
    def _log_heights(self) -> Vector:
        return np.log(self.weights) - [half_log_determinant(root) for root in self.roots]


def _each(labels: Positions, rows: Matrix, work: Callable[[int, Matrix], Matrix]) -> Matrix:
    if not labels.any():
        return work(0, rows)
    result = np.empty_like(rows)
    for label in np.flatnonzero(np.bincount(labels)):
        result[labels == label] = work(int(label), rows[labels == label])
    return result
