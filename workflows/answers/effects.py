"""Contrasts between marginal means, and average slopes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayesaudit.errors import InputError, check_choice, check_fraction, suggestion
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import Call, Column
from bayesaudit.formula.functions import FUNCTIONS
from bayesaudit.io.inputs import Data
from bayesaudit.limits import check_limit
from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.workflows.answers.averages import averages
from bayesaudit.workflows.answers.cells import (
    At,
    Cells,
    Columns,
    checked_at,
    column_names,
    is_category,
)
from bayesaudit.workflows.answers.families import response_of
from bayesaudit.workflows.answers.glm import Generalised
from bayesaudit.workflows.answers.means import labelled
from bayesaudit.workflows.answers.population import Population
from bayesaudit.workflows.answers.responses import Response, on_scale
from bayesaudit.workflows.answers.slopes import has_slope
from bayesaudit.workflows.results import Result

SCALES = ("difference", "ratio", "odds_ratio")
MAX_CONTRASTS = 20_000
_UNITS = {
    "ratio": {"log": 1.0, "log2": math.log(2), "log10": math.log(10)},
    "odds_ratio": {"logit": 1.0},
}
"""The transforms of a response whose differences are logs of a ratio, and their unit in nats."""


def effects(
    fit: Result,
    column: Columns = None,
    by: Columns = None,
    scale: str = "difference",
    data: Data | None = None,
    *,
    at: At = None,
    reference: Any = None,
    conditional: bool = False,
    groups: str = "auto",
    interval: float = 0.95,
) -> pd.DataFrame:
    """See `Fit.effects`."""
    check_fraction("interval", interval)
    check_choice("scale", scale, SCALES)
    response = response_of(fit, "effects")
    response.check_scale(scale)
    design = response.design
    strata, values = column_names(response, by, "by"), checked_at(response, at)
    names = column_names(response, column, "column")
    if both := [name for name in names if name in strata]:
        raise InputError(f"'{both[0]}' is both the column and in by. Leave it out of one.")
    if column is None:
        names = [name for name in design.variables if name not in (*strata, *values)]
    if not names:
        raise InputError("There is no predictor to give the effect of. Use marginal_means.")
    question = _Question(
        Population(response, data, groups), strata, values, scale, conditional, interval
    )
    if isinstance(column, str):
        return question.table(names[0], reference)
    if reference is not None and names[1:]:
        raise InputError("reference is a level of one column. Name just that column.")
    if names[1:] and (listed := [name for name in names if is_list_like(values.get(name))]):
        raise InputError(f"To compare values of '{listed[0]}', name just that column.")
    tables = {name: question.table(name, reference, may_step=True) for name in names}
    return pd.concat(tables, names=["column"])


@dataclass(frozen=True, eq=False)
class _Question:
    """All that is asked, but for the column."""

    population: Population
    by: list[str]
    at: dict[str, Any]
    scale: str
    is_conditional: bool
    interval: float

    def table(self, name: str, reference: Any, *, may_step: bool = False) -> pd.DataFrame:
        """With ``may_step``, a number that has no slope is compared at its usual values."""
        response, design = self.population.response, self.population.design
        is_slope = not (is_category(design, name) or is_list_like(self.at.get(name)))
        formula = design.formula
        nodes = [*formula.factors.values(), *formula.slope_factors.values()]
        nodes += [node.operands[0] for node in formula.extra_nodes]
        if is_slope and not any(has_slope(node, name) for node in nodes):
            if not may_step:
                raise InputError(
                    f"'{name}' enters the model only through steps, so it has no slope. Give "
                    f"values to compare: at={{'{name}': [low, high]}}."
                )
            is_slope = False
        cells = Cells.of(self.population, self.by if is_slope else [name, *self.by], self.at)
        levels = dict(cells.shown)
        if is_slope:
            if reference is not None:
                raise InputError(f"'{name}' is a number, so it has no reference level.")
            labels, later, earlier = [name], np.arange(len(cells.table)), None
        else:
            labels, later, earlier = _pairs(levels.pop(name), len(cells.table), name, reference)
        units = _ratio_units(response, self.scale)
        # A ratio of marginal means averages first. Any other ratio is taken row by row.
        is_by_row = units is None and (
            is_slope or self.is_conditional or _has_cuts(response, self.scale)
        )
        row_scale = self.scale if is_by_row else "difference"
        found = averages(self.population, cells.table, name if is_slope else None, row_scale)
        if self.scale == "difference":
            table, undetermined = found.summary(later, earlier, self.interval)
        else:
            if units is None and not is_by_row:
                found = replace(found, draws=on_scale(found.drawn(), self.scale))
            table, undetermined = found.summary(
                later, earlier, self.interval, 1.0 if units is None else units
            )
        key = "contrast" if "contrast" not in levels else "(contrast)"
        return labelled(response, table, {key: pd.Index(labels), **levels}, undetermined)


def _pairs(
    values: pd.Index, n_cells: int, name: str, reference: Any
) -> tuple[list[str], Positions, Positions]:
    """The pairs' labels, and for each pair in each group, its later and its earlier cell."""
    texts, count = values.astype(str).tolist(), len(values)
    if count < 2:
        raise InputError(f"'{name}' has one value here, so there is nothing to compare.")
    groups = n_cells // count
    if reference is None:
        remedy = (
            f"Compare each level with one, by reference=, or choose some: at={{'{name}': […]}}."
        )
        size = math.comb(count, 2) * groups
        check_limit("The number of contrasts", size, MAX_CONTRASTS, remedy)
        earlier, later = np.triu_indices(count, 1)
    else:
        matches = [at for at in range(count) if reference in (texts[at], values[at])]
        if not matches:
            raise InputError(f"'{name}' has no level '{reference}'. {suggestion(reference, texts)}")
        earlier, later = np.full(count - 1, matches[0]), np.delete(np.arange(count), matches[0])
    labels = [f"{texts[b]} - {texts[a]}" for a, b in zip(earlier, later, strict=True)]
    second, first = (
        np.add.outer(each * groups, range(groups)).ravel() for each in (later, earlier)
    )
    return labels, second, first


def _ratio_units(response: Response, scale: str) -> Vector | None:
    """For responses such as ``log(y)``: what turns a difference into the log of a ratio in y."""
    if scale == "difference":
        return None
    nodes = response.design.response_nodes
    if not response.is_linear or all(isinstance(node, Column) for node in nodes):
        has_odds = response.is_probability or response.is_linear or _has_cuts(response, scale)
        if scale == "odds_ratio" and not has_odds:
            raise InputError(f"{response.name} is no probability, so it has no odds. Use 'ratio'.")
        return None
    if (units := log_units(response.design, scale)) is None:
        raise InputError(
            f"scale='{scale}' is for a response as it stands, or its {next(iter(_UNITS[scale]))}, "
            f"and this model is of {response.name}. Use scale='difference'."
        )
    return units


def log_units(design: Design, scale: str) -> Vector | None:
    """Each response's unit in nats, if all are logs on this scale."""
    known = {FUNCTIONS[name].apply: unit for name, unit in _UNITS[scale].items()}
    nodes = design.response_nodes
    units = [known.get(node.function.apply) if isinstance(node, Call) else None for node in nodes]
    return None if None in units else np.array(units)


def _has_cuts(response: Response, scale: str) -> bool:
    """Whether these are the odds of lying above a cut, which only a row has, and no mean."""
    return scale == "odds_ratio" and isinstance(response, Generalised) and response.is_ordinal
