"""The default prior's scales: weakly informative, and independent of units and origins."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError
from bayesaudit.models.dependence import ROUNDING
from bayesaudit.models.factors import column_norms
from bayesaudit.models.summary import Summary

if TYPE_CHECKING:
    from bayesaudit.data.design import Design

WIDTH = 2.5
"""A coefficient's prior sd, in sds of the response for one sd of its column (as in rstanarm)."""


def default_root(design: Design, summary: Summary, scale: float = 1.0) -> Matrix:
    """B such that B·z, with z standard normal, is the default prior for a response of this sd.

    The p predictors are the first columns of ``summary``. B has p + 1 rows, the coefficients of
    [1, predictors − summary.origin], and a column for each parameter, the intercept's first.
    Each slope is scaled by its column's residual on the intercept and on its parents, so that an
    interaction is not crushed by the origin of a factor.
    """
    width, first = len(design.columns), int(design.has_intercept)
    columns, sizes = summary.of_columns(design.has_intercept), summary.sizes(design.has_intercept)
    root = np.eye(width + 1, width + first, first - 1)
    slopes, residual_sizes = root[1:, first:], sizes[:width].copy()
    for parents, children in _families(design).items():
        usable = [parent for parent in parents if sizes[parent]]
        if not usable:
            continue
        basis = columns[:, usable] / sizes[usable]
        fitted = np.linalg.lstsq(basis, columns[:, children], rcond=ROUNDING)[0]
        left = column_norms(columns[:, children] - basis @ fitted)
        for place, child in enumerate(children):
            if left[place] > summary.rounding[child] + ROUNDING * sizes[child]:
                slopes[usable, child] = -fitted[:, place] / sizes[usable]
                residual_sizes[child] = left[place]

    sds = residual_sizes / _divisor(design, summary)
    if not sds.all():
        # A constant column has no spread, so its value stands in. The data say nothing of it.
        sds = np.where(sds, sds, np.abs(summary.mean[:width]))
        sds[sds == 0] = 1.0
    slopes *= scale * WIDTH / sds
    root[0, :first] = scale * WIDTH
    root[0, first:] = (-summary.offset if first else summary.origin)[:width] @ slopes
    return root


def response_scales(design: Design, summary: Summary) -> Vector:
    """Each response's sd, or root mean square without an intercept: the summary's last columns."""
    sizes = summary.sizes(design.has_intercept)[len(design.columns) :]
    for name, size in zip(design.responses, sizes, strict=True):
        if not size:
            cause = "there is only one row" if summary.count == 1 else f"'{name}' is constant"
            raise InputError(
                f"The default prior takes its scale from the sd of '{name}', but {cause}. "
                "Give a prior, such as ba.priors.NormalInverseGamma(mean, cov, shape, scale)."
            )
    return sizes / _divisor(design, summary)


def _divisor(design: Design, summary: Summary) -> float:
    """What makes a column's size its sd; or its root mean square, without an intercept."""
    spare = max(summary.count - design.has_intercept, 1)
    return math.sqrt(summary.total_weight * spare / summary.count)


def _families(design: Design) -> dict[tuple[int, ...], list[int]]:
    """Columns grouped by their parents, so that each set of parents is decomposed once."""
    families: dict[tuple[int, ...], list[int]] = {}
    for column, parents in enumerate(design.parents):
        if parents:
            families.setdefault(tuple(parents), []).append(column)
    return families
