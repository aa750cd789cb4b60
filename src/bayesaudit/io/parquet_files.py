"""Parquet, whose columns already have types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesaudit.io.columns import from_arrow
from bayesaudit.io.files import File
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import BLOCK_BYTES, MAX_WHOLE_BYTES, FileSource


class ParquetFile(FileSource):
    """Only the selected columns are read, and in a small file any that may label a total."""

    def __init__(self, file: File, selection: ColumnSelection) -> None:
        super().__init__(file, selection)
        with self.reading(pa.ArrowException), self._open() as reader:
            schema, rows = reader.schema_arrow, reader.metadata.num_rows
        labels = (schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in schema.names if name not in labels]
        names = selection.renamed(stored)
        self._names = {stored[at]: names[at] for at in selection.positions(names)}
        # pandas stores a range of labels as its ends, which Arrow can't apply to a block.
        self._range: pd.RangeIndex | None = None
        if len(stored) == len(schema.names):
            self._range = pd.RangeIndex(rows)
            for span in (label for label in labels if isinstance(label, dict)):
                kept = pd.RangeIndex(span["start"], span["stop"], span["step"], name=span["name"])
                self._range = kept if len(kept) == rows else self._range
        self._row_bytes = 8 * max(1, len(self._names))
        is_large = rows * self._row_bytes > MAX_WHOLE_BYTES
        self.is_large = rows > 0 and (is_large or file.block_bytes is not None)
        self._width = len(self._names)
        kinds = dict(zip(schema.names, schema.types, strict=True))
        if not is_large and file.path.stat().st_size <= MAX_WHOLE_BYTES:
            extra = [at for at in selection.label_positions(names) if _is_text(kinds[stored[at]])]
            self._names |= {stored[at]: names[at] for at in extra}

    def _open(self) -> Any:
        from pyarrow import parquet

        # With a buffer, a column is read a page at a time and not a row group at a time.
        return parquet.ParquetFile(self.file.path, buffer_size=1 << 16, pre_buffer=False)

    def blocks(self) -> Iterator[pd.DataFrame]:
        size, done = max(1, (self.file.block_bytes or BLOCK_BYTES) // self._row_bytes), 0
        with self.reading(pa.ArrowException), self._open() as reader:
            options = {"columns": list(self._names), "use_pandas_metadata": True}
            batches = reader.iter_batches(size, **options)
            for batch in batches if self.is_large else [reader.read(**options)]:
                frame = from_arrow(batch).rename(columns=self._names)
                if self._range is not None:
                    frame.index = self._range[done : done + len(frame)]
                done += len(frame)
                yield frame


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string()) or pa.types.is_dictionary(kind)
