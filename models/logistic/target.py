"""The logistic posterior as the engines see it, whitened at its mode. It loads Numba."""

import math
from collections.abc import Sequence

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.models.blocks import map_shares, row_blocks
from bayesaudit.models.layout import Draws
from bayesaudit.models.logistic.kernel import TILE, log_density, log_normalisers, pack
from bayesaudit.models.logistic.likelihood import Likelihood
from bayesaudit.models.logistic.newton import Penalty
from bayesaudit.models.logistic.prior import CoefficientPrior
from bayesaudit.models.target import Target


class LogisticTarget(Target):
    """The likelihood's point is mode + spread·u, where u has the identity for its curvature."""

    is_log_concave = True

    def __init__(
        self, likelihood: Likelihood, penalty: Penalty, prior: CoefficientPrior, mode: Vector
    ) -> None:
        self._likelihood, self._prior, self._mode = likelihood, prior, mode
        contrasts, n_rows = likelihood.contrasts, len(likelihood)
        curvature = likelihood.curvature(mode) + penalty.root.T @ penalty.root
        eigenvalues, vectors = np.linalg.eigh(curvature)
        self._spread = vectors / np.sqrt(np.maximum(eigenvalues, 1e-15 * eigenvalues[-1]))
        self._steps = prior.coefficients(self._spread.T, likelihood.basis).T
        self._log_jacobian = prior.log_volume(likelihood.basis) + np.linalg.slogdet(self._spread)[1]

        # Each row's own logit is linear in the weights, so those are summed once and for all.
        blocks = row_blocks(n_rows, 1, 32 * TILE)
        own = np.arange(1, contrasts + 1)[:, None]
        sums = np.zeros((contrasts, likelihood.basis.shape[1]))
        for block in blocks:
            sums += (likelihood.codes[block] == own) @ likelihood.features(block).T
        excess, pull = penalty.root @ mode - penalty.shift, penalty.root @ self._spread
        n_tiles = -(-n_rows // TILE)
        # The rows of zeros that fill the last tile each add ln K to the normalisers.
        padding = (n_tiles * TILE - n_rows) * math.log(contrasts + 1)
        self._constant = float(sums.ravel() @ mode - excess @ excess / 2) + padding
        self._constant += prior.log_constant + self._log_jacobian
        self._linear, self._quadratic = sums.ravel() @ self._spread - excess @ pull, pull.T @ pull

        self.kernel, self.start = log_density.address, np.zeros(len(mode))
        self.data, self._tiles = pack(
            contrasts, self._constant, self._linear, self._quadratic, mode, self._spread, n_tiles
        )
        for block in blocks:
            features = likelihood.features(block)
            features = np.pad(features, ((0, 0), (0, -features.shape[1] % TILE)))
            tiles = features.reshape(len(features), -1, TILE).swapaxes(0, 1)
            self._tiles[block.start // TILE :][: len(tiles)] = tiles

    def constrain(self, points: Matrix) -> Draws:
        weights = self._mode + points @ self._spread.T
        return {"coefficients": self._prior.coefficients(weights, self._likelihood.basis)}

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        return np.full(len(points), self._log_jacobian), np.zeros_like(points)

    def evaluate(self, points: Matrix) -> tuple[Vector, Matrix]:
        return self._batch(points, with_slopes=True)

    def log_density(self, points: Matrix) -> Vector:
        return self._batch(points, with_slopes=False)[0]

    def curvature(self, point: Vector) -> Matrix:
        curvature = self._likelihood.curvature(self._mode + self._spread @ point)
        return self._spread.T @ curvature @ self._spread + self._quadratic

    def own_axes(self) -> Matrix:
        return np.linalg.inv(self._steps / np.linalg.norm(self._steps, axis=1)[:, None])

    def _batch(self, points: Matrix, *, with_slopes: bool) -> tuple[Vector, Matrix]:
        """Every point meets a tile while that is in the cache; the cores share the points."""
        shape = (len(points), self._likelihood.contrasts, -1)
        weights = np.ascontiguousarray(self._mode + points @ self._spread.T).reshape(shape)
        slopes = np.zeros(weights.shape)

        def run(share: Sequence[int]) -> Array:
            own = slice(share[0], share[-1] + 1)
            return log_normalisers(self._tiles, weights[own], slopes[own], with_slopes)

        every = range(len(points))
        is_small = len(points) * self._tiles.size < 1 << 23
        normalisers = run(every) if is_small else np.concatenate(map_shares(run, every))
        pull = points @ self._quadratic
        values = self._constant + ((self._linear - pull / 2) * points).sum(axis=1) - normalisers
        return values, self._linear - pull - slopes.reshape(points.shape) @ self._spread
