"""The methods of a regression with several outputs, for each kind of noise."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.methods import GaussianMethods, solve_exactly
from bayesaudit.inference.linear.penalised import PenalisedEstimate
from bayesaudit.inference.methods import Methods, Solver, methods_for
from bayesaudit.inference.multivariate.full_posterior import FullPosterior
from bayesaudit.inference.multivariate.full_target import FullTarget
from bayesaudit.inference.multivariate.separate import SeparatePosterior, SeparateTarget
from bayesaudit.inference.multivariate.stacked_posterior import StackedPosterior
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.multivariate.full import FullProblem
from bayesaudit.models.multivariate.separate import SeparateProblem, one_output, side_by_side
from bayesaudit.models.multivariate.stacked import StackedProblem


class FullMethods(GaussianMethods[FullProblem], of=FullProblem):
    @cached_property
    def exact(self) -> FullPosterior:
        return FullPosterior(self.problem.outputs, self.problem.prior, self.problem.statistics)

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, **super().solvers()}

    def target(self) -> Target:
        return FullTarget(self.exact)


class StackedMethods(GaussianMethods[StackedProblem], of=StackedProblem):
    @cached_property
    def exact(self) -> StackedPosterior:
        own = self.problem
        return StackedPosterior(own.parameters, own.prior, own.statistics, own.stacking)

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, **super().solvers()}

    def target(self) -> Target:
        return self.exact.target()

    def sampling_target(self) -> Target:
        return self.exact.target(follows_noise=True)


class SeparateMethods(GaussianMethods[SeparateProblem], of=SeparateProblem):
    """Those of one output, for each output in turn."""

    @property
    def parts(self) -> list[Methods[Any]]:
        return [methods_for(part) for part in self.problem.parts]

    def solvers(self) -> Mapping[str, Solver]:
        own = self.parts[0].solvers().items()
        return {**{name: _for_each_output(solver) for name, solver in own}, **super().solvers()}

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return self.parts[0].audited_methods

    @property
    def is_differentiable(self) -> bool:
        return all(part.is_differentiable for part in self.parts)

    def target(self) -> Target:
        return SeparateTarget([part.target() for part in self.parts])

    def sampling_target(self) -> Target:
        return SeparateTarget([part.sampling_target() for part in self.parts])

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        for part in self.parts:
            solution = part.adjusted(method, solution, rng)
        return solution

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return _by_output(self.problem, [part.members(posterior) for part in self.parts])

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        if not isinstance(posterior, SeparatePosterior):
            return None
        pairs = enumerate(zip(self.parts, posterior.parts, strict=True))
        each = (part.leave_one_out(own, one_output(rows, at)) for at, (part, own) in pairs)
        scores = [(one.log_density, one.fitted_log_density) for one in each if one is not None]
        return LeaveOneOut(*np.sum(scores, axis=0)) if scores else None


def _for_each_output(solver: Solver) -> Solver:
    @functools.wraps(solver)  # so that its options can be read from its signature
    def solve(problem: SeparateProblem, rng: np.random.Generator, **options: Any) -> Solution:
        each = [solver(part, rng, **options) for part in problem.parts]
        posteriors, evidence = tuple(one.posterior for one in each), each[0].evidence
        posterior: Posterior = SeparatePosterior(posteriors, len(problem.outputs.names))
        if points := [one for one in posteriors if isinstance(one, PenalisedEstimate)]:
            forecast = side_by_side([point.forecast for point in points])
            posterior = PenalisedEstimate(problem, posterior.sample(rng, 1), forecast=forecast)
        if isinstance(evidence, Evidence):
            own = [one.evaluated_evidence() for one in each]
            total, error = sum(one.value for one in own), math.hypot(*(one.se for one in own))
            evidence = dataclasses.replace(evidence, value=total, se=error)
        findings = problem.named([one.findings for one in each])
        details = _by_output(problem, [one.details for one in each])
        return Solution(posterior, evidence, findings, details)

    return solve


def _by_output(problem: SeparateProblem, each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each member as a dict by output; a function's tables are set one above another."""
    gathered: dict[str, Any] = {}
    for name, first in each[0].items():
        values = dict(zip(problem.outputs.responses, (own[name] for own in each), strict=True))
        gathered[name] = functools.partial(_tables, values) if callable(first) else values
    return gathered


def _tables(
    makers: Mapping[str, Callable[..., pd.DataFrame]], *given: Any, **options: Any
) -> pd.DataFrame:
    return pd.concat(
        {output: make(*given, **options) for output, make in makers.items()}, names=["output"]
    )
