"""A generative classifier's prior, made definite for the rows at hand."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Mask, Vector
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.classes import ClassSummaries, class_counts, pooled, varying
from bayesaudit.models.gaussian_classifier.belief import Belief
from bayesaudit.models.summary import Summary

if TYPE_CHECKING:
    from bayesaudit.data.design import Design
    from bayesaudit.models.gaussian_classifier.model import GaussianClassifier

DEFAULT_KAPPA = 0.01
"""A class's mean lies, beforehand, within about ten of its sds of the mean of all rows."""


def prior_belief(model: GaussianClassifier, design: Design, summaries: ClassSummaries) -> Belief:
    """The same prior for every class. A diagonal covariance takes the marginals of a full one."""
    prior, covariance = model.prior, model.covariance
    classes, width = len(summaries), len(design.columns)
    if prior is None:
        everything = pooled(summaries)
        origin, offset, kappa, df = everything.origin, everything.offset, DEFAULT_KAPPA, width + 2.0
        root = np.diag(_typical_sds(everything, summaries))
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


def _typical_sds(everything: Summary, summaries: ClassSummaries) -> Vector:
    """Each column's sd within the classes; failing that, over all rows; failing that, its size."""
    within = np.linalg.norm(np.vstack([summary.centred for summary in summaries]), axis=0)
    spare = max(everything.count - int(np.count_nonzero(class_counts(summaries))), 1)
    total = np.linalg.norm(everything.centred, axis=0) / np.sqrt(everything.count - 1)
    varies_within = np.any([varying(summary) for summary in summaries if summary.count], axis=0)
    size = np.where(everything.mean == 0, 1.0, np.abs(everything.mean))
    return np.where(
        varies_within, within / np.sqrt(spare), np.where(varying(everything), total, size)
    )
