"""A generalised or multilevel model's panels: its curves over the rows, and shrinkage."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from matplotlib.figure import Figure

from bayesaudit.errors import InputError, check_choice
from bayesaudit.formula.multilevel import RandomEffects
from bayesaudit.inference.glm.group_effects import group_effects
from bayesaudit.io.inputs import Data
from bayesaudit.models.glm.predictor import GroupTerm
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Matrix
from bayesaudit.reports import glm_plots
from bayesaudit.reports.page import Panel
from bayesaudit.workflows.answers.plots import means_figure
from bayesaudit.workflows.checks.glm_source import GLMSource
from bayesaudit.workflows.pages.check_panels import residual_figure
from bayesaudit.workflows.pages.curves import Curves
from bayesaudit.workflows.pages.effect_panels import factorials
from bayesaudit.workflows.pages.families import FamilyPlots, plots_for
from bayesaudit.workflows.results import with_training_rows

_KINDS = ("fit", "groups", "residuals")
_MAX_TERMS = 4


class GLMPlots(FamilyPlots[GLMProblem], of=GLMProblem):
    def figure(
        self,
        *,
        kind: str | None = None,
        x: str | None = None,
        group: str | None = None,
        data: Data | None = None,
    ) -> Figure | None:
        """By default the mean along a spline, a number or a category; or else the groups."""
        if data is not None:
            return plots_for(with_training_rows(self.fit, data)).figure(kind=kind, x=x, group=group)  # type: ignore[call-arg]
        design, curves = self.problem.design, Curves(self.fit)
        first = curves.numbers[:1] or next(factorials(design), [])
        has_means = first and self.problem.dataset and not self.fit.posterior.is_point
        if not (kind or x or group or has_means or self._groupings):
            return None
        kind = kind or ("fit" if x or (has_means and not group) else "groups")
        check_choice("kind", kind, _KINDS)
        if kind == "residuals":
            return residual_figure(self.fit)
        if kind == "groups":
            if not self._groupings:
                raise InputError("kind='groups' needs a group term, such as (1 | g).")
            check_choice("group", group := group or self._groupings[0], self._groupings)
            return self._shrinkage(group)
        if not (names := [x] if x else first):
            raise InputError("kind='fit' needs a predictor, and this model has none to draw.")
        check_choice("x", names[0], design.variables)
        if self.problem.dataset is None:
            raise InputError("This fit does not hold its rows. Pass them: fit.plot(data=...).")
        if names[0] in curves.numbers:
            return curves.figure(names[0])
        return means_figure(self.fit, names, data=curves.averaged)

    def panels(self) -> list[Panel]:
        panels = Curves(self.fit).panels()
        for group in self._groupings[:_MAX_TERMS]:
            text = (
                "Each level's effect, with its 95% interval. A level with few rows is drawn toward "
                "zero, away from what its own rows say: that is shrinkage."
            )
            panels.append(
                Panel(f"Shrinkage of the effects of {group}", text, self._shrinkage(group))
            )
        return panels

    @cached_property
    def _groupings(self) -> list[str]:
        return list(dict.fromkeys(t.name for t in self.problem.parameters.terms if not t.is_smooth))

    def _shrinkage(self, group: str) -> Figure:
        table = group_effects(self.problem, self.fit.posterior, group)
        table = table[["mean", "lower", "upper"]].assign(alone=np.nan)
        terms = [t for t in self.problem.parameters.terms if t.name == group and not t.is_smooth]
        if self.problem.dataset is not None:
            table["alone"] = table["mean"] + self._unpooling(terms).ravel()
        link = self.problem.family.link
        return glm_plots.shrinkage_figure(table, group, "" if link == "identity" else link)

    def _unpooling(self, terms: list[RandomEffects]) -> Matrix:
        """One Newton step from each level's effects to the fit to its own rows, shaped (J, r)."""
        source, rows = GLMSource(self.problem, self.fit), self.problem.rows
        _, errors, slopes = source.linearised(source.centre, rows)
        every = zip(self.problem.parameters.terms, self.problem.predictor(rows).terms, strict=True)
        own = [each for term, each in every if term in terms and isinstance(each, GroupTerm)]
        design = np.hstack([each.covariates for each in own]) * slopes[:, None]
        counted = design if rows.frequencies is None else design * rows.frequencies[:, None]
        gradient = np.zeros((own[0].n_levels, design.shape[1]))
        curvature = np.zeros((*gradient.shape, design.shape[1]))
        np.add.at(gradient, own[0].levels, counted * errors[:, None])
        np.add.at(curvature, own[0].levels, counted[:, :, None] * design[:, None])
        return np.vecdot(np.linalg.pinv(curvature, 1e-10, hermitian=True), gradient[:, None])
