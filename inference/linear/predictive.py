"""An exact regression's predictive distributions, which are interpolated for many rows.

Take out a row's mean, and divide by √(1 + h) for its leverage h. What is left differs from row to
row only as far as the shrinkage differs from node to node: slightly, and along a few directions.
The sd, each quantile and the log density are then short polynomials in its places along those.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev

from bayesaudit.formula.rows import Rows
from bayesaudit.models.distributions.scale_mixture import ScaleMixture
from bayesaudit.models.linear.spectrum import Spectrum
from bayesaudit.numerics.arrays import Matrix, Positions, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, for_each_block, row_blocks
from bayesaudit.numerics.polynomial import Polynomial

TOLERANCE = 5e-10
"""In sds of the noise, or in nats. Solving a row by itself does little better."""
_MIN_ROWS, _ROWS_A_TERM, _MAX_TERMS = 2000, 20, 400
# Past this, the product with the rows is most of the work either way.
_MAX_COLUMNS = 500
# The polynomial holds over the range of so many rows, and this much more. Others are solved.
_PROBED_ROWS, _MARGIN = 2000, 1.4
# In sds. The density of a row that is further from its mean is not interpolated.
_MAX_ERROR = 4.5
_ERRORS = 40


@dataclass(frozen=True, eq=False)
class RegressionPredictive(ScaleMixture):
    """A node for each of the ``weights``."""

    _: KW_ONLY
    spectrum: Spectrum
    rows: Rows
    variances: Vector
    widths: Vector

    @classmethod
    def of(
        cls,
        spectrum: Spectrum,
        rows: Rows,
        nodes: tuple[Vector, Vector, Vector],
        df: float = math.inf,
        has_variance: bool = True,
    ) -> RegressionPredictive:
        """From each node's variance, width and weight."""
        variances, widths, weights = nodes

        def components(block: slice) -> tuple[Matrix, Matrix]:
            means, spreads = spectrum.predicted(rows.take(block), variances, widths)
            return means + spectrum.coefficients.origin[-1], np.sqrt(spreads)

        mixture = len(rows), components, weights, df, has_variance
        return cls(*mixture, spectrum=spectrum, rows=rows, variances=variances, widths=widths)

    def described(self, probabilities: list[float]) -> Matrix:
        def solved(mixture: ScaleMixture) -> Matrix:
            return mixture.described(probabilities)[:, 1:].T

        if (polynomial := self._fitted(solved)) is None:
            return super().described(probabilities)
        table = np.empty((2 + len(probabilities), self.size))

        def fill(block: slice, means: Vector, scales: Vector, points: Matrix) -> None:
            table[0, block] = means = means + self._level
            np.multiply(polynomial(points), scales, out=table[1:, block])
            table[2:, block] += means

        outside = self._by_places(fill, polynomial)
        nodes = self.variances, self.widths, self.weights
        others = self.of(self.spectrum, self.rows.take(outside), nodes)
        table.T[outside] = ScaleMixture.described(others, probabilities)
        return table.T

    def interpolated_log_density(self) -> Vector:
        """Of the rows' own responses. NaN for any row that must be solved by itself."""

        errors, result = _MAX_ERROR * chebyshev.chebpts1(_ERRORS), np.full(self.size, np.nan)

        def solved(mixture: ScaleMixture) -> Matrix:
            """The Chebyshev series in the error, of what the log density adds to a normal's."""
            each = [
                mixture.log_density(np.full((mixture.size, 1), at)) + at**2 / 2 for at in errors
            ]
            return chebyshev.chebfit(errors / _MAX_ERROR, each, _ERRORS - 1)

        if (polynomial := self._fitted(solved)) is None:
            return result
        tails = np.abs(polynomial.coefficients[::-1]).sum(axis=1).cumsum()
        if (degrees := np.count_nonzero(tails > TOLERANCE / 2)) > _ERRORS - 4:
            return result
        polynomial = replace(polynomial, coefficients=polynomial.coefficients[:degrees])

        def fill(block: slice, means: Vector, scales: Vector, points: Matrix) -> None:
            errors = (self.rows.observed[block, 0] - self._level - means) / scales
            values = chebyshev.chebval(errors / _MAX_ERROR, polynomial(points), tensor=False)
            values -= errors**2 / 2 + np.log(scales)
            result[block] = np.where(np.abs(errors) <= _MAX_ERROR, values, np.nan)

        result[self._by_places(fill, polynomial)] = np.nan
        return result

    def _fitted(self, solved: Callable[[ScaleMixture], Matrix]) -> Polynomial | None:
        """For what ``solved`` finds of standardised rows, shaped (outputs, n), in their places."""
        is_worthwhile = self.size >= _MIN_ROWS and len(self.spectrum.gains) <= _MAX_COLUMNS
        if not (is_worthwhile and len(self.weights) > 1 and self.has_variance):
            return None
        (_, shifts, stretches), (centres, reaches) = self._directions, self._box
        relative = self.variances / (self.weights @ self.variances)

        def at(points: Matrix) -> Matrix:
            along, across = np.hsplit((centres + reaches * points).T, [len(shifts)])
            locations, variances = along @ shifts, relative * (1 + across @ stretches)
            if not (variances > 0).all():  # No real row lies there.
                return np.full((1, len(locations)), np.nan)
            both = np.array([locations, np.sqrt(variances)])
            mixture = ScaleMixture(len(locations), lambda block: (*both[:, block],), self.weights)
            return solved(mixture)

        sizes = reaches[:, 0] * np.sqrt(np.vstack([shifts, stretches]) ** 2 @ self.weights)
        most = min(self.size // _ROWS_A_TERM, _MAX_TERMS)
        return Polynomial.fitted(at, sizes, TOLERANCE, most)

    def _by_places(
        self, fill: Callable[[slice, Vector, Vector, Matrix], None], polynomial: Polynomial
    ) -> Positions:
        """Call ``fill`` on each block of standardised rows. Returns those outside the `_box`."""
        (centres, reaches), is_inside = self._box, np.empty(self.size, dtype=bool)

        def work(block: slice) -> None:
            means, scales, points = self._standardised(block)
            points -= centres
            points *= 1 / reaches
            with np.errstate(over="ignore", invalid="ignore"):
                fill(block, means, scales, points)
            is_inside[block] = np.abs(points, out=points).max(axis=0, initial=0.0) <= 1

        width = sum(polynomial.coefficients.shape) + len(self.spectrum.gains) + 20
        for_each_block(work, row_blocks(self.size, width, 4 * CELLS_IN_CACHE))
        return np.flatnonzero(~is_inside)

    @property
    def _level(self) -> float:
        return float(self.spectrum.coefficients.origin[-1])

    @cached_property
    def _box(self) -> tuple[Matrix, Matrix]:
        """The centre and the half-width, as columns, of the places that a polynomial covers."""
        places = self._standardised(slice(None, None, self.size // _PROBED_ROWS))[2]
        low, high = places.min(axis=1, keepdims=True), places.max(axis=1, keepdims=True)
        return (low + high) / 2, _MARGIN * (high - low) / 2 + 1e-6

    @cached_property
    def _directions(self) -> tuple[tuple[Matrix, Matrix], Matrix, Matrix]:
        """What `_standardised` applies to a row's loadings, and to their squares.

        Then, at each node, how far a place along each direction shifts the mean, in sds, or
        stretches the variance.
        """
        means, spreads = self.spectrum.given(self.variances, self.widths)
        shares, weights = spreads / self.variances, self.weights
        mean, share = means @ weights[:, None], shares @ weights[:, None]

        def leading(changes: Matrix) -> tuple[Matrix, Matrix]:
            """No row is further than 1 along an axis, so those that are dropped can't matter."""
            axes, sizes, _ = np.linalg.svd(changes * np.sqrt(weights), full_matrices=False)
            axes = axes[:, sizes > TOLERANCE / 50]
            return axes, axes.T @ changes

        along, shifts = leading((means - mean) / np.sqrt(share * (weights @ self.variances)))
        across, stretches = leading(shares / share - 1)
        linear, square = np.hstack([mean, along * share**0.5]), np.hstack([across * share, share])
        return (linear.T.copy(), square.T.copy()), shifts, stretches

    def _standardised(self, block: slice) -> tuple[Vector, Vector, Matrix]:
        """These rows' means less `_level`, their scales, and their places, (directions, n)."""
        rows, coefficients = self.rows.take(block), self.spectrum.coefficients
        offsets, loadings = coefficients.fitted(rows.predictors)
        linear, square = self._directions[0]
        both = np.empty((len(linear) + len(square), len(rows)))
        of_linear, of_square = both[: len(linear)], both[len(linear) :]
        np.matmul(linear, loadings.T, out=of_linear)
        np.matmul(square, np.square(loadings, out=loadings).T, out=of_square)
        spreads = both[-1] + (1.0 if rows.weights is None else 1 / rows.weights)
        scales = np.sqrt(spreads)
        of_linear[1:] *= 1 / scales
        of_square[:-1] *= 1 / spreads
        return both[0] + offsets, scales * math.sqrt(self.weights @ self.variances), both[1:-1]
