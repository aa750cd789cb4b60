"""From what a user passes as ``data`` to a `DataSource` or a `DataTable`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from pandas.api.types import is_list_like

from bayesaudit.errors import InputError
from bayesaudit.io.columns import DataTable, Names, from_arrow
from bayesaudit.io.dask_frames import DaskFrame
from bayesaudit.io.files import File, read
from bayesaudit.io.parquet_files import ParquetFile
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import DataSource, FrameSource, within
from bayesaudit.io.text_files import TextFile
from bayesaudit.io.workbooks import Workbook

if TYPE_CHECKING:
    import dask.dataframe as dd
    import polars as pl

type InMemory = (
    pd.DataFrame | pl.DataFrame | pl.LazyFrame | pa.Table | Mapping[str, Any] | ArrayLike
)
type Data = InMemory | tuple[InMemory, InMemory] | str | os.PathLike[str] | File | dd.DataFrame
"""What a ``data`` argument takes: a table, an array, ``(X, y)``, a file or a Dask DataFrame."""

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _library_of(data: Any) -> str:
    return type(data).__module__.partition(".")[0]


def is_table(data: Any) -> bool:
    """Whether it is a table or a column of pandas, Polars or Arrow."""
    return _library_of(data) in ("pandas", "polars", "pyarrow") and hasattr(data, "shape")


def is_pair(data: Any) -> bool:
    """Whether it is ``(X, y)``."""
    return isinstance(data, tuple) and len(data) == 2 and not np.isscalar(data[0])


def _is_dask(data: Any) -> bool:
    return _library_of(data) == "dask" and hasattr(data, "map_partitions")


def source_of(data: Any, selection: ColumnSelection) -> DataSource | None:
    """The reader of a file or a Dask DataFrame; None for data in memory."""
    if isinstance(data, DataSource):
        return data
    if _is_dask(data):
        return DaskFrame(data, selection)
    if not isinstance(data, File | str | os.PathLike):
        return None
    file = data if isinstance(data, File) else read(data)
    suffix = file.path.suffix.lower()
    if suffix in _WORKBOOKS:
        return Workbook(file, selection)
    if file.sheet is not None:
        raise InputError(f"'{file.path.name}' is not a workbook, so it has no sheet to choose.")
    if suffix in (".parquet", ".pq", ".parq"):
        return ParquetFile(file, selection)
    return TextFile(file, selection)


def opened(data: Data | DataSource, selection: ColumnSelection) -> Any:
    """A `DataSource` where the data must be read in blocks, and otherwise the `whole` data."""
    source = source_of(data, selection)
    return source if source and source.is_large else whole(source or data, selection)


def whole(data: Any, selection: ColumnSelection) -> Any:
    """The data in memory: a DataFrame, a two-dimensional array, or a pair of those."""
    return trimmed(data, selection)[0]


def trimmed(data: Any, selection: ColumnSelection) -> tuple[Any, tuple[int, int]]:
    """The `whole` data, and how many leading and closing rows in memory were not data."""
    if source := source_of(data, selection):
        return source.whole(), (0, 0)
    if (
        isinstance(data, pd.Series)
        and selection.names
        and all(name in data for name in selection.names)
    ):
        return data.to_frame().T.infer_objects(), (0, 0)  # one row, as in frame.iloc[0]
    if not is_pair(data):
        loaded = _frame_or_array(data, "x0")
        if not (selection.is_training and isinstance(loaded, pd.DataFrame)):
            return loaded, (0, 0)
        kept = FrameSource(loaded, selection).kept()
        return within(kept, loaded.copy(deep=False), 0), (kept.start, len(loaded) - kept.stop)
    predictors, response = _frame_or_array(data[0], "x0"), _frame_or_array(data[1], "y")
    if len(predictors) != len(response):
        raise InputError(
            f"X has {len(predictors)} rows and y has {len(response)}. They must match."
        )
    if isinstance(predictors, pd.DataFrame) and isinstance(response, pd.DataFrame):
        ours, theirs = predictors.index, response.index
        shared = np.array(False) if ours.equals(theirs) else ours.isin(theirs)
        is_counted = any(index.equals(pd.RangeIndex(len(index))) for index in (ours, theirs))
        if shared.all() or (shared.any() and not is_counted):
            raise InputError(
                "X and y have row labels in common, in different orders. Pass y.reindex(X.index) "
                "to match rows by label, or y.to_numpy() to match them by position."
            )
    if not (selection.is_training and isinstance(predictors, pd.DataFrame)):
        return (predictors, response), (0, 0)
    both = predictors.iloc[:, :11].copy(deep=False)
    both.insert(0, "(response)", pd.DataFrame(response).iloc[:, 0].array, allow_duplicates=True)
    kept = FrameSource(both, selection).kept()
    rows = slice(kept.start, kept.stop)
    pair = predictors.iloc[rows], getattr(response, "iloc", response)[rows]
    return pair, (kept.start, len(both) - kept.stop)


def _frame_or_array(data: Any, unnamed: str) -> Any:
    if _is_dask(data):
        data = data.compute()
    elif _library_of(data) in ("polars", "pyarrow"):
        data = data.collect() if hasattr(data, "collect") else data
        data = data.read_all() if hasattr(data, "read_all") else data
        name = getattr(data, "name", "") or unnamed
        data = data.to_arrow() if hasattr(data, "to_arrow") else data
        data = from_arrow(data if hasattr(data, "schema") else pa.table({name: data}))
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return pd.Series(data).to_frame(getattr(data, "name", None) or unnamed)
    if hasattr(data, "toarray"):
        raise InputError("Sparse matrices are not supported. Pass X.toarray().")
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    first = data[0] if isinstance(data, list) and data else None
    try:
        if isinstance(data, Mapping):
            columns = {name: _column(part) for name, part in data.items()}
            return pd.DataFrame(columns if any(map(is_list_like, data.values())) else [columns])
        if isinstance(first, Mapping | pd.Series):
            return pd.DataFrame(data)
        if isinstance(data, list) and any(map(np.ma.isMaskedArray, data)):
            data = np.ma.stack(data)
        array = np.asarray(data)
        if np.ma.is_masked(data):
            array = data.astype(float if array.dtype.kind in "fiub" else object).filled(np.nan)
        elif array.dtype.kind == "U" and not isinstance(data, np.ndarray):
            # NumPy would spell the numbers and NaNs of a mixed list as words.
            array = np.array(data, dtype=object)
    except ValueError as error:
        raise InputError(f"The data do not form a table of equal columns: {error}") from None
    if array.ndim not in (1, 2):
        given = f"an array of shape {array.shape}" if array.ndim else type(data).__name__
        raise InputError(
            "data must be a DataFrame, the path of a file, or arrays of one or two dimensions, "
            f"not {given}."
        )
    return array[:, None] if array.ndim == 1 else array


def _column(values: Any) -> Any:
    """A dict's column, with the type that another library gave it."""
    is_foreign = _library_of(values) in ("polars", "pyarrow")
    return _frame_or_array(values, "x0").iloc[:, 0].array if is_foreign else values


def _numbered(prefix: str, count: int) -> Names:
    if prefix == "y" and count == 1:
        return ("y",)
    return tuple(f"{prefix}{position}" for position in range(count))


def _names(part: Any, prefix: str) -> Names:
    if isinstance(part, pd.DataFrame):
        return tuple(map(str, part.columns.tolist()))
    return _numbered(prefix, part.shape[1])


def table_of(data: Any, expected: Names | None = None, called: Names = ()) -> DataTable:
    """The columns of what `whole` returned.

    A model that was fitted without column names gives the names that it knows: ``expected`` for
    columns that come without any, and ``called`` for y.
    """
    first, *second = parts = data if isinstance(data, tuple) else (data,)
    is_frame = isinstance(first, pd.DataFrame)
    names = _names(first, "x")
    if expected is not None and not (is_frame and set(expected) <= set(names)):
        if len(names) == len(expected) and (not is_frame or expected == _numbered("x", len(names))):
            names = expected
        elif not is_frame:
            raise InputError(
                f"The array has {len(names)} column(s) and the model was fitted on "
                f"{len(expected)}. Pass shape (rows, {len(expected)}), also for a single row."
            )
    responses = _names(second[0], "y") if second else ()
    if len(called) == len(responses) and set(called) != set(responses):
        responses = called
    responses = tuple(f"{name} (response)" if name in names else name for name in responses)
    return DataTable(parts, names + responses, responses)
