"""Whole inputs, for workflows that fit several models on chosen rows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Mask, Positions
from bayesaudit.data.encoding import usable
from bayesaudit.data.inputs import table_of
from bayesaudit.data.learning import outline, wanted_by
from bayesaudit.data.opening import source_of, whole
from bayesaudit.data.rows import Request


def load(data: Any, requests: Iterable[Request] = ()) -> Any:
    """The data in memory: a DataFrame, a two-dimensional array, or a pair of those.

    The requests help to find the header of a file. All its columns are kept.
    """
    return whole(data, replace(wanted_by(requests), takes_all=True))


def is_large(data: Any, requests: Iterable[Request] = ()) -> bool:
    """Whether a fit would read the data in blocks. It reads only the start of a text file."""
    source = source_of(data, wanted_by(requests))
    return source is not None and source.is_large


def count(data: Any) -> int:
    """The number of rows of what `load` returned."""
    return len(data[0] if isinstance(data, tuple) else data)


def take(data: Any, positions: Positions | Mask | slice) -> Any:
    """Some rows of what `load` returned."""
    if isinstance(data, tuple):
        return tuple(take(part, positions) for part in data)
    return data.iloc[positions] if isinstance(data, pd.DataFrame | pd.Series) else data[positions]


def complete_rows(data: Any, request: Request) -> Mask:
    """Which rows have every value that a model reads."""
    table = table_of(load(data, [request]))
    kept = usable(outline(request, table), table)
    return np.ones(len(table), dtype=bool) if kept is None else kept
