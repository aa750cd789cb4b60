"""Each entry of a comparison, fitted on the rows that all share."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.formula.rows import MAX_COPIES, copies_of
from bayesaudit.inference.methods import methods_for
from bayesaudit.models.problem import Model, Problem
from bayesaudit.numerics.arrays import Vector
from bayesaudit.numerics.seeds import draw_seed, generator
from bayesaudit.progress import with_progress
from bayesaudit.workflows.clusters import bound_mixtures, fitted_for_evidence
from bayesaudit.workflows.fitting import fit_problem, problem_of
from bayesaudit.workflows.pymc_arguments import check_names, own_options
from bayesaudit.workflows.results import Result, rng_for, with_training_rows
from bayesaudit.workflows.validation.complete_cases import CompleteCases
from bayesaudit.workflows.validation.outcomes import Outcome, common_scale, unlike_measures
from bayesaudit.workflows.validation.sklearn_adapter import is_estimator

_REMEDY = "To compare on the same rows, pass its model. To score new rows, use log_density."


def fitted_alike(
    entries: Mapping[Hashable, Any],
    cases: CompleteCases,
    by: str,
    method: str,
    options: Mapping[str, Any],
    rng: np.random.Generator,
) -> tuple[dict[Hashable, Result], dict[Hashable, Vector], pd.Index | None, str | None]:
    """Fit what is not fitted yet, once it is known that all score the same rows.

    Also gives the log Jacobians, the rows' labels, and why the evidences do not compare, if so.
    A row with a frequency is in the first two once for each copy, as it is in the scores.
    """
    options = dict(options)
    accelerate = options.pop("accelerate", True)
    given, problems, mixtures = {}, {}, bound_mixtures(entries, cases.data)
    for name, model in entries.items():
        if isinstance(model, Result):
            given[name] = _on_complete_cases(name, model, cases)
            problems[name] = given[name].problem
        elif name in mixtures:
            problems[name] = mixtures[name]
        elif not is_estimator(model):
            data = cases.data if isinstance(model, Model) else None
            problems[name] = problem_of(model, data, accelerate=accelerate)
    if not problems:
        return {}, {}, cases.index, None
    check_names(options, problems.values())
    outcomes = {name: Outcome.of(problem) for name, problem in problems.items()}
    jacobians = common_scale(outcomes)
    if (mismatch := unlike_measures(outcomes)) and by != "cv":
        raise InputError(mismatch)

    def fitted(problem: Problem, method: str, **more: Any) -> Result:
        own = own_options(options, problem) | more
        fit = fit_problem(problem, method, generator(draw_seed(rng)), **own)
        return dataclasses.replace(fit, dropped_earlier=cases.n_dropped)

    if by == "evidence" and method == "auto" and options.keys() <= {"initvals", "var_names"}:
        fresh = {name: problem for name, problem in problems.items() if name not in given}
        given |= fitted_for_evidence(fresh, fitted)
    fits = {}
    for name, problem in with_progress(problems.items(), len(problems), "Models"):
        if name in given:
            fits[name] = given[name]
            continue
        # A penalised model is fitted by its MAP by default, and a point has no LOO.
        needs_posterior = (
            method == "auto" and methods_for(problem).default_method == "map" and by != "cv"
        )
        chosen = (methods_for(problem).posterior_method if needs_posterior else None) or method
        fits[name] = fitted(problem, chosen)
    first, index = next(iter(problems)), cases.index
    is_own = index is not None and len(index) == problems[first].n_rows
    index, frequencies = index if is_own else outcomes[first].index, outcomes[first].frequencies
    if index is not None and frequencies is not None and frequencies.sum() <= MAX_COPIES:
        index = index[copies_of(frequencies)]
    if frequencies is not None:
        jacobians = {name: each[copies_of(frequencies)] for name, each in jacobians.items()}
    return fits, jacobians, index, mismatch


def _on_complete_cases(name: Hashable, fit: Result, cases: CompleteCases) -> Result:
    """The fit as it is, or made again if it has rows in which another model misses a value."""
    if cases.kept is None or cases.index is None:
        return fit
    problem, model, count = fit.problem, fit.problem.model, len(cases.index)
    if fit.n_rows == count:
        if problem.dataset is None:
            return with_training_rows(fit, cases.data)
        if isinstance(model, Model):
            given = problem.encode(cases.data, response=True).rows.observed
            if not np.allclose(given, problem.rows.observed, rtol=1e-12, atol=0):
                raise InputError(f"'{name}' was fitted on other rows than data's. {_REMEDY}")
        return fit
    is_of_data = count < fit.n_rows == count + cases.n_dropped - fit.n_dropped
    if not (is_of_data and isinstance(model, Model)):
        raise InputError(
            f"'{name}' was fitted on {fit.n_rows:,} rows, but the models share {count:,} rows of "
            f"data. {_REMEDY}"
        )
    again = fit_problem(model.on(cases.data), fit.method, rng_for(fit, "compare"), **fit.options)
    return dataclasses.replace(again, dropped_earlier=cases.n_dropped, var_names=fit.var_names)
