"""Checks of a model against its data."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports import style


def histogram_check(name: str, edges: Vector, observed: Vector, simulated: Matrix) -> Figure:
    """The share of the data in each bin, over the 5, 25, 75 and 95% points of simulated shares."""
    figure, axes = style.new_figure()
    for band, alpha, share in (((0, 3), 0.2, 90), ((1, 2), 0.45, 50)):
        lower, upper = simulated[list(band)]
        meaning = f"{share}% of simulations"
        axes.stairs(upper, edges, baseline=lower, fill=True, alpha=alpha, lw=0, label=meaning)
        axes.patches[-1].set_facecolor(style.BLUE)
    axes.stairs(observed, edges, color=style.INK, linewidth=1.5, label="data")
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=bool((edges % 1 == 0.5).all())))
    style.label(axes, x=name, y="share of rows")
    style.legend(axes, size=8.5)
    return figure


def share_check(name: str, values: Sequence[object], observed: Vector, simulated: Matrix) -> Figure:
    """The same for a response that takes a few values."""
    figure, axes = style.new_rows(values)
    rows = np.arange(len(values))
    for band, alpha, share in (((0, 3), 0.2, 90), ((1, 2), 0.45, 50)):
        lower, upper = simulated[list(band)]
        meaning = f"{share}% of simulations"
        axes.barh(rows, upper - lower, 0.5, lower, color=style.BLUE, alpha=alpha, label=meaning)
    axes.plot(observed, rows, "o", color=style.INK, label="data", clip_on=False)
    axes.use_sticky_edges = False
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.label(axes, x="share of rows", y=name)
    style.legend(axes, size=8.5)
    return figure
