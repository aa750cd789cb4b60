"""A sheet of a workbook, read by the same rules as a text file."""

from __future__ import annotations

import csv
import io

import pyarrow as pa
import python_calamine as calamine

from bayesaudit.data.cells import readings
from bayesaudit.data.headers import find_header
from bayesaudit.data.text_files import TextFile
from bayesaudit.errors import InputError, quoted, suggestion


class Workbook(TextFile):
    """The chosen sheet, or else the one that holds the model's columns."""

    is_sheet = True
    _text: bytes | None = None

    def encoding(self) -> str:
        return "utf-8"

    def open(self) -> pa.NativeFile:
        if self._text is None:
            with self.reading(calamine.CalamineError), self.file.path.open("rb") as stream:
                self._text = self._chosen(calamine.CalamineWorkbook.from_filelike(stream))
        return pa.BufferReader(self._text)

    def _chosen(self, book: calamine.CalamineWorkbook) -> bytes:
        sheet, names = self.file.sheet, book.sheet_names
        if sheet is not None:
            numbered = {str(number): name for number, name in enumerate(names, 1)}
            name = str(sheet) if sheet in names else numbered.get(str(sheet))
            if name is None:
                hint = suggestion(sheet, names)
                raise InputError(f"'{self.file.path.name}' has no sheet {sheet!r}. {hint}")
            return _as_text(book, name)
        texts = {name: _as_text(book, name) for name in names}
        merits = {}
        for name, text in texts.items():
            header = find_header(text, self.wanted, ",")
            is_table = header and any(readings(cell) for row in header.rows for cell in row)
            merits[name] = (header.matches, bool(is_table)) if header else (-1, False)
        best = [name for name in names if merits[name] == max(merits.values())]
        if len(best) > 1 and merits[best[0]][0] >= len(self.wanted.names):
            raise InputError(
                f"The sheets {quoted(best)} of '{self.file.path.name}' could each be the data. "
                "Choose one with ba.read(path, sheet=...) or --sheet."
            )
        return texts[best[0]]


def _as_text(book: calamine.CalamineWorkbook, name: str) -> bytes:
    text = io.StringIO()
    rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python()
    csv.writer(text).writerows([_spelt(cell) for cell in row] for row in rows)
    return text.getvalue().encode()


def _spelt(cell: object) -> object:
    if not isinstance(cell, float):
        return cell
    if cell.is_integer():
        return int(cell)
    # A fourth decimal keeps a true 1.125 from being read as 1125 among decimal commas.
    return f"{cell}0" if repr(cell)[-4:-3] == "." else cell
