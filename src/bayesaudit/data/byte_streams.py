"""A text file as blocks of UTF-8 that end where rows end."""

import codecs
import importlib
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer
import pyarrow as pa

from bayesaudit.errors import InputError, quoted

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MODULES = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
COMPRESSED = (*_MODULES, ".zst", ".zip")


def open_bytes(path: Path) -> Any:
    """The file's bytes, decompressed."""
    suffix = path.suffix.lower()
    if suffix in _MODULES:
        return importlib.import_module(_MODULES[suffix]).open(path)
    if suffix == ".zst":
        return pa.input_stream(path, compression="zstd")
    if suffix != ".zip":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.startswith(("__MACOSX", "."))]
        names = [name for name in names if not name.endswith("/")]
        if len(names) != 1:
            raise InputError(f"'{path.name}' must hold one file, not {quoted(names)}. Unpack it.")
        return archive.open(names[0])


def encoding_of(start: bytes, is_whole: bool) -> str:
    """The encoding of a file that starts with these bytes."""
    if not is_whole:
        # Cut between characters: at a line end, and after whole pairs of bytes in UTF-16.
        end = max(start.rfind(b"\n"), start.rfind(b"\r"), 2)
        start = start[: end - end % 2 if b"\0" in start[:8] else end]
    # A table is no prose, so symbols count for nothing against an encoding: the order decides.
    found = charset_normalizer.from_bytes(start, cp_isolation=_ENCODINGS, threshold=math.inf)
    if not found:
        raise UnicodeError
    return codecs.lookup(min((match.encoding for match in found), key=_ENCODINGS.index)).name


def utf8_blocks(stream: Any, encoding: str, size: int) -> Iterator[tuple[bytearray, bool]]:
    """Whole rows, about ``size`` bytes at a time, and whether they are the last."""
    if encoding != "utf-8":
        stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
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
    # No cell is a megabyte long: that was a lone quote, such as an inch mark.
    return last if last - end > 1 << 20 else end
