"""A `pm.Model` as the engines see it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.inference.pymc.geometry import is_log_concave
from bayesaudit.inference.pymc.symmetries import Block, blocks_of, candidate_symmetries
from bayesaudit.inference.target import LinearMap, Target
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.pymc.program import program_kernel
from bayesaudit.models.pymc.tensors import Tensor
from bayesaudit.numerics.arrays import Matrix, Positions, Vector


class GraphTarget(Target):
    """Its compiled log density, in PyMC's own unconstrained parameters."""

    kernel = program_kernel
    _is_lenient = False

    def __init__(self, problem: PyMCProblem) -> None:
        self._problem, self.data = problem, problem.density_data
        self.start = self._with_gradient(problem.start)

    def __reduce__(self) -> tuple[Any, ...]:
        """Its data hold addresses, so another process must build it anew."""
        return type(self), (self._problem,)

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        found = super().evaluate(points)
        if self._is_lenient:
            self._problem.graphs.errors.clear()
        self._problem.graphs.reraise()
        return found

    @contextmanager
    def lenient(self) -> Iterator[None]:
        self._is_lenient = True
        try:
            yield
        finally:
            self._is_lenient = False

    def constrain(self, points: Matrix) -> Draws:
        return self._problem.constrain(points)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        problem = self._problem
        values, gradients = problem.graphs.jacobian(len(points), [points], problem.fixed)
        return values, gradients

    def prior_points(self, rng: np.random.Generator, size: int) -> Matrix | None:
        return self._problem.prior_points(rng, size)

    @cached_property
    def may_hide_modes(self) -> bool:  # type: ignore[override]
        return not is_log_concave(self._problem.graphs)

    def other_starts(self) -> list[Vector]:
        return list(self._problem.other_starts)

    def variables(self) -> list[Positions]:
        return [block.positions.ravel() for block in self._blocks]

    def symmetries(self) -> list[LinearMap]:
        return candidate_symmetries(self._blocks)

    @property
    def _sampled(self) -> list[Tensor]:
        """The variables whose coordinates it has."""
        return self._problem.graphs.free

    @cached_property
    def _blocks(self) -> list[Block]:
        graphs = self._problem.graphs
        shapes = dict(zip(graphs.free, graphs.coordinate_shapes, strict=True))
        sampled = [rv for rv in self._sampled if math.prod(shapes[rv])]
        transforms = [graphs.transforms[rv] for rv in sampled]
        return blocks_of([shapes[rv] for rv in sampled], transforms)

    def _with_gradient(self, start: Vector) -> Vector:
        """PyMC starts at the priors' centres, just where an abs or a root has no gradient."""
        if np.isfinite(self.evaluate(start[None])[1]).all():
            return start
        return start + np.random.default_rng(0).normal(0, 1e-3, len(start))
