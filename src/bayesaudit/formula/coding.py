"""Which columns each term gets, so that categories never repeat what earlier terms span."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.expressions import Category, Node, Stateful
from bayesaudit.io.labels import Level
from bayesaudit.limits import MAX_CATEGORIES_IN_A_TERM, MAX_COLUMNS, check_limit


@dataclass(frozen=True, eq=False)
class CodedFactor:
    """A node, with the columns that it can give."""

    node: Node
    suffixes: tuple[str, ...] | None = None
    levels: tuple[Level, ...] | None = None
    baseline: int | None = None
    """Where its columns sum to one, the one to drop when that is already spanned."""
    sums_to_zero: bool = False

    @classmethod
    def of(cls, node: Node, levels: tuple[Level, ...] | None, may_sum: bool = True) -> CodedFactor:
        if levels is not None:
            sums = may_sum and isinstance(node, Category) and node.sums_to_zero
            return cls(node, tuple(map(str, levels)), levels, _baseline(node, levels), sums)
        if isinstance(node, Stateful):
            spans = node.transform.spans_intercept
            return cls(node, node.transform.suffixes, None, 0 if spans else None)
        return cls(node)

    def positions(self, reduced: bool) -> list[int]:
        """Its columns, less the baseline if it is reduced."""
        every = range(1 if self.suffixes is None else len(self.suffixes))
        return [at for at in every if at != self.baseline] if reduced else list(every)

    def names(self, reduced: bool) -> list[str]:
        if self.suffixes is None:
            return [self.node.text]
        is_contrast = reduced and self.levels is not None
        mark = ("S." if self.sums_to_zero else "T.") if is_contrast else ""
        return [f"{self.node.text}[{mark}{self.suffixes[at]}]" for at in self.positions(reduced)]


def _baseline(node: Node, levels: tuple[Level, ...]) -> int:
    if not isinstance(node, Category) or (node.reference is None and not node.sums_to_zero):
        return 0
    if node.sums_to_zero:
        return len(levels) - 1
    if node.reference not in levels:
        raise InputError(f"In {node.text}: the reference must be one of {quoted(levels)}.")
    return levels.index(node.reference)


type Block = dict[CodedFactor, bool]
"""Factors whose columns are all multiplied together, and whether each is reduced."""


def shape(block: Block) -> list[int]:
    """A block's columns as a grid, in which the first factor varies fastest."""
    return [
        1 if factor.suffixes is None else len(factor.suffixes) - reduced
        for factor, reduced in reversed(block.items())
    ]


def width(block: Block) -> int:
    return math.prod(shape(block))


def combinations[T](choices: Sequence[Sequence[T]]) -> Iterator[tuple[T, ...]]:
    """One choice for each factor of a block, in the order of its columns."""
    return (choice[::-1] for choice in itertools.product(*reversed(choices)))


def names(block: Block) -> Iterator[str]:
    return map(":".join, combinations([each.names(reduced) for each, reduced in block.items()]))


def blocks(
    terms: Sequence[Sequence[CodedFactor]], has_intercept: bool, every_level: bool = False
) -> list[list[Block]]:
    """The blocks of each term. With ``every_level`` they repeat what others span."""
    spanned: set[frozenset[CodedFactor]] = {frozenset()} if has_intercept else set()
    found = [_merged(list(_unspanned(term, spanned))) for term in terms]
    if every_level:
        found = [_indicators(term) or own for term, own in zip(terms, found, strict=True)]
    count = sum(width(block) for term in found for block in term)
    check_limit("The number of columns", count, MAX_COLUMNS, "Use fewer terms or categories.")
    return found


def _indicators(term: Sequence[CodedFactor]) -> list[Block]:
    """A column for every level, if the term has a category. Alone, two levels need only one."""
    counts = [len(factor.levels) for factor in term if factor.levels is not None]
    if not counts or (len(term) == 1 and counts[0] <= 2):
        return []
    return [dict.fromkeys(term, False)]


def _unspanned(
    term: Sequence[CodedFactor], spanned: set[frozenset[CodedFactor]]
) -> Iterator[Block]:
    """A category is a constant plus its contrasts: multiply out, and keep what is new."""
    categories = sum(factor.baseline is not None for factor in term)
    check_limit(
        "The number of categorical factors in one term",
        categories,
        MAX_CATEGORIES_IN_A_TERM,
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
