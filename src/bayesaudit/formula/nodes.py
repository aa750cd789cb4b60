"""The checked form of a formula's factors: trees that can hold only listed operations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from bayesaudit.formula.functions import Function
from bayesaudit.formula.transforms import Transform
from bayesaudit.io.labels import Level


@dataclass(frozen=True, eq=False)
class Node:
    """A part of a factor, with the text that names it in results and messages."""

    text: str
    operands: tuple[Node, ...] = ()

    def walk(self) -> Iterator[Node]:
        """Every node of the tree, operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys(node.text for node in self.walk() if isinstance(node, Column)))


@dataclass(frozen=True, eq=False)
class Column(Node):
    """A column of the data, named by its text."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    """A number."""

    value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Node):
    """An operator or a function of each row alone."""

    function: Function


@dataclass(frozen=True, eq=False, kw_only=True)
class Learned(Node):
    """A transform or a basis of its one operand."""

    transform: Transform


@dataclass(frozen=True, eq=False, kw_only=True)
class Match(Node):
    """Whether its one operand, a column of labels, is (or is not) a given word."""

    word: str
    is_equal: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Category(Node):
    """``C(operand)``: each distinct value is a level."""

    levels: tuple[Level, ...] | None = None
    reference: Level | None = None
    sums_to_zero: bool = False


def labelled_column(factor: Node) -> str | None:
    """The column whose cells are a categorical factor's levels: g for C(g), none for C(x > 0)."""
    inner = factor.operands[0] if isinstance(factor, Category) else factor
    return inner.text if isinstance(inner, Column) else None
