"""One self-contained page: a verdict, then sections of panels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesaudit.errors import InputError
from bayesaudit.io.writing import PAGE
from bayesaudit.reports.briefs import Brief, template

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Panel:
    """A titled figure, table or text. All text is plain: the page escapes it."""

    title: str
    text: str = ""
    """How to read it and what to do about it. A blank line starts a new paragraph."""
    figure: Figure | None = None
    table: pd.DataFrame | None = None
    """Unrounded: the page formats the numbers, and cuts a very long table short."""
    alt: str = ""
    """What the figure shows, for those who can't see it. The title stands in if it is empty."""
    tiles: tuple[tuple[str, Figure], ...] = ()
    """Small figures, each with its alternative text, that reflow to the page's width."""


FAILURES = (ValueError, ArithmeticError, MemoryError, RuntimeError)
"""What extreme numbers, a large model or a user's graph can raise. No page is lost to one."""


def unavailable(title: str, error: Exception) -> Panel:
    """What stands for a panel that could not be made."""
    cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
    return Panel(title, f"This could not be made. {cause.strip().splitlines()[0]}")


def attempted(title: str, make: Callable[..., list[Panel]], *arguments: Any) -> list[Panel]:
    """The panels that ``make`` gives, or else one that says why there are none."""
    try:
        return make(*arguments)
    except FAILURES as error:
        return [unavailable(title, error)]


@dataclass(frozen=True, eq=False)
class Section:
    """Panels under one heading."""

    title: str
    panels: Sequence[Panel]


@dataclass(frozen=True, eq=False)
class Page:
    """A report on one fit, audit or comparison."""

    kind: str
    brief: Brief
    """Its table is not shown, unless a panel holds it too."""
    sections: Sequence[Section]
    doubts: Sequence[str] = ()
    """The checks of the model that failed, which the verdict does not cover."""

    def html(self) -> str:
        """The whole document. It holds no script and refers to nothing outside itself."""
        from bayesaudit.reports.pictures import Picture, embed

        def drawn(figure: Figure) -> Picture | None:
            try:
                return embed(figure)
            except FAILURES:
                return None

        return template("page.jinja").render(page=self, brief=self.brief, embed=drawn)

    def write(self, path: str | PathLike[str]) -> Path:
        """Write the document to ``path``."""
        return PAGE.write(path, [self.html().encode(errors="replace")])
