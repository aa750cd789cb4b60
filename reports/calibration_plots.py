"""Calibration, by simulation or by leaving rows out, and prior sensitivity."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports import style


def rank_ecdfs(grid: Vector, excess: Mapping[str, Vector], band: Matrix) -> Figure:
    """For each quantity, its ranks' ECDF less the uniform one, in the band that chance allows."""
    figure, tiles = style.new_grid(len(excess))
    for axes, (name, line) in zip(tiles, excess.items(), strict=True):
        _draw_excess(axes, grid, line, band)
        style.label(axes, x="rank of the true value", title=name)
    return figure


def pit_figure(grid: Vector, excess: Vector, band: Matrix) -> Figure:
    """The same for the rows' leave-one-out probabilities."""
    figure, axes = style.new_figure()
    _draw_excess(axes, grid, excess, band)
    style.label(axes, x="probability below the held-out value")
    style.legend(axes)
    return figure


def sensitivity_figure(table: pd.DataFrame, threshold: float, most: int = 25) -> Figure:
    """The parameters that depend most on the prior, beside their dependence on the likelihood."""
    shown = table.nlargest(most, "prior")
    figure, axes = style.new_rows(list(shown.index))
    for column, colour, marker in (("prior", style.ORANGE, "o"), ("likelihood", style.BLUE, "s")):
        axes.plot(shown[column], range(len(shown)), marker, color=colour, label=column)
    axes.axvline(threshold, color=style.GREY, linestyle="--", linewidth=1, label="sensitive above")
    style.label(axes, x="sensitivity")
    style.legend(axes)
    return figure


def width_figure(changes: pd.Series) -> Figure:
    """The change in log evidence against the prior's width."""
    figure, axes = style.new_figure()
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.semilogx(changes.index, changes.to_numpy(), "o-", color=style.BLUE)
    axes.set_xticks(changes.index, [f"{width:g}×" for width in changes.index])
    axes.minorticks_off()
    style.label(axes, x="the prior's width", y="change in log evidence")
    return figure


def _draw_excess(axes: Axes, grid: Vector, excess: Vector, band: Matrix) -> None:
    is_outside = ((excess < band[0] - 1e-9) | (excess > band[1] + 1e-9)).any()
    axes.fill_between(grid, *band, color=style.FAINT, linewidth=0, label="what chance allows")
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.plot(grid, excess, color=style.RED if is_outside else style.BLUE, label="observed")
    axes.set_xlim(0, 1)
    style.label(axes, y="ECDF − uniform")
