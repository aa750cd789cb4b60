"""Run every check that applies to a fit."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from operator import attrgetter
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.models.classes import ClassifierProblem
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.named_problem import NamedProblem
from bayesaudit.models.priors.gaussian import Flat, Normal
from bayesaudit.models.proportion.problem import ProportionProblem
from bayesaudit.progress import timer_shown
from bayesaudit.workflows.checks import order, patterns, shape
from bayesaudit.workflows.checks.advice import written
from bayesaudit.workflows.checks.family_sources import ClassSource, GaussianSource, ProportionSource
from bayesaudit.workflows.checks.glm_source import GLMSource
from bayesaudit.workflows.checks.outliers import outliers
from bayesaudit.workflows.checks.prior import prior_conflict
from bayesaudit.workflows.checks.report import LEVEL, Check, Checks
from bayesaudit.workflows.checks.residuals import Residuals
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.checks.source import MAX_RESPONSES, Response, Source
from bayesaudit.workflows.results import Result

MIN_ROWS, _MIN_DF, _MAX_QUICK_GRAPH = 8, 5, 20_000
_TESTS: dict[str, Callable[[Residuals, Sample, float], Check | None]] = {
    "nonlinearity": patterns.nonlinearity,
    "autocorrelation": order.autocorrelation,
    "overdispersion": shape.overdispersion,
    "excess_zeros": shape.excess_zeros,
    "unequal_variance": patterns.unequal_variance,
    "distribution": shape.distribution,
}
_ORDER = ["prior_conflict", *list(_TESTS)[:-1], "outliers", "distribution"]
_SOURCES: dict[type, type[Source[Any]]] = {
    GaussianProblem: GaussianSource,
    GLMProblem: GLMSource,
    ClassifierProblem: ClassSource,
    ProportionProblem: ProportionSource,
}
_NO_ROWS = "This fit does not hold its rows. Pass them to fit.check(data)."
_NO_MODEL = "The file holds no code. Open it with ba.load(path, model=model) to check it."


def checks_of(fit: Result, *, quick: bool = False) -> Checks:
    """What the checks find. They run once, and a failure of their own is only noted.

    ``quick`` is for printouts, which read only the first block of a file.
    """
    dataset = fit.problem.dataset
    if fit.saved_checks is not None:
        return fit.saved_checks
    if dataset is None:
        return Checks({}, _NO_MODEL if isinstance(fit.problem, NamedProblem) else _NO_ROWS)
    quick = quick and "_checks" not in vars(fit)
    if quick and is_large_graph(fit):
        return Checks({}, "Simulating so many rows takes a while. Call fit.check() for it.")
    is_partial = quick and not dataset.in_memory
    key = "_first_checks" if is_partial else "_checks"
    if key not in vars(fit):
        with np.errstate(all="ignore"):
            vars(fit)[key] = _run(fit, is_partial)
    return vars(fit)[key]


def is_large_graph(fit: Result) -> bool:
    """Whether each draw is costly: a user's graph computes all its rows, however few are wanted."""
    return isinstance(fit.problem, NamedProblem) and fit.n_rows > _MAX_QUICK_GRAPH


def responses_of(fit: Result) -> list[Response]:
    """The rows and residuals that were checked, for plots."""
    if fit.problem.dataset is None:
        raise InputError(_NO_ROWS)
    with np.errstate(all="ignore"):
        return list(_responses(source_of(fit), is_partial=False))


def source_of(fit: Result) -> Source[Any]:
    """The one for this kind of fit."""
    found = (source for kind, source in _SOURCES.items() if isinstance(fit.problem, kind))
    return next(found, Source)(fit.problem, fit)


def sample_of(source: Source[Any], most: int, *, is_partial: bool = False) -> Sample:
    """Of all the training rows, or of their first block."""
    dataset = source.problem.dataset
    blocks = islice(dataset.blocks(), 1 if is_partial else None)
    sample = Sample.of(source.problem.design, blocks, most, source.misfit)
    is_complete = not is_partial or sample.n_read == source.problem.n_rows
    prior = getattr(source.problem.model, "prior", None)
    is_general = isinstance(prior, Mapping | Normal | Flat | None)
    return replace(sample, dataset=dataset, is_complete=is_complete, has_glm_prior=is_general)


def _responses(source: Source[Any], *, is_partial: bool) -> Iterator[Response]:
    """Each response that has enough rows to check."""
    source.check()
    sample = sample_of(source, source.max_rows, is_partial=is_partial)
    if len(sample.rows) >= MIN_ROWS or sample.rows.frequencies is not None:
        for own, versions in source.responses(sample):
            if len(own.rows) >= MIN_ROWS and versions[0].df >= _MIN_DF:
                yield own, versions


@timer_shown("Checking the model")
def _run(fit: Result, is_partial: bool) -> Checks:
    source, found, notes = source_of(fit), dict[str, Check](), list[str]()
    responses: list[Response] = []
    try:
        responses = list(_responses(source, is_partial=is_partial))
        found |= _of_residuals(responses)
        notes += _omissions(fit, responses)
    except Exception as error:  # No printout is lost to a check.
        notes.append(_cause(error))
    try:
        own = [
            versions[0].take(sample.is_random)
            for sample, versions in responses
            if not source.is_wide(len(sample.rows))
            if sample.is_complete
        ]
        if conflict := prior_conflict(fit, own):
            found["prior_conflict"] = conflict
    except Exception as error:
        notes.append(_cause(error))
    return Checks({name: found[name] for name in _ORDER if name in found}, " ".join(notes))


def _cause(error: Exception) -> str:
    text = (str(error).strip().splitlines() or [""])[0]
    return text if isinstance(error, InputError) else f"Some checks could not be made: {text}"


def _omissions(fit: Result, responses: list[Response]) -> Iterator[str]:
    if not responses:
        yield "There are too few rows, for so many parameters, to check the residuals."
    elif not responses[0][0].is_complete:
        yield "Only the first block of rows was read for these. fit.check() reads all."
    design = fit.problem.design
    count = len(design.classes if isinstance(fit.problem, ClassifierProblem) else design.responses)
    if count > MAX_RESPONSES:
        yield f"Only {MAX_RESPONSES} of the {count:,} responses are checked."


def _of_residuals(responses: list[Response]) -> dict[str, Check]:
    """Each check's first failure among the responses, or else its first pass."""
    found: dict[str, Check] = {}
    for sample, versions in responses:
        level = LEVEL / len(responses)
        outcomes = _majority([_outcomes(sample, each, level) for each in versions])
        for name, check in _with_log_advised(outcomes, sample, versions[0], level).items():
            if len(responses) > 1:
                check = replace(check, summary=f"For '{versions[0].name}': {check.summary}")
            if name not in found or (found[name].passed and not check.passed):
                found[name] = check
    return found


def _majority(versions: list[dict[str, Check]]) -> dict[str, Check]:
    votes = {name: [each[name] for each in versions if name in each] for name in versions[0]}
    return {
        name: sorted(each, key=attrgetter("passed"))[len(each) // 2] for name, each in votes.items()
    }


def _outcomes(sample: Sample, residuals: Residuals, level: float) -> dict[str, Check]:
    check, is_outlier = outliers(residuals, sample, level)
    # A few wild values would fail every check. Large counts are left to show overdispersion.
    is_left_out = residuals.estimates_scale and is_outlier[sample.is_random].mean() <= 0.15
    kept = sample.is_random & ~(is_outlier & is_left_out)
    rest, rows = residuals.take(kept), sample.take(kept)
    # Which component a row belongs to is no pattern in its errors.
    names = ["distribution"] if residuals.family == "mixture" else _TESTS
    found = {name: _TESTS[name](rest, rows, level) for name in names}
    return {name: each for name, each in found.items() if each} | {"outliers": check}


def _with_log_advised(
    outcomes: dict[str, Check], sample: Sample, residuals: Residuals, level: float
) -> dict[str, Check]:
    """Advise the response's log for the failures that it cures, if it brings no new one."""
    failed = {name for name, check in outcomes.items() if not check.passed}
    if not (
        failed
        and sample.design.is_untransformed
        and not sample.has_ar1
        and (logged := residuals.logged())
    ):
        return outcomes
    left = {name for name, check in _outcomes(sample, logged, level).items() if not check.passed}
    cure = f"Model log({written(residuals.name)}), which passes this check."
    cured = failed - left if left <= failed else set()
    return outcomes | {name: replace(outcomes[name], advice=cure) for name in cured}
