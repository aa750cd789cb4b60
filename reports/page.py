"""A self-contained page of panels, and the brief that heads it or stands in for it."""

from __future__ import annotations

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.io.writing import PAGE
from bayesaudit.reports.tables import as_text, printable, typeset

if TYPE_CHECKING:
    import jinja2
    import pandas as pd
    from matplotlib.figure import Figure

FAILURES = (ValueError, ArithmeticError, MemoryError, RuntimeError)
"""What extreme numbers, a large model or a user's graph can raise. No page is lost to one."""
_MAX_MARKS, _MAX_VERTICES = 400, 5000
# Text stays text, so the browser's fonts draw any script. The salt makes pages reproducible.
_SVG = {
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesaudit",
    "svg.image_inline": True,
    "savefig.facecolor": "white",
    "savefig.bbox": None,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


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
    code: str = ""
    """Lines of a program."""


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


class Banner(NamedTuple):
    """What the model checks found. It stands apart from the verdict on the computation."""

    tone: str
    tally: str
    remarks: Sequence[str]
    subject: str = "Model checks"

    @property
    def headline(self) -> str:
        meaning = {"caution": " The model may not suit the data."}.get(self.tone, "")
        return f"{self.subject}: {self.tally}.{meaning}"

    def lines(self) -> list[str]:
        """For a terminal."""
        return [self.headline, *(_wrapped(f"  - {remark}", "    ") for remark in self.remarks)]


def _wrapped(line: str, indent: str) -> str:
    return textwrap.fill(printable(line), 100, subsequent_indent=indent, break_on_hyphens=False)


@dataclass(frozen=True, eq=False)
class Brief:
    """The head of a page, and all that a notebook or a terminal shows."""

    title: str
    tone: str
    """A verdict, or ``"neutral"``."""
    headline: str
    reasons: Sequence[str]
    facts: Sequence[tuple[str, str]]
    table: pd.DataFrame
    model: Banner | None = None

    def html(self) -> str:
        """A fragment for a notebook's cell."""
        return _template("card.jinja").render(brief=self)

    def text(self) -> str:
        """Lines for a terminal."""
        facts = "; ".join(f"{name}: {value}" for name, value in self.facts)
        lines = self.headline, *(f"- {reason}" for reason in self.reasons)
        verdict = [_wrapped(line, "  ") for line in lines]
        verdict += ["", *self.model.lines()] if self.model else []
        return "\n".join([printable(self.title), facts, "", *verdict, "", as_text(self.table)])


@dataclass(frozen=True, eq=False)
class Page:
    """A report on one fit, audit or comparison."""

    kind: str
    brief: Brief
    """Its table is not shown, unless a panel holds it too."""
    sections: Mapping[str, Sequence[Panel]]
    """By heading. One without panels is left out."""

    def html(self) -> str:
        """The whole document. It holds no script and refers to nothing outside itself."""
        return _template("page.jinja").render(page=self, brief=self.brief, embed=_embedded)

    def write(self, path: str | PathLike[str]) -> Path:
        """Write the document to ``path``."""
        return PAGE.write(path, [self.html().encode(errors="replace")])


class Picture(NamedTuple):
    """A data address, and the image's natural size in CSS pixels."""

    source: str
    width: int
    height: int


def embed(figure: Figure) -> Picture:
    """Draw the figure as SVG, with dense layers as pixels so that its size stays bounded."""
    import matplotlib

    _rasterise_dense_layers(figure)
    drawing = io.BytesIO()
    with matplotlib.rc_context(_SVG), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        if engine := figure.get_layout_engine():
            # Left to savefig, the layout would cost a whole extra drawing.
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(drawing, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    width, height = figure.get_size_inches() * 96
    encoded = base64.b64encode(drawing.getvalue()).decode("ascii")
    return Picture(f"data:image/svg+xml;base64,{encoded}", round(width), round(height))


def _rasterise_dense_layers(figure: Figure) -> None:
    for axes in figure.axes:
        for line in axes.lines:
            most = _MAX_VERTICES if line.get_marker() in ("None", "", None) else _MAX_MARKS
            if np.size(line.get_xdata()) > most:
                line.set_rasterized(True)
        for layer in axes.collections:
            paths = layer.get_paths()
            marks = max(len(np.asarray(layer.get_offsets())), len(paths))
            if marks > _MAX_MARKS or sum(map(len, paths)) > _MAX_VERTICES:
                layer.set_rasterized(True)


def _embedded(figure: Figure) -> Picture | None:
    try:
        return embed(figure)
    except FAILURES:
        return None


@cache
def _template(name: str) -> jinja2.Template:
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
