"""A Gaussian on a target's coordinates: what Laplace and both kinds of ADVI arrive at."""

import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.inference.solution import Evidence
from bayesaudit.inference.target import Target
from bayesaudit.models.layout import Draws
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import half_log_determinant, mirrored, unwhitened
from bayesaudit.numerics.logspace import LOG_2PI

DRAWS = 4000
_FIRST_DRAWS = 500
_FLAT = 0.1
"""Log ratios with a smaller sd fix the weighted moments to 0.005 sd from the first draws alone."""


def check_size(method: str, size: int, most: int) -> None:
    """Refuse a method whose cost grows with the square of the parameters, or faster."""
    if size > most:
        raise InputError(
            f"Method '{method}' keeps a full covariance, so it takes at most {most:,} parameters, "
            f"and this model has {size:,}. Use method='nuts' or 'advi'."
        )


def matched_normals(rng: np.random.Generator, pairs: int, size: int) -> Matrix:
    """Standard normal rows that, with their mirror images, have exactly I for their covariance.

    Averages of quadratics over them have no Monte Carlo error. With too few rows for that, only
    each column's variance is matched.
    """
    half = rng.standard_normal((pairs, size))
    if pairs > size + 10:
        return half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs, upper=True))
    return half / np.sqrt((half**2).mean(axis=0))


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The distribution of mean + cov_factor·ε on ``target``, for standard normal ε."""

    target: Target
    mean: Vector
    cov_factor: Array
    seed: int
    matches_moments: bool = False
    """True if it aims at the posterior's mean and covariance, and not at its shape in the bulk."""

    @functools.cached_property
    def log_volume(self) -> float:
        """ln of the normaliser, (2π)^(d/2)·|cov_factor|."""
        return float(half_log_determinant(self.cov_factor) + len(self.mean) * LOG_2PI / 2)

    def normals(self, count: int) -> Matrix:
        """The ε of its first ``count`` independent draws."""
        return np.random.default_rng(self.seed).standard_normal((count, len(self.mean)))

    def matched_draws(self, rng: np.random.Generator, count: int) -> Draws:
        """The model's parameters at shuffled points that have exactly its mean and covariance."""
        normals = matched_normals(rng, (count + 1) // 2, len(self.mean))
        points = mirrored(self.mean, unwhitened(normals, self.cov_factor))
        with np.errstate(over="ignore", invalid="ignore"):
            return self.target.constrain(points[rng.permutation(len(points))[:count]])

    def importance_sample(self, count: int = DRAWS) -> tuple[Matrix, Vector]:
        """Independent draws, and ln p − ln q at each."""
        normals = self.normals(count)
        points = self.mean + unwhitened(normals, self.cov_factor)
        log_p = np.nan_to_num(self.target.log_density(points), nan=-np.inf, neginf=-np.inf)
        return points, log_p + np.vecdot(normals, normals) / 2 + self.log_volume

    @functools.cached_property
    def importance(self) -> tuple[Matrix, Vector]:
        """`importance_sample`, but few draws where they match a density that is log-concave."""
        if self.target.is_log_concave:
            points, log_ratios = self.importance_sample(_FIRST_DRAWS)
            if np.isfinite(log_ratios).all() and log_ratios.std() < _FLAT:
                return points, log_ratios
        return self.importance_sample()

    def elbo(self) -> Evidence:
        """The lower bound, from draws that the optimiser has not seen."""
        log_ratios = self.importance[1]
        if not np.isfinite(log_ratios).all():
            failure = "the approximation puts mass where the model has none."
            return Evidence(-np.inf, np.nan, "ELBO, a lower bound", True, failure)
        error = log_ratios.std(ddof=1) / np.sqrt(len(log_ratios))
        return Evidence(float(log_ratios.mean()), float(error), "ELBO, a lower bound", True)
