"""A Gaussian on a target's coordinates: what Laplace and both kinds of ADVI arrive at."""

import functools
from dataclasses import dataclass

import numpy as np

from bayesaudit.data.arrays import Array, Matrix, Vector
from bayesaudit.errors import check_count
from bayesaudit.inference.roots import coloured, log_determinant
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.problem import Problem
from bayesaudit.models.sampled import SampledPosterior
from bayesaudit.models.solution import Evidence, Finding, Solution
from bayesaudit.models.target import Target

DRAWS = 4000


def matched_normals(rng: np.random.Generator, pairs: int, size: int) -> Matrix:
    """2·pairs standard normal rows whose sample mean is exactly 0 and covariance exactly I.

    Averages of quadratics over them have no Monte Carlo error. With too few rows for that, only
    each column's variance is matched.
    """
    half = rng.standard_normal((pairs, size))
    if pairs > size + 10:
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / pairs, upper=True))
    else:
        half /= np.sqrt((half**2).mean(axis=0))
    return np.vstack([half, -half])


@dataclass(frozen=True, eq=False)
class Gaussian:
    """The distribution of mean + root·ε on ``target``, for standard normal ε."""

    target: Target
    mean: Vector
    root: Array
    seed: int

    @functools.cached_property
    def log_volume(self) -> float:
        """ln of the normaliser, (2π)^(d/2)·|root|."""
        return float(log_determinant(self.root) + len(self.mean) * LOG_2PI / 2)

    @functools.cached_property
    def _weighted_draws(self) -> tuple[Matrix, Vector]:
        normals = np.random.default_rng(self.seed).standard_normal((DRAWS, len(self.mean)))
        points = self.mean + coloured(normals, self.root)
        log_q = -0.5 * (normals**2).sum(axis=1) - self.log_volume
        return points, np.nan_to_num(
            self.target.log_density(points), nan=-np.inf, neginf=-np.inf
        ) - log_q

    def importance(self) -> tuple[Matrix, Vector]:
        """Independent draws, and ln p − ln q at each."""
        return self._weighted_draws

    def elbo(self) -> Evidence:
        """The lower bound, from draws that the optimiser has not seen."""
        log_ratios = self.importance()[1]
        if not np.isfinite(log_ratios).all():
            failure = "the approximation puts mass where the model has none."
            return Evidence(-np.inf, np.nan, "ELBO, a lower bound", True, failure)
        error = log_ratios.std(ddof=1) / np.sqrt(len(log_ratios))
        return Evidence(float(log_ratios.mean()), float(error), "ELBO, a lower bound", True)

    def solution(
        self,
        problem: Problem,
        rng: np.random.Generator,
        *,
        evidence: Evidence | None,
        finding: Finding,
        path: Vector,
        draws: int,
        resample: bool,
    ) -> Solution:
        """Draws of the model's parameters, with the ELBO where no other evidence is given."""
        check_count("draws", draws, least=10)
        normals = rng.permutation(matched_normals(rng, -(-draws // 2), len(self.mean)))[:draws]
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.target.constrain(self.mean + coloured(normals, self.root))
        solution = Solution(
            SampledPosterior(problem, values),
            evidence or self.elbo,
            (finding,),
            objective_path=path,
            importance=self.importance,
        )
        if not resample:
            return solution
        from bayesaudit.inference.importance import resampled

        return resampled(problem, solution, rng)
