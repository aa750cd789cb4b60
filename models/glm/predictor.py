"""The design of a linear predictor with Gaussian effects: η = offset + Xβ + Σ Zu."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class GroupTerm:
    """Each of J levels has r effects, exchangeable between levels. A row takes its own level's."""

    levels: Positions
    """Shape (n,)."""
    covariates: Matrix
    """Shape (n, r): what multiplies each effect, which is 1 for an intercept."""
    n_levels: int

    @property
    def width(self) -> int:
        """r."""
        return self.covariates.shape[1]

    def take(self, which: slice | Mask | Positions) -> GroupTerm:
        """Some of the rows."""
        return replace(self, levels=self.levels[which], covariates=self.covariates[which])

    def matrix(self) -> csr_array:
        """Z, shaped (n, r·J): all the levels' first effects, then their second, and so on."""
        from scipy.sparse import csr_array

        n, width = self.covariates.shape
        columns = self.levels[:, None] + self.n_levels * np.arange(width)
        parts = self.covariates.ravel(), columns.ravel(), width * np.arange(n + 1)
        return csr_array(parts, shape=(n, width * self.n_levels))


@dataclass(frozen=True, eq=False)
class SmoothTerm:
    """J exchangeable effects that every row takes a share of, as a penalised spline's are."""

    basis: Matrix
    """Shape (n, J)."""
    width = 1

    @property
    def n_levels(self) -> int:
        """J."""
        return self.basis.shape[1]

    def take(self, which: slice | Mask | Positions) -> SmoothTerm:
        """Some of the rows."""
        return SmoothTerm(self.basis[which])

    def matrix(self) -> csr_array:
        """Z, shaped (n, J)."""
        from scipy.sparse import csr_array

        return csr_array(self.basis)


type EffectTerm = GroupTerm | SmoothTerm


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """Of n rows."""

    offset: Vector
    fixed: Matrix
    """X, shaped (n, p), with the intercept's column if there is one."""
    terms: tuple[EffectTerm, ...] = ()

    def take(self, which: slice | Mask | Positions) -> LinearPredictor:
        """Some of the rows."""
        terms = tuple(term.take(which) for term in self.terms)
        return LinearPredictor(self.offset[which], self.fixed[which], terms)


class LatentValues(NamedTuple):
    """What the rows' likelihood depends on. Every array leads with the draws."""

    beta: Matrix
    """Shape (draws, p)."""
    shapes: Matrix
    """Shape (draws, s), as `RowLikelihood` takes them."""
    loadings: Sequence[Array] = ()
    """Each term's Λ, shaped (draws, r, q): ΛΛᵀ is the covariance of a level's effects."""
    effects: Sequence[Array] = ()
    """Each term's u, shaped (draws, r, J)."""
    ar1: Vector | None = None

    def eta(self, predictor: LinearPredictor) -> Matrix:
        """Shape (draws, n)."""
        eta = self.beta @ predictor.fixed.T
        eta += predictor.offset
        for term, effects in zip(predictor.terms, self.effects, strict=True):
            if isinstance(term, SmoothTerm):
                eta += effects[:, 0] @ term.basis.T
                continue
            for at, column in enumerate(term.covariates.T):
                own = effects[:, at].take(term.levels, axis=1)
                eta += own if (column == 1).all() else own * column
        return eta
