"""From what a model asks for to a design that has yet to learn from the training rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from bayesaudit.errors import InputError
from bayesaudit.formula.design import Design
from bayesaudit.formula.expressions import (
    Category,
    Column,
    Grouping,
    Node,
    Stateful,
    column_source,
    labelled_column,
)
from bayesaudit.formula.parser import Formula, named_factors, parse
from bayesaudit.formula.rows import Request
from bayesaudit.io.columns import DataTable
from bayesaudit.io.labels import Level
from bayesaudit.io.selection import ColumnSelection
from bayesaudit.limits import MAX_COLUMNS, check_limit


def selection_for(requests: Iterable[Request]) -> ColumnSelection:
    """The columns that some models read, as far as is known before the data are seen."""
    names: list[str] = []
    levels: dict[str, tuple[Level, ...]] = {}
    takes_all = False
    for request in requests:
        nodes, has_dot = named_factors(request.formula) if request.formula else ((), False)
        names += [name for node in nodes for name in node.variables]
        names += request.columns or ()
        names += filter(None, (request.weights, request.frequencies))
        takes_all |= has_dot or request.is_positional
        if request.kind == "classification" and nodes and (name := labelled_column(nodes[0])):
            levels.setdefault(name, ())
        for node in (part for root in nodes for part in root.walk()):
            if isinstance(node, Grouping) and (name := labelled_column(node.operands[0])):
                levels.setdefault(name, ())
            if isinstance(node, Category) and (name := labelled_column(node)):
                levels[name] = node.levels or ()
    return ColumnSelection(tuple(dict.fromkeys(names)), takes_all, levels, is_training=True)


def outline(request: Request, table: DataTable) -> Design:
    """The design before it has learned anything but which factors are categorical."""
    formula = _formula(request, table.names, table.responses)
    table.require(selection_for([request]).names)
    levels = _categorical(formula.factors, table)
    levels |= {s.by.text: () for s in formula.smooths if s.by and s.by.text in formula.factors}
    design = Design(
        request.kind,
        formula.responses,
        formula.terms,
        formula.has_intercept or request.coding != "written",
        _response_columns(request, formula),
        levels=levels,
        weights=request.weights,
        is_positional=request.is_positional,
        coding=request.coding,
        extra_sources=formula.extras,
        group_sources=formula.groups,
        group_levels=dict.fromkeys(formula.groupings, ()),
        slope_levels=_categorical(formula.slope_factors, table),
        frequencies=request.frequencies,
        has_ordered_classes=request.kind == "classification"
        and _is_ordered(formula.response_nodes[0], table),
    )
    if design.is_multilevel and not request.is_multilevel:
        raise InputError(
            f"This model can't take the formula '{request.formula}': group terms, offset(), s(), "
            "ar1() and cbind() are for ba.GLM. Use that, or leave them out."
        )
    times, booleans = table.time_kinds(design.training_uses), table.booleans(design.predictor_uses)
    return replace(design, times=times, booleans=booleans)


def _categorical(factors: dict[str, Node], table: DataTable) -> dict[str, tuple[Level, ...]]:
    return {
        text: ()
        for text, node in factors.items()
        if isinstance(node, Category) or (isinstance(node, Column) and table.holds_categories(text))
    }


def _is_ordered(node: Node, table: DataTable) -> bool:
    if isinstance(node, Category) and node.levels:
        return True
    name = labelled_column(node)
    return bool(name and getattr(table.column(name).dtype, "ordered", False))


def _formula(request: Request, names: tuple[str, ...], responses: tuple[str, ...]) -> Formula:
    """What a request comes to, among columns of these names."""
    free = [
        name for name in names if name not in (request.weights, request.frequencies, *responses)
    ]
    if request.formula is not None:
        return _checked(request, parse(request.formula, free))
    if request.kind == "values":
        if responses:
            raise InputError("This model takes one array or table, not (X, y).")
        chosen = free if request.columns is None else list(request.columns)
        if not chosen or (request.columns and len(set(chosen)) < len(chosen)):
            raise InputError(f"The model needs one or more distinct columns, not {chosen}.")
        check_limit("The number of columns", len(chosen), MAX_COLUMNS, "Choose fewer.")
        return Formula(tuple(map(column_source, chosen)), (), True)
    if not responses:
        raise InputError("Give the model a formula, such as 'y ~ x', or pass the data as (X, y).")
    check_limit("The number of columns", len(free), MAX_COLUMNS, "Choose fewer.")
    terms = tuple((column_source(name),) for name in free)
    return _checked(request, Formula(tuple(map(column_source, responses)), terms, True))


def _checked(request: Request, formula: Formula) -> Formula:
    if request.kind == "classification" and len(formula.responses) != 1:
        raise InputError("A classifier takes one response: a column that holds each row's class.")
    if request.kind == "classification" and formula.trials:
        raise InputError(
            f"{formula.trials.text} counts trials, and this model takes one class a row. Use "
            "ba.GLM with family='binomial'."
        )
    for node in formula.response_nodes:
        is_basis = isinstance(node, Stateful) and node.transform.suffixes
        if is_basis or (isinstance(node, Category) and request.kind != "classification"):
            raise InputError(f"The response {node.text} must be one column of numbers.")
    return formula


def _response_columns(request: Request, formula: Formula) -> tuple[str, ...]:
    """A transform has a Jacobian if it reads one column that nothing else in the model does."""
    if request.kind == "classification" or formula.trials or not formula.calls:
        return formula.response_names
    readers = Counter(name for node in formula.response_nodes for name in node.variables)
    readers.update(formula.variables)
    readers.update(name for node in formula.multilevel_nodes for name in node.variables)
    columns = []
    for node in formula.response_nodes:
        own = [name for name in node.variables if readers[name] == 1]
        columns.append(own[0] if len(own) == 1 else node.text)
    return tuple(columns)
