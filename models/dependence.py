"""Which of a design's columns are combinations of the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.models.summary import Summary


@dataclass(frozen=True)
class Dependence:
    """The rank of a design, whatever its columns' units and origins."""

    rank: int
    """Counting the intercept."""
    columns: tuple[int, ...]
    """The predictors that take part in a dependence. A constant one depends on the intercept."""

    @classmethod
    def of(cls, summary: Summary, width: int, has_intercept: bool) -> Dependence:
        """For the first ``width`` columns of the summary."""
        if not width:
            return cls(int(has_intercept), ())
        columns = summary.of_columns(has_intercept)[:width, :width]
        sizes = np.linalg.norm(columns, axis=0)
        varies = sizes > summary.rounding[:width]
        triangle = np.where(varies, columns / np.where(varies, sizes, 1.0), 0.0)
        if len(triangle) == width and (np.abs(np.diagonal(triangle)) > 1e-7).all():
            return cls(width + has_intercept, ())
        if not len(triangle):
            return cls(int(has_intercept), tuple(range(width)))
        _, values, directions = np.linalg.svd(triangle, full_matrices=False)
        rank = int((values > 1e-13 * max(values[0], 1.0)).sum())
        outside = 1 - (directions[:rank] ** 2).sum(axis=0)
        return cls(rank + has_intercept, tuple(np.flatnonzero(outside > 1e-9).tolist()))
