"""How rows that were encoded before a new category appeared would be encoded now."""

from __future__ import annotations

import itertools
import math

import numpy as np

from bayesaudit.data.arrays import Matrix
from bayesaudit.data.coding import Piece, Product
from bayesaudit.data.design import Design

type Monomial = frozenset[tuple[str, int]]
"""A product of columns of the old factors, none of them a baseline."""


def widening(old: Design, new: Design) -> Matrix:
    """T, shape (1 + old p, 1 + new p), with [1, new columns] = [1, old columns] @ T on old rows.

    Both sets of columns are written in one basis, which the old columns span exactly.
    """
    if old.levels == new.levels:
        return np.eye(1 + len(old.columns))
    from scipy.sparse import coo_array
    from scipy.sparse.linalg import splu

    basis: dict[Monomial, int] = {}
    entries = []
    for design in (old, new):
        columns = [()] * old.has_intercept + [each for term in design.products for each in term]
        triples = [
            (basis.setdefault(monomial, len(basis)), position, weight)
            for position, product in enumerate(columns)
            for monomial, weight in _expanded(product, old)
        ]
        rows, positions, weights = np.array(triples, dtype=int).reshape(-1, 3).T
        entries.append(coo_array((weights * 1.0, (rows, positions)), (len(basis), len(columns))))
    result = np.zeros((1 + len(old.columns), 1 + len(new.columns)))
    result[0, 0], first = 1.0, int(not old.has_intercept)
    result[first:, first:] = splu(entries[0].tocsc()).solve(entries[1].toarray())
    return result


def _expanded(product: Product, old: Design) -> list[tuple[Monomial, int]]:
    return [
        (frozenset(part for part, _ in choice if part), math.prod(weight for _, weight in choice))
        for choice in itertools.product(*(_on_old_rows(piece, old) for piece in product))
    ]


def _on_old_rows(piece: Piece, old: Design) -> list[tuple[tuple[str, int] | None, int]]:
    """A piece as a weighted sum of the old factor's columns and the constant, which is None."""
    factor, before = piece.factor, old.factors[piece.factor.node.text]
    signed = [(piece.position, 1)]
    if piece.reduced and factor.sums_to_zero and factor.baseline is not None:
        signed.append((factor.baseline, -1))
    if factor.levels is not None and before.levels is not None:
        known = before.positions
        signed = [
            (known[factor.levels[at]], sign) for at, sign in signed if factor.levels[at] in known
        ]
    parts: list[tuple[tuple[str, int] | None, int]] = []
    for position, sign in signed:
        if position == before.baseline:
            others = before.pieces(reduced=True)
            parts += [
                (None, sign),
                *(((factor.node.text, each.position), -sign) for each in others),
            ]
        else:
            parts.append(((factor.node.text, position), sign))
    return parts
