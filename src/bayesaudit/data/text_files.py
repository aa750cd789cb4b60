"""Delimited text, parsed by Arrow a block at a time."""

from __future__ import annotations

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from bayesaudit.data.blas import one_blas_thread
from bayesaudit.data.byte_streams import UNPACKERS, encoding_of, utf8_blocks
from bayesaudit.data.cells import VERBATIM, Codes, Convention, is_blank
from bayesaudit.data.columns import FROM_FILE
from bayesaudit.data.files import File
from bayesaudit.data.headers import checked, find_header, tidy
from bayesaudit.data.sources import BLOCK_BYTES, MOST_WHOLE_BYTES, FileSource, Wanted, in_parallel
from bayesaudit.errors import InputError, warn

_SAMPLE_BYTES = 1 << 19
_MOST_THREADS = 8
_USUAL_PACKING = 10
"""About how many times larger a compressed table is when unpacked."""
_LEAST_TERMS = 7
"""A sum of fewer numbers could match the last row by chance."""
_WIDE = 500
"""From this many columns, a row's arithmetic takes about as long as parsing it."""
_FAULTS = (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|totaal|totale|mean|average)\W*", re.IGNORECASE
)


class TextFile(FileSource):
    """A CSV or TSV file, with its layout and conventions settled on its first rows."""

    is_sheet = False

    def __init__(self, file: File, wanted: Wanted) -> None:
        super().__init__(file, wanted)
        growth = _USUAL_PACKING if file.path.suffix.lower() in UNPACKERS else 1
        size = growth * file.path.stat().st_size
        self.is_large = file.block_bytes is not None or size > MOST_WHOLE_BYTES
        self._block_bytes = min(BLOCK_BYTES, max(size + 1, _SAMPLE_BYTES))
        self._has_warned = False
        with self.reading(*_FAULTS):
            self._encoding = self.encoding()
            start, is_last = next(self._blocks(_SAMPLE_BYTES))
            found = find_header(bytes(start), wanted, "," if self.is_sheet else file.separator)
            self.header = checked(found, file.path.name)
            self._skipped = sum(map(len, start.splitlines(keepends=True)[: self.header.lines]))
            self._used = wanted.positions(self.header.names)
            self._names = [self.header.names[at] for at in self._used]
            body = start[self._skipped :]
            sample = self._parsed(self._without_footer(body) if is_last else body, 0)
            if not is_last and self._lacks_a_column(sample):
                sample = next(filterfalse(self._lacks_a_column, self._as_text()), sample)
        if file.decimal:
            usual = Convention(decimal=file.decimal, trusts_points=False, is_given=True)
        else:
            separator = None if self.is_sheet else self.header.separator
            usual = Convention.of_file(self.header.rows, separator)
        self._conventions = [
            VERBATIM
            if name in wanted.verbatim
            else usual.of_column(cells, wanted.levels.get(name, ()), file.missing)
            for name, cells in zip(self._names, sample.columns, strict=True)
        ]
        self._codes = {
            at: Codes(name)
            for at, name in enumerate(self._names)
            if name in wanted.levels and not self._conventions[at].is_text
        }
        self._sample = sample

    def open(self) -> pa.NativeFile:
        """A stream of the file's bytes."""
        unpack = UNPACKERS.get(self.file.path.suffix.lower(), str)
        return pa.input_stream(unpack(self.file.path), compression=None)

    def encoding(self) -> str:
        """The name of the encoding of those bytes."""
        with self.open() as stream:
            return self.file.encoding or encoding_of(stream)

    def _blocks(self, size: int) -> Iterator[tuple[bytearray, bool]]:
        with self.open() as stream:
            yield from utf8_blocks(stream, self._encoding, size)

    def sample(self) -> pd.DataFrame:
        return self._frame(self._sample, 0)

    def _lacks_a_column(self, table: pa.Table) -> bool:
        """Whether these rows can't show what one of the model's columns holds."""
        asked, columns = set(self.wanted.names), zip(self._names, table.columns, strict=True)
        return any(name in asked and is_blank(cells) for name, cells in columns)

    def _as_text(self) -> Iterator[pa.Table]:
        done = 0
        for block in self._bodies():
            yield (table := self._parsed(block, done))
            done += len(table)

    def _bodies(self) -> Iterator[bytearray]:
        """The blocks, less what lies above and below the rows of data."""
        to_skip = self._skipped
        for block, is_last in self._blocks(self.file.block_bytes or self._block_bytes):
            skipped = min(to_skip, len(block))
            del block[:skipped]
            to_skip -= skipped
            yield self._without_footer(block) if is_last else block

    def frames(self) -> Iterator[pd.DataFrame]:
        # A thread to a block: Arrow's own threads take two thirds more processor time.
        threads, done = min(pa.cpu_count(), _MOST_THREADS), 0
        with self.reading(*_FAULTS):
            for block, table in in_parallel(self._if_clean, self._bodies(), threads):
                frame = self._frame(self._parsed(block, done) if table is None else table, done)
                if not self.wanted.keeps_empty_rows and _has_empty_row(frame):
                    empty_row = rb"(?<![^\r\n])%s+(?![^\r\n])" % self._blank
                    block = bytearray(re.sub(empty_row, b"", block))
                    frame = self._frame(self._parsed(block, done), done)
                done += len(frame)
                yield frame

    def sparing(self, width: int) -> AbstractContextManager[object]:
        # After even the smallest job BLAS's threads spin, on cores that the parsers need.
        return one_blas_thread() if width < _WIDE else nullcontext()

    def whole(self) -> pd.DataFrame:
        frame = super().whole()
        if not self.wanted.keeps_empty_rows:
            _refuse_sums(frame)
        return frame

    @property
    def _blank(self) -> bytes:
        """A pattern for the characters of an empty row. In one column, "" is a missing value."""
        quote = '"' if len(self.header.names) > 1 else ""
        return f"[ \t\x1a{quote}{re.escape(self.header.separator)}]".encode()

    def _without_footer(self, block: bytearray) -> bytearray:
        """The last block, less any empty rows and labelled totals at its end."""
        lines = block[-_SAMPLE_BYTES:].splitlines(keepends=True)
        end = len(block)
        for line in reversed(lines):
            if not re.fullmatch(rb"(%s|```)*[\r\n]*" % self._blank, line):
                cells = next(
                    csv.reader([line.decode(errors="replace")], delimiter=self.header.separator)
                )
                label = next(filter(None, map(tidy, cells)), "")
                # A word that the model knows, or that other rows hold too, is a category.
                is_known = any(label in levels for levels in self.wanted.levels.values())
                if is_known or not _TOTAL.fullmatch(label) or block.count(label.encode()) > 1:
                    break
                if not self._has_warned:
                    warn(f"The closing '{label}' row of '{self.file.path.name}' was left out.")
                self._has_warned = True
            end -= len(line)
        return block[:end]

    def _if_clean(self, block: bytearray) -> tuple[bytearray, pa.Table | None]:
        """The block with its wanted columns, unless a row or a number needs a closer look."""
        self._check_quotes(block)
        plain = {at for at, own in zip(self._used, self._conventions, strict=True) if own.is_plain}
        plain -= {self._used[at] for at in self._codes}
        with suppress(pa.ArrowInvalid):
            return block, self._read(block, plain, None)
        return block, None

    def _parsed(self, block: bytearray, done: int) -> pa.Table:
        """The wanted columns as text, given how many rows came before."""
        if not re.search(rb"[^\r\n]", block):
            return pa.table({str(at): pa.array([], pa.string()) for at in self._used})
        self._check_quotes(block)
        ragged = []

        def on_ragged(row: Any) -> str:
            is_empty = not row.text.strip(f" \t{self.header.separator}")
            if is_empty or (row.text.startswith("#") and row.actual_columns == 1):
                return "skip"
            ragged.append(row)
            return "error"

        # Arrow can't hand a row that is not text to the handler.
        block.decode()
        try:
            return self._read(block, set(), on_ragged)
        except pa.ArrowInvalid:
            if not ragged:
                raise
        row = ragged[0]
        raise InputError(
            f"Row {done + row.number} below the header of '{self.file.path.name}' has "
            f"{row.actual_columns} cell(s) where the header has {row.expected_columns}: "
            f"{row.text[:80]!r}. Mend or remove it, and quote cells that hold "
            f"{self.header.separator!r}. If that is not the separator, name it with "
            "ba.read(path, separator=...) or --separator."
        )

    def _check_quotes(self, block: bytearray) -> None:
        """A quote that opens a cell and never closes would swallow the rows after it."""
        if b'"' in block and block.count(b'"') % 2:
            separator = re.escape(self.header.separator).encode()
            for cell in re.finditer(rb'(?<![^%s\r\n])"(?:[^"]+|"")*+("?)' % separator, block):
                if not cell[1]:
                    start = cell[0][:40].splitlines()[0].decode(errors="replace")
                    raise InputError(
                        f"In '{self.file.path.name}', the quote at {start!r} is never closed. "
                        "Close or remove it."
                    )

    def _read(self, block: bytearray, numeric: set[int], on_ragged: Any) -> pa.Table:
        width = len(self.header.names)
        return arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                column_names=[str(at) for at in range(width)],
                use_threads=False,
                block_size=max(1 << 20, 2048 * width),  # Enough rows at a time, however wide.
            ),
            arrow_csv.ParseOptions(
                delimiter=self.header.separator,
                newlines_in_values=b'"' in block,
                invalid_row_handler=on_ragged,
            ),
            arrow_csv.ConvertOptions(
                include_columns=[str(at) for at in self._used],
                column_types={
                    str(at): pa.float64() if at in numeric else pa.string() for at in self._used
                },
                null_values=["", *(("NA",) if self.file.missing is None else self.file.missing)],
            ),
        )

    def _frame(self, table: pa.Table, done: int) -> pd.DataFrame:
        names = self._names
        for at, codes in self._codes.items():
            codes.check(table.column(at), self._conventions[at])
        pairs = zip(self._conventions, table.columns, strict=True)
        converted = [convention.convert(cells) for convention, cells in pairs]
        index = pd.RangeIndex(done, done + len(table))
        frame = pd.DataFrame({at: pair[0] for at, pair in enumerate(converted)}, index, copy=False)
        frame.columns = pd.Index(names, dtype=object)
        spelt = {name: word for name, (_, word) in zip(names, converted, strict=True) if word}
        frame.attrs[FROM_FILE] = spelt
        return frame


def _has_empty_row(frame: pd.DataFrame) -> bool:
    gaps = frame.iloc[:, 0].isna()
    return bool(gaps.any() and frame[gaps].isna().all(axis=1).any())


def _refuse_sums(frame: pd.DataFrame) -> None:
    """A totals row without a label shows as a last row that adds up the others."""
    if len(frame) <= _LEAST_TERMS + 1:
        return
    has_sum = False
    for _, column in frame.items():
        values = column.to_numpy()
        if values.dtype == np.float64 and np.isfinite(values[-1]):
            above = values[:-1][np.isfinite(values[:-1])]
            if not np.isclose(above.sum(), values[-1], rtol=1e-9, atol=0):
                return
            if np.count_nonzero(above) >= _LEAST_TERMS and abs(values[-1]) > np.abs(above).max():
                has_sum = True
    if has_sum:
        raise InputError(
            f"The last row, {len(frame)} below the header, is the total of the rows above it. "
            "Remove it. If it is an observation, pass the data as a DataFrame."
        )
