"""Rewritten densities, as the engines see them."""

import zlib

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.models.accelerate.kernels import density_kernel
from bayesaudit.models.accelerate.system import System
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc_model.problem import PyMCProblem
from bayesaudit.models.target import Target


class SystemTarget(Target):
    """In PyMC's own unconstrained parameters, less any that the system integrates out."""

    kernel = density_kernel.address

    def __init__(self, problem: PyMCProblem, system: System) -> None:
        self._problem, self._system = problem, system
        self.data, self.start = system.data, problem.start[system.free]
        if not np.isfinite(self.evaluate(self.start[None])[1]).all():
            self.start = self.start + np.random.default_rng(0).normal(0, 1e-3, len(self.start))

    def log_density(self, points: Matrix) -> Vector:
        return self._system.log_density(points)

    def constrain(self, points: Matrix) -> Draws:
        return self._problem.constrain(self._completed(points))

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        values, gradients = self._problem.log_jacobian(self._completed(points))
        return values, gradients[:, self._system.free]

    def prior_points(self, rng: np.random.Generator, size: int) -> Matrix | None:
        points = self._problem.prior_points(rng, size)
        return None if points is None else points[:, self._system.free]

    def _completed(self, points: Matrix) -> Matrix:
        # The points came from the caller's seed, so this makes the draws follow from it too.
        rng = np.random.default_rng(zlib.crc32(points.tobytes()))
        return self._system.completed(points, rng)[0]
