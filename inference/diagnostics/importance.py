"""Judging and mending an approximation by itself, where there is nothing exact to hold it against.

Importance weights show how far it is from the posterior where it has draws (Yao et al. 2018).
They can't see a direction in which it is far too narrow, so its gradients are read for that.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from bayesaudit.inference.approximation.gaussian import Gaussian
from bayesaudit.inference.diagnostics.verdicts import (
    ESS_LIMITS,
    MONTE_CARLO_ALLOWANCE,
    mean_culprit,
    mean_verdict,
    sd_culprit,
    sd_verdict,
)
from bayesaudit.inference.loo.psis import reliable_k, smoothed_weights
from bayesaudit.inference.optimise.local import MAX_DIMENSIONS
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Evidence, Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import VERDICTS, Finding, overall_verdict
from bayesaudit.models.layout import Draws
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.cholesky import mirrored, unwhitened, whitened_gradient
from bayesaudit.numerics.logspace import log_sum_exp

_EVEN = 0.9
"""Weights with this share of effective draws are so even that k̂ only describes their noise."""
_MAX_SLACK = 0.05
"""The most Monte Carlo error that is forgiven, in sds."""
_MIN_PAIRS = 250
_REMEDY = "Use method='nuts'."


def approximated(
    problem: Problem,
    gaussian: Gaussian,
    rng: np.random.Generator,
    *,
    evidence: Evidence | Callable[[], Evidence],
    findings: tuple[Finding, ...],
    path: Vector,
    draws: int,
    resample: bool,
) -> Solution:
    """The Gaussian as draws of the parameters, which ``resample`` mends by their weights."""
    if resample:
        values, evidence, mended = _resampled(problem, gaussian, draws, rng)
        check = None
    else:
        values, mended = gaussian.matched_draws(rng, draws), ()
        check = functools.partial(_findings, problem, gaussian)
    posterior = SampledPosterior(problem, values)
    return Solution(posterior, evidence, findings + mended, objective_path=path, importance=check)


def _findings(problem: Problem, gaussian: Gaussian) -> tuple[Finding, ...]:
    """What Pareto k̂, the weighted moments and the curvature say of an approximation."""
    points, log_ratios = gaussian.importance
    weights, k = smoothed_weights(log_ratios)
    values = _parameters(problem, gaussian.target, points)
    own = _moments(values)
    slack = min(MONTE_CARLO_ALLOWANCE * np.linalg.norm(weights - 1 / len(weights)), _MAX_SLACK)
    weighted = _gaps(problem, own, _moments(values, weights), float(slack), "importance weighting")
    tail = _tail_findings(weights, k)
    if overall_verdict(tail) == "reject":
        weighted = ()  # A handful of draws hold all the weight, so these moments mean nothing.
    curved = _curvature_findings(problem, gaussian, len(points), own)
    doubts = (
        *tail,
        *max(weighted, curved, key=lambda found: VERDICTS.index(overall_verdict(found))),
    )
    passed = (
        f"Importance weights (Pareto k̂ {k:.2f}) and the posterior's curvature both confirm "
        "every mean and sd."
    )
    return doubts or (Finding("trust", passed),)


def _resampled(
    problem: Problem, gaussian: Gaussian, count: int, rng: np.random.Generator
) -> tuple[Draws, Evidence, tuple[Finding, ...]]:
    """The approximation's draws, resampled by their smoothed weights, and judged afresh."""
    points, log_ratios = gaussian.importance_sample()
    weights, k = smoothed_weights(log_ratios)
    draws = gaussian.target.constrain(points[systematic(weights, count, rng)])
    effective = 1 / float(weights @ weights)
    doubts = _tail_findings(weights, k)
    if effective < ESS_LIMITS[0]:
        reason = f"Resampling left only {effective:.0f} effective draws. {_REMEDY}"
        doubts += (Finding("reject" if effective < ESS_LIMITS[1] else "caution", reason),)
    evidence = Evidence(
        float(log_sum_exp(log_ratios)) - math.log(len(weights)),
        math.sqrt(max(1 / effective - 1 / len(weights), 0.0)),
        "importance sampling",
        failure="the importance weights are too uneven." if doubts else None,
        is_sampled=True,
    )
    # Resampling mends a Gaussian's small errors, so only a gross one still counts against it.
    own = _moments(problem.layout.flatten(draws))
    gross = _curvature_findings(problem, gaussian, len(points), own)
    doubts += tuple(finding for finding in gross if finding.verdict == "reject")
    passed = f"Resampling left {effective:,.0f} effective draws, with Pareto k̂ {k:.2f}."
    return draws, evidence, doubts or (Finding("trust", passed),)


def systematic(weights: Vector, size: int, rng: np.random.Generator) -> np.ndarray:
    """``size`` positions in random order, each within one of its expected count."""
    marks = (rng.random() + np.arange(size)) / size
    return rng.permutation(np.searchsorted(np.cumsum(weights), marks).clip(max=len(weights) - 1))


def _tail_findings(weights: Vector, k: float) -> tuple[Finding, ...]:
    effective = 1 / float(weights @ weights)
    if k <= reliable_k(len(weights)) or (effective > _EVEN * len(weights) and math.isfinite(k)):
        return ()
    reason = (
        f"Pareto k̂ is {k:.2f}, above {reliable_k(len(weights)):.1f}: the posterior has mass where "
        f"the approximation has almost none. {_REMEDY}"
    )
    # While enough draws share the weight, their moments say how much that mass matters.
    return (Finding("caution" if effective >= ESS_LIMITS[1] else "reject", reason),)


def _curvature_findings(
    problem: Problem, gaussian: Gaussian, count: int, own: Matrix
) -> tuple[Finding, ...]:
    """Hold ``own``, of ``count`` draws, against the Gaussian that best matches the gradients."""
    target, mean, root = gaussian.target, gaussian.mean, gaussian.cov_factor
    if (size := len(mean)) > MAX_DIMENSIONS:
        return (Finding("caution", f"{size:,} parameters are too many to check. {_REMEDY}"),)
    # Mirrored pairs keep the gradient's even part, which skew makes, out of its slope.
    pairs = max(_MIN_PAIRS, 3 * size)
    normals = gaussian.normals(max(count, pairs))
    with np.errstate(all="ignore"):
        values, gradients = target.evaluate(mirrored(mean, unwhitened(normals[:pairs], root)))
        usable = np.isfinite(values + gradients.sum(axis=1)).reshape(2, -1).all(axis=0)
        probes, (ahead, behind) = normals[:pairs][usable], np.split(gradients, 2)
        try:
            slopes = np.linalg.solve(probes.T @ probes, probes.T @ (behind - ahead)[usable] / 2)
            curvature = whitened_gradient(slopes, root)
            precisions, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        except np.linalg.LinAlgError:
            precisions = np.zeros(1)
    if not (precisions.min() > 0 and usable.sum() > size):
        reason = f"The posterior is far from bell-shaped around the approximation. {_REMEDY}"
        return (Finding("reject", reason),)
    gradient = whitened_gradient((ahead + behind)[usable].mean(axis=0) / 2, root)
    centre = mean + unwhitened(axes @ (gradient @ axes / precisions), root)
    # The symmetric root moves each draw least, so that the noise of both sets of moments cancels.
    spread = unwhitened(axes / np.sqrt(precisions) @ axes.T, root)
    implied = _moments(_parameters(problem, target, centre + normals[:count] @ spread))
    if gaussian.matches_moments:
        # Skew moves the best-fitting Gaussian and narrows it, so only a wider one is evidence.
        implied = np.array([own[0], np.maximum(own[1], implied[1])])
    return _gaps(problem, own, implied, _MAX_SLACK / 2, "the posterior's curvature")


def _parameters(problem: Problem, target: Target, points: Matrix) -> Matrix:
    with np.errstate(all="ignore"):
        return problem.layout.flatten(target.constrain(points))


def _moments(values: Matrix, weights: Vector | None = None) -> Matrix:
    """The means above the sds."""
    weights = np.full(len(values), 1 / len(values)) if weights is None else weights
    with np.errstate(all="ignore"):
        shifted = values - values[0]
        mean = weights @ shifted
        shifted -= mean
        variance = weights @ np.square(shifted, out=shifted)
    return np.array([values[0] + mean, np.sqrt(variance)])


def _gaps(
    problem: Problem, own: Matrix, better: Matrix, slack: float, source: str
) -> tuple[Finding, ...]:
    """The worst mean and the worst sd, if either is beyond what is trusted."""
    varies = ~(own[1] <= 1e-14 * np.abs(own[0])) & ~problem.layout.is_conditional
    # A deterministic that is undefined in places says nothing of the fit.
    varies &= ~problem.layout.is_derived | np.isfinite(own + better).all(axis=0)
    with np.errstate(all="ignore"):
        errors = np.where(varies, np.abs(own[0] - better[0]) / better[1], 0.0)
        log_ratios = np.where(varies, np.log(own[1] / better[1]), 0.0)
    labels = problem.layout.labels
    if np.isnan(errors + log_ratios).any():
        label = labels[np.isnan(errors + log_ratios).argmax()]
        return (Finding("reject", f"By {source}, '{label}' has no usable moments. {_REMEDY}"),)
    forgiven = np.exp(np.sign(log_ratios) * np.maximum(np.abs(log_ratios) - slack, 0.0))
    far = mean_culprit(problem.layout, errors - slack)
    odd = sd_culprit(problem.layout, np.abs(log_ratios), forgiven)
    findings = (
        Finding(
            mean_verdict(errors[far] - slack),
            f"By {source}, the mean of '{labels[far]}' is {errors[far]:.2g} sd off. {_REMEDY}",
        ),
        Finding(
            sd_verdict(forgiven[odd]),
            f"By {source}, the sd of '{labels[odd]}' is {np.exp(log_ratios[odd]):.2g} times what "
            f"it should be. {_REMEDY}",
        ),
    )
    return tuple(finding for finding in findings if finding.verdict != "trust")
