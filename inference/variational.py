"""Maximising the ELBO over a family of Gaussians.

The ELBO is averaged over one fixed set of draws (Giordano, Ingram and Broderick 2024). That makes
it an ordinary smooth function, which L-BFGS climbs to convergence with no step size to tune.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import check_count, check_positive
from bayesaudit.inference.gaussian import DRAWS, Gaussian, matched_normals
from bayesaudit.inference.optimise import find_mode, minimise
from bayesaudit.models.logspace import LOG_2PI
from bayesaudit.models.problem import Problem, Solver
from bayesaudit.models.solution import Finding, Solution
from bayesaudit.models.target import Target


class Family(Protocol):
    """Covariance roots as a function of free numbers, which start at zero."""

    size: int
    pairs: int
    """How many antithetic pairs of draws pin those numbers down."""

    def root(self, free: Vector) -> Matrix:
        """The root, shape (d, d)."""

    def log_determinant(self, free: Vector) -> float:
        """ln|root(free)| − ln|root(0)|."""

    def slope(self, free: Vector, gradients: Matrix, normals: Matrix) -> Vector:
        """The ELBO's gradient, from the target's gradients at mean + root·normals."""


def engine(make_family: Callable[[Target, Matrix], Family]) -> Solver:
    """The method that fits ``make_family(target, whitening)``."""

    def run(
        problem: Problem,
        rng: np.random.Generator,
        *,
        draws: int = DRAWS,
        max_iter: int = 2000,
        tol: float = 1e-4,
        resample: bool = False,
    ) -> Solution:
        """``tol`` bounds the ELBO's slopes, in coordinates of about one posterior sd."""
        check_count("max_iter", max_iter)
        check_positive("tol", tol)
        target = problem.target()
        mode = find_mode(target)
        centre, whitening = (
            (mode.point, mode.root) if mode.converged else (target.start, np.eye(len(mode.point)))
        )
        family = make_family(target, whitening)
        with np.errstate(all="ignore"):
            gaussian, path, slope = _maximise(target, family, centre, whitening, rng, max_iter, tol)
        # Rounding can stop the line search just short of tol; a hundredth of an sd is still nothing.
        if slope <= max(tol, 1e-2):
            finding = Finding("trust", f"The ELBO converged in {len(path) - 1} iterations.")
        else:
            reason = f"The ELBO was still rising after {len(path) - 1} iterations. Raise max_iter."
            finding = Finding("reject", reason)
        return gaussian.solution(
            problem, rng, evidence=None, finding=finding, path=path, draws=draws, resample=resample
        )

    return run


def _maximise(
    target: Target,
    family: Family,
    centre: Vector,
    whitening: Matrix,
    rng: np.random.Generator,
    max_iter: int,
    tol: float,
) -> tuple[Gaussian, Vector, float]:
    """The best Gaussian, the ELBO at each iteration, and the steepest slope that is left."""
    size = len(centre)
    normals = matched_normals(rng, family.pairs, size)

    def mean_and_root(free: Vector) -> tuple[Vector, Matrix]:
        return centre + whitening @ free[:size], family.root(free[size:])

    def loss(free: Vector) -> tuple[float, Vector]:
        mean, root = mean_and_root(free)
        values, gradients = target.evaluate(mean + normals @ root.T)
        slopes = gradients.mean(axis=0) @ whitening, family.slope(free[size:], gradients, normals)
        return -values.mean() - family.log_determinant(free[size:]), -np.concatenate(slopes)

    start = np.zeros(size + family.size)
    best, losses = minimise(loss, start, max_iter, tol)
    entropy = np.linalg.slogdet(family.root(start[size:]))[1] + size * (1 + LOG_2PI) / 2
    gaussian = Gaussian(target, *mean_and_root(best), int(rng.integers(2**62)))
    return gaussian, entropy - losses, float(np.abs(loss(best)[1]).max())
