"""What the cells of a text file or a sheet mean: numbers in any spelling, labels, or nothing."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesaudit.errors import InputError
from bayesaudit.io.columns import FROM_FILE
from bayesaudit.io.headers import Header, tidy
from bayesaudit.io.labels import Level
from bayesaudit.io.sources import FileSource

MISSING_LABELS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "\\N", "?"}
)
MISSING_NUMBERS = MISSING_LABELS | {
    *("na", "Na", "N/a", "N.A.", "n.a.", "#NA", "-nan", "-NaN", "Null", "None", "none", "NONE"),
    *("missing", "Missing", "MISSING", ".", "-", "--", "–", "—"),
}
"""Among labels the others could be categories, as None is for a treatment."""

_FLAGS = {"true": True, "false": False}
_SPACED = re.compile(r"[+-]?\d{1,3}([ '’]\d{3})+([.,]\d*)?")
_CODE = re.compile(r"0\d+|[1-9]\d*\.10$|\d{16,}")
"""Leading zeros; a tenth version, which follows 3.9 as 3.10; more digits than a float holds."""
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+\{mark}?\d*|\{mark}\d+)(?:e[+-]?\d+)?|inf|infinity"
        rf"|[1-9]\d?\d?(?:\{group}\d\d\d)+(?:\{mark}\d*)?)",
        re.IGNORECASE,
    )
    for mark, group in (".,", ",.")
}


def readings(cell: str) -> dict[str, float]:
    """The number that a cell spells under each decimal mark that fits it."""
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if _SPACED.fullmatch(cell):
        cell = re.sub("[ '’]", "", cell)
    return {
        mark: float(cell.replace("." if mark == "," else ",", "").replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(cell)
    }


def is_blank(cells: pa.ChunkedArray) -> bool:
    """Whether no cell has a value."""
    return bool(pc.all(pc.is_in(cells, pa.array(MISSING_LABELS)), min_count=0).as_py())


def _marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell shows beyond doubt."""
    found = (readings(cell.strip()) for cell in cells if "." in cell or "," in cell)
    return {mark for reading in found if len(reading) == 1 for mark in reading}


@dataclass(frozen=True)
class Convention:
    """How to read a column. It is settled on the first rows, so that every block agrees."""

    missing: frozenset[str] = MISSING_NUMBERS
    decimal: str | None = None
    """The mark by which to read 1,250 and 1.250, if it is known."""
    trusts_points: bool = True
    """Whether 1.250 is a decimal all the same."""
    is_given: bool = False
    """Whether the user named the mark, so that a number with the other is a mistake."""
    is_text: bool = False

    @classmethod
    def of_file(cls, rows: Sequence[Sequence[str]], separator: str | None) -> Convention:
        """What the whole table suggests. A sheet has no separator, and its numbers no mark."""
        cells = [cell for row in rows for cell in row]
        is_continental = separator == ";" and any(len(row) > 1 for row in rows)
        if not is_continental and not any("," in cell for cell in cells):
            return cls(decimal="." if separator and any("." in cell for cell in cells) else None)
        marks = _marks(cells)
        if marks == {"."} and separator:
            return cls(decimal=".")
        if marks == {","} and is_continental:
            return cls(decimal=",", trusts_points=False)
        has_commas = marks == {","} or ("," in marks and separator != ",")
        return cls(trusts_points=not (is_continental or has_commas))

    def of_column(
        self, sample: pa.ChunkedArray, known: Collection[Level], missing: Collection[str] | None
    ) -> Convention:
        """Refined by a column's first cells, its known categories, and the user's missing words."""
        own = self if missing is None else replace(self, missing=frozenset({"", *missing}))
        knows_words = any(isinstance(level, str) for level in known)
        numbers = own._cast(sample) if own.is_plain and not knows_words else None
        if numbers is not None and (known or not np.isnan(numbers).all()):
            return own
        tally = pc.value_counts(sample)
        cells = [tidy(cell) for cell in tally.field("values").to_pylist()]
        counts = tally.field("counts").to_pylist()
        filled = [pair for pair in zip(cells, counts, strict=True) if pair[0] not in own.missing]
        # A vote: the words, less the numbers.
        words = sum(count if not readings(cell) else -count for cell, count in filled)
        is_text = words > 0 or (not filled and "None" in cells and not known)
        if knows_words or (is_text and not {cell.lower() for cell, _ in filled} <= _FLAGS.keys()):
            labels = MISSING_LABELS if missing is None else own.missing
            if missing is None and _are_codes([cell for cell, _ in filled]) and not known:
                labels -= {"NA"}
            return replace(own, missing=labels.difference(known), is_text=True)
        marks = _marks(cells)
        if len(marks) == 1 and not own.is_given:
            return replace(own, decimal=marks.pop(), trusts_points=False)
        return own

    @property
    def is_plain(self) -> bool:
        """Whether a reader's own parsing of a number would be right."""
        return not self.is_text and (
            self.decimal == "." or (self.trusts_points and not self.decimal)
        )

    @cached_property
    def _missing_cells(self) -> pa.Array:
        return pa.array(self.missing)

    def _cast(self, cells: pa.ChunkedArray) -> Any:
        """All the cells as numbers at once, or None if some need a closer look."""
        cells = pc.utf8_trim_whitespace(cells)
        cells = pc.if_else(pc.is_in(cells, self._missing_cells), None, cells)
        if not self.is_plain:
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            if self.decimal == ",":
                cells = pc.replace_substring(cells, ",", ".")
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64()).to_numpy()
        return None

    def convert(self, cells: pa.ChunkedArray) -> tuple[Any, str | None]:
        """The column, and a word among its labels that was read as missing, if any.

        A cell that should be a number and is not stays as text, for the model to refuse.
        """
        if cells.type == pa.float64():
            return cells.to_numpy(), None
        if not self.is_text and (numbers := self._cast(cells)) is not None:
            return numbers, None
        encoded = cells.combine_chunks().dictionary_encode()
        distinct = [tidy(cell) for cell in encoded.dictionary.to_pylist()]
        values = [self.value(cell) for cell in distinct]
        kinds = {type(value) for value in values if value is not None}
        dtype = (
            {str: "str", bool: "boolean", float: "float64"}[kinds.pop()]
            if len(kinds) == 1
            else object
        )
        column = pd.array(values, dtype=dtype).take(encoded.indices.to_numpy())
        spelt = next((cell for cell in distinct if cell and cell in self.missing), None)
        return column, spelt if self.is_text else None

    def value(self, cell: str) -> str | float | bool | None:
        """What one cell means."""
        if cell in self.missing:
            return None
        if self.is_text:
            return cell
        found = readings(cell)
        if self.decimal in found:
            return found[self.decimal]
        if found and not self.is_given:
            if len(set(found.values())) == 1:
                return next(iter(found.values()))
            if self.trusts_points and "," not in cell:
                return found["."]
        return _FLAGS.get(cell.lower(), cell)


VERBATIM = Convention(missing=frozenset({""}), is_text=True)


class Codes:
    """The spellings met so far in a column of labels that are read as numbers."""

    def __init__(self, name: str) -> None:
        self.name, self._spellings = name, dict[float, str]()

    def check(self, cells: pa.ChunkedArray, convention: Convention) -> None:
        """Refuse 01 beside 1: they may be two codes, or one that a spreadsheet has shortened."""
        for cell in map(tidy, cells.unique().to_pylist()):
            if isinstance(number := convention.value(cell), float):
                other = self._spellings.setdefault(number, cell)
                if _as_code(other) != _as_code(cell):
                    raise InputError(
                        f"Column '{self.name}' has both '{other}' and '{cell}', which are one "
                        "number. Spell them alike. If they differ, list the codes in quotes, as in "
                        f"C({self.name}, levels=['{other}', '{cell}']), or pass a DataFrame that "
                        "holds them as text."
                    )


def _as_code(cell: str) -> str | None:
    """What a cell says beyond its number, which is nothing in 1.0, +1 or 2.50."""
    found = _CODE.match(cell)
    return found[0] if found else None


def _are_codes(labels: Collection[str]) -> bool:
    """Whether NA would be one more code among these, as it is beside EU and APAC."""
    is_short = all(label.isupper() and 2 <= len(label) <= 5 for label in labels)
    return is_short and any(len(label) == 2 and label not in ("NO", "OK") for label in labels)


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
        self.header, self._used = header, self.selection.positions(header.names)
        self._names = [header.names[at] for at in self._used]
        self._width = len(self._names)
        self._used += self.selection.label_positions(header.names)

    def settle(self, sample: Sequence[pa.ChunkedArray]) -> None:
        """Decide how to read each column, from its first cells."""
        file, selection = self.file, self.selection
        usual = Convention.of_file(self.header.rows, self.header.separator or None)
        if file.decimal:
            usual = Convention(decimal=file.decimal, trusts_points=False, is_given=True)
        self._conventions = [
            VERBATIM
            if name in selection.verbatim
            else usual.of_column(cells, selection.levels.get(name, ()), file.missing)
            for name, cells in zip(self._names, sample, strict=False)
        ]
        self._codes = {
            at: Codes(name)
            for at, name in enumerate(self._names)
            if name in selection.levels and not self._conventions[at].is_text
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
