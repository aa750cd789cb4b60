"""A generative classifier's prior, made definite for the rows at hand."""

from __future__ import annotations

import math

import numpy as np

from bayesaudit.data.sufficient_statistics import SufficientStatistics
from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.design import Design
from bayesaudit.models.classes import ClassStatistics, class_counts, contrast_groups, pooled
from bayesaudit.models.distributions.inverse_wishart import log_normaliser
from bayesaudit.models.gaussian_classifier.conjugate import ClassConjugate
from bayesaudit.models.priors.default import default_root
from bayesaudit.models.priors.wishart import NormalInverseWishart
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions, Vector
from bayesaudit.numerics.linear_algebra import column_norms, triangular

_MAX_KAPPA = 0.01
_LOG_SCALES = np.arange(-40, 14, 0.125)
"""The candidates for the default's scale, in units of the columns' variances."""
_SCALES = np.exp(_LOG_SCALES)


def definite_prior(
    prior: NormalInverseWishart | None,
    covariance: str,
    concentration: float,
    design: Design,
    statistics: ClassStatistics,
) -> tuple[ClassConjugate, Mask]:
    """The same prior for every class, and the columns that predictions use.

    A diagonal covariance takes the marginals of a full one. The default prior has no scale for a
    constant column, so it leaves those out.
    """
    classes, width = len(statistics), len(design.columns)
    if prior is None:
        everything = pooled(statistics)
        origin, offset, used = everything.origin, everything.offset, everything.sizes(True) > 0
        kappa, df, root = _default(covariance, design, everything, statistics, used)
    else:
        origin, scale = prior.sized(design.columns)
        offset, kappa, df, root = np.zeros(width), prior.kappa, prior.df, np.linalg.cholesky(scale)
        used = np.ones(width, dtype=bool)
    blocks, count = root[None], 1 if covariance == "shared" else classes
    if covariance == "diagonal":
        df, blocks = df - width + 1, np.linalg.norm(root, axis=1)[:, None, None]
    conjugate = ClassConjugate(
        np.full(classes, float(concentration)),
        np.full((classes, width), origin),
        np.full((classes, width), offset),
        np.full(classes, kappa),
        np.full(count, df),
        np.full((count, *blocks.shape), blocks),
    )
    return conjugate, used


def _default(
    covariance: str,
    design: Design,
    everything: SufficientStatistics,
    statistics: ClassStatistics,
    used: Mask,
) -> tuple[float, float, Matrix]:
    """The default prior's kappa and df, and the Cholesky factor of its scale."""
    if not used.any():
        raise InputError(
            f"Every predictor is constant: {quoted(design.columns)}. Add one that varies."
        )
    seen, basis, groups = tuple(one for one in statistics if one.count), None, np.arange(len(used))
    if design.levels and design.coding == "treatment":
        # The scale is diagonal in contrasts that favour no level, and equal among them.
        basis, groups = default_root(design, everything, 1.0)[1:, 1:], contrast_groups(design)
        change = np.pad(basis, (1, 0))
        change[0, 0] = 1.0
        everything, seen = everything.widened(change), tuple(one.widened(change) for one in seen)
    sds = _typical_sds(everything, seen, groups)
    scatters = [(one.centred / sds)[:, used] for one in seen]
    freedom, size = _strength(scatters, class_counts(seen) - 1, covariance)
    root = np.diag(size * sds)
    if basis is not None:
        root = triangular(root @ np.linalg.inv(basis)).T
    # A mean far from the rest adds kappa times its squared distance to its class's scatter.
    gaps = np.array([one.mean_less(everything) for one in seen])
    farthest = ((gaps / sds / size) ** 2 @ used).max()
    return 1 / max(1 / _MAX_KAPPA, freedom * farthest), freedom + len(used) - 1, root


def _strength(scatters: list[Matrix], residual_df: Array, covariance: str) -> tuple[float, float]:
    """A variance's prior degrees of freedom, and the root of the scale, as the evidence has them.

    No fixed pair serves: a class with few rows for its columns needs a firm prior, and a narrow
    class or direction needs a small scale. ``scatters`` are the roots of the classes' standardised
    scatter, on ``residual_df`` degrees of freedom. The pair is averaged over a grid, weighted by
    the evidence, so that it moves smoothly with the data.
    """
    width = scatters[0].shape[1]
    if covariance == "shared":
        scatters, residual_df = [np.vstack(scatters)], residual_df.sum(keepdims=True)
    block = 1 if covariance == "diagonal" else width
    # What the prior is worth. LOO holds it fixed, so it may be firm only where columns are many.
    log_rows = np.linspace(0, math.log(min(max(width**2 / 4, 1), 4 * width)), 17)
    df = np.exp(log_rows)[:, None] + block + 1
    # What each class's scatter adds to the log determinant of each candidate scale.
    growth = np.empty((len(residual_df), len(_SCALES)))
    for k, (scatter, count) in enumerate(zip(scatters, residual_df.tolist(), strict=True)):
        sizes = column_norms(scatter) if block == 1 else np.linalg.svdvals(scatter)[:count]
        # Tied or collinear columns would drive the scale to zero, so they count as typical.
        values = np.where(sizes**2 > 1e-14 * count, sizes**2, count)
        growth[k] = np.log1p(values[:, None] / _SCALES).sum(axis=0)
    gammas = log_normaliser(df + [0, *residual_df], 0.0, block) * (width // block)
    log_evidence = (gammas[:, 1:] - gammas[:, :1]).sum(axis=1, keepdims=True)
    log_evidence = log_evidence - (df * growth.sum(axis=0) + residual_df @ growth) / 2
    log_evidence -= residual_df.sum() * width * _LOG_SCALES / 2
    # A faint pull to the columns' own variances decides where no class has two rows.
    log_evidence += (_LOG_SCALES - np.log(df) - _SCALES / df) / 2
    weights = np.exp(log_evidence - log_evidence.max())
    weights /= weights.sum()
    typical_rows = math.exp(weights.sum(axis=1) @ log_rows)
    return typical_rows + 2, math.exp(weights.sum(axis=0) @ _LOG_SCALES / 2)


def _typical_sds(
    everything: SufficientStatistics, statistics: ClassStatistics, groups: Positions
) -> Vector:
    """Each column's sd within the classes; failing that, over all rows; failing that, its size.

    The columns of a group share theirs.
    """

    def shared(sizes: Vector) -> Vector:
        return np.sqrt(np.bincount(groups, sizes**2)[groups] / np.bincount(groups)[groups])

    within = shared(column_norms(np.array([one.sizes(True) for one in statistics])))
    sds = within / math.sqrt(max(everything.count - len(statistics), 1))
    if sds.all():
        return sds
    total = shared(everything.sizes(True)) / math.sqrt(everything.count - 1)
    size = shared(np.abs(everything.mean))
    return np.select([sds > 0, total > 0, size > 0], [sds, total, size], 1.0)
