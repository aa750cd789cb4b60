"""The conjugate distribution of a generative classifier: Dirichlet and normal-inverse-Wishart.

One layout serves all three covariances. There are G covariances: one a class, or one shared. Each
has J independent blocks of b columns: one block of all d, or d blocks of one.
"""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesaudit.models.classes import ClassStatistics, class_counts
from bayesaudit.models.distributions import inverse_wishart
from bayesaudit.models.distributions.normal_inverse_wishart import log_kernel, log_mean_normaliser
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.linear_algebra import triangular
from bayesaudit.numerics.logspace import LOG_2PI


@dataclass(frozen=True, eq=False)
class ClassConjugate:
    """A prior or a posterior, over K classes of d columns."""

    concentration: Vector
    """Shape (K,): the Dirichlet on the classes' shares."""
    origin: Matrix
    """Shape (K, d). A mean is its origin plus its offset, so large values cost no digits."""
    offset: Matrix
    kappa: Vector
    """Shape (K,): how many rows each mean is worth."""
    df: Vector
    """Shape (G,)."""
    scale_root: Array
    """Shape (G, J, b, b): the lower Cholesky factors of the inverse-Wishart scales."""

    @cached_property
    def group(self) -> Positions:
        """Each class's covariance."""
        return np.arange(len(self.kappa)) % len(self.df)

    @property
    def sharing(self) -> int:
        """How many classes have each covariance."""
        return len(self.kappa) // len(self.df)

    @property
    def block_shape(self) -> tuple[int, int]:
        """(J, b)."""
        return self.scale_root.shape[1], self.scale_root.shape[2]

    @cached_property
    def log_det_scale(self) -> Matrix:
        """Shape (G, J)."""
        return inverse_wishart.log_determinant(self.scale_root)

    def updated(self, statistics: ClassStatistics) -> ClassConjugate:
        """The posterior, given each class's rows."""
        counts = class_counts(statistics)
        kappa, origin, offset = self.kappa + counts, self.origin.copy(), self.offset.copy()
        scatter: list[list[Matrix]] = [[] for _ in self.df]
        for k in np.flatnonzero(counts):
            rows = statistics[k]
            gap = (rows.origin - self.origin[k]) + (rows.offset - self.offset[k])
            origin[k], offset[k] = rows.origin, rows.offset - gap * self.kappa[k] / kappa[k]
            weight = math.sqrt(self.kappa[k] * counts[k] / kappa[k])
            scatter[self.group[k]] += [rows.centred, weight * gap[None]]
        roots = np.stack(list(map(_with_scatter, self.scale_root, scatter)))
        df = self.df + np.bincount(self.group, counts)
        return ClassConjugate(self.concentration + counts, origin, offset, kappa, df, roots)

    def log_evidence(self, prior: ClassConjugate) -> float:
        """Of the rows that turned the prior into this posterior."""
        cells = round((self.kappa - prior.kappa).sum()) * self.origin.shape[1]
        return self.log_normaliser - prior.log_normaliser - cells * LOG_2PI / 2

    @property
    def log_share_normaliser(self) -> float:
        """The Dirichlet's part of `log_normaliser`."""
        return sum(map(math.lgamma, self.concentration)) - math.lgamma(self.concentration.sum())

    @cached_property
    def log_normaliser(self) -> float:
        """ln of the integral of the unnormalised density."""
        means = log_mean_normaliser(np.log(self.kappa).sum(), self.origin.shape[1], len(self.kappa))
        side = self.block_shape[1]
        covariances = inverse_wishart.log_normaliser(self.df[:, None], self.log_det_scale, side)
        return float(self.log_share_normaliser + means + covariances.sum())

    def log_density(self, shares: Matrix, means: Array, roots: Array) -> Vector:
        """Of parameters shaped as `sample` gives them."""
        from scipy.special import xlogy

        deviations = (means - self.origin - self.offset) * np.sqrt(self.kappa)[:, None]
        by_group = deviations.reshape(*roots.shape[:2], self.sharing, *self.block_shape)
        powers = self.df[:, None] + self.block_shape[1] + 1 + self.sharing
        blocks = log_kernel(roots, powers, by_group.swapaxes(2, 3), self.scale_root.mT)
        dirichlet = xlogy(self.concentration - 1, shares).sum(axis=1)
        return dirichlet + blocks.sum(axis=(1, 2)) - self.log_normaliser

    def marginal(self, columns: Mask) -> ClassConjugate:
        """The distribution of some of the columns' parameters."""
        if columns.all():
            return self
        if self.block_shape[1] == 1:
            df, roots = self.df, self.scale_root[:, columns]
        else:
            df = self.df - np.count_nonzero(~columns)
            roots = np.stack([triangular(one[0, columns].T).T[None] for one in self.scale_root])
        origin, offset = self.origin[:, columns], self.offset[:, columns]
        return dataclasses.replace(self, origin=origin, offset=offset, df=df, scale_root=roots)

    def sample(self, rng: np.random.Generator, size: int) -> tuple[Matrix, Array, Array]:
        """Shares (size, K), means (size, K, d), and covariance roots (size, G, J, b, b)."""
        roots = inverse_wishart.draw_roots(rng, self.df[:, None], self.scale_root, size)
        normals = rng.standard_normal((size, len(self.kappa), *self.block_shape, 1))
        return rng.dirichlet(self.concentration, size), self.means(roots @ normals), roots

    def means(self, deviations: Array) -> Array:
        """Shape (draws, K, d), from as many deviations that have their classes' covariances."""
        steps = deviations.reshape(-1, *self.origin.shape) / np.sqrt(self.kappa)[:, None]
        return self.origin + (self.offset + steps)


def _with_scatter(root: Array, scatter: list[Matrix]) -> Array:
    """The roots of one scale's blocks, shape (J, b, b), after adding each part's cross-product."""
    if root.shape[1] > 1:
        return triangular(root[0].T, *scatter).T[None]
    return np.linalg.norm(np.vstack([root[:, 0, 0], *scatter]), axis=0)[:, None, None]
