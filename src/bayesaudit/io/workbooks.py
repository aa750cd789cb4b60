"""A sheet of a workbook. Its numbers are taken as they are, and its text as a text file's."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from bayesaudit.errors import InputError, quoted, suggestion
from bayesaudit.io.cells import CellFile, readings
from bayesaudit.io.files import File
from bayesaudit.io.headers import ROWS_SEARCHED, Header, header_of, tidy
from bayesaudit.io.selection import ColumnSelection

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook


class Workbook(CellFile):
    """The chosen sheet, or else the one that holds the model's columns."""

    is_large = False

    def __init__(self, file: File, selection: ColumnSelection) -> None:
        from python_calamine import CalamineError, CalamineWorkbook

        super().__init__(file, selection)
        with self.reading(CalamineError), file.path.open("rb") as stream:
            sheet = self._chosen(CalamineWorkbook.from_filelike(stream))
        rows = sheet.to_python(skip_empty_area=False)
        self.choose_columns(self._header(sheet))
        for (top, left), (bottom, _) in () if self._is_ods else sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1] if top >= self.header.lines else ():
                row[left : left + 1] = rows[top][left : left + 1]
        rows = rows[self.header.lines :]
        while rows and self.header.is_note(list(map(_as_text, rows[-1]))):
            rows.pop()
        if not selection.keeps_empty_rows and sum(map(bool, self.header.names)) > 1:
            rows = [row for row in rows if any(str(cell).strip() for cell in row)]
        self._cells = [[row[at] for row in rows] for at in self._used]
        self._text = [
            pa.chunked_array([list(map(_as_text, own))], pa.string()) for own in self._cells
        ]
        self.settle(self._text)
        if self._is_ods and any("" in own for own in self._cells[: len(self._names)]):
            self._refuse_merged_rows()

    @property
    def _is_ods(self) -> bool:
        return self.file.path.suffix.lower() == ".ods"

    def _refuse_merged_rows(self) -> None:
        """The reader can't tell which cells of an ODS file are merged."""
        with self.reading(zipfile.BadZipFile), zipfile.ZipFile(self.file.path) as archive:
            if re.search(rb'number-rows-spanned="(?!1")', archive.read("content.xml")):
                raise InputError(
                    f"'{self.file.path.name}' has cells that are merged down several rows. Fill "
                    "each row in, or save it as .xlsx."
                )

    def _header(self, sheet: CalamineSheet) -> Header | None:
        first = sheet.to_python(skip_empty_area=False, nrows=ROWS_SEARCHED)
        rows = [(list(map(_as_text, row)), line) for line, row in enumerate(first, 1)]
        return header_of(rows, self.selection)

    def _chosen(self, book: CalamineWorkbook) -> CalamineSheet:
        asked, names = self.file.sheet, book.sheet_names
        if asked is not None:
            numbered = {str(number): name for number, name in enumerate(names, 1)}
            if (name := str(asked) if asked in names else numbered.get(str(asked))) is None:
                hint = suggestion(asked, names)
                raise InputError(f"'{self.file.path.name}' has no sheet {asked!r}. {hint}")
            names = [name]
        sheets, merits = {}, {}
        for name in names:
            sheets[name] = book.get_sheet_by_name(name, load_merged_cells=not self._is_ods)
            header = self._header(sheets[name])
            is_table = header and any(readings(cell) for row in header.rows for cell in row)
            merits[name] = (header.matches, bool(is_table)) if header else (-1, False)
        best = [name for name in names if merits[name] == max(merits.values())]
        if len(best) > 1 and merits[best[0]][0] >= len(self.selection.names):
            raise InputError(
                f"The sheets {quoted(best)} of '{self.file.path.name}' could each be the data. "
                "Choose one with ba.read(path, sheet=...) or --sheet."
            )
        return sheets[best[0]]

    def converted(self, at: int, cells: pa.ChunkedArray) -> tuple[Any, str | None]:
        convention, own = self._conventions[at], self._cells[at]
        texts = [tidy(text) for text in cells.to_pylist()]
        filled = [
            pair for pair in zip(own, texts, strict=True) if pair[1] not in convention.missing
        ]
        # Whole numbers that were all typed as text are codes, as they are in a DataFrame.
        are_codes = filled and all(isinstance(c, str) and text.isdecimal() for c, text in filled)
        if convention.is_text or (are_codes and not self.selection.levels.get(self._names[at])):
            return replace(convention, is_text=True).convert(cells)
        values = [
            cell
            if isinstance(cell, float) and text not in convention.missing
            else convention.value(text)
            for cell, text in zip(own, texts, strict=True)
        ]
        return pd.Series(values).array, None

    def blocks(self) -> Iterator[pd.DataFrame]:
        yield self.frame_of(self._text, 0)


def _as_text(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
