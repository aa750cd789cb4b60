"""A GLM without effects, as expectation propagation sees it."""

import numpy as np

from bayesaudit.inference.ep.shapes import Model
from bayesaudit.inference.ep.sites import Regression
from bayesaudit.inference.optimise.search import find_modes
from bayesaudit.inference.target import Target
from bayesaudit.models.glm.predictor import LinearPredictor
from bayesaudit.models.glm.problem import GLMProblem
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.derivatives import STEP


def ep_obstacle(problem: GLMProblem) -> str | None:
    """Why EP can't serve this problem, if it can't."""
    if not problem.has_scales:
        return None
    return (
        "Expectation propagation takes no group terms, splines or ar1(): it needs rows that are "
        "independent given the coefficients and the family's shapes."
    )


def ep_model(problem: GLMProblem, target: Target) -> Model:
    """In coordinates about the target's mode, of which the first move β and the rest the shapes."""
    modes = find_modes(problem, target, np.random.default_rng(0), needs_hessian=True)
    mode, factor, prior = modes.best.point, modes.best.cov_factor, problem.prior
    likelihood, predictor = problem.likelihood(problem.rows), problem.predictor(problem.rows)
    # The cut points' prior is independent of β when they are measured from centre·β.
    centre = prior.cuts.centre if prior.cuts else np.zeros(predictor.fixed.shape[1])

    def values(steps: Matrix) -> tuple[Matrix, Matrix]:
        found = problem.parameters.values(target.constrain(mode + steps))
        return found.beta, found.shapes - (found.beta @ centre)[:, None]

    size, beta = len(centre), values(np.zeros((1, len(mode))))[0]
    of_shapes = values(STEP * factor.T)[1] - values(-STEP * factor.T)[1]
    of_beta = (values(factor.T)[0] - beta) @ prior.coefficients.whitener.T
    axes = np.hstack([_null_space(of_shapes, size), _null_space(of_beta, len(mode) - size)])
    axes[:, size:] @= np.linalg.cholesky(np.linalg.inv(axes.T @ axes)[size:, size:])
    basis, fixed = factor @ axes, predictor.fixed - centre
    steps, offset = values(basis.T[:size])[0] - beta, predictor.offset + fixed @ beta[0]
    held = slice(0 if prior.coefficients.is_flat else size)
    z = prior.coefficients.standardised(beta)[0, held]
    regression = Regression(
        likelihood,
        LinearPredictor(offset, fixed @ steps.T),
        prior.coefficients.whitener[held] @ steps.T,
        -z,
        None,
        float(z @ z / 2 + np.linalg.slogdet(basis)[1]),
    )

    def shapes(theta: Vector) -> tuple[Vector, float]:
        """The log prior, at the mode's β, is what the target has beyond the likelihood."""
        step = (basis[:, size:] @ theta)[None]
        own = values(step)[1][0]
        of_rows = likelihood.evaluate(offset, own)[0] @ likelihood.frequencies
        return own, float(target.log_density(mode + step)[0] - of_rows)

    return Model(regression, target, mode, basis, modes.findings, shapes)


def _null_space(derivatives: Matrix, size: int) -> Matrix:
    """``size`` orthonormal steps that change nothing, from derivatives shaped (steps, outputs)."""
    norms = np.linalg.norm(derivatives, axis=0)
    return np.linalg.svd(derivatives / np.where(norms, norms, 1))[0][:, len(derivatives) - size :]
