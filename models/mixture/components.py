"""Values of a mixture's parameters, and the functions of them that densities are linear in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.models.distributions.inverse_wishart import log_determinant
from bayesaudit.models.mixture.shape import TINY, Moments, Shape, per_block
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI


@dataclass(frozen=True, eq=False)
class Components:
    """Weights, means and covariances. Leading axes are draws or restarts."""

    shape: Shape
    log_weights: Array
    """Shape (..., K)."""
    means: Array
    """Shape (..., K, d)."""
    whiteners: Array
    """Shape (..., groups, blocks, size, size): the lower-triangular W with Σ⁻¹ = WᵀW."""

    @classmethod
    def of(cls, shape: Shape, weights: Array, means: Array, covariances: Array) -> Components:
        """From weights in any proportion, and the blocks of the covariances."""
        shares = np.maximum(weights / weights.sum(axis=-1, keepdims=True), TINY)
        whiteners = triangular_inverse(np.linalg.cholesky(covariances))
        return cls(shape, np.log(shares), means, whiteners)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The log weights, means and whiteners."""
        return self.log_weights, self.means, self.whiteners

    def __len__(self) -> int:
        return len(self.log_weights)

    def __getitem__(self, which: Any) -> Components:
        return Components(self.shape, *(array[which] for array in self.arrays))

    def joined(self, other: Components) -> Components:
        """This batch, and then the other."""
        pairs = zip(self.arrays, other.arrays, strict=True)
        return Components(self.shape, *map(np.concatenate, pairs))

    def copied(self) -> Components:
        """In fresh, contiguous arrays, as compiled code needs them."""
        return Components(self.shape, *(np.array(array, order="C") for array in self.arrays))

    def end_to_end(self) -> Components:
        """(chains, draws, ...) as (chains × draws, ...)."""
        return Components(self.shape, *(a.reshape(-1, *a.shape[2:]) for a in self.arrays))

    def reordered(self, order: Array) -> Components:
        """With component ``order[s, k]`` of draw s in place k."""
        draw = np.arange(len(self))[:, None]
        whiteners = self.whiteners if self.shape.groups == 1 else self.whiteners[draw, order]
        return Components(
            self.shape, self.log_weights[draw, order], self.means[draw, order], whiteners
        )

    @property
    def roots(self) -> Array:
        """The blocks of Σ's Cholesky factor."""
        return triangular_inverse(self.whiteners)

    @property
    def covariances(self) -> Array:
        """The blocks of Σ."""
        roots = self.roots
        return roots @ roots.mT

    @property
    def log_dets(self) -> Array:
        """ln|Σ⁻¹|, shaped (..., K)."""
        return log_determinant(self.shape.spread(self.whiteners)).sum(axis=-1)

    @property
    def terms(self) -> Terms:
        """The `Terms` at these values."""
        precisions = self.whiteners.mT @ self.whiteners
        return Terms.of(self.shape, self.log_weights, self.means, precisions, self.log_dets)

    def expected_features(self) -> Array:
        """The mean of `Shape.features` under each component."""
        shape = self.shape
        products = shape.packed(self.covariances + shape.outer(self.means))
        return np.concatenate([np.ones_like(self.means[..., :1]), self.means, products], axis=-1)


def likeliest_covariances(shape: Shape, moments: Moments) -> Array:
    """The blocks that maximise the likelihood of rows with these moments."""
    counts = np.maximum(shape.pooled_counts(moments.counts), TINY)
    return shape.pooled(moments.scatter) / per_block(counts)


@dataclass(frozen=True, eq=False)
class Terms:
    """Functions of each component's w, μ and P = Σ⁻¹, or their expectations.

    The log likelihood, the log prior and every `Belief` are linear in them, so that EM, VB and
    the evidence are all matrix products.
    """

    shape: Shape
    log_weights: Array
    means: Array
    precisions: Array
    """The blocks of P."""
    log_dets: Array
    """ln|P|, shape (..., K)."""
    pulls: Array
    """Pμ, shape (..., K, d)."""
    norms: Array
    """μᵀPμ, shape (..., K)."""
    mean_covariances: float | Array = 0.0
    """The covariance of μ, shape (..., K, d, d), where it is independent of P."""

    @classmethod
    def of(
        cls, shape: Shape, log_weights: Array, means: Array, precisions: Array, log_dets: Array
    ) -> Terms:
        """For known means."""
        pulls = shape.times(precisions, means)
        return cls(shape, log_weights, means, precisions, log_dets, pulls, (pulls * means).sum(-1))

    def coefficients(self) -> Array:
        """Shape (..., K, features): times a row's features, ln w + ln N(row | μ, Σ)."""
        shape = self.shape
        constant = self.log_weights + (self.log_dets - self.norms - shape.dimension * LOG_2PI) / 2
        quadratic = shape.packed(shape.spread(self.precisions * (np.eye(shape.size) / 2 - 1)))
        return np.concatenate([constant[..., None], self.pulls, quadratic], axis=-1)

    def flat(self, *, conjugate: bool) -> Array:
        """Shape (..., K, terms), in the order of `Belief.natural`."""
        shape, ones = self.shape, np.ones_like(self.norms)
        parts = [
            np.stack([ones, self.log_weights, self.log_dets], axis=-1),
            shape.packed(shape.spread(self.precisions)),
        ]
        if conjugate:
            parts += [self.pulls, self.norms[..., None]]
        else:
            squares = self.means[..., :, None] * self.means[..., None, :] + self.mean_covariances
            parts += [self.means, squares.reshape(*ones.shape, -1)]
        return np.concatenate(parts, axis=-1)
