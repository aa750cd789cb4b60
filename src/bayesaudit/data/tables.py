"""Whole inputs, for workflows that fit several models on chosen rows."""

from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Mask, Positions
from bayesaudit.data.encoding import usable
from bayesaudit.data.inputs import table_of
from bayesaudit.data.learning import outline
from bayesaudit.data.opening import whole
from bayesaudit.data.rows import Request
from bayesaudit.data.sources import Wanted


def load(data: Any) -> Any:
    """The data in memory: a DataFrame, a two-dimensional array, or a pair of those."""
    return whole(data, Wanted())


def count(data: Any) -> int:
    """The number of rows of what `load` returned."""
    return len(data[0] if isinstance(data, tuple) else data)


def take(data: Any, positions: Positions | Mask | slice) -> Any:
    """Some rows of what `load` returned."""
    if isinstance(data, tuple):
        return tuple(take(part, positions) for part in data)
    return data.iloc[positions] if isinstance(data, pd.DataFrame | pd.Series) else data[positions]


def complete_rows(data: Any, request: Request) -> Mask:
    """Which rows of what `load` returned have every value that a model reads."""
    table = table_of(data)
    kept = usable(outline(request, table), table)
    return np.ones(len(table), dtype=bool) if kept is None else kept
