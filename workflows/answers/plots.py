"""The figures of marginal means and of effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.io.inputs import Data, table_of
from bayesaudit.limits import check_limit
from bayesaudit.reports import effect_plots
from bayesaudit.workflows.answers.cells import (
    MAX_DISTINCT,
    At,
    Columns,
    as_given,
    checked_at,
    column_names,
    is_category,
)
from bayesaudit.workflows.answers.effects import effects
from bayesaudit.workflows.answers.families import response_of
from bayesaudit.workflows.answers.means import marginal_means
from bayesaudit.workflows.answers.population import Population
from bayesaudit.workflows.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_DRAWN_ROWS, MAX_SERIES = 100, 12
_GRID = 60
_FEWER = "Choose some levels with at, or read the table."


def means_figure(
    fit: Result,
    columns: Columns,
    at: At = None,
    data: Data | None = None,
    interval: float = 0.95,
    groups: str = "auto",
) -> Figure:
    """See `Fit.plot_means`."""
    response = response_of(fit, "marginal means")
    design = response.design
    names, at = column_names(response, columns, "columns"), checked_at(response, at)
    if not names:
        raise InputError("Name the column to draw the means along.")
    x, is_curve = names[0], not is_category(design, names[0])
    if is_curve and x not in at:
        values = table_of(Population(response, data).column(x).to_frame()).numbers(x)
        if is_curve := len(np.unique(values)) > 2:
            at[x] = as_given(design, x, np.linspace(values.min(), values.max(), _GRID)).unique()
    elif is_curve:
        is_curve = np.size(at[x]) > MAX_DISTINCT
    table = marginal_means(fit, names, at, data, interval, groups)
    count = table.index.get_level_values(0).nunique()
    check_limit("The number of series to draw", len(table) // count, MAX_SERIES, _FEWER)
    check_limit("The number of means to draw", len(table) * (not is_curve), MAX_DRAWN_ROWS, _FEWER)
    name = response.name if response.is_probability else f"mean {response.name}"
    note = f"{100 * interval:g}% credible intervals"
    if "output" in table.index.names[1:]:  # Each has its own units.
        parts = table.groupby(level=-1, sort=False)
        panels = {f"mean {output}": part.droplevel(-1) for output, part in parts}
    else:
        panels = {name: table}
    return effect_plots.means_figure(panels, note, is_curve=is_curve)


def effects_figure(fit: Result, column: Columns = None, **options: Any) -> Figure:
    """See `Fit.plot_effects`."""
    table = effects(fit, column, **options)
    if isinstance(column, str):
        table = pd.concat({column: table}, names=["column"])
    return drawn_effects(
        fit, table, options.get("scale", "difference"), options.get("interval", 0.95)
    )


def drawn_effects(fit: Result, table: pd.DataFrame, scale: str, interval: float = 0.95) -> Figure:
    """The figure of a table of effects whose index starts with the column."""
    check_limit("The number of effects to draw", len(table), MAX_DRAWN_ROWS, _FEWER)
    return effect_plots.effects_figure(
        table.set_axis(effect_labels(fit, table, scale)),
        effect_name(fit, scale),
        "medians and " * (scale != "difference") + f"{100 * interval:g}% credible intervals",
        is_ratio=scale != "difference",
    )


def effect_name(fit: Result, scale: str) -> str:
    """What the effects on this scale are, in words."""
    response = response_of(fit, "effects")
    name, design = response.name, response.design
    if scale != "difference" and response.is_linear and not design.is_untransformed:
        name = ", ".join(node.operands[0].text for node in design.response_nodes)
    words = {"difference": "difference in", "ratio": "ratio of", "odds_ratio": "odds ratio of"}
    if scale == "odds_ratio" and name.startswith("P("):
        name = name[2:-1]
    return f"{words[scale]} {name}"


def effect_labels(fit: Result, table: pd.DataFrame, scale: str) -> list[str]:
    """The rows in words, of a table of effects whose index starts with the column."""
    times, labels = response_of(fit, "effects").design.times, []
    for column, contrast, *others in table.index:
        pair = contrast if scale == "difference" else contrast.replace(" - ", " vs ")
        unit = "day" if column in times else "unit"
        first = f"{column}, per {unit}" if contrast == column else f"{column}: {pair}"
        groups = map(effect_plots.level_name, table.index.names[2:], others)
        labels.append(", ".join([first, *groups]))
    return labels
