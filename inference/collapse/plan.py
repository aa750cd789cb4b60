"""A user's model as an equivalent problem that is exact or faster, wherever its graph allows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.errors import check_count
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.collapse.leave_one_out import gaussian_scores
from bayesaudit.inference.collapse.pointwise import Pointwise
from bayesaudit.inference.collapse.posterior import CollapsedPosterior
from bayesaudit.inference.collapse.route import Route, route_for
from bayesaudit.inference.collapse.system import System
from bayesaudit.inference.collapse.targets import SystemTarget
from bayesaudit.inference.collapse.wording import funnel_notes, plan_of
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.models.pymc.observations import positions
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.numerics.arrays import Matrix, Positions


def accelerated(problem: PyMCProblem) -> Problem:
    """The same model, run by the best route that passes its check, or else as written."""
    return AcceleratedProblem(**problem.__getstate__())


@dataclass(frozen=True, eq=False)
class AcceleratedProblem(PyMCProblem):
    """It has no fields of its own, so a copy with other rows finds its route afresh."""

    @cached_property
    def route(self) -> Route:
        """How it is run."""
        return route_for(self)

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {**super().members(posterior), "plan": plan_of(self.route)}

    def findings(self) -> tuple[Finding, ...]:
        if not self.route.may_be_improper:
            return super().findings()
        reason = (
            "The density of the scales does not fall away, so the posterior may be improper. "
            "Give them proper priors, and check that the model does not fit the data perfectly."
        )
        return (*super().findings(), Finding("reject", reason))

    @property
    def has_closed_form(self) -> bool:
        return self.route.grid is not None

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": _exact} if self.has_closed_form else {}

    def target(self) -> Target:
        return self._joint or super().target()

    def sampling_target(self) -> Target:
        return self._collapsed or self.target()

    @property
    def integrated_out(self) -> tuple[str, ...]:
        remaining = (system := self.route.collapsed) and system.remaining
        return tuple(rv.name for rv in self.graphs.free if remaining and rv not in remaining)

    def integrated_scores(self, draws: Draws, rows: Rows) -> Matrix | None:
        if not ((system := self.route.collapsed) and self._is_gaussian(system)):
            return None
        nodes, observed = self.unconstrain(draws)[:, system.free], system.structure.observed
        weights = np.full(len(nodes), 1 / len(nodes))
        return gaussian_scores(system, nodes, weights, observed, positions(rows))[0]

    @cached_property
    def _likelihood(self) -> Callable[[Draws, Positions], Matrix]:  # type: ignore[override]
        if (system := self.route.collapsed or self.route.joint) and self._is_gaussian(system):
            return Pointwise(system.structure, self.unconstrain)
        return super()._likelihood

    def _is_gaussian(self, system: System) -> bool:
        """Whether every row is Gaussian, and counts."""
        return len(system.structure.observed.row_constants) == len(self.observations.table)

    @cached_property
    def _joint(self) -> Target | None:
        return SystemTarget(self, self.route.joint) if self.route.joint else None

    @cached_property
    def _collapsed(self) -> Target | None:
        system = self.route.collapsed
        return SystemTarget(self, system) if system and system.remaining else None


def _exact(
    problem: AcceleratedProblem,
    rng: np.random.Generator,
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    target_accept: float | None = None,
) -> Solution:
    """A sampler's options are let through: a user of ``auto`` can't know it will be exact."""
    for name, count in {"draws": draws, "tune": tune, "chains": chains, "cores": cores}.items():
        if count is not None:
            check_count(name, count)
    system, grid = problem.route.collapsed, problem.route.grid
    assert system is not None
    assert grid is not None
    method = "quadrature" if system.remaining else "closed form"
    reasons = [f"The posterior is exact ({method}).", *funnel_notes(system)]
    solution = Solution(
        CollapsedPosterior(problem, system, grid),
        Evidence(grid.log_integral, 0.0, f"exact, {method}"),
        tuple(Finding("trust", reason) for reason in reasons),
    )
    return problem.adjusted("exact", solution, rng)
