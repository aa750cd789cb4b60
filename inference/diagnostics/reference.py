"""The answer that others are held against: in an audit, or when a fit is made alone."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.diagnostics.dependence import dependence_findings
from bayesaudit.inference.diagnostics.funnel import with_funnel_named
from bayesaudit.inference.diagnostics.tails import tail_findings
from bayesaudit.inference.diagnostics.verdicts import (
    Distance,
    distance,
    mean_verdict,
    mixing_findings,
    sd_verdict,
)
from bayesaudit.inference.external import FITTERS
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, Posterior, Solution
from bayesaudit.inference.solve import sampled, solve
from bayesaudit.models.findings import Finding, overall_verdict
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Vector

PREDICTIVE_LIMITS = (0.1, 0.5)
"""The root mean square error of the log predictive density: trusted below, rejected above."""
_JOINT_DRAWS = 400


@dataclass(frozen=True, eq=False)
class Reference:
    """The method and result that are used as truth. If it is rejected, there is no truth."""

    problem: Problem
    method: str
    solution: Solution

    @classmethod
    def of(cls, problem: Problem, rng: np.random.Generator) -> Self:
        """The closed form, or the sampler that ``auto`` would use, first with twice the draws."""
        if own := methods_for(problem).reference(rng):
            return cls(problem, *own)
        if methods_for(problem).has_closed_form:
            return cls(problem, *solve(problem, "exact", rng))
        method, solution = sampled(problem, rng, draws=2000)
        if overall_verdict(solution.findings) != "trust":
            method, solution = sampled(problem, rng)
        return cls(problem, method, solution)

    @property
    def name(self) -> str:
        """As a reason calls it."""
        return "the exact posterior" if self.method == "exact" else f"the reference ({self.method})"

    def judged(self, solution: Solution, *, is_external: bool) -> tuple[Solution, dict[str, float]]:
        """The result with what its distance from this one says, and the measures of that."""
        problem, truth = self.problem, self.solution
        apart = distance(problem, solution, truth, self.name)
        errors = {"mean_error": apart.mean_error, "sd_ratio": apart.sd_ratio}
        findings, posterior = apart.findings, solution.posterior
        own = methods_for(problem).probes(posterior)
        if own is not None and self._probes is not None:
            error = errors["predictive_error"] = float(np.sqrt(np.mean((own - self._probes) ** 2)))
            findings += () if posterior.is_point else self._predictive_findings(error)
        if is_external and not posterior.is_point and overall_verdict(findings) != "reject":
            findings += self._joint_findings(posterior)
            solution = self._with_mixing_excused(solution, apart)
        if is_external and not any(isinstance(each.evidence, str) for each in (solution, truth)):
            solution = replace(solution, evidence=partial(_widened, solution, truth))
        if overall_verdict(problem.findings() + truth.findings) == "reject":
            findings = (Finding("reject", "There is no reliable reference to check this against."),)
        elif overall_verdict(truth.findings) == "caution":
            findings += (Finding("caution", "The reference is itself in doubt."),)
        return with_funnel_named(
            problem, solution.with_findings(*findings), truth.posterior
        ), errors

    @cached_property
    def _probes(self) -> Vector | None:
        return methods_for(self.problem).probes(self.solution.posterior)

    def _predictive_findings(self, error: float) -> tuple[Finding, ...]:
        if error <= PREDICTIVE_LIMITS[0]:
            return ()
        reason = (
            f"Its log predictive density is typically {error:.2f} nats from that of {self.name}."
        )
        return (Finding("caution" if error <= PREDICTIVE_LIMITS[1] else "reject", reason),)

    def _with_mixing_excused(self, solution: Solution, apart: Distance) -> Solution:
        """R-hat and the effective size only estimate an error that has now been measured."""
        posterior, doubts = (
            solution.posterior,
            [f for f in solution.findings if f.verdict != "trust"],
        )
        is_near = mean_verdict(apart.mean_error) == sd_verdict(apart.sd_ratio) == "trust"
        if not (is_near and overall_verdict(doubts) == "caution" and posterior.diagnostics):
            return solution
        assert isinstance(posterior, SampledPosterior)
        if doubts != mixing_findings(*posterior.suspects):
            return solution
        reason = (
            f"R-hat or the effective size is marginal, but {self.name} confirms every mean and sd "
            "with no allowance for Monte Carlo error."
        )
        return replace(solution, findings=(Finding("trust", reason), *tail_findings(posterior)))

    def _joint_findings(self, posterior: Posterior) -> tuple[Finding, ...]:
        """Every mean and sd can be right and the dependence wrong.

        The density shows a gross error in any parameters, and the principal axes a milder one.
        """
        problem, truth = self.problem, self.solution.posterior
        own, true = (self._log_densities(each) for each in (posterior, truth))
        lower, middle, upper = np.quantile(true, [0.16, 0.5, 0.84], method="nearest")
        gap, sd = np.median(own) - middle, (upper - lower) / 2
        # The second term is the fall that sds which are all 10% too wide would give, twice over.
        if not abs(gap) > sd + 0.4 * sd**2 + 0.5:
            aligned = methods_for(problem).aligned(posterior, truth)
            return dependence_findings(problem.layout, aligned, truth, self.name)
        reason = (
            f"The model's log density is typically {abs(gap):.3g} nats "
            f"{'higher' if gap > 0 else 'lower'} at these draws than at those of {self.name}, so "
            "they have the dependence between the parameters wrong."
        )
        return (Finding("reject", reason),)

    def _log_densities(self, posterior: Posterior) -> Vector:
        draws = posterior.sample(np.random.default_rng(0), _JOINT_DRAWS)
        with np.errstate(all="ignore"):
            values = self.problem.total_log_likelihood(draws)
            with suppress(InputError):  # A potential's role may be unknown.
                values = values + self.problem.log_prior(draws)
        return np.where(np.isnan(values), -np.inf, values)


def judged_alone(
    problem: Problem, method: str, solution: Solution, rng: np.random.Generator
) -> Solution:
    """Add what can be said of a result outside an audit: the closed form, where there is one."""
    methods = methods_for(problem)
    # A family's own point estimate, such as least squares, does not aim at the posterior.
    is_own_point = solution.posterior.is_point and method in methods.solvers()
    if is_own_point or method in ("exact", *methods.self_judged):
        return solution
    if method in FITTERS:
        solution = _beside_a_reference(Reference.of(problem, rng), solution)
    elif methods.has_closed_form:
        _, exact = solve(problem, "exact", rng)
        found = distance(problem, solution, exact, "the exact posterior").findings
        return with_funnel_named(problem, solution.with_findings(*found), exact.posterior)
    elif solution.importance is not None:
        solution = solution.with_findings(*solution.importance())
    return methods.cross_checked(method, solution, rng)


def _beside_a_reference(reference: Reference, solution: Solution) -> Solution:
    """PyMC's fitters check little or nothing themselves, so each gets an audit of its own."""
    return reference.judged(solution, is_external=True)[0].with_findings(
        *(
            Finding(each.verdict, f"The reference ({reference.method}): {each.reason}")
            for each in reference.solution.findings
            if each.verdict != "trust"
        )
    )


def _widened(solution: Solution, truth: Solution) -> Evidence:
    """Its evidence, with an error no smaller than its distance from the reference's."""
    own, true = solution.evaluated_evidence(), truth.evaluated_evidence()
    gap = abs(own.value - true.value)
    is_understated = not (own.is_bound or true.failure) and gap > 2 * math.hypot(own.se, true.se)
    return replace(own, se=gap) if is_understated else own
