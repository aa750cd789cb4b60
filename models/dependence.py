"""Which of a design's columns are combinations of the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.models.summary import Summary

_ROUNDING = 8 * np.finfo(np.float64).eps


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
        if has_intercept:
            columns = summary.centred[:width, :width]
        else:
            columns = summary.factor_about(np.zeros_like(summary.origin))[
                : width + 1, 1 : width + 1
            ]
        sizes = np.linalg.norm(columns, axis=0)
        varies = sizes > _ROUNDING * np.abs(summary.mean[:width]) * summary.factor[0, 0]
        scaled = np.where(varies, columns / np.where(varies, sizes, 1.0), 0.0)
        triangle = scaled if has_intercept else np.linalg.qr(scaled, mode="r")
        if len(triangle) == width and (np.abs(np.diagonal(triangle)) > 1e-7).all():
            return cls(width + has_intercept, ())
        if not len(triangle):
            return cls(int(has_intercept), tuple(range(width)))
        _, values, directions = np.linalg.svd(triangle, full_matrices=False)
        rank = int((values > 1e-13 * max(values[0], 1.0)).sum())
        outside = 1 - (directions[:rank] ** 2).sum(axis=0)
        return cls(rank + has_intercept, tuple(np.flatnonzero(outside > 1e-9).tolist()))
