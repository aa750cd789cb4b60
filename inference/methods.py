"""The methods by name: a family's own solvers first, then the engines that serve every family."""

import importlib
import inspect
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.inference.engines import ENGINES
from bayesaudit.inference.funnel import with_funnel_named
from bayesaudit.inference.verdicts import POINT_ESTIMATE, chain_findings, distance
from bayesaudit.models.labelled import Labelled
from bayesaudit.models.problem import Problem, Solver
from bayesaudit.models.sampled import PointEstimate
from bayesaudit.models.solution import Solution


def available_methods(problem: Problem) -> list[str]:
    """The methods that this problem can be given to."""
    return list(dict.fromkeys([*problem.solvers(), *(ENGINES * problem.is_differentiable)]))


def solve(
    problem: Problem, method: str, rng: np.random.Generator, /, **options: Any
) -> tuple[str, Solution]:
    """Run one method. Returns its name, with ``auto`` resolved, and its diagnosed result."""
    method = problem.default_method if method == "auto" else method
    solution = run(problem, method, rng, **options)
    findings = chain_findings(problem, solution)
    if isinstance(solution.posterior, PointEstimate):
        findings += (POINT_ESTIMATE,)
    return method, solution.with_findings(*findings)


def run(problem: Problem, method: str, rng: np.random.Generator, /, **options: Any) -> Solution:
    """The named method's result, before any diagnostic."""
    own = problem.solvers().get(method) if isinstance(method, str) else None
    if own is None:
        check_method(problem, method)
    solver = own or importlib.import_module(f"bayesaudit.inference.engines.{method}").run
    _check_options(method, solver, options)
    solution = solver(problem, rng, **options)
    return solution if own else problem.adjusted(method, solution, rng)


def judged_alone(
    problem: Problem, method: str, solution: Solution, rng: np.random.Generator
) -> Solution:
    """Add what can be said of a result outside an audit: the closed form, where there is one."""
    is_point = isinstance(solution.posterior, PointEstimate)
    # A family's own point estimate, such as least squares, does not aim at the posterior.
    if method == "exact" or (is_point and method in problem.solvers()):
        return solution
    if problem.has_closed_form:
        _, exact = solve(problem, "exact", rng)
        found = distance(problem, solution, exact, "the exact posterior").findings
        return with_funnel_named(problem, solution.with_findings(*found), exact.posterior)
    if solution.importance is not None:
        solution = solution.with_findings(*solution.importance())
    if isinstance(problem, Labelled):
        return problem.cross_checked(method, solution, rng)
    return solution


def check_method(problem: Problem, method: str) -> None:
    """Refuse a method that this problem can't be given to, and name those that work."""
    methods = available_methods(problem)
    if method not in methods:
        cause = problem.obstacle(method)
        cause = cause or f"Method {method!r} is not available for this model ({problem.title})."
        raise InputError(f"{cause} The methods that work are {quoted(methods)}.")


def _check_options(method: str, solver: Solver, options: dict[str, Any]) -> None:
    if not options:
        return
    parameters = inspect.signature(solver).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            hint = suggestion(name, known) if known else "It takes no options."
            raise InputError(f"Method '{method}' has no option '{name}'. {hint}")
