"""Each prior that is conjugate to a full noise covariance, as a matrix-normal inverse-Wishart."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.data.design import Design
from bayesaudit.errors import InputError
from bayesaudit.models.default_prior import response_scales
from bayesaudit.models.factors import triangular
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate.matrix_normal import MatrixNormalInverseWishart
from bayesaudit.models.priors.noise import InverseGamma
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.models.summary import Summary


def shift_of(design: Design, summary: Summary) -> Vector:
    """The origin that coefficients refer to: none, without an intercept to take it up."""
    return summary.origin * design.has_intercept


def from_wishart(
    prior: NormalInverseWishart, design: Design, summary: Summary
) -> MatrixNormalInverseWishart:
    """Each coefficient's m values are N(·, Σ/kappa): about ``mean`` for the intercept, else 0."""
    mean, scale = prior.sized(design.responses)
    first, width, origin = int(design.has_intercept), len(design.columns), shift_of(design, summary)
    rows = np.eye(first + width, first + width + len(mean))
    rows[:, first + width :] = 0.0
    rows[:first, 1:] = (np.concatenate([np.zeros(width), mean]) - origin)[: rows.shape[1] - 1]
    factor = np.linalg.cholesky(scale, upper=True)
    return MatrixNormalInverseWishart(
        bool(first), origin, math.sqrt(prior.kappa) * rows, prior.df, factor
    )


def from_single_priors(
    parts: Sequence[LinearProblem], design: Design, summary: Summary
) -> MatrixNormalInverseWishart:
    """The prior under which each output alone has its own conjugate or improper prior."""
    belief, outputs = parts[0].belief, len(parts)
    if not all(
        np.array_equal(part.belief.coefficients.basis, belief.coefficients.basis) for part in parts
    ):
        raise InputError(
            "With noise='full', the prior's cov must be the same for every output. Give one "
            "output's cov, or use noise='diagonal'."
        )
    df, factor = 0.0, np.zeros((0, outputs))
    if isinstance(noise := belief.noise, InverseGamma):
        df, factor = 2 * noise.shape + outputs - 1, math.sqrt(2 * noise.scale) * np.eye(outputs)
    origin = shift_of(design, summary)
    return MatrixNormalInverseWishart(design.has_intercept, origin, _rows(parts, 1.0), df, factor)


def default_prior(
    parts: Sequence[LinearProblem], design: Design, summary: Summary
) -> MatrixNormalInverseWishart:
    """A conjugate prior that mimics the default for one output, and is as free of units.

    A conjugate prior measures the coefficients in noise sds, so one scaled by sd(y) would inflate
    the noise of a good fit. This one is scaled by the noise that each output's own regression
    finds, and is wide enough that no output's coefficients are held tighter than they are there.
    """
    noises = [part.exact.noise for part in parts]
    noise_sds = np.sqrt([noise.weights @ noise.variances for noise in noises])
    scales = response_scales(design, summary)
    rows = _rows(parts, (scales / noise_sds).max() / scales[0])
    origin, df = shift_of(design, summary), len(parts) + 1.0
    # The pull towards no correlation fades as rows are left over, so that a close one is kept.
    spare = summary.count - parts[0].exact.spectrum.rank
    pull = np.diag(noise_sds) * max((1 + spare / len(parts)) ** -2, 1e-5)
    rough = MatrixNormalInverseWishart(design.has_intercept, origin, rows, df, pull)
    # The residuals' correlations. Each fitted coefficient takes one row's worth of the squares
    # and, being conjugate, no degree of freedom: so the scale gives those squares back.
    factor = rough.updated(summary).scale_factor
    sizes = math.sqrt(max(parts[0].exact.spectrum.rank, 1)) * noise_sds
    return dataclasses.replace(rough, scale_factor=factor / np.linalg.norm(factor, axis=0) * sizes)


def _rows(parts: Sequence[LinearProblem], width: float) -> Matrix:
    """[A, B] for the parts' centres, and the first part's basis made ``width`` times as wide."""
    flat, basis = parts[0].belief.n_flat, parts[0].belief.coefficients.shifted[1]
    sizes = np.linalg.norm(basis, axis=1)
    inverse = (np.linalg.inv(basis / sizes[:, None]) / sizes / width)[flat:]
    centres = np.column_stack([part.belief.coefficients.shifted[0] for part in parts])
    rows = np.hstack([inverse[:, flat:], inverse @ centres])
    return np.pad(triangular(rows) if len(rows) else rows, ((0, 0), (flat, 0)))
