"""A few training rows as the user gave them, so that a curve can be drawn against a raw column."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.data.columns import Table
from bayesaudit.data.encoding import Encoded
from bayesaudit.data.rows import Rows

if TYPE_CHECKING:
    from bayesaudit.data.design import Design

MOST_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Glimpse:
    """The same rows twice."""

    columns: Any
    """The columns that the predictors read, by name."""
    rows: Rows

    @cached_property
    def variables(self) -> pd.DataFrame:
        """Those columns, indexed by position."""
        return pd.DataFrame(self.columns, index=range(len(self.rows)))

    @classmethod
    def of(cls, design: Design, table: Table, encoded: Encoded) -> Glimpse:
        """Usable rows from all through the table."""
        rows, places = encoded.rows, np.flatnonzero(encoded.kept)
        if len(rows) > MOST_ROWS:  # At random: even steps could fall in with a cycle in the data.
            chosen = np.sort(np.random.default_rng(0).choice(len(rows), MOST_ROWS, replace=False))
            rows, places = rows.take(chosen), places[chosen]
        return cls({name: table.cells(name, places) for name in design.variables}, rows)
