"""A second pass over training rows that do not fit in memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from bayesaudit.data.dataset import BLOCK_CELLS
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.rows import Rows
from bayesaudit.models.training_data import TrainingData
from bayesaudit.numerics.arrays import Mask


@dataclass(frozen=True, eq=False)
class Block(Rows):
    """Some of the training rows."""

    others: Callable[[], list[SufficientStatistics]] = field(kw_only=True)
    """Summaries of the other blocks. The first call, from any block, reads them all."""


def training_blocks(problem: TrainingData) -> Iterator[Rows]:
    """All the rows at once if they are few or at hand, and otherwise each `Block` in order."""
    dataset = problem.dataset
    if dataset is None or dataset.in_memory or dataset.n_cells <= BLOCK_CELLS:
        yield problem.rows
        return
    summaries = functools.cache(
        lambda: [SufficientStatistics.of_rows(rows) for rows in dataset.blocks()]
    )

    def others(place: int) -> list[SufficientStatistics]:
        return summaries()[:place] + summaries()[place + 1 :]

    for place, rows in enumerate(dataset.blocks()):
        yield Block(**vars(rows), others=functools.partial(others, place))


def summary_without(rows: Rows, left_out: Mask) -> SufficientStatistics:
    """Of all the training rows but some of these. Subtracting them would lose digits."""
    others = rows.others() if isinstance(rows, Block) else []
    return functools.reduce(
        SufficientStatistics.merged, others, SufficientStatistics.of_rows(rows.take(~left_out))
    )
