"""A model's observed variables as one table of rows, which LOO and calibration can work on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayesaudit.formula.rows import Rows
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Positions


@dataclass(frozen=True, eq=False)
class Observations:
    """The rows of each variable in turn. A multivariate row fills several columns."""

    names: tuple[str, ...]
    values: tuple[Array, ...]
    masks: tuple[Mask, ...]
    """For each variable, which of its rows count in the likelihood."""

    @cached_property
    def table(self) -> Matrix:
        """Shape (all rows, m), whether they count or not."""
        return self.tabulated([values[None] for values in self.values])[0]

    @cached_property
    def rows(self) -> Rows:
        """The rows that count. Their one predictor is their position in `table`."""
        kept = np.flatnonzero(np.concatenate([mask.ravel() for mask in self.masks]))
        index = pd.Index(kept)
        if len(self.names) > 1:
            sizes = zip(self.names, self.masks, strict=True)
            labels = [f"{name}[{i}]" for name, mask in sizes for i in range(mask.size)]
            index = pd.Index(labels)[kept]
        return Rows(kept[:, None].astype(np.float64), self.table[kept], index)

    def tabulated(self, draws: Sequence[Array]) -> Array:
        """Draws of each variable as tables, shaped (draws, all rows, m) and padded with zeros."""
        tables = np.zeros((len(draws[0]), self._starts[-1], max(self._widths)))
        parts = np.split(tables, self._starts[1:-1], axis=1)
        for part, values, width in zip(parts, draws, self._widths, strict=True):
            part[..., :width] = values.reshape(*part.shape[:2], width)
        return tables

    def by_variable(self, table: Array, *, is_score: bool) -> dict[str, Array]:
        """Undo `tabulated`, under any leading axes. A score has no axis of columns."""
        table = table[..., None] if is_score else table
        parts = np.split(table, self._starts[1:-1], axis=-2)
        return {
            name: part.reshape(table.shape[:-2] + mask.shape)
            if is_score
            else part[..., :width]
            .reshape(table.shape[:-2] + values.shape)
            .astype(values.dtype, copy=False)
            for name, part, width, values, mask in zip(
                self.names, parts, self._widths, self.values, self.masks, strict=True
            )
        }

    def parts(self, rows: Rows) -> list[tuple[str, Positions, int]]:
        """See `PyMCProblem.response_parts`."""
        owners = np.searchsorted(self._starts, positions(rows), side="right") - 1
        return [
            (name if width == 1 else f"{name}[{column}]", np.flatnonzero(owners == owner), column)
            for owner, (name, width) in enumerate(zip(self.names, self._widths, strict=True))
            if (owners == owner).any()
            for column in range(width)
        ]

    def with_rows(self, rows: Rows) -> Observations:
        """These rows take their new values and count; the others keep theirs and don't."""
        table, kept = self.table.copy(), np.zeros(len(self.table), dtype=bool)
        table[positions(rows)], kept[positions(rows)] = rows.observed, True
        values = self.by_variable(table, is_score=False).values()
        masks = self.by_variable(kept, is_score=True).values()
        return replace(self, values=tuple(values), masks=tuple(masks))

    @property
    def _starts(self) -> Positions:
        return np.cumsum([0, *(mask.size for mask in self.masks)])

    @property
    def _widths(self) -> list[int]:
        return [
            math.prod(values.shape[mask.ndim :])
            for values, mask in zip(self.values, self.masks, strict=True)
        ]


def positions(rows: Rows) -> Positions:
    """Where these rows are in `Observations.table`."""
    return rows.predictors[:, 0].astype(np.intp)
