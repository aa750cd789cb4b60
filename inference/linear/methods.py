"""The methods of a regression with one output, for each kind of prior."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, check_count, check_positive, quoted
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear import lq, mean_field
from bayesaudit.inference.linear.empirical_bayes import held_out_scores
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.grouped_posterior import GroupedPosterior
from bayesaudit.inference.linear.grouped_target import GroupedTarget
from bayesaudit.inference.linear.hierarchical_posterior import HierarchicalPosterior
from bayesaudit.inference.linear.least_squares import solve_least_squares
from bayesaudit.inference.linear.lq_target import LqTarget
from bayesaudit.inference.linear.penalised import PenalisedFit, penalised_estimate
from bayesaudit.inference.linear.stochastic_gradient import solve_by_sgd
from bayesaudit.inference.methods import Methods, Solver
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Posterior, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.linear import maximum_evidence
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.linear.centred import Centred
from bayesaudit.models.linear.empirical_bayes import EmpiricalBayesProblem
from bayesaudit.models.linear.grouped import GroupedProblem
from bayesaudit.models.linear.hierarchical import HierarchicalProblem
from bayesaudit.models.linear.penalised import LqProblem, Penalised, RidgeProblem
from bayesaudit.models.linear.prior import RegressionPrior, check_independent
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.models.priors.penalties import Penalty
from bayesaudit.models.priors.precision import ARD

# With fewer residual degrees of freedom than this, the posterior has a funnel in σ.
_MIN_RESIDUAL_DF = 30
_MAX_INTEGRATION_ERROR = 0.05


class GaussianMethods[P: GaussianProblem](Methods[P]):
    """Least squares, which serves any prior and any number of outputs."""

    def solvers(self) -> Mapping[str, Solver]:
        return {"ml": solve_least_squares, "sgd": solve_by_sgd}

    @property
    def default_method(self) -> str:
        return "map" if isinstance(self.problem.model.prior, Penalty) else super().default_method


class LinearMethods[P: LinearProblem](GaussianMethods[P], of=LinearProblem):
    @cached_property
    def exact(self) -> ExactPosterior:
        return ExactPosterior.of(self.problem)

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, "vb": _solve_mean_field, **super().solvers()}

    def mean_field(self, max_iter: int, tol: float) -> Solution:
        return mean_field.mean_field(self.exact, max_iter, tol)

    def target(self) -> Target:
        return self.exact.target()

    def sampling_target(self) -> Target:
        problem = self.problem
        residual_df = problem.n_rows - problem.spectrum.rank
        is_funnel = residual_df < max(_MIN_RESIDUAL_DF, len(problem.parameters.names))
        return self.exact.target(follows_noise=is_funnel)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        _check_mode(method, self.problem.prior, self.problem.spectrum)
        return solution

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        count = self.problem.pseudo_observations
        return {} if count is None else {"pseudo_observations": count}


class EmpiricalBayesMethods(LinearMethods[EmpiricalBayesProblem], of=EmpiricalBayesProblem):
    @property
    def is_differentiable(self) -> bool:
        return bool(self.problem.prior.coefficients.basis.size)

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return (*super().audited_methods, "vb")

    def solvers(self) -> Mapping[str, Solver]:
        return {**super().solvers(), "exact": _solve_given_the_maximum}

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        if not self.problem.relearns:
            return super().leave_one_out(posterior, rows)
        return LeaveOneOut(held_out_scores(self.problem, rows), posterior.log_density(rows))

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """α (one for each slope under `ARD`), β = 1/σ², γ, and the names of the pruned slopes."""
        problem = self.problem
        with np.errstate(divide="ignore"):
            precisions = 1 / problem.maximum.variances
        is_shared = not isinstance(problem.model.prior, ARD)
        return {
            "precision": float(precisions.min(initial=np.inf)) if is_shared else precisions,
            "noise_precision": 1 / problem.maximum.noise_variance,
            "effective_parameters": problem.noise_posterior.effective_parameters,
            "pruned": tuple(compress(problem.design.columns, np.isinf(precisions).tolist())),
        }


class HierarchicalMethods(GaussianMethods[HierarchicalProblem], of=HierarchicalProblem):
    @cached_property
    def exact(self) -> HierarchicalPosterior:
        return HierarchicalPosterior.of(self.problem)

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return (*super().audited_methods, "vb")

    def solvers(self) -> Mapping[str, Solver]:
        return {"exact": solve_exactly, "vb": _solve_mean_field, **super().solvers()}

    def mean_field(self, max_iter: int, tol: float) -> Solution:
        return mean_field.hierarchical_mean_field(self.exact, max_iter, tol)

    def target(self) -> Target:
        return self.exact.target()

    def sampling_target(self) -> Target:
        return self.exact.target(follows_noise=True)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        _check_mode(method, self.problem.unit, self.exact.unit_spectrum)
        return solution

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """The exact posterior means of α, and of γ, the number of well-determined slopes."""
        exact = self.exact
        counts = [part.noise.determined[exact.unit.n_flat :].sum() for part in exact.parts]
        return {
            "precision": float(exact.weights @ np.exp(-2 * exact.grid.nodes)),
            "effective_parameters": float(exact.weights @ counts),
        }


class GroupedMethods(GaussianMethods[GroupedProblem], of=GroupedProblem):
    @cached_property
    def exact(self) -> GroupedPosterior:
        return GroupedPosterior.of(self.problem)

    def solvers(self) -> Mapping[str, Solver]:
        own = {"vb": _solve_mean_field} if self.problem.prior.widths else {}
        return {"exact": solve_exactly, **own, **super().solvers()}

    def mean_field(self, max_iter: int, tol: float) -> Solution:
        """With the width's factor all on its likeliest value."""
        widths, log_weight = self.exact.likeliest
        solution = mean_field.mean_field(self.exact.given(widths), max_iter, tol)
        assert solution.objective_path is not None
        bound, path = solution.evaluated_evidence(), solution.objective_path + log_weight
        bound = dataclasses.replace(bound, value=float(path[-1]))
        return dataclasses.replace(solution, evidence=bound, objective_path=path)

    def target(self) -> Target:
        return GroupedTarget(self.exact)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        _check_mode(method, self.problem.prior.unit, self.problem.spectrum)
        return solution


class PenalisedMethods[P: Penalised](GaussianMethods[P]):
    """What every penalty offers, whether or not its posterior has a closed form."""

    @cached_property
    def fit(self) -> PenalisedFit:
        problem = self.problem
        centred = Centred.of(problem.statistics, problem.design.has_intercept)
        return PenalisedFit(centred, problem.model.prior, problem.parameters.names)

    def solvers(self) -> Mapping[str, Solver]:
        return {"map": _solve_penalised, **super().solvers()}

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        return {"constraint": self.fit.size_of(self.fit.slopes), "path": self.fit.path}


class RidgeMethods(PenalisedMethods[RidgeProblem], LinearMethods[RidgeProblem], of=RidgeProblem):
    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        determined = self.problem.noise_posterior.effective_parameters
        return {**super().members(posterior), "effective_parameters": determined}


class LqMethods(PenalisedMethods[LqProblem], of=LqProblem):
    def target(self) -> LqTarget:
        problem, fit = self.problem, self.fit
        if not fit.penalty.lam:
            check_independent("a penalty of zero", problem.design, problem.statistics)
        has_spread = fit.centred.squares(fit.slopes) > 0 and problem.n_rows > 1
        if problem.parameters.known_noise is None and not has_spread:
            raise InputError(
                f"'{problem.design.responses[0]}' is constant, so under a penalty the noise has no "
                "posterior. Give noise_sd, or a prior with InverseGamma noise."
            )
        return LqTarget(problem, fit)

    def adjusted(self, method: str, solution: Solution, rng: np.random.Generator) -> Solution:
        if method == "laplace" and self.target().has_corner:
            raise InputError(
                "Laplace's method needs a smooth peak, but this penalty has a corner at zero, "
                "where it holds some slopes. Use 'nuts'."
            )
        return solution


def solve_exactly(problem: GaussianProblem, rng: np.random.Generator) -> Solution:
    """The ``exact`` method, for any `Methods` whose ``exact`` has a log evidence and a method."""
    exact = LinearMethods.of(problem).exact
    if isinstance(exact, GroupedPosterior) and (error := exact.rule.se):
        reason = (
            "The posterior is exact given the prior's widths, which are integrated by quasi-Monte "
            f"Carlo. That leaves an error of {error:.2g} in the log evidence."
        )
        finding = Finding("trust" if error < _MAX_INTEGRATION_ERROR else "caution", reason)
        return Solution(exact, Evidence(exact.log_evidence, error, "quasi-Monte Carlo"), (finding,))
    return Solution.exact(exact, exact.log_evidence, exact.method)


def _solve_mean_field(
    problem: GaussianProblem, rng: np.random.Generator, *, max_iter: int = 1000, tol: float = 1e-10
) -> Solution:
    return LinearMethods.of(problem).mean_field(max_iter, tol)


def _solve_penalised(
    problem: Penalised,
    rng: np.random.Generator,
    *,
    max_iter: int = lq.MAX_ITER,
    tol: float = lq.TOLERANCE,
) -> Solution:
    return penalised_estimate(problem, PenalisedMethods.of(problem).fit, max_iter, tol)


def _solve_given_the_maximum(
    problem: EmpiricalBayesProblem,
    rng: np.random.Generator,
    *,
    max_iter: int = maximum_evidence.MAX_ITER,
    tol: float = maximum_evidence.TOLERANCE,
) -> Solution:
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    if (max_iter, tol) != (maximum_evidence.MAX_ITER, maximum_evidence.TOLERANCE):
        problem = problem.of(problem.model, problem.design, problem.statistics, max_iter, tol)
    methods = EmpiricalBayesMethods(problem)
    details = methods.members(methods.exact)
    reason = (
        "The posterior is exact, given precisions and noise at their maximum evidence: it leaves "
        f"out their uncertainty. {details['effective_parameters']:.3g} slopes are well determined."
    )
    if details["pruned"]:
        reason += f" Pruned to zero: {quoted(details['pruned'])}."
    evidence = Evidence(methods.exact.log_evidence, 0.0, "exact, at the learned precisions")
    findings = problem.maximum.findings() or (Finding("trust", reason),)
    return Solution(methods.exact, evidence, findings, details)


def _check_mode(method: str, prior: RegressionPrior, spectrum: Spectrum) -> None:
    """Refuse a method that seeks the mode, where the density rises without limit."""
    if method in ("map", "laplace") and prior.noise_can_vanish and spectrum.count == spectrum.rank:
        raise InputError(
            f"'{method}' needs a peak, and there is none: the coefficients can pass through "
            f"all {spectrum.count} rows while the noise shrinks to zero. Use 'exact' or 'nuts'."
        )
