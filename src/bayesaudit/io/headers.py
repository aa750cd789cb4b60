"""Finds the table in a text file: its separator, and the row that names its columns."""

from __future__ import annotations

import csv
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bayesaudit.io.selection import ColumnSelection

SEPARATORS = (",", ";", "\t", "|", " ")
ROWS_SEARCHED = 200
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_NOTE = re.compile(r"#\s|[*†©]|[^\d:]+:(\s|$)|(Source|Note)s?($| [-–—] )")
_CREDIT = re.compile(
    r"((data )?sources?|notes?|credits?|references?|quellen?|fuentes?|fonte|bron|källa)\s?:|©"
    r"|(data|adapted|retrieved) from\s|copyright\s",
    re.IGNORECASE,
)
_ROW_COUNT = re.compile(r"[(\[]\d+ (row|record)\D.*|\d+ rows? (affected|selected|in set).*")
"""As database clients print it."""


@dataclass(frozen=True)
class Header:
    """Where a table starts, and how its rows look."""

    separator: str
    names: list[str]
    """One for each cell of a row; empty for a column that is not part of the table."""
    lines: int
    """How many lines lie above the data."""
    rows: list[list[str]]
    """The first rows of data."""
    matches: int
    """How many of the model's columns it names."""

    @property
    def is_named(self) -> bool:
        """Whether it holds names and not a row of data. Years or 0, 1, 2 can be names."""
        names = [name for name in self.names if name]
        names = re.split("[,;\t|]", names[0]) if len(names) == 1 else names
        if self.matches or not any(map(_NUMBER.fullmatch, names)):
            return bool(names)
        numbers = [name for name in names if _NUMBER.fullmatch(name)]
        if not all(name.isdecimal() for name in numbers):
            return False
        steps = {int(after) - int(before) for before, after in itertools.pairwise(numbers)}
        return steps == {1} or numbers == ["0"] or (not steps and len(names) > 1)

    @property
    def merit(self) -> tuple[object, ...]:
        """Which of two readings of a file to prefer."""
        regular = sum(len(row) == len(self.names) for row in self.rows) >= 0.8 * len(self.rows)
        is_split = len(self.names) > 1
        is_usual = self.separator != " " or not self.names[0]
        return self.matches, is_usual, self.is_named, regular and is_split, regular, -self.lines

    def is_note(self, cells: Sequence[str]) -> bool:
        """Whether a closing row is a remark, such as 'Source: …', and not a row cut short."""
        filled = {at: cell for at, cell in enumerate(map(tidy, cells)) if cell}
        if not filled:
            return True
        at, first = next(iter(filled.items()))
        above = ["".join(row[at : at + 1]).strip() for row in self.rows[:-1][:3]]
        is_ragged = len(cells) != len(self.names)
        has_numbers = any(map(_NUMBER.fullmatch, filled.values()))
        # Beside its commas, "Source: Gorman, 2014" is shaped like "Alien: Covenant, 2017".
        for form in (_CREDIT, _ROW_COUNT):
            if form.match(" ".join(filled.values())) and not any(map(form.match, above)):
                return True
        is_among_numbers = bool(above) and all(map(_NUMBER.fullmatch, above))
        if _NOTE.match(first) and not any(map(_NOTE.match, above)):
            return is_ragged or not has_numbers or (is_among_numbers and first[0].isalpha())
        is_prose = len(first.split()) > 2 and not has_numbers
        return is_prose and (is_ragged or is_among_numbers)


def tidy(cell: str) -> str:
    """A name or label without padding, and with each accent in one form."""
    cell = unicodedata.normalize("NFC", cell).strip().strip("\0\ufeff\u200b").strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def find_header(text: bytes, selection: ColumnSelection, separator: str | None) -> Header | None:
    """The best reading of the start of a UTF-8 file, or None if it is blank."""
    lines = [line.decode("utf-8-sig") for line in text.splitlines(keepends=True)[:ROWS_SEARCHED]]
    present = [mark for mark in SEPARATORS if mark in ",;" or any(mark in line for line in lines)]
    headers = (_header(lines, selection, mark) for mark in ([separator] if separator else present))
    return max(filter(None, headers), key=lambda header: header.merit, default=None)


def _header(lines: Sequence[str], selection: ColumnSelection, separator: str) -> Header | None:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(row, reader.line_num) for row in reader]
    except csv.Error:
        return None
    # Cells that a decimal comma has split also outnumber the names, but R quotes its row names.
    return header_of(
        rows, selection, separator, separator != "," or all(line[0] == '"' for line in lines[:2])
    )


def header_of(
    numbered: Sequence[tuple[list[str], int]],
    selection: ColumnSelection,
    separator: str = "",
    may_name_rows: bool = False,
) -> Header | None:
    """Among rows of cells, each with the number of the line on which it ends."""
    if not (rows := [(row, line) for row, line in numbered if "".join(row).strip()]):
        return None
    asked, best, most = set(selection.names), 0, (0, 0)
    for position, (row, _) in enumerate(rows if asked else ()):
        # A title or a note may name a column too, but the header is the fuller row.
        if len(row) >= most[0] and not _NUMBER.fullmatch(row[-1]):
            matches = len(asked.intersection(selection.renamed([tidy(cell) for cell in row])))
            if matches and (matches, _filled(row)) > most:
                best, most = position, (matches, _filled(row))
        elif len(asked.intersection(row)) > most[0]:
            best, most = position, (len(asked.intersection(row)), _filled(row))
    if not most[0]:
        # A first cell may be blank, above the row labels that pandas and R write.
        fullest = sorted(_filled(row) for row, _ in rows)[len(rows) * 3 // 4]
        is_short = may_name_rows and all(len(row) == len(rows[0][0]) + 1 for row, _ in rows[1:])
        is_short &= len(rows[0][0]) > 1
        best = next(
            at
            for at, (row, _) in enumerate(rows)
            if _filled(row) + (not row[0] or is_short) >= fullest
        )
    below = [row for row, _ in rows[best + 1 :]]
    names = selection.renamed([tidy(cell) for cell in rows[best][0]])
    longer = {row[0] for row in below if len(row) == len(names) + 1 and row[-1].strip()}
    if may_name_rows and len(longer) > 0.8 * len(below):  # As R's write.table leaves them.
        names = ["", *names]
    return Header(separator, _fitted(names, below), rows[best][1], below, most[0])


def _filled(row: Sequence[str]) -> int:
    return len(row) - row.count("")


def _fitted(names: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """One name for each cell, where rows end in more or fewer separators than the header."""
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(names)
    if not any(names[width:]) and not any("".join(row[len(names) :]).strip() for row in rows):
        names = (names + [""] * width)[:width]
    first = next((at for at, name in enumerate(names) if name), 0)
    for position in range(first, len(names)):
        if not names[position] and any(
            "".join(row[position : position + 1]).strip() for row in rows
        ):
            names[position] = f"column {position + 1}"
    return names
