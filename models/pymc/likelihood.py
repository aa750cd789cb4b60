"""Each row's log likelihood under each draw, in bounded memory."""

import threading
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.models.layout import Draws, count_draws
from bayesaudit.models.pymc.calling import gather
from bayesaudit.numerics.arrays import Matrix, Positions, Vector

_WINDOW_CELLS = 1 << 24


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The compiled pointwise likelihood on one set of data.

    A user's graph can only score all its rows at once, while callers ask for one small block after
    another. So a request also keeps the rows that follow it, up to a fixed number of cells.
    """

    names: tuple[str, ...]
    data: Vector
    n_rows: int
    _held: threading.local = field(default_factory=threading.local)

    def __call__(self, draws: Draws, wanted: Positions) -> Matrix:
        """Shape (draws, wanted)."""
        count = count_draws(draws)
        is_run = len(wanted) > 1 and bool((np.diff(wanted) == 1).all())
        if not is_run:
            return gather(self._points(draws), self.data, wanted)
        start, stop = int(wanted[0]), int(wanted[-1]) + 1
        source, first, window = getattr(self._held, "window", None) or (None, 0, np.empty((0, 0)))
        if source is not draws or start < first or stop > first + window.shape[1]:
            length = len(wanted) * max(_WINDOW_CELLS // (count * len(wanted)), 1)
            ahead = np.arange(start, min(start + length, self.n_rows))
            first, window = start, gather(self._points(draws), self.data, ahead)
        self._held.window = (draws, first, window) if stop < first + window.shape[1] else None
        return window[:, start - first : stop - first].copy()

    def _points(self, draws: Draws) -> Matrix:
        parts = [draws[name].reshape(count_draws(draws), -1) for name in self.names]
        return np.ascontiguousarray(np.hstack(parts), dtype=np.float64)
