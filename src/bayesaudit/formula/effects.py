"""A design's main effects and interactions, in columns that no choice of coding changes.

A category is a constant plus orthonormal contrasts. Multiplying out gives the same effects for
``g * x``, ``g + g:x`` and ``0 + g + g:x``, under any baseline, up to a rotation within each.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bayesaudit.formula import coding
from bayesaudit.formula.bases import Spline
from bayesaudit.formula.coding import Block, CodedFactor
from bayesaudit.formula.expressions import Stateful
from bayesaudit.numerics.arrays import Array, Matrix, Positions


@dataclass(frozen=True, eq=False)
class Effect:
    """The product of some numbers, bases and contrasts. That of none is the constant."""

    factors: tuple[CodedFactor, ...]
    """In alphabetical order, as are the axes of ``columns``."""
    columns: Positions
    """Its places among the design's columns, all within the term that brought it."""
    block: Block
    start: int
    """The first column of ``block``."""

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(name for factor in self.factors for name in factor.node.variables)

    @property
    def has_units(self) -> bool:
        """Whether a number is among its factors. Levels and B-splines are shares of one."""
        return not all(map(_has_levels, self.factors))

    @property
    def contrast_size(self) -> float:
        """The length of its contrasts in any one row."""
        sizes = zip(self.factors, self.columns.shape, strict=True)
        return math.sqrt(math.prod(size / (size + 1) for each, size in sizes if _has_levels(each)))

    def groups(self) -> Iterator[tuple[Positions, Positions]]:
        """The columns that differ only in their contrasts, each with those of lower raw powers."""
        sizes = zip(self.factors, self.columns.shape, strict=True)
        axes = [[None] if _has_levels(factor) else range(size) for factor, size in sizes]
        for place in itertools.product(*axes):
            own = tuple(slice(None) if at is None else slice(at, at + 1) for at in place)
            corner = tuple(
                slice(part.stop) if _is_graded(factor) else part
                for factor, part in zip(self.factors, own, strict=True)
            )
            lower = self.columns[corner].ravel()
            columns = self.columns[own].ravel()
            yield columns, lower[:0] if len(lower) == len(columns) else np.setdiff1d(lower, columns)


def effects_of(blocks: Iterable[Block]) -> list[Effect]:
    """Those that a design's columns span, from the simplest to the most complex."""
    effects, start = [], 0
    for block in blocks:
        place = start
        choices = [
            (factor,) if reduced or factor.baseline is None else (None, factor)
            for factor, reduced in sorted(block.items(), key=lambda item: item[0].node.text)
        ]
        for choice in itertools.product(*choices):
            factors = tuple(filter(None, choice))
            shape = [len(factor.positions(reduced=True)) for factor in factors]
            columns = np.arange(place, place := place + math.prod(shape)).reshape(shape)
            effects.append(Effect(factors, columns, block, start))
        start += coding.width(block)
    effects = [effect for effect in effects if effect.columns.size]
    return sorted(effects, key=lambda effect: (len(effect.variables), len(effect.factors)))


def with_simpler_effects(effects: list[Effect]) -> Iterator[tuple[Effect, Positions, Positions]]:
    """Each effect's groups of columns, with those of the simpler effects in its variables."""
    earlier: dict[str, list[Effect]] = defaultdict(list)
    for effect in effects:
        if names := effect.variables:
            found = (each for name in sorted(names) for each in earlier[name])
            simpler = [each.columns.ravel() for each in found if each.variables <= names]
            for own, lower_powers in effect.groups():
                yield effect, own, np.concatenate([*simpler, lower_powers])
            earlier[min(names)].append(effect)


def multiplicands(effects: list[Effect], width: int) -> Positions:
    """Shape (2, width): the columns of numbers and of contrasts whose product each is, or −1."""
    known, found = {effect.factors: effect for effect in effects}, np.full((2, width), -1)
    for effect in effects:
        contrasts = tuple(filter(_has_levels, effect.factors))
        numbers = tuple(factor for factor in effect.factors if factor not in contrasts)
        if contrasts and numbers and contrasts in known and numbers in known:
            for row, part in zip(found, (numbers, contrasts), strict=True):
                others = tuple(at for at, one in enumerate(effect.factors) if one not in part)
                row[effect.columns] = np.expand_dims(known[part].columns, others)
    return found


def write_effects(effects: list[Effect], out: Matrix) -> list[int]:
    """Turn the identity ``out`` into T: the design's columns @ T are the effects' columns.

    Under an intercept they are so up to a constant. Returns the columns that changed.
    """
    known, changed = {effect.factors: effect for effect in effects}, []
    for effect in effects:
        if not any(map(_has_levels, effect.block)):
            continue
        written = list(reversed(effect.block))
        parts: list[Array] = [
            _coefficients(each, effect.block[each], each in effect.factors) for each in written
        ]
        order = sorted(range(len(parts)), key=lambda at: written[at].node.text)
        product = reduce(np.kron, parts).reshape(-1, *(part.shape[1] for part in parts))
        own = slice(effect.columns.flat[0], effect.columns.flat[-1] + 1)
        rows = slice(effect.start, effect.start + len(product))
        out[:, own] = 0.0
        out[rows, own] = product.transpose(0, *(1 + at for at in order)).reshape(len(product), -1)
        # A treatment contrast is zero at the baseline. Simpler effects put that value back.
        treated = [each for each in effect.factors if effect.block[each] and not each.sums_to_zero]
        for count in range(1, len(treated) + 1):
            for dropped in itertools.combinations(treated, count):
                simpler = known.get(tuple(each for each in effect.factors if each not in dropped))
                if simpler is not None:
                    out[:, own] -= _at_baseline(out[:, simpler.columns], effect, dropped)
        changed += effect.columns.ravel().tolist()
    return changed


def _at_baseline(simpler: Array, effect: Effect, dropped: tuple[CodedFactor, ...]) -> Matrix:
    """A simpler effect, times minus each dropped factor's contrasts at its baseline."""
    axes = [at for at, factor in enumerate(effect.factors) if factor in dropped]
    size = math.prod(effect.columns.shape[at] + 1 for at in axes)
    values = np.expand_dims(simpler / math.sqrt(size), tuple(1 + at for at in axes))
    return np.broadcast_to(values, (len(values), *effect.columns.shape)).reshape(len(values), -1)


def _coefficients(factor: CodedFactor, reduced: bool, is_contrast: bool) -> Matrix:
    """Those of a factor's written columns, for each of its contrasts or else for the constant."""
    size = len(factor.positions(reduced=True))
    if not is_contrast:
        return np.ones((size + 1, 1))
    contrasts = np.eye(size)
    if not _has_levels(factor):
        return contrasts
    # A Householder reflection: these rows, and −1/√levels at the baseline, are orthonormal.
    at_baseline = -1 / math.sqrt(size + 1)
    contrasts -= 1 / (size + 1 + math.sqrt(size + 1))
    if factor.baseline is not None and not reduced:
        return np.insert(contrasts, factor.baseline, at_baseline, axis=0)
    return contrasts if factor.sums_to_zero else np.subtract(contrasts, at_baseline, out=contrasts)


def _has_levels(factor: CodedFactor) -> bool:
    """B-splines are overlapping levels. Without their intercept the first is the baseline."""
    node = factor.node
    is_spline = isinstance(node, Stateful) and isinstance(node.transform, Spline)
    return is_spline or factor.baseline is not None


def _is_graded(factor: CodedFactor) -> bool:
    return isinstance(factor.node, Stateful) and factor.node.transform.is_graded
