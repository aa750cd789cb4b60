"""Progress bars. They show on standard error if that is a terminal, once the work proves slow."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_IS_WANTED: ContextVar[bool | None] = ContextVar("progressbar", default=None)


@contextmanager
def progress_shown(progressbar: object) -> Iterator[None]:
    """Meanwhile bars show anywhere, or nowhere. None changes nothing."""
    token = _IS_WANTED.set(_IS_WANTED.get() if progressbar is None else bool(progressbar))
    try:
        yield
    finally:
        _IS_WANTED.reset(token)


def progress_bar(total: int, title: str, unit: str, items: Iterable[Any] | None = None) -> Any:
    """A tqdm bar, or None where nobody would see it."""
    is_wanted = _IS_WANTED.get()
    if not (sys.stderr and (sys.stderr.isatty() if is_wanted is None else is_wanted)):
        return None
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit=unit, delay=0 if is_wanted else 0.5)


def with_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    """The same items, each counted as one fit."""
    bar = progress_bar(total, title, "fit", items)
    return items if bar is None else bar
