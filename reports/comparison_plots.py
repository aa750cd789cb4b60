"""Models side by side."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesaudit.reports import style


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
    axes.xaxis.set_major_locator(MaxNLocator(4))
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
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.legend(axes)
    return figure
