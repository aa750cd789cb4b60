"""The model's columns of the training rows, as they were given, for a fit saved with its rows."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data.dataset import Dataset
from bayesaudit.formula.design import Design
from bayesaudit.io.columns import DataTable
from bayesaudit.io.inputs import table_of
from bayesaudit.io.labels import Labels
from bayesaudit.models.state import State

_MICROSECONDS = 86_400_000_000
_TIME_TYPES = {"dates": "datetime64[us]", "durations": "timedelta64[us]"}


def state_of(dataset: Dataset) -> State | None:
    """None where the encoded rows show the columns, or the dataset holds no others."""
    design = dataset.design
    frames = [] if design.shows_columns else [_usable(design, each) for each in dataset.tables()]
    if not frames:
        return None
    return {
        name: vars(Labels.of(column)) if (name, True) in design.training_uses else column.to_numpy()
        for name, column in pd.concat(frames).items()
    }


def restored(state: State | None, index: pd.Index) -> tuple[DataTable, ...]:
    """The dataset's ``raw_tables``, from `state_of`."""
    if not state:
        return ()
    return (table_of(pd.DataFrame({name: _column(own) for name, own in state.items()}, index)),)


def _usable(design: Design, table: DataTable) -> pd.DataFrame:
    """Without the rows that the fit left out. What is read only as numbers is converted."""
    kept, columns = design.usable(table), {}
    rows = slice(None) if kept is None else kept
    for name, _ in design.training_uses:
        if (name, True) in design.training_uses:
            columns[name] = pd.Series(table.column(name)).array[rows]
        elif kind := design.times.get(name):
            ticks = np.rint(table.numbers(name)[rows] * _MICROSECONDS).astype(np.int64)
            columns[name] = ticks.view(_TIME_TYPES[kind])
        else:
            columns[name] = table.numbers(name)[rows]
    return pd.DataFrame(columns)


def _column(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    labels = pd.Categorical.from_codes(state["codes"], pd.Index(state["values"], dtype=object))
    return labels if state["is_ordered"] else labels.astype(object)
