"""A classifier's decision regions, calibration, confusion matrix and reject curve."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_KEYS = 12
_TINT = 0.2


def regions(
    names: Sequence[str],
    ticks: Sequence[Vector],
    labels: Sequence[Any],
    decisions: Positions,
    probabilities: Matrix | None,
    points: Matrix,
    classes: Positions,
    title: str,
) -> Figure:
    """The decision at each node of a grid over one or two columns, with the rows on top.

    ``decisions`` and ``classes`` are positions in ``labels``; a rejection is −1. Over one column
    the ``probabilities`` are drawn too.
    """
    from matplotlib.colors import to_rgba

    figure, axes = style.new_figure((5.0, 3.9))
    fills = np.array(
        [*(to_rgba(style.colour(at), _TINT) for at in range(len(labels))), to_rgba(style.GREY, 0.4)]
    )
    heights = (ticks[1][0], ticks[1][-1]) if len(ticks) == 2 else (-0.2, 1.03)
    extent = (ticks[0][0], ticks[0][-1], *heights)
    picture = fills[decisions.reshape(-1, len(ticks[0]))]
    axes.imshow(picture, origin="lower", extent=extent, aspect="auto", interpolation="bilinear")
    size = float(np.clip(4000 / max(len(points), 1), 3, 16))
    for at, name in enumerate(labels):
        own, key = points[classes == at], style.literal(name, 24) if at < _MAX_KEYS else None
        look: dict[str, Any] = {"color": style.colour(at), "marker": style.marker(at)}
        if len(ticks) == 1:
            own = np.column_stack([own[:, 0], np.full(len(own), -0.04 - 0.16 * at / len(labels))])
            if probabilities is not None and at < probabilities.shape[1]:
                axes.plot(ticks[0], probabilities[:, at], color=style.colour(at))
        axes.scatter(own[:, 0], own[:, 1], size, linewidths=0, alpha=0.8, **look)
        if len(own):
            axes.plot([], [], linestyle="", label=key, **look)
        elif (decisions == at).any():
            axes.fill([], [], color=fills[at], label=key)
    if (decisions < 0).any():
        axes.fill([], [], color=fills[-1], label="rejected")
    axes.set(xlim=extent[:2], ylim=heights)
    if len(ticks) == 1:
        axes.set_yticks([] if probabilities is None else np.linspace(0, 1, 6))
    height = names[1] if len(ticks) == 2 else "probability" * (probabilities is not None)
    style.label(axes, names[0], height, title or None)
    style.legend(axes, columns=4)
    return figure


def calibration(curves: Mapping[int, pd.DataFrame], labels: Sequence[Any]) -> Figure:
    """For some classes by position: bins' ``predicted`` and ``observed`` shares, with limits."""
    figure, axes = style.new_figure((5.0, 3.9))
    axes.plot([0, 1], [0, 1], color=style.GREY, linewidth=1, linestyle="--")
    for at, bins in curves.items():
        axes.vlines(bins["predicted"], bins["lower"], bins["upper"], style.colour(at), alpha=0.4)
        shares, name = (bins["predicted"], bins["observed"]), style.literal(labels[at], 24)
        axes.plot(*shares, color=style.colour(at), marker=style.marker(at), ms=5, lw=1, label=name)
    axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    style.label(axes, "predicted probability of the class", "share of rows in the class")
    style.legend(axes, columns=4)
    return figure


def confusion(counts: pd.DataFrame) -> Figure:
    """Rows are true classes and columns decisions. Each cell is shaded by its share of its row."""
    figure, axes = style.new_figure((5.0, float(np.clip(1.6 + 0.45 * len(counts), 2.8, 5.0))))
    values = counts.to_numpy()
    shares = values / np.maximum(values.sum(axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    size = 10 if len(counts.columns) <= 6 else 7
    for (row, column), count in np.ndenumerate(values):
        ink = "white" if shares[row, column] > 0.6 else style.INK if count else style.FAINT
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=ink, fontsize=size)
    names = [style.literal(name, 18) for name in counts.columns]
    is_crowded = max(map(len, names)) * len(names) > 45
    slant: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(counts)), [style.literal(name, 18) for name in counts.index])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    style.label(axes, "decision", "true class")
    return figure


def rejection(
    rejected: Vector, errors: Vector, expected: Vector, marks: Mapping[float, int]
) -> Figure:
    """The error among the rows that are kept. ``marks`` gives thresholds their positions."""
    figure, axes = style.new_figure()
    axes.plot(rejected, errors, color=style.BLUE, label="observed")
    axes.plot(rejected, expected, color=style.GREY, linestyle="--", label="expected by the model")
    for threshold, at in marks.items():
        text, point = f"θ = {threshold:g}", (rejected[at], errors[at])
        axes.plot(*point, "o", color=style.BLUE, markersize=4, clip_on=False)
        axes.annotate(text, point, (4, 5), textcoords="offset points", fontsize=8, color=style.INK)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    top: Array = np.concatenate([errors, expected, [0.01]])
    axes.set(xlim=(0, 1), ylim=(-0.02 * top.max(), 1.15 * top.max()))
    style.label(axes, "share of rows rejected", "error among the rest")
    style.legend(axes)
    return figure
