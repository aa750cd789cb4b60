"""A regression's panels: its curve, draws of the curve, its bases, and the penalty's path."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayesaudit.errors import InputError, check_choice
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.methods import PenalisedMethods
from bayesaudit.io.inputs import Data, whole
from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.models.linear.base import GaussianProblem
from bayesaudit.models.linear.penalised import Penalised
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.reports import linear_plots, style
from bayesaudit.reports.page import Panel
from bayesaudit.reports.validation_plots import complexity_figure
from bayesaudit.workflows.pages.curves import MAX_ROWS
from bayesaudit.workflows.pages.families import FamilyPlots
from bayesaudit.workflows.results import ComparisonResult, Result, check_has_posterior, rng_for

_KINDS = ("fit", "draws", "bases", "path", "residuals")
_MAX_GROUPS, _MAX_CURVES, _MAX_ON_A_PATH = 6, 4, 100
_GRID, _DRAWS = 300, 30


class RegressionPlots(FamilyPlots[GaussianProblem], of=GaussianProblem):
    """Of a regression or a Gaussian mean, with one output or several."""

    def figure(
        self,
        *,
        kind: str | None = None,
        x: str | None = None,
        output: str | None = None,
        data: Data | None = None,
    ) -> Figure | None:
        """By default the curve of a fit with one numeric predictor, or else a penalty's path."""
        design, sample = self.problem.design, self._sample(data)
        is_asked = any(option is not None for option in (kind, x, output, data))
        if not is_asked and (len(_numeric(design)) != 1 or sample is None):
            return self._path() if self._has_a_path else None
        kind, output = "fit" if kind is None else kind, output or design.responses[0]
        check_choice("kind", kind, _KINDS)
        check_choice("output", output, design.responses)
        if kind == "path":
            return self._path()
        if sample is None:
            raise InputError("This fit does not hold its raw rows. Pass them: fit.plot(data=...).")
        view = _Output(self.fit, design, output, *sample)
        if kind == "residuals":
            return view.residuals()
        choices = view.expanded if kind == "bases" else _numeric(design)
        if not choices:
            wanted = "basis, such as bs(x, df=5)" if kind == "bases" else "numeric predictor"
            raise InputError(f"kind='{kind}' needs a {wanted}, and this model has none.")
        x = choices[0] if x is None else x
        check_choice("x", x, choices)
        return {"fit": view.band, "draws": view.draws, "bases": view.bases}[kind](x)

    def panels(self) -> list[Panel]:
        design, panels = self.problem.design, list[Panel]()
        if design.columns and (sample := self._sample()):
            for output in design.responses[:_MAX_CURVES]:
                panels += _Output(self.fit, design, output, *sample).panels()
        if self._has_a_path:
            text = (
                "Each slope as the penalty grows. The penalty acts on the columns as they are, so "
                "scale them first if their units differ. Choose λ with ba.compare(by='cv')."
            )
            panels.append(Panel("Regularisation path", text, self._path()))
        return panels

    def comparison_panels(self, comparison: ComparisonResult[Result]) -> list[Panel]:
        evidence = comparison.table["log_evidence"].dropna().sort_values(ascending=False)
        problems = [comparison.fits[name].problem for name in evidence.index]
        sizes = [len(each.design.columns) for each in problems if isinstance(each, GaussianProblem)]
        if len(sizes) < len(problems) or len(set(sizes)) < 3:
            return []
        text = (
            "The evidence rises while more columns explain the response, and falls once they only "
            "spread the prior thinner. Gaps under about 2 are weak."
        )
        figure = complexity_figure(np.array(sizes), evidence.to_numpy(), "model", "columns")
        return [Panel("Evidence against complexity", text, figure)]

    def _sample(self, data: Data | None = None) -> tuple[Rows, pd.DataFrame] | None:
        """A few thousand rows, encoded and as they were given; None if the fit holds none."""
        design, dataset = self.problem.design, self.problem.dataset
        rng = rng_for(self.fit, "plot sample")
        if data is not None:
            table = design.table(whole(data, design.selection(response=True)))
        elif dataset is not None and design.is_plain:
            rows = dataset.sample(MAX_ROWS, rng)
            return rows, pd.DataFrame(rows.predictors, columns=design.variables)
        elif dataset is not None and len(dataset.raw_tables) == 1:
            (table,) = dataset.raw_tables
        else:
            return None
        encoded = design.encode_table(table)
        # At random: even steps could fall in with a cycle in the data.
        chosen = np.sort(rng.permutation(len(encoded.rows))[:MAX_ROWS])
        places, columns = np.flatnonzero(encoded.kept)[chosen], {}
        for name in design.variables:
            column = table.numbers(name) if name in design.times else table.column(name)
            columns[name] = pd.Series(column.take(places)).array
        return encoded.rows.take(chosen), pd.DataFrame(columns, index=range(len(places)))

    @property
    def _has_a_path(self) -> bool:
        slopes = len(self.problem.design.columns)
        return isinstance(self.problem, Penalised) and 0 < slopes <= _MAX_ON_A_PATH

    def _path(self) -> Figure:
        problem = self.problem
        if not isinstance(problem, Penalised) or not problem.design.columns:
            raise InputError("kind='path' needs one output, slopes and a Ridge, Lasso or Lq prior.")
        slopes = (
            PenalisedMethods.of(problem).fit.path().iloc[:, int(problem.design.has_intercept) : -1]
        )
        return linear_plots.path_figure(slopes, problem.model.prior.lam)


def _categorical(design: Design) -> list[str]:
    names = {name for text in design.levels for name in design.factors[text].node.variables}
    names |= {name for name, is_label in design.predictor_uses if is_label}
    return [name for name in design.variables if name in names]


def _numeric(design: Design) -> list[str]:
    categorical = _categorical(design)
    return [name for name in design.variables if name not in categorical]


@dataclass(frozen=True, eq=False)
class _Output:
    """One output of a fit, seen along one column while the others are held at typical values."""

    fit: Result
    design: Design
    name: str
    rows: Rows
    table: pd.DataFrame
    """The ``rows`` as the user gave them."""

    @cached_property
    def expanded(self) -> list[str]:
        """The columns that have a basis."""
        return [name for name in _numeric(self.design) if self._basis_of(name)]

    def panels(self) -> Iterator[Panel]:
        is_first = self.name == self.design.responses[0]
        most = _MAX_CURVES if len(self.design.responses) == 1 else 1
        numeric = _numeric(self.design)
        shown = numeric if len(numeric) <= most else self.expanded[:most]
        for x in shown:
            text = "The band holds 95% of new rows. Most points should lie in it, with no pattern."
            if len(self.design.variables) > 1 + len(self._grouping):
                text += " Other columns are held at typical values, and the points moved to match."
            text += " The band is for rows of the median weight." * (self._weight is not None)
            yield Panel(f"{self.name} against {x}", text, self.band(x))
        if shown and is_first and not self.fit.posterior.is_point:
            x = (self.expanded or shown)[0]
            text = "Each line is one draw of the mean. Where they fan out, the data say little."
            yield Panel("Draws of the curve", text, self.draws(x))
        for x in self.expanded[:most] if is_first else ():
            text = "The fitted curve is a weighted sum of these functions."
            yield Panel(f"The basis in {x}", text, self.bases(x))

    def band(self, x: str) -> Figure:
        return self._dated(linear_plots.band_figure(self._curves(x), x, self.name), x)

    def draws(self, x: str) -> Figure:
        check_has_posterior(self.fit, "draws of the curve")
        return self._dated(linear_plots.draws_figure(self._curves(x), x, self.name), x)

    def _dated(self, figure: Figure, x: str) -> Figure:
        if self.design.times.get(x) == "dates":
            style.label_dates(figure.axes[0])
        return figure

    def bases(self, x: str) -> Figure:
        line = self._line(x, self.table)
        columns = self._encoded(line).predictors[:, self._basis_of(x)]
        return linear_plots.bases_figure(line[x].to_numpy(), columns, x)

    def residuals(self) -> Figure:
        residuals = self._residuals
        if self.rows.weights is not None and self._weight:  # as each would be at the median weight
            residuals = residuals * np.sqrt(self.rows.weights / self._weight)
        return linear_plots.fitted_figure(self._means(self.rows)[0], residuals, self.name)

    def _encoded(self, table: pd.DataFrame) -> Rows:
        return self.design.in_days.encode(table[list(self.design.variables)], response=False).rows

    @cached_property
    def _residuals(self) -> Vector:
        return self.rows.observed[:, self._place] - self._means(self.rows)[0]

    @cached_property
    def _weight(self) -> float | None:
        """The median weight, if the rows have any."""
        return None if self.rows.weights is None else float(np.median(self.rows.weights))

    @property
    def _place(self) -> int:
        return self.design.responses.index(self.name)

    @cached_property
    def _grouping(self) -> list[str]:
        """The first category with few enough levels to give each a curve."""
        names = _categorical(self.design)
        return [name for name in names if self.table[name].nunique() <= _MAX_GROUPS][:1]

    @cached_property
    def _coefficients(self) -> Matrix:
        """This output's posterior mean, and then some draws."""
        design, posterior = self.design, self.fit.posterior
        size = len(design.columns) + design.has_intercept
        draws = self.fit.problem.layout.flatten(
            posterior.sample(rng_for(self.fit, "curves"), _DRAWS)
        )
        both = np.vstack([posterior.marginals(0.95).mean, draws])
        return both[:, self._place * size : (self._place + 1) * size]

    def _means(self, rows: Rows) -> Matrix:
        intercepts, slopes = np.hsplit(self._coefficients, [int(self.design.has_intercept)])
        return intercepts.sum(axis=1, keepdims=True) + slopes @ rows.predictors.T

    def _basis_of(self, x: str) -> list[int]:
        """The design's columns that are functions of this one alone, where it has a basis."""
        own = self._own_columns.get((x,), [])
        return own if len(own) > 1 else []

    @cached_property
    def _own_columns(self) -> dict[tuple[str, ...], list[int]]:
        """The design's columns, by the variables that every factor of their term uses."""
        design, own = self.design, defaultdict[tuple[str, ...], list[int]](list)
        for term, places in zip(design.term_nodes, design.terms.values(), strict=True):
            if len(variables := {node.variables for node in term}) == 1:
                own[variables.pop()].extend(places)
        return own

    def _held(self, group: pd.DataFrame, x: str) -> dict[str, Any]:
        """An actual value of each other column: the commonest, or the middle one.

        Numbers are held alike in all groups, so that the gaps between curves are the groups' own.
        """
        table = self.table
        values = {name: table[name].mode().iloc[0] for name in _categorical(self.design)}
        values |= {name: np.sort(table[name])[len(table) // 2] for name in _numeric(self.design)}
        values |= {name: group[name].iloc[0] for name in self._grouping}
        del values[x]
        return values

    def _line(self, x: str, group: pd.DataFrame) -> pd.DataFrame:
        grid = np.linspace(float(group[x].min()), float(group[x].max()), _GRID)
        return pd.DataFrame({x: grid, **self._held(group, x)})

    def _curves(self, x: str) -> list[linear_plots.Curve]:
        table, curves = self.table, []
        by = self._grouping
        for level, group in table.groupby(by[0], observed=True) if by else [(None, table)]:
            line = self._line(x, group)
            along = self._encoded(line)
            if self._weight is not None:
                along = replace(along, weights=np.full(len(along), self._weight))
            predictive = self.fit.posterior.predictive(along)
            assert isinstance(predictive, NumericPredictive)
            statistics = predictive.statistics(0.95)
            band = statistics[:, self._place :: len(self.design.responses)][:, [0, 2, 3]]
            # Partial residuals: each row as it would be with the other columns held.
            moved = self._encoded(group.assign(**self._held(group, x)))
            heights = self._means(moved)[0] + self._residuals[group.index]
            points = np.column_stack([group[x].to_numpy(float), heights])
            if isinstance(level, float) and level.is_integer():
                level = int(level)
            name = None if level is None else f"{by[0]} = {level}"
            draws = self._means(along)[1:]
            curves.append(linear_plots.Curve(name, line[x].to_numpy(), band, draws, points))
        return curves
