"""Values of a mixture's parameters, and the standard units that they are held in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.models.distributions.inverse_wishart import log_determinant
from bayesaudit.models.layout import Draws, Layout, Variable
from bayesaudit.models.mixture.shape import TINY, Moments, Shape, diagonals, per_block
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI

_INSIDE = 1 - 1e-14
"""Keeps a correlation matrix positive definite when rounding has put it on the boundary."""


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

    def flattened(self) -> Components:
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
    def cholesky_factors(self) -> Array:
        """The blocks of Σ's Cholesky factor."""
        return triangular_inverse(self.whiteners)

    @property
    def covariances(self) -> Array:
        """The blocks of Σ."""
        factors = self.cholesky_factors
        return factors @ factors.mT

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

    The log likelihood, the log prior and every `DirichletNIW` are linear in them, so that EM,
    VB and the evidence are all matrix products.
    """

    shape: Shape
    log_weights: Array
    means: Array
    precisions: Array
    """The blocks of P."""
    log_dets: Array
    """ln|P|, shape (..., K)."""
    weighted_means: Array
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
        weighted_means = shape.times(precisions, means)
        norms = (weighted_means * means).sum(-1)
        return cls(shape, log_weights, means, precisions, log_dets, weighted_means, norms)

    def coefficients(self) -> Array:
        """Shape (..., K, features): times a row's features, ln w + ln N(row | μ, Σ)."""
        shape = self.shape
        constant = self.log_weights + (self.log_dets - self.norms - shape.dimension * LOG_2PI) / 2
        quadratic = shape.packed(shape.spread(self.precisions * (np.eye(shape.size) / 2 - 1)))
        return np.concatenate([constant[..., None], self.weighted_means, quadratic], axis=-1)

    def flat(self, *, conjugate: bool) -> Array:
        """Shape (..., K, terms), in the order of `DirichletNIW.natural`."""
        shape, ones = self.shape, np.ones_like(self.norms)
        parts = [
            np.stack([ones, self.log_weights, self.log_dets], axis=-1),
            shape.packed(shape.spread(self.precisions)),
        ]
        if conjugate:
            parts += [self.weighted_means, self.norms[..., None]]
        else:
            squares = self.means[..., :, None] * self.means[..., None, :] + self.mean_covariances
            parts += [self.means, squares.reshape(*ones.shape, -1)]
        return np.concatenate(parts, axis=-1)


@dataclass(frozen=True, eq=False)
class StandardUnits:
    """A row in standard units is (row − origin) / scale."""

    shape: Shape
    columns: tuple[str, ...]
    origin: Vector
    scale: Vector
    """The same for all columns under a spherical covariance."""

    @property
    def log_volume(self) -> float:
        """What a row's log density loses on the way back to the user's units."""
        return float(np.log(self.scale).sum())

    @property
    def log_volume_of_parameters(self) -> float:
        """The same for a density of all the means and covariance entries."""
        per_group = (self.shape.size + 1) * float(np.log(self.block_scale).sum())
        return self.shape.components * self.log_volume + self.shape.groups * per_group

    @property
    def block_scale(self) -> Matrix:
        """The scale of each block's columns, shape (blocks, size)."""
        return self.shape.split(self.scale)[: self.shape.blocks]

    def standard(self, values: Matrix) -> Matrix:
        """Rows (n, d) in standard units, as contiguous columns (d, n)."""
        columns = np.subtract(values.T, self.origin[:, None], order="C")
        columns /= self.scale[:, None]
        # So that the square of an absurd new value stays finite.
        return np.clip(columns, -1e100, 1e100, out=columns)

    @property
    def sd_dims(self) -> tuple[str, ...]:
        """The dimensions along which the sds differ."""
        return {"tied": ("column",), "spherical": ("component",)}.get(
            self.shape.covariance, ("component", "column")
        )

    @property
    def layout(self) -> Layout:
        """Weights, means, sds and, where the covariance has them, correlations."""
        shape, names = self.shape, self.columns
        coords: dict[str, tuple[object, ...]] = {
            "component": tuple(range(shape.components)),
            "column": names,
        }
        dims = {"weight": ("component",), "mean": ("component", "column"), "sd": self.sd_dims}
        if shape.size > 1:
            pairs = zip(*np.triu_indices(shape.size, 1), strict=True)
            coords["pair"] = tuple(f"{names[first]}, {names[second]}" for first, second in pairs)
            dims["correlation"] = (*self.sd_dims[:-1], "pair")
        variables = []
        for name, own in dims.items():
            cells = [str(value) for value in coords[own[0]]]
            if len(own) == 2:
                cells = [f"{cell}, {value}" for cell in cells for value in coords[own[1]]]
            variables.append(Variable(name, tuple(f"{name}[{cell}]" for cell in cells), own))
        if shape.components == 1:
            variables[0] = Variable("weight", (), dims["weight"], shown=())
        return Layout(tuple(variables), coords)

    def draws(self, components: Components) -> Draws:
        """A batch of components as the user sees them."""
        shape, covariances = self.shape, components.covariances
        sds = np.sqrt(diagonals(covariances))
        sizes = {"component": shape.components, "column": shape.dimension}
        sd_shape = (len(sds), *(sizes[dim] for dim in self.sd_dims))
        draws = {
            "weight": np.exp(components.log_weights),
            "mean": self.origin + self.scale * components.means,
            "sd": (sds * self.block_scale).reshape(sd_shape),
        }
        if shape.size > 1:
            first, second = np.triu_indices(shape.size, 1)
            pairs = covariances[..., first, second] / (sds[..., first] * sds[..., second])
            draws["correlation"] = pairs.reshape(*sd_shape[:-1], -1)
        return draws

    def reordered(self, draws: Draws, order: Array) -> Draws:
        """With component ``order[s, k]`` of draw s in place k."""
        shared = ("sd", "correlation") if self.shape.covariance == "tied" else ()
        return {
            name: values if name in shared else values[np.arange(len(values))[:, None], order]
            for name, values in draws.items()
        }

    def by_first_mean(self, draws: Draws) -> Draws:
        """With each draw's components in the order of their means in the first column."""
        return self.reordered(draws, np.argsort(draws["mean"][..., 0], axis=1))

    def components(self, draws: Draws) -> Components:
        """The reverse of `draws`."""
        shape = self.shape
        sds = draws["sd"].reshape(-1, *shape.of_blocks[:-1]) / self.block_scale
        covariances = sds[..., :, None] * sds[..., None, :]
        if shape.size > 1:
            first, second = np.triu_indices(shape.size, 1)
            correlations = draws["correlation"].reshape(*sds.shape[:-1], -1)
            covariances[..., first, second] *= _INSIDE * correlations
            covariances[..., second, first] = covariances[..., first, second]
        means = (draws["mean"] - self.origin) / self.scale
        return Components.of(shape, draws["weight"], means, covariances)
