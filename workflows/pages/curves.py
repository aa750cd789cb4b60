"""The mean response of a GLM or a two-class logistic regression, drawn over its rows."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.errors import InferenceWarning
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import labelled_column
from bayesaudit.numerics.arrays import Positions, Vector
from bayesaudit.reports import glm_plots
from bayesaudit.reports.page import Panel, attempted
from bayesaudit.workflows.answers.cells import is_category
from bayesaudit.workflows.answers.glm import rating_scores
from bayesaudit.workflows.answers.plots import means_figure
from bayesaudit.workflows.checks.run import sample_of, source_of
from bayesaudit.workflows.checks.sample import Sample
from bayesaudit.workflows.results import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS, _MAX_CURVES, _MAX_SERIES = 2000, 4, 6


def levels_of(design: Design) -> dict[str, tuple[object, ...]]:
    """Those of each column that is a category as it stands, or is true or false."""
    named = ((labelled_column(design.formula.factors[t]), own) for t, own in design.levels.items())
    levels = {name: own for name, own in named if name}
    return levels | {name: (False, True) for name in design.booleans if name in design.variables}


@dataclass(frozen=True, eq=False)
class Curves:
    """Of a fit that holds its rows."""

    fit: Result

    @property
    def design(self) -> Design:
        return self.fit.problem.design

    @cached_property
    def sample(self) -> Sample:
        """Some of the rows, at random."""
        sample = sample_of(source_of(self.fit), MAX_ROWS)
        return sample.take(sample.is_random)

    @cached_property
    def averaged(self) -> pd.DataFrame | None:
        """The rows that answers average over, to bound their cost. None stands for all."""
        if self.fit.n_rows <= MAX_ROWS or self.fit.problem.dataset is None:
            return None
        if self.design.shows_columns:
            return pd.DataFrame(self.sample.rows.predictors, columns=self.design.variables)
        return self.sample.table

    @property
    def is_costly(self) -> bool:
        """Whether there are many rows, and no sample of them as they were given."""
        return self.fit.n_rows > 10 * MAX_ROWS and self.averaged is None

    @property
    def smoothed(self) -> list[str]:
        smooths = self.design.formula.smooths
        return list(dict.fromkeys(name for node in smooths for name in node.operands[0].variables))

    @cached_property
    def numbers(self) -> list[str]:
        """The numeric predictors, with those of splines first."""
        names = dict.fromkeys([*self.smoothed, *self.design.variables])
        return [name for name in names if not is_category(self.design, name)]

    def panels(self) -> list[Panel]:
        """A curve for each numeric predictor; or if those are many, for each spline."""
        if self.fit.problem.dataset is None or self.fit.posterior.is_point or self.is_costly:
            return []
        shown = self.numbers if len(self.numbers) <= _MAX_CURVES else self.smoothed[:_MAX_CURVES]
        # The page's effects already carry any warning.
        with warnings.catch_warnings(action="ignore", category=InferenceWarning):
            return [each for x in shown for each in attempted(f"The curve in {x}", self._panels, x)]

    def _panels(self, x: str) -> list[Panel]:
        text = "The expected response, with its 95% interval. That is of the mean, not of new rows."
        if len(self.design.variables) > 1 + len(self._by(x)):
            text += " It is averaged over the other predictors, and the points are not adjusted."
        return [Panel(f"{self.design.responses[0]} against {x}", text, self.figure(x))]

    def figure(self, x: str) -> Figure:
        """A curve along ``x``, or one for each level of a small category."""
        by, sample = self._by(x), self.sample
        figure = means_figure(self.fit, [x, *by], data=self.averaged)
        if x in sample.numbers and len(np.unique(sample.numbers[x])) > 2:
            counts = sample.rows.frequencies
            is_binned = bool(self.design.classes) or counts is not None
            rows = sample.numbers[x], self._heights(), self._series(by), counts
            glm_plots.add_rows(figure, *rows, is_binned=is_binned)
        return figure

    def _by(self, x: str) -> list[str]:
        """A spline's own category, or else the first small one."""
        levels, smooths = levels_of(self.design), self.design.formula.smooths
        own = [node.by.text for node in smooths if node.by and x in node.operands[0].variables]
        small = [name for name in (*own, *levels) if 1 < len(levels.get(name, ())) <= _MAX_SERIES]
        return small[:1]

    def _series(self, by: list[str]) -> Positions | None:
        if not by or self.sample.table is None:
            return None
        labels = self.design.table(self.sample.table).labels(by[0])
        return pd.Index(levels_of(self.design)[by[0]]).get_indexer(labels.values)[labels.codes]

    def _heights(self) -> Vector:
        """The sample's responses, on the scale of the marginal means."""
        rows, classes = self.sample.rows, self.design.classes
        observed = rows.observed[:, 0]
        if rows.trials is not None:
            return observed / np.where(rows.trials, rows.trials, np.nan)
        if getattr(self.fit.model, "family", None) != "ordinal":
            return observed
        return rating_scores(classes)[observed.astype(np.intp)]
