"""The values of a formula's factors on the rows of a table, and their derivatives and inverses."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.expressions import (
    Call,
    Category,
    Column,
    Constant,
    Grouping,
    Match,
    Node,
    Stateful,
    blaming,
)
from bayesaudit.formula.functions import FUNCTIONS
from bayesaudit.formula.transforms import State
from bayesaudit.io.columns import DataTable
from bayesaudit.io.labels import Labels, Level
from bayesaudit.limits import MAX_SIZE, is_within
from bayesaudit.numerics.arrays import Array, Mask, Positions, Vector

type Use = tuple[str, bool]
"""A column, and whether it is read as labels."""
_RISING = [FUNCTIONS[name] for name in ("log", "log2", "log10", "log1p", "logit", "arcsinh")]


def uses(factors: Iterable[Node], categorical: Collection[str]) -> dict[Use, None]:
    """How some factors read each column, given which of them are categorical."""
    found: dict[Use, None] = {}
    for factor in factors:
        if isinstance(factor, Column):
            found[factor.text, factor.text in categorical] = None
        for node in factor.walk():
            for operand in node.operands:
                if isinstance(operand, Column):
                    found[operand.text, isinstance(node, Category | Match | Grouping)] = None
    return found


def complete(table: DataTable, needed: Iterable[Use]) -> Mask | None:
    """The rows that have all these values, or None if every row does."""
    kept = None
    for name, as_labels in needed:
        if (missing := table.missing(name, as_labels=as_labels)) is not None:
            kept = ~missing if kept is None else kept & ~missing
    return kept


@dataclass(eq=False)
class Scope:
    """Some rows of a table (None for all), and what the transforms have learned."""

    table: DataTable
    kept: Mask | None
    state: Mapping[str, State]
    _transformed: dict[str, Array] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.index: pd.Index = (
            self.table.index if self.kept is None else self.table.index[self.kept]
        )

    def row_name(self, position: int) -> str:
        return self.table.row_name(position, self.kept)

    def keep(self, values: Array) -> Array:
        """These rows of something that has a value for each of the table's."""
        return values if self.kept is None else values[self.kept]

    def numbers(self, node: Node, *, finite: bool = True) -> Any:
        """Its value in float64, so that no integer can overflow."""
        return np.asarray(self._value(node, finite), dtype=np.float64)

    def _value(self, node: Node, finite: bool) -> Any:
        match node:
            case Column():
                return self.keep(self.table.numbers(node.text))
            case Constant():
                return node.value
            case Match():
                labels = self.labels(node.operands[0])
                hits = np.array([str(value) == node.word for value in labels.values], dtype=bool)
                return hits[labels.codes] == node.is_equal
            case Stateful():
                if node.text not in self._transformed:
                    operand = self.numbers(node.operands[0])
                    with blaming(node.text), np.errstate(all="ignore"):
                        values = node.transform.apply(operand, self.state[node.text])
                    self._transformed[node.text] = self.checked(values, node)
                return self._transformed[node.text]
        assert isinstance(node, Call)
        # The branch of where() that a row does not take may be undefined there.
        chooses = node.function.apply is np.where
        operands = [
            self.numbers(operand, finite=finite and not (chooses and position > 0))
            for position, operand in enumerate(node.operands)
        ]
        with np.errstate(all="ignore"):
            values = node.function.apply(*operands)
        return self.checked(values, node) if finite else values

    def checked(self, values: Array, node: Node, most: float = np.inf) -> Array:
        """The values of a node, which must all be finite, and smaller than ``most``."""
        if is_within(values, most):
            return values
        sizes = np.abs(np.atleast_2d(values)).max(axis=0)
        row = int(np.argmin(sizes < most))
        cells = ", ".join(
            f"column '{name}' is {self.keep(np.asarray(self.table.column(name)))[row]}"
            for name in node.variables
        )
        fault, remedy = "not a finite number", "change the term"
        if np.isfinite(sizes[row]):
            fault, remedy = f"too large for a variance (above {most:g})", "use larger units"
        raise InputError(
            f"{node.text} is {fault} in {self.row_name(row)}, where {cells}. "
            f"Correct or remove such rows, or {remedy}."
        )

    def modelled(self, node: Node) -> Array:
        """Its value as a response or a predictor."""
        return self.checked(self.numbers(node), node, MAX_SIZE)

    def labels(self, node: Node) -> Labels:
        """Its value as categories."""
        if isinstance(node, Grouping):
            parts = [self.labels(operand) for operand in node.operands]
            return _crossed(parts) if parts[1:] else parts[0]
        if isinstance(node, Category):
            node = node.operands[0]
        if not isinstance(node, Column):
            return Labels.of(self._value(node, True))
        labels = self.table.labels(node.text)
        return Labels(self.keep(labels.codes), labels.values, labels.is_ordered)

    def codes(self, node: Node, levels: tuple[Level, ...], *, takes_new: bool = False) -> Positions:
        """Each row's position among known levels. Any other is refused, or numbered after them."""
        labels = self.labels(node)
        known: dict[Level, int] = {str(level): code for code, level in enumerate(levels)}
        known |= {level: code for code, level in enumerate(levels)}
        found = [known.get(value, known.get(str(value), -1)) for value in labels.values]
        if takes_new:
            found = [len(levels) + at if code < 0 else code for at, code in enumerate(found)]
        codes = np.array(found, dtype=np.intp).take(labels.codes)
        if -1 in found and (codes < 0).any():
            row = int(np.argmin(codes))
            raise InputError(
                f"Column {quoted(node.variables)} has the unknown category "
                f"'{labels.values[labels.codes[row]]}' in {self.row_name(row)}. The known "
                f"levels are {quoted(levels)}. Correct the value, or fit on rows that include it."
            )
        return codes


def _crossed(parts: list[Labels]) -> Labels:
    """The combinations that occur, named as ``a:b``. A label with a colon is put in quotes."""
    codes = parts[0].codes
    for part in parts[1:]:
        codes = pd.factorize(codes * len(part.values) + part.codes)[0]
    some_row = np.unique(codes, return_index=True)[1]
    texts = [[str(part.values[code]) for code in part.codes[some_row]] for part in parts]
    names = (":".join(repr(t) if ":" in t else t for t in own) for own in zip(*texts, strict=True))
    return Labels(codes, tuple(names))


def always_rises(node: Node) -> bool:
    """Whether it is known to be one-to-one without a look at the data."""
    if isinstance(node, Call) and node.function in _RISING:
        return always_rises(node.operands[0])
    return isinstance(node, Column)


def derivative(scope: Scope, node: Node, column: str) -> Any:
    """The derivative of a node with respect to a column; NaN where it has none."""
    if column not in node.variables:
        return 0.0
    if isinstance(node, Column):
        return 1.0
    if isinstance(node, Stateful):
        return derivative(scope, node.operands[0], column) / scope.state[node.text]["scale"]
    if not isinstance(node, Call) or not node.function.derivatives:
        return np.nan
    values = [scope.numbers(operand) for operand in node.operands]
    with np.errstate(all="ignore"):
        return sum(
            outer(*values) * derivative(scope, operand, column)
            for outer, operand in zip(node.function.derivatives, node.operands, strict=True)
            if column in operand.variables
        )


def inverted(
    scope: Scope, response: Node, column: str, values: Vector, *, strict: bool = True
) -> Vector:
    """The column that gives the response these values. Unless strict, NaN where none does."""
    node = response
    while not isinstance(node, Column):
        inner = [at for at, operand in enumerate(node.operands) if column in operand.variables]
        if isinstance(node, Stateful):
            values = values * scope.state[node.text]["scale"] + scope.state[node.text]["centre"]
        elif isinstance(node, Call) and node.function.inverses and len(inner) == 1:
            others = [
                scope.numbers(part) for at, part in enumerate(node.operands) if at != inner[0]
            ]
            with np.errstate(all="ignore"):
                result, values = values, node.function.inverses[inner[0]](values, *others)
                again = node.function.apply(*others[: inner[0]], values, *others[inner[0] :])
            size = np.nanmax(np.abs(result), initial=0)
            fits = np.isclose(again, result, rtol=1e-6, atol=1e-9 * size)
            if strict and not fits.all():
                break
            values = np.where(fits, values, np.nan)
        else:
            break
        node = node.operands[inner[0]]
    else:
        return values
    raise InputError(
        f"The simulated values of {response.text} can't be turned back into a column. "
        "Store the transformed response as a column of its own, and model that."
    )
