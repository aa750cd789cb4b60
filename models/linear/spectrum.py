"""Coordinates in which both the prior and the likelihood are diagonal, for every σ."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError
from bayesaudit.models.dependence import Dependence
from bayesaudit.models.linear.belief import Belief
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.summary import Summary

# An ordinary SVD finds small singular values only to this fraction of the largest, times 1e-16.
_WELL_SCALED = 1e-6


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The rows amount to signalⱼ ~ N(gainⱼ·zⱼ, σ²), and count − rank numbers of pure noise.

    The prior on z is the belief's: flat, N(0, 1) or N(0, σ²), each zⱼ on its own. Directions that
    the rows do not see come last, with no gain and no signal.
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

    @classmethod
    def of(cls, belief: Belief, summary: Summary) -> Spectrum:
        """One QR step takes out the flat directions, and one SVD diagonalises the rest."""
        matrix, response = belief.coefficients.regression(summary)
        size, flat = matrix.shape[1], belief.n_flat
        width, has_intercept = len(summary.origin) - 1, belief.coefficients.has_intercept
        kept = np.flatnonzero(belief.coefficients.varies[belief.coefficients.slopes]).tolist()
        in_use = summary if len(kept) == width else summary.selected(kept)
        rank = Dependence.of(in_use, len(kept), has_intercept).rank if size else 0
        if rank < flat:
            raise InputError("These rows leave a coefficient with a flat prior undetermined.")
        # The factor's last row is the residual itself: keep it clear of any rounding below.
        residual = float(response[width + 1 :] @ response[width + 1 :])
        matrix, response = matrix[: width + 1], response[: width + 1]

        change, log_constant = np.eye(size), summary.log_weight / 2 + belief.log_flat_density
        gains, signals = np.zeros(size), np.zeros(size)
        if flat:
            rotation, triangle = np.linalg.qr(matrix[:, :flat], mode="complete")
            matrix, response = rotation.T @ matrix, rotation.T @ response
            change[:flat, :flat] = np.linalg.inv(triangle[:flat])
            change[:flat, flat:] = -change[:flat, :flat] @ matrix[:flat, flat:]
            gains[:flat], signals[:flat] = 1.0, response[:flat]
            log_constant -= float(np.log(np.abs(np.diagonal(triangle))).sum())
        left_over = response[flat:]
        if rank > flat:
            left, values, right = singular(matrix[flat:, flat:], rank - flat)
            change[:, flat:] = change[:, flat:] @ right if flat else right
            rotated = left.T @ response[flat:]
            gains[flat:rank], signals[flat:rank] = values[: rank - flat], rotated[: rank - flat]
            left_over = rotated[rank - flat :]
        residual = residual + float(left_over @ left_over) if summary.count > rank else 0.0
        return cls(
            belief.coefficients.transformed(change),
            gains,
            signals,
            residual,
            summary.count,
            rank,
            flat,
            belief.scales_with_noise,
            log_constant,
        )

    @cached_property
    def _shrunk(self) -> tuple[Matrix, Matrix]:
        """The squared gains and signals of the seen directions with a proper prior, as columns."""
        seen = slice(self.n_flat, self.rank)
        return self.gains[seen, None] ** 2, self.signals[seen, None] ** 2

    def log_likelihood(self, variances: Vector) -> Vector:
        """ln p(y | σ²), the coefficients integrated out, for each of G values."""
        squared_gains, squared_signals = self._shrunk
        spreads = variances + squared_gains * (variances if self.scales_with_noise else 1.0)
        seen = (np.log(spreads) + squared_signals / spreads).sum(axis=0)
        unseen = (self.count - self.rank) * np.log(variances) + self.residual / variances
        return self.log_constant - ((self.count - self.n_flat) * LOG_2PI + seen + unseen) / 2

    def given(self, variances: Vector) -> tuple[Matrix, Matrix]:
        """The posterior means and variances of z for each of G values of σ², shaped (k, G)."""
        precisions = self.gains[:, None] ** 2 + self.penalties(variances)
        return (self.gains * self.signals)[:, None] / precisions, variances / precisions

    def penalties(self, variances: Vector) -> Matrix:
        """σ² over the prior variance of each z, shaped (k, G): a ridge penalty."""
        is_proper = np.arange(len(self.gains)) >= self.n_flat
        return is_proper[:, None] * (
            np.ones_like(variances) if self.scales_with_noise else variances
        )


def singular(matrix: Matrix, rank: int) -> tuple[Matrix, Vector, Matrix]:
    """U, the singular values and V, all complete, and accurate even for the smallest values."""
    left, values, right = np.linalg.svd(matrix)
    if values[rank - 1] > _WELL_SCALED * values[0]:
        return left, values, right.T
    from scipy.linalg.lapack import dgejsv

    # Jacobi's method does not mind how the rows and columns are scaled, but wants a tall matrix.
    is_wide = len(matrix) < matrix.shape[1]
    scaled, left, right, work, _, _ = dgejsv(
        matrix.T if is_wide else matrix, joba=2, jobu=1, jobv=0, jobr=0, jobp=0
    )
    values = scaled * work[0] / work[1]
    return (right, values, left) if is_wide else (left, values, right)
