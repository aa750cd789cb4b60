"""The one way in which files are written: whole or not at all, and never over data."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Buffer, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from bayesaudit.errors import InputError
from bayesaudit.io.files import path_of

MAX_PLACEHOLDER_BYTES = 200
"""A file of one line no longer than this holds no table, and any output may replace it."""


@dataclass(frozen=True)
class Output:
    """A kind of file that we write. It replaces only a file of its own kind.

    The contents decide, since a loaded fit does not know where its data lie, and a link or a
    second name would get past a list of paths.
    """

    name: str
    is_own: Callable[[Path], bool]

    def check(self, path: str | os.PathLike[str]) -> None:
        """Refuse a path that holds something else."""
        target = path_of(path)
        if not target.is_file():
            return
        if not os.access(target, os.R_OK | os.W_OK):
            raise InputError(f"Can't write the {self.name} '{path}': Permission denied.")
        is_short = target.stat().st_size <= MAX_PLACEHOLDER_BYTES
        if not ((is_short and len(target.read_bytes().splitlines()) < 2) or self.is_own(target)):
            raise InputError(
                f"Writing there would overwrite '{path}', which is not an earlier {self.name} and "
                "may hold data. Choose another name, or delete that file first."
            )

    def write(self, path: str | os.PathLike[str], content: Iterable[Buffer]) -> Path:
        """Write the pieces to ``path``. An earlier file stays whole until the new one is."""
        target = path_of(path)
        try:
            self.check(target)
            if target.exists() and not target.is_file():  # A pipe or device can't be replaced.
                with target.open("wb") as file:
                    file.writelines(content)
            else:
                _replace(target.resolve(), content)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(f"Can't write the {self.name} '{path}': {error.strerror}.") from error
        return target


def _replace(target: Path, content: Iterable[Buffer]) -> None:
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        if partial.exists():
            partial.unlink()


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(100).lstrip().lower().startswith((b"<!doctype html", b"<html"))


def _is_saved_fit(path: Path) -> bool:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            return FIT_GROUP in file
    except OSError:
        return False


FIT_GROUP = "bayesaudit"
"""The group of a netCDF file that restores a fit."""
PAGE, SAVED_FIT = Output("page", _is_page), Output("saved fit", _is_saved_fit)
