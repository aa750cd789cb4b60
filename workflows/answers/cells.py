"""The values that an answer sets its columns to, and every combination of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import uses
from bayesaudit.formula.expressions import labelled_column
from bayesaudit.io.inputs import table_of
from bayesaudit.limits import check_limit
from bayesaudit.workflows.answers.population import Population
from bayesaudit.workflows.answers.responses import Response

type Columns = str | Sequence[str] | None
type At = Mapping[str, Any] | None

MAX_CELLS = 20_000
MAX_DISTINCT = 10
"""A number with more values than this is set to its quartiles, unless it is given values."""
FEWER = "Ask for fewer columns, or choose some of their values with at."
_TRUTHS = {"false": False, "true": True}


@dataclass(frozen=True, eq=False)
class Cells:
    """Every combination of some columns' values. The last column varies fastest."""

    table: pd.DataFrame
    """With dates in days."""
    shown: dict[str, pd.Index]
    """The values of the columns that results are indexed by. The others have one value each."""

    @classmethod
    def of(cls, population: Population, names: Sequence[str], at: At) -> Cells:
        """Of the named columns, then those to which ``at`` gives a list."""
        design, at = population.design, checked_at(population.response, at)
        listed = [name for name, values in at.items() if is_list_like(values)]
        values = {
            name: _given(design, name, at[name]) if name in at else usual_values(population, name)
            for name in (*names, *at)
        }
        sizes = [len(each) for each in values.values()]
        check_limit("The number of combinations", math.prod(sizes), MAX_CELLS, FEWER)
        places = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
        columns = {
            name: _modelled(design, name, each)[own]
            for (name, each), own in zip(values.items(), places, strict=True)
        }
        table = pd.DataFrame(columns, index=range(math.prod(sizes)))
        return cls(table, {name: values[name] for name in (*names, *listed)})


def column_names(response: Response, given: Columns, argument: str) -> list[str]:
    """The columns that an argument names. A term of one column, such as ``C(g)``, names that."""
    if not (given is None or isinstance(given, str) or is_list_like(given)):
        raise InputError(f"{argument} must be a column's name or a list of them, not {given!r}.")
    design, known, names = response.design, response.columns, []
    for name in map(str, [given] if isinstance(given, str) else () if given is None else given):
        if name not in known:
            name = name.strip("`")
            factor = design.formula.factors.get(name)
            name = (factor and labelled_column(factor)) or name
        if name not in known:
            hint = suggestion(name, known) if known else "It has none."
            raise InputError(f"The model has no predictor column '{name}'. {hint}")
        if name in names:
            raise InputError(f"'{name}' is named twice. Name each column once.")
        names.append(name)
    return names


def checked_at(response: Response, at: At) -> dict[str, Any]:
    """``at``, by the columns' names."""
    if not isinstance(at, Mapping | None):
        raise InputError(f"at must map columns to values, like {{'x': [1, 2]}}, not {at!r}.")
    at = at or {}
    return dict(zip(column_names(response, list(at), "at"), at.values(), strict=True))


def is_category(design: Design, name: str) -> bool:
    """Whether it has levels to compare, as labels do and as True and False do."""
    return name in design.booleans or _is_labels(design, name)


def _is_labels(design: Design, name: str) -> bool:
    """Whether the model reads this column as labels. A trend may have a group for each value."""
    own = uses(design.formula.factors.values(), design.levels)
    return (name, True) in (own if name in design.variables else design.predictor_uses)


def usual_values(population: Population, name: str) -> pd.Index:
    """A category's levels; a number's few values, or else its quartiles."""
    design = population.design
    if name in design.booleans:
        return pd.Index([False, True])
    for text, levels in design.levels.items():
        if labelled_column(design.formula.factors[text]) == name:
            return pd.Index(levels)
    if is_category(design, name) and name in design.group_levels:
        return pd.Index(design.group_levels[name])
    column = population.column(name)
    values = column.unique()
    if is_category(design, name):
        return pd.Index(sorted(values, key=lambda value: (isinstance(value, str), value)))
    column, values = (
        table_of(pd.DataFrame({name: each})).numbers(name) for each in (column, values)
    )
    if len(values) > MAX_DISTINCT:
        values = np.quantile(column, [0.25, 0.5, 0.75], method="inverted_cdf")
    return as_given(design, name, np.unique(values))


def as_given(design: Design, name: str, numbers: Any) -> pd.Index:
    """A column's numbers as the user knows them: dates, durations or whole numbers."""
    if kind := design.times.get(name):
        elapsed = pd.to_timedelta(np.round(numbers * 86_400, 3), unit="s")
        return elapsed + pd.Timestamp(0) if kind == "dates" else elapsed
    is_whole = not (numbers % 1).any() and np.abs(numbers).max() < 2**53
    return pd.Index(numbers.astype(np.int64) if is_whole else numbers)


def _given(design: Design, name: str, values: Any) -> pd.Index:
    found = pd.Index(list(values) if is_list_like(values) else [values], tupleize_cols=False)
    if found.empty or found.hasnans or not found.map(str).is_unique:
        raise InputError(f"at must give '{name}' one value or more, with none missing or repeated.")
    if name in design.booleans:  # The command line gives them as text.
        found = pd.Index([_TRUTHS.get(str(each).lower(), each) for each in found])
    if found.inferred_type == "string" and not (_is_labels(design, name) or name in design.times):
        return as_given(design, name, _modelled(design, name, found))  # from the command line
    return found


def _modelled(design: Design, name: str, values: pd.Index) -> Any:
    table = table_of(pd.DataFrame({name: values}))
    if _is_labels(design, name):
        return pd.Categorical.from_codes(range(len(values)), values.astype(object))
    try:
        design.check_times(table, {(name, False): None})
        table.missing(name, as_labels=False)
        return table.numbers(name)
    except InputError:
        kind = design.times.get(name, "finite numbers")
        raise InputError(f"at must give '{name}' {kind}, not {quoted(values)}.") from None
