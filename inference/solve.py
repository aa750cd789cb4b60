"""The methods by name: a family's own solvers first, then the engines that serve every family."""

import importlib
import importlib.util
import inspect
from types import ModuleType
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.inference.diagnostics.verdicts import POINT_ESTIMATE, chain_findings
from bayesaudit.inference.engines import ENGINES
from bayesaudit.inference.external import FITTERS, NEED_EXTRAS
from bayesaudit.inference.methods import Solver, methods_for
from bayesaudit.inference.optimise.modes import Modes
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import overall_verdict
from bayesaudit.models.problem import Problem

MAX_TEMPERED = 10
"""Up to this many parameters, SMC from the prior is cheap enough to try where NUTS has failed."""


def available_methods(problem: Problem) -> list[str]:
    """The methods that this problem can be given to."""
    methods = methods_for(problem)
    return list(dict.fromkeys([*methods.solvers(), *(ENGINES * methods.is_differentiable)]))


def solve(
    problem: Problem, method: str, rng: np.random.Generator, /, **options: Any
) -> tuple[str, Solution]:
    """Run one method. Returns its name, with ``auto`` resolved, and its diagnosed result."""
    if method == "auto":
        methods = methods_for(problem)
        method = methods.default_method
        if method == "nuts" and method not in methods.solvers() and methods.is_differentiable:
            return sampled(problem, rng, **options)
    return method, _diagnosed(problem, run(problem, method, rng, **options))


def sampled(problem: Problem, rng: np.random.Generator, /, **options: Any) -> tuple[str, Solution]:
    """NUTS, and then SMC if NUTS has not weighed the modes, or fails in a few dimensions."""
    _check_options("nuts", _engine("nuts"), options)
    modes = find_modes(problem, methods_for(problem).sampling_target(), rng)
    chains = _diagnosed(problem, run(problem, "nuts", rng, modes, **options))
    verdict, is_multimodal = overall_verdict(chains.findings), len(modes.major) > 1
    # A step in the density, as at a change point, stops trajectories but not tempering.
    is_small = modes.wide is not None and len(modes.best.point) <= MAX_TEMPERED
    is_stuck = verdict == "reject" and is_small and not options.keys() - {"cores"}
    if verdict == "trust" or not (modes.is_complete and (is_multimodal or is_stuck)):
        return "nuts", chains
    sizes: dict[str, Any] = {name: options[name] for name in ("chains", "cores") if name in options}
    if options.get("draws"):
        sizes["draws"] = max(options["draws"], 20)
    try:
        particles = _diagnosed(problem, run(problem, "smc", rng, modes, **sizes))
    except InputError:
        return "nuts", chains
    is_better = is_multimodal or overall_verdict(particles.findings) == "trust"
    return ("smc", particles) if is_better else ("nuts", chains)


def _diagnosed(problem: Problem, solution: Solution) -> Solution:
    findings = chain_findings(problem, solution)
    if solution.posterior.is_point:
        findings += (POINT_ESTIMATE,)
    return solution.with_findings(*findings)


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"bayesaudit.inference.{name}")


def _engine(method: str) -> Solver:
    return _module(f"engines.{method}").run


def run(
    problem: Problem, method: str, rng: np.random.Generator, /, *modes: Modes, **options: Any
) -> Solution:
    """The named method's result, before any diagnostic. A sampler takes ``modes`` already found."""
    own = methods_for(problem).solvers().get(method) if isinstance(method, str) else None
    if own is None:
        check_method(problem, method)
    if method in FITTERS:
        return _module("external.fitters").run(problem, method, rng, **options)
    solver = own or _engine(method)
    _check_options(method, solver, options)
    solution = solver(problem, rng, *modes, **options)
    return solution if own else methods_for(problem).adjusted(method, solution, rng)


def adopted(problem: Problem, idata: Any, rng: np.random.Generator) -> Solution:
    """Draws of the problem's declaration that were made elsewhere, as a diagnosed result."""
    declared = methods_for(problem).declaration()
    return _diagnosed(problem, _module("external.draws").solution_of(problem, declared, idata, rng))


def check_method(problem: Problem, method: str) -> None:
    """Refuse a method that this problem can't be given to, and name those that work."""
    methods, fitters = available_methods(problem), FITTERS * methods_for(problem).is_differentiable
    if method not in (*methods, *fitters):
        cause = methods_for(problem).obstacle(method)
        cause = cause or f"Method {method!r} is not available for this model ({problem.title})."
        others = f" PyMC's own are {quoted(fitters)}." if fitters and "pymc" in str(method) else ""
        raise InputError(f"{cause} The methods that work are {quoted(methods)}.{others}")
    if method in NEED_EXTRAS and importlib.util.find_spec("pymc_extras") is None:
        raise InputError(f"Method '{method}' needs pymc-extras. Run: pip install pymc-extras")


def _check_options(method: str, solver: Solver, options: dict[str, Any]) -> None:
    if not options:
        return
    parameters = inspect.signature(solver).parameters.values()
    known = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    for name in options:
        if name not in known:
            hint = suggestion(name, known) if known else "It takes no options."
            raise InputError(f"Method '{method}' has no option '{name}'. {hint}")
