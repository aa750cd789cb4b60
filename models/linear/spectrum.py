"""Coordinates in which both the prior and the likelihood are diagonal, for every σ."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError
from bayesaudit.models.blocks import row_blocks
from bayesaudit.models.dependence import Dependence
from bayesaudit.models.linear.belief import Belief
from bayesaudit.models.linear.coefficients import Coefficients
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.summary import Summary

# An ordinary SVD finds small singular values only to this fraction of the largest, times 1e-16.
_WELL_SCALED = 1e-6
_MANY_COLUMNS = 200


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
    prior_sds: Vector | None = None
    """In place of 1, for each z. Those of the unseen directions are all the same."""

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

        # The basis with the level's above it, changed in place: with many columns it is large.
        basis = np.empty((1 + len(belief.coefficients.basis), size))
        basis[0], basis[1:] = belief.coefficients.level_basis, belief.coefficients.basis
        log_constant = summary.log_weight / 2 + belief.log_flat_density
        gains, signals = np.zeros(size), np.zeros(size)
        if flat:
            rotation, triangle = np.linalg.qr(matrix[:, :flat], mode="complete")
            matrix, response = rotation.T @ matrix, rotation.T @ response
            basis[:, :flat] = basis[:, :flat] @ np.linalg.inv(triangle[:flat])
            for block in row_blocks(len(basis), size):
                basis[block, flat:] -= basis[block, :flat] @ matrix[:flat, flat:]
            gains[:flat], signals[:flat] = 1.0, response[:flat]
            log_constant -= float(np.log(np.abs(np.diagonal(triangle))).sum())
        left_over = response[flat:]
        if rank > flat:
            left, values, right = singular(matrix[flat:, flat:], rank - flat)
            _rotate(basis, right)
            rotated = left.T @ response[flat:]
            gains[flat:rank], signals[flat:rank] = values[: rank - flat], rotated[: rank - flat]
            left_over = rotated[rank - flat :]
        residual = residual + float(left_over @ left_over) if summary.count > rank else 0.0
        return cls(
            replace(belief.coefficients, basis=basis[1:], level_basis=basis[0]),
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

    def log_likelihood(self, variances: Vector) -> Vector:
        """ln p(y | σ²), the coefficients integrated out, for each of G values."""
        squared_gains, squared_signals = self._shrunk
        spreads = variances + squared_gains * (variances if self.scales_with_noise else 1.0)
        seen = (np.log(spreads) + squared_signals / spreads).sum(axis=0)
        unseen = (self.count - self.rank) * np.log(variances) + self.residual / variances
        return self.log_constant - ((self.count - self.n_flat) * LOG_2PI + seen + unseen) / 2

    def given(self, variances: Vector, most: int | None = None) -> tuple[Matrix, Matrix]:
        """The posterior means and variances of the first ``most`` z for each σ², shaped (k, G)."""
        gains = self.gains[:most, None]
        precisions = gains**2 + self.penalties(variances, most)
        return gains * self.signals[:most, None] / precisions, variances / precisions

    def moments(self, loadings: Matrix, variances: Vector) -> tuple[Matrix, Matrix]:
        """The posterior means and variances of loadings·z for each σ², shaped (n, G)."""
        rank = self.rank
        means, spreads = self.given(variances, rank + 1)
        seen, unseen = loadings[:, :rank], loadings[:, rank:]
        total = seen**2 @ spreads[:rank]
        if unseen.size:  # These directions all keep one variance, the prior's.
            total += np.outer(np.vecdot(unseen, unseen), spreads[rank])
        return seen @ means[:rank], total

    def penalties(self, variances: Vector, most: int | None = None) -> Matrix:
        """σ² over the prior variance of the first ``most`` z, shaped (k, G): a ridge penalty."""
        scales = np.ones_like(variances) if self.scales_with_noise else variances
        return scales / self.prior_variances[:most, None]


def singular(matrix: Matrix, rank: int) -> tuple[Matrix, Vector, Matrix]:
    """U, which is square, the singular values, and V: accurate even for the smallest values."""
    is_wide = len(matrix) < matrix.shape[1]
    if len(matrix) == matrix.shape[1] == rank > _MANY_COLUMNS:
        # A third of the time, and the same to 1e-10 where the values lie within a factor of 1,000.
        squares, right = np.linalg.eigh(matrix.T @ matrix)
        if squares[0] > _WELL_SCALED * squares[-1]:
            values, right = np.sqrt(squares[::-1]), np.ascontiguousarray(right[:, ::-1])
            return matrix @ right / values, values, right
    left, values, right = np.linalg.svd(matrix, full_matrices=not is_wide)
    if values[rank - 1] > _WELL_SCALED * values[0]:
        return left, values, right.T
    from scipy.linalg.lapack import dgejsv

    # Jacobi's method does not mind how the rows and columns are scaled, but wants a tall matrix.
    scaled, left, right, work, _, _ = dgejsv(
        matrix.T if is_wide else matrix, joba=2, jobu=int(not is_wide), jobv=0, jobr=0, jobp=0
    )
    values = scaled * work[0] / work[1]
    return (right, values, left) if is_wide else (left, values, right)


def _rotate(basis: Matrix, axes: Matrix) -> None:
    """Turn the last k columns of ``basis``, in place, to these r axes and k − r that complete them.

    Reflections do that without a k × k rotation, in k²·r steps and not k³.
    """
    size, count = axes.shape
    first = basis.shape[1] - size
    turned = basis[:, first:] @ axes
    if count < size:
        from scipy.linalg.lapack import dgemqrt, dgeqrt

        # Leading rows and columns of the identity keep the first columns where they are.
        padded = np.eye(first + size, first + count)
        padded[first:, first:] = axes
        reflections, blocks, _ = dgeqrt(min(64, first + count), padded)
        dgemqrt(reflections, blocks, basis.T, trans="T", overwrite_c=True)
    basis[:, first : first + count] = turned
