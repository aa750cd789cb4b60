"""A text file as blocks of UTF-8 that end where rows end."""

import bz2
import gzip
import lzma
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from bs4 import UnicodeDammit

from bayesaudit.errors import InputError, quoted

_ENCODINGS = ["utf-8", "cp1252"]
"""Those of a file with no byte-order mark."""
_SNIFFED_BYTES = 1 << 22
_LONGEST_CELL = 1 << 20


def _unzipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith(("__MACOSX", "."))]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise InputError(f"'{path.name}' must hold one file, not {quoted(names)}. Unpack it.")
        return archive.open(names[0])


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: pa.input_stream(path, compression="zstd"),
    ".zip": _unzipped,
}


def _opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(UNPACKERS.get(path.suffix.lower(), str)(path), compression=None)


def encoding_of(path: Path) -> str:
    """The encoding of a file's first lines."""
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
    return last if last - end > _LONGEST_CELL else end
