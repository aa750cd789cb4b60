"""How rows that were encoded before a new category appeared would be encoded now."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np

from bayesaudit.formula.coding import Block, CodedFactor, combinations
from bayesaudit.formula.design import Design
from bayesaudit.numerics.arrays import Matrix

type Monomial = frozenset[tuple[str, int]]
"""A product of columns of the old factors, none of them a baseline."""
type Sum = list[tuple[Monomial, int]]


def recoding_matrix(old: Design, new: Design) -> Matrix:
    """T, shape (1 + old p, 1 + new p), with [1, new columns] = [1, old columns] @ T on old rows.

    Both sets of columns are written in one basis, which the old columns span exactly.
    """
    if (old.levels, old.coding) == (new.levels, new.coding):
        return np.eye(1 + len(old.columns))
    from scipy.linalg import qr
    from scipy.sparse import coo_array
    from scipy.sparse.linalg import splu

    basis: dict[Monomial, int] = {}
    entries = []
    for design in (old, new):
        blocks: list[Block] = [{}] * old.has_intercept
        blocks += itertools.chain.from_iterable(design.blocks)
        columns = [column for block in blocks for column in _expanded(block, old)]
        triples = [
            (basis.setdefault(monomial, len(basis)), position, weight)
            for position, column in enumerate(columns)
            for monomial, weight in column
        ]
        rows, positions, weights = np.array(triples, dtype=int).reshape(-1, 3).T
        entries.append(coo_array((weights * 1.0, (rows, positions)), (len(basis), len(columns))))
    result = np.zeros((1 + len(old.columns), 1 + len(new.columns)))
    result[0, 0], first = 1.0, int(not old.has_intercept)
    before, kept = entries[0].tocsc(), np.arange(entries[0].shape[1])
    if len(kept) > len(basis):  # With a column for every level, some are sums of others.
        kept = qr(before.toarray(), mode="r", pivoting=True)[1][: len(basis)]
    result[first + kept, first:] = splu(before[:, kept]).solve(entries[1].toarray())
    return result


def _expanded(block: Block, old: Design) -> Iterator[Sum]:
    """Each of a block's columns, multiplied out."""
    for sums in combinations([list(_on_old_rows(*coded, old)) for coded in block.items()]):
        yield [
            (frozenset().union(*(part for part, _ in choice)), math.prod(by for _, by in choice))
            for choice in itertools.product(*sums)
        ]


def _on_old_rows(factor: CodedFactor, reduced: bool, old: Design) -> Iterator[Sum]:
    """Each of a factor's columns, in terms of the old factor's columns and the constant."""
    text = factor.node.text
    before = old.factors[text]
    sums: dict[int | None, Sum] = {
        at: [(frozenset({(text, at)}), 1)] for at in before.positions(reduced=True)
    }
    if before.baseline is not None:
        others = [(part, -1) for [(part, _)] in sums.values()]
        sums[before.baseline] = [(frozenset(), 1), *others]
    if factor.levels is not None:
        known = {level: sums[at] for at, level in enumerate(before.levels or ())}
        sums = {at: known.get(level, []) for at, level in enumerate(factor.levels)}
    subtracted = sums[factor.baseline] if reduced and factor.sums_to_zero else []
    for at in factor.positions(reduced):
        yield sums[at] + [(part, -weight) for part, weight in subtracted]
