"""The design of some rows when every one of them is set to a cell's values, for many cells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesaudit.formula import coding
from bayesaudit.formula.coding import Block
from bayesaudit.formula.design import Design
from bayesaudit.formula.encoding import model_matrix
from bayesaudit.io.inputs import table_of
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.workflows.answers.slopes import Slope, SlopeScope, has_slope


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """A column of the design is a product of factors: some of the rows, and some of the cell.

    The two are kept apart, so that the rows are encoded once for all the cells. Entry e adds
    ``rows[:, sources[e]] * scales[cell, e]`` to the design's column ``columns[e]``.
    """

    rows: Matrix
    sources: Positions
    columns: Positions
    scales: Matrix
    width: int
    """How many columns the design has, with the intercept's."""

    @classmethod
    def of(
        cls, design: Design, rows: pd.DataFrame, cells: pd.DataFrame, along: str | None = None
    ) -> Counterfactual:
        """The design, or its derivative ``along`` a column. See `separable` for the tables."""
        starts: dict[tuple[object, ...], int] = {(): 0}
        of_rows, of_cells, end = list[Block](), list[Block](), 1
        sources, columns, picks, cell_end = [], [], [], 1
        for first, block in _products(design, along):
            own = {f: reduced for f, reduced in block.items() if f.node.variables[0] in rows}
            fixed = {f: reduced for f, reduced in block.items() if f not in own}
            key = tuple((factor.node.text, reduced) for factor, reduced in own.items())
            if key not in starts:
                starts[key], end = end, end + coding.width(own)
                of_rows.append(own)
            sources.append(starts[key] + _positions(block, own))
            columns.append(first + np.arange(coding.width(block)))
            picks.append(cell_end * bool(fixed) + _positions(block, fixed))
            if fixed:
                of_cells.append(fixed)
                cell_end += coding.width(fixed)
        source, column, pick = (
            np.concatenate([np.zeros(0, np.intp), *each]) for each in (sources, columns, picks)
        )
        scales = _encoded(design, of_cells, cells)[:, pick]
        width = design.has_intercept + len(design.columns)
        return cls(_encoded(design, of_rows, rows), source, column, scales, width)

    def totals(self, counts: Vector) -> Matrix:
        """Each cell's design summed over the rows, shaped (cells, width)."""
        totals = np.zeros((self.width, len(self.scales)))
        np.add.at(totals, self.columns, (self.scales * (counts @ self.rows)[self.sources]).T)
        return totals.T

    def coefficients(self, cell: int, values: Array) -> Matrix:
        """What multiplies ``rows`` in one cell, from the design's coefficients, (width, draws)."""
        used = np.flatnonzero(self.scales[cell])
        found = np.zeros((self.rows.shape[1], values.shape[1]))
        for source, column, scale in zip(
            self.sources[used], self.columns[used], self.scales[cell, used], strict=True
        ):
            found[source] += scale * values[column]
        return found


def separable(
    design: Design, rows: pd.DataFrame, cells: pd.DataFrame
) -> Iterator[tuple[slice, pd.DataFrame, pd.DataFrame]]:
    """Runs of the cells, each with tables of rows and of cells such that no factor reads both.

    Where one does, as ``I(x * z)`` may, the cells take turns to be written into the rows.
    """
    reads = (set(node.variables) for node in design.formula.factors.values())
    if not any(names & set(rows) and names & set(cells) for names in reads):
        yield slice(0, len(cells)), rows, cells
        return
    for at in range(len(cells)):
        yield slice(at, at + 1), written(rows, cells, at), cells.iloc[at : at + 1, :0]


def written(rows: pd.DataFrame, cells: pd.DataFrame, at: int) -> pd.DataFrame:
    """The rows, each with the values of one cell."""
    repeated = cells.take(np.full(len(rows), at)).set_axis(rows.index)
    return pd.concat([rows, repeated], axis=1)


def _products(design: Design, along: str | None) -> Iterator[tuple[int, Block]]:
    """Each block with its first column; or by the product rule, the terms of its derivative."""
    first = int(design.has_intercept)
    if first and along is None:
        yield 0, {}
    for block in (block for term in design.blocks for block in term):
        if along is None:
            yield first, block
        else:
            for moved in (factor for factor in block if has_slope(factor.node, along)):
                slope = replace(moved, node=Slope.of(moved.node, along))
                yield first, {slope if f is moved else f: cut for f, cut in block.items()}
        first += coding.width(block)


def _positions(block: Block, part: Block) -> Positions:
    """For each column of a block, that of the product of only some of its factors."""
    shape = coding.shape(block)
    own = [size if f in part else 1 for f, size in zip(reversed(block), shape, strict=True)]
    return np.broadcast_to(np.arange(coding.width(part)).reshape(own), shape).ravel()


def _encoded(design: Design, blocks: list[Block], frame: pd.DataFrame) -> Matrix:
    """A column of ones, and then these blocks' columns."""
    scope = SlopeScope(table_of(frame), None, design.state)
    columns = model_matrix(blocks, scope, design.levels, False)
    return np.concatenate([np.ones((1, len(frame))), columns.T]).T
