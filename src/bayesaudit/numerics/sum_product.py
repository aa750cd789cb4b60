"""Sum-product over factors held as logarithms, in an order that keeps the tables small.

Rescaling each message is not enough: a thousand observations that favour one state, followed
by a thousand that favour another, would round the second state's probability to zero on the way.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.numerics.arrays import Array
from bayesaudit.numerics.logspace import log_sum_exp

MAX_CELLS = 1 << 25
"""The largest table that one step may form: 256 MB."""
MAX_CELLS_IN_ALL = 1 << 29
# With tables this small, a better order would save less than it costs to find.
_FEW_CELLS = 256


@dataclass(frozen=True, eq=False)
class LogFactor:
    """A function of some variables: one axis of ``log_values`` for each name in ``scope``."""

    scope: tuple[str, ...]
    log_values: Array

    def along(self, scope: Sequence[str]) -> Array:
        """The values, ready to broadcast against a table over the wider ``scope``."""
        own, shape = self.scope, self.log_values.shape
        ordered = self.log_values.transpose([own.index(name) for name in scope if name in own])
        return ordered.reshape([shape[own.index(name)] if name in own else 1 for name in scope])


_ONE = LogFactor((), np.zeros(()))


def _combine(first: LogFactor, second: LogFactor, keep: tuple[str, ...]) -> LogFactor:
    """The product of two factors, summed over every variable that is not kept."""
    scope = tuple(dict.fromkeys(keep + first.scope + second.scope))
    scope = scope[len(keep) :] + keep
    product = np.asarray(first.along(scope) + second.along(scope))
    if summed := len(scope) - len(keep):
        shape = product.shape[summed:]
        product = log_sum_exp(product.reshape(-1, math.prod(shape)), 0).reshape(shape)
    return LogFactor(keep, product)


type _Step = tuple[int, int, tuple[str, ...]]
"""Two factors by number, and the scope of their product, which takes the next number."""


def _plan(factors: Sequence[LogFactor], output: Collection[str]) -> list[_Step]:
    """Pairwise steps that leave one factor, refused before any work if they are too large."""
    sizes = {
        name: size
        for factor in factors
        for name, size in zip(factor.scope, factor.log_values.shape, strict=True)
    }
    # On a chain or a grid, one sweep from parents to children is as good as any order.
    sweep = [(0, last) for last in range(len(factors) - 1, 0, -1)]
    work, steps = _follow(sweep, factors, output, sizes)
    if work > _FEW_CELLS * len(factors):
        from opt_einsum.paths import greedy

        # Numbers for names: the order of a set of strings, and so the path, varies by process.
        number: dict[str, Any] = {name: at for at, name in enumerate(sizes)}
        path = greedy(
            [frozenset(number[name] for name in factor.scope) for factor in factors],
            frozenset(number[name] for name in output),
            {number[name]: size for name, size in sizes.items()},
        )
        plans = _follow(path, factors, output, sizes), (work, steps)
        work, steps = min(plans, key=lambda plan: plan[0])
    if work == math.inf:
        raise InputError(
            f"The network is too wide to solve exactly: this query needs a table of more than "
            f"{MAX_CELLS:,} cells, or {MAX_CELLS_IN_ALL:,} in all. Ask about fewer variables at "
            "a time, observe more of the shared parents, or sample from to_pymc()."
        )
    return steps


def _follow(
    path: Sequence[tuple[int, ...]],
    factors: Sequence[LogFactor],
    output: Collection[str],
    sizes: Mapping[str, int],
) -> tuple[float, list[_Step]]:
    """The cells that a path forms, infinite past the limits, and its steps."""
    scopes = [factor.scope for factor in factors]
    uses = Counter(name for scope in [*scopes, output] for name in scope)
    waiting, work = list(range(len(factors))), 0
    steps: list[_Step] = []
    for pair in path:
        first, second = waiting.pop(max(pair)), waiting.pop(min(pair))
        joint = dict.fromkeys(scopes[first] + scopes[second])
        cells = math.prod([sizes[name] for name in joint])
        work += cells
        if cells > MAX_CELLS or work > MAX_CELLS_IN_ALL:
            return math.inf, []
        for name in scopes[first]:
            uses[name] -= name in scopes[second]
        # A variable that no other factor holds is summed out.
        keep = tuple([name for name in joint if uses[name] > 1])
        steps.append((first, second, keep))
        waiting.append(len(scopes))
        scopes.append(keep)
    return work, steps


def contract(factors: Sequence[LogFactor], output: tuple[str, ...]) -> Array:
    """The log of the factors' product, summed over all but ``output``, with axes in that order."""
    held = dict(enumerate(factors))
    for number, (first, second, keep) in enumerate(_plan(factors, output), start=len(factors)):
        held[number] = _combine(held.pop(first), held.pop(second), keep)
    return _combine(held.popitem()[1], _ONE, output).log_values


def each_marginal(factors: Sequence[LogFactor]) -> Iterator[tuple[str, Array]]:
    """Every variable's unnormalised log marginal, from one pass inward and one outward."""
    steps, inward = _plan(factors, ()), list(factors)
    for first, second, keep in steps:
        inward.append(_combine(inward[first], inward[second], keep))
    outward = {len(inward) - 1: _ONE}
    for first, second, _ in reversed(steps):
        inward.pop()
        rest = outward.pop(len(inward))
        for one, other in ((first, second), (second, first)):
            reached = {*rest.scope, *inward[other].scope}
            keep = tuple(name for name in inward[one].scope if name in reached)
            outward[one] = _combine(rest, inward[other], keep)
    done = set()
    for number, factor in enumerate(factors):
        for name in factor.scope:
            if name not in done:
                done.add(name)
                yield name, _combine(factor, outward[number], (name,)).log_values
