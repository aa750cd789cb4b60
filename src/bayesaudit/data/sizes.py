"""Refuses training columns so small, alone or beside the response, that a variance is lost."""

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.limits import MAX_RATIO, MAX_SIZE
from bayesaudit.numerics.arrays import Matrix, Vector

_SAFE = MAX_SIZE / MAX_RATIO
"""No value is above `MAX_SIZE`, so columns that all reach this can't be too far apart."""
_SAMPLED_ROWS = 8


def column_sizes(rows: Rows) -> Vector:
    """The largest absolute value of each predictor and response, or else a safe lower bound.

    The elementwise maximum over blocks serves `check_sizes` as well as the sizes of the whole.
    """
    parts = rows.predictors, rows.observed
    bounds = np.concatenate([_lower_bounds(part) for part in parts])
    if bounds.min() >= _SAFE:
        return bounds
    return np.concatenate([np.maximum(part.max(axis=0), -part.min(axis=0)) for part in parts])


def _lower_bounds(values: Matrix) -> Vector:
    """From a few rows; then from ever more, for a column that has shown no safe value yet."""
    step = 1 + len(values) // _SAMPLED_ROWS
    bounds = np.abs(values[::step]).max(axis=0)
    while step > 1 and (is_small := bounds < _SAFE).any():
        step = 1 + step // _SAMPLED_ROWS
        bounds[is_small] = np.abs(values[::step, is_small]).max(axis=0)
    return bounds


def check_sizes(design: Design, sizes: Vector) -> None:
    """Refuse a column whose size is too far from 1 or, in a regression, from a response's."""
    if sizes.min() >= _SAFE:
        return
    powers = np.log10(np.where(sizes > 0, sizes, np.nan))
    beside = powers[len(design.columns) :, None] if design.kind == "regression" else 0.0
    is_lost = np.abs(np.vstack([powers, powers - beside])) > np.log10(MAX_RATIO)
    if is_lost.any():
        at = np.argwhere(is_lost)[0, 1]
        name = (*design.columns, *design.responses)[at]
        raise InputError(
            f"The values of '{name}' reach {sizes[at]:.1g}. A float can't hold the variance of "
            f"numbers below {1 / MAX_RATIO:g}, or of a slope between columns that differ by such "
            "a factor. Change the units, or write scale() round the column."
        )
