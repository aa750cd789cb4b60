"""Predictive distributions from a likelihood's parameters, or its replicates, under each draw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesaudit.models.distributions.predictive import NumericPredictive
from bayesaudit.numerics.arrays import Array, Matrix, Vector, slices_of

_SCORES = np.linspace(-4.5, 4.5, 451)
"""Normal scores of the replicates that are kept: closer together than their Monte Carlo error."""


def _student_t(nu: Array, mu: Array, sigma: Array) -> tuple[Array, Array]:
    return mu, np.where(nu > 2, sigma**2 * nu / (nu - 2), np.inf)


def _log_normal(mu: Array, sigma: Array) -> tuple[Array, Array]:
    mean = np.exp(mu + sigma**2 / 2)
    return mean, mean**2 * np.expm1(sigma**2)


MOMENTS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "Bernoulli": lambda p: (p, p * (1 - p)),
    "Beta": lambda a, b: (a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)),
    "Binomial": lambda n, p: (n * p, n * p * (1 - p)),
    "Cauchy": lambda centre, scale: (centre, np.inf * scale),
    "Exponential": lambda scale: (scale, scale**2),
    "Gamma": lambda shape, scale: (shape * scale, shape * scale**2),
    "LogNormal": _log_normal,
    "NegBinomial": lambda n, p: (n * (1 - p) / p, n * (1 - p) / p**2),
    "Poisson": lambda mu: (mu, mu),
    "StudentT": _student_t,
}
"""The mean and variance, from the parameters of PyMC's operation of that name."""


def mixed_moments(means: Array, variances: Array) -> tuple[Array, Array]:
    """The mean and sd of equal mixtures, whose components lie along the first axis."""
    return means.mean(axis=0), np.sqrt(means.var(axis=0) + variances.mean(axis=0))


class _WithoutDensity(NumericPredictive):
    def log_density(self, response: Matrix) -> Vector:
        raise NotImplementedError("The posterior scores rows by the likelihood itself.")


@dataclass(frozen=True, eq=False)
class OrderStatistics(_WithoutDensity):
    """Distributions known by their moments, and by some of their sorted replicates."""

    mean: Matrix
    sd: Matrix
    values: Array
    """Shape (n, m, levels)."""
    levels: Vector
    """The share of the replicates that are at most each of the values."""

    @classmethod
    def of(cls, replicates: Array, mean: Matrix, sd: Matrix) -> Self:
        """From replicates shaped (draws, n, m)."""
        from scipy.special import ndtr

        ordered = np.array(np.moveaxis(replicates, 0, -1), order="C")
        ordered.sort()
        ranks = np.unique((ndtr(_SCORES) * len(replicates)).astype(np.intp))
        return cls(
            mean, sd, ordered[..., ranks].astype(np.float64), (ranks + 0.5) / len(replicates)
        )

    def moments(self) -> tuple[Matrix, Matrix]:
        return self.mean, self.sd

    def quantile(self, probability: float) -> Matrix:
        """Always one of the replicates, so that a count's is a count."""
        return self.values[..., np.abs(self.levels - probability).argmin()]

    def cdf(self, values: Matrix) -> Matrix:
        steps = np.concatenate([[0.0], (self.levels[1:] + self.levels[:-1]) / 2, [1.0]])
        return steps[(self.values <= values[..., None]).sum(axis=-1)]


@dataclass(frozen=True, eq=False)
class Tiled(_WithoutDensity):
    """Outputs side by side, made a block of rows at a time to bound memory."""

    blocks: Sequence[slice]
    outputs: Sequence[tuple[int, Callable[[slice], NumericPredictive]]]
    """How many columns each has, and its distributions in a block: one for each cell in turn."""

    def moments(self) -> tuple[Matrix, Matrix]:
        mean, sd = self._joined(lambda part, _: np.stack(part.moments()))
        return mean, sd

    def quantile(self, probability: float) -> Matrix:
        return self._joined(lambda part, _: part.quantile(probability)[None])[0]

    def statistics(self, interval: float) -> Matrix:
        return np.hstack([*self._joined(lambda part, _: part.statistics(interval).T[..., None])])

    def cdf(self, values: Matrix) -> Matrix:
        return self._joined(lambda part, at: part.cdf(values[at].reshape(-1, 1))[None])[0]

    def _joined(self, work: Callable[[NumericPredictive, tuple[slice, slice]], Array]) -> Array:
        """Shape (k, n, m), from the k values that ``work`` gives for each cell of a tile."""
        columns, places = [], slices_of(width for width, _ in self.outputs)
        for own, (width, make) in zip(places, self.outputs, strict=True):
            tiles = [work(make(block), (block, own)) for block in self.blocks]
            cells = np.concatenate(tiles, axis=1)
            columns.append(cells.reshape(len(cells), cells.shape[1] // width, width))
        return np.concatenate(columns, axis=2)
