"""The log posterior in given coordinates: its derivatives, and its mode."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.models.logistic.likelihood import SoftmaxLikelihood
from bayesaudit.models.logistic.widths import WidthMixture
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular_inverse
from bayesaudit.numerics.optimise import Mode, newton
from bayesaudit.numerics.sparse import MaybeSparse, dense, sparse_if_faster

MAX_ITERATIONS = 1000
# On the sum of the variance inflation factors, by which a Hessian's rounding errors grow.
_MAX_INFLATION = 1e6
# Shares of `LogPosterior.scales` to add to a curvature, in turn, until it is positive definite.
_JITTERS = (1e-30, 1e-15, 1e-14, 1e-13, 1e-10)


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """The log likelihood less ½‖penalty · point − shift‖², which is the prior up to a constant."""

    likelihood: SoftmaxLikelihood
    penalty: MaybeSparse
    shift: Vector
    mixture: WidthMixture | None = None
    """If given, its log density of penalty · point − shift takes the place of the squares."""

    @classmethod
    def unpenalised(cls, likelihood: SoftmaxLikelihood) -> LogPosterior:
        """For maximum likelihood."""
        return cls(likelihood, np.zeros((0, likelihood.size)), np.zeros(0))

    def evaluate(self, point: Vector) -> tuple[float, Vector]:
        """The value and its gradient."""
        value, gradient = self.likelihood.evaluate(point)
        log_prior, its_gradient = self.log_prior(point)
        return float(value + log_prior), gradient + its_gradient

    def log_prior(self, points: Array) -> tuple[Array, Array]:
        """Up to a constant, for points on the last axis; and its gradient."""
        z = self.standardised(points)
        if self.mixture is None:
            return -np.vecdot(z, z) / 2, -z @ self.penalty
        value, precisions, _ = self.mixture.evaluate(z)
        return value, -(z * precisions[..., self.mixture.groups]) @ self.penalty

    def standardised(self, points: Array) -> Array:
        """The values that are standard normal under the prior, at a width of 1."""
        return points @ self.penalty.T - self.shift

    def scaled(self, sds: Vector) -> LogPosterior:
        """The concave one in which the standardised values are normal with these sds."""
        return LogPosterior(self.likelihood, self.penalty * (1 / sds[:, None]), self.shift / sds)

    def minorant(self, point: Vector) -> LogPosterior:
        """EM's concave bound, with each 1/width² at its expectation given the point."""
        if self.mixture is None:
            return self
        precisions = self.mixture.evaluate(self.standardised(point))[1]
        return self.scaled(precisions[self.mixture.groups] ** -0.5)

    def curvature(self, point: Vector) -> Matrix:
        """Minus the Hessian."""
        total = self.likelihood.curvature(point) + self.minorant(point).prior_precision
        if self.mixture is not None:  # Doubt about the widths lowers it.
            z, groups = self.standardised(point), self.mixture.groups
            sds = np.sqrt(np.maximum(self.mixture.evaluate(z)[2], 0.0))
            members = np.zeros((len(sds), len(groups)))
            members[groups, np.arange(len(groups))] = z * sds[groups]
            steps = sparse_if_faster(members) @ self.penalty
            total -= dense(steps.T @ steps)
        return total

    def whitener(self, point: Vector) -> Matrix:
        """The lower triangular W whose WᵀW is the inverse of the curvature.

        Where a mixture makes the log posterior convex, it is that of the `minorant`.
        """
        if self.mixture is None:
            return self.whitener_of(self.curvature(point))
        with contextlib.suppress(np.linalg.LinAlgError):
            return triangular_inverse(np.linalg.cholesky(self.curvature(point)))
        return self.minorant(point).whitener(point)

    def whitener_of(self, curvature: Matrix) -> Matrix:
        """It overwrites the curvature, which may round to below zero where logits are far out."""
        for jitter in _JITTERS:
            curvature.flat[:: len(curvature) + 1] += jitter * self.scales
            with contextlib.suppress(np.linalg.LinAlgError):
                return triangular_inverse(np.linalg.cholesky(curvature))
        return np.diag(self.scales**-0.5)

    def rough_whitener(self, point: Vector) -> Matrix:
        """The `minorant`'s, from a sample of the rows where that saves much."""
        concave = self.minorant(point)
        count = max(self.likelihood.sample_size, len(self.likelihood) // 64)
        if (share := count / len(self.likelihood)) > 1 / 4:
            return concave.whitener(point)
        curvature = self.likelihood.thinned(count).curvature(point) / share
        return concave.whitener_of(curvature + concave.prior_precision)

    def maximise(
        self,
        start: Vector | None = None,
        whitener: Matrix | None = None,
        max_iter: int = MAX_ITERATIONS,
    ) -> Mode:
        """From even odds, or from ``start``. A ``whitener`` takes the first Hessian's place."""
        size = self.likelihood.size
        if start is None:
            start, whitener = np.zeros(size), self._even_whitener
        first = [self.whitener(start) if whitener is None else whitener]

        def factorise(point: Vector, last: Matrix) -> tuple[Matrix, bool]:
            return (first.pop() if first else self.whitener(point)).T, True

        steps_per_hessian = self.likelihood.steps_per_hessian
        return newton(self.evaluate, factorise, start, first[0].T, max_iter, steps_per_hessian)

    @functools.cached_property
    def prior_precision(self) -> Matrix:
        """At a width of 1."""
        return self.penalty.T @ dense(self.penalty)

    @functools.cached_property
    def scales(self) -> Vector:
        """The most that each coordinate's curvature can be, within a factor of the classes."""
        most = np.tile(self.likelihood.gram.diagonal() / 4, self.likelihood.contrasts)
        return np.maximum(most + self.prior_precision.diagonal(), 1e-250)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether Hessians in these coordinates keep enough digits."""
        return bool(column_norms(self._even_whitener) ** 2 @ self.scales < _MAX_INFLATION)

    @functools.cached_property
    def _even_whitener(self) -> Matrix:
        return self.whitener(np.zeros(self.likelihood.size))
