"""A few training rows as the user gave them, so that a curve can be drawn against a raw column."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import DataTable

MAX_ROWS = 2000


@dataclass(frozen=True, eq=False)
class PlotSample:
    """Some training rows, both in the user's columns and encoded."""

    variables: pd.DataFrame
    """The columns that the predictors read, indexed by position, with dates in days."""
    rows: Rows

    @classmethod
    def of(cls, design: Design, table: DataTable, encoded: Encoded) -> PlotSample:
        """Usable rows from all through the table."""
        rows, places = encoded.rows, np.flatnonzero(encoded.kept)
        if len(rows) > MAX_ROWS:  # At random: even steps could fall in with a cycle in the data.
            chosen = np.sort(np.random.default_rng(0).choice(len(rows), MAX_ROWS, replace=False))
            rows, places = rows.take(chosen), places[chosen]
        columns = {}
        for name in dict.fromkeys(name for name, _ in design.predictor_uses):
            column = table.numbers(name) if name in design.times else table.column(name)
            columns[name] = pd.Series(column.take(places)).array
        return cls(pd.DataFrame(columns, index=range(len(places))), rows)
