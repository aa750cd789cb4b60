"""The look of every plot: figures that leave pyplot alone, colours, and literal text."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING

from bayesaudit.reports.tables import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which every kind of colour blindness can tell apart.
BLUE, ORANGE, RED = "#0072B2", "#E69F00", "#D55E00"
PALETTE = (BLUE, ORANGE, "#009E73", RED, "#CC79A7", "#56B4E9", "#C9BC1F")
INK, GREY, FAINT = "#1F2933", "#66727F", "#DDE2E7"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
PERCENT = "{x:.0%}"
SIZE = (5.0, 3.4)
"""Inches. At this size a figure fills half of a page's width and is still legible on a phone."""


def colour(position: int) -> str:
    """The colour of the series at this position."""
    return PALETTE[position % len(PALETTE)]


def marker(position: int) -> str:
    """A marker to go with `colour`, so that series also differ in black and white."""
    return MARKERS[position % len(MARKERS)]


def opacity(count: int) -> float:
    """Of each of so many dots."""
    return min(max(10 / math.sqrt(count or 1), 0.15), 0.8)


def shortened(text: object, most: int) -> str:
    """At most ``most`` characters. The end is kept too, as it often holds a name's index."""
    whole = str(text)
    if len(whole) <= most:
        return whole
    return f"{whole[: most // 2]}…{whole[len(whole) - (most - 1) // 2 :]}"


def literal(text: object, most: int = 48) -> str:
    """A user's text as matplotlib must be given it to draw it as written, cut to ``most``."""
    shown = printable(shortened(text, most))
    # Legends skip a label that starts with an underscore, so a space of no width goes first.
    return ("\u200b" if shown.startswith("_") else "") + shown.replace("$", r"\$")


def new_figure(size: tuple[float, float] = SIZE) -> tuple[Figure, Axes]:
    """A figure with one pair of axes."""
    figure, (axes,) = new_grid(1, size=size)
    return figure, axes


def new_rows(names: Collection[object]) -> tuple[Figure, Axes]:
    """A figure with a named row at each of the heights 0, 1, …, from the top down."""
    labels = [textwrap.wrap(shortened(name, 72), 26) or [""] for name in names]
    height = 0.16 + 0.15 * max(map(len, labels), default=1)
    figure, axes = new_figure((SIZE[0], 1.2 + height * max(len(names), 3)))
    axes.set_yticks(range(len(names)), ["\n".join(map(literal, lines)) for lines in labels])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color=FAINT, linewidth=0.7)
    axes.tick_params(axis="y", length=0, pad=7)
    axes.spines["left"].set_visible(False)
    return figure, axes


def new_grid(count: int, size: tuple[float, float] = (3.2, 2.4)) -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` axes, each of ``size`` inches, in rows of up to three."""
    from matplotlib.figure import Figure

    columns = 2 if count == 4 else min(3, count)
    rows = math.ceil(count / columns)
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained", facecolor="white")
    # pyplot does not track it, so it needs no closing, but it must be told how to show itself.
    vars(figure).update(_repr_png_=partial(_png, figure), show=partial(_show, figure))
    cells = list(figure.subplots(rows, columns, squeeze=False).flat)
    for unused in cells[count:]:
        unused.remove()
    return figure, [_restyled(axes) for axes in cells[:count]]


def _png(figure: Figure) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def _show(figure: Figure, warn: bool = True) -> None:
    from matplotlib import pyplot

    pyplot.figure(figure)
    pyplot.show()


def _restyled(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(color=GREY, labelcolor=INK, labelsize=9, length=3)
    axes.set_prop_cycle(color=PALETTE)
    axes.set_axisbelow(True)
    axes.set_facecolor("white")
    return axes


def label(axes: Axes, x: object = None, y: object = None, title: object = None) -> None:
    """Name the axes. The texts are drawn as written."""
    if x is not None:
        axes.set_xlabel(literal(x, 64), color=INK, fontsize=10)
    if y is not None:
        axes.set_ylabel(literal(y), color=INK, fontsize=10)
    if title is not None:
        axes.set_title(literal(title, 64), color=INK, fontsize=10, fontweight="bold", loc="left")


def label_dates(axes: Axes) -> None:
    """Show dates, or days since 1970, along the bottom."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def legend(axes: Axes, columns: int = 3, size: float = 9) -> None:
    """Put the key to these axes under the figure, where it hides no data."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.legend(
        *axes.get_legend_handles_labels(),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=size,
        labelcolor=INK,
        columnspacing=1.2,
        handlelength=1.6,
    )
