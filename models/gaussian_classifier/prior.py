"""A generative classifier's prior, made definite for the rows at hand."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Vector
from bayesaudit.errors import InputError, quoted
from bayesaudit.models.classes import ClassSummaries, class_counts, pooled
from bayesaudit.models.gaussian_classifier.belief import Belief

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
        root = np.diag(_typical_sds(design, summaries))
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


def _typical_sds(design: Design, summaries: ClassSummaries) -> Vector:
    """Each column's sd within the classes; over all rows, where it has none within them."""
    everything, counts = pooled(summaries), class_counts(summaries)
    total = np.linalg.norm(everything.centred, axis=0)
    floor = 8 * np.finfo(np.float64).eps * np.abs(everything.mean) * np.sqrt(counts.sum())
    if (total <= floor).any():
        raise InputError(
            f"Column {quoted(np.array(design.columns)[total <= floor])} is constant, so the default "
            "prior has no scale for it. Leave it out, or give a ba.priors.NormalInverseWishart."
        )
    within = np.linalg.norm(np.vstack([summary.centred for summary in summaries]), axis=0)
    spare = max(counts.sum() - np.count_nonzero(counts), 1)
    varies = within > floor + 1e-12 * total
    return np.where(varies, within / np.sqrt(spare), total / np.sqrt(counts.sum() - 1))
