"""Rewritten densities, as the engines see them."""

import zlib
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.inference.collapse.interpreted import Interpreted
from bayesaudit.inference.collapse.kernels import density_kernel
from bayesaudit.inference.collapse.outputs import Outputs
from bayesaudit.inference.collapse.system import System
from bayesaudit.inference.collapse.vector_kernel import vector_kernel
from bayesaudit.inference.pymc.target import GraphTarget
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.program import program_kernel
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.native import call_kernel, kernel, packed, part
from bayesaudit.numerics.vectors import add


@kernel
def _sum_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """``data`` is two addresses, and then each kernel's own data."""
    (first, second), other = part(data, 0), np.empty_like(gradient)
    total = call_kernel(np.int64(first), point, gradient, part(data, 1))
    total += call_kernel(np.int64(second), point, other, part(data, 2))
    add(gradient, 1.0, other)
    return total


class SystemTarget(GraphTarget):
    """In PyMC's own unconstrained parameters, less any that the system integrates out."""

    def __init__(self, problem: PyMCProblem, system: System) -> None:
        self._problem, self._system = problem, system
        self.kernel, self.data = density_kernel, system.data
        if unread := system.structure.unread:
            self._add_compiled([graph for _, graph in unread])
        self.start = self._with_gradient(problem.start[system.free])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._problem, self._system)

    def log_density(self, points: Matrix) -> Vector:
        if self._system.structure.unread:
            return super().log_density(points)
        return self._system.log_density(points)

    def constrain(self, points: Matrix) -> Draws:
        return self._outputs.draws(self._completed(points))

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs.near_start(self._problem, self._system.structure.reader)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        values, gradients = super().log_jacobian(self._completed(points))
        return values, gradients[:, self._system.free]

    def prior_points(self, rng: np.random.Generator, size: int) -> Matrix | None:
        points = super().prior_points(rng, size)
        return None if points is None else points[:, self._system.free]

    def other_starts(self) -> list[Vector]:
        return [start[self._system.free] for start in super().other_starts()]

    @property
    def _sampled(self) -> list[Tensor]:
        return self._system.remaining

    def _add_compiled(self, terms: list[Tensor]) -> None:
        problem = self._problem
        # It is kept because it owns the code that the data point to.
        self._program = problem.graphs.compiled(terms)
        theirs = self._program.packed([*problem.fixed, *problem.observations.masks])
        self.data = packed([self.kernel.address, program_kernel.address], self.data, theirs)
        self.kernel = _sum_kernel

    def _completed(self, points: Matrix) -> Matrix:
        # The points came from the caller's seed, so this makes the draws follow from it too.
        rng = np.random.default_rng(zlib.crc32(points.tobytes()))
        return self._system.completed(points, rng)[0]


class InterpretedTarget(GraphTarget):
    """In PyMC's own unconstrained parameters."""

    kernel = vector_kernel

    def __init__(self, interpreted: Interpreted) -> None:
        self._problem, self._interpreted = interpreted.problem, interpreted
        self.data = interpreted.data
        self.start = self._with_gradient(interpreted.problem.start)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._interpreted,)

    def constrain(self, points: Matrix) -> Draws:
        return self._interpreted.outputs.draws(points)
