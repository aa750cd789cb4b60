"""A file, with the options that say how to read it."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from bayesaudit.errors import InputError, check_choice, check_count, suggestion


@dataclass(frozen=True)
class File:
    """What `read` returns. Nothing is read until a model asks for its columns."""

    path: Path
    sheet: str | int | None = None
    decimal: str | None = None
    separator: str | None = None
    missing: tuple[str, ...] | None = None
    encoding: str | None = None
    block_bytes: int | None = None
    typed: str = field(default="", compare=False, repr=False)
    """The path as the user gave it, which is all that a page may show."""

    @property
    def version(self) -> tuple[int, int] | None:
        """Changes when the file does."""
        status = self.path.stat() if self.path.exists() else None
        return (status.st_size, status.st_mtime_ns) if status else None


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    missing: str | Iterable[str] | None = None,
    encoding: str | None = None,
    block_bytes: int | None = None,
) -> File:
    """A file with reading options, accepted wherever ``data`` is. A plain path needs none.

    Parameters
    ----------
    path : str or path
        CSV or TSV (plain, .gz, .bz2, .xz, .zst or .zip), Parquet, or a workbook.
    sheet : str or int, optional
        A sheet's name, or its number counting from 1. By default, the one sheet that holds the
        model's columns.
    decimal : {".", ","}, optional
        The decimal mark, where a number like 1,250 could be read either way.
    separator : str, optional
        The character between the cells of a text file.
    missing : str or list of str, optional
        The words that mean a missing value, in place of the usual ones. An empty cell always
        does, so ``missing=""`` keeps ``NA`` as a category.
    encoding : str, optional
        For text that is not UTF-8, UTF-16 or Windows-1252.
    block_bytes : int, optional
        Read in blocks of about this size, however small the file is.

    Returns
    -------
    File
        The path and the options. Nothing is read until a model asks for its columns.

    Examples
    --------
    >>> ba.example("penguins").dropna().to_csv("penguins.csv", sep=";", decimal=",")
    >>> data = ba.read("penguins.csv", decimal=",")
    >>> ba.fit(ba.LinearRegression("body_mass_g ~ bill_length_mm"), data).n_rows
    333
    """
    if sheet is not None and not isinstance(sheet, str):
        check_count("sheet", sheet)
    if decimal is not None:
        check_choice("decimal", decimal, (".", ","))
    separator = "\t" if separator in ("\\t", "tab") else separator
    if separator is not None and separator not in set("\t !#$%&*,/:;@^|~"):
        raise InputError(f"separator must be one character, such as ';' or tab, not {separator!r}.")
    if encoding is not None:
        try:
            b"    ".decode(encoding, "ignore")
        except (LookupError, TypeError):
            raise InputError(f"encoding={encoding!r} is not known. Try 'cp1250', say.") from None
    if block_bytes is not None:
        check_count("block_bytes", block_bytes)
    if missing is not None:
        is_list = isinstance(missing, Iterable) and not isinstance(missing, str)
        missing = tuple(map(str, missing)) if is_list else (str(missing),)
    options = sheet, decimal, separator, missing, encoding, block_bytes
    return File(existing(path), *options, typed=os.fspath(path))


def path_of(path: str | os.PathLike[str]) -> Path:
    """A user's path, in which ``~`` is their home."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the path of a file, not {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def existing(path: str | os.PathLike[str]) -> Path:
    """The absolute path of a file that can be read more than once."""
    found = Path(os.path.abspath(path_of(path)))
    if os.path.isdir(found):
        raise InputError(
            f"'{path}' is a folder. Name one file; for data in many, pass a Dask DataFrame."
        )
    if not os.path.exists(found):
        beside = glob.glob("*.*", root_dir=found.parent)
        hint = suggestion(found.name, beside) if beside else "Check the path."
        raise InputError(f"There is no file '{os.fspath(path)[:200]}'. {hint}")
    if not os.path.isfile(found):
        raise InputError(f"'{path}' can be read only once. Save it as a file first.")
    return found
