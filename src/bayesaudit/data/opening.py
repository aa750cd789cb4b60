"""Chooses the reader for what a user passes as ``data``. Each is imported only when needed."""

import os
from typing import Any

import pandas as pd

from bayesaudit.data.files import File, read
from bayesaudit.data.inputs import in_memory, is_pair, library_of
from bayesaudit.data.sources import Source, Wanted
from bayesaudit.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def _is_dask(data: Any) -> bool:
    return library_of(data) == "dask" and hasattr(data, "map_partitions")


def source_of(data: Any, wanted: Wanted) -> Source | None:
    """The reader of a file or a Dask DataFrame; None for data in memory."""
    if isinstance(data, Source):
        return data
    if _is_dask(data):
        from bayesaudit.data.dask_frames import DaskFrame

        return DaskFrame(data, wanted)
    if not isinstance(data, File | str | os.PathLike):
        return None
    file = data if isinstance(data, File) else read(data)
    suffix = file.path.suffix.lower()
    if suffix in _WORKBOOKS:
        from bayesaudit.data.workbooks import Workbook

        return Workbook(file, wanted)
    if file.sheet is not None:
        raise InputError(f"'{file.path.name}' is not a workbook, so it has no sheet to choose.")
    if suffix in (".parquet", ".pq", ".parq"):
        from bayesaudit.data.parquet_files import ParquetFile

        return ParquetFile(file, wanted)
    from bayesaudit.data.text_files import TextFile

    return TextFile(file, wanted)


def whole(data: Any, wanted: Wanted) -> Any:
    """The data in memory: a DataFrame, a two-dimensional array, or a pair of those."""
    if source := source_of(data, wanted):
        return source.whole()
    if isinstance(data, pd.Series) and wanted.names and all(name in data for name in wanted.names):
        return data.to_frame().T.infer_objects()  # one row, as in frame.iloc[0]
    if is_pair(data):
        data = tuple(part.compute() if _is_dask(part) else part for part in data)
    return in_memory(data)
