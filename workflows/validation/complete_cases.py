"""Several models, and the rows that all of them can use."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.data import tables
from bayesaudit.data.tables import CommonRows, by_label, row_labels
from bayesaudit.errors import InputError, quoted, suggestion, warn
from bayesaudit.formula.outline import selection_for
from bayesaudit.formula.rows import Request
from bayesaudit.io.inputs import is_pair, source_of, table_of, trimmed
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import DataSource
from bayesaudit.models.problem import Model
from bayesaudit.numerics.arrays import Mask, Positions
from bayesaudit.workflows.results import Result
from bayesaudit.workflows.validation.sklearn_adapter import is_estimator, takes_missing


def named(models: Any) -> dict[Hashable, Any]:
    """The ``{name: model}`` argument, checked."""
    if not isinstance(models, Mapping) or not models:
        raise InputError(
            "Give the models as a dict with a name for each, such as {'small': …, 'large': …}, "
            f"not {'an empty one' if isinstance(models, Mapping) else type(models).__name__}."
        )
    return dict(models)


@dataclass(frozen=True, eq=False)
class CompleteCases:
    """The rows that every model can use."""

    data: Any
    """Those rows in memory, or else the input as it was given."""
    kept: Mask | None = None
    """Which rows of the input they are; None where it is not in memory."""
    index: pd.Index | None = None
    n_dropped: int = 0
    labels: pd.Index | None = None
    """Of all the input's rows, if it has any, by which a Series is matched to them."""
    has_own_labels: bool = False
    """Whether the user gave them. A file's rows, or a fit's, may merely have been numbered."""

    def group_codes(self, groups: Any, kept: Mask, index: pd.Index) -> Positions:
        """Whole numbers for the groups of the ``kept`` rows, whose labels are ``index``."""
        if isinstance(groups, str):
            labels = self._group_column(groups, index)
        elif isinstance(groups, pd.Series) and self.labels is not None:
            labels = self._matched(groups, self.labels, kept)
        elif np.shape(groups) == kept.shape:
            labels = pd.Series(groups)[kept]
        else:
            raise InputError(
                f"groups must be a column's name, or hold one label for each of the {len(kept)} "
                f"rows, but its shape is {np.shape(groups)}."
            )
        codes = pd.factorize(labels, sort=True)[0]
        if (codes < 0).any():
            raise InputError(
                f"groups is missing in row {labels.index[codes.argmin()]}. Give every row a group."
            )
        return codes

    def _matched(self, groups: pd.Series, labels: pd.Index, kept: Mask) -> pd.Series:
        if groups.index.equals(labels):
            return groups[kept]
        is_numbered = labels.dtype.kind == "i" and labels.is_monotonic_increasing
        is_alike = groups.index.is_monotonic_increasing and list(groups.index[-1:]) == [labels[-1]]
        if is_numbered and not (is_alike or self.has_own_labels):
            raise InputError(
                "groups can't be matched to the rows by label: they are only numbered, and its "
                "index numbers them otherwise. Name a column, pass the data as a DataFrame, or "
                "pass groups.to_numpy() to match by position."
            )
        return by_label("groups", groups, labels[kept])

    def _group_column(self, name: str, index: pd.Index) -> pd.Series:
        if self.kept is not None or self.data is None:
            return _column(self.data[0] if isinstance(self.data, tuple) else self.data, name)
        source = source_of(self.data, ColumnSelection((name,), levels={name: ()}))
        assert source is not None
        labels = pd.concat(_column(frame, name) for frame in source.frames())
        if len(labels) != len(index) and not labels.index.is_unique:
            raise InputError(
                "With groups, first remove the rows that miss a value from this table."
            )
        return labels if len(labels) == len(index) else labels.reindex(index)


def _column(frame: Any, name: str) -> pd.Series:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"groups='{name}' needs data with named columns. Pass the labels instead.")
    if name not in frame:
        raise InputError(f"groups='{name}' is not a column. {suggestion(name, frame.columns)}")
    return frame[name]


def complete_cases(models: Mapping[Hashable, Any], data: Any, groups: Any = None) -> CompleteCases:
    """Leave out, for all the models, each row in which one of them misses a value."""
    if data is None:
        return CompleteCases(data)
    built_in = [model for model in models.values() if isinstance(model, Model)]
    requests = list(dict.fromkeys(model.request for model in built_in))
    wanted = selection_for(requests)
    if isinstance(groups, str):
        names = tuple(dict.fromkeys([*wanted.names, groups]))
        wanted = replace(wanted, names=names, levels={**wanted.levels, groups: ()})
    source = source_of(data, wanted)
    if source is not None and source.is_large and len(built_in) == len(models):
        return _of_large(data, source, requests)
    if all(map(is_estimator, models.values())) and is_pair(data) and not _is_table(data[0]):
        return _of_other_inputs(models, *data)
    data, ends = trimmed(given := data, replace(wanted, takes_all=True))
    first = data[0] if isinstance(data, tuple) else data
    # A list or a Polars table is given labels on the way in, which mean nothing to the user.
    labels = row_labels(given if source is None else data)
    index = first.index if isinstance(first, pd.DataFrame) else pd.RangeIndex(len(first))
    complete = [tables.complete_rows(data, request) for request in requests]
    for model in models.values():
        if isinstance(model, Result) and isinstance(model.problem.model, Model):
            complete.append(model.problem.encode(data, response=True).kept)
        elif is_estimator(model) and isinstance(data, tuple):
            parts = data[1:] if takes_missing(model) else data
            complete.append(~np.hstack([np.asarray(pd.isna(part)) for part in parts]).any(axis=1))
    kept = np.logical_and.reduce([np.ones(len(index), dtype=bool), *complete])
    of_input = np.pad(kept, ends)  # The user's groups and folds count any totals too.
    if kept.all():
        return CompleteCases(data, of_input, index, 0, labels, source is None)
    gaps = _columns_with_gaps(tables.take(data, ~kept), requests)
    if not kept.any():
        raise InputError(f"No usable rows: each misses a value in {gaps}. Fill or drop a column.")
    dropped = int(np.count_nonzero(~kept))
    warn(
        f"{dropped} of {len(kept)} rows were left out"
        f"{' of every model' * (len(models) > 1)} for a missing value in {gaps}."
    )
    return CompleteCases(
        tables.take(data, kept), of_input, index[kept], dropped, labels, source is None
    )


def _is_table(inputs: Any) -> bool:
    """Estimators also take sparse matrices, documents and stacks of images."""
    if isinstance(inputs, list | np.ndarray | pd.Series) and len(inputs):
        first = next(iter(inputs))
        return np.ndim(first) < 2 and not isinstance(first, str | dict)
    return not hasattr(inputs, "tocsr")


def _of_other_inputs(models: Mapping[Hashable, Any], inputs: Any, response: Any) -> CompleteCases:
    """Their row numbers stand in for them while the responses are checked."""
    labels = row_labels((inputs, response))
    response = by_label("y", response, labels)
    inputs = inputs.tocsr() if hasattr(inputs, "tocsr") else np.asarray(inputs)
    cases = complete_cases(models, (np.arange(inputs.shape[0]), response))
    return replace(cases, data=(inputs[cases.kept], cases.data[1]), labels=labels)


def _of_large(data: Any, source: DataSource, requests: Sequence[Request]) -> CompleteCases:
    if len(requests) == 1:
        return CompleteCases(data)
    common = CommonRows(source, requests)
    dropped, total = common.counts()
    if not dropped:
        return CompleteCases(data)
    warn(f"{dropped} of {total} rows were left out of every model for a missing value.")
    return CompleteCases(common, n_dropped=dropped)


def _columns_with_gaps(dropped: Any, requests: Sequence[Request]) -> str:
    table, wanted = table_of(dropped), selection_for(requests)
    used = table.names if wanted.takes_all or not requests else wanted.names
    gaps = [name for name in used if table.missing(name, as_labels=True) is not None]
    return quoted(gaps) or "a column in use"
