"""The default prior's scales: weakly informative, and independent of units and origins."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bayesaudit.data.arrays import Matrix, Vector
from bayesaudit.errors import InputError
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
    width = len(design.columns)
    columns, divisor = _scaled_columns(design, summary, slice(width))
    sizes = np.linalg.norm(columns, axis=0)
    floors = summary.rounding[:width]
    first = int(design.has_intercept)
    root = np.eye(width + 1, width + first, first - 1)
    slopes = root[1:, first:]
    residual_sizes = sizes.copy()
    for parents, children in _families(design).items():
        usable = [parent for parent in parents if sizes[parent] > floors[parent]]
        if not usable:
            continue
        basis = columns[:, usable] / sizes[usable]
        fitted = np.linalg.lstsq(basis, columns[:, children], rcond=1e-13)[0]
        left = np.linalg.norm(columns[:, children] - basis @ fitted, axis=0)
        for place, child in enumerate(children):
            if left[place] > floors[child] + 1e-13 * sizes[child]:
                slopes[usable, child] = -fitted[:, place] / sizes[usable]
                residual_sizes[child] = left[place]

    # A constant column has no spread, so its value stands in; the data say nothing of its slope.
    levels = np.abs(summary.mean[:width])
    constant_scales = np.where(levels > 0, levels, 1.0)
    slopes *= scale * WIDTH / np.where(sizes > floors, residual_sizes / divisor, constant_scales)
    root[0, :first] = scale * WIDTH
    root[0, first:] = (-summary.offset if first else summary.origin)[:width] @ slopes
    return root


def response_scales(design: Design, summary: Summary) -> Vector:
    """Each response's sd, or root mean square without an intercept: the summary's last columns."""
    which = slice(len(design.columns), None)
    columns, divisor = _scaled_columns(design, summary, which)
    sizes = np.linalg.norm(columns, axis=0)
    for name, size, floor in zip(design.responses, sizes, summary.rounding[which], strict=True):
        if size <= floor:
            cause = "there is only one row" if summary.count == 1 else f"'{name}' is constant"
            raise InputError(
                f"The default prior takes its scale from the sd of '{name}', but {cause}. "
                "Give a prior, such as ba.priors.NormalInverseGamma(mean, cov, shape, scale)."
            )
    return sizes / divisor


def _scaled_columns(design: Design, summary: Summary, which: slice) -> tuple[Matrix, float]:
    """Columns whose norms, over the divisor, are sds; root mean squares without an intercept."""
    spare = max(summary.count - design.has_intercept, 1) / summary.count
    return summary.of_columns(design.has_intercept)[:, which], np.sqrt(summary.total_weight * spare)


def _families(design: Design) -> dict[tuple[int, ...], list[int]]:
    """Columns grouped by their parents, so that each set of parents is decomposed once."""
    families: dict[tuple[int, ...], list[int]] = {}
    for column, parents in enumerate(design.parents):
        families.setdefault(tuple(parents), []).append(column)
    return families
