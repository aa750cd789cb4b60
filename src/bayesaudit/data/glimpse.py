"""A few training rows as the user gave them, so that a curve can be drawn against a raw column."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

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

    variables: pd.DataFrame
    """The columns that the predictors read, indexed by position."""
    rows: Rows

    @classmethod
    def of(cls, design: Design, table: Table, encoded: Encoded) -> Glimpse:
        """Usable rows from all through the table."""
        count = len(encoded.rows)
        chosen = np.arange(count)
        if count > MOST_ROWS:  # At random, as even steps could fall in with a cycle in the data.
            chosen = np.sort(np.random.default_rng(0).choice(count, MOST_ROWS, replace=False))
        places = np.flatnonzero(encoded.kept)[chosen]
        columns = {name: pd.Series(table.column(name)).array[places] for name in design.variables}
        return cls(pd.DataFrame(columns, index=range(len(places))), encoded.rows.take(chosen))
