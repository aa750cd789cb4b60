"""The arrays that a design makes of a table's usable rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.formula import coding
from bayesaudit.formula.coding import Block, CodedFactor
from bayesaudit.formula.evaluation import Scope, complete, derivative, uses
from bayesaudit.formula.expressions import Column, Node
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import ArrayView
from bayesaudit.limits import MAX_SIZE
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector, slices_of


@dataclass(frozen=True, eq=False)
class Encoded:
    """The usable rows of an input, and where they sit in it."""

    rows: Rows
    index: pd.Index
    """The labels of all the input's rows."""
    kept: Mask
    view: ArrayView | None = None
    """Where the rows are the user's own array, and not a copy."""
    outputs: tuple[str, ...] = ()
    """The names of what is predicted, where they must be shown and the design does not say."""

    def spread(self, values: Array) -> Array:
        """Values for the kept rows, at the input's length, with NaN for the others."""
        values = np.asarray(values)
        if len(values) == len(self.kept):
            return values
        dtype = float if values.dtype.kind in "fiu" else object
        spread = np.full((len(self.kept), *values.shape[1:]), np.nan, dtype=dtype)
        spread[self.kept] = values
        return spread


def model_matrix(
    blocks: Sequence[Block], scope: Scope, categorical: Collection[str], keep_missing: bool
) -> Matrix:
    """Shape (n, p). With ``keep_missing``, a block is NaN in the rows that lack its values."""
    columns = np.empty((sum(map(coding.width, blocks)), len(scope.index)))
    for block, own in zip(blocks, slices_of(map(coding.width, blocks)), strict=True):
        out, present = columns[own], None
        if keep_missing:
            present = complete(scope.table, uses((each.node for each in block), categorical))
        if present is None:
            _fill(out, block, scope)
            continue
        inner = replace(scope, kept=present if scope.kept is None else present & scope.kept)
        part = np.empty((len(out), len(inner.index)))
        _fill(part, block, inner)
        out[:] = np.nan
        out[:, scope.keep(present)] = part
    return columns.T


def _fill(out: Matrix, block: Block, scope: Scope) -> None:
    """Write a block's columns as the rows of ``out``."""
    first, *others = (_values(factor, reduced, scope) for factor, reduced in block.items())
    if not others:
        out[:] = first
        return
    grid = out.reshape(*coding.shape(block), out.shape[1])
    grid[:] = first
    with np.errstate(all="ignore"):
        for depth, values in enumerate(others, 1):
            grid *= np.expand_dims(np.atleast_2d(values), tuple(range(1, 1 + depth)))
    nodes = tuple(factor.node for factor in block)
    scope.checked(out, Node(":".join(node.text for node in nodes), nodes), MAX_SIZE)


def _values(factor: CodedFactor, reduced: bool, scope: Scope) -> Array:
    """Shape (columns, n), or (n,) for a factor that has just the one."""
    if factor.levels is None:
        values = scope.modelled(factor.node)
        return values[factor.positions(reduced)] if reduced else values
    codes = scope.codes(factor.node, factor.levels)
    is_level = np.equal.outer(factor.positions(reduced), codes)
    if reduced and factor.sums_to_zero:
        return is_level.astype(np.int8) - (codes == factor.baseline)
    return is_level


def positive_weights(scope: Scope, name: str) -> Vector:
    """A copy of the column of weights."""
    weights = np.array(scope.modelled(Column(name)))
    if (weights <= 0).any():
        row = int(np.argmax(weights <= 0))
        raise InputError(
            f"The weights in column '{name}' must be above zero, but {scope.row_name(row)} "
            f"has {weights[row]:g}. Correct it, or make it missing to leave the row out."
        )
    return weights


def log_jacobian(scope: Scope, responses: Sequence[Node], columns: Sequence[str]) -> Vector:
    """ln|d responses / d columns| for each row. A response may stand for itself, as its column."""
    total = np.zeros(len(scope.index))
    for node, column in zip(responses, columns, strict=True):
        if column != node.text:
            with np.errstate(divide="ignore"):
                total += np.log(np.abs(derivative(scope, node, column)))
    return total
