"""Each family's own plots.

The module ``NAME.py`` here draws the problems of ``models/NAME``. It subclasses `FamilyPlots`, and
is imported when the first of them is drawn.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bayesaudit.errors import InputError, check_choice
from bayesaudit.models.problem import Problem
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.results import ComparisonResult, Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REGISTERED: dict[type, type[FamilyPlots[Any]]] = {}


@dataclass(frozen=True, eq=False)
class FamilyPlots[P: Problem]:
    """``class Own(FamilyPlots[OwnProblem], of=OwnProblem)`` registers a family's plots."""

    problem: P
    """Its ``dataset`` is None if the fit was saved without its rows."""
    fit: Result

    def __init_subclass__(cls, of: type) -> None:
        super().__init_subclass__()
        _REGISTERED[of] = cls

    def figure(self) -> Figure | None:
        """That of `Fit.plot`, whose options are its keywords. None draws the posteriors."""
        return None

    def panels(self) -> list[Panel]:
        """The family's part of a fit's page."""
        return []

    def comparison_panels(self, comparison: ComparisonResult[Result]) -> list[Panel]:
        """Its part of the page of a comparison in which this fit ranks first."""
        return []


def plots_for(fit: Result) -> FamilyPlots[Any]:
    """The plots registered for the class of the fit's problem, or for its nearest base."""
    for kind in type(fit.problem).__mro__:
        family = kind.__module__.removeprefix("bayesaudit.models.").partition(".")[0]
        if Path(__file__).with_name(f"{family}.py").is_file():
            importlib.import_module(f"{__name__}.{family}")
        if kind in _REGISTERED:
            return _REGISTERED[kind](fit.problem, fit)
    return FamilyPlots(fit.problem, fit)


def one_or_two(columns: str | Sequence[str], choices: Sequence[str]) -> list[int]:
    """The positions among ``choices`` of the names in a plot's ``columns`` option."""
    names = [columns] if isinstance(columns, str) else list(columns)
    if not 0 < len(set(names)) == len(names) <= 2:
        raise InputError(f"columns must name one column or two different ones, not {columns!r}.")
    for name in names:
        check_choice("columns", name, choices)
    return [choices.index(name) for name in names]
