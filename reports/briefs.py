"""The short form of a result: its verdict, a few facts and one table."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from bayesaudit.reports.tables import as_text, printable, typeset

if TYPE_CHECKING:
    import jinja2
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Banner:
    """What a reader must know first."""

    tone: str
    """A verdict, or ``"neutral"``."""
    headline: str
    reasons: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Brief:
    """The head of a page, and all that a notebook or a terminal shows."""

    title: str
    banner: Banner
    facts: Sequence[tuple[str, str]]
    table: pd.DataFrame

    def html(self) -> str:
        """A fragment for a notebook's cell."""
        return template("card.jinja").render(brief=self)

    def text(self) -> str:
        """Lines for a terminal."""
        facts = "; ".join(f"{name}: {value}" for name, value in self.facts)
        verdict = [
            textwrap.fill(printable(line), 100, initial_indent=mark, subsequent_indent="  ")
            for mark, line in (
                ("", self.banner.headline),
                *(("- ", r) for r in self.banner.reasons),
            )
        ]
        return "\n".join([printable(self.title), facts, "", *verdict, "", as_text(self.table)])


@cache
def template(name: str) -> jinja2.Template:
    """A template of this folder, which escapes every value that it is given."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["typeset"] = typeset
    return environment.get_template(name)
