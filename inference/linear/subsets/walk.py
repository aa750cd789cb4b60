"""Every subset's determinant and residual, from one triangular factor.

The terms are decided from first to last. Keeping a column strikes out the factor's first row and
column; dropping it takes a Givens rotation for each column after it. Half of all the decisions
concern the last term and a quarter the one before, so a subset costs a few operations on average,
however many terms there are. Nothing is squared, so no digits are lost to correlated columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, map_shares

type Score = Callable[[Positions, Matrix, Matrix], Vector]
"""From subsets (b,), their ln|R| (b, nodes) and their squared residuals (b, nodes), to (b,)."""

_MAX_CELLS = 1 << 22
_SHARED_TERMS = 4


@dataclass(frozen=True)
class _Batch:
    """Subsets of the terms so far. In a subset's number, bit t is set if it has term t."""

    subsets: Positions
    log_det: Matrix
    factors: Array
    """Shape (r, r, subsets, nodes): the factor of the undecided columns and the response."""

    def part(self, which: slice | Mask) -> _Batch:
        return _Batch(self.subsets[which], self.log_det[which], self.factors[:, :, which])

    def branched(self, term: int, size: int) -> _Batch:
        """Each subset without the next term, and then each with it."""
        count, left = len(self.subsets), len(self.factors) - size
        factors = np.empty((left, left, 2 * count, self.log_det.shape[1]))
        dropped, gained = self.factors, self.log_det
        for column in range(size):
            is_last = column == size - 1
            out = factors[:, :, :count] if is_last else np.empty_like(dropped[1:, 1:])
            dropped = _without_first(dropped, out)
            gained = gained + np.log(self.factors[column, column])
        if not size:
            factors[:, :, :count] = dropped
        factors[:, :, count:] = self.factors[size:, size:]
        subsets = np.concatenate([self.subsets, self.subsets | 1 << term])
        return _Batch(subsets, np.concatenate([self.log_det, gained]), factors)


def _without_first(factors: Array, out: Array) -> Array:
    """The factors without their first column. Only the upper triangle is read or written."""
    carried = factors[0, 1:]
    for at in range(len(out)):
        row = factors[at + 1, at + 1 :]
        length = np.sqrt(np.square(carried[0]) + np.square(row[0]), out=out[at, at])
        if len(row) > 1:
            cosine, sine = carried[0] / length, row[0] / length
            np.add(cosine * carried[1:], sine * row[1:], out=out[at, at + 1 :])
            carried = cosine * row[1:] - sine * carried[1:]
    return out


def _leaves(batch: _Batch, sizes: Sequence[int], term: int, live: list[Mask]) -> Iterator[_Batch]:
    """``live[t]`` says which subsets of the first t terms lead to one that is wanted."""
    # Copying the batch pays only if it sheds many.
    if 2 * np.count_nonzero(is_live := live[term][batch.subsets]) <= len(is_live):
        batch = batch.part(is_live)
    if not len(batch.subsets):
        return
    is_large = batch.log_det.size > CELLS_IN_CACHE // 2 or batch.factors.size > _MAX_CELLS
    if term == len(sizes):
        yield batch
    elif is_large and (half := len(batch.subsets) // 2):
        yield from _leaves(batch.part(slice(half)), sizes, term, live)
        yield from _leaves(batch.part(slice(half, None)), sizes, term, live)
    else:
        yield from _leaves(batch.branched(term, sizes[term]), sizes, term + 1, live)


def score_subsets(
    factors: Array, fixed: int, sizes: Sequence[int], score: Score, wanted: Mask | None = None
) -> Vector:
    """The score of each subset, by its number. One that is not ``wanted`` may be left at −∞.

    ``factors`` is shaped (nodes, r, r), triangular with a positive diagonal. Its columns are
    ``fixed`` that every subset has, then ``sizes[t]`` for each term t, and last the response.
    """
    diagonals = np.diagonal(factors, axis1=1, axis2=2)[:, :fixed]
    undecided = np.moveaxis(factors[:, fixed:, fixed:], 0, -1)[:, :, None]
    root = _Batch(np.zeros(1, dtype=np.intp), np.log(diagonals).sum(axis=1)[None], undecided)
    is_long = len(sizes) > 12 and factors.size << _SHARED_TERMS < _MAX_CELLS
    shared = _SHARED_TERMS * is_long
    for term in range(shared):
        root = root.branched(term, sizes[term])
    scores = np.full(1 << len(sizes), -np.inf)
    live = [np.ones(len(scores), dtype=bool) if wanted is None else wanted]
    while len(live[0]) > 1:
        live.insert(0, live[0].reshape(2, -1).any(axis=0))

    def walk(starts: Sequence[int]) -> None:
        for leaf in _leaves(root.part(slice(starts[0], starts[-1] + 1)), sizes, shared, live):
            scores[leaf.subsets] = score(leaf.subsets, leaf.log_det, np.square(leaf.factors[0, 0]))

    map_shares(walk, range(len(root.subsets)))
    return scores


def sums_over_subsets(values: Sequence[float] | Vector) -> Vector:
    """For each subset, by its number, the sum of its terms' values."""
    sums = np.zeros(1)
    for value in values:
        sums = np.concatenate([sums, sums + value])
    return sums
