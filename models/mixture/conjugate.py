"""Dirichlet weights, Gaussian means and inverse-Wishart covariances.

One family is the prior, the posterior given the labels, the variational approximation, and the
proposal of the evidence estimator.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesaudit.models.distributions import inverse_wishart, normal_inverse_wishart
from bayesaudit.models.distributions.inverse_wishart import log_determinant
from bayesaudit.models.mixture.components import Components, Terms
from bayesaudit.models.mixture.shape import Moments, Shape, diagonals, per_block
from bayesaudit.models.state import State, fields_of
from bayesaudit.numerics.arrays import Array, Matrix
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import LOG_2PI, log_sum_exp


@dataclass(frozen=True, eq=False)
class DirichletNIW:
    """Dirichlet × normal-inverse-Wishart, over `Components`. Leading axes are batches."""

    shape: Shape
    concentrations: Array
    """Shape (..., K)."""
    centres: Array
    """Shape (..., K, d)."""
    mean_precisions: Array
    """If conjugate, κ with μ ~ N(centre, Σ/κ), (..., K); else μ's precision, (..., K, d, d)."""
    df: Array
    """Shape (..., groups)."""
    scales: Array
    """Shape (..., groups, blocks, size, size)."""

    @property
    def is_conjugate(self) -> bool:
        """Whether each mean's spread is tied to its covariance."""
        return self.mean_precisions.ndim == self.concentrations.ndim

    def __getitem__(self, which: Any) -> DirichletNIW:
        arrays = self.concentrations, self.centres, self.mean_precisions, self.df, self.scales
        return DirichletNIW(self.shape, *(array[which] for array in arrays))

    def reordered(self, order: Array) -> DirichletNIW:
        """A single distribution, with component ``order[k]`` in place k."""
        moved = self if self.shape.groups == 1 else self[order]
        own = self.concentrations[order], self.centres[order], self.mean_precisions[order]
        return DirichletNIW(self.shape, *own, moved.df, moved.scales)

    def updated(
        self, moments: Moments, precisions: Array | None = None, *, averaged: bool = True
    ) -> DirichletNIW:
        """Given rows with these moments; exact if conjugate.

        Otherwise the means are updated given ``precisions``, and then the covariances given the
        means: ``averaged`` over their distribution, or at their centres.
        """
        shape, counts = self.shape, moments.counts
        gaps = moments.centres - self.centres
        if self.is_conjugate:
            mean_precisions = self.mean_precisions + counts
            centres = self.centres + (counts / mean_precisions)[..., None] * gaps
            extra = per_block(self.mean_precisions * counts / mean_precisions) * shape.outer(gaps)
        else:
            assert precisions is not None
            from_rows = counts[..., None, None] * shape.dense(precisions)
            mean_precisions = self.mean_precisions + from_rows
            covariances = np.linalg.inv(mean_precisions)
            # Measured from the rows' centre, in case the prior's is very far away.
            offsets = (covariances @ (self.mean_precisions @ gaps[..., None]))[..., 0]
            centres = moments.centres - offsets
            uncertainty = _blocks_of(shape, covariances) if averaged else 0.0
            extra = per_block(counts) * (shape.outer(offsets) + uncertainty)
        df = self.df + shape.pooled_counts(counts)
        scales = self.scales + shape.pooled(moments.scatter + extra)
        return DirichletNIW(
            shape, self.concentrations + counts, centres, mean_precisions, df, scales
        )

    def mode(self) -> Components:
        """The densest weights, means and covariances; a concentration below 1 gives no weight."""
        shape = self.shape
        power = self.df + shape.size + 1 + self.is_conjugate * shape.sharing
        weights = np.maximum(self.concentrations - 1, 0.0)
        return Components.of(shape, weights, self.centres, self.scales / per_block(power))

    def typical(self) -> Components:
        """The mean weights, means and precisions."""
        covariances = self.scales / per_block(self.df)
        return Components.of(self.shape, self.concentrations, self.centres, covariances)

    def sample(self, rng: np.random.Generator, size: int) -> Components:
        """Draws shaped (size, ...)."""
        shape = self.shape
        # Gamma(a) is Gamma(a + 1) U^(1/a), whose logarithm does not underflow for small a.
        alpha = np.broadcast_to(self.concentrations, (size, *self.concentrations.shape))
        log_gammas = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
        factors = inverse_wishart.draw_roots(rng, self.df[..., None], self._cholesky, size)
        noise = rng.standard_normal((size, *self.centres.shape))
        if self.is_conjugate:
            steps = shape.times(factors, noise) / np.sqrt(self.mean_precisions)[..., None]
        else:
            whitener = triangular_inverse(np.linalg.cholesky(self.mean_precisions))
            steps = (whitener.mT @ noise[..., None])[..., 0]
        log_weights = log_gammas - log_sum_exp(log_gammas)[..., None]
        return Components(shape, log_weights, self.centres + steps, triangular_inverse(factors))

    def expected_terms(self) -> Terms:
        """The expectations of the `Terms`."""
        from scipy.special import digamma

        shape, alpha = self.shape, self.concentrations
        halves = (self.df[..., None] - np.arange(shape.size)) / 2
        log_dets = shape.spans * (digamma(halves) + np.log(2)).sum(axis=-1)
        terms = Terms.of(
            shape,
            digamma(alpha) - digamma(alpha.sum(axis=-1, keepdims=True)),
            self.centres,
            per_block(self.df) * (self._whiteners.mT @ self._whiteners),
            log_dets - log_determinant(shape.spread(self._cholesky)).sum(axis=-1),
        )
        if self.is_conjugate:
            return replace(terms, norms=terms.norms + shape.dimension / self.mean_precisions)
        covariances = np.linalg.inv(self.mean_precisions)
        uncertainty = (shape.dense(terms.precisions) * covariances).sum(axis=(-2, -1))
        return replace(terms, norms=terms.norms + uncertainty, mean_covariances=covariances)

    @cached_property
    def natural(self) -> Array:
        """Shape (..., K, terms): times `Terms.flat`, each component's part of the log density.

        A block that is shared gives each of its users an equal part.
        """
        shape, alpha = self.shape, self.concentrations
        half_log_dets = np.broadcast_to((self.df + shape.size + 1) / shape.sharing / 2, alpha.shape)
        scales = shape.spread(self.scales) / shape.sharing
        if self.is_conjugate:
            half_log_dets = half_log_dets + 0.5
            scales = scales + per_block(self.mean_precisions) * shape.outer(self.centres)
            linear = self.mean_precisions[..., None] * self.centres
            quadratic, constant = -self.mean_precisions[..., None] / 2, -self.log_normalisers()
        else:
            linear = (self.mean_precisions @ self.centres[..., None])[..., 0]
            quadratic = -self.mean_precisions.reshape(*alpha.shape, -1) / 2
            constant = -self.log_normalisers() - (linear * self.centres).sum(axis=-1) / 2
        parts = [
            np.stack([constant, alpha - 1, half_log_dets], axis=-1),
            shape.packed(scales * (np.eye(shape.size) / 2 - 1)),
        ]
        return np.concatenate([*parts, linear, quadratic], axis=-1)

    def expected_log_density(self, terms: Terms) -> Array:
        """The log density at given terms, or its mean at expected ones."""
        return (self.natural * terms.flat(conjugate=self.is_conjugate)).sum(axis=(-2, -1))

    def log_normalisers(self) -> Array:
        """Each component's part of the log normalising constant, shape (..., K)."""
        from scipy.special import gammaln

        shape, alpha = self.shape, self.concentrations
        weights = gammaln(alpha) - gammaln(alpha.sum(axis=-1, keepdims=True)) / shape.components
        if self.is_conjugate:
            log_dets = shape.dimension * np.log(self.mean_precisions)
        else:
            log_dets = np.linalg.slogdet(self.mean_precisions)[1]
        blocks = inverse_wishart.log_normaliser(
            self.df[..., None], log_determinant(self._cholesky), shape.size
        )
        covariances = blocks.sum(axis=-1) * shape.groups / shape.components
        return weights + (shape.dimension * LOG_2PI - log_dets) / 2 + covariances

    def log_predictive(self, columns: Matrix) -> Array:
        """Each conjugate component's Student-t at rows shaped (d, n), as (..., K, n)."""
        log_dets = log_determinant(self._cholesky)[..., None]
        kappa, df = self.mean_precisions[..., None], self.df[..., None]
        return self._student(self._distances(columns), kappa, df, log_dets)

    def log_density_without(self, columns: Matrix, shares: Array, prior: DirichletNIW) -> Array:
        """Of rows that it has learnt from, each with its ``shares`` (..., K, n) taken out.

        That takes a multiple of (x − m)(x − m)ᵀ from a scale, which no components may share.
        """
        counts = (self.concentrations - prior.concentrations)[..., None]
        left = np.maximum(counts - shares, 0.0)
        kappa, distances = prior.mean_precisions[:, None] + left, self._distances(columns)
        growth = (self.mean_precisions[..., None] / kappa)[..., None, :]
        # Rounding may not take more of the determinant than the rows ever gave.
        least = np.linalg.eigvalsh(self._whiteners @ prior.scales @ self._whiteners.mT)[..., :1]
        distances, kept = normal_inverse_wishart.without_row(
            distances, (counts - left)[..., None, :], growth, np.maximum(least, 1e-16)
        )
        log_dets = log_determinant(self._cholesky)[..., None] + np.log(kept)
        df = prior.df[:, None] + self.shape.sharing * left
        alpha = prior.concentrations[:, None] + left
        parts = self._student(distances, kappa, df, log_dets)
        return log_sum_exp(parts + np.log(alpha / alpha.sum(axis=-2, keepdims=True)), -2)

    def _distances(self, columns: Matrix) -> Array:
        """Squared, from each centre under each block of its scale: (..., K, blocks, n)."""
        shape, whiteners = self.shape, self.shape.spread(self._whiteners)
        if shape.size == 1:
            white = whiteners[..., 0] * columns
        else:
            white = (whiteners.reshape(-1, shape.size) @ columns).reshape(*self.centres.shape, -1)
        white -= shape.times(whiteners, self.centres)[..., None]
        parts = white.reshape(*white.shape[:-2], shape.blocks, -1, white.shape[-1])
        return np.einsum("...an,...an->...n", parts, parts)

    def _student(self, distances: Array, kappa: Array, df: Array, log_dets: Array) -> Array:
        shape, spread = self.shape, 1 + 1 / kappa[..., None, :]
        by_block = normal_inverse_wishart.log_predictive(
            distances, spread, df[..., None, :], log_dets, shape.size, shape.spans // shape.blocks
        )
        return by_block.sum(axis=-2)

    @cached_property
    def _cholesky(self) -> Array:
        return np.linalg.cholesky(self.scales)

    @cached_property
    def _whiteners(self) -> Array:
        return triangular_inverse(self._cholesky)

    def state(self) -> State:
        """Its arrays, for a saved fit."""
        return fields_of(self, but="shape")


def _blocks_of(shape: Shape, matrices: Array) -> Array:
    if shape.spans == 1:
        return matrices[..., None, :, :]
    return diagonals(matrices)[..., None, None]
