"""Each row's Gaussian log likelihood under each draw, from the design that was read."""

from collections.abc import Callable

import numpy as np

from bayesaudit.inference.collapse.structure import Structure
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Positions

_DENSE_SHARE = 0.1


class Pointwise:
    """For a model whose every row is Gaussian, and counts. It spares compiling the graph."""

    def __init__(self, structure: Structure, unconstrain: Callable[[Draws], Matrix]) -> None:
        self._tape, self._unconstrain = structure.source.tape, unconstrain
        factor, self._constants = structure.observed.factor, structure.observed.row_constants
        rows = factor.residuals.widened()
        self._slots = np.unique(np.concatenate([rows.indices, factor.noise]))
        self._rows, self._noise = rows[:, self._slots], np.searchsorted(self._slots, factor.noise)
        self._last: tuple[Draws, Matrix] | None = None

    def __call__(self, draws: Draws, wanted: Positions) -> Matrix:
        """Shape (draws, wanted). Callers ask for block after block under the same draws."""
        if (last := self._last) is None or last[0] is not draws:
            values = self._tape.values(self._unconstrain(draws), self._slots)
            last = self._last = (draws, np.ascontiguousarray(values.T))
        rows, values = self._rows[wanted], last[1]
        is_dense = rows.nnz > _DENSE_SHARE * rows.shape[0] * rows.shape[1]
        scores = (rows.toarray() if is_dense else rows) @ values
        scales, groups = np.unique(self._noise[wanted], return_inverse=True)
        scores /= values[scales][groups]
        scores *= -0.5 * scores
        scores -= np.log(values[scales])[groups]
        scores += self._constants[wanted, None]
        return scores.T
