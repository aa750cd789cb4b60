"""Each class's posterior predictive density of the predictors: a Student-t for each block."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.models.distributions.normal_inverse_wishart import log_predictive, without_row
from bayesaudit.models.gaussian_classifier.conjugate import ClassConjugate
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse

# Expanding a square loses this many times the rounding error: means 1,000 sds apart.
_MAX_SQUARED_GAP = 1e6


@dataclass(frozen=True, eq=False)
class ClassDensities:
    """ln p(x | class), shaped (K, n), for predictors shaped (n, d)."""

    conjugate: ClassConjugate

    def of(self, predictors: Matrix) -> Matrix:
        """For new rows."""
        conjugate, densities = (
            self.conjugate,
            np.empty((len(self.conjugate.kappa), len(predictors))),
        )
        log_dets = conjugate.log_det_scale[..., None]

        def fill(block: slice) -> None:
            each = self._distances(np.ascontiguousarray(predictors[block].T))
            for k, (g, distances) in enumerate(zip(conjugate.group, each, strict=True)):
                kappa, df = conjugate.kappa[k], conjugate.df[g]
                densities[k, block] = self._student(distances, kappa, df, log_dets[g])

        width = max(predictors.shape[1], 16)
        for_each_block(fill, row_blocks(len(predictors), width, 2 * CELLS_IN_CACHE))
        return densities

    def left_out(self, predictors: Matrix, own: int) -> Matrix:
        """For training rows of the class ``own``, each left out in turn.

        That changes the scale of every class that shares it, by Sherman and Morrison's formula.
        """
        conjugate, densities, columns = self.conjugate, self.of(predictors), predictors.T
        g, growth = conjugate.group[own], conjugate.kappa[own] / (conjugate.kappa[own] - 1)
        removed = self._whitened(columns, own)
        own_distances, kept = without_row((removed**2).sum(axis=1), 1.0, growth)
        df, log_dets = conjugate.df[g] - 1, conjugate.log_det_scale[g, :, None] + np.log(kept)
        densities[own] = self._student(own_distances, conjugate.kappa[own] - 1, df, log_dets)
        for k in {*np.flatnonzero(conjugate.group == g).tolist()} - {own}:
            whitened = self._whitened(columns, k)
            overlap = (whitened * removed).sum(axis=1)
            distances = (whitened**2).sum(axis=1) + growth * overlap**2 / kept
            densities[k] = self._student(distances, conjugate.kappa[k], df, log_dets)
        return densities

    def _student(self, distances: Matrix, kappa: float, df: float, log_dets: Matrix) -> Vector:
        """Summed over the blocks, which share their df. It overwrites ``distances``."""
        spread, side = 1 + 1 / kappa, self.conjugate.block_shape[1]
        at_centre = log_predictive(np.zeros(1), spread, df, log_dets, side).sum(axis=0)
        distances /= spread
        return at_centre - (df + 1) / 2 * np.log1p(distances, out=distances).sum(axis=0)

    @cached_property
    def _whiteners(self) -> Array:
        return triangular_inverse(self.conjugate.scale_root)

    def _whitened(self, columns: Matrix, k: int) -> Array:
        """Shape (J, b, n): L⁻¹(x − mean) for columns shaped (d, n)."""
        conjugate = self.conjugate
        deviations = columns - conjugate.origin[k, :, None]
        deviations -= conjugate.offset[k, :, None]
        deviations = deviations.reshape(*conjugate.block_shape, -1)
        whitener = self._whiteners[conjugate.group[k]]
        return whitener * deviations if conjugate.block_shape[1] == 1 else whitener @ deviations

    def _distances(self, columns: Matrix) -> Iterable[Matrix]:
        """For each class, the squared lengths of `_whitened`, shaped (J, n)."""
        if (gaps := self._shared_gaps) is None:
            each = (self._whitened(columns, k) for k in range(len(self.conjugate.kappa)))
            return (np.einsum("jbn,jbn->jn", whitened, whitened) for whitened in each)
        first = self._whitened(columns, 0)[0]
        squares = np.einsum("bn,bn->n", first, first) + (gaps**2).sum(axis=1, keepdims=True)
        return (squares - 2 * gaps @ first)[:, None]

    @cached_property
    def _shared_gaps(self) -> Matrix | None:
        """Each mean, whitened about the first, where one whitening can serve all K classes."""
        conjugate = self.conjugate
        if conjugate.scale_root.shape[:2] != (1, 1):
            return None
        gaps = conjugate.origin - conjugate.origin[0] + (conjugate.offset - conjugate.offset[0])
        gaps = gaps @ self._whiteners[0, 0].T
        return gaps if (gaps**2).sum(axis=1).max() * conjugate.df[0] < _MAX_SQUARED_GAP else None
