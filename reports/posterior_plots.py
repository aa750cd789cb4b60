"""Posteriors one parameter at a time, and how far each method is from a reference."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.numerics.arrays import Vector
from bayesaudit.reports import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_DASHES = ("-", (0, (5, 1.5)), (0, (1.2, 1.2)), (0, (5, 1.5, 1, 1.5)))
_FARTHEST = 100.0
"""A wilder error or ratio is drawn here, so that the others can still be told apart."""
_TALLEST = 2.2
"""A curve is cut at this many times the main one's height, which a spike would flatten."""


@dataclass(frozen=True, eq=False)
class Marginal:
    """One method's marginal posterior of one parameter: a density, or else a single value."""

    method: str
    values: Vector
    density: Vector | None = None


@dataclass(frozen=True, eq=False)
class Parameter:
    """A parameter's main posterior, which is filled, and the others to draw over it."""

    name: str
    main: Marginal
    others: Sequence[Marginal] = ()
    interval: tuple[float, float] | None = None


def density_grid(parameters: Sequence[Parameter]) -> Figure:
    """All the parameters in one figure."""
    figure, cells = style.new_grid(len(parameters))
    for axes, parameter in zip(cells, parameters, strict=True):
        _draw_densities(axes, parameter)
    if parameters[0].others:
        style.legend(cells[0], columns=min(2 * len(cells), 6))
    return figure


def density_tile(parameter: Parameter) -> Figure:
    """One parameter in a small figure, without a key."""
    figure, axes = style.new_figure((3.4, 2.0))
    # With no y axis the margins are known, and a page's dozen tiles need not be measured.
    figure.set_layout_engine("none")
    axes.set_position((0.07, 0.19, 0.86, 0.67))
    _draw_densities(axes, parameter)
    return figure


def density_key(parameter: Parameter) -> Figure:
    """The key that the tiles share."""
    lines = (len(parameter.others) + 4) // 4
    figure, axes = style.new_figure((style.SIZE[0], 0.12 + 0.22 * lines))
    _draw_densities(axes, parameter)
    style.legend(axes, columns=4)
    axes.remove()
    figure.set_layout_engine("none")
    return figure


def estimate_figure(estimates: pd.Series) -> Figure:
    """Point estimates, a row each."""
    figure, axes = style.new_rows(estimates.index)
    axes.axvline(0, color=style.GREY, linewidth=0.8)
    axes.plot(estimates.to_numpy(), range(len(estimates)), "o", color=style.BLUE)
    axes.locator_params("x", nbins=6)
    style.label(axes, x="estimate")
    return figure


def mean_error_figure(errors: pd.Series, limits: tuple[float, float]) -> Figure:
    """Each method's largest error in a mean, over the zones of the verdicts."""
    errors = errors.clip(upper=_FARTHEST)
    figure, axes = _zoned(errors, (0, limits[0]), (0, limits[1]))
    axes.set_xscale("symlog", linthresh=limits[0], linscale=0.6)
    largest = max(2.5, 1.6 * errors.max())
    axes.set_xticks([tick for tick in (0, *limits, 2, 10, _FARTHEST) if tick < largest])
    axes.set_xlim(0, largest)
    _plain_ticks(axes, "largest error in a mean, in reference sds")
    return figure


def sd_ratio_figure(
    ratios: pd.Series, trusted: tuple[float, float], tolerated: tuple[float, float]
) -> Figure:
    """Each method's worst ratio of sds, over the zones of the verdicts."""
    ratios = ratios.clip(1 / _FARTHEST, _FARTHEST)
    figure, axes = _zoned(ratios, trusted, tolerated)
    axes.set_xscale("log")
    least, largest = min([0.6, *ratios]) / 1.25, max([1.7, *ratios]) * 1.25
    is_narrow = largest / least < 150
    ticks = (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50) if is_narrow else np.logspace(-2, 2, 5)
    axes.set_xticks([tick for tick in ticks if least < tick < largest])
    axes.set_xlim(least, largest)
    axes.axvline(1, color=style.GREY, linewidth=0.8)
    _plain_ticks(axes, "sd ÷ reference sd, where furthest from 1")
    return figure


def _zoned(
    values: pd.Series, trusted: tuple[float, float], tolerated: tuple[float, float]
) -> tuple[Figure, Axes]:
    figure, axes = style.new_rows(values.index)
    axes.axvspan(*tolerated, color="#FDF0D2", linewidth=0, label="caution", zorder=0)
    axes.axvspan(*trusted, color="#C9EBDE", linewidth=0, label="trust", zorder=0)
    axes.plot(values.to_numpy(float), range(len(values)), "o", color=style.INK, clip_on=False)
    style.legend(axes)
    return figure, axes


def _plain_ticks(axes: Axes, meaning: str) -> None:
    beyond = {1 / _FARTHEST: "≤", _FARTHEST: "≥"}
    axes.xaxis.set_major_formatter(lambda value, _: beyond.get(value, "") + f"{value:g}")
    axes.minorticks_off()
    style.label(axes, x=meaning)


def _draw_densities(axes: Axes, parameter: Parameter) -> None:
    main = parameter.main
    shade = style.GREY if parameter.others else style.BLUE
    name = style.literal(main.method)
    if main.density is None:
        axes.axvline(main.values[0], color=shade, linewidth=2, label=name)
    else:
        axes.fill_between(main.values, main.density, color=shade, alpha=0.25, lw=0, label=name)
        if parameter.interval:
            inside = np.linspace(*parameter.interval, 120)
            height = np.interp(inside, main.values, main.density)
            axes.fill_between(inside, height, color=shade, alpha=0.3, linewidth=0)
            axes.plot(main.values, main.density, color=shade, linewidth=1.3)
    for position, curve in enumerate(parameter.others):
        name = style.literal(curve.method)
        look: dict[str, Any] = {"color": style.colour(position), "label": name}
        if curve.density is None:
            axes.plot(curve.values, [0], style.marker(position), clip_on=False, zorder=5, **look)
        else:
            dashes = _DASHES[position % len(_DASHES)]
            values, density = np.pad(curve.values, 1, "edge"), np.pad(curve.density, 1)
            axes.plot(values, density, linestyle=dashes, linewidth=1.4, **look)
    top = axes.get_ylim()[1]
    axes.set_ylim(0, top if main.density is None else min(top, _TALLEST * main.density.max()))
    axes.yaxis.set_visible(False)
    axes.spines["left"].set_visible(False)
    axes.locator_params("x", nbins=4, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3)
    axes.ticklabel_format(axis="x", scilimits=(-4, 6))
    style.label(axes, title=style.shortened(parameter.name, 34))
