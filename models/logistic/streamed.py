"""The softmax likelihood of rows that stay in their file, or on Dask: each sum is a pass."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.data.dataset import Dataset
from bayesaudit.formula.rows import Rows
from bayesaudit.models.logistic.likelihood import SoftmaxLikelihood
from bayesaudit.numerics.arrays import Matrix, Vector

# Up to this many coordinates, a Hessian adds less to a pass than reading the rows takes.
_MAX_CHEAP_SIZE = 300


@dataclass(frozen=True, eq=False)
class StreamedLikelihood(SoftmaxLikelihood):
    """Its own ``columns`` and ``codes`` are empty."""

    dataset: Dataset
    of_rows: Callable[[Rows], SoftmaxLikelihood]
    _last: dict[bytes, tuple[float, Vector, Matrix]] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.dataset.n_rows

    @property
    def sample_size(self) -> int:
        """Drawing a sample would take a pass too."""
        return len(self)

    @property
    def steps_per_hessian(self) -> int:
        return 0 if self.size <= _MAX_CHEAP_SIZE else super().steps_per_hessian

    def reduce[T](
        self, work: Callable[[SoftmaxLikelihood], T], merge: Callable[[T, T], T] = operator.add
    ) -> T:
        of_rows = self.of_rows
        return self.dataset.reduce(lambda rows: work(of_rows(rows)), merge)

    def evaluate(self, point: Vector) -> tuple[float, Vector]:
        if not self.steps_per_hessian:
            return self._derivatives(point)[:2]
        total = self.reduce(lambda block: np.append(*block.evaluate(point)))
        return float(total[0]), total[1:]

    def curvature(self, point: Vector) -> Matrix:
        return self._derivatives(point)[2].copy() if point.any() else super().curvature(point)

    def margin_range(self, direction: Vector) -> tuple[float, float]:
        return self.reduce(
            lambda block: block.margin_range(direction),
            lambda one, other: (min(one[0], other[0]), max(one[1], other[1])),
        )

    def _derivatives(self, point: Vector) -> tuple[float, Vector, Matrix]:
        if (found := self._last.get(point.tobytes())) is None:
            found = self.reduce(
                lambda block: (*block.evaluate(point), block.curvature(point)),
                lambda one, other: (one[0] + other[0], one[1] + other[1], one[2] + other[2]),
            )
            self._last.clear()
            self._last[point.tobytes()] = found
        return found
