"""From a table to the rows of numbers that a design describes."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesaudit.data.arrays import Array, Mask, Matrix, Vector
from bayesaudit.data.coding import Factor, Piece, Product
from bayesaudit.data.columns import Table
from bayesaudit.data.evaluation import Scope, complete, uses
from bayesaudit.data.nodes import Column, Node
from bayesaudit.data.responses import slope
from bayesaudit.data.rows import Rows
from bayesaudit.errors import InputError

if TYPE_CHECKING:
    from bayesaudit.data.design import Design

LEAST_BORROWED_CELLS = 1_000_000


@dataclass(frozen=True, eq=False)
class Loan:
    """A user's large array, used without a copy, and a fingerprint of each of its rows."""

    matrix: Matrix
    fingerprint: Vector

    @classmethod
    def of(cls, matrix: Matrix) -> Loan:
        view = matrix.view()
        view.flags.writeable = False
        # Not by BLAS, whose threads would go on spinning and slow the pass that follows.
        weights = 2 + np.sin(np.arange(matrix.shape[1]))
        with ThreadPoolExecutor(2) as pool:
            halves = pool.map(
                lambda half: np.einsum("ij,j", half, weights), np.array_split(view, 2)
            )
            return cls(view, np.concatenate(list(halves)))

    def check(self) -> None:
        """Refuse to go on if the array has changed by more than the product's rounding."""
        change = np.abs(Loan.of(self.matrix).fingerprint - self.fingerprint).max()
        if not change <= 1e-14 * self.matrix.shape[1] * np.abs(self.fingerprint).max():
            raise InputError(
                "The array was changed after it was fitted, and a large array is not copied. "
                "Fit it again, or pass X.copy()."
            )


@dataclass(frozen=True, eq=False)
class Encoded:
    """The usable rows of an input, and where they sit in it."""

    rows: Rows
    index: pd.Index
    """The labels of all the input's rows."""
    kept: Mask
    loan: Loan | None = None

    def spread(self, values: Array) -> Array:
        """Values for the kept rows, at the input's length, with NaN for the others."""
        values = np.asarray(values)
        if len(values) == len(self.kept):
            return values
        dtype = float if values.dtype.kind in "fiu" else object
        spread = np.full((len(self.kept), *values.shape[1:]), np.nan, dtype=dtype)
        spread[self.kept] = values
        return spread


def encode(design: Design, table: Table, *, response: bool, keep_missing: bool = False) -> Encoded:
    """See `Design.encode`."""
    is_weighted = design.weights is not None and (response or design.weights in table)
    needed = dict(design.response_uses) if response else {}
    if design.weights is not None and is_weighted:
        needed[design.weights, False] = None
    table.require([*(name for name, _ in needed), *design.variables])
    # An array that is the design as it stands is checked whole, not column by column.
    whole = _finite_array(table, design.variables) if design.is_plain else None
    if whole is None and not keep_missing:
        needed |= design.predictor_uses
    if design.kind == "values" and response and design.is_untransformed:
        observed = _finite_array(table, design.responses)
        if observed is not None and not is_weighted:
            rows = Rows(np.empty((len(table), 0)), observed[0], table.index)
            return Encoded(rows, table.index, np.ones(len(table), dtype=bool), observed[1])
    kept = complete(table, needed)
    scope = Scope(table, kept, design.state)
    if whole is None:
        predictors, loan = _predictors(design, scope, keep_missing), None
    else:
        predictors, loan = whole if kept is None else (whole[0][kept], None)
    rows = Rows(
        predictors,
        _response(design, scope) if response else None,
        scope.index,
        _weights(scope, design.weights) if design.weights and is_weighted else None,
        _log_jacobian(design, scope) if response else None,
    )
    return Encoded(rows, table.index, np.ones(len(table), bool) if kept is None else kept, loan)


def _finite_array(table: Table, names: Sequence[str]) -> tuple[Matrix, Loan | None] | None:
    matrix = table.matrix
    if matrix is None or list(names) != table.names[: matrix.shape[1]]:
        return None
    is_ready = matrix.dtype == np.float64 and matrix.itemsize in matrix.strides
    if matrix.size < LEAST_BORROWED_CELLS or not is_ready:
        return (matrix.astype(np.float64), None) if np.isfinite(matrix).all() else None
    loan = Loan.of(matrix)
    return (loan.matrix, loan) if np.isfinite(loan.fingerprint).all() else None


def _predictors(design: Design, scope: Scope, keep_missing: bool) -> Matrix:
    matrix = np.empty((len(scope.index), len(design.columns)), order="F")
    start = 0
    for term in design.products:
        out = matrix[:, start : start + len(term)]
        start += len(term)
        present = None
        if keep_missing:
            nodes = {piece.factor.node for product in term for piece in product}
            present = complete(scope.table, uses(nodes, design.levels))
        if present is None:
            _fill(out, term, scope)
            continue
        inner = Scope(
            scope.table, present if scope.kept is None else present & scope.kept, scope.state
        )
        part = np.empty((len(inner.index), len(term)), order="F")
        _fill(part, term, inner)
        out[:] = np.nan
        out[present if scope.kept is None else present[scope.kept]] = part
    # A category with one level has no column, but another value must still be refused.
    for factor in design.factors.values():
        if factor.levels is not None and len(factor.levels) == 1 and not keep_missing:
            scope.codes(factor.node, factor.levels)
    return matrix


def _fill(out: Matrix, term: Sequence[Product], scope: Scope) -> None:
    values: dict[Factor, Array] = {}

    def column(piece: Piece) -> Any:
        factor = piece.factor
        if factor not in values:
            node, levels = factor.node, factor.levels
            values[factor] = scope.numbers(node) if levels is None else scope.codes(node, levels)
        if factor.levels is None:
            return values[factor] if factor.suffixes is None else values[factor][piece.position]
        is_level = values[factor] == piece.position
        if piece.reduced and factor.sums_to_zero:
            return is_level.astype(float) - (values[factor] == factor.baseline)
        return is_level

    for target, product in zip(out.T, term, strict=True):
        target[:] = column(product[0])
        if len(product) > 1:
            with np.errstate(all="ignore"):
                for piece in product[1:]:
                    target *= column(piece)
            name = ":".join(piece.name for piece in product)
            scope.checked(target, Node(name, tuple(piece.factor.node for piece in product)))


def _response(design: Design, scope: Scope) -> Matrix:
    matrix = np.empty((len(scope.index), len(design.response_nodes)), order="F")
    for target, node in zip(matrix.T, design.response_nodes, strict=True):
        is_class = design.kind == "classification"
        target[:] = scope.codes(node, design.classes) if is_class else scope.numbers(node)
    return matrix


def _weights(scope: Scope, name: str) -> Vector:
    weights = np.array(scope.numbers(Column(name)))
    for row in np.flatnonzero(weights <= 0)[:1]:
        raise InputError(
            f"The weights in column '{name}' must be above zero, but {scope.row_name(row)} "
            f"has {weights[row]:g}. Correct it, or make it missing to leave the row out."
        )
    return weights


def _log_jacobian(design: Design, scope: Scope) -> Vector | None:
    if design.is_untransformed:
        return None
    total = np.zeros(len(scope.index))
    for node, column in zip(design.response_nodes, design.response_columns, strict=True):
        if column != node.text:
            with np.errstate(divide="ignore"):
                total += np.log(np.abs(slope(scope, node, column)))
    return total
