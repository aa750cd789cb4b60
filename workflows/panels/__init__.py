"""Each family's own plots. A module in this folder registers them for its type of `Problem`.

@fit_panels.register(MixtureProblem)
def _(problem: MixtureProblem, fit: Result) -> list[Panel]: ...
"""

import importlib
import pkgutil
from functools import singledispatch
from typing import Any

from matplotlib.figure import Figure

from bayesaudit.models.problem import Problem
from bayesaudit.reports.page import Panel


@singledispatch
def fit_panels(problem: Problem, fit: Any) -> list[Panel]:
    """The family's panels on a fit's page. ``problem.dataset`` is None for a loaded fit."""
    return []


@singledispatch
def main_figure(problem: Problem, fit: Any) -> Figure | None:
    """The figure of ``fit.plot(**options)``, or None for the parameters' posteriors."""
    return None


@singledispatch
def comparison_panels(problem: Problem, comparison: Any) -> list[Panel]:
    """The family's panels on a comparison's page. ``problem`` is the best model's."""
    return []


for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
