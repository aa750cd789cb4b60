"""Which of a design's columns are combinations of the others."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import quoted
from bayesaudit.formula.design import Design
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.linear_algebra import column_norms
from bayesaudit.numerics.singular_values import right_singular, singular

# As shares of a column's length: less than the first is rounding, and more than the second is not.
ROUNDING, _CLEAR = 1e-13, 1e-7


@dataclass(frozen=True)
class Dependence:
    """The rank of a design, whatever its columns' units and origins."""

    rank: int
    """Counting the intercept."""
    columns: tuple[int, ...]
    """The predictors that take part in a dependence. A constant one depends on the intercept."""
    axes: tuple[Array, ...] = field(default=(), compare=False)
    """Where some do: the singular values and right singular vectors (rows) of the unit columns."""

    @classmethod
    def of(cls, statistics: SufficientStatistics, width: int, has_intercept: bool) -> Dependence:
        """For the first ``width`` columns of the statistics."""
        triangle = statistics.of_columns(has_intercept)[:width, :width]
        is_full = _has_full_rank(statistics, width, has_intercept)
        if is_full and len(triangle) == width:
            return cls(width + has_intercept, ())
        sizes, rank = statistics.sizes(has_intercept)[:width], len(triangle)
        scaled = triangle / np.where(sizes, sizes, np.inf)
        if is_full and rank:
            _, values, right = singular(scaled, rank, np.zeros(rank))
            directions = right.T
        else:
            values, directions = right_singular(scaled)
            rank = int((values > ROUNDING * values.max(initial=1.0)).sum())
        # A column is clear of every dependence only if the directions that are seen hold all of it.
        columns = np.flatnonzero(column_norms(directions[:rank]) ** 2 < 1 - 1e-9)
        return cls(rank + has_intercept, tuple(columns.tolist()), (values, directions))


def collinearity_notes(design: Design, statistics: SufficientStatistics) -> list[str]:
    """A sentence that names the dependent columns of a regression, if it has any."""
    dependent = Dependence.of(statistics, len(design.columns), design.has_intercept).columns
    note = (
        f"Constant or collinear columns: {quoted(design.columns[at] for at in dependent)}. "
        "The data can't tell their coefficients apart. Consider dropping some."
    )
    return [note] if dependent else []


def rank_of(statistics: SufficientStatistics, width: int, has_intercept: bool) -> int:
    """`Dependence.rank`, which is quicker alone where the columns outnumber the rows."""
    if _has_full_rank(statistics, width, has_intercept):
        return min(width, len(statistics.of_columns(has_intercept))) + has_intercept
    return Dependence.of(statistics, width, has_intercept).rank


def _has_full_rank(statistics: SufficientStatistics, width: int, has_intercept: bool) -> bool:
    """Whether each column clearly adds to those before it, for as long as the rows last."""
    added = statistics.of_columns(has_intercept).diagonal()[:width]
    sizes = statistics.sizes(has_intercept)[: len(added)]
    return np.count_nonzero(sizes * (added > _CLEAR * sizes)) == len(added)
