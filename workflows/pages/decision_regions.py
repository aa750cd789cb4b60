"""A grid over one or two of a classifier's columns, with the others at typical values."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Matrix, Vector

_NODES = {1: 600, 2: 160}


@dataclass(frozen=True, eq=False)
class Grid:
    """Rows of a design at every combination of ``ticks``, the first column running fastest."""

    ticks: list[Vector]
    rows: Rows
    held: str
    """What became of the other numeric variables, in words."""
    at: str = ""
    """The levels at which categories are held."""


def drawable_columns(design: Design) -> list[int]:
    """The design's columns that can be moved while the rest stay consistent with them."""
    numeric = _numeric_variables(design)
    if set(numeric) <= set(design.columns):
        return [design.columns.index(name) for name in numeric]
    # A transformed column is an axis of its own, provided that no other reads its variables.
    terms = [
        (term, own)
        for term, own in zip(design.term_nodes, design.terms.values(), strict=True)
        if any(node.text not in design.levels for node in term)
    ]
    readers = Counter(
        name for term, own in terms for node in term for name in node.variables * len(own)
    )
    return [own[0] for _, own in terms] if max(readers.values()) == 1 else []


def grid_of(
    design: Design, summary: SufficientStatistics, positions: list[int], seen: Matrix
) -> Grid:
    """It covers the rows ``seen``, or without any, 2.5 sds about the training mean."""
    centred, mean = summary.centred, summary.mean
    sds = np.linalg.norm(centred[:, positions], axis=0) / np.sqrt(summary.count)
    low, high = mean[positions] - 2.5 * sds, mean[positions] + 2.5 * sds
    if len(seen):
        low, high = seen[:, positions].min(axis=0), seen[:, positions].max(axis=0)
    margin = np.where(high > low, 0.04 * (high - low), 1.0)
    # A column of positive values may be under a logarithm.
    low = np.where(low > 0, np.maximum(low - margin, low / 2), low - margin)
    ticks = list(np.linspace(low, high + margin, _NODES[len(positions)]).T)
    nodes = np.column_stack([axis.ravel() for axis in np.meshgrid(*ticks)])
    sds = np.where(sds > 0, sds, 1.0)
    slopes = np.linalg.lstsq(centred[:, positions] / sds, centred)[0]
    predictors = mean + (nodes - mean[positions]) / sds @ slopes
    predictors[:, positions] = nodes
    has_others = len(design.variables) > len(positions)
    held = "The other columns follow their regression on those shown." * has_others
    numeric = _numeric_variables(design)
    if design.is_plain or not set(numeric) <= set(design.columns):
        return Grid(ticks, Rows(predictors, None, pd.RangeIndex(len(nodes))), held)
    # Powers and interactions must be worked out afresh, so the grid is encoded like any data.
    levels = _first_levels(design)
    frame = pd.DataFrame({name: predictors[:, design.columns.index(name)] for name in numeric})
    for name, level in levels.items():
        frame[name] = level
    held = held if len(numeric) > len(positions) else ""
    at = ", ".join(f"{name} = {level}" for name, level in levels.items())
    return Grid(ticks, design.in_days.encode(frame, response=False).rows, held, at)


def _first_levels(design: Design) -> dict[str, object]:
    """A value for each column of the data that is read only as a category."""
    return {
        name: levels[0]
        for text, levels in design.levels.items()
        for name in design.factors[text].node.variables
        if (name, False) not in design.predictor_uses
    }


def _numeric_variables(design: Design) -> list[str]:
    categories = _first_levels(design)
    return [name for name in design.variables if name not in categories]
