"""What text files and workbooks share: a header, and cells whose meaning must be settled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from bayesaudit.errors import InputError
from bayesaudit.io.cells import VERBATIM, Codes, Convention
from bayesaudit.io.columns import FROM_FILE
from bayesaudit.io.headers import Header
from bayesaudit.io.sources import FileSource

_LABEL_COLUMNS = 4
"""So many columns at the left are read even if the model uses none, since they label a total."""


class CellFile(FileSource):
    """A table of cells below a header."""

    def choose_columns(self, header: Header | None) -> None:
        """Refuse a file that has no table, or no names for its columns."""
        name = self.file.path.name
        if header is None:
            raise InputError(f"The file '{name}' is empty, or holds no table. Export it again.")
        if not header.is_named:
            raise InputError(
                f"The file '{name}' has no header: its table starts with {header.names[:5]}. "
                "Add a first row that names the columns."
            )
        self.header, self._used = header, self.wanted.positions(header.names)
        self._names = [header.names[at] for at in self._used]
        if not self.wanted.keeps_empty_rows:
            self._used += [
                at for at in range(len(header.names))[:_LABEL_COLUMNS] if at not in self._used
            ]

    def settle(self, sample: Sequence[pa.ChunkedArray]) -> None:
        """Decide how to read each column, from its first cells."""
        file, wanted = self.file, self.wanted
        usual = Convention.of_file(self.header.rows, self.header.separator or None)
        if file.decimal:
            usual = Convention(decimal=file.decimal, trusts_points=False, is_given=True)
        self._conventions = [
            VERBATIM
            if name in wanted.verbatim
            else usual.of_column(cells, wanted.levels.get(name, ()), file.missing)
            for name, cells in zip(self._names, sample, strict=False)
        ]
        self._codes = {
            at: Codes(name)
            for at, name in enumerate(self._names)
            if name in wanted.levels and not self._conventions[at].is_text
        }

    def converted(self, at: int, cells: pa.ChunkedArray) -> tuple[Any, str | None]:
        """See `Convention.convert`."""
        return self._conventions[at].convert(cells)

    def frame_of(self, columns: Sequence[pa.ChunkedArray], done: int) -> pd.DataFrame:
        """The model's columns, and then the labelling ones as they were written."""
        for at, codes in self._codes.items():
            codes.check(columns[at], self._conventions[at])
        width = len(self._names)
        values, words = zip(*map(self.converted, range(width), columns), strict=True)
        labels = [pd.array(cells, dtype="str") for cells in columns[width:]]
        index = pd.RangeIndex(done, done + len(columns[0]))
        frame = pd.DataFrame(dict(enumerate([*values, *labels])), index, copy=False)
        frame.columns = pd.Index([*self._names, *range(-len(labels), 0)], dtype=object)
        frame.attrs[FROM_FILE] = {
            name: word for name, word in zip(self._names, words, strict=True) if word
        }
        return frame

    def frames(self) -> Iterator[pd.DataFrame]:
        return (frame.iloc[:, : len(self._names)] for frame in super().frames())
