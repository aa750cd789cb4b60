"""Which columns each term gets, so that categories never repeat what earlier terms span."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bayesaudit.data.limits import MOST_CATEGORIES_IN_A_TERM, MOST_COLUMNS, check_limit
from bayesaudit.data.nodes import Category, Learned, Level, Node
from bayesaudit.errors import InputError, quoted


@dataclass(frozen=True, eq=False)
class Factor:
    """A node, with the columns that it can give."""

    node: Node
    suffixes: tuple[str, ...] | None = None
    levels: tuple[Level, ...] | None = None
    baseline: int | None = None
    """Where its columns sum to one, the one to drop when that is already spanned."""

    @classmethod
    def of(cls, node: Node, levels: tuple[Level, ...] | None) -> Factor:
        if levels is not None:
            return cls(node, tuple(map(str, levels)), levels, _baseline(node, levels))
        if isinstance(node, Learned):
            spans = node.transform.spans_intercept
            return cls(node, node.transform.suffixes, None, 0 if spans else None)
        return cls(node)

    @cached_property
    def positions(self) -> dict[Level, int]:
        return {level: position for position, level in enumerate(self.levels or ())}

    @property
    def sums_to_zero(self) -> bool:
        return isinstance(self.node, Category) and self.node.sums_to_zero

    def pieces(self, reduced: bool) -> list[Piece]:
        positions = range(1 if self.suffixes is None else len(self.suffixes))
        return [Piece(self, at, reduced) for at in positions if not reduced or at != self.baseline]


def _baseline(node: Node, levels: tuple[Level, ...]) -> int:
    if not isinstance(node, Category) or (node.reference is None and not node.sums_to_zero):
        return 0
    if node.sums_to_zero:
        return len(levels) - 1
    if node.reference not in levels:
        raise InputError(f"In {node.text}: the reference must be one of {quoted(levels)}.")
    return levels.index(node.reference)


@dataclass(frozen=True)
class Piece:
    """One column of one factor. A column of the design is a product of pieces."""

    factor: Factor
    position: int
    reduced: bool

    @property
    def name(self) -> str:
        factor = self.factor
        if factor.suffixes is None:
            return factor.node.text
        is_contrast = self.reduced and factor.levels is not None
        mark = ("S." if factor.sums_to_zero else "T.") if is_contrast else ""
        return f"{factor.node.text}[{mark}{factor.suffixes[self.position]}]"


type Product = tuple[Piece, ...]
type Block = dict[Factor, bool]
"""Factors whose columns are all multiplied together, and whether each drops its baseline."""


def products(terms: Sequence[Sequence[Factor]], has_intercept: bool) -> list[list[Product]]:
    """The columns of each term. The first factor varies fastest."""
    spanned: set[frozenset[Factor]] = {frozenset()} if has_intercept else set()
    blocks = [_merged(list(_unspanned(term, spanned))) for term in terms]
    pieces = [
        [[factor.pieces(reduced) for factor, reduced in block.items()] for block in term]
        for term in blocks
    ]
    width = sum(math.prod(map(len, block)) for term in pieces for block in term)
    check_limit("The number of columns", width, MOST_COLUMNS, "Use fewer terms or categories.")
    return [
        [product[::-1] for block in term for product in itertools.product(*reversed(block))]
        for term in pieces
    ]


def _unspanned(term: Sequence[Factor], spanned: set[frozenset[Factor]]) -> Iterator[Block]:
    """A category is a constant plus its contrasts: multiply out, and keep what is new."""
    categories = sum(factor.baseline is not None for factor in term)
    check_limit(
        "The number of categorical factors in one term",
        categories,
        MOST_CATEGORIES_IN_A_TERM,
        "Use lower-order interactions.",
    )
    choices = [(factor,) if factor.baseline is None else (factor, None) for factor in term]
    for choice in itertools.product(*choices):
        block = {factor: factor.baseline is not None for factor in choice if factor}
        if frozenset(block) not in spanned:
            spanned.add(frozenset(block))
            yield block


def _merged(blocks: list[Block]) -> list[Block]:
    """Join a block with the same block times a category's contrasts: that is all its levels."""
    done: list[Block] = []
    for block in sorted(blocks, key=len):
        for smaller in done:
            if len(block) == len(smaller) + 1 and smaller.items() <= block.items():
                (extra,) = block.keys() - smaller.keys()
                if block[extra]:
                    rest = [other for other in done if other is not smaller]
                    done = _merged([*rest, block | {extra: False}])
                    break
        else:
            done.append(block)
    return done
