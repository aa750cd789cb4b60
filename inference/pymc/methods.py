"""How a `pm.Model` is solved: as it was written, or by the fast paths of `inference.collapse`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm

from bayesaudit.errors import check_count, quoted
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse.interpreted import Interpreted
from bayesaudit.inference.collapse.leave_one_out import gaussian_scorer, gaussian_scores
from bayesaudit.inference.collapse.plan import funnel_notes, plan_of
from bayesaudit.inference.collapse.posterior import CollapsedPosterior
from bayesaudit.inference.collapse.reading import reading
from bayesaudit.inference.collapse.route import Route
from bayesaudit.inference.collapse.target import InterpretedTarget, SystemTarget
from bayesaudit.inference.loo.effects import LatentDraws
from bayesaudit.inference.methods import Methods, Solver, methods_for
from bayesaudit.inference.multilevel.other_likelihoods import OTHER
from bayesaudit.inference.multilevel.plan import latent_plan
from bayesaudit.inference.multilevel.recognition import Recognised
from bayesaudit.inference.multilevel.target import LatentTarget
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.pymc.enumerated import EnumeratedPosterior
from bayesaudit.inference.pymc.geometry import centred_scales
from bayesaudit.inference.pymc.routing import routes_for
from bayesaudit.inference.pymc.target import GraphTarget
from bayesaudit.inference.sampled import PointEstimate
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.pymc.declared import DeclaredProblem
from bayesaudit.models.pymc.description import checked, holds_training_data
from bayesaudit.models.pymc.observations import positions
from bayesaudit.models.pymc.predictor import Predictor
from bayesaudit.models.pymc.problem import PyMCProblem
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.numerics.arrays import Matrix, Positions
from bayesaudit.numerics.seeds import draw_seed

_IMPROPER = Finding(
    "reject",
    "The density of the scales does not fall away, so the posterior may be improper. "
    "Give them proper priors, and check that the model does not fit the data perfectly.",
)


def problem_of(model: pm.Model, *, accelerate: bool) -> PyMCProblem:
    """The model with the data that it holds now. Unless accelerated, it is run as written."""
    return (AcceleratedProblem if accelerate else PyMCProblem).of(model)


def recognised(model: pm.Model, saved: SavedProblem, draws: Draws) -> tuple[Predictor, bool]:
    """The predictor of a saved fit's own model, and whether that holds the training data."""
    predictor = checked(model, saved.description, saved.layout, draws)
    return predictor, holds_training_data(model, saved.description)


class PyMCMethods[P: PyMCProblem](Methods[P], of=PyMCProblem):
    """The general engines, on the model's compiled graph."""

    def solvers(self) -> Mapping[str, Solver]:
        return {} if len(self.problem.start) else {"exact": _exact}

    def exact_solution(self) -> Solution:
        """What ``exact`` gives, where it is one of the `solvers`."""
        posterior = EnumeratedPosterior(self.problem)
        return Solution.exact(posterior, posterior.log_evidence(), "enumeration")

    @property
    def is_differentiable(self) -> bool:
        """A widened prior is only for reweighting draws: the compiled density lacks it."""
        return self.problem.prior.width == 1 and len(self.problem.start) > 0

    def target(self) -> Target:
        return self._as_written

    @cached_property
    def _as_written(self) -> GraphTarget:
        return GraphTarget(self.problem)

    @property
    def may_lack_moments(self) -> bool:
        return True

    def centred_scales(self) -> Mapping[str, set[str]]:
        return centred_scales(self.problem.graphs)

    def declaration(self) -> PyMCProblem:
        return self.problem

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        """Where the prior's mass was found from draws, its error joins the evidence's."""
        if (
            isinstance(point := solution.posterior, PointEstimate)
            and self.problem.graphs.conditional
        ):
            typical = replace(point, draws=self.problem.typical(point.draws))
            solution = replace(solution, posterior=typical)
        found, prior = solution.evidence, self.problem.prior
        if isinstance(found, str) or not self.problem.log_normaliser:
            return solution
        seed = draw_seed(rng)

        def remeasured() -> Evidence:
            evidence = found if isinstance(found, Evidence) else found()
            mass = prior.remeasured(np.random.default_rng(seed))
            value = evidence.value + (prior.mass.log_value - mass.log_value)
            return replace(evidence, value=value, se=math.hypot(evidence.se, mass.se))

        return replace(solution, evidence=remeasured)

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        graphs, plan = self.problem.graphs, self._plan()
        if names := [rv.name for rv in graphs.summed]:
            plan += f" {quoted(names)} was summed out, and drawn exactly afterwards."
        if names := [rv.name for rv in graphs.afterwards]:
            plan += f" Nothing observed depends on {quoted(names)}, which was drawn afterwards."
        return {"plan": plan}

    def _plan(self) -> str:
        return "The model's graph was compiled and run as it was written."


class DeclaredMethods(Methods[DeclaredProblem], of=DeclaredProblem):
    """A family that has no fast path gets the general engines, on its declaration."""

    def target(self) -> Target:
        return methods_for(self.problem.declared).target()

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        return methods_for(self.problem.declared).adjusted(method, solution, rng)


@dataclass(frozen=True, eq=False)
class AcceleratedProblem(PyMCProblem):
    """A model whose structure is read. A copy with other rows reads its own afresh.

    What is read also judges the prior and scores the rows, whichever method is run.
    """

    @property
    def route(self) -> Route:
        """The rewritten densities that equal the model's own."""
        return self._routes[0]

    @property
    def recognised(self) -> Recognised | None:
        """The latent Gaussian model that the multilevel sampler runs, if it is one."""
        return self._routes[1]

    @cached_property
    def _routes(self) -> tuple[Route, Recognised | None]:
        return routes_for(self)

    @cached_property
    def interpreted(self) -> Interpreted | str:
        """The whole density on a tape, or why it must be compiled."""
        try:
            with reading():
                return Interpreted.of(self)
        except Obstacle as obstacle:
            return str(obstacle)

    def findings(self) -> tuple[Finding, ...]:
        return super().findings() + (_IMPROPER,) * self.route.may_be_improper

    def position_scorer(self, draws: Draws) -> Callable[[Positions], Matrix]:
        if self.recognised:
            return self.recognised.scorer(draws)
        system = self.route.collapsed or self.route.joint
        if system and system.structure.is_all_gaussian:
            return gaussian_scorer(system.structure, self.unconstrain(draws))
        if isinstance(self.interpreted, Interpreted):
            return self.interpreted.scorer(draws)
        return super().position_scorer(draws)


class AcceleratedMethods(PyMCMethods[AcceleratedProblem], of=AcceleratedProblem):
    """Exact where quadrature allows, and else the engines on a compressed or collapsed density."""

    def solvers(self) -> Mapping[str, Solver]:
        return super().solvers() if self.problem.route.grid is None else {"exact": _exact}

    def target(self) -> Target:
        return self._joint or super().target()

    def sampling_target(self) -> Target:
        return self._collapsed or self._latent or self.target()

    @cached_property
    def _latent(self) -> Target | None:
        found = self._unimodal
        return LatentTarget(found.latent, found.constrain) if found else None

    @cached_property
    def _unimodal(self) -> Recognised | None:
        """The sampler's coordinates hold only near one mode, so the search is in the model's."""
        found = self.problem.recognised
        if found and found.may_hide_modes:
            modes = find_modes(self.problem, self.target(), np.random.default_rng(0))
            return None if modes.findings else found
        return found

    @cached_property
    def _joint(self) -> Target | None:
        problem, system = self.problem, self.problem.route.joint
        if (not system or system.structure.unread) and isinstance(problem.interpreted, Interpreted):
            return InterpretedTarget(problem.interpreted)
        return SystemTarget(problem, system) if system else None

    @cached_property
    def _collapsed(self) -> Target | None:
        system = self.problem.route.collapsed
        return SystemTarget(self.problem, system) if system and system.remaining else None

    @property
    def integrated_out(self) -> tuple[str, ...]:
        remaining = (system := self.problem.route.collapsed) and system.remaining
        free = self.problem.graphs.free
        return tuple(rv.name for rv in free if remaining and rv not in remaining)

    def integrated_scores(self, draws: Draws, rows: Rows, which: Positions) -> Matrix | None:
        # The integrals weigh the rows, which only a family's own kernel can.
        if (found := self.problem.recognised) and found.latent.likelihood.family != OTHER:
            latent, places = found.latent, positions(rows)[which]
            own = LatentDraws(latent.likelihood, latent.predictor, found.values(draws))
            scores = own.integrated_scores(which)
            return None if scores is None else scores + found.rows.log_jacobians[places]
        system = self.problem.route.collapsed
        if not (system and system.structure.is_all_gaussian):
            return None
        nodes = self.problem.unconstrain(draws)[:, system.free]
        weights = np.full(len(nodes), 1 / len(nodes))
        observed = system.structure.observed
        return gaussian_scores(system, nodes, weights, observed, positions(rows)[which])[0]

    def _plan(self) -> str:
        route = self.problem.route
        if self._unimodal:
            return latent_plan(self._unimodal, route.obstacle)
        if self.problem.recognised:
            route = replace(route, obstacle="its posterior has several modes")
        if route.collapsed or route.joint:
            return plan_of(route)
        if isinstance(obstacle := self.problem.interpreted, str):
            return f"{plan_of(route)} Its graph was compiled, as {obstacle}."
        return f"{plan_of(route)} Its graph was interpreted, so nothing was compiled."

    def exact_solution(self) -> Solution:
        system, grid = self.problem.route.collapsed, self.problem.route.grid
        if system is None or grid is None:
            return super().exact_solution()
        method = "quadrature" if system.remaining else "closed form"
        posterior = CollapsedPosterior(self.problem, system, grid)
        found = Solution.exact(posterior, grid.log_integral, method)
        return found.with_findings(*(Finding("trust", note) for note in funnel_notes(system)))


def _exact(
    problem: PyMCProblem,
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
    methods: PyMCMethods[PyMCProblem] = PyMCMethods.of(problem)
    return methods.adjusted("exact", methods.exact_solution(), rng)
