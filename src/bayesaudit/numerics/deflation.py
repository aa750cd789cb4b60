"""Singular values that repeat, taken out in time p² before a dense solver sees the rest.

The cross-product of a category's levels and a few other columns is a diagonal plus a matrix of low
rank. Levels with equal counts tie on that diagonal, and all but a few directions among them are
then singular vectors as they stand: the deflation of Bunch, Nielsen and Sorensen (1978).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.sparse import MaybeSparse

_MIN_COLUMNS = 256
# Guesses at the low rank, tried in turn.
_RANKS = (6, 24, 96, 384)
# Columns whose lengths agree to this share are tried as a tie.
_TIE = 1e-9
# The most that a direction may miss being a singular vector by, with columns of unit length.
_MAX_RESIDUAL = 1e-11


@dataclass(frozen=True, eq=False)
class Deflation:
    """The right singular vectors of a matrix of p columns lie in ``span``, or within one tie."""

    span: MaybeSparse
    """Orthonormal columns, shaped (p, m)."""
    ties: list[tuple[Positions, Matrix]]
    """Each tie's columns, and the part of ``span`` that lies among them."""
    values: Vector
    """The p − m singular values outside ``span``, tie after tie."""

    @classmethod
    def of(cls, matrix: Matrix, lengths: Vector) -> Deflation | None:
        """None unless it removes half of the columns. Those of equal ``lengths`` may tie."""
        size = len(lengths)
        if min(matrix.shape) < _MIN_COLUMNS:
            return None
        order = np.argsort(lengths, kind="stable")
        steps = np.diff(lengths[order]) > _TIE * lengths[order[1:]]
        groups = [own for own in np.split(order, np.flatnonzero(steps) + 1) if lengths[own[0]]]
        units, rng = np.where(lengths, lengths, 1.0)[:, None], np.random.default_rng(0)

        def gram_times(vectors: Matrix) -> Matrix:
            return ((matrix @ (vectors / units)).T @ matrix).T / units

        for rank in _RANKS:
            large = [own for own in groups if len(own) > 2 * rank]
            if 2 * sum(len(own) - 2 * rank for own in large) < size:
                break
            # One step of a block Krylov method reaches the whole range of the low-rank part.
            probes = rng.standard_normal((size, rank))
            krylov = np.hstack([probes, gram_times(probes)])
            ties = [(own, np.linalg.qr(krylov[own])[0]) for own in large]
            trial, squares = np.zeros((size, 1)), np.zeros((size, 1))
            for own, axes in ties:
                trial[own] = rng.standard_normal((len(own), 1))
                for _ in range(2):  # Twice leaves only rounding.
                    trial[own] -= axes @ (axes.T @ trial[own])
            image = gram_times(trial)
            for own, _ in ties:
                squares[own] = np.vdot(trial[own], image[own]) / np.vdot(trial[own], trial[own])
            least = min(squares[own[0], 0] for own in large)
            if np.abs(image - squares * trial).max() < _MAX_RESIDUAL * least:
                values = [np.sqrt(squares[own[2 * rank :], 0]) * units[own[0]] for own in large]
                return cls(_span(ties, size), ties, np.concatenate(values))
        return None

    def reduced(self, matrix: Matrix) -> Matrix:
        """``matrix @ span``, whose singular values are the others."""
        return np.vstack([matrix[block] @ self.span for block in row_blocks(*matrix.shape)])

    def axes(self, within: Matrix) -> Matrix:
        """The singular vectors of ``values`` as columns, and then ``span @ within``."""
        from scipy.linalg import qr

        result, start = np.zeros((self.span.shape[0], len(self.values) + within.shape[1])), 0
        for own, axes in self.ties:
            others = qr(axes, check_finite=False)[0][:, axes.shape[1] :]
            result[own, start : start + others.shape[1]] = others
            start += others.shape[1]
        result[:, start:] = self.span @ within
        return result


def _span(ties: list[tuple[Positions, Matrix]], size: int) -> MaybeSparse:
    """The ties' own axes, and every column that is in no tie."""
    from scipy.sparse import block_diag, csr_array, eye_array

    tied = np.concatenate([own for own, _ in ties])
    alone = np.setdiff1d(np.arange(size), tied)
    blocks = csr_array(block_diag([*(axes for _, axes in ties), eye_array(len(alone))]))
    return blocks[np.argsort(np.concatenate([tied, alone]))]
