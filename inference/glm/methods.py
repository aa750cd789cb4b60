"""A GLM has the methods of its declaration, as the accelerator reads it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.engines import laplace
from bayesaudit.inference.engines import map as posterior_mode
from bayesaudit.inference.ep import solver as ep
from bayesaudit.inference.ep.shapes import Model
from bayesaudit.inference.glm import maximum_likelihood, nested_laplace
from bayesaudit.inference.glm.declared import (
    ExactPosterior,
    accelerated,
    declared_places,
    own_posterior,
)
from bayesaudit.inference.glm.declared_target import own_target
from bayesaudit.inference.glm.ep import ep_model, ep_obstacle
from bayesaudit.inference.glm.fixed_posterior import FixedTarget
from bayesaudit.inference.glm.group_effects import group_effects
from bayesaudit.inference.loo.effects import LatentDraws
from bayesaudit.inference.methods import Methods, Solver, methods_for
from bayesaudit.inference.saved import SAVED_INTERVAL, SummarisedPosterior
from bayesaudit.inference.solution import LeaveOneOut, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Positions


class GLMMethods(Methods[GLMProblem], of=GLMProblem):
    """Nothing here loads PyMC until the declaration is needed."""

    self_judged = ("nested_laplace",)

    @functools.cached_property
    def declared(self) -> Any:
        """The accelerated problem of the declaration."""
        (problem := self.problem).check_posterior()
        if problem.template is None or problem.rows.frequencies is not None:
            return accelerated(problem)
        first = GLMMethods.of(problem.template).declared
        return first.with_rows(replace(first.rows, response=problem.rows.observed))

    @property
    def of_declaration(self) -> Methods[Any]:
        if self.declared.route.may_be_improper:
            raise InputError(
                f"'{self.problem.design.responses[0]}' is fitted perfectly, so the noise would be "
                "zero. Check that no predictor is a copy of it, and that it varies within groups."
            )
        return methods_for(self.declared)

    def solvers(self) -> Mapping[str, Solver]:
        own: dict[str, Solver] = {
            "ml": maximum_likelihood.run,
            "nested_laplace": nested_laplace.run,
        }
        if not self.problem.has_scales:
            own |= {"map": posterior_mode.run, "laplace": laplace.run}
        if not ep_obstacle(self.problem):
            own["ep"] = ep.run
        return _Solvers(own, self.declared_solvers)

    def mode_target(self) -> Target:
        return self.target() if self.problem.has_scales else FixedTarget(self.problem)

    def declared_solvers(self) -> dict[str, Solver]:
        """Those of the declaration, such as ``exact``, made to take and answer for a GLM."""
        if self.problem.dataset is None:
            return {}
        return {name: _forwarded(each) for name, each in self.of_declaration.solvers().items()}

    def obstacle(self, method: str) -> str | None:
        if method == "ep":
            return ep_obstacle(self.problem)
        if method != "exact":
            return self.of_declaration.obstacle(method)
        return (
            "This model has no exact posterior: that takes the Gaussian family without ar1(), few "
            "sds and correlations, and not too many levels."
        )

    @property
    def default_method(self) -> str:
        return self.of_declaration.default_method

    @property
    def has_closed_form(self) -> bool:
        problem = self.problem
        is_in_memory = problem.dataset is not None and not problem.dataset.is_out_of_core
        return problem.family.name == "gaussian" and is_in_memory and super().has_closed_form

    @property
    def audited_methods(self) -> tuple[str, ...]:
        """A joint mode of the effects and their scales is no estimate of either."""
        if self.problem.parameters.terms:
            return ("nuts", "nested_laplace", "ml")
        return (*super().audited_methods, "ep", "ml")

    def ep_model(self) -> Model:
        """What expectation propagation sees."""
        return ep_model(self.problem, self.mode_target())

    def target(self) -> Target:
        return own_target(self.problem, self.of_declaration.target())

    def sampling_target(self) -> Target:
        return own_target(self.problem, self.of_declaration.sampling_target())

    @property
    def integrated_out(self) -> tuple[str, ...]:
        names = {"coefficients_z": "coefficients"}
        names |= {f"{key}_z": f"{key}_effects" for key in self.problem.parameters.keys}
        return tuple(names[name] for name in self.of_declaration.integrated_out if name in names)

    def integrated_scores(self, draws: Draws, rows: Rows, which: Positions) -> Matrix | None:
        problem = self.problem
        if problem.spacing or len(rows) != problem.n_rows:
            return None
        places = declared_places(problem) if problem.family.name == "gaussian" else None
        if places is not None and self.declared.route.collapsed:
            free = problem.prior.to_free(problem.parameters, draws)
            return self.of_declaration.integrated_scores(free, self.declared.rows, places[which])
        values = problem.parameters.values(draws)
        latent = LatentDraws(problem.likelihood(rows), problem.predictor(rows), values)
        return latent.integrated_scores(which)

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        if isinstance(posterior, SummarisedPosterior):  # It was exact, and has its rows again.
            posterior = self.solvers()["exact"](self.problem, np.random.default_rng(0)).posterior
        return super().leave_one_out(posterior, rows)

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        found = {"group_effects": functools.partial(group_effects, self.problem, posterior)}
        classes = self.problem.design.classes
        return found | ({"classes": classes} if classes else {})

    def without_rows(self, solution: Solution) -> Solution:
        """A closed form can't be worked out again without the rows, so its results are kept."""
        if not isinstance(exact := solution.posterior, ExactPosterior):
            return solution
        columns, layout = vars(exact.marginals(SAVED_INTERVAL)), self.problem.layout
        owners = np.array(layout.owners)
        summary = {
            name: {column: values[owners == name] for column, values in columns.items()}
            for name in dict.fromkeys(layout.owners)
        }
        draws = exact.balanced_draws
        kept = SummarisedPosterior(self.problem, draws, summary=summary, balanced=draws)
        return replace(solution, posterior=kept)


@dataclass(frozen=True)
class _Solvers(Mapping[str, Solver]):
    """It reads the declaration, which loads PyMC and all the rows, only where it must."""

    own: Mapping[str, Solver]
    declared: Callable[[], Mapping[str, Solver]]

    def __getitem__(self, method: str) -> Solver:
        return self.own[method] if method in self.own else self.declared()[method]

    def __iter__(self) -> Iterator[str]:
        return iter({**self.declared(), **self.own})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _forwarded(solver: Solver) -> Solver:
    @functools.wraps(solver)
    def solve(
        problem: GLMProblem, rng: np.random.Generator, *given: Any, **options: Any
    ) -> Solution:
        solution = solver(GLMMethods.of(problem).declared, rng, *given, **options)
        return replace(solution, posterior=own_posterior(problem, solution.posterior))

    return solve
