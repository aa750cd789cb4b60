"""Delimited text, cut into blocks that end where rows end, and parsed by Arrow."""

from __future__ import annotations

import bz2
import csv
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv as arrow_csv

from bayesaudit.errors import InputError, quoted
from bayesaudit.io.cells import CellFile, is_blank
from bayesaudit.io.files import File
from bayesaudit.io.headers import find_header
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.io.sources import BLOCK_BYTES, MAX_WHOLE_BYTES
from bayesaudit.numerics.blocks import in_parallel, one_blas_thread

_ENCODINGS = ["utf-8", "cp1252"]
"""Those of a file with no byte-order mark."""
_SNIFFED_BYTES = 1 << 22
_MAX_CELL_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 19
_MAX_THREADS = 8
_USUAL_COMPRESSION = 10
"""About how many times larger a compressed table is when unpacked."""
_WIDE = 500
"""From this many columns, a row's arithmetic takes about as long as parsing it."""
_FAULTS = (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError)


def _unzipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith(("__MACOSX", "."))]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise InputError(f"'{path.name}' must hold one file, not {quoted(names)}. Unpack it.")
        return archive.open(names[0])


_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _unzipped,
}


def _opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(_DECOMPRESSORS.get(path.suffix.lower(), str)(path), compression=None)


def encoding_of(path: Path) -> str:
    """The encoding of a file's first lines."""
    from bs4 import UnicodeDammit

    with _opened(path) as stream:
        start = stream.read(_SNIFFED_BYTES)
    if len(start) == _SNIFFED_BYTES:  # Whole lines of an even length cut no character in two.
        start = start[: (max(start.rfind(b"\n"), start.rfind(b"\r")) + 1) // 2 * 2 or None]
    encoding = UnicodeDammit(start, user_encodings=_ENCODINGS).original_encoding or ""
    if not encoding.startswith(("utf", *_ENCODINGS)):  # Any other is a guess.
        raise UnicodeError
    return encoding


def utf8_blocks(path: Path, encoding: str, size: int) -> Iterator[tuple[bytearray, bool]]:
    """Whole rows, about ``size`` bytes at a time, and whether they are the last."""
    with _opened(path) as stream:
        yield from _blocks(pa.transcoding_input_stream(stream, encoding, "utf-8"), size)


def _blocks(stream: Any, size: int) -> Iterator[tuple[bytearray, bool]]:
    held = bytearray()
    while True:
        # Each block is read in place, after the unfinished row of the one before.
        end = _row_end(held)
        start = len(held) - end
        block = bytearray(start + size)
        block[:start] = held[end:]
        del held[end:]
        with memoryview(block) as view:
            count = stream.readinto(view[start:])
        del block[start + count :]
        if count < size:
            # A short end stays with the block before, so that a footer is never split.
            held += block
            yield held, True
            return
        if held:
            yield held, False
        held = block


def _row_end(block: bytearray) -> int:
    """Just after the last line end that is outside quotes; 0 if there is none."""
    mark = b"\n" if b"\n" in block else b"\r"
    end = last = block.rfind(mark) + 1
    quotes = block.count(b'"', 0, end) if b'"' in block else 0
    while quotes % 2:
        # Back to the line of the last quote, which is where an open cell could have begun.
        earlier = block.rfind(mark, 0, block.rfind(b'"', 0, end)) + 1
        quotes, end = quotes - block.count(b'"', earlier, end), earlier
    # If the cell would be too long, that was a lone quote, such as an inch mark.
    return last if last - end > _MAX_CELL_BYTES else end


class TextFile(CellFile):
    """A CSV or TSV file, with its layout and conventions settled on its first rows."""

    def __init__(self, file: File, selection: ColumnSelection) -> None:
        super().__init__(file, selection)
        growth = _USUAL_COMPRESSION if file.path.suffix.lower() in _DECOMPRESSORS else 1
        size = growth * file.path.stat().st_size
        self._block_bytes = file.block_bytes or min(BLOCK_BYTES, max(2 * size, _SAMPLE_BYTES))
        self.is_large = file.block_bytes is not None or size > MAX_WHOLE_BYTES
        with self.reading(*_FAULTS):
            self._encoding = file.encoding or encoding_of(file.path)
            start, is_last = next(utf8_blocks(file.path, self._encoding, _SAMPLE_BYTES))
            self.choose_columns(find_header(bytes(start), selection, file.separator))
            self._skipped = sum(map(len, start.splitlines(keepends=True)[: self.header.lines]))
            body = start[self._skipped :]
            sample = self._parsed(self._without_footer(body) if is_last else body, 0)
            if not is_last and self._lacks_a_column(sample):
                sample = next(filterfalse(self._lacks_a_column, self._as_text()), sample)
        self.settle(sample.columns)
        self._sample = sample

    def sample(self) -> pd.DataFrame:
        return self.frame_of(self._sample.columns, 0).iloc[:, : len(self._conventions)]

    def _lacks_a_column(self, table: pa.Table) -> bool:
        """Whether these rows can't show what one of the model's columns holds."""
        asked, columns = set(self.selection.names), zip(self._names, table.columns, strict=False)
        return any(name in asked and is_blank(cells) for name, cells in columns)

    def _as_text(self) -> Iterator[pa.Table]:
        done = 0
        for block in self._bodies():
            yield (table := self._parsed(block, done))
            done += len(table)

    def _bodies(self) -> Iterator[bytearray]:
        """The blocks, less what lies above and below the rows of data."""
        to_skip = self._skipped
        for block, is_last in utf8_blocks(self.file.path, self._encoding, self._block_bytes):
            skipped = min(to_skip, len(block))
            del block[:skipped]
            to_skip -= skipped
            yield self._without_footer(block) if is_last else block

    def blocks(self) -> Iterator[pd.DataFrame]:
        # A thread to a block: Arrow's own threads take two thirds more processor time.
        threads, done = min(pa.cpu_count(), _MAX_THREADS), 0
        with self.reading(*_FAULTS):
            for block, table in in_parallel(self._if_clean, self._bodies(), threads):
                table = self._parsed(block, done) if table is None else table
                frame = self.frame_of(table.columns, done)
                if not self.selection.keeps_empty_rows and _has_empty_row(
                    frame.iloc[:, : len(self._names)]
                ):
                    empty_row = rb"(?<![^\r\n])%s+(?![^\r\n])" % self._blank
                    block = bytearray(re.sub(empty_row, b"", block))
                    frame = self.frame_of(self._parsed(block, done).columns, done)
                done += len(frame)
                yield frame

    def blas_limit(self, width: int) -> AbstractContextManager[object]:
        # After even the smallest job BLAS's threads spin, on cores that the parsers need.
        return one_blas_thread() if width < _WIDE else nullcontext()

    @property
    def _blank(self) -> bytes:
        """A pattern for the characters of an empty row. In one column, "" is a missing value."""
        quote = '"' if len(self.header.names) > 1 else ""
        return f"[ \t\x1a{quote}{re.escape(self.header.separator)}]".encode()

    def _without_footer(self, block: bytearray) -> bytearray:
        """The last block, less any empty rows and notes at its end."""
        end = len(block)
        for line in reversed(block[-_SAMPLE_BYTES:].splitlines(keepends=True)):
            if not re.fullmatch(rb"(%s|```)*[\r\n]*" % self._blank, line):
                text = line.decode(errors="replace")
                cells = next(csv.reader([text], delimiter=self.header.separator))
                if line.count(b'"') % 2 or not (any(cells) and self.header.is_note(cells)):
                    break
            end -= len(line)
        return block[:end]

    def _if_clean(self, block: bytearray) -> tuple[bytearray, pa.Table | None]:
        """The block with its wanted columns, unless a row or a number needs a closer look."""
        self._check_quotes(block)
        plain = {at for at, own in zip(self._used, self._conventions, strict=False) if own.is_plain}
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


def _has_empty_row(frame: pd.DataFrame) -> bool:
    gaps = frame.iloc[:, 0].isna()
    return bool(gaps.any() and frame[gaps].isna().all(axis=1).any())
