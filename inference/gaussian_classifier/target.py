"""The joint density for the engines, from the classes' sufficient statistics.

The unconstrained parameters are the log odds of each share against the last, the means, and each
covariance block's Cholesky factor by rows, with the logarithm of its diagonal. Each is shifted and
scaled, and none is rotated.
"""

import math

import numpy as np

from bayesaudit.inference.target import Target
from bayesaudit.models.gaussian_classifier.belief import Belief
from bayesaudit.models.gaussian_classifier.parameters import as_draws
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.logspace import log_sum_exp
from bayesaudit.numerics.native import kernel


@kernel
def _log_density(point: Vector, gradient: Vector, data: Vector) -> float:
    classes, groups, blocks, size = int(data[0]), int(data[1]), int(data[2]), int(data[3])
    value, at = data[4], 5 + 2 * len(point)
    shifts, scales = data[5 : 5 + len(point)], data[5 + len(point) : at]
    counts, kappa = data[at : at + classes], data[at + classes : at + 2 * classes]
    df = data[at + 2 * classes : at + 2 * classes + groups]
    scatter = data[at + 2 * classes + groups :].reshape(groups, blocks, size, size)
    free = shifts + scales * point

    peak = max(0.0, free[: classes - 1].max())
    normaliser = peak + math.log(math.exp(-peak) + np.exp(free[: classes - 1] - peak).sum())
    value -= counts.sum() * normaliser
    for k in range(classes - 1):
        value += counts[k] * free[k]
        gradient[k] = counts[k] - counts.sum() * math.exp(free[k] - normaliser)

    # The exponent is −½‖L⁻¹E‖², where E holds the scatter's root and each √κ·(mean's deviation).
    members = classes // groups
    root, solved = np.zeros((size, size)), np.empty((size, size + members))
    back, at = np.empty((size, size + members)), classes - 1 + classes * blocks * size
    for g in range(groups):
        for j in range(blocks):
            first = classes - 1 + (g * blocks + j) * size
            for i in range(size):
                for m in range(i + 1):
                    root[i, m] = free[at + i * (i + 1) // 2 + m]
                value -= (df[g] + members + i) * root[i, i]
                root[i, i] = math.exp(root[i, i])
                for c in range(size):
                    solved[i, c] = scatter[g, j, i, c]
                for k in range(members):
                    solved[i, size + k] = (
                        math.sqrt(kappa[g + k]) * free[first + k * blocks * size + i]
                    )
                for c in range(size + members):
                    for m in range(i):
                        solved[i, c] -= root[i, m] * solved[m, c]
                    solved[i, c] /= root[i, i]
                    value -= solved[i, c] ** 2 / 2
            for i in range(size - 1, -1, -1):
                for c in range(size + members):
                    back[i, c] = solved[i, c]
                    for m in range(i + 1, size):
                        back[i, c] -= root[m, i] * back[m, c]
                    back[i, c] /= root[i, i]
                for k in range(members):
                    place = first + k * blocks * size + i
                    gradient[place] = -math.sqrt(kappa[g + k]) * back[i, size + k]
                for m in range(i + 1):
                    slope = 0.0
                    for c in range(size + members):
                        slope += back[i, c] * solved[m, c]
                    if m == i:
                        slope = slope * root[i, i] - (df[g] + members + i)
                    gradient[at + i * (i + 1) // 2 + m] = slope
            at += size * (size + 1) // 2
    for i in range(len(point)):
        gradient[i] *= scales[i]
    return value


class GaussianClassifierTarget(Target):
    """Prior times likelihood, whose terms ``belief`` has gathered, times exp(``constant``)."""

    kernel = _log_density

    def __init__(self, belief: Belief, covariance: str, constant: float) -> None:
        self._belief, self._covariance = belief, covariance
        (blocks, size), counts = belief.block_shape, belief.concentration
        self._lower = np.tril_indices(size)
        self._on_diagonal = self._lower[0] == self._lower[1]
        typical = belief.root / np.sqrt(belief.df)[:, None, None, None]
        sds = np.linalg.norm(typical, axis=-1)
        entries = typical[..., self._lower[0], self._lower[1]]
        entries[..., self._on_diagonal] = np.log(entries[..., self._on_diagonal])
        entry_scales = np.where(self._on_diagonal, math.sqrt(0.5), sds[..., self._lower[0]])
        self._shifts = np.concatenate(
            [np.log(counts[:-1] / counts[-1]), np.zeros(belief.origin.size), entries.ravel()]
        )
        self._scales = np.concatenate(
            [
                np.sqrt(1 / counts[:-1] + 1 / counts[-1]),
                (sds[belief.group] / np.sqrt(belief.kappa)[:, None, None]).ravel(),
                (entry_scales / np.sqrt(belief.df)[:, None, None]).ravel(),
            ]
        )
        # |d Σ / d coordinates| is 2^b Π L_ii^(b + 1 − i), counting i from 0.
        self._log_scale = np.log(self._scales).sum() + len(belief.df) * blocks * size * math.log(2)
        powers = np.where(self._on_diagonal, size + 1.0 - self._lower[0], 0.0)
        self._powers = np.tile(powers, len(belief.df) * blocks)
        sizes = [len(counts), len(belief.df), blocks, size, constant + self._log_scale]
        self.start = np.zeros(len(self._shifts))
        self.data = np.concatenate(
            [
                sizes,
                self._shifts,
                self._scales,
                counts,
                belief.kappa,
                belief.df,
                belief.root.ravel(),
            ]
        )

    def constrain(self, points: Matrix) -> Draws:
        belief = self._belief
        log_shares, deviations, entries = self._split(points)
        entries = entries.reshape(len(points), *belief.root.shape[:2], -1)
        entries[..., self._on_diagonal] = np.exp(entries[..., self._on_diagonal])
        roots = np.zeros((len(points), *belief.root.shape))
        roots[..., self._lower[0], self._lower[1]] = entries
        means = belief.origin + (belief.offset + deviations.reshape(-1, *belief.origin.shape))
        return as_draws(self._covariance, np.exp(log_shares), means, roots)

    def log_jacobian(self, points: Matrix) -> tuple[Vector, Matrix]:
        log_shares, deviations, entries = self._split(points)
        slopes = [
            1 - log_shares.shape[1] * np.exp(log_shares[:, :-1]),
            np.zeros_like(deviations),
            np.broadcast_to(self._powers, entries.shape),
        ]
        values = self._log_scale + log_shares.sum(axis=1) + entries @ self._powers
        return values, np.hstack(slopes) * self._scales

    def _split(self, points: Matrix) -> tuple[Matrix, Matrix, Array]:
        """The log shares, the means' deviations, and the entries of the Cholesky factors."""
        ends = np.cumsum([len(self._belief.kappa) - 1, self._belief.origin.size])
        odds, deviations, entries = np.split(self._shifts + self._scales * points, ends, axis=1)
        odds = np.hstack([odds, np.zeros((len(points), 1))])
        return odds - log_sum_exp(odds)[:, None], deviations, entries
