"""The target of a GLM's declaration, with points that become the GLM's own draws."""

from __future__ import annotations

from typing import Any

import numpy as np

from bayesaudit.inference.glm.declared import pickled
from bayesaudit.inference.target import LinearMap, StandardisedTarget, Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector


def own_target(problem: GLMProblem, declared: Target) -> Target:
    if isinstance(declared, StandardisedTarget):
        return _StandardisedTarget(problem, declared)
    return _DeclaredTarget(problem, declared)


class _DeclaredTarget(Target):
    """The same density in the same coordinates."""

    def __init__(self, problem: GLMProblem, declared: Any) -> None:
        self._problem, self._declared = problem, declared
        self.kernel, self.data, self.start = declared.kernel, declared.data, declared.start
        self.is_log_concave, self.may_hide_modes = declared.is_log_concave, declared.may_hide_modes

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled(type(self), self._problem, self._declared)

    def constrain(self, points: Matrix) -> Draws:
        return self._problem.from_free(self._declared.constrain(points))

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        """The coefficients are a linear map of the declaration's."""
        values, gradients = self._declared.log_jacobian(points)
        return values + self._problem.prior.coefficients.log_volume, gradients

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        return self._declared.evaluate(points)

    def log_density(self, points: Matrix) -> Vector:
        return self._declared.log_density(points)

    def prior_points(self, rng: np.random.Generator, size: int) -> Matrix | None:
        return self._declared.prior_points(rng, size)

    def variables(self) -> list[Positions]:
        return self._declared.variables()

    def symmetries(self) -> list[LinearMap]:
        return self._declared.symmetries()


class _StandardisedTarget(_DeclaredTarget, StandardisedTarget):
    def __init__(self, problem: GLMProblem, declared: StandardisedTarget) -> None:
        super().__init__(problem, declared)
        self.n_irregular = declared.n_irregular

    def adapted(self, points: Array, *, is_final: bool) -> tuple[StandardisedTarget, Matrix]:
        declared, ends = self._declared.adapted(points, is_final=is_final)
        return _StandardisedTarget(self._problem, declared), ends

    def missed_by(self, points: Array) -> tuple[Finding, ...]:
        return self._declared.missed_by(points)
