"""Marginal means and effects, each with its credible interval."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def level_name(column: Any, value: Any) -> str:
    """Such as ``dose = 0.5``."""
    return f"{column} = {_text(value)}"


def means_figure(panels: Mapping[str, pd.DataFrame], note: str, *, is_curve: bool) -> Figure:
    """Each table's means along the first level of its index, with a series for each of the rest."""
    figure, grid = style.new_grid(len(panels), size=style.SIZE)
    for axes, (name, table) in zip(grid, panels.items(), strict=True):
        others = table.index.names[1:]
        count = len(table) // table.index.get_level_values(0).nunique()
        for at in range(count):
            series = table.iloc[at::count]
            values = series.index[0][1:] if others else ()
            label = style.literal(", ".join(map(level_name, others, values)))
            (_band if is_curve else _points)(axes, series, label, at, count)
        style.label(axes, table.index.names[0], name)
        axes.grid(axis="y", color=style.FAINT, linewidth=0.7)
    _note(grid[0], note)
    if others:
        longest = max(map(len, grid[0].get_legend_handles_labels()[1]))
        style.legend(grid[0], columns=int(np.clip(60 // (longest + 4), 1, 3)))
    return figure


def effects_figure(table: pd.DataFrame, name: str, note: str, *, is_ratio: bool) -> Figure:
    """A row for each effect, beside the line of no effect. Ratios are on a log scale."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    figure, axes = style.new_rows(table.index)
    heights = np.arange(len(table))
    axes.axvline(float(is_ratio), color=style.GREY, linewidth=1)
    axes.hlines(heights, table["lower"], table["upper"], color=style.BLUE, linewidth=2)
    points = table["median" if is_ratio else "mean"]
    axes.plot(points, heights, "o", color=style.BLUE, markeredgecolor="white", markersize=7)
    if is_ratio:
        axes.set_xscale("log")
        span = np.divide(*axes.get_xlim()[::-1])
        steps = (1, 2, 5) if span < 500 else (1,)
        axes.xaxis.set_major_locator(LogLocator(subs=steps) if span > 6 else MaxNLocator(5))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter("{x:g}")
    style.label(axes, name)
    _note(axes, note)
    return figure


def _band(axes: Axes, series: pd.DataFrame, label: str, at: int, count: int) -> None:
    x = series.index.get_level_values(0)
    if isinstance(x, pd.TimedeltaIndex):
        x = x / pd.Timedelta(days=1)
    colour = style.colour(at)
    axes.fill_between(x, series["lower"], series["upper"], color=colour, alpha=0.2, linewidth=0)
    dashes = "--" if at >= len(style.PALETTE) else "-"
    axes.plot(x, series["mean"], dashes, color=colour, label=label)
    if isinstance(x, pd.DatetimeIndex):
        style.label_dates(axes)


def _points(axes: Axes, series: pd.DataFrame, label: str, at: int, count: int) -> None:
    names = [style.literal(_text(value), 24) for value in series.index.get_level_values(0)]
    x = np.arange(len(series)) + (at - (count - 1) / 2) * min(0.15, 0.7 / count)
    colour = style.colour(at)
    axes.vlines(x, series["lower"], series["upper"], color=colour, linewidth=2)
    if count > 1:  # Lines that are not parallel show an interaction.
        axes.plot(x, series["mean"], color=colour, linewidth=1, alpha=0.5)
    marker = style.marker(at)
    axes.plot(x, series["mean"], marker, color=colour, mec="white", markersize=7, label=label)
    is_crowded = len(names) * (max(map(len, names)) + 1) > 56
    axes.set_xticks(range(len(names)), names, rotation=90 * is_crowded)
    axes.set_xlim(-0.5, len(names) - 0.5)


def _note(axes: Axes, text: str) -> None:
    axes.set_title(text, color=style.GREY, fontsize=9, loc="right")


def _text(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
