"""Progress bars. They show on standard error if that is a terminal, once the work proves slow."""

import sys
from collections.abc import Iterable
from typing import Any


def progress_bar(total: int, title: str, unit: str, items: Iterable[Any] | None = None) -> Any:
    """A tqdm bar, or None where nobody would see it."""
    if not (sys.stderr and sys.stderr.isatty()):
        return None
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit=unit, delay=0.5)


def with_progress[Item](items: Iterable[Item], total: int, title: str) -> Iterable[Item]:
    """The same items, each counted as one fit."""
    bar = progress_bar(total, title, "fit", items)
    return items if bar is None else bar
