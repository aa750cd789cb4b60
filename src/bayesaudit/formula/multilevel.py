"""What a multilevel formula adds to a design: group effects, splines, offsets, trials and times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.evaluation import Scope
from bayesaudit.formula.expressions import Column, Node, Offset, Trials
from bayesaudit.formula.parser import Formula
from bayesaudit.formula.transforms import State
from bayesaudit.io.labels import Level
from bayesaudit.numerics.arrays import Array, Matrix, Vector

type GroupLevels = Mapping[str, tuple[Level, ...]]


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """One term's exchangeable effects, and where `Rows` holds its design."""

    name: str
    """Its grouping, such as ``a:b``; or its spline, such as ``s(x)``."""
    has_intercept: bool
    columns: tuple[str, ...]
    """The names of its slopes. A spline has none."""
    covariates: slice
    """Those slopes, or a spline's basis, among `Rows.covariates`."""
    group: int | None
    """Its column of `Rows.groups`."""
    levels: tuple[Level, ...]
    slopes: int | None = None
    """Their place in `Design.slope_designs`, where a level has correlated effects."""
    is_smooth: bool = False

    @property
    def effects(self) -> tuple[str, ...]:
        """The names of the r effects that each level has."""
        return (
            (self.name,) if self.is_smooth else ("Intercept",) * self.has_intercept + self.columns
        )

    @property
    def n_levels(self) -> int:
        """J. A spline's levels are its basis functions, for each level of ``by`` in turn."""
        size = self.covariates.stop - self.covariates.start
        return size * max(len(self.levels), 1) if self.is_smooth else len(self.levels)


def random_effects(
    formula: Formula,
    slopes: Sequence[tuple[str, ...]],
    group_levels: GroupLevels,
    state: Mapping[str, State],
) -> tuple[RandomEffects, ...]:
    """The group terms, with a term for each effect of ``(x || g)``, and then the splines."""
    found, start = list[RandomEffects](), 0
    places = {text: at for at, text in enumerate(formula.groupings)}
    for place, (group, columns) in enumerate(zip(formula.group_terms, slopes, strict=True)):
        name, first = group.grouping.text, start
        own = slice(first, start := start + len(columns))
        whole = RandomEffects(
            name, group.has_intercept, columns, own, places[name], group_levels[name]
        )
        if group.is_correlated and len(whole.effects) > 1:
            found.append(replace(whole, slopes=place))
            continue
        found += [replace(whole, columns=(), covariates=slice(0, 0))] * whole.has_intercept
        found += [
            replace(whole, has_intercept=False, columns=(column,), covariates=slice(at, at + 1))
            for at, column in enumerate(columns, first)
        ]
    for node in formula.smooths:
        own = slice(start, start := start + state[node.text]["heights"].shape[1])
        is_alone = (
            sum(each.operands[0].text == node.operands[0].text for each in formula.smooths) == 1
        )
        name = f"s({node.operands[0].text})" if is_alone else node.text
        by = node.by and node.by.text
        levels = group_levels[by] if by else ()
        found.append(RandomEffects(name, False, (), own, places.get(by or ""), levels, None, True))
    return tuple(found)


def multilevel_parts(
    formula: Formula,
    scope: Scope,
    slopes: list[Matrix],
    group_levels: GroupLevels,
    frequencies: str | None,
    *,
    response: bool,
) -> dict[str, Array]:
    """The fields of `Rows` that these terms fill."""
    parts: dict[str, Any] = {}
    if offsets := [node for node in formula.extra_nodes if isinstance(node, Offset)]:
        parts["offset"] = sum(_offset(scope, node) for node in offsets)
    if formula.groupings:
        codes = [
            scope.codes(node, group_levels[text], takes_new=True)
            for text, node in formula.groupings.items()
        ]
        parts["groups"] = np.array(codes).T
    if formula.group_terms or formula.smooths:
        parts["covariates"] = np.hstack(slopes + [scope.modelled(s).T for s in formula.smooths])
    if formula.autoregression:
        parts["times"] = np.array(scope.modelled(formula.autoregression.operands[0]))
    if (trials := formula.trials) and (response or has_trials(trials, scope.table)):
        parts["trials"] = _trials(scope, trials, response=response)
    if frequencies and response:
        parts["frequencies"] = _counts(scope, Column(frequencies), "The frequencies")
    return parts


def has_trials(node: Trials, table: Any) -> bool:
    """Whether new rows say how many trials they have. If not, each is one trial."""
    return all(name in table for name in node.total.variables)


def _offset(scope: Scope, node: Node) -> Vector:
    inner = node.operands[0]
    if inner.text.startswith(("log(", "np.log(")) and len(inner.operands) == 1:
        exposure = scope.numbers(inner.operands[0])
        for row in np.flatnonzero(exposure <= 0)[:1]:
            raise InputError(
                f"The exposure '{inner.operands[0].text}' in {node.text} must be above zero, but "
                f"{scope.row_name(row)} has {exposure[row]:g}. Such a row says nothing of a rate: "
                "remove it."
            )
    return np.array(scope.modelled(inner))


def _counts(scope: Scope, node: Node, what: str) -> Vector:
    values = np.broadcast_to(scope.modelled(node), len(scope.index))
    counts = np.rint(values)
    for row in np.flatnonzero((counts < 0) | (np.abs(values - counts) > 1e-9 * (1 + counts)))[:1]:
        raise InputError(
            f"{what}, '{node.text}', must be whole numbers that are not negative, but "
            f"{scope.row_name(row)} has {values[row]:g}. Correct or remove such rows."
        )
    return counts


def _trials(scope: Scope, node: Trials, *, response: bool) -> Vector:
    if not response:
        return _counts(scope, node.total, "The trials")
    successes, failures = _counts(scope, node.operands[0], "The successes"), node.operands[1]
    for row in np.flatnonzero(scope.modelled(failures) < -1e-9 * (1 + successes))[:1]:
        raise InputError(
            f"{node.text} has more successes than trials in {scope.row_name(row)}: its failures, "
            f"'{failures.text}', are negative. Correct the row, or the formula."
        )
    return successes + _counts(scope, failures, "The failures")


def regrouped(codes: Array, old: GroupLevels, new: GroupLevels) -> Array:
    """`Rows.groups` of the old design's training rows, among the new design's levels."""
    columns = []
    for column, text in zip(codes.T, old, strict=True):
        places = {level: at for at, level in enumerate(new[text])}
        columns.append(np.array([places[level] for level in old[text]])[column])
    return np.array(columns).T
