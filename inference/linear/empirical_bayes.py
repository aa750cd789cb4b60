"""Leave-one-out scores under empirical Bayes, whose prior must not have seen the scored row."""

from __future__ import annotations

from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.rows import Rows
from bayesaudit.inference.linear.exact import ExactPosterior
from bayesaudit.models.linear.empirical_bayes import EmpiricalBayesProblem
from bayesaudit.models.passes import Block, summary_without
from bayesaudit.numerics.arrays import Vector

# A search costs about the cube of the columns. Within these bounds, all of them share the budget.
_MIN_GROUPS, _MAX_GROUPS, _BUDGET = 10, 200, 10**7


def held_out_scores(problem: EmpiricalBayesProblem, rows: Rows) -> Vector:
    """Each row given all the others, under precisions that were learned without its group.

    Where the rows are few, each is a group, and its score is that of a whole fit without it.
    """
    affordable = np.clip(_BUDGET // len(problem.statistics.origin) ** 3, _MIN_GROUPS, _MAX_GROUPS)
    count, scores = min(len(rows), int(affordable)), np.empty(len(rows))
    groups = [slice(start, None, count) for start in range(count)]
    own = [SufficientStatistics.of_rows(rows.take(group)) for group in groups]
    before = summary_without(rows, np.ones(len(rows), dtype=bool))
    later = list(accumulate(own[:0:-1], SufficientStatistics.merged))
    for group, statistics in zip(groups, own, strict=True):
        rest = reduce(SufficientStatistics.merged, later[-1:], before)
        try:
            prior = problem.of(problem.model, problem.design, rest).prior
        except InputError as error:
            raise InputError(
                f"LOO learns the prior again without each row, and that fails. {error}"
            ) from None
        # A row whose leverage leaves too few digits is refitted, which needs the other rows.
        fields: dict[str, Any] = {**vars(rows.take(group)), "others": [rest].copy}
        posterior = ExactPosterior(problem.parameters, prior, problem.statistics)
        scores[group] = posterior.leave_one_out(Block(**fields)).log_density
        before, later = before.merged(statistics), later[:-1]
    return scores
