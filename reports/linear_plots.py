"""Plots of a regression: its curve and band, draws of the curve, its bases, and penalty paths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Curve:
    """The fit along one column, for one group of rows."""

    name: str | None
    grid: Vector
    band: Matrix
    """Shape (grid, 3): the predictive mean, and the ends of its interval."""
    draws: Matrix
    """Shape (draws, grid): the mean response under draws of the coefficients."""
    points: Matrix
    """Shape (n, 2)."""


def band_figure(curves: Sequence[Curve], x: str, y: str) -> Figure:
    """Each group's predictive mean and band, over its rows."""
    figure, axes = _over_rows(curves, x, y)
    for at, curve in enumerate(curves):
        (mean, lower, upper), colour = curve.band.T, style.colour(at)
        shade = None if curve.name else "95% of new rows"
        axes.fill_between(curve.grid, lower, upper, color=colour, alpha=0.15, lw=0, label=shade)
        axes.plot(curve.grid, mean, color=colour, lw=2, label=style.literal(curve.name or "mean"))
    style.legend(axes, _key_columns(curves))
    return figure


def draws_figure(curves: Sequence[Curve], x: str, y: str) -> Figure:
    """Curves that the posterior finds plausible."""
    figure, axes = _over_rows(curves, x, y)
    for at, curve in enumerate(curves):
        name, colour = style.literal(curve.name or "draws of the curve"), style.colour(at)
        axes.plot(curve.grid, curve.draws.T, color=colour, lw=0.8, alpha=0.35)
        axes.plot([], [], color=colour, label=name)
    style.legend(axes, _key_columns(curves))
    return figure


def bases_figure(grid: Vector, columns: Matrix, x: str) -> Figure:
    """Each column of a basis, shaped (grid, count)."""
    figure, axes = style.new_figure()
    axes.axhline(0, color=style.FAINT, lw=1)
    axes.plot(grid, columns, lw=1.3)
    style.label(axes, x, "basis function")
    return figure


def path_figure(slopes: pd.DataFrame, lam: float) -> Figure:
    """Each slope against the penalty, which indexes the rows. The largest are named."""
    figure, axes = style.new_figure()
    ordered = slopes.iloc[:, np.argsort(-slopes.abs().max().to_numpy(), kind="stable")]
    for at, (name, values) in enumerate(ordered.items()):
        if at < len(style.PALETTE):
            axes.plot(values, color=style.colour(at), lw=1.6, label=style.literal(name, 34))
        else:
            axes.plot(values, color=style.GREY, lw=0.7, alpha=0.5, zorder=1)
    if lam:
        axes.axvline(lam, color=style.INK, lw=1, ls="--", label="this fit")
    axes.set_xscale("log")
    style.label(axes, "penalty λ", "slope")
    style.legend(axes, columns=4 if max(map(len, slopes.columns)) < 12 else 2, size=8)
    return figure


def fitted_figure(fitted: Vector, residuals: Vector, y: str) -> Figure:
    """Residuals against fitted values."""
    figure, axes = style.new_figure()
    axes.axhline(0, color=style.INK, lw=1)
    axes.scatter(fitted, residuals, s=12, color=style.BLUE, alpha=style.opacity(len(fitted)), lw=0)
    style.label(axes, f"fitted {y}", "residual")
    return figure


def _over_rows(curves: Sequence[Curve], x: str, y: str) -> tuple[Figure, Axes]:
    figure, axes = style.new_figure()
    opacity = style.opacity(sum(len(curve.points) for curve in curves))
    for at, curve in enumerate(curves):
        shade = style.colour(at) if curve.name else style.GREY
        across, up = curve.points.T
        axes.scatter(across, up, s=12, color=shade, marker=style.marker(at), alpha=opacity, lw=0)
    if not any((curve.points[:, 0] % 1).any() for curve in curves):  # years, say
        axes.locator_params("x", integer=True)
    style.label(axes, x, y)
    return figure, axes


def _key_columns(curves: Sequence[Curve]) -> int:
    """As many as fit across the figure."""
    return int(np.clip(75 // (6 + max(len(curve.name or "") for curve in curves)), 1, 3))
