"""A logistic regression's point estimates, and the targets that the engines run on."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.logistic.components import far_components, find_components, highest_peak
from bayesaudit.inference.logistic.separable_target import softened
from bayesaudit.inference.logistic.target import LogisticTarget
from bayesaudit.inference.methods import Methods, Solver
from bayesaudit.inference.sampled import MaximumLikelihood, PointEstimate
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.logistic.objective import MAX_ITERATIONS, Objective, Peak, climb
from bayesaudit.models.logistic.problem import LogisticProblem
from bayesaudit.models.priors.penalties import Ridge
from bayesaudit.numerics.arrays import Vector


class LogisticMethods(Methods[LogisticProblem], of=LogisticProblem):
    def solvers(self) -> Mapping[str, Solver]:
        return {"ml": _maximum_likelihood, "map": _maximum_posterior}

    @property
    def default_method(self) -> str:
        return "map" if isinstance(self.problem.model.prior, Ridge) else "nuts"

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {"classes": self.problem.design.classes}

    def target(self) -> Target:
        return self._target

    def sampling_target(self) -> Target:
        problem = self.problem
        # A row so far out that the prior's origin ignores it stops a slope as sharply at zero.
        has_walls = problem.is_separable or (problem.prior.origin != problem.summary.origin).any()
        return softened(self._target) if has_walls and not self._target.rivals else self._target

    def mode(self, max_iter: int = MAX_ITERATIONS) -> Peak:
        """The posterior's highest, if that is proper."""
        problem = self.problem
        if problem.prior.mixture is not None:
            return highest_peak(*self._with_mixture(), max_iter)
        if problem.prior.is_flat:
            _check_maximum(problem)
            if len(problem.narrow_mode.point) < len(problem.prior.mean):
                raise InputError(
                    "Under a flat prior there is no posterior, because some columns are constant "
                    "or combinations of others. Leave those out, or use the default prior."
                )
        if max_iter == MAX_ITERATIONS:
            return problem.narrow_mode
        return climb(problem.mode_objective(), max_iter)

    @functools.cached_property
    def _target(self) -> LogisticTarget:
        """Kept, because making it copies the rows, and an audit asks once for each method."""
        prior = self.problem.prior
        if prior.mixture is None:
            objective, mode = self._in_full(self.mode())
            return LogisticTarget(objective, prior, mode, [])
        objective, narrow = self._with_mixture()
        components = find_components(objective, narrow)
        mode = climb(objective, start=components[0].point).point
        return LogisticTarget(objective, prior, mode, far_components(objective, components))

    def _with_mixture(self) -> tuple[Objective, Vector]:
        """The log posterior, and its mode at width 1."""
        objective, narrow = self._in_full(self.problem.narrow_mode)
        return dataclasses.replace(objective, mixture=self.problem.prior.mixture), narrow

    def _in_full(self, peak: Peak) -> tuple[Objective, Vector]:
        """The log posterior at width 1 and its mode. ``peak`` may be in the rows' span alone."""
        objective = self.problem.prior.objective(self.problem.features)
        is_full = len(peak.point) == objective.likelihood.size
        return objective, (peak if is_full else climb(objective)).point


def _check_maximum(problem: LogisticProblem) -> None:
    """Refuse what needs the likelihood to have a maximum, where it has none."""
    if problem.is_separable:
        raise InputError(
            f"No maximum of the likelihood exists: the classes of '{problem.design.responses[0]}' "
            "are separable, wholly or in part, so it keeps rising as the slopes grow. Use the "
            "default prior, with method='map' or 'nuts', which keeps them finite."
        )


def _maximum_likelihood(
    problem: LogisticProblem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS
) -> Solution:
    """Where columns repeat one another, the least coefficients on the standardised scale."""
    check_count("max_iter", max_iter)
    _check_maximum(problem)
    objective = problem.features.unpenalised()
    peak = climb(objective, max_iter)
    points = np.vstack([peak.point, objective.whitener(peak.point)])
    values = problem.prior.coefficients(points, peak.basis)
    errors = np.linalg.norm(values[1:], axis=0)
    return _solution(
        MaximumLikelihood(problem, {"coefficients": values[:1]}, standard_errors=errors), peak
    )


def _maximum_posterior(
    problem: LogisticProblem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS
) -> Solution:
    """The posterior's mode."""
    check_count("max_iter", max_iter)
    peak = LogisticMethods(problem).mode(max_iter)
    values = problem.prior.coefficients(peak.point[None], peak.basis)
    return _solution(PointEstimate(problem, {"coefficients": values}), peak)


def _solution(estimate: PointEstimate, peak: Peak) -> Solution:
    if peak.converged:
        finding = Finding("trust", f"Newton's method converged in {len(peak.path)} iterations.")
    else:
        finding = Finding("reject", "Newton's method stopped before the peak. Raise max_iter.")
    evidence = "A point estimate has no evidence. Use method='nuts' or 'laplace'."
    return Solution(estimate, evidence, (finding,), objective_path=peak.path)
