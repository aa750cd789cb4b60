"""Maximising the ELBO over a family of Gaussians.

The ELBO is averaged over one fixed set of draws (Giordano, Ingram and Broderick 2024). That makes
it an ordinary smooth function, which L-BFGS maximises with no step size to tune.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from bayesaudit.errors import check_count, check_positive
from bayesaudit.inference.approximation.gaussian import DRAWS, Gaussian, check_size, matched_normals
from bayesaudit.inference.diagnostics.importance import approximated
from bayesaudit.inference.methods import Solver, methods_for
from bayesaudit.inference.optimise.local import axis_scales
from bayesaudit.inference.optimise.modes import Modes, is_bell_shaped
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.solution import Solution
from bayesaudit.inference.target import Target
from bayesaudit.models.findings import Finding
from bayesaudit.models.problem import Problem
from bayesaudit.numerics.arrays import Array, Matrix, Vector
from bayesaudit.numerics.cholesky import (
    half_log_determinant,
    mirrored,
    unwhitened,
    whitened,
    whitened_gradient,
)
from bayesaudit.numerics.logspace import LOG_2PI
from bayesaudit.numerics.optimise import lbfgs
from bayesaudit.numerics.seeds import draw_seed

_FIRST_ROUND, _WARM_UP = 20, 60
"""Iterations: before the first new whitening, and of the mean-field fit that starts a full one."""


class Family(Protocol):
    """Covariance factors as a function of free numbers, which start at zero."""

    size: int
    pairs: int
    """How many antithetic pairs of draws pin those numbers down."""

    def factor(self, free: Vector) -> Array:
        """The factor: a matrix, or a vector of sds."""

    def entropy_gain(self, free: Vector) -> float:
        """ln|factor(free)| − ln|factor(0)|."""

    def gradient(self, free: Vector, gradients: Matrix, normals: Matrix) -> Vector:
        """The ELBO's gradient, from the odd part of the target's at mean ± factor·normals."""


class MeanField:
    """One log sd for each of the model's parameters."""

    def __init__(self, target: Target, whitening: Array) -> None:
        self.size = len(whitening)
        # Matching the draws' covariance needs more pairs than parameters: worth it while few.
        self.pairs = max(256, self.size + 64) if self.size <= 1000 else 128
        # Each axis starts at the width of the posterior along it.
        if (axes := target.own_axes()) is not None:
            self.axes = axes / np.linalg.norm(whitened(axes.T, whitening), axis=1)
        elif whitening.ndim == 2:
            self.axes = 1 / np.linalg.norm(np.linalg.inv(whitening), axis=0)
        else:
            self.axes = whitening

    def factor(self, free: Vector) -> Array:
        return self.axes * np.exp(free)

    def entropy_gain(self, free: Vector) -> float:
        return float(free.sum())

    def gradient(self, free: Vector, gradients: Matrix, normals: Matrix) -> Vector:
        return (whitened_gradient(gradients, self.axes) * normals).mean(axis=0) * np.exp(free) + 1


def engine(
    name: str, make_family: Callable[[Target, Array], Family], max_parameters: int | None = None
) -> Solver:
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
        """``tol`` bounds the ELBO's derivatives, in coordinates of about one posterior sd."""
        check_count("draws", draws, least=10)
        check_count("max_iter", max_iter)
        check_positive("tol", tol)
        target = methods_for(problem).target()
        check_size(name, len(target.start), max_parameters or len(target.start))
        modes = find_modes(problem, target, rng)
        with np.errstate(all="ignore"):
            gaussian, path, derivative = _fit(target, modes, make_family, rng, max_iter, tol)
        # Rounding can stop the line search short of tol; a hundredth of an sd is still nothing.
        if not np.isfinite(path[-1]):
            reason = "The density is zero in places, which no Gaussian avoids. Use a sampler."
            finding = Finding("reject", reason)
        elif derivative <= max(tol, 1e-2):
            finding = Finding("trust", f"The ELBO converged in {len(path) - 1} iterations.")
        else:
            reason = f"The ELBO was still rising after {len(path) - 1} iterations. Raise max_iter."
            finding = Finding("reject", reason)
        return approximated(
            problem,
            gaussian,
            rng,
            evidence=gaussian.elbo,
            findings=(*modes.findings, finding),
            path=path,
            draws=draws,
            resample=resample,
        )

    return run


def _fit(
    target: Target,
    modes: Modes,
    make_family: Callable[[Target, Array], Family],
    rng: np.random.Generator,
    max_iter: int,
    tol: float,
) -> tuple[Gaussian, Vector, float]:
    """The best Gaussian, the ELBO at each iteration, and the largest derivative left."""
    mode = modes.best
    centre, whitening = mode.point, mode.cov_factor
    is_whitened = is_bell_shaped(target, mode)
    is_mean_field = make_family is MeanField
    if not is_whitened and is_mean_field:
        centre = modes.major[0].point if modes.has_others else target.start
        ones = np.ones(len(centre))
        whitening = np.minimum(axis_scales(target.evaluate, centre, ones), 0.3)
    elif not is_whitened:
        # Far from the bulk, a large triangle becomes nearly singular and hardly recovers.
        rough, _, _ = _fit(target, modes, MeanField, rng, _WARM_UP, tol)
        centre, whitening = rough.mean, rough.cov_factor
    family = make_family(target, whitening)
    normals = matched_normals(rng, family.pairs, len(centre))
    path = np.empty(0)
    # A poor whitening makes L-BFGS slow, so it is replaced now and then by the fit so far.
    # A mean-field fit knows no correlations, so it can't improve on a good mode's.
    length = max_iter if is_whitened and is_mean_field else _FIRST_ROUND * (1 + is_whitened)
    while True:
        left = max_iter - max(len(path) - 1, 0)
        centre, factor, elbos, derivative = _maximise(
            target, family, centre, whitening, normals, min(length, left), tol
        )
        path = np.concatenate([path[:-1], elbos])
        if len(elbos) <= length or len(path) > max_iter:
            return Gaussian(target, centre, factor, draw_seed(rng)), path, derivative
        whitening, family, length = factor, make_family(target, factor), 2 * length


def _maximise(
    target: Target,
    family: Family,
    centre: Vector,
    whitening: Array,
    normals: Matrix,
    max_iter: int,
    tol: float,
) -> tuple[Vector, Array, Vector, float]:
    size = len(centre)

    def mean_and_factor(free: Vector) -> tuple[Vector, Array]:
        return centre + unwhitened(free[:size], whitening), family.factor(free[size:])

    def elbo(free: Vector) -> tuple[float, Vector]:
        mean, factor = mean_and_factor(free)
        values, gradients = target.evaluate(mirrored(mean, unwhitened(normals, factor)))
        ahead, behind = np.split(gradients, 2)
        of_mean = whitened_gradient(gradients.mean(axis=0), whitening)
        of_factor = family.gradient(free[size:], (ahead - behind) / 2, normals)
        return values.mean() + family.entropy_gain(free[size:]), np.append(of_mean, of_factor)

    start = np.zeros(size + family.size)
    best, values, derivative = lbfgs(elbo, start, max_iter, tol)
    entropy = half_log_determinant(family.factor(start[size:])) + size * (1 + LOG_2PI) / 2
    return *mean_and_factor(best), entropy + values, derivative
