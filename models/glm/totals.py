"""All that a GLM's default prior and checks take from the rows, in one pass over their blocks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.glm.families import Family
from bayesaudit.numerics.arrays import Array, Vector
from bayesaudit.numerics.logspace import log_sum_exp


@dataclass(frozen=True, eq=False)
class Totals:
    """A row counts as often as its frequency and its trials say."""

    statistics: tuple[SufficientStatistics, ...]
    """Of [predictors, response], less the offset if the link is the identity; of the offset; and
    of each term's slopes."""
    log_exposure: float
    """ln Σ exp(offset)."""
    counts: tuple[Array, ...]
    """The rows of each class, and of each level of every grouping."""

    @classmethod
    def of(cls, family: Family, design: Design, rows: Rows) -> Totals:
        check_response(family, design, rows)
        repeats = repeats_of(rows)
        if repeats is not None and not repeats.all():
            rows, repeats = rows.take(repeats > 0), repeats[repeats > 0]
        weights = rows.weights if repeats is None else repeats
        count = len(rows) if repeats is None else int(repeats.sum())
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        y = rows.observed - offset[:, None] if family.link == "identity" else rows.observed
        parts = [(rows.predictors, y), (offset[:, None],)]
        for term in design.random_effects:
            assert rows.covariates is not None
            parts.append((rows.covariates[:, term.covariates][:, : len(term.columns)],))
        statistics = (SufficientStatistics.of(*each, weights=weights) for each in parts)
        codes = [rows.observed[:, 0].astype(np.intp) if design.classes else np.zeros(len(y), int)]
        codes += [] if rows.groups is None else list(rows.groups.T)
        sizes = map(len, [design.classes or (0,), *design.group_levels.values()])
        exposures = offset if repeats is None else offset + np.log(repeats)
        return cls(
            tuple(replace(each, count=count) for each in statistics),
            float(log_sum_exp(exposures)) if count else -np.inf,
            tuple(np.bincount(own, repeats, size) for own, size in zip(codes, sizes, strict=True)),
        )

    def merged(self, other: Totals) -> Totals:
        return Totals(
            tuple(map(SufficientStatistics.merged, self.statistics, other.statistics)),
            float(np.logaddexp(self.log_exposure, other.log_exposure)),
            tuple(map(np.add, self.counts, other.counts)),
        )


def repeats_of(rows: Rows) -> Vector | None:
    """How many single rows or trials each row stands for, if that is not always one."""
    if rows.trials is None or rows.frequencies is None:
        return rows.frequencies if rows.trials is None else rows.trials
    return rows.trials * rows.frequencies


def check_response(family: Family, design: Design, rows: Rows) -> None:
    """Refuse a value that the family can't give."""
    if (support := family.distribution.support) is None:
        return
    for row in np.flatnonzero(~support.holds(rows.observed[:, 0]))[:1]:
        raise InputError(
            f"With family='{family.name}', '{design.responses[0]}' must be {support.description}, "
            f"but row {rows.index[row]} has {rows.observed[row, 0]:.15g}. {support.remedy}"
        )
