"""The matrix-normal inverse-Wishart: prior and posterior of Y = ΦW + noise with covariance Σ."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.distributions.normal_inverse_wishart import log_kernel, log_mean_normaliser
from bayesaudit.models.multivariate.centring import Centring
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular, triangular_inverse


@dataclass(frozen=True, eq=False)
class MatrixNormalInverseWishart:
    """Σ is InverseWishart(df, TᵀT), and each of the k rows of A·W − B is N(0, Σ).

    W has P rows and m columns, and refers to the columns after ``centring``. A prior may be
    improper: flat in the first P − k coefficients, or with no T, for p(Σ) ∝ |Σ|^(−(m + 1)/2).
    """

    centring: Centring
    rows: Matrix
    """[A, B], shape (k, P + m). The last k columns of A are upper triangular."""
    df: float
    scale_factor: Matrix
    """T, upper triangular: shape (m, m), or (0, m) for the improper prior."""

    @property
    def outputs(self) -> int:
        """m."""
        return self.scale_factor.shape[1]

    @property
    def size(self) -> int:
        """P, the number of coefficients of one output."""
        return self.rows.shape[1] - self.outputs

    @property
    def is_proper(self) -> bool:
        """Whether it integrates to one."""
        return len(self.rows) == self.size and len(self.scale_factor) == self.outputs

    def updated(self, statistics: SufficientStatistics) -> MatrixNormalInverseWishart:
        """The posterior: the prior's rows and the data's, stacked and factorised."""
        scale = np.pad(self.scale_factor, ((0, 0), (self.size, 0)))
        factor = triangular(self.centring.factor(statistics), self.rows, scale)
        return dataclasses.replace(
            self,
            rows=factor[: self.size],
            df=self.df + statistics.count + len(self.rows) - self.size,
            scale_factor=factor[self.size :, self.size :],
        )

    @cached_property
    def log_normaliser(self) -> float:
        """ln ∫ |Σ|^(−(df + m + k + 1)/2) exp(−tr(Σ⁻¹ squares)/2), leaving out improper parts."""
        count = len(self.rows)
        log_det = inverse_wishart.log_determinant(self.rows[:, self.size - count : self.size])
        total = log_mean_normaliser(log_det, self.outputs, count)
        if len(self.scale_factor):
            total += inverse_wishart.log_normaliser(self.df, self.log_det_scale, self.outputs)
        return float(total)

    def log_density(self, coefficients: Array, roots: Array) -> Vector:
        """Of draws shaped as `sample` gives them."""
        at_origin = self.centring.as_written(np.zeros((self.size, self.outputs)))
        centred = self.centring.centred_steps(coefficients.mT - at_origin)
        misfits = self.rows[:, : self.size] @ centred - self.rows[:, self.size :]
        power = self.df + self.outputs + len(self.rows) + 1
        return log_kernel(roots, power, misfits, self.scale_factor) - self.log_normaliser

    # The rest is for a proper distribution.

    @property
    def scale_root(self) -> Matrix:
        """The lower Cholesky factor of the inverse-Wishart's scale."""
        return self.scale_factor.T

    @property
    def log_det_scale(self) -> float:
        """The scale's log determinant."""
        return float(inverse_wishart.log_determinant(self.scale_factor))

    @cached_property
    def row_root(self) -> Matrix:
        """A⁻¹: W is `centre` + A⁻¹ · standard normals · (root of Σ)ᵀ."""
        return triangular_inverse(self.rows[:, : self.size].T).T

    @cached_property
    def centre(self) -> Matrix:
        """The mean of W, shape (P, m)."""
        return self.row_root @ self.rows[:, self.size :]

    def coefficients(self, deviations: Array) -> Array:
        """As written and shaped (draws, m, P), from P rows a draw that are each N(0, Σ)."""
        return self.centring.as_written(self.centre + self.row_root @ deviations).mT

    def sample(self, rng: np.random.Generator, size: int) -> tuple[Array, Array]:
        """The `coefficients`, and the roots of Σ, shaped (size, m, m)."""
        roots = inverse_wishart.draw_roots(rng, self.df, self.scale_root, size)
        normals = rng.standard_normal((size, self.size, self.outputs))
        return self.coefficients(normals @ roots.mT), roots
