"""A logistic regression's point estimates, and the targets that the engines run on."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.errors import InputError, check_count
from bayesaudit.inference.ep import solver as ep
from bayesaudit.inference.ep.shapes import Model
from bayesaudit.inference.logistic.components import far_components, find_components, highest_mode
from bayesaudit.inference.logistic.reparameterisation import reparameterised
from bayesaudit.inference.logistic.target import LogisticTarget, StreamedLogisticTarget
from bayesaudit.inference.methods import Methods, Solver
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.sampled import MaximumLikelihood, PointEstimate
from bayesaudit.inference.solution import Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.logistic.log_posterior import MAX_ITERATIONS, LogPosterior
from bayesaudit.models.logistic.problem import LogisticProblem
from bayesaudit.models.priors.penalties import Ridge
from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.optimise import Mode


class LogisticMethods(Methods[LogisticProblem], of=LogisticProblem):
    def solvers(self) -> Mapping[str, Solver]:
        own: dict[str, Solver] = {"ml": _maximum_likelihood, "map": _maximum_posterior}
        return own if self.obstacle("ep") else own | {"ep": ep.run}

    def obstacle(self, method: str) -> str | None:
        if method == "ep" and len(self.problem.design.classes) > 2:
            return "Expectation propagation needs one linear predictor a row, so only two classes."
        return None

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return (*super().audited_methods, "ep")

    def ep_model(self) -> Model:
        """What expectation propagation sees."""
        target, doubts = self._target, tuple[Finding, ...]()
        if target.rivals:
            doubts = find_modes(self.problem, target, np.random.default_rng(0)).findings
        basis = np.eye(len(target.start))
        return Model(target.regression(), target, target.start, basis, doubts)

    @property
    def default_method(self) -> str:
        return "map" if isinstance(self.problem.model.prior, Ridge) else "nuts"

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {"classes": self.problem.design.classes}

    def target(self) -> Target:
        return self._target

    def mode_target(self) -> Target:
        if self.problem.dataset and self.problem.dataset.is_out_of_core:
            return _target_of(self.problem, StreamedLogisticTarget)
        return self._target

    def sampling_target(self) -> Target:
        return self._target if self._target.rivals else reparameterised(self._target)

    @functools.cached_property
    def _target(self) -> LogisticTarget:
        """Kept, because making it copies the rows, and an audit asks once for each method."""
        problem = self.problem
        if problem.dataset and problem.dataset.is_out_of_core:
            problem = dataclasses.replace(problem, dataset=Dataset.of(problem.design, problem.rows))
        return _target_of(problem, LogisticTarget)


def _target_of(problem: LogisticProblem, kind: type[LogisticTarget]) -> LogisticTarget:
    log_posterior, narrow = _in_full(problem)
    if problem.prior.mixture is None:
        return kind(log_posterior, problem.prior, narrow, [])
    components = find_components(log_posterior, narrow)
    mode = log_posterior.maximise(components[0].point).point
    return kind(log_posterior, problem.prior, mode, far_components(log_posterior, components))


def _in_full(problem: LogisticProblem) -> tuple[LogPosterior, Vector]:
    """The log posterior of all the coefficients, and its mode at a width of 1."""
    _check_proper(problem)
    narrow, (mode, basis) = problem.coordinates.log_posterior(), problem.narrow_mode
    if not np.array_equal(basis, narrow.likelihood.basis):
        mode = narrow.maximise()
    return dataclasses.replace(narrow, mixture=problem.prior.mixture), mode.point


def _check_proper(problem: LogisticProblem) -> None:
    """Refuse a flat prior where it leaves no posterior."""
    if problem.prior.is_flat:
        _check_maximum(problem)
        if len(problem.narrow_mode[0].point) < len(problem.prior.mean):
            raise InputError(
                "Under a flat prior there is no posterior, because some columns are constant "
                "or combinations of others. Leave those out, or use the default prior."
            )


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
    unpenalised = problem.coordinates.unpenalised()
    mode = unpenalised.maximise(max_iter=max_iter)
    points = np.vstack([mode.point, unpenalised.whitener(mode.point)])
    values = problem.prior.coefficients(points, unpenalised.likelihood.basis)
    errors = np.linalg.norm(values[1:], axis=0)
    estimate = MaximumLikelihood(problem, {"coefficients": values[:1]}, standard_errors=errors)
    details = {"log_likelihood": mode.log_density}
    return dataclasses.replace(_solution(estimate, mode), details=details)


def _maximum_posterior(
    problem: LogisticProblem, rng: np.random.Generator, *, max_iter: int = MAX_ITERATIONS
) -> Solution:
    """The posterior's highest mode."""
    check_count("max_iter", max_iter)
    _check_proper(problem)
    mode, basis = problem.narrow_mode
    if problem.prior.mixture is not None:
        log_posterior, narrow = _in_full(problem)
        mode, basis = highest_mode(log_posterior, narrow, max_iter), log_posterior.likelihood.basis
    elif max_iter != MAX_ITERATIONS:
        log_posterior = problem.narrow_log_posterior(problem.coordinates)
        mode, basis = log_posterior.maximise(max_iter=max_iter), log_posterior.likelihood.basis
    values = problem.prior.coefficients(mode.point[None], basis)
    return _solution(PointEstimate(problem, {"coefficients": values}), mode)


def _solution(estimate: PointEstimate, mode: Mode) -> Solution:
    if mode.converged:
        finding = Finding("trust", f"Newton's method converged in {len(mode.path)} iterations.")
    else:
        finding = Finding("reject", "Newton's method stopped before the peak. Raise max_iter.")
    evidence = "A point estimate has no evidence. Use method='nuts' or 'laplace'."
    return Solution(estimate, evidence, (finding,), objective_path=mode.path)
