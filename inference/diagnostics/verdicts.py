"""Verdicts: of chains by their diagnostics, and of any result against a reference."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.inference.diagnostics.convergence import ChainDiagnostics, sd_errors
from bayesaudit.inference.diagnostics.funnel import sampled_funnel
from bayesaudit.inference.diagnostics.tails import tail_findings
from bayesaudit.inference.methods import methods_for
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Marginals, Posterior, Solution
from bayesaudit.models.findings import VERDICTS, Finding, Verdict
from bayesaudit.models.layout import Layout, count_draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Vector

MEAN_LIMITS = (0.1, 0.5)
"""A mean's error in reference sds: trusted up to the first, rejected beyond the second."""
SD_TRUSTED = (0.9, 1.1)
SD_REJECTED = (2 / 3, 3 / 2)
R_HAT_LIMITS = (1.01, 1.05)
R_HAT_AMONG_MANY = 1.03
"""Of 10⁴ group effects in sound chains of 500 draws, the worst reaches about 1.02 by chance."""
HOPELESS_R_HAT = 1.2
"""Chains that are further apart than this are seldom just too short."""
ESS_LIMITS = (400, 100)
DIVERGENT_SHARE_REJECTED = 0.01
MONTE_CARLO_ALLOWANCE = 2.0
"""How many Monte Carlo standard errors are forgiven before a limit applies."""
_ONE_SD = 0.6827
_MAX_KURTOSIS = 12.0

LABEL_FREE = Finding(
    "caution",
    "These chains were checked only on what needs no labels, such as the density and the evidence. "
    "For each component's own summary, use ba.fit.",
)
POINT_ESTIMATE = Finding(
    "caution", "This is a point estimate, not a posterior, and is judged on location alone."
)


def chain_findings(problem: Problem, solution: Solution) -> tuple[Finding, ...]:
    """What R-hat, the effective size and the divergences say; nothing if there are no chains."""
    posterior = solution.posterior
    if not isinstance(posterior, SampledPosterior) or not posterior.chains:
        return ()
    layout, diagnostics = posterior.suspects
    if np.isnan(diagnostics.ess_bulk).all():
        return (Finding("reject", "The chains never moved. Check the model and its start."),)
    findings = mixing_findings(layout, diagnostics)
    diverging = np.asarray(solution.sample_stats.get("diverging", False))
    if diverging.any():
        reason = (
            f"{diverging.sum()} of {diverging.size} transitions diverged, so part of the posterior "
            "may be missing. Raise target_accept, or reparameterise the model."
        )
        is_common = diverging.mean() > DIVERGENT_SHARE_REJECTED
        findings.append(Finding("reject" if is_common else "caution", reason))
    # Separate modes can look like a funnel, and are then what keeps the chains apart.
    is_explained = any(finding.verdict == "reject" for finding in solution.findings)
    is_suspect = findings and "diverging" in solution.sample_stats and not is_explained
    if is_suspect and (funnel := sampled_funnel(problem, posterior.draws)):
        findings.insert(0, Finding("caution", funnel))
    findings = findings or list(tail_findings(posterior))
    r_hat = np.nan_to_num(diagnostics.r_hat).max()
    ess = np.nanmin(np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail))
    passed = (
        f"The chains converged: R-hat is at most {r_hat:.3f}, and every parameter has at least "
        f"{ess:,.0f} effective draws."
    )
    return tuple(findings) or (Finding("trust", passed),)


def mixing_findings(layout: Layout, diagnostics: ChainDiagnostics) -> list[Finding]:
    """The doubts that R-hat and the effective size raise."""
    findings, labels = [], layout.labels
    r_hats, sizes = (
        np.nan_to_num(diagnostics.r_hat),
        np.fmin(diagnostics.ess_bulk, diagnostics.ess_tail),
    )
    is_of_many = np.array([each.is_hidden for each in layout.variables for _ in each.labels])
    r_hats = np.where(is_of_many & (r_hats <= R_HAT_AMONG_MANY), 1.0, r_hats)
    slowest = layout.culprit(r_hats, np.digitize(r_hats, R_HAT_LIMITS, right=True))
    scarcest = layout.culprit(-sizes, np.digitize(sizes, ESS_LIMITS))
    r_hat, ess = r_hats[slowest], sizes[scarcest]
    if r_hat > R_HAT_LIMITS[0]:
        reason = (
            f"The chains disagree on '{labels[slowest]}': R-hat is {r_hat:.3f}, above "
            f"{R_HAT_LIMITS[0]}.{' Raise tune and draws.' * bool(r_hat < HOPELESS_R_HAT)}"
        )
        findings.append(Finding("reject" if r_hat > R_HAT_LIMITS[1] else "caution", reason))
    if ess < ESS_LIMITS[0]:
        where = " in its tails" if ess < diagnostics.ess_bulk[scarcest] else ""
        reason = (
            f"'{labels[scarcest]}' has only {ess:.0f} effective draws{where}, fewer than "
            f"{ESS_LIMITS[0]}.{'' if findings else ' Raise draws.'}"
        )
        findings.append(Finding("reject" if ess < ESS_LIMITS[1] else "caution", reason))
    return findings


@dataclass(frozen=True)
class Distance:
    """How far a result is from a reference, at its worst parameters."""

    mean_error: float
    """The largest, in reference sds."""
    sd_ratio: float
    """The one furthest from 1; NaN for a point estimate."""
    findings: tuple[Finding, ...]


def distance(problem: Problem, solution: Solution, reference: Solution, name: str) -> Distance:
    """Judge each parameter's mean and sd against those of the reference, called ``name``."""
    aligned = methods_for(problem).aligned(solution.posterior, reference.posterior)
    solution = replace(solution, posterior=aligned)
    ours, theirs = (each.posterior.marginals(_ONE_SD) for each in (solution, reference))
    # A heavy tail can leave the reference without moments; intervals then stand in for both.
    by_interval = (
        np.isinf(theirs.sd) | np.isinf(ours.sd) | _has_rare_tail(problem, reference.posterior)
    )
    (mean, sd), (true_mean, true_sd) = (_moments(each, by_interval) for each in (ours, theirs))
    varies = true_sd > 4 * np.spacing(np.abs(true_mean))
    scale = np.where(varies, true_sd, np.inf)
    errors = np.where(varies, np.abs(mean - true_mean) / scale, 0.0)
    ratios = np.where(varies, sd / scale, 1.0)
    # A deterministic that is undefined in places says nothing of the fit.
    is_undefined = problem.layout.is_derived & np.isnan(errors)
    is_undefined |= problem.layout.is_conditional & solution.posterior.is_point
    has_no_sd = is_undefined | _has_noisy_sd(problem.layout, reference.posterior, by_interval)
    errors[is_undefined], ratios[has_no_sd] = 0.0, 1.0
    noise = np.hypot(*(_monte_carlo_errors(each, by_interval) for each in (solution, reference)))
    mean_slack, sd_slack = MONTE_CARLO_ALLOWANCE * noise

    findings = [_judge_means(problem.layout, errors, mean_slack, name)]
    if solution.posterior.is_point:
        return Distance(float(errors.max()), np.nan, tuple(findings))
    posteriors = solution.posterior, reference.posterior
    findings.append(_judge_sds(problem, posteriors, ratios, sd_slack, name))
    with np.errstate(divide="ignore"):
        furthest = ratios[np.argmax(np.abs(np.log(ratios)))]
    return Distance(float(errors.max()), float(furthest), tuple(findings))


def mean_verdict(error: float) -> Verdict:
    """The verdict on a mean that is off by ``error`` reference sds."""
    if error <= MEAN_LIMITS[0]:
        return "trust"
    return "caution" if error <= MEAN_LIMITS[1] else "reject"


def sd_verdict(ratio: float) -> Verdict:
    """The verdict on an sd that is ``ratio`` times the reference's."""
    if SD_TRUSTED[0] <= ratio <= SD_TRUSTED[1]:
        return "trust"
    return "caution" if SD_REJECTED[0] <= ratio <= SD_REJECTED[1] else "reject"


def mean_culprit(layout: Layout, errors: Vector) -> int:
    """The parameter to name for these errors of the means."""
    errors = np.where(np.isnan(errors), np.inf, errors)
    return layout.culprit(errors, np.digitize(errors, MEAN_LIMITS, right=True))


def sd_culprit(layout: Layout, badness: Vector, ratios: Vector) -> int:
    """The parameter to name for these ratios of sds."""
    passes = [(low <= ratios) & (ratios <= high) for low, high in (SD_TRUSTED, SD_REJECTED)]
    return layout.culprit(np.where(np.isnan(badness), np.inf, badness), 2 - np.sum(passes, axis=0))


def _moments(marginals: Marginals, by_interval: Array) -> tuple[Vector, Vector]:
    usable = by_interval & np.isfinite(marginals.lower)
    middle, width = (marginals.lower + marginals.upper) / 2, marginals.upper - marginals.lower
    return np.where(usable, middle, marginals.mean), np.where(usable, width / 2, marginals.sd)


def _has_rare_tail(problem: Problem, posterior: Posterior) -> Array | bool:
    """Which parameters have an sd that rests on a few draws, where the family expects that."""
    if not (methods_for(problem).switches_labels and isinstance(posterior, SampledPosterior)):
        return False
    return _is_heavy(problem.layout.flatten(posterior.draws))


def _has_noisy_sd(layout: Layout, reference: Posterior, by_interval: Array) -> Array | bool:
    """Which of the variables that are drawn given the others are judged by their means alone."""
    if not layout.conditional:
        return False
    flat = layout.flatten(reference.all_draws(np.random.default_rng(0), 4000))
    with np.errstate(all="ignore"):
        # With two values, the sd says no more than the mean.
        is_binary = ((flat == flat.min(axis=0)) | (flat == flat.max(axis=0))).all(axis=0)
        return layout.is_conditional & (by_interval | is_binary | _is_heavy(flat))


def _is_heavy(flat: Array) -> Array:
    squares = (flat - flat.mean(axis=0)) ** 2
    return (squares**2).mean(axis=0) > _MAX_KURTOSIS * squares.mean(axis=0) ** 2


def _monte_carlo_errors(solution: Solution, by_interval: Array) -> Array:
    """Standard errors of the means (in sds) and of the log sds, shaped (2, parameters)."""
    posterior, size = solution.posterior, len(by_interval)
    # The draws of a Gaussian approximation are matched to its moments, so they add no error.
    if not isinstance(posterior, SampledPosterior) or solution.importance is not None:
        return np.zeros((2, size))
    if (draws := count_draws(posterior.draws)) < 4:
        return np.zeros((2, size))
    diagnostics = posterior.diagnostics
    for_mean = diagnostics.ess_bulk if diagnostics else np.full(size, draws)
    errors = np.nan_to_num([1 / np.sqrt(for_mean), sd_errors(posterior.by_chain())])
    errors = np.where(by_interval, np.outer([1.5, 1.0], errors[0]), errors)
    # Very noisy draws must not excuse a large error.
    return np.minimum(errors, 0.05)


def _judge_means(layout: Layout, errors: Vector, slack: Vector, name: str) -> Finding:
    labels, worst = layout.labels, mean_culprit(layout, errors - slack)
    verdict = mean_verdict(errors[worst] - slack[worst])
    if verdict == "trust":
        return Finding(verdict, f"Every mean is within {errors.max():.2f} sd of {name}.")
    return Finding(
        verdict, f"The estimate of '{labels[worst]}' is {errors[worst]:.2f} sd from {name}."
    )


def _judge_sds(
    problem: Problem,
    posteriors: tuple[Posterior, Posterior],
    ratios: Vector,
    slack: Vector,
    name: str,
) -> Finding:
    with np.errstate(divide="ignore"):
        logs = np.log(ratios)
    forgiven = np.exp(np.sign(logs) * np.maximum(np.abs(logs) - slack, 0))
    too_small, too_large = SD_TRUSTED[0] / np.maximum(forgiven, 1e-300), forgiven / SD_TRUSTED[1]
    worst = sd_culprit(problem.layout, np.maximum(too_small, too_large), forgiven)
    verdict = max(sd_verdict(forgiven.min()), sd_verdict(forgiven.max()), key=VERDICTS.index)
    if verdict == "trust":
        return Finding(verdict, f"Every sd is within {np.abs(ratios - 1).max():.1%} of {name}.")
    cause = _correlation_clause(problem, *posteriors, worst) if ratios[worst] < 1 else ""
    remedy = "the exact fit" if methods_for(problem).has_closed_form else "a sampler"
    label = problem.layout.labels[worst]
    return Finding(
        verdict,
        f"The sd of '{label}' is {ratios[worst]:.2g} times that of {name}{cause}. "
        f"Use {remedy}{' or full-rank ADVI' if cause else ''}.",
    )


def _correlation_clause(
    problem: Problem, own: Posterior, reference: Posterior, position: int
) -> str:
    """Name the parameter that this one leans on, if the fit is narrow for having missed that."""
    found, true = (_correlations(problem, each, position) for each in (own, reference))
    partner = int(np.argmax(np.abs(true)))
    if abs(true[partner]) < 0.4 or abs(found[partner]) > 0.2:
        return ""
    label = problem.layout.labels[partner]
    return f", where it is correlated with '{label}' ({true[partner]:.2f})"


def _correlations(problem: Problem, posterior: Posterior, position: int) -> Vector:
    """One parameter's correlation with each of the others."""
    flat = problem.layout.flatten(posterior.sample(np.random.default_rng(0), 2000))
    with np.errstate(all="ignore"):
        centred = flat - flat.mean(axis=0)
        sizes = np.linalg.norm(centred, axis=0)
        correlations = np.nan_to_num(centred[:, position] @ centred / sizes / sizes[position])
    correlations[position] = 0
    return correlations
