"""Pictures of a mixture: its density, its ellipses and its rows' doubt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RADIUS = np.sqrt(-2 * np.log(0.05))
"""An ellipse of this many sds holds 95% of a Gaussian in the plane."""


def density(
    column: str,
    grid: Vector,
    parts: Matrix,
    band: Matrix | None,
    values: Vector | None,
    *,
    is_tile: bool,
) -> Figure:
    """One column's density: ``parts`` (K, grid) sum to it, and ``band`` (2, grid) bounds it."""
    figure, axes = style.new_figure((3.4, 2.3) if is_tile else style.SIZE)
    if values is not None:
        edges = _bin_edges(values, grid[0], grid[-1])
        heights = np.histogram(values, edges)[0] / (len(values) * np.diff(edges))
        axes.stairs(heights, edges, fill=True, color=style.FAINT, label="rows")
    if band is not None:
        axes.fill_between(grid, *band, color=style.GREY, alpha=0.35, lw=0, label="95% band")
    axes.plot(grid, parts.sum(axis=0), color=style.INK, label="mixture")
    for k, part in enumerate(parts if len(parts) > 1 else ()):
        name = f"component {k}" if len(parts) <= len(style.PALETTE) else None
        axes.plot(grid, part, color=style.colour(k), ls="--", lw=1.3, label=name)
    axes.set_xlim(grid[0], grid[-1])
    axes.set_ylim(bottom=0)
    style.label(axes, x=column, y="density")
    if not is_tile:
        style.legend(axes)
    return figure


def ellipses(
    columns: Sequence[str],
    estimate: tuple[Matrix, Array],
    draws: tuple[Array, Array] | None,
    shown: Positions,
    rows: tuple[Matrix, Positions] | None,
) -> Figure:
    """Two columns: the ``shown`` components' 95% ellipses over the rows and their labels.

    ``estimate`` holds means (K, 2) and covariances (K, 2, 2); ``draws`` some more of each.
    """
    figure, axes = style.new_figure((style.SIZE[0], 4.0))
    for k in range(len(estimate[0])):
        colour = style.colour(k)
        if rows is not None and (rows[1] == k).any():
            x, y = rows[0][rows[1] == k].T
            axes.scatter(x, y, s=11, color=colour, marker=style.marker(k), alpha=0.6, lw=0)
        if k in shown:
            axes.plot(
                *_outline(estimate[0][k], estimate[1][k]), color=colour, label=f"component {k}"
            )
    # A doubtful component's draws may lie far away, and must not set the view.
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    if draws:
        for k in shown:
            for mean, covariance in zip(*draws, strict=True):
                axes.plot(*_outline(mean[k], covariance[k]), c=style.colour(k), lw=0.6, alpha=0.2)
    style.label(axes, x=columns[0], y=columns[1])
    if len(estimate[0]) <= len(style.PALETTE):
        style.legend(axes, columns=2 if len(shown) == 4 else 3)
    else:  # Colours repeat, so a key would mislead.
        for k in shown:
            axes.annotate(str(k), estimate[0][k], ha="center", va="center", weight="bold", size=8)
    return figure


def uncertainty(columns: Sequence[str], values: Matrix, doubts: Vector) -> Figure:
    """Each row's chance of being in another cluster than its likeliest, over one or two columns."""
    figure, axes = style.new_figure((style.SIZE[0], 4.0 if len(columns) > 1 else style.SIZE[1]))
    name, order = "chance of another cluster", np.argsort(doubts)
    if len(columns) == 1:
        axes.scatter(values[:, 0], doubts, s=12, color=style.BLUE, alpha=0.6, lw=0)
        axes.set_ylim(-0.02, max(0.52, doubts.max() + 0.02))
        style.label(axes, x=columns[0], y=name)
        return figure
    dots = axes.scatter(
        values[order, 0],
        values[order, 1],
        s=9 + 110 * doubts[order],
        c=doubts[order],
        cmap="YlOrRd",
        vmin=0,
        vmax=max(0.5, doubts.max()),
        edgecolors=style.GREY,
        linewidths=0.4,
    )
    figure.colorbar(dots, ax=axes, label=name, location="bottom", aspect=35)
    style.label(axes, x=columns[0], y=columns[1])
    return figure


def _outline(mean: Vector, covariance: Matrix) -> Matrix:
    variances, directions = np.linalg.eigh(
        covariance / np.outer(*[np.sqrt(np.diag(covariance))] * 2)
    )
    angles = np.linspace(0, 2 * np.pi, 60)
    unit = directions * np.sqrt(np.maximum(variances, 0)) @ [np.cos(angles), np.sin(angles)]
    return mean[:, None] + _RADIUS * np.sqrt(np.diag(covariance))[:, None] * unit


def _bin_edges(values: Vector, low: float, high: float) -> Vector:
    """Bins that each hold the same number of steps, where the values are rounded."""
    width = (high - low) / np.clip(2.5 * np.sqrt(len(values)), 10, 80)
    distinct = np.unique(values)
    step = np.diff(distinct).min() if 1 < len(distinct) < len(values) / 2 else 0.0
    if step > width / 20:
        width = step * max(round(width / step), 1)
        low = distinct[0] - step / 2 - width * np.ceil((distinct[0] - low) / width)
    return np.arange(low, high + width, width)
