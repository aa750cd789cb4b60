"""A generative classifier's prior, made definite for the rows at hand."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Array, Mask, Matrix, Vector
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.classes import ClassSummaries, class_counts, pooled, varying
from bayesaudit.models.gaussian_classifier.belief import Belief
from bayesaudit.models.inverse_wishart import log_normaliser
from bayesaudit.models.summary import Summary

if TYPE_CHECKING:
    from bayesaudit.data.design import Design
    from bayesaudit.models.gaussian_classifier.model import GaussianClassifier

_MOST_KAPPA = 0.01
_LOG_SCALES = np.arange(-40, 14, 0.125)
"""The candidates for the default's scale, in units of the columns' variances."""


def prior_belief(model: GaussianClassifier, design: Design, summaries: ClassSummaries) -> Belief:
    """The same prior for every class. A diagonal covariance takes the marginals of a full one."""
    prior, covariance = model.prior, model.covariance
    classes, width = len(summaries), len(design.columns)
    if prior is None:
        everything, seen = pooled(summaries), tuple(one for one in summaries if one.count)
        origin, offset = everything.origin, everything.offset
        sds, used = _typical_sds(everything, seen), informative_columns(model, design, summaries)
        scatters = [one.centred[:, used] / sds[used] for one in seen]
        freedom, size = _strength(scatters, class_counts(seen) - 1, covariance)
        df, root = freedom + width - 1, np.diag(size * sds)
        # A mean far from the rest adds kappa times its squared distance to its class's scatter.
        gaps = np.array([one.origin - origin + (one.offset - offset) for one in seen])
        farthest = ((gaps / sds / size)[:, used] ** 2).sum(axis=1).max()
        kappa = 1 / max(1 / _MOST_KAPPA, freedom * farthest)
    else:
        origin, scale = prior.sized(design.columns)
        offset, kappa, df, root = np.zeros(width), prior.kappa, prior.df, np.linalg.cholesky(scale)
    if covariance == "diagonal":
        df, blocks = df - width + 1, np.linalg.norm(root, axis=1)[:, None, None]
    else:
        blocks = root[None]
    groups = 1 if covariance == "shared" else classes
    return Belief(
        np.full(classes, float(model.concentration)),
        np.tile(origin, (classes, 1)),
        np.tile(offset, (classes, 1)),
        np.full(classes, kappa),
        np.full(groups, df),
        np.stack([blocks] * groups),
    )


def informative_columns(
    model: GaussianClassifier, design: Design, summaries: ClassSummaries
) -> Mask:
    """The columns that predictions use. The default prior has no scale for a constant one."""
    if model.prior is not None:
        return np.ones(len(design.columns), dtype=bool)
    columns = varying(pooled(summaries))
    if not columns.any():
        raise InputError(
            f"Every predictor is constant: {quoted(design.columns)}. Add one that varies."
        )
    return columns


def _strength(scatters: list[Matrix], spare: Array, covariance: str) -> tuple[float, float]:
    """A variance's prior degrees of freedom, and the root of the scale, as the evidence has them.

    No fixed pair serves: a class with few rows for its columns needs a firm prior, and a narrow
    class or direction needs a small scale. ``scatters`` are the roots of the classes' standardised
    scatter, on ``spare`` degrees of freedom. The pair is averaged over a grid, weighted by the
    evidence, so that it moves smoothly with the data.
    """
    width = scatters[0].shape[1]
    if covariance == "shared":
        scatters, spare = [np.vstack(scatters)], spare.sum(keepdims=True)
    block = 1 if covariance == "diagonal" else width
    # What the prior is worth. LOO holds it fixed, so it may be firm only where columns are many.
    rows = np.geomspace(1, np.clip(width**2 / 4, 1, 4 * width), 17)
    df = (rows + block + 1)[:, None]
    # A faint pull to the columns' own variances decides where no class has two rows.
    log_ratio = _LOG_SCALES - np.log(df)
    log_evidence = (log_ratio - np.exp(log_ratio)) / 2
    for scatter, count in zip(scatters, spare, strict=True):
        if block == 1:
            values = (scatter**2).sum(axis=0)
        else:
            values = np.linalg.svd(scatter, compute_uv=False)[:count] ** 2
        # Tied or collinear columns would drive the scale to zero, so they count as typical.
        values = np.where(values > 1e-14 * count, values, count)
        growth = np.log1p(values[:, None] / np.exp(_LOG_SCALES)).sum(axis=0)
        gammas = log_normaliser(df + count, 0.0, block) - log_normaliser(df, 0.0, block)
        log_evidence += gammas * (width // block) - (df + count) * growth / 2
        log_evidence -= count * width * _LOG_SCALES / 2
    weights = np.exp(log_evidence - log_evidence.max())
    weights /= weights.sum()
    typical_rows = np.exp(weights.sum(axis=1) @ np.log(rows))
    return float(typical_rows + 2), float(np.exp(weights.sum(axis=0) @ _LOG_SCALES / 2))


def _typical_sds(everything: Summary, summaries: ClassSummaries) -> Vector:
    """Each column's sd within the classes; failing that, over all rows; failing that, its size."""
    within = np.linalg.norm(np.vstack([summary.centred for summary in summaries]), axis=0)
    spare = max(everything.count - len(summaries), 1)
    total = np.linalg.norm(everything.centred, axis=0) / np.sqrt(everything.count - 1)
    varies_within = np.any([varying(summary) for summary in summaries], axis=0)
    size = np.where(everything.mean == 0, 1.0, np.abs(everything.mean))
    return np.where(
        varies_within, within / np.sqrt(spare), np.where(varying(everything), total, size)
    )
