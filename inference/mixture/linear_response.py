"""What VB loses by holding the labels apart from the parameters (Giordano et al. 2015).

In coordinates in which the approximation has unit covariance, the posterior's precision is I − M,
where M is the variance of the scores over the labels (Louis 1982). That gives Laplace's correction
to the ELBO, and how far the other rows' memberships would move if one row were left out.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesaudit.models.mixture.components import Components
from bayesaudit.models.mixture.conjugate import DirichletNIW
from bayesaudit.models.mixture.likelihood import responsibilities
from bayesaudit.models.mixture.problem import MixtureProblem
from bayesaudit.models.mixture.shape import per_block
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.blocks import row_blocks
from bayesaudit.numerics.linear_algebra import triangular_inverse
from bayesaudit.numerics.logspace import log_sum_exp

_MAX_PARAMETERS = 2000
"""With more, only the diagonal of M is found."""
_CERTAIN = 1 - 1e-6
"""A row with such a share in one component adds nothing to M."""
_MIN_LOSS = 1e-4
_SLIGHT, _MIN_INFORMATION = 0.1, 100
"""Where the loss is not slight, a log weight or log variance must be known to within 0.1."""
_MIN_ROWS = 75
"""Overlapping components with fewer rows have a posterior that is far from Gaussian."""
_SMALL_LOSS = 0.3
"""A trace of M. It is about the nats by which a LOO that ignores M is too high."""


@dataclass(frozen=True, eq=False)
class LinearResponse:
    """The share of the information that the unknown labels take away, in each direction."""

    scores: Scores
    losses: Vector
    """The eigenvalues of M that matter."""
    axes: Matrix | None
    """Its eigenvectors, as rows. None if the parameters are too many."""

    @classmethod
    def of(cls, problem: MixtureProblem, distribution: DirichletNIW) -> LinearResponse:
        """One pass over the rows."""
        scores = Scores.of(distribution, problem.prior.distribution)
        missing = problem.reduce(partial(_missing_information, scores), operator.add)
        if missing.ndim == 1:
            return cls(scores, missing, None)
        losses, axes = np.linalg.eigh(missing)
        return cls(scores, losses[losses > _MIN_LOSS], axes.T[losses > _MIN_LOSS])

    @property
    def is_small(self) -> bool:
        """Whether the labels are so sure that ignoring their doubt does no harm."""
        return bool(self.losses.sum() < _SMALL_LOSS)

    @property
    def shortfall(self) -> float | None:
        """The log evidence of this mode less its ELBO, by Laplace's method."""
        if self.axes is None:
            return float(self.losses.sum() / 2) if self.is_small else None
        # However flat the mode, no log weight or log variance ranges over much more than 1.
        least = 1 / np.maximum(self._counts, 2)
        return float(-np.log(np.maximum(1 - self.losses, least)).sum() / 2)

    @property
    def _counts(self) -> Vector:
        """About how many rows inform each direction."""
        assert self.axes is not None
        return 1 / (np.square(self.axes) @ (1 / self.scores.counts))

    @property
    def is_gaussian(self) -> bool:
        """Whether the rows pin down every direction, so that `missing_spread` holds."""
        return self.axes is not None and bool(
            (self._counts * (1 - self.losses) >= _MIN_INFORMATION)[self.losses > _SLIGHT].all()
        )

    @property
    def missing_spread(self) -> Matrix:
        """R, where RᵀR is what the posterior's covariance has beyond the approximation's."""
        assert self.axes is not None
        return np.sqrt(self.losses / (1 - self.losses))[:, None] * self.axes

    def own_influence(self, columns: Matrix) -> Vector:
        """To first order, what each row's log density owes to itself, with the labels held."""
        return np.concatenate([np.square(g).sum(axis=0) for g in self.scores.gradients(columns)])

    def further_influence(self, columns: Matrix) -> Vector:
        """What it owes besides, through the other rows' labels. Infinite where that is unknown."""
        if (
            self.axes is None
            or not 0 < self.losses.max(initial=0.0) < 1
            or self.losses[self._counts < _MIN_ROWS].sum() >= _SMALL_LOSS
        ):
            return np.full(columns.shape[1], 0.0 if self.is_small else np.inf)
        spread, gradients = self.missing_spread, self.scores.gradients(columns)
        return np.concatenate([np.square(spread @ each).sum(axis=0) for each in gradients])


@dataclass(frozen=True, eq=False)
class Scores:
    """Gradients of a row's log density in a log weight, a mean and a covariance, each per sd."""

    distribution: DirichletNIW
    occupied: Positions

    @classmethod
    def of(cls, distribution: DirichletNIW, prior: DirichletNIW) -> Scores:
        """Of the components that have any rows."""
        counts = distribution.concentrations - prior.concentrations
        return cls(distribution, np.flatnonzero(counts > 0.01))

    @cached_property
    def slots(self) -> Array:
        """Where each occupied component's scores lie among the parameters. Some are shared."""
        shape, count = self.distribution.shape, len(self.occupied)
        own, spread = 1 + shape.dimension, shape.blocks * len(shape.lower[0])
        each = np.arange(count)[:, None]
        shared = count * own + each % shape.groups * spread + np.arange(spread)
        return np.hstack([each * own + np.arange(own), shared])

    @cached_property
    def counts(self) -> Vector:
        """About how many rows inform each parameter."""
        rows = np.repeat(self.distribution.concentrations[self.occupied], self.slots.shape[1])
        return np.bincount(self.slots.ravel(), rows)

    def of_components(self, columns: Matrix) -> Iterator[Matrix]:
        """For each occupied component, the scores of rows (d, n) if they were its own."""
        distribution, shape = self.distribution, self.distribution.shape
        typical = distribution.typical()
        whiteners, own = shape.dense(typical.whiteners), 1 + shape.dimension
        squares = shape.packed(np.tile(np.eye(shape.size), (shape.spans, 1, 1)))
        for k in self.occupied:
            scores = shape.features(whiteners[k] @ (columns - typical.means[k, :, None]))
            scores[0] /= np.sqrt(distribution.concentrations[k])
            if distribution.is_conjugate:
                scores[1:own] /= np.sqrt(distribution.mean_precisions[k])
            else:
                factor = np.linalg.cholesky(distribution.mean_precisions[k])
                scores[1:own] = np.linalg.solve(factor, whiteners[k].T) @ scores[1:own]
            scores[own:] -= squares[:, None]
            scores[own:] /= np.sqrt(distribution.df[k % shape.groups] * (1 + squares[:, None]))
            if shape.blocks < shape.spans:
                scores[own] = scores[own:].sum(axis=0)
            yield scores[: self.slots.shape[1]]

    def moved(self, draws: Components, steps: Matrix) -> Components:
        """Each draw after a short step in these coordinates; ``steps`` is (draws, parameters)."""
        distribution, shape, used = self.distribution, self.distribution.shape, self.occupied
        own = 1 + shape.dimension
        each = np.zeros((len(steps), shape.components, self.slots.shape[1]))
        each[:, used] = steps[:, self.slots]
        log_weights = draws.log_weights + each[..., 0] / np.sqrt(distribution.concentrations)
        if distribution.is_conjugate:
            factors = shape.dense(distribution.typical().cholesky_factors)
            factors = factors / np.sqrt(distribution.mean_precisions)[:, None, None]
        else:
            factors = triangular_inverse(np.linalg.cholesky(distribution.mean_precisions)).mT
        means = draws.means + (factors @ each[..., 1:own, None])[..., 0]
        changes, (rows, columns) = np.zeros_like(draws.whiteners), shape.lower
        entries = each[:, used[:1] if shape.groups == 1 else slice(None), own:]
        entries = entries.reshape(*changes.shape[:3], -1) * np.sqrt(1 + (rows == columns))
        changes[..., rows, columns] = changes[..., columns, rows] = entries
        # (I + E/2)² is I + E to first order, and is never negative.
        halves = np.eye(shape.size) + changes / per_block(2 * np.sqrt(distribution.df))
        whiteners = triangular_inverse(np.linalg.cholesky(halves @ halves)) @ draws.whiteners
        return Components(shape, log_weights - log_sum_exp(log_weights)[:, None], means, whiteners)

    def shares(self, columns: Matrix) -> Matrix:
        """The occupied components' responsibilities."""
        return responsibilities(self.distribution.expected_terms(), columns)[self.occupied]

    def gradients(self, columns: Matrix) -> Iterator[Matrix]:
        """With the labels summed out, shaped (parameters, rows), a block of rows at a time."""
        alpha = self.distribution.concentrations
        for block in row_blocks(columns.shape[1], len(self.counts)):
            some = columns[:, block]
            total = np.zeros((len(self.counts), some.shape[1]))
            parts = zip(self.slots, self.shares(some), self.of_components(some), strict=True)
            for slots, shares, scores in parts:
                total[slots] += shares * scores
            total[self.slots[:, 0]] -= np.sqrt(alpha[self.occupied, None]) / alpha.sum()
            yield total


def _missing_information(scores: Scores, columns: Matrix) -> Array:
    """These rows' part of M, or of its diagonal."""
    size = len(scores.counts)
    is_whole = size <= _MAX_PARAMETERS
    missing = np.zeros((size, size) if is_whole else size)
    for block in row_blocks(columns.shape[1], size):
        shares = scores.shares(columns[:, block])
        is_unsure = shares.max(axis=0) < _CERTAIN
        if not is_unsure.any():
            continue
        means = np.zeros((size, is_unsure.sum()))
        each = scores.of_components(columns[:, block][:, is_unsure])
        for slots, share, own in zip(scores.slots, shares[:, is_unsure], each, strict=True):
            means[slots] += (weighted := share * own)
            if is_whole:
                missing[np.ix_(slots, slots)] += weighted @ own.T
            else:
                missing[slots] += np.vecdot(weighted, own)
        missing -= means @ means.T if is_whole else np.vecdot(means, means)
    return missing
