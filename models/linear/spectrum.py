"""Coordinates in which both the prior and the likelihood are diagonal, for every σ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.data.collinearity import rank_of
from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, within_memory
from bayesaudit.formula.rows import Rows
from bayesaudit.limits import MAX_EXACT_COEFFICIENTS, check_limit
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.linear.prior import RegressionPrior
from bayesaudit.models.linear.size import check_diagonalisable
from bayesaudit.models.priors.default import ONE_WIDTH, Widths
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.blocks import CELLS_IN_CACHE, row_blocks
from bayesaudit.numerics.linear_algebra import complete, triangular, triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp
from bayesaudit.numerics.singular_values import singular


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The rows amount to signalⱼ ~ N(gainⱼ·zⱼ, σ²), and count − rank numbers of pure noise.

    The prior on z is flat, N(0, width²) or N(0, σ²), each zⱼ on its own. Directions
    that the rows do not see come last, with no gain and no signal. A node is a σ² and a width.
    """

    coefficients: Coefficients
    gains: Vector
    signals: Vector
    residual: float
    """The least sum of squared residuals."""
    count: int
    rank: int
    n_flat: int
    scales_with_noise: bool
    log_constant: float
    """From the observation weights and from rescaling the flat directions."""
    prior_sds: Vector | None = None
    """In place of 1, for each z. Those of the unseen directions are all the same."""
    widths: Widths = ONE_WIDTH

    @classmethod
    def of(cls, prior: RegressionPrior, statistics: SufficientStatistics) -> Spectrum:
        """Substitution takes out the flat directions, and one SVD diagonalises the rest."""
        coefficients, flat, width = prior.coefficients, prior.n_flat, len(statistics.origin) - 1
        check_limit(
            "The number of coefficients in an exact posterior",
            coefficients.basis.shape[1],
            MAX_EXACT_COEFFICIENTS,
            "Use fewer columns, or the point estimate of a Ridge or Lasso prior.",
        )
        with within_memory():  # Ask for the axes and some working room before any work is done.
            np.empty((len(coefficients.basis) * 5 // 4, coefficients.basis.shape[1]))
        matrix, response = coefficients.regression(statistics)
        check_diagonalisable(matrix)
        size, seen = matrix.shape[1], statistics
        if size < len(coefficients.centre):  # Some slopes are pruned.
            kept = np.flatnonzero(coefficients.varies[coefficients.slopes])
            seen = statistics.selected(kept.tolist())
        first = coefficients.has_intercept
        rank = rank_of(seen, size - first, first) if size else 0
        if rank < flat:
            raise InputError("These rows leave a coefficient with a flat prior undetermined.")
        # The factor's last row is the residual itself: keep it clear of any rounding below.
        residual = float(response[width + 1 :] @ response[width + 1 :])
        matrix, response = matrix[: width + 1], response[: width + 1]
        if flat and any(matrix[at + 1 :, at].any() for at in range(flat)):
            both = triangular(np.column_stack([matrix, response]))
            matrix, response = both[:, :-1], both[:, -1]

        gains, signals, of_flat = np.zeros(size), np.zeros(size), matrix[:flat].copy()
        rotated, values, right = response[flat:], gains[:0], np.eye(size - flat, 0)
        if rank > flat:
            rotated, values, right = singular(matrix[flat:, flat:], rank - flat, rotated)
        del matrix  # Here and below: with thousands of levels, each of these is most of a gigabyte.
        axes = right if right.shape == (size, size) else np.zeros((size, size))
        if axes is not right:
            complete(right, axes[flat:, flat:])
        del right
        gains[flat:rank], signals[flat:rank] = values[: rank - flat], rotated[: rank - flat]
        left_over = rotated[rank - flat :]
        residual = residual + float(left_over @ left_over) if statistics.count > rank else 0.0
        log_constant = statistics.log_weight / 2 + prior.log_flat_density
        if flat:
            axes[:flat, :flat] = inverse = triangular_inverse(of_flat[:, :flat].T).T
            axes[:flat, flat:] = -inverse @ of_flat[:, flat:] @ axes[flat:, flat:]
            gains[:flat], signals[:flat] = 1.0, response[:flat]
            log_constant += float(np.log(np.abs(inverse.diagonal())).sum())
        return cls(
            coefficients.rotated(axes),
            gains,
            signals,
            residual,
            statistics.count,
            rank,
            flat,
            prior.scales_with_noise,
            log_constant,
            widths=prior.widths,
        )

    @cached_property
    def prior_variances(self) -> Vector:
        """Of each z, as a multiple of σ² where it scales with the noise. Infinite where flat."""
        variances = np.ones(len(self.gains)) if self.prior_sds is None else self.prior_sds**2
        variances[: self.n_flat] = np.inf
        return variances

    @cached_property
    def _shrunk(self) -> tuple[Matrix, Matrix]:
        """For the seen directions with a proper prior: the signals' prior variances and squares."""
        seen = slice(self.n_flat, self.rank)
        spreads = self.gains[seen] ** 2 * self.prior_variances[seen]
        return spreads[:, None], self.signals[seen, None] ** 2

    def at_width(self, width: float) -> Spectrum:
        """Where the width is known."""
        sds = np.full(len(self.gains), width) * (1.0 if self.prior_sds is None else self.prior_sds)
        return replace(self, prior_sds=sds, widths=ONE_WIDTH)

    def log_likelihood(self, variances: Vector) -> Vector:
        """ln p(y | σ²), the coefficients and the width integrated out, for each of G values."""
        return log_sum_exp(self.by_width(variances), 0)

    def by_width(self, variances: Vector) -> Matrix:
        """ln p(y, width | σ²), shaped (W, G)."""
        (squared_gains, squared_signals), widths = self._shrunk, self.widths
        prior = squared_gains * (variances if self.scales_with_noise else 1.0)
        seen = np.empty((len(widths), len(variances)))
        for block in row_blocks(len(widths), len(prior) * len(variances), CELLS_IN_CACHE // 2):
            spreads = variances + prior * widths.values[block, None, None] ** 2
            seen[block] = (np.log(spreads) + squared_signals / spreads).sum(axis=1)
        unseen = (self.count - self.rank) * np.log(variances) + self.residual / variances
        constants = self.log_constant + widths.log_weights[:, None]
        return constants - ((self.count - self.n_flat) * LOG_2PI + seen + unseen) / 2

    def given(
        self, variances: Vector, widths: Vector | float = 1.0, count: int | None = None
    ) -> tuple[Matrix, Matrix]:
        """Posterior means and variances of the first ``count`` z at each node, shaped (k, G)."""
        gains = self.gains[:count, None]
        precisions = gains**2 + self.penalties(variances, widths, count)
        return gains * self.signals[:count, None] / precisions, variances / precisions

    def drawn(self, sds: Vector, normals: Matrix, widths: Vector | float = 1.0) -> Matrix:
        """The coefficients as written, from each draw's node and standard normals, (draws, k)."""
        drawn = np.empty((len(sds), len(self.coefficients.centre)))
        widths = np.broadcast_to(widths, sds.shape)
        for block in row_blocks(len(sds), len(self.gains), 8 * CELLS_IN_CACHE):
            means, variances = self.given(sds[block] ** 2, widths[block])
            means += np.sqrt(variances, out=variances) * normals[block].T
            drawn[block] = self.coefficients.at(means.T)
        return drawn

    def moments(
        self,
        loadings: Matrix,
        variances: Vector,
        widths: Vector | float = 1.0,
        *,
        overwrite: bool = False,
    ) -> tuple[Matrix, Matrix]:
        """The posterior means and variances of loadings·z at each node, shaped (n, G)."""
        rank = self.rank
        means, spreads = self.given(variances, widths, rank + 1)
        seen, unseen = loadings[:, :rank], loadings[:, rank:]
        centres = seen @ means[:rank]
        total = np.square(seen, out=seen if overwrite else None) @ spreads[:rank]
        if unseen.size:  # These directions all keep one variance, the prior's.
            total += np.outer(np.vecdot(unseen, unseen), spreads[rank])
        return centres, total

    def predicted(
        self, rows: Rows, variances: Vector, widths: Vector | float = 1.0
    ) -> tuple[Matrix, Matrix]:
        """New rows' means (less the origin's response) and variances at each node, (n, G)."""
        offsets, loadings = self.coefficients.fitted(rows.predictors)
        means, spreads = self.moments(loadings, variances, widths, overwrite=True)
        means += offsets[:, None]
        spreads += variances if rows.weights is None else variances / rows.weights[:, None]
        return means, spreads

    def penalties(
        self, variances: Vector, widths: Vector | float = 1.0, count: int | None = None
    ) -> Matrix:
        """σ² over the prior variance of the first ``count`` z, shaped (k, G): a ridge penalty."""
        scales = np.ones_like(variances) if self.scales_with_noise else variances
        return scales / widths**2 / self.prior_variances[:count, None]
