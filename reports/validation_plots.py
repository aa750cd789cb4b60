"""Choosing a model: scores side by side, losses by fold, evidence by size, bias and variance."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_NAMES, _MAX_DOTS = 12, 300


def difference_figure(differences: pd.Series, errors: pd.Series | None, meaning: str) -> Figure:
    """Each model's score less the best one's, with one and two standard errors."""
    figure, axes = style.new_rows(differences.index)
    rows, gaps = np.arange(len(differences)), differences.to_numpy(float)
    axes.axvline(0, color=style.GREY, linestyle="--", linewidth=1)
    if errors is not None:
        for multiple, width in ((2, 1.2), (1, 3.5)):
            reach = multiple * errors.to_numpy(float)
            name = f"± {multiple} se"
            axes.hlines(rows, gaps - reach, gaps + reach, style.BLUE, linewidth=width, label=name)
        style.legend(axes)
    axes.plot(gaps, rows, "o", color=style.INK, markerfacecolor="white", markeredgewidth=1.5)
    axes.locator_params("x", nbins=6)
    style.label(axes, x=meaning)
    return figure


def share_figure(shares: pd.DataFrame) -> Figure:
    """Bars of each model's share, one colour for each column."""
    figure, axes = style.new_rows(shares.index)
    height = 0.7 / shares.shape[1]
    for position, (name, column) in enumerate(shares.items()):
        rows = np.arange(len(shares)) - 0.35 + (position + 0.5) * height
        axes.barh(rows, column.fillna(0), height, color=style.colour(position), label=name)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(style.PERCENT)
    style.legend(axes)
    return figure


def fold_figure(losses: pd.Series, mean: float, se: float, loss: str) -> Figure:
    """Each fold's mean loss, over the mean of all rows."""
    figure, axes = style.new_figure()
    _estimate(axes, mean, se, "all rows ± 2 se")
    axes.plot(np.arange(len(losses)) + 1, losses, "o", markersize=4, label="one fold")
    axes.locator_params("x", integer=True)
    style.label(axes, x="fold", y=f"held-out {loss}")
    style.legend(axes)
    return figure


def validation_figure(
    scores: pd.Series, inner: pd.DataFrame, mean: float, se: float, loss: str, log: bool | None
) -> Figure:
    """Each model's inner score, beside the nested estimate of choosing the least."""
    figure, axes = style.new_figure()
    places, order = _along(axes, scores.index, log)
    _estimate(axes, mean, se, "nested ± 2 se")
    curves = axes.plot(places, inner.to_numpy()[:20, order].T, color=style.FAINT, linewidth=1)
    curves[0].set_label("in an outer fold")
    values = scores.to_numpy()[order]
    axes.plot(places, values, "o-", color=style.BLUE, markersize=3, label="on all rows")
    _ring(axes, places, values, int(values.argmin()), "chosen")
    style.label(axes, y=f"held-out {loss}")
    style.legend(axes, columns=2)
    return figure


def bias_variance_figure(table: pd.DataFrame, log: bool | None) -> Figure:
    """The parts of the error, and the test error, across the models."""
    figure, axes = style.new_figure()
    places, order = _along(axes, table.index, log)
    shown = table.iloc[order]
    curves = {
        "bias²": shown["bias2"],
        "variance": shown["variance"],
        "bias² + variance": shown["bias2"] + shown["variance"],
        "test error": shown["test_error"],
    }
    for position, (name, values) in enumerate(curves.items()):
        axes.plot(places, values, marker=style.marker(position), markersize=3, label=name)
    for name, key in (("bias² + variance", "least"), ("test error", None)):
        _ring(axes, places, curves[name].to_numpy(), int(curves[name].argmin()), key)
    axes.set_ylim(bottom=0)
    style.label(axes, y="mean squared error")
    style.legend(axes)
    return figure


def complexity_figure(
    sizes: Vector, log_evidence: Vector, item: str = "subset", unit: str = "terms"
) -> Figure:
    """The evidence against size, from models in order of falling evidence."""
    figure, axes = style.new_figure()
    counts, best = np.unique(sizes), []
    for count in counts:
        values = log_evidence[sizes == count] - log_evidence[0]
        best.append(values[0])
        shown = values[:: -(-len(values) // _MAX_DOTS)]
        name = f"a {item}" if count == counts[0] else None
        axes.plot(np.full(len(shown), count), shown, ".", color=style.GREY, alpha=0.35, label=name)
    axes.plot(counts, best, "o-", color=style.BLUE, markersize=4, label="best of its size")
    _ring(axes, counts, np.array(best), int(np.argmax(best)), "best")
    _compress_far_gaps(axes, np.ma.masked_invalid(log_evidence).min() - log_evidence[0])
    axes.locator_params("x", integer=True)
    style.label(axes, x=f"number of {unit}", y="log evidence, less the best")
    style.legend(axes)
    return figure


def gap_figure(series: Mapping[str, pd.DataFrame], score: str, *, in_nats: bool = True) -> Figure:
    """A line for each table of ``gap`` to the best and ``se``, indexed by numbers."""
    figure, axes = style.new_figure()
    whole = pd.concat(series.values())
    _along(axes, whole.index, None)
    for position, (name, table) in enumerate(series.items()):
        table = table.sort_index()
        places = table.index.to_numpy(float) + 0.06 * (position - (len(series) - 1) / 2)
        gaps, look = table["gap"].to_numpy(), f"{style.marker(position)}-"
        axes.errorbar(places, gaps, table["se"], fmt=look, ms=4, label=style.literal(name))
        if table["gap"].max() == whole["gap"].max():
            _ring(axes, places, gaps, int(np.nanargmax(gaps)), None)
    if in_nats:
        _compress_far_gaps(axes, whole["gap"].min())
    style.label(axes, y=f"{score}, less the best")
    if len(series) > 1:
        style.legend(axes, columns=4)
    return figure


def inclusion_figure(inclusion: pd.Series) -> Figure:
    """Each term's probability of being in the model, beside the half that it had beforehand."""
    ordered = inclusion.sort_values(ascending=False, kind="stable")
    figure, axes = style.new_rows(ordered.index)
    axes.barh(np.arange(len(ordered)), ordered, 0.6, color=style.BLUE)
    axes.axvline(0.5, color=style.GREY, linestyle="--", linewidth=1)
    axes.set_xlim(0, 1)
    axes.xaxis.set_major_formatter(style.PERCENT)
    style.label(axes, x="probability of inclusion (50% beforehand)")
    return figure


def _along(axes: Axes, names: pd.Index, log: bool | None) -> tuple[Vector, np.ndarray]:
    """Lay the models along the x axis. Returns their places, rising, and their order."""
    style.label(axes, x=names.name)
    if all(isinstance(name, numbers.Real) for name in names):
        values = names.to_numpy(dtype=float)
        if values.min() > 0 and (values.max() > 50 * values.min() if log is None else log):
            axes.set_xscale("log")
        elif not (values % 1).any():
            axes.locator_params("x", integer=True)
        return np.sort(values), np.argsort(values)
    order = np.arange(len(names))
    ticks = order[:: -(-len(names) // _MAX_NAMES)]
    labels = [style.literal(name, 18) for name in names[ticks]]
    axes.set_xticks(ticks, labels, rotation=30, ha="right", rotation_mode="anchor")
    return order.astype(float), order


def _compress_far_gaps(axes: Axes, lowest: float) -> None:
    """A poor model can lose hundreds of nats, which would flatten the part that matters."""
    if not -np.inf < lowest < -30:
        return
    top = axes.get_ylim()[1]
    axes.set_yscale("symlog", linthresh=10, linscale=1.5)
    # The last tick is near the lowest score, or the axis would be read as a linear one.
    far = [-(10**power) for power in range(1, int(np.log10(-lowest / 2)) + 1)]
    ticks = [0, -5, *far, round(lowest)]
    axes.set_yticks(ticks, [f"{tick:,}".replace("-", "−") for tick in ticks])
    axes.set_ylim(1.6 * lowest, min(top, 3.0))


def _estimate(axes: Axes, mean: float, se: float, name: str) -> None:
    if np.isfinite(mean + se):
        axes.axhspan(mean - 2 * se, mean + 2 * se, color=style.ORANGE, alpha=0.2, lw=0, label=name)
        axes.axhline(mean, color=style.ORANGE, linewidth=1.2)


def _ring(axes: Axes, places: Vector, values: Vector, at: int, name: str | None) -> None:
    axes.plot(places[at], values[at], "o", color=style.INK, mfc="none", markersize=10, label=name)
