"""Each prior that is conjugate to a full noise covariance, as a matrix-normal inverse-Wishart."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.models.linear.problem import LinearProblem
from bayesaudit.models.multivariate.centring import Centring
from bayesaudit.models.multivariate.matrix_normal import MatrixNormalInverseWishart
from bayesaudit.models.priors.default import DEFAULT_WIDTHS
from bayesaudit.models.priors.noise import InverseGamma
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.numerics.arrays import Matrix, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular

# In nats: the most that the default's scale may cost a model, beside one of another size.
_MAX_LOSS = 1.5


def from_wishart(
    prior: NormalInverseWishart, design: Design, statistics: SufficientStatistics
) -> MatrixNormalInverseWishart:
    """Each coefficient's m values are N(·, Σ/kappa): about ``mean`` for the intercept, else 0."""
    mean, scale = prior.sized(design.responses)
    centring, size = Centring.of(design, statistics), design.has_intercept + len(design.columns)
    centres = np.zeros((size, len(mean)))
    centres[: design.has_intercept] = mean - centring.responses
    rows = math.sqrt(prior.kappa) * np.hstack([centring.steps_as_written(np.eye(size)), centres])
    factor = np.linalg.cholesky(scale, upper=True)
    return MatrixNormalInverseWishart(centring, rows, prior.df, factor)


def from_single_priors(
    parts: Sequence[LinearProblem], design: Design, statistics: SufficientStatistics
) -> MatrixNormalInverseWishart:
    """The prior under which each output alone has its own conjugate or improper prior."""
    first, outputs = parts[0].prior, len(parts)
    if not all(
        np.array_equal(part.prior.coefficients.basis, first.coefficients.basis) for part in parts
    ):
        raise InputError(
            "With noise='full', the prior's cov must be the same for every output. Give one "
            "output's cov, or use noise='diagonal'."
        )
    df, factor = 0.0, np.zeros((0, outputs))
    if isinstance(noise := first.noise, InverseGamma):
        df, factor = 2 * noise.shape + outputs - 1, math.sqrt(2 * noise.scale) * np.eye(outputs)
    return MatrixNormalInverseWishart(
        Centring.of(design, statistics), _rows(parts, 1.0), df, factor
    )


def default_prior(
    parts: Sequence[LinearProblem], design: Design, statistics: SufficientStatistics
) -> tuple[MatrixNormalInverseWishart, str]:
    """A conjugate prior that mimics the default for one output, and its `Evidence.convention`.

    A conjugate prior measures the coefficients in noise sds, so one scaled by sd(y) would inflate
    the noise of a good fit. This one is scaled by the noise that each output's own regression
    finds, and is wide enough that no output's coefficients are held tighter than they are there.
    """
    noises, outputs = [part.noise_posterior for part in parts], len(parts)
    noise_sds = np.sqrt([noise.weights @ noise.variances for noise in noises])
    scales = np.array([column_norms(part.prior.coefficients.shifted[1]) for part in parts])
    rank = parts[0].spectrum.rank
    widths = np.array([noise.likeliest_width for noise in noises])
    rows = _rows(parts, ((widths / noise_sds)[:, None] * scales).max(axis=0) / scales[0])
    df = outputs + 1.0
    # The pull towards no correlation fades as rows are left over, so that a close one is kept.
    pull = np.diag(noise_sds) * max((1 + (statistics.count - rank) / outputs) ** -2, 1e-5)
    rough = MatrixNormalInverseWishart(Centring.of(design, statistics), rows, df, pull)
    rough, factor = _wide_enough(rough, statistics)
    # Each fitted coefficient takes one row's worth of the squares and, being conjugate, no degree
    # of freedom: so the scale gives those squares back. But the evidence is highest where the scale
    # is worth df rows, so it stays there while that moves no noise sd by a quarter of its own sd.
    slack = math.sqrt(statistics.count / 8)
    worth = float(np.clip(df, max(rank, 1) - slack, max(rank, 1) + slack))
    sizes = math.sqrt(worth) * noise_sds
    prior = dataclasses.replace(rough, scale_factor=factor / np.linalg.norm(factor, axis=0) * sizes)
    convention = "the default prior of a full noise covariance, which the residuals scale"
    if outputs * (worth - df - df * math.log(worth / df)) / 2 > _MAX_LOSS:
        convention += f", with {rank:,} coefficients for each output"
    return prior, convention


def _wide_enough(
    prior: MatrixNormalInverseWishart, statistics: SufficientStatistics
) -> tuple[MatrixNormalInverseWishart, Matrix]:
    """The prior, widened while the evidence gains; and the factor of the residuals under it.

    A difference between outputs may be fitted far better than any one of them is.
    """
    best, found = -math.inf, (prior, prior.scale_factor)
    for width, log_weight in zip(DEFAULT_WIDTHS.values, DEFAULT_WIDTHS.log_weights, strict=True):
        wider = dataclasses.replace(prior, rows=prior.rows / width)
        posterior = wider.updated(statistics)
        if (score := log_weight + posterior.log_normaliser - wider.log_normaliser) <= best:
            break
        best, found = score, (wider, posterior.scale_factor)
    return found


def _rows(parts: Sequence[LinearProblem], width: Vector | float) -> Matrix:
    """[A, B] for the parts' centres, and the first part's columns made ``width`` times as wide."""
    flat, basis = parts[0].prior.n_flat, parts[0].prior.coefficients.shifted[1]
    sizes = np.linalg.norm(basis, axis=1)
    inverse = (np.linalg.inv(basis / sizes[:, None]) / sizes / np.reshape(width, (-1, 1)))[flat:]
    centres = np.column_stack([part.prior.coefficients.shifted[0] for part in parts])
    rows = np.hstack([inverse[:, flat:], inverse @ centres])
    return np.pad(triangular(rows) if len(rows) else rows, ((0, 0), (flat, 0)))
