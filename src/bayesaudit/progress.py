"""Progress bars. They show on standard error if that is a terminal, once the work proves slow."""

import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_IS_WANTED: ContextVar[bool | None] = ContextVar("progressbar", default=None)
_TITLES: ContextVar[list[str] | None] = ContextVar("titles", default=None)
_SLOW_SECONDS = 1.5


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
    if not _is_seen():
        return None
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit=unit, delay=0 if _IS_WANTED.get() else 0.5)


@contextmanager
def timer_shown(title: str) -> Iterator[None]:
    """The time taken so far, for slow work whose steps can't be counted. Also a decorator.

    Within another timer it only renames that one.
    """
    titles = _TITLES.get() or []
    is_first = not titles and _is_seen()
    titles.append(title)
    token, is_done = _TITLES.set(titles), threading.Event()
    clock = threading.Thread(target=_tick, args=(titles, is_done), daemon=True)
    if is_first:
        clock.start()
    try:
        yield
    finally:
        if is_first:
            is_done.set()
            clock.join()
        titles.pop()
        _TITLES.reset(token)


def _tick(titles: list[str], is_done: threading.Event) -> None:
    if is_done.wait(_SLOW_SECONDS):
        return
    from tqdm import tqdm

    form = "{desc}: {n:.0f} s\r"  # The return lets a warning write over it.
    with tqdm(desc=titles[-1], initial=_SLOW_SECONDS, bar_format=form, leave=False) as line:
        while not is_done.wait(0.5):
            line.set_description_str(titles[-1], refresh=False)
            line.update(0.5)


def _is_seen() -> bool:
    is_wanted = _IS_WANTED.get()
    return bool(sys.stderr and (sys.stderr.isatty() if is_wanted is None else is_wanted))


def with_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    """The same items, each counted as one fit."""
    bar = progress_bar(total, title, "fit", items)
    return items if bar is None else bar
