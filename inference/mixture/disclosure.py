"""What a mixture's fit shows of single rows, which a file without the rows must not hold."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.mixture.collapsed import CollapsedPosterior
from bayesaudit.inference.mixture.variational import ClosedFormPosterior
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.solution import Solution
from bayesaudit.models.findings import Finding
from bayesaudit.models.layout import thinned
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.screening import OUTLIER
from bayesaudit.models.mixture.shape import per_block
from bayesaudit.numerics.arrays import Array

_MAX_ROWS = 2.5
_DRAWS, _MAX_SHARE = 200, 0.25
"""Rows that have a component to themselves in a larger share of the draws stand out in them."""
_SAME_PLACE = 0.1
"""In widths."""
_LABEL = re.compile(f"Row .*? (?={OUTLIER})", re.DOTALL)


def undisclosed(problem: MixtureProblem, solution: Solution) -> Solution:
    """With no row's label, and no component that stands for a row or two."""
    posterior, evidence = solution.posterior, solution.evidence
    assert isinstance(posterior, ClosedFormPosterior | SampledPosterior)
    if _shows_rows(problem, posterior):
        raise InputError(
            "A component of this mixture holds only one or two rows, so its mean would reveal "
            "them. Save with rows=True (--save-rows), or fit again without the outliers or with "
            "fewer components."
        )
    if isinstance(posterior, CollapsedPosterior):
        posterior = replace(
            posterior, conditionals=_emptied(posterior.conditionals, problem.prior.distribution)
        )
    return replace(
        solution,
        posterior=posterior,
        evidence=_LABEL.sub("A row ", evidence) if isinstance(evidence, str) else evidence,
        findings=_unlabelled(solution.findings),
    )


def _unlabelled(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    return tuple(replace(each, reason=_LABEL.sub("A row ", each.reason)) for each in findings)


def _shows_rows(problem: MixtureProblem, posterior: ClosedFormPosterior | SampledPosterior) -> bool:
    if isinstance(posterior, ClosedFormPosterior):
        return bool(_is_tiny(posterior.distribution, problem.prior.distribution).any())
    if problem.dataset is None:
        return False  # It was loaded from a file that had none.
    draws = problem.units.components(thinned(posterior.draws, _DRAWS))
    moments = problem.shape.moments(problem.e_step(draws.terms.coefficients())[1])
    centres = moments.centres[(moments.counts > 0.5) & (moments.counts < _MAX_ROWS)]
    repeats = ((np.abs(centres - each).max(axis=1) < _SAME_PLACE).sum() for each in centres)
    return bool(max(repeats, default=0) > _MAX_SHARE * len(draws))


def _is_tiny(distribution: DirichletNIW, prior: DirichletNIW) -> Array:
    """Even a small share of a row can be divided out of a closed form."""
    counts = distribution.concentrations - prior.concentrations
    return (counts > 1e-6) & (counts < _MAX_ROWS)


def _emptied(conditionals: DirichletNIW, prior: DirichletNIW) -> DirichletNIW:
    """A spare component takes a row now and then. Given those labels, it goes back to the prior."""
    is_tiny = _is_tiny(conditionals, prior)
    has_own = is_tiny if prior.shape.groups > 1 else is_tiny.all(axis=1, keepdims=True)
    return replace(
        conditionals,
        centres=np.where(is_tiny[..., None], prior.centres, conditionals.centres),
        mean_precisions=np.where(is_tiny, prior.mean_precisions, conditionals.mean_precisions),
        df=np.where(has_own, prior.df, conditionals.df),
        scales=np.where(per_block(has_own), prior.scales, conditionals.scales),
    )
