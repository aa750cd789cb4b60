"""Checks of a model: against its data, of its calibration, and of its prior's influence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.inference.diagnostics.uniformity import GRID, EcdfDifference
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BANDS = {"90% of simulations": ((0.05, 0.95), 0.2), "50% of simulations": ((0.25, 0.75), 0.45)}
"""Each band's quantiles and opacity."""


def histogram_check(name: str, edges: Vector, observed: Vector, simulated: Matrix) -> Figure:
    """The share of the data in each bin, over the ``simulated`` shares, shaped (draws, bins)."""
    figure, axes = style.new_figure()
    for meaning, (ends, alpha) in _BANDS.items():
        lower, upper = np.quantile(simulated, ends, axis=0)
        axes.stairs(upper, edges, baseline=lower, fill=True, alpha=alpha, lw=0, label=meaning)
        axes.patches[-1].set_facecolor(style.BLUE)
    axes.stairs(observed, edges, color=style.INK, linewidth=1.5, label="data")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(style.PERCENT)
    axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
    axes.locator_params("x", nbins=5, integer=bool((edges % 1 == 0.5).all()))
    style.label(axes, x=name, y="share of rows")
    style.legend(axes, size=8.5)
    return figure


def share_check(name: str, values: Sequence[object], observed: Vector, simulated: Matrix) -> Figure:
    """The same for a response that takes a few values."""
    figure, axes = style.new_rows(values)
    rows = np.arange(len(values))
    for meaning, (ends, alpha) in _BANDS.items():
        lower, upper = np.quantile(simulated, ends, axis=0)
        axes.barh(rows, upper - lower, 0.5, lower, color=style.BLUE, alpha=alpha, label=meaning)
    axes.plot(observed, rows, "o", color=style.INK, label="data", clip_on=False)
    axes.use_sticky_edges = False
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(style.PERCENT)
    style.label(axes, x="share of rows", y=name)
    style.legend(axes, size=8.5)
    return figure


def quantile_figure(scores: Vector, expected: Vector, band: Matrix) -> Figure:
    """Sorted residuals against normal quantiles, over the ``band`` of chance, shaped (2, n)."""
    figure, axes = style.new_figure()
    axes.fill_between(expected, *band, color=style.FAINT, lw=0, label="what chance allows")
    axes.plot(expected, expected, color=style.GREY, lw=0.8)
    axes.scatter(expected, scores, s=12, color=style.BLUE, lw=0, label="rows")
    style.label(axes, "normal quantile", "quantile residual")
    style.legend(axes)
    return figure


def residual_figure(along: Vector, scores: Vector, name: str) -> Figure:
    """Residuals, with their mean and sd in bins of equal counts."""
    figure, axes = style.new_figure()
    axes.axhline(0, color=style.GREY, lw=0.8)
    opacity = style.opacity(len(scores))
    axes.scatter(along, scores, s=12, color=style.BLUE, alpha=opacity, lw=0, label="rows")
    edges = np.quantile(along, np.linspace(0, 1, int(np.clip(len(along) // 12, 2, 15)), False))
    bins = pd.DataFrame({"x": along, "z": scores}).groupby(edges.searchsorted(along, "right"))
    means, meaning = bins.mean(), "mean ± sd of neighbours"
    axes.errorbar(
        means["x"], means["z"], bins["z"].std(), fmt="o", ms=4, color=style.INK, lw=1, label=meaning
    )
    style.label(axes, name, "quantile residual")
    style.legend(axes)
    return figure


def rank_ecdfs(ecdfs: Mapping[str, EcdfDifference]) -> Figure:
    """For each quantity, its ranks' ECDF less the uniform one, in the band that chance allows."""
    figure, tiles = style.new_grid(len(ecdfs))
    for axes, (name, ecdf) in zip(tiles, ecdfs.items(), strict=True):
        _draw_ecdf(axes, ecdf)
        style.label(axes, x="rank of the true value", title=name)
    return figure


def pit_figure(ecdf: EcdfDifference) -> Figure:
    """The same for the rows' leave-one-out probabilities."""
    figure, axes = style.new_figure()
    _draw_ecdf(axes, ecdf)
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


def _draw_ecdf(axes: Axes, ecdf: EcdfDifference) -> None:
    colour = style.RED if ecdf.leaves_band else style.BLUE
    axes.fill_between(GRID, *ecdf.band, color=style.FAINT, linewidth=0, label="what chance allows")
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.plot(GRID, ecdf.values, color=colour, label="observed")
    axes.set_xlim(0, 1)
    style.label(axes, y="ECDF − uniform")
