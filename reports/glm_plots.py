"""Plots of a generalised or multilevel model: rows under a curve, and shrinkage."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BINS, _MAX_NAMED, _MAX_LEVELS, _MAX_EFFECTS = 10, 30, 150, 3


def add_rows(
    figure: Figure,
    x: Vector,
    y: Vector,
    series: Positions | None,
    counts: Vector | None,
    *,
    is_binned: bool,
) -> None:
    """Lay rows under a figure of means. Classes, or counted rows, are averaged in bins."""
    axes, counts = figure.axes[0], np.ones(len(x)) if counts is None else counts
    opacity = 0.9 if is_binned else style.opacity(len(x))
    rows = pd.DataFrame({"x": x, "y": y, "n": counts})
    for at, own in [(0, rows)] if series is None else rows.groupby(series):
        if is_binned:
            edges = np.quantile(own["x"], np.linspace(0, 1, min(_BINS, 1 + len(own) // 8), False))
            bins = (
                own["x"] if own["x"].nunique() <= _BINS else edges.searchsorted(own["x"], "right")
            )
            sums = own[["x", "y"]].mul(own["n"], axis=0).assign(n=own["n"]).groupby(bins).sum()
            own = sums.div(sums["n"], axis=0)
        colour, size = style.GREY if series is None else style.colour(at), 22 if is_binned else 12
        axes.scatter(
            own["x"], own["y"], size, colour, marker=style.marker(at), alpha=opacity, lw=0, zorder=1
        )
    if is_binned:
        axes.set_title("points: means of rows", color=style.GREY, fontsize=9, loc="left")


def shrinkage_figure(table: pd.DataFrame, group: str, link: str) -> Figure:
    """Each level's ``mean``, ``lower`` and ``upper``, and its estimate ``alone``, for each term."""
    terms = table.index.unique("term")[:_MAX_EFFECTS]
    order = np.argsort(table.xs(terms[0], level="term")["mean"].to_numpy(), kind="stable")
    count = len(order)
    order = order[np.linspace(0, count - 1, min(count, _MAX_LEVELS)).round().astype(int)]
    is_named, heights = count <= _MAX_NAMED, np.arange(len(order))
    size = (
        style.SIZE[0] if len(terms) == 1 else 3.8,
        max(3.0, 1.3 + 0.17 * min(count, _MAX_NAMED if is_named else 16)),
    )
    figure, grid = style.new_grid(len(terms), size)
    for axes, term in zip(grid, terms, strict=True):
        own = table.xs(term, level="term").iloc[order]
        axes.axvline(0, color=style.GREY, lw=0.8)
        axes.hlines(heights, own["lower"], own["upper"], color=style.BLUE, lw=1.2, alpha=0.45)
        dot = 5 if is_named else 2.5
        axes.plot(own["mean"], heights, "o", color=style.BLUE, ms=dot, label="estimate")
        if own["alone"].notna().any():
            left, right = axes.get_xlim()
            meaning = "from its own rows alone" + ", roughly" * bool(link)
            axes.plot(own["alone"], heights, "o", c=style.RED, mfc="none", ms=dot, label=meaning)
            # A level with one row can lie so far out that it would squash the rest.
            low, high = axes.get_xlim()
            axes.set_xlim(max(low, 2 * left - right), min(high, 2 * right - left))
        names = [style.literal(level, 20) for level in own.index]
        axes.set_yticks(*((heights, names) if is_named and axes is grid[0] else ([],)))
        style.label(axes, f"effect on {term}" + f", in {link} units" * bool(link))
    some = f"{len(order)} of " * (len(order) < count)
    shown = group if is_named else f"{some}{count:,} levels of {group}, in order"
    style.label(grid[0], y=shown)
    style.legend(grid[0])
    return figure
