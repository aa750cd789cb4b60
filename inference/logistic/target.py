"""The logistic posterior as the engines see it, whitened at its mode."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesaudit.inference.ep.sites import Regression
from bayesaudit.inference.logistic.components import Component
from bayesaudit.inference.logistic.kernel import TILE, log_density, log_normalisers, pack, unpacked
from bayesaudit.inference.target import Target
from bayesaudit.models.glm.likelihood import RowLikelihood
from bayesaudit.models.glm.predictor import LinearPredictor
from bayesaudit.models.layout import Draws
from bayesaudit.models.logistic.likelihood import SoftmaxLikelihood, log_normaliser
from bayesaudit.models.logistic.log_posterior import LogPosterior
from bayesaudit.models.logistic.prior import CoefficientPrior
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.blocks import map_shares, row_blocks
from bayesaudit.numerics.sparse import MaybeSparse, dense

# A listed entry costs about as much as this many of a tile's.
_ENTRY_COST = 12
# From these sizes on, matrix products beat the compiled loop, whose tile outgrows the cache.
_MANY_FEATURES, _MANY_POINTS = 150, 16
# Points × data, below which starting threads costs more than it saves.
_MIN_SHARED = 1 << 23


class LogisticTarget(Target):
    """The likelihood's point is mode + u·whitener, where u has the identity for its curvature."""

    kernel = log_density

    def __init__(
        self,
        log_posterior: LogPosterior,
        prior: CoefficientPrior,
        mode: Vector,
        rivals: list[Component],
    ) -> None:
        """``rivals`` are the components that hold mass far from the ``mode``."""
        likelihood = log_posterior.likelihood
        self._log_posterior, self._mode = log_posterior, mode
        self._whitener = log_posterior.whitener(mode)
        # A mixture's convex stretches matter to an engine only where mass lies beyond them.
        self.rivals, self.is_log_concave = rivals, not rivals
        self._centre = prior.coefficients(mode[None], likelihood.basis)
        self._steps = prior.coefficients(self._whitener, likelihood.basis)
        self._log_jacobian = prior.log_volume(likelihood.basis)
        self._log_jacobian += np.log(self._whitener.diagonal()).sum()
        self.start = np.zeros(len(mode))
        self._load(prior.log_constant + self._log_jacobian)

    def _load(self, constant: float) -> None:
        """Copy the rows for the kernel."""
        log_posterior, mode = self._log_posterior, self._mode
        likelihood, mixture = log_posterior.likelihood, log_posterior.mixture
        blocks = row_blocks(len(likelihood), 1, 32 * TILE)
        # Each row's own logit is linear in the weights, so those are summed once and for all.
        sums, counts = np.zeros((likelihood.contrasts, len(likelihood.gram))), 0
        for block in blocks:
            features = likelihood.features(block)
            sums += likelihood.is_own[:, block].astype(np.float64) @ features.T
            counts += (features != 0).sum(axis=1)
        self._sums, is_rare = sums.ravel(), counts * _ENTRY_COST < len(likelihood)
        tiled, rare = np.flatnonzero(~is_rare), np.flatnonzero(is_rare)
        listed = np.vstack(
            [_entries(likelihood.features(block)[rare].T, block.start, rare) for block in blocks]
        )
        # The rows of zeros that fill the last tile each add ln K to the normalisers.
        self._padding = -len(likelihood) % TILE * math.log(likelihood.contrasts + 1)
        self._constant = self._padding + constant
        scalars = np.array([likelihood.contrasts, self._constant])
        triangle = self._whitener[np.tri(len(mode), dtype=bool)]
        penalty, spans = _row_spans(dense(log_posterior.penalty))
        parts = [scalars, self._sums, mode, triangle, log_posterior.shift, penalty, spans]
        if mixture is None:
            parts += [np.empty(0)] * 3
        else:
            parts += [mixture.groups, mixture.widths**-2, mixture.log_constants.T]
        self.data = pack(parts, tiled, listed, len(likelihood))
        self._rows = unpacked(self.data)
        for block in blocks:
            features = dense(likelihood.features(block)[tiled])
            features = np.pad(features, ((0, 0), (0, -features.shape[1] % TILE)))
            tiles = features.reshape(len(tiled), features.shape[1] // TILE, TILE).swapaxes(0, 1)
            self._rows[0][block.start // TILE :][: len(tiles)] = tiles

    def constrain(self, points: Matrix) -> Draws:
        return {"coefficients": self._centre + points @ self._steps}

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        return np.full(len(points), self._log_jacobian), np.zeros_like(points)

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        values, gradients = self._batch(points, with_gradients=True)
        return values, gradients @ self._whitener.T

    def log_density(self, points: Matrix) -> Vector:
        return self._batch(points, with_gradients=False)[0]

    def curvature(self, point: Vector) -> Matrix:
        curvature = self._log_posterior.curvature(self._mode + point @ self._whitener)
        return self._whitener @ curvature @ self._whitener.T

    def own_axes(self) -> Matrix:
        return np.linalg.inv(self._steps / np.linalg.norm(self._steps, axis=0)).T

    def other_modes(self) -> list[tuple[Vector, Matrix]]:
        def whitened(steps: Array) -> Array:
            return np.linalg.solve(self._whitener.T, steps.T)

        return [(whitened(one.point - self._mode), whitened(one.whitener)) for one in self.rivals]

    def regression(self) -> Regression:
        """The same density row by row, where there are two classes."""
        log_posterior, likelihood = self._log_posterior, self._log_posterior.likelihood
        ones, columns = np.ones(len(likelihood)), np.vstack([self._mode, self._whitener]).T
        blocks = row_blocks(len(likelihood), 1, 32 * TILE)
        logits = np.vstack([likelihood.features(block).T @ columns for block in blocks])
        return Regression(
            RowLikelihood("binomial", "logit", likelihood.codes * ones, ones, ones),
            LinearPredictor(logits[:, 0], logits[:, 1:]),
            log_posterior.penalty @ self._whitener.T,
            -log_posterior.standardised(self._mode),
            log_posterior.mixture,
            self._constant - self._padding,
        )

    def _batch(self, points: Matrix, *, with_gradients: bool) -> tuple[Vector, Matrix]:
        """The log densities and, if asked for, their gradients in the likelihood's coordinates."""
        log_posterior, flat = self._log_posterior, self._mode + points @ self._whitener
        weights = flat.reshape(len(points), log_posterior.likelihood.contrasts, -1)
        gradients = np.zeros(weights.shape)

        is_wide = len(self._rows[1]) >= _MANY_FEATURES and len(points) >= _MANY_POINTS
        normalise = partial(log_normalisers, *self._rows)
        if is_wide:
            normalise = partial(_by_products, log_posterior.likelihood, self._padding)

        def run(share: Sequence[int]) -> Array:
            own = slice(share[0], share[-1] + 1)
            return normalise(weights[own], gradients[own], with_gradients)

        every = range(len(points))
        is_small = len(points) * self.data.size < _MIN_SHARED
        normalisers = run(every) if is_small else np.concatenate(map_shares(run, every))
        log_priors, of_prior = log_posterior.log_prior(flat)
        values = self._constant + flat @ self._sums + log_priors
        return values - normalisers, self._sums + of_prior - gradients.reshape(points.shape)


class StreamedLogisticTarget(LogisticTarget):
    """The same, with a pass over the rows for each batch of points. It has no kernel."""

    def _load(self, constant: float) -> None:
        self._constant = constant

    def _batch(self, points: Matrix, *, with_gradients: bool) -> tuple[Vector, Matrix]:
        flat = self._mode + points @ self._whitener

        def of_block(block: SoftmaxLikelihood) -> Matrix:
            sums = (block.is_own.astype(np.float64) @ block.columns.T).ravel()
            weights = flat.reshape(len(flat), block.contrasts, -1)
            gradients = np.zeros(weights.shape)
            values = flat @ sums - _by_products(block, 0.0, weights, gradients, with_gradients)
            return np.column_stack([values, sums - gradients.reshape(flat.shape)])

        total = self._log_posterior.likelihood.reduce(of_block)
        log_priors, of_prior = self._log_posterior.log_prior(flat)
        return self._constant + total[:, 0] + log_priors, total[:, 1:] + of_prior


def _by_products(
    likelihood: SoftmaxLikelihood,
    padding: float,
    weights: Array,
    gradients: Array,
    with_gradients: bool,
) -> Vector:
    """`log_normalisers` by matrix products."""
    values, by_class = np.full(len(weights), padding), weights.swapaxes(0, 1)
    for block in row_blocks(len(likelihood), weights[..., 0].size, 1 << 22):
        features = dense(likelihood.features(block))
        normalisers = log_normaliser(logits := by_class @ features)
        values += normalisers.sum(axis=1)
        if with_gradients:
            gradients += (np.exp(logits - normalisers) @ features.T).swapaxes(0, 1)
    return values


def _row_spans(matrix: Matrix) -> tuple[Vector, Matrix]:
    """Each row less its leading and trailing zeros, end to end; and integers viewed as floats.

    They give each row's place among those values, its first column, and the one past its last.
    """
    is_used, columns = matrix != 0, np.arange(matrix.shape[1])
    first, end = is_used.argmax(axis=1), len(columns) - is_used[:, ::-1].argmax(axis=1)
    spans = np.column_stack([np.cumsum(end - first) - (end - first), first, end])
    return matrix[(columns >= first[:, None]) & (columns < end[:, None])], spans.view(float)


def _entries(matrix: MaybeSparse, first_row: int, names: Array) -> Matrix:
    """The row, the column's name and the value of each entry that is not zero, row by row."""
    rows, columns = matrix.nonzero()
    order = np.argsort(rows, kind="stable")
    rows, columns = rows[order], columns[order]
    values = matrix[rows, columns] if len(rows) else rows
    return np.column_stack([rows + first_row, names[columns], values]).astype(np.float64)
