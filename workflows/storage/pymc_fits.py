"""The parts of a saved fit that stand in for a `pm.Model`: its names, summary and scores."""

from __future__ import annotations

import dataclasses
from typing import Any

import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.inference.methods import family_methods
from bayesaudit.inference.sampled import SampledPosterior
from bayesaudit.inference.saved import SAVED_INTERVAL, SummarisedPosterior
from bayesaudit.inference.solution import LeaveOneOut, Solution
from bayesaudit.models.layout import Circle, Exported, Layout, Variable
from bayesaudit.models.named_problem import NamedProblem
from bayesaudit.models.problem import Problem
from bayesaudit.models.saved_problem import SavedProblem
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import slices_of
from bayesaudit.workflows.arviz_export import storable
from bayesaudit.workflows.fitting import is_pymc_model, problem_of
from bayesaudit.workflows.results import Result, held_draws, members_of

NAME = "pm.Model"


def without_model(fit: Result, solution: Solution, *, with_rows: bool) -> Result:
    """The fit as its file will hold it. ``solution`` is its own, with the evidence worked out."""
    assert isinstance(fit.problem, NamedProblem)
    problem, own, draws = fit.problem.saved(with_rows=with_rows), fit.posterior, held_draws(fit)[0]
    draws = {variable.name: draws[variable.name] for variable in problem.layout.variables}
    posterior: SampledPosterior
    if own.is_point:
        posterior = dataclasses.replace(own, problem=problem, draws=draws)  # type: ignore[type-var,assignment]
    else:
        variables = fit.problem.layout.variables
        places = slices_of(len(variable.labels) for variable in variables)
        columns = vars(own.marginals(SAVED_INTERVAL))
        summary = {
            variable.name: {key: column[at].tolist() for key, column in columns.items()}
            for at, variable in zip(places, variables, strict=True)
            if variable.name in draws
        }
        chains = own.chains if isinstance(own, SampledPosterior) else None
        posterior = SummarisedPosterior(
            problem, draws, chains, summary=summary, balanced=own.balanced_draws
        )
    scores: tuple[LeaveOneOut, pd.Index] | str
    try:
        scores = fit._left_out
    except InputError as refusal:
        scores = str(refusal)
    solution = dataclasses.replace(solution, posterior=posterior, details=members_of(fit))
    return dataclasses.replace(fit, problem=problem, solution=solution, saved_scores=scores)


def state_of(fit: Result) -> State:
    """The keys of the document that are particular to a fit `without_model`."""
    assert isinstance(problem := fit.problem, SavedProblem)
    coords = {dim: _plain_labels(labels) for dim, labels in problem.layout.coords.items()}
    scores: Any = fit.saved_scores
    if not isinstance(scores, str):
        scores = {"values": scores[0], "labels": _plain_labels(scores[1])}
    rows = problem.saved_rows
    return {
        "model": {"name": NAME, "description": problem.description},
        "layout": fields_of(problem.layout) | {"coords": coords},
        "scores": scores,
        "rows": rows
        and vars(rows) | {"coords": {d: _plain_labels(v) for d, v in rows.coords.items()}},
    }


def restored(document: State) -> tuple[SavedProblem, tuple[LeaveOneOut, pd.Index] | str]:
    """The problem and the scores, from `state_of`."""
    variables = tuple(
        Variable(**each | {"circle": each["circle"] and Circle(**each["circle"])})
        for each in document["layout"]["variables"]
    )
    coords = {dim: tuple(pd.Index(labels)) for dim, labels in document["layout"]["coords"].items()}
    problem = SavedProblem(
        document["model"]["description"],
        Design(**document["design"]),
        Layout(**document["layout"] | {"variables": variables, "coords": coords}),
        document["rows"] and Exported(**document["rows"]),
    )
    if isinstance(scores := document["scores"], str):
        return problem, scores
    return problem, (LeaveOneOut(**scores["values"]), pd.Index(scores["labels"]))


def with_model(fit: Result, model: Any) -> Result:
    """A loaded fit with its model, and whole again if that still holds the training data."""
    saved, posterior = fit.problem, fit.posterior
    if not isinstance(saved, SavedProblem):
        raise InputError(f"The file holds its own model ({saved.title}). Leave model out.")
    assert isinstance(posterior, SampledPosterior)
    declaration = model if is_pymc_model(model) else problem_of(model, None).to_pymc()
    methods: Any = family_methods("pymc")
    problem: Problem
    predictor, is_whole = methods.recognised(declaration, saved, posterior.draws)
    if is_whole:
        whole: Any = problem_of(model, None, accelerate=fit.method == "exact")
        problem = whole = whole.keeping(list(draws := posterior.draws))
        if any(each.name not in draws for each in problem.layout.variables):
            posterior = dataclasses.replace(posterior, draws={**whole.completed(draws), **draws})
    elif declaration is not model:
        raise InputError("model holds other responses than this fit's. Give it the training rows.")
    else:
        problem = dataclasses.replace(saved, model=model, attached=predictor)
    posterior = dataclasses.replace(posterior, problem=problem)
    solution = dataclasses.replace(fit.solution, posterior=posterior)
    checks = None if is_whole else fit.saved_checks
    return dataclasses.replace(fit, problem=problem, solution=solution, saved_checks=checks)


def _plain_labels(labels: Any) -> Any:
    values = storable(labels)
    return values.tolist() if values.dtype.kind == "U" else values
