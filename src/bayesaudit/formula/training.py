"""Finds a design's levels, centres and knots in the training rows, whole or in blocks."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted, warn
from bayesaudit.formula.checks import RowCounts
from bayesaudit.formula.design import Design
from bayesaudit.formula.evaluation import Scope, always_rises, derivative
from bayesaudit.formula.expressions import (
    Category,
    Column,
    Node,
    Stateful,
    blaming,
)
from bayesaudit.io.columns import DataTable
from bayesaudit.io.labels import Level
from bayesaudit.limits import MAX_GROUP_LEVELS, MAX_LEVELS, check_limit
from bayesaudit.numerics.sketches import Extent

_MAX_FRACTIONAL_CLASSES = 10
"""Ratings in half stars are classes. More distinct fractions than that are measurements."""
_MIN_FREQUENCY = 1e-100
"""It stands for zero, so that a block of such rows still has a mean."""

_LEVELS = {"levels": "factors", "slope_levels": "slope_factors", "group_levels": "groupings"}
"""A design's fields of levels, and where its formula has their nodes."""

type Task = tuple[str, str]
"""What to learn, and of which node: by its text, so that it can be sent to another process.

The topics are a transform's ``state``, the ``levels`` of a factor (``slope_levels`` before a bar,
``group_levels`` after it), and a response's ``classes`` or the range of its ``derivative``.
"""
type Sketches = dict[Task, Any]
"""For each task, something with a ``merged`` method."""
type Pass = Callable[[Callable[[DataTable], Any], Callable[[Any, Any], Any]], Any]
"""Applies a function to every block of the training rows, and merges the results."""


@dataclass(frozen=True)
class ObservedLevels:
    """The levels of a factor that occur, and the order that the user declared, if any."""

    name: str
    levels: frozenset[Level]
    declared: tuple[Level, ...] = ()
    is_from_text: bool = False
    """Whether they come from a text file or a sheet, where a slip makes a new level."""
    most: int = MAX_LEVELS

    def __post_init__(self) -> None:
        what = f"The number of categories of '{self.name}'"
        check_limit(what, len(self.levels), self.most, "Group them, or leave the column out.")

    def merged(self, other: ObservedLevels) -> ObservedLevels:
        declared = self.declared if self.declared == other.declared else ()
        return replace(self, levels=self.levels | other.levels, declared=declared)

    def ordered(self, known: tuple[Level, ...]) -> tuple[Level, ...]:
        """These levels and the known ones, as one fit on all the rows would order them."""
        spelt = set(map(str, known))
        levels = set(known) | {level for level in self.levels if str(level) not in spelt}
        if len(levels) == len(known):
            return known
        if self.is_from_text:
            _check_spellings(self.name, levels)
        if levels <= set(self.declared):
            return tuple(level for level in self.declared if level in levels)
        return _sorted(levels) if known == _sorted(known) else known + _sorted(levels - set(known))


def _check_spellings(name: str, levels: Iterable[Level]) -> None:
    """Refuse 'male' beside 'Male.'. Short codes may differ by case alone, as Aa and aa do."""
    spellings: dict[str, Level] = {}
    for level in _sorted(levels):
        plain = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().rstrip(".,;").split())
        if (other := spellings.setdefault(plain, level)) != level:
            message = f"Column '{name}' has both '{other}' and '{level}'."
            if len(plain) > 2:
                raise InputError(f"{message} Spell them alike, or write C({name}) if they differ.")
            warn(f"{message} They are taken as different categories.")


def _check_are_classes(name: str, classes: tuple[Level, ...]) -> None:
    """Refuse shares and measurements, whose order and distances a classifier would throw away."""
    if len(classes) <= 2 or not any(isinstance(label, float) for label in classes):
        return
    if all(not isinstance(label, str) and 0 <= label <= 1 for label in classes):
        raise InputError(
            f"The response '{name}' holds shares ({quoted(classes, 3)}), not classes. Use "
            "ba.GLM with family='binomial' on the counts, or with family='beta'. If each "
            f"value is a class, write C({name}), or give them as text."
        )
    if len(classes) > _MAX_FRACTIONAL_CLASSES:
        raise InputError(
            f"The response '{name}' holds measurements ({quoted(classes, 3)}), not classes. Use "
            "LinearRegression, or make classes first, as in I(y > 0)."
        )


def _sorted(levels: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def train_design(design: Design, each_block: Pass) -> Design:
    """Fill in an outline. It takes one pass for each depth of transforms within transforms."""
    transforms = [node for node in design.formula.calls.values() if isinstance(node, Stateful)]
    state = {}
    for node in transforms:
        if not node.transform.learns:
            with blaming(node.text):
                state[node.text] = node.transform.state(None)
    design = replace(design, state=state)
    tasks = [("state", node.text) for node in transforms if node.transform.learns]
    tasks += _level_tasks(design)
    for response, column in zip(design.response_nodes, design.response_columns, strict=True):
        if column != response.text and not always_rises(response):
            tasks.append(("derivative", response.text))
    while tasks:
        ready = [task for task in tasks if _is_ready(design, *task)]
        tasks = [task for task in tasks if task not in ready]
        design = _after_pass(design, ready, each_block)
    return design


def with_new_levels(design: Design, each_block: Pass) -> Design:
    """The design, with any categories and classes that more rows bring."""
    tasks = _level_tasks(design)
    new = _after_pass(design, tasks, each_block) if tasks else design
    is_same = all(getattr(new, name) == getattr(design, name) for name in (*_LEVELS, "classes"))
    return design if is_same else new


def _level_tasks(design: Design) -> list[Task]:
    classes = [("classes", design.responses[0])] if design.kind == "classification" else []
    return [(topic, text) for topic in _LEVELS for text in getattr(design, topic)] + classes


def _node(design: Design, topic: str, text: str) -> Node:
    if topic == "classes":
        return design.response_nodes[0]
    return getattr(design.formula, _LEVELS.get(topic, "calls"))[text]


def _is_ready(design: Design, topic: str, text: str) -> bool:
    node = _node(design, topic, text)
    parts = (node.operands[0] if topic == "state" else node).walk()
    return all(part.text in design.state for part in parts if isinstance(part, Stateful))


def _sketches(design: Design, tasks: list[Task], table: DataTable) -> Sketches:
    scope = Scope(table, design.usable(table), design.state)
    if not len(scope.index):
        return {}
    found: Sketches = {}
    counts = None
    if design.frequencies:
        counts = scope.numbers(Column(design.frequencies)).clip(min=_MIN_FREQUENCY)
    for topic, text in tasks:
        node = _node(design, topic, text)
        if topic == "state":
            assert isinstance(node, Stateful)
            found[topic, text] = node.transform.sketch(scope.numbers(node.operands[0]), counts)
        elif topic == "derivative":
            scope.numbers(node)
            derivatives = derivative(
                scope, node, design.response_columns[design.responses.index(text)]
            )
            found[topic, text] = Extent.of(np.where(np.isfinite(derivatives), derivatives, 0.0))
        else:
            labels = scope.labels(node)
            levels = frozenset(compress(labels.values, labels.counts().tolist()))
            is_from_text = table.missing_markers is not None and isinstance(node, Column)
            declared = labels.values if labels.is_ordered else ()
            most = MAX_GROUP_LEVELS if topic == "group_levels" else MAX_LEVELS
            found[topic, text] = ObservedLevels(text, levels, declared, is_from_text, most)
    return found


def _merge(first: Sketches, second: Sketches) -> Sketches:
    if not (first and second):
        return first or second
    return {key: first[key].merged(second[key]) for key in first}


def _after_pass(design: Design, tasks: list[Task], each_block: Pass) -> Design:
    found = each_block(partial(_sketches, design, tasks), _merge)
    if not found:
        raise each_block(partial(RowCounts.of, design, used=0), RowCounts.merged).refusal(design)
    state, classes = dict(design.state), design.classes
    levels: dict[str, Any] = {topic: dict(getattr(design, topic)) for topic in _LEVELS}
    columns = list(design.response_columns)
    for (topic, text), result in found.items():
        node = _node(design, topic, text)
        declared = node.levels if isinstance(node, Category) else None
        if topic == "state":
            assert isinstance(node, Stateful)
            with blaming(node.text):
                state[node.text] = node.transform.state(result)
        elif topic in levels:
            levels[topic][text] = declared or result.ordered(levels[topic][text])
        elif topic == "classes":
            classes = declared or result.ordered(classes)
            if not (isinstance(node, Category) or result.declared):
                _check_are_classes(node.text, classes)
        elif result.lower <= 0 <= result.upper:  # Its derivative vanishes, or changes sign.
            columns[design.responses.index(node.text)] = node.text
    return replace(design, state=state, classes=classes, response_columns=tuple(columns), **levels)
