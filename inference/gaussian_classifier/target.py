"""The joint density for the engines, from the classes' sufficient statistics.

A point is the log odds of each share against the last, and then the `WishartCoordinates` of the
means and covariances. Each is shifted and scaled, and none is rotated.
"""

import math

import numpy as np

from bayesaudit.inference import wishart_kernel
from bayesaudit.inference.gaussian_classifier.posterior import ClassifierPosterior
from bayesaudit.inference.target import Target
from bayesaudit.models.gaussian_classifier.parameters import as_draws
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.native import kernel


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    free, total, end = int(data[0]), data[1], 2 + 3 * int(data[0])
    shares = data[2:end].reshape(3, free)
    counts, shifts, scales = shares[0], shares[1], shares[2]
    value, normaliser = wishart_kernel.log_density(point[free:], gradient[free:], data[end:]), 0.0
    for k in range(free):
        normaliser = np.logaddexp(normaliser, shifts[k] + scales[k] * point[k])
    for k in range(free):
        odds = shifts[k] + scales[k] * point[k]
        value += counts[k] * odds
        gradient[k] = scales[k] * (counts[k] - total * math.exp(odds - normaliser))
    return value - total * normaliser


class GaussianClassifierTarget(Target):
    """The conjugate posterior times the evidence, which is the prior times the likelihood."""

    kernel = _log_density

    def __init__(self, posterior: ClassifierPosterior) -> None:
        self._conjugate = conjugate = posterior.conjugate
        self._covariance = posterior.problem.covariance
        (blocks, side), counts = conjugate.block_shape, conjugate.concentration
        df, roots = conjugate.df.repeat(blocks), conjugate.scale_root.reshape(-1, side, side)
        sds = np.linalg.norm(roots, axis=-1) / np.sqrt(df)[:, None]
        self._gaussians = wishart_kernel.WishartCoordinates(
            df, roots, sds[..., None] * np.eye(side), conjugate.sharing
        )
        self._shifts = np.log(counts[:-1] / counts[-1])
        self._scales = np.sqrt(1 / counts[:-1] + 1 / counts[-1])
        constant = np.log(self._scales).sum() - conjugate.log_share_normaliser
        gaussians = self._gaussians.data(posterior.log_evidence + constant)
        shares = counts[:-1], self._shifts, self._scales
        self.data = np.concatenate([[len(counts) - 1, counts.sum()], *shares, gaussians])
        self.start = np.zeros(len(self._shifts) + len(self._gaussians))

    def constrain(self, points: Matrix) -> Draws:
        conjugate, (log_shares, rest) = self._conjugate, self._split(points)
        deviations, roots = self._gaussians.parameters(rest)
        roots = roots.reshape(len(points), *conjugate.scale_root.shape)
        by_class = deviations.reshape(*roots.shape[:3], conjugate.sharing, -1).swapaxes(2, 3)
        return as_draws(self._covariance, np.exp(log_shares), conjugate.means(by_class), roots)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        conjugate, (log_shares, rest) = self._conjugate, self._split(points)
        values, by_rest = self._gaussians.log_jacobian(rest)
        values += log_shares.sum(axis=1) + np.log(self._scales).sum()
        values -= conjugate.origin.shape[1] * np.log(conjugate.kappa).sum() / 2
        by_odds = self._scales * (1 - log_shares.shape[1] * np.exp(log_shares[:, :-1]))
        return values, np.hstack([by_odds, by_rest])

    def _split(self, points: Matrix) -> tuple[Matrix, Matrix]:
        """The log shares, and the other coordinates."""
        own, rest = np.hsplit(points, [len(self._shifts)])
        odds = np.pad(self._shifts + self._scales * own, ((0, 0), (0, 1)))
        return odds - log_sum_exp(odds)[:, None], rest
