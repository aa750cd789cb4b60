"""Checks of the training rows: how many were left out and why, and the size of each column."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.design import Design
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import DataTable
from bayesaudit.limits import MAX_RATIO, MAX_SIZE
from bayesaudit.numerics.arrays import Matrix, Vector

_SAFE = MAX_SIZE / MAX_RATIO
"""No value is above `MAX_SIZE`, so columns that all reach this can't be too far apart."""
_SAMPLED_ROWS = 8


@dataclass(frozen=True, eq=False)
class RowCounts:
    """How many rows were used, and why the others were not."""

    used: int = 0
    dropped: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    """The number of missing values in each column that has any."""
    markers: dict[str, str] = field(default_factory=dict)
    """For each column of labels in a file, a word that was read as missing."""
    sizes: Vector = field(default_factory=lambda: np.zeros(1))
    """The `column_sizes` of the used rows, where they come in blocks."""

    @classmethod
    def of(cls, design: Design, table: DataTable, used: int) -> RowCounts:
        gaps = Counter[str]()
        for name, as_labels in design.training_uses if used < len(table) else ():
            if (missing := table.missing(name, as_labels=as_labels)) is not None:
                gaps[name] = int(missing.sum())
        return cls(used, len(table) - used, gaps, dict(table.missing_markers or {}))

    def merged(self, other: RowCounts) -> RowCounts:
        used, dropped = self.used + other.used, self.dropped + other.dropped
        sizes = np.maximum(self.sizes, other.sizes)
        return RowCounts(used, dropped, self.gaps + other.gaps, self.markers | other.markers, sizes)

    def refusal(self, design: Design) -> InputError:
        """The error for data in which no row is usable."""
        names = quoted(dict.fromkeys(name for name, _ in design.training_uses))
        cause = f"each row lacks a value in one of {names}. Fill them in, or use fewer columns."
        if not self.dropped:
            cause = "the data hold no rows at all. Check the filter or export that made them."
        elif empty := [name for name, count in self.gaps.items() if count == self.dropped]:
            cause = f"column {quoted(empty)} has no values. Fill it in, or leave it out."
        return InputError(f"No usable rows: {cause}")

    def report(self, design: Design) -> None:
        """Refuse data with no usable row, and warn of rows that were left out."""
        if not self.used:
            raise self.refusal(design)
        if self.dropped:
            notes = [
                f" '{word}' in '{name}' was read as missing; if it is a category, pass "
                "ba.read(path, missing='') or --missing ''."
                for name, word in self.markers.items()
                if name in self.gaps
            ]
            warn(
                f"{self.dropped} of {self.used + self.dropped} rows were left out for a missing "
                f"value in {quoted(self.gaps)}.{''.join(notes[:1])}"
            )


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
    # Where most have not, as among many levels, the caller's own pass is quicker.
    while step > 1 and 0 < (is_small := bounds < _SAFE).sum() <= 0.9 * len(bounds) + 1:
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
