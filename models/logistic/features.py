"""The coordinates in which a likelihood is climbed: the columns themselves, or a rotation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.models.classes import class_codes
from bayesaudit.models.logistic.likelihood import Likelihood
from bayesaudit.models.logistic.objective import Objective
from bayesaudit.models.priors.default import default_root
from bayesaudit.numerics.arrays import Mask, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, row_blocks
from bayesaudit.numerics.sparse import sparse_difference

# Past this many cells, a fresh copy costs more than its better layout saves.
_MAX_COPIED = 1 << 18
# Directions whose singular values are below this share of the greatest count as collinear.
_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False)
class Features:
    """Training rows, from which a `Likelihood` can be made on any basis of [1, x − origin]."""

    design: Design
    rows: Rows
    summary: SufficientStatistics
    origin: Vector

    def plain(self) -> Likelihood | None:
        """On the columns as they are, which keeps their zeros and needs no product to make.

        None if one of them varies only by rounding, or has units whose squares might overflow.
        """
        predictors, first = self.rows.predictors, int(self.design.has_intercept)
        sizes = self.summary.sizes(self.design.has_intercept)
        centre, is_unfit = self.origin * first, (sizes < 1e-100) | (sizes > 1e100)
        if self.summary.factor_about(centre)[:, 1:][:, is_unfit].any():
            return None
        if (sparse := sparse_difference(predictors, centre)) is not None:
            from scipy.sparse import vstack

            columns = vstack([np.ones((first, len(predictors))), sparse.T], format="csr")
        elif predictors.size > _MAX_COPIED:
            columns, centre = predictors.T, np.zeros_like(centre)
        else:
            columns = np.ones((first + len(centre), len(predictors)))
            np.subtract(predictors.T, centre[:, None], out=columns[first:])
        basis = np.eye(len(centre) + 1)[:, 1 - first :]
        basis[0, first:] = self.origin - centre
        return self._likelihood(columns, basis, self.summary.factor_about(centre)[:, 1 - first :])

    def rotated(self, basis: Matrix) -> Likelihood:
        """On a copy of the columns, turned by ``basis``."""
        predictors = self.rows.predictors
        columns = np.empty((basis.shape[1], len(predictors)))
        for block in row_blocks(len(predictors), min(len(basis), 256), 4 * CELLS_IN_CACHE):
            columns[:, block] = basis[1:].T @ (predictors[block] - self.origin).T
        columns += basis[0, :, None]
        return self._likelihood(columns, basis, self.summary.factor_about(self.origin) @ basis)

    def unpenalised(self) -> Objective:
        """The likelihood alone, in as many coordinates as the rows determine."""
        plain = self.plain() if len(self.rows) > len(self.origin) else None
        if plain is not None and (objective := Objective.unpenalised(plain)).is_well_conditioned:
            return objective
        return Objective.unpenalised(self.determined())

    def determined(self, columns: Mask | slice = np.s_[:]) -> Likelihood:
        """On the directions that the rows determine, whitened, whatever the columns' units.

        They lie in the span of these ``columns`` of `default_root`.
        """
        root = default_root(self.design, self.summary)[:, columns]
        # Halved, since a row's curvature at even odds is a quarter of its square.
        _, sizes, directions = np.linalg.svd(self.summary.factor @ root / 2, full_matrices=False)
        kept = sizes > _RANK_TOLERANCE * sizes[0]
        basis = root @ (directions[kept].T / sizes[kept])
        basis[0] += (self.origin - self.summary.origin) @ basis[1:]
        return self.rotated(basis)

    def _likelihood(self, columns: Matrix, basis: Matrix, factor: Matrix) -> Likelihood:
        contrasts = len(self.design.classes) - 1
        return Likelihood(columns, class_codes(self.rows), contrasts, basis, factor.T @ factor)
