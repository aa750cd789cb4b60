"""A log density with its finite discrete variables summed out, and their draws given the rest.

Their entries fall into groups that share no term, such as one label for each row. Each group's
joint states are listed, and all groups go through theirs side by side. Variables that would tie
the groups together are listed in an outer loop.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All

from bayesaudit.errors import InputError, quoted
from bayesaudit.models.pymc.dependence import independent_groups, reached
from bayesaudit.models.pymc.evaluation import Batch, Evaluator
from bayesaudit.models.pymc.latent import support, unbounded
from bayesaudit.models.pymc.tensors import Tensor, rewritten
from bayesaudit.numerics.arrays import Array, Positions, unflattened
from bayesaudit.numerics.logspace import log_sum_exp

MAX_STATES = 16_384
MAX_CELLS = 2_000_000
"""Joint states × the entries of the terms that depend on them: the work of one gradient."""
MAX_STATES_AT_ANY_SIZE = 32
_MIN_LOG = -1e9
"""Stands for a density of zero where a term must be subtracted again."""
_GATHERING = (All, MakeVector, ScalarFromTensor)
"""How PyMC makes one condition of many."""

type _Ranges = dict[Tensor, tuple[Positions, Positions]]
"""For each entry of each variable, its least value and how many values it has."""


@dataclass(frozen=True, eq=False)
class _Plan:
    outer: list[Tensor]
    inner: list[Tensor]
    groups: Positions
    """Of the entries of the ``inner`` variables."""
    term_groups: list[Positions]
    states: float


class Summation:
    """``variables`` maps each discrete input of the terms to its random variable, parents first.

    ``given`` has a value for every input, of which those ``changing`` may later take others. The
    first terms are the likelihoods, one for each of the ``masks``.
    """

    def __init__(
        self,
        variables: Mapping[Tensor, Tensor],
        terms: Sequence[Tensor],
        masks: Sequence[Tensor],
        given: Mapping[Tensor, Array],
        changing: Sequence[Tensor],
    ) -> None:
        self._masks = masks
        try:
            ranges = _ranges(variables, given, changing)
            self._terms = _checked_by_entry(terms, list(variables), Evaluator(given))
            dependent = reached(self._terms, variables)
            self._summed = [at for at, term in enumerate(self._terms) if term in dependent]
            summed = [self._terms[at] for at in self._summed]
            self._list(_cheapest(summed, ranges, given, changing), ranges)
            values = self.split(self.states.reshape(-1, self.states.shape[-1]))
            constants = {each: pt.constant(own, dtype=each.dtype) for each, own in values.items()}
            self._by_state = vectorize_graph(summed, constants)
            # Compiled code would check neither an index nor a shape.
            list(map(Evaluator(given), self._by_state))
        except InputError:
            raise
        except Exception as error:  # Any operation may be in the graph, and may fail in any way.
            raise InputError(
                f"The discrete variable {quoted(each.name for each in variables)} can't be summed "
                f"out, as the model can't be run at all its values ({error!s:.100}). Each index "
                "must stay in range, and no shape may depend on it: write pm.math.switch, not a "
                "slice or a mask."
            ) from None

    def _list(self, plan: _Plan, ranges: _Ranges) -> None:
        self._variables = plan.outer + plan.inner
        lows, sizes = np.hstack([ranges[each] for each in self._variables])
        shared, last = len(lows) - len(plan.groups), plan.groups.max() + 1
        self.groups = np.concatenate([np.full(shared, last), plan.groups])
        """Of each entry. The last has one state, and holds all that is in no other."""
        self._term_groups = [np.where(own < 0, last, own) for own in plan.term_groups]
        outer, _ = _joint_states(sizes[:shared], np.zeros(shared, np.intp))
        inner, counts = _joint_states(sizes[shared:], plan.groups)
        self.states = np.tile(lows, (len(outer), len(inner), 1))
        """Shape (outer states, inner states, entries)."""
        self.states[..., :shared] += outer[:, None]
        self.states[..., shared:] += inner
        self._is_state = np.arange(len(inner))[:, None] < np.append(counts, 1)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the `table`: outer states, inner states and groups."""
        return len(self.states), *self._is_state.shape

    def split(self, values: Array) -> dict[Tensor, Array]:
        """Each variable's part of values that are shaped (draws, entries)."""
        parts = unflattened(values, [each.type.shape for each in self._variables])
        return dict(zip(self._variables, parts, strict=True))

    def table(self) -> Tensor:
        """The log density of each group's terms in each of its states."""
        return self._tabulated([self._counted(at, term) for at, term in self._stacked()])

    def total(self) -> Tensor:
        """The log of the sum over all states."""
        return pt.logsumexp(pt.logsumexp(self.table(), axis=1).sum(axis=1))

    def likelihoods(self) -> list[Tensor]:
        """Each row's log density given the other rows that count, with the variables summed out.

        To condition on them instead would hide from LOO the states that only this row rules out.
        """
        terms = {at: pt.switch(term > _MIN_LOG, term, _MIN_LOG) for at, term in self._stacked()}
        counted = [self._counted(at, term) for at, term in terms.items()]
        table = self._tabulated(counted)
        sums = pt.logsumexp(table, axis=1, keepdims=True)
        table += sums.sum(axis=2, keepdims=True) - sums
        found = self._terms[: len(self._masks)]
        for (at, term), own, groups in zip(terms.items(), counted, self._term_groups, strict=True):
            if at < len(found):
                others = table[:, :, groups] - own
                score = pt.logsumexp(others + term, (0, 1)) - pt.logsumexp(others, (0, 1))
                found[at] = pt.switch(score > _MIN_LOG / 2, score, -np.inf)
        return found

    def drawn(self, tables: Array, rng: np.random.Generator | None) -> Array:
        """The entries, drawn once from each of many tables; without ``rng``, the most probable."""

        def chosen(logs: Array) -> Positions:
            return (logs + (rng.gumbel(size=logs.shape) if rng else 0.0)).argmax(axis=1)

        outer = chosen(log_sum_exp(tables, 2).sum(axis=2))
        inner = chosen(tables[np.arange(len(tables)), outer])
        return self.states[outer[:, None], inner[:, self.groups], np.arange(len(self.groups))]

    def _stacked(self) -> Iterator[tuple[int, Tensor]]:
        for at, term, groups in zip(self._summed, self._by_state, self._term_groups, strict=True):
            yield at, term.reshape((*self.shape[:2], len(groups)))

    def _counted(self, at: int, term: Tensor) -> Tensor:
        return pt.switch(self._masks[at].ravel(), term, 0.0) if at < len(self._masks) else term

    def _tabulated(self, terms: Sequence[Tensor]) -> Tensor:
        others = (
            self._counted(at, term.ravel()).sum()
            for at, term in enumerate(self._terms)
            if at not in self._summed
        )
        table = pt.zeros(self.shape, "float64")[:, :, -1].inc(pt.add(np.float64(0.0), *others))
        for term, groups in zip(terms, self._term_groups, strict=True):
            if (groups == groups[0]).all():
                table = table[:, :, int(groups[0])].inc(term.sum(axis=2))
            else:
                table = table[:, :, groups].inc(term)
        return pt.switch(self._is_state & (table > -np.inf), table, -np.inf)


def _joint_states(sizes: Positions, groups: Positions) -> tuple[Array, Positions]:
    """Shape (states, entries), and how many each group has. A group with fewer starts again."""
    products = pd.Series(sizes).groupby(groups).cumprod()
    counts = products.groupby(groups).max().to_numpy()
    states = np.arange(counts.max(initial=1))[:, None]
    return states // (products.to_numpy() // sizes) % sizes, counts


def _ranges(
    variables: Mapping[Tensor, Tensor], given: Mapping[Tensor, Array], changing: Sequence[Tensor]
) -> _Ranges:
    """A limit that depends on an earlier variable is taken at its widest."""
    ranges: _Ranges = {}
    for variable, rv in variables.items():
        ends = [pt.broadcast_to(end, variable.type.shape) for end in support(variable.name, rv)]
        parents = [each for each in changing if not reached(ends, [each]).isdisjoint(ends)]
        if not ranges.keys() >= set(parents):
            raise unbounded(variable.name)
        found = np.array(list(map(Evaluator(given), ends)))[:, None]
        if parents:
            lows, sizes = np.hstack([ranges[each] for each in parents])
            if (states := sizes.prod(dtype=np.float64)) > MAX_STATES:
                raise _too_many(parents, states, MAX_STATES)
            values = lows + _joint_states(sizes, np.zeros_like(sizes))[0]
            shaped = unflattened(values, [each.type.shape for each in parents])
            rest = {each: value for each, value in given.items() if each not in parents}
            found = np.array(
                Batch(parents, list(rest), ends)(len(values), shaped, [*rest.values()])
            )
        if not np.isfinite(found).all():
            raise unbounded(variable.name)
        low, high = np.ravel(np.ceil(found[0].min(axis=0))), np.ravel(found[1].max(axis=0))
        ranges[variable] = low.astype(np.intp), np.maximum(high - low + 1, 1).astype(np.intp)
    return ranges


def _cheapest(
    terms: Sequence[Tensor],
    ranges: _Ranges,
    given: Mapping[Tensor, Array],
    changing: Sequence[Tensor],
) -> _Plan:
    """Try the variables with the fewest entries in the outer loop: none, one, two and so on."""
    variables = sorted(ranges, key=lambda each: (given[each].size, ranges[each][1].max()))
    plans: list[_Plan] = []
    for count in range(len(variables)):
        outer, inner = variables[:count], variables[count:]
        shared = math.prod(ranges[each][1].prod(dtype=np.float64) for each in outer)
        if any(shared >= plan.states for plan in plans):
            break
        groups, term_groups = independent_groups(terms, inner, given, changing)
        sizes = pd.Series(np.concatenate([ranges[each][1] for each in inner]), dtype=np.float64)
        states = shared * sizes.groupby(groups).prod().max()
        plans.append(_Plan(outer, inner, groups, term_groups, states))
    best = min(plans, key=lambda plan: plan.states)
    entries = sum(map(len, best.term_groups))
    limit = min(MAX_STATES, max(MAX_CELLS // entries, MAX_STATES_AT_ANY_SIZE))
    if best.states > limit:
        raise _too_many(list(ranges), best.states, limit)
    return best


def _too_many(variables: Sequence[Tensor], states: float, limit: int) -> InputError:
    count = f"{states:,.0f}" if states < 1e9 else "over a billion"
    return InputError(
        f"The discrete variable {quoted(each.name for each in variables)} can't be summed out: "
        f"entries that bear on the same rows, or on each other, have {count} joint states, and "
        f"the limit for this model is {limit:,}. Give them fewer values, let each label touch only "
        "its own rows, or use a continuous prior, such as a horseshoe in place of indicators."
    )


def _checked_by_entry(
    terms: Sequence[Tensor], variables: Sequence[Tensor], value: Evaluator
) -> list[Tensor]:
    """PyMC makes a whole term -inf for one bad parameter, which would tie all the rows together.

    Here only that parameter's entries are, which leaves the term's sum as it was.
    """

    @node_rewriter([CheckParameterValue])
    def by_entry(_: Any, node: Any) -> list[Tensor] | None:
        term, *waiting = node.inputs
        dependent = reached(node.inputs, variables)
        if dependent.isdisjoint(node.inputs) or not node.op.can_be_replaced_by_ninf:
            return None
        shape = np.shape(value(term))
        while waiting:
            if (check := waiting.pop()).owner and isinstance(check.owner.op, _GATHERING):
                waiting += check.owner.inputs
                continue
            own = np.shape(value(check))[: len(shape)]
            fits = all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))
            if check in dependent and fits:
                check = pt.specify_shape(check.all(tuple(range(len(own), check.ndim))), own)
            else:
                check = check.all()
            term = pt.switch(check, term, -np.inf)
        return [term.astype(node.outputs[0].dtype)]

    return rewritten(terms, by_entry)
