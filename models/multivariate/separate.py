"""Outputs that share only their predictors: a diagonal or known noise, and a prior for each."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.penalised import PenalisedEstimate
from bayesaudit.inference.methods import Solver, methods_for
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Marginals, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.linear.problem import SingleOutput
from bayesaudit.models.multivariate.several import JointPredictive, SeveralOutputs
from bayesaudit.models.passes import Block
from bayesaudit.models.state import State
from bayesaudit.numerics.arrays import Matrix, Vector

if TYPE_CHECKING:
    import pymc as pm


def one_output(rows: Rows, output: int) -> Rows:
    """The rows with just this response."""
    if rows.response is None:
        return rows
    if isinstance(rows, Block):
        others, width = rows.others, rows.predictors.shape[1]
        own = functools.partial(one_summary, width=width, output=output)
        rows = dataclasses.replace(rows, others=lambda: list(map(own, others())))
    return dataclasses.replace(rows, response=rows.observed[:, output, None], log_jacobian=None)


def one_summary(statistics: SufficientStatistics, width: int, output: int) -> SufficientStatistics:
    """The statistics of the ``width`` predictors and just this response."""
    return statistics.selected([*range(width), width + output])


def stacked(parts: Sequence[Draws]) -> Draws:
    """The outputs' draws side by side, along a new axis after that of the draws."""
    return {name: np.stack([part[name] for part in parts], axis=1) for name in parts[0]}


@dataclass(frozen=True, eq=False)
class SeparatePosterior(Posterior):
    """The product of the outputs' posteriors, each with ``size`` coefficients."""

    parts: tuple[Posterior, ...]
    size: int

    def marginals(self, interval: float) -> Marginals:
        tables = np.array([list(vars(part.marginals(interval)).values()) for part in self.parts])
        blocks = (*tables[:, :, : self.size], *tables[:, :, self.size :])
        return Marginals(*np.hstack(blocks))

    def marginal_density(self, position: int, values: Vector) -> Vector | None:
        output, own = divmod(position, self.size)
        if output >= len(self.parts):
            output, own = position - self.size * len(self.parts), self.size
        return self.parts[output].marginal_density(own, values)

    def sample(self, rng: np.random.Generator, size: int) -> Draws:
        return stacked([part.sample(rng, size) for part in self.parts])

    def predictive(self, rows: Rows) -> JointPredictive:
        margins = [part.predictive(one_output(rows, at)) for at, part in enumerate(self.parts)]
        numeric = [margin for margin in margins if isinstance(margin, NumericPredictive)]
        return JointPredictive(numeric, rows, self.log_density)

    def log_density(self, rows: Rows) -> Vector:
        each = [part.log_density(one_output(rows, at)) for at, part in enumerate(self.parts)]
        return np.sum(each, axis=0)


@dataclass(frozen=True, eq=False)
class SeparateProblem(SeveralOutputs):
    """Every prior and method of one output, for each output in turn."""

    parts: tuple[SingleOutput, ...]

    @functools.cached_property
    def layout(self) -> Layout:
        return self.outputs.layout(
            *(
                Variable(each.name, self.outputs.labels(*each.labels), ("output",), each.shown)
                for each in self.parts[0].layout.variables[1:]
            )
        )

    def point(self, coefficients: Matrix, noise_root: Matrix) -> Draws:
        sds = np.linalg.norm(noise_root, axis=1).reshape(-1, 1, 1)
        each = zip(self.parts, coefficients, sds, strict=True)
        return stacked([part.point(own[None], sd) for part, own, sd in each])

    def to_pymc(self) -> pm.Model:
        from bayesaudit.models.multivariate.declaration import declare_separate

        return declare_separate(self)

    def solvers(self) -> Mapping[str, Solver]:
        own = methods_for(self.parts[0]).solvers().items()
        return {**{name: _for_each_output(solver) for name, solver in own}, **super().solvers()}

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return methods_for(self.parts[0]).audited_methods

    @property
    def is_differentiable(self) -> bool:
        return all(methods_for(part).is_differentiable for part in self.parts)

    def target(self) -> Target:
        from bayesaudit.inference.multivariate.separate_target import SeparateTarget

        return SeparateTarget([methods_for(part).target() for part in self.parts])

    def sampling_target(self) -> Target:
        from bayesaudit.inference.multivariate.separate_target import SeparateTarget

        return SeparateTarget([methods_for(part).sampling_target() for part in self.parts])

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        for part in self.parts:
            solution = methods_for(part).adjusted(method, solution, rng)
        return solution

    def findings(self) -> tuple[Finding, ...]:
        return self.named([part.findings() for part in self.parts])

    def named(self, found: Sequence[tuple[Finding, ...]]) -> tuple[Finding, ...]:
        """Each output's findings, with its name unless they hold for all."""
        shared = [finding for finding in found[0] if all(finding in own for own in found)]
        return tuple(shared) + tuple(
            Finding(finding.verdict, f"For '{output}': {finding.reason}")
            for output, own in zip(self.outputs.responses, found, strict=True)
            for finding in own
            if finding not in shared
        )

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return self.by_output([methods_for(part).members(posterior) for part in self.parts])

    def by_output(self, each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Each member as a dict by output; a function's tables are set one above another."""
        gathered: dict[str, Any] = {}
        for name in each[0]:
            values = dict(zip(self.outputs.responses, (own[name] for own in each), strict=True))
            gathered[name] = (
                functools.partial(_tables, values) if callable(each[0][name]) else values
            )
        return gathered

    @property
    def evidence_convention(self) -> str | None:
        convention = self.parts[0].evidence_convention
        return convention and f"{convention}, for each output"

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        return stacked([part.draw_prior(rng, size) for part in self.parts])

    def log_prior(self, draws: Draws) -> Vector:
        each = [
            part.log_prior({name: values[:, at] for name, values in draws.items()})
            for at, part in enumerate(self.parts)
        ]
        return np.sum(each, axis=0)

    def widened(self, factor: float) -> SeparateProblem:
        return dataclasses.replace(self, parts=tuple(part.widened(factor) for part in self.parts))  # type: ignore[misc]

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        if not isinstance(posterior, SeparatePosterior):
            return None
        pairs = enumerate(zip(self.parts, posterior.parts, strict=True))
        each = (
            methods_for(part).leave_one_out(own, one_output(rows, at)) for at, (part, own) in pairs
        )
        scores = [(one.log_density, one.fitted_log_density) for one in each if one is not None]
        return LeaveOneOut(*np.sum(scores, axis=0)) if scores else None

    def with_rows(self, rows: Rows) -> SeparateProblem:
        problem, width = super().with_rows(rows), len(self.design.columns)
        parts = (
            dataclasses.replace(part, statistics=one_summary(problem.statistics, width, at))
            for at, part in enumerate(self.parts)
        )
        return dataclasses.replace(problem, parts=tuple(parts))

    def prior_state(self) -> State:
        return {"outputs": [part.prior_state() for part in self.parts]}

    def with_prior(self, state: State) -> Self:
        each = zip(self.parts, state["outputs"], strict=True)
        return dataclasses.replace(self, parts=tuple(part.with_prior(own) for part, own in each))


def _tables(
    makers: Mapping[str, Callable[..., pd.DataFrame]], *given: Any, **options: Any
) -> pd.DataFrame:
    return pd.concat(
        {output: make(*given, **options) for output, make in makers.items()}, names=["output"]
    )


def _for_each_output(solver: Solver) -> Solver:
    @functools.wraps(solver)  # so that its options can be read from its signature
    def solve(problem: SeparateProblem, rng: np.random.Generator, **options: Any) -> Solution:
        each = [solver(part, rng, **options) for part in problem.parts]
        posteriors, evidence = tuple(one.posterior for one in each), each[0].evidence
        posterior: Posterior = SeparatePosterior(posteriors, len(problem.outputs.names))
        if points := [one for one in posteriors if isinstance(one, PenalisedEstimate)]:
            forecast = stacked([point.forecast for point in points])
            posterior = PenalisedEstimate(problem, posterior.sample(rng, 1), forecast=forecast)
        if isinstance(evidence, Evidence):
            total = sum(one.evidence.value for one in each if isinstance(one.evidence, Evidence))
            evidence = dataclasses.replace(evidence, value=total)
        findings = problem.named([one.findings for one in each])
        details = problem.by_output([one.details for one in each])
        return Solution(posterior, evidence, findings, details)

    return solve
