"""`EmpiricalBayes` and `ARD`: a Gaussian prior and a noise that are fixed by maximum evidence."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, check_count, check_positive, quoted
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.centred import Centred
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.inference.linear.maximum_evidence import (
    MAX_ITER,
    TOLERANCE,
    Maximum,
    relevance_maximum,
    shared_maximum,
)
from bayesaudit.inference.linear.relearning import relearned_scores
from bayesaudit.inference.linear.spectrum import Spectrum
from bayesaudit.inference.methods import Solver
from bayesaudit.inference.solution import Evidence, LeaveOneOut, Posterior, Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import Draws
from bayesaudit.models.linear.prior import Belief, flat_intercept
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.priors.learned import ARD
from bayesaudit.models.state import State
from bayesaudit.numerics.logspace import LOG_2PI

if TYPE_CHECKING:
    from bayesaudit.models.linear.model import GaussianModel


def _unit_spectrum(first: int, summary: SufficientStatistics) -> Spectrum:
    slopes = flat_intercept(first, summary, np.ones(len(summary.origin) - 1))
    return Spectrum.of(Belief(slopes, 1.0, first), summary)


@dataclass(frozen=True, eq=False)
class SharedPosterior(ExactPosterior):
    """Where all slopes have one prior sd, the spectrum for an sd of 1 needs only rescaling."""

    @cached_property
    def unit(self) -> Spectrum:
        return _unit_spectrum(self.belief.n_flat, self.summary)

    @cached_property
    def spectrum(self) -> Spectrum:
        unit, scales = self.unit, np.ones(len(self.unit.gains))
        scales[unit.n_flat :] = self.belief.coefficients.basis[-1, -1]
        return replace(
            unit,
            coefficients=unit.coefficients.scaled(scales),
            gains=unit.gains * scales,
            log_constant=unit.log_constant + self.belief.log_flat_density,
        )


@dataclass(frozen=True, eq=False)
class LearnedProblem(LinearProblem):
    """Every method sees the same learned precisions, so an audit compares like with like."""

    maximum: Maximum
    relearns: bool = False
    """Whether LOO learns the precisions again. A fit saved in the first release held them fixed."""

    @classmethod
    def of(
        cls,
        model: GaussianModel,
        design: Design,
        summary: SufficientStatistics,
        max_iter: int = MAX_ITER,
        tol: float = TOLERANCE,
    ) -> LearnedProblem:
        """Maximise the evidence on these rows."""
        first, unit = int(design.has_intercept), None
        if isinstance(model.prior, ARD):
            centred = Centred.of(summary, design.has_intercept)
            maximum = relevance_maximum(centred, model.noise_sd, max_iter, tol)
        else:
            unit = _unit_spectrum(first, summary)
            maximum = shared_maximum(unit, model.noise_sd, max_iter, tol)
        # This height of the intercept's flat prior makes the evidence that of the centred data.
        height = first * (math.log(summary.total_weight / maximum.noise_variance) - LOG_2PI) / 2
        sds, noise_sd = np.sqrt(maximum.variances), math.sqrt(maximum.noise_variance)
        belief = Belief(flat_intercept(first, summary, sds), noise_sd, first, False, height)
        problem = cls(model, design, summary, model.parameters(design), belief, maximum, True)
        vars(problem.exact)["unit"] = unit  # Fills its cached property, which saves a second SVD.
        return problem

    @cached_property
    def exact(self) -> ExactPosterior:
        is_shared = not isinstance(self.model.prior, ARD) and self.maximum.variances.any()
        kind = SharedPosterior if is_shared else ExactPosterior
        return kind(self.parameters, self.belief, self.summary)

    @property
    def is_differentiable(self) -> bool:
        return bool(self.belief.coefficients.basis.size)

    @property
    def audited_methods(self) -> tuple[str, ...]:
        return (*super().audited_methods, "vb")

    def solvers(self) -> Mapping[str, Solver]:
        return {**super().solvers(), "exact": _solve_given_the_maximum}

    def leave_one_out(self, posterior: Posterior, rows: Rows) -> LeaveOneOut | None:
        if not self.relearns:
            return super().leave_one_out(posterior, rows)
        return LeaveOneOut(relearned_scores(self, rows), posterior.log_density(rows))

    @property
    def evidence_convention(self) -> str:
        """It pays nothing for the intercept, the noise or the precisions."""
        return f"maximum evidence under {type(self.model.prior).__name__}"

    def findings(self) -> tuple[Finding, ...]:
        return super().findings() + _stopped(self.maximum) + self._doubts_of_noise()

    def _doubts_of_noise(self) -> tuple[Finding, ...]:
        if self.maximum.holds_noise:
            reason = (
                "The evidence rises as the noise shrinks to nothing, so the noise is held at its "
                "mean under the default prior, and only the slopes' precision is at its maximum."
            )
            return (Finding("caution", reason),)
        # ARD spends a row on each column that it weighs, also on those that it prunes.
        is_choosy = isinstance(self.model.prior, ARD)
        spent = len(self.design.columns) if is_choosy else self.exact.effective_parameters
        if self.model.noise_sd is None and 2 * spent > self.n_rows:
            reason = (
                f"The slopes use up over half of the {self.n_rows} rows, so the noise may be too "
                "small and the intervals too narrow. Use Hierarchical(shape, rate) or the default."
            )
            return (Finding("caution", reason),)
        return ()

    def members(self, posterior: Posterior) -> Mapping[str, Any]:
        """α (one for each slope under `ARD`), β = 1/σ², γ, and the names of the pruned slopes."""
        with np.errstate(divide="ignore"):
            precisions = 1 / self.maximum.variances
        is_shared = not isinstance(self.model.prior, ARD)
        return {
            "precision": float(precisions.min(initial=np.inf)) if is_shared else precisions,
            "noise_precision": 1 / self.maximum.noise_variance,
            "effective_parameters": self.exact.effective_parameters,
            "pruned": tuple(compress(self.design.columns, np.isinf(precisions).tolist())),
        }

    def draw_prior(self, rng: np.random.Generator, size: int) -> Draws:
        raise InputError(
            f"{type(self.model.prior).__name__} takes its prior from the response, so there is "
            "none to draw from beforehand. Use Hierarchical(shape, rate)."
        )

    def prior_state(self) -> State:
        return super().prior_state() | {"maximum": self.maximum, "relearns": self.relearns}

    def with_prior(self, state: State) -> Self:
        maximum = Maximum(**state["maximum"])
        return replace(super().with_prior(state), maximum=maximum, relearns=state["relearns"])


def _solve_given_the_maximum(
    problem: LearnedProblem,
    rng: np.random.Generator,
    *,
    max_iter: int = MAX_ITER,
    tol: float = TOLERANCE,
) -> Solution:
    check_count("max_iter", max_iter)
    check_positive("tol", tol)
    if (max_iter, tol) != (MAX_ITER, TOLERANCE):
        problem = LearnedProblem.of(problem.model, problem.design, problem.summary, max_iter, tol)
    details = problem.members(problem.exact)
    reason = (
        "The posterior is exact, given precisions and noise at their maximum evidence: it leaves "
        f"out their uncertainty. {details['effective_parameters']:.3g} slopes are well determined."
    )
    if details["pruned"]:
        reason += f" Pruned to zero: {quoted(details['pruned'])}."
    evidence = Evidence(problem.exact.log_evidence, 0.0, "exact, at the learned precisions")
    findings = _stopped(problem.maximum) or (Finding("trust", reason),)
    return Solution(problem.exact, evidence, findings, details)


def _stopped(maximum: Maximum) -> tuple[Finding, ...]:
    reason = (
        f"Maximum evidence stopped after {maximum.iterations} iterations, before it converged. "
        "The posterior is exact for the precisions that it had reached. Raise max_iter."
    )
    return () if maximum.converged else (Finding("reject", reason),)
