"""A GLM's default prior: free of units, origins and coding, on the scale of its link."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.multilevel import RandomEffects
from bayesaudit.formula.rows import Rows
from bayesaudit.models.classes import contrast_groups
from bayesaudit.models.glm.families import LINKS, Family
from bayesaudit.models.glm.prior import CoefficientPrior, CutPrior, GLMPrior, TermPrior
from bayesaudit.models.glm.scalar_priors import ScalarPrior
from bayesaudit.models.glm.series import Spacing
from bayesaudit.models.glm.totals import Totals
from bayesaudit.models.glm.widths import RoughFit
from bayesaudit.models.linear.level_scales import level_scales, many_levels
from bayesaudit.models.priors.default import (
    LEVEL_SD,
    default_root,
    level_column,
    noise_unit,
    response_scales,
)
from bayesaudit.numerics.arrays import Matrix

_SAMPLED_ROWS = 20_000
"""So many rows choose the widths."""


def default_prior(
    family: Family, dataset: Dataset, totals: Totals, spacing: Spacing | None, scale: float
) -> tuple[GLMPrior, bool]:
    """The prior, and whether the rows are separable. ``scale`` is the `link_scale`."""
    design, (statistics, _, *slopes) = dataset.design, totals.statistics
    width, level = len(design.columns), level_column(design)
    level_sd = LEVEL_SD * scale if family.link in ("identity", "log") else scale
    root = default_root(design, statistics, scale, level_sd)
    location = _location(family, totals) if level is not None else 0.0
    is_ordinal = family.name == "ordinal"

    def fitted(rows: Rows) -> RoughFit:
        columns = root[0] + (rows.predictors - statistics.origin[:width]) @ root[1:]
        centre = np.full(len(rows), location) + (0 if rows.offset is None else rows.offset)
        return RoughFit.of(family, rows, columns[:, is_ordinal:], centre)

    most = _SAMPLED_ROWS // (len(design.classes) - 1 if is_ordinal else 1)
    rough = fitted(sample := dataset.sample(most, np.random.default_rng(0)))
    is_separable = rough.is_separable
    if is_separable and dataset.n_rows > most:  # A rare level may be separated in the sample alone.
        is_separable = dataset.in_memory and fitted(dataset.rows()).is_separable
    first = design.has_intercept - is_ordinal
    terms = np.append([-1] * first, contrast_groups(design))
    factor, pooled = _written(root, design, statistics), rough.widths(terms)
    if family.name == "student_t":
        pooled = np.maximum(pooled, rough.central().widths(terms))
    within = {
        term: rough.within(sample.groups[:, term.group])
        for term in design.random_effects
        if term.has_intercept and sample.groups is not None
    }
    # A slope that is steep only within a grouping's levels sets their intercepts as far apart.
    widths, spreads = pooled, dict.fromkeys(design.random_effects, scale)
    for term, fit in within.items():
        steep = fit.widths(terms)
        spreads[term] *= steep[steep > pooled].max(initial=1.0)
        widths = np.maximum(widths, steep)
    if groups := [(own + first, share) for own, share in many_levels(design)]:
        if family.link == "identity":
            lowered = level_scales(root[1:, first:], scale, None, design, statistics)
            lowered = np.append(np.ones(first), lowered)
        else:
            lowered = rough.level_scales(widths, groups)
        others = (fit.level_scales(widths, groups) for fit in within.values())
        widths = widths * np.max([lowered, *others], axis=0)
    mean = np.zeros(len(factor)) if level is None else factor[:, level] * location / level_sd
    own, cuts = slice(is_ordinal, None), None
    if is_ordinal:
        spread = scale * widths.max(initial=1.0)
        cuts = CutPrior(len(design.classes) - 1, -location, statistics.mean[:width], spread)
    shapes = dict(family.distribution.shapes)
    if "noise_sd" in shapes:
        shapes["noise_sd"] = _exponential(scale * noise_unit(statistics))
    prior = GLMPrior(
        CoefficientPrior(mean[own], factor[own, own] * widths),
        shapes,
        tuple(map(partial(_term, design), design.random_effects, slopes, spreads.values())),
        cuts,
    )
    if spacing and spacing.is_regular:  # LKJ(2), as on the other correlations
        prior = replace(prior, ar1=ScalarPrior("Beta", (2.0, 2.0)))
    elif spacing:
        prior = replace(prior, ar1=ScalarPrior("Beta", (1.0, 2.0)), lowest_ar1=0.0)
    return prior, is_separable


def link_scale(family: Family, design: Design, totals: Totals) -> float:
    """The sd of a slope for one sd of its column, and the mean of a group intercept's sd."""
    if family.link == "identity":
        return float(response_scales(design, totals.statistics[0])[0])
    return LINKS[family.link].scale


def _location(family: Family, totals: Totals) -> float:
    """The prior mean of η less the offset, at the predictors' means."""
    statistics, offsets = totals.statistics[:2]
    if family.link == "identity":
        return float(statistics.mean[-1])
    if family.link == "log":
        total = statistics.mean[-1] * statistics.count
        return math.log(max(total, 0.5) if family.is_discrete else total) - totals.log_exposure
    return -float(offsets.mean[0])


def _written(root: Matrix, design: Design, statistics: SufficientStatistics) -> Matrix:
    """A `default_root`, for the coefficients as the user wrote them."""
    if not design.has_intercept:
        return root[1:]
    return np.vstack([root[0] - statistics.origin[: len(root) - 1] @ root[1:], root[1:]])


def _exponential(mean: float) -> ScalarPrior:
    return ScalarPrior("Exponential", (1 / mean,))


def _term(
    design: Design, term: RandomEffects, statistics: SufficientStatistics, scale: float
) -> TermPrior:
    if term.is_smooth:  # The sd of a curve that turns often is many times the response's.
        return TermPrior(np.eye(1), (ScalarPrior("HalfCauchy", (scale,)),))
    if term.slopes is None:
        size = statistics.sizes(False)[0] / statistics.factor[0, 0] if term.columns else 1.0
        return TermPrior(np.eye(1), (_exponential(scale / (abs(size) or 1.0)),))
    slopes = design.slope_designs[term.slopes]
    basis = _written(default_root(slopes, statistics, 1.0, 1.0), slopes, statistics)
    return TermPrior(basis, (_exponential(scale),) * len(basis))
