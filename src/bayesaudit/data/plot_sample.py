"""A few training rows as the user gave them, so that a curve can be drawn against a raw column."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import Encoded
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import Names, Table

MAX_ROWS = 2000


@dataclass(frozen=True, eq=False)
class PlotSample:
    """The same rows twice."""

    table: Table
    names: Names
    """The columns that the predictors read."""
    rows: Rows
    times: Names = ()

    @classmethod
    def of(cls, design: Design, table: Table, encoded: Encoded) -> PlotSample:
        """Usable rows from all through the table."""
        rows, places = encoded.rows, np.flatnonzero(encoded.kept)
        if len(rows) > MAX_ROWS:  # At random: even steps could fall in with a cycle in the data.
            chosen = np.sort(np.random.default_rng(0).choice(len(rows), MAX_ROWS, replace=False))
            rows, places = rows.take(chosen), places[chosen]
        taken = table.take(places if len(places) < len(table) else slice(None))
        return cls(taken, design.variables, rows, tuple(design.times))

    @cached_property
    def variables(self) -> pd.DataFrame:
        """Those columns, indexed by position, with dates in days."""
        read = {name: self.table.numbers(name) for name in self.times}
        columns = {
            name: pd.Series(read.get(name, self.table.column(name))).array for name in self.names
        }
        return pd.DataFrame(columns, index=range(len(self.table)))
