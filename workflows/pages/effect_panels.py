"""The effects that suit a model: odds ratios, rate ratios or differences, and means by group."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from itertools import islice

import pandas as pd

from bayesaudit.errors import InferenceWarning, InputError
from bayesaudit.formula.design import Design
from bayesaudit.models.classes import ClassifierProblem, GenerativeProblem
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.priors import JZS
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.answers.effects import effects, log_units
from bayesaudit.workflows.answers.hypothesis import hypothesis
from bayesaudit.workflows.answers.plots import (
    MAX_SERIES,
    drawn_effects,
    effect_labels,
    effect_name,
    means_figure,
)
from bayesaudit.workflows.pages.curves import Curves, levels_of
from bayesaudit.workflows.results import Result

MAX_VARIABLES, MAX_PAIRED, MAX_LEVELS, _MAX_DRAWN, _MAX_FIGURES = 12, 5, 30, 40, 3
_DAYS_A_YEAR = 365.25
_MEANINGS = {
    "difference": "A number's effect is its average slope.",
    "ratio": "1 is no effect, and 1.2 is a fifth more. Report the median.",
    "odds_ratio": "1 is no effect, and 2 doubles the odds. Report the median.",
}


def factorials(design: Design) -> Iterator[list[str]]:
    """The categories to draw means by: pairs that interact, and then the others singly."""
    sizes = {
        name: len(own) for name, own in levels_of(design).items() if 1 < len(own) <= MAX_LEVELS
    }
    paired = set[str]()
    for term in design.term_nodes:
        names = list(dict.fromkeys(name for node in term for name in node.variables))
        if len(names) == 2 and all(name in sizes for name in names):
            across, series = sorted(names, key=lambda name: -sizes[name])
            if sizes[series] <= MAX_SERIES and sizes[across] * sizes[series] <= 2 * MAX_LEVELS:
                paired.update(names)
                yield [across, series]
    yield from ([name] for name in sizes if name not in paired)


def effect_panels(fit: Result) -> list[Panel]:
    """None unless it is the posterior of a t-test, or of a regression that has predictors."""
    problem, design = fit.problem, fit.problem.design
    is_logistic = isinstance(problem, ClassifierProblem) and not isinstance(
        problem, GenerativeProblem
    )
    if not (is_logistic or isinstance(problem, GaussianProblem | GLMProblem)):
        return []
    is_mean = not design.variables and "mean" in problem.layout.labels
    if is_mean and isinstance(fit.model.prior, JZS) and not fit.posterior.is_point:
        return [_t_test(fit)]
    has_few_outputs = len(design.responses) <= 2 and len(design.classes) * is_logistic <= 6
    if not (has_few_outputs and design.variables) or fit.posterior.is_point:
        return []
    curves, is_exact = Curves(fit), isinstance(problem, GaussianProblem)
    if problem.dataset is not None and not is_exact and curves.is_costly:
        return [Panel("Effects", "Left out to save time on so many rows. Call fit.effects().")]
    data = None if is_exact else curves.averaged
    with warnings.catch_warnings(record=True, action="always", category=InferenceWarning) as raised:
        panels = [*_effects(fit, data), *_means(fit, data)]
    doubts = dict.fromkeys(
        str(each.message) for each in raised if each.category is InferenceWarning
    )
    return [Panel("Read these with care", "\n\n".join(doubts))] * bool(doubts) + panels


def _t_test(fit: Result) -> Panel:
    factor = hypothesis(fit, "mean = 0").bayes_factor
    return Panel(
        "Is the mean zero?",
        f"The Bayes factor against a mean of zero is {factor:.3g}, under the JZS prior. Above 3 it "
        "favours another mean, and below 1/3 it favours zero.",
    )


def _scale(fit: Result) -> tuple[str, str]:
    """The usual one for this model, and what its effects are called."""
    problem = fit.problem
    family = problem.family if isinstance(problem, GLMProblem) else None
    if family is None and len(problem.design.classes) == 2:
        return "odds_ratio", "Odds ratios"
    if family and family.link == "logit":
        return "odds_ratio", "Odds ratios"
    if family and family.link == "log":
        return "ratio", "Rate ratios" if family.is_discrete else "Ratios of means"
    if log_units(problem.design, "ratio") is not None:
        return "ratio", "Ratios of geometric means"
    return "difference", "Differences and slopes"


def _effects(fit: Result, data: pd.DataFrame | None) -> Iterator[Panel]:
    design, (scale, title) = fit.problem.design, _scale(fit)
    levels, tables = levels_of(design), {}
    names = [
        name for name in design.variables if len(levels.get(name, "..")) in range(2, MAX_LEVELS + 1)
    ]
    for name in names[:MAX_VARIABLES]:
        reference = levels[name][0] if len(levels.get(name, ())) > MAX_PAIRED else None
        tables[name] = effects(
            fit, [name], None, scale, data, reference=reference, conditional=True
        )
    if not tables:
        return
    table = pd.concat(tables.values())
    text = (
        f"Each is the {effect_name(fit, scale)}, with the other predictors held as they are in "
        f"each row. {_MEANINGS[scale]} The interval holds 95%, and p_positive is the probability "
        "of a rise."
    )
    if data is not None:
        text += f" They are averaged over {len(data):,} of the rows, chosen at random."
    if len(tables) < len(design.variables):
        text += (
            f" These are {len(tables)} of {len(design.variables):,} predictors: see fit.effects."
        )
    # Slopes in different units, or of different responses, can't share an axis.
    is_drawn = table.index.get_level_values(0).isin(levels) | (scale != "difference")
    can_draw = 0 < is_drawn.sum() <= _MAX_DRAWN and len(design.responses) == 1
    figure = drawn_effects(fit, table[is_drawn], scale) if can_draw else None
    named = table.set_axis(pd.Index(effect_labels(fit, table, scale), name="effect"))
    for name, own in tables.items():
        if design.times.get(name) == "dates" and scale == "difference" and name not in levels:
            labels = [
                each.replace(", per day", ", per year") for each in effect_labels(fit, own, scale)
            ]
            yearly = own.set_axis(pd.Index(labels, name="effect"))
            yearly[["mean", "sd", "lower", "upper"]] *= _DAYS_A_YEAR
            named = pd.concat([named, yearly])
    yield Panel(title, text, figure, named, alt=f"{title}, with 95% intervals")


def _means(fit: Result, data: pd.DataFrame | None) -> Iterator[Panel]:
    for names in islice(factorials(fit.problem.design), _MAX_FIGURES):
        text = "The expected response with every row set to each level."
        text += " Lines that are not parallel show an interaction." * (len(names) > 1)
        try:
            figure = means_figure(fit, names, data=data)
        except InputError:  # There are too many classes to draw by level.
            continue
        table, scale = None, _scale(fit)[0]
        if len(names) > 1 and len(levels_of(fit.problem.design)[names[1]]) <= MAX_PAIRED:
            found = effects(fit, names[1:], names[0], scale, data, conditional=True)
            table = found.set_axis(pd.Index(effect_labels(fit, found, scale), name="effect"))
            text += f" The table has the {effect_name(fit, scale)} at each level of {names[0]}."
        yield Panel(f"Means by {' and '.join(names)}", text, figure, table)
