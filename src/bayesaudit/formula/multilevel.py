"""What a multilevel formula adds to a design: group effects, splines, offsets, trials and times."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.encoding import model_matrix
from bayesaudit.formula.evaluation import Scope
from bayesaudit.formula.expressions import Column, Node, Offset, Trials
from bayesaudit.io.labels import Level
from bayesaudit.numerics.arrays import Array, Vector

if TYPE_CHECKING:
    from bayesaudit.formula.design import Design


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
    slopes: Design | None = None
    """Their design, where a level has several effects that are correlated."""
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


def slope_designs(design: Design) -> list[Design]:
    """For each group term, the design of what stands before its bar."""
    designs = []
    for group in design.formula.group_terms:
        levels = {text: own for text, own in design.slope_levels.items() if text in group.factors}
        designs.append(
            type(design)("regression", (), group.terms, group.has_intercept, levels=levels)
        )
    return designs


def random_effects(design: Design) -> tuple[RandomEffects, ...]:
    """The group terms, with a term for each effect of ``(x || g)``, and then the splines."""
    formula, found, start = design.formula, list[RandomEffects](), 0
    places = {text: at for at, text in enumerate(formula.groupings)}
    for group, slopes in zip(formula.group_terms, design.slope_designs, strict=True):
        name, first = group.grouping.text, start
        own = slice(first, start := start + len(slopes.columns))
        whole = RandomEffects(
            name, slopes.has_intercept, slopes.columns, own, places[name], design.group_levels[name]
        )
        if group.is_correlated and len(whole.effects) > 1:
            found.append(replace(whole, slopes=slopes))
            continue
        found += [replace(whole, columns=(), covariates=slice(0, 0))] * whole.has_intercept
        found += [
            replace(whole, has_intercept=False, columns=(column,), covariates=slice(at, at + 1))
            for at, column in enumerate(slopes.columns, first)
        ]
    for node in formula.smooths:
        own = slice(start, start := start + design.state[node.text]["heights"].shape[1])
        is_alone = (
            sum(each.operands[0].text == node.operands[0].text for each in formula.smooths) == 1
        )
        name = f"s({node.operands[0].text})" if is_alone else node.text
        by = node.by and node.by.text
        levels = design.group_levels[by] if by else ()
        found.append(RandomEffects(name, False, (), own, places.get(by or ""), levels, None, True))
    return tuple(found)


def multilevel_parts(design: Design, scope: Scope, *, response: bool) -> dict[str, Array]:
    """The fields of `Rows` that these terms fill."""
    formula, parts = design.formula, dict[str, Any]()
    if offsets := [node for node in formula.extra_nodes if isinstance(node, Offset)]:
        parts["offset"] = sum(_offset(scope, node) for node in offsets)
    if formula.groupings:
        codes = [
            scope.codes(node, design.group_levels[text], takes_new=True)
            for text, node in formula.groupings.items()
        ]
        parts["groups"] = np.array(codes).T
    if formula.group_terms or formula.smooths:
        blocks = [
            model_matrix(list(chain.from_iterable(each.blocks)), scope, each.levels, False)
            for each in design.slope_designs
        ]
        parts["covariates"] = np.hstack(blocks + [scope.modelled(s).T for s in formula.smooths])
    if formula.autoregression:
        parts["times"] = np.array(scope.modelled(formula.autoregression.operands[0]))
    if (trials := formula.trials) and (response or has_trials(trials, scope.table)):
        parts["trials"] = _trials(scope, trials, response=response)
    if design.frequencies and response:
        parts["frequencies"] = _counts(scope, Column(design.frequencies), "The frequencies")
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


def regrouped(codes: Array, old: Design, new: Design) -> Array:
    """`Rows.groups` of the old design's training rows, among the new design's levels."""
    columns = []
    for column, text in zip(codes.T, old.formula.groupings, strict=True):
        places = {level: at for at, level in enumerate(new.group_levels[text])}
        columns.append(np.array([places[level] for level in old.group_levels[text]])[column])
    return np.array(columns).T
