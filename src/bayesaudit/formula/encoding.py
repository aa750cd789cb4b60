"""From a table to the rows of numbers that a design describes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.formula import coding
from bayesaudit.formula.coding import Block, CodedFactor
from bayesaudit.formula.evaluation import Scope, Use, complete, derivative, uses
from bayesaudit.formula.expressions import Column, Node
from bayesaudit.formula.rows import Rows
from bayesaudit.io.columns import ArrayView, Finite, Table
from bayesaudit.limits import MAX_SIZE
from bayesaudit.numerics.arrays import Array, Mask, Matrix, Vector

if TYPE_CHECKING:
    from bayesaudit.formula.design import Design


@dataclass(frozen=True, eq=False)
class Encoded:
    """The usable rows of an input, and where they sit in it."""

    rows: Rows
    index: pd.Index
    """The labels of all the input's rows."""
    kept: Mask
    view: ArrayView | None = None

    def spread(self, values: Array) -> Array:
        """Values for the kept rows, at the input's length, with NaN for the others."""
        values = np.asarray(values)
        if len(values) == len(self.kept):
            return values
        dtype = float if values.dtype.kind in "fiu" else object
        spread = np.full((len(self.kept), *values.shape[1:]), np.nan, dtype=dtype)
        spread[self.kept] = values
        return spread


def usable(
    design: Design, table: Table, *, response: bool = True, predictors: bool = True
) -> Mask | None:
    """The rows that have every value needed, or None if all do."""
    needed: dict[Use, None] = {}
    if response and not _plain_response(design, table):
        needed |= design.response_uses
    if (weights := _weights_column(design, table, response)) is not None:
        needed[weights, False] = None
    if predictors and not _plain_predictors(design, table):
        needed |= design.predictor_uses
        table.require(name for name, _ in needed)
        table.gather(tuple(name for name, as_labels in design.predictor_uses if not as_labels))
    return complete(table, needed)


def _weights_column(design: Design, table: Table, response: bool) -> str | None:
    """Weights are optional at prediction."""
    return design.weights if design.weights and (response or design.weights in table) else None


def _plain_predictors(design: Design, table: Table) -> Finite | None:
    """The predictors in one piece, if they are the table's own columns and have no gaps."""
    return table.finite(design.variables) if design.is_plain else None


def _plain_response(design: Design, table: Table) -> Finite | None:
    return table.finite(design.responses) if design.kind == "values" else None


def encode(design: Design, table: Table, *, response: bool, keep_missing: bool = False) -> Encoded:
    """See `Design.encode`."""
    kept = usable(design, table, response=response, predictors=not keep_missing)
    _check_times(design, table, design.training_uses if response else design.predictor_uses)
    scope = Scope(table, kept, design.state)
    if plain := _plain_predictors(design, table):
        predictors, view = scope.keep(plain[0]), plain[1]
    else:
        predictors, view = _predictors(design, scope, keep_missing), None
    observed = None
    if response and (plain := _plain_response(design, table)):
        observed, view = scope.keep(plain[0]), plain[1]
    elif response:
        observed = _response(design, scope)
    weights = _weights_column(design, table, response)
    rows = Rows(
        predictors,
        observed,
        scope.index,
        None if weights is None else _weights(scope, weights),
        _log_jacobian(design, scope) if response else None,
    )
    if kept is None:
        return Encoded(rows, table.index, np.ones(len(table), bool), view)
    return Encoded(rows, table.index, kept)


def _check_times(design: Design, table: Table, needed: dict[Use, None]) -> None:
    """A year is not a number of days, nor the reverse."""
    found = table.time_kinds(needed)
    for name in found | design.times:
        given, known = found.get(name, "numbers"), design.times.get(name, "numbers")
        if given != known and (name, False) in needed and not np.isnan(table.numbers(name)).all():
            raise InputError(
                f"Column '{name}' holds {given}, but the model was fitted on {known}. Convert it."
            )


def _predictors(design: Design, scope: Scope, keep_missing: bool) -> Matrix:
    columns = np.empty((len(design.columns), len(scope.index)))
    start = 0
    for block in chain.from_iterable(design.blocks):
        out = columns[start : start + coding.width(block)]
        start += len(out)
        present = None
        if keep_missing:
            present = complete(scope.table, uses((each.node for each in block), design.levels))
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
    # Narrow codes compare several times faster, and `MAX_LEVELS` fits them.
    codes = scope.codes(factor.node, factor.levels).astype(np.int16)
    is_level = codes == np.array(factor.positions(reduced), dtype=np.int16)[:, None]
    if reduced and factor.sums_to_zero:
        return is_level.view(np.int8) - (codes == factor.baseline)
    return is_level


def _response(design: Design, scope: Scope) -> Matrix:
    matrix = np.empty((len(scope.index), len(design.response_nodes)), order="F")
    for target, node in zip(matrix.T, design.response_nodes, strict=True):
        is_class = design.kind == "classification"
        target[:] = scope.codes(node, design.classes) if is_class else scope.modelled(node)
    return matrix


def _weights(scope: Scope, name: str) -> Vector:
    weights = np.array(scope.modelled(Column(name)))
    if (weights <= 0).any():
        row = int(np.argmax(weights <= 0))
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
                total += np.log(np.abs(derivative(scope, node, column)))
    return total
