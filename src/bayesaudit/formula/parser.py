"""Wilkinson formulas, expanded into terms as formulaic expands them.

It is done here so that limits apply before a product is expanded, and so that a small fit does
not wait for SciPy to load.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bayesaudit.errors import InputError
from bayesaudit.formula.expressions import (
    QUOTED,
    Autoregression,
    Category,
    Column,
    Grouping,
    Node,
    Smooth,
    Special,
    Trials,
    column_source,
    labelled_column,
    read_factor,
)
from bayesaudit.limits import (
    MAX_COLUMNS,
    MAX_FORMULA_CHARACTERS,
    MAX_NESTING,
    check_limit,
)

type Term = tuple[str, ...]
"""The sources of its factors. The intercept has none."""
type Terms = dict[frozenset[str], Term]
type GroupSource = tuple[tuple[Term, ...], bool, Term, bool]
"""The arguments of a `GroupFormula`, as plain data."""

_TOKEN = re.compile(r"`[^`]*`|%in%|\*\*|\|\||[\w.]+|\S")
_BRACKETS = re.compile(rf"{QUOTED}|[(){{}}\[\]]")
_INTERCEPT: Terms = {frozenset(): ()}
_BARS = ("|", "||")


@dataclass(frozen=True)
class GroupFormula:
    """``(terms | grouping)``, or with two bars where the effects are not correlated."""

    terms: tuple[Term, ...]
    has_intercept: bool
    grouping_sources: Term
    is_correlated: bool

    @cached_property
    def factors(self) -> dict[str, Node]:
        """Those before the bar, by their text."""
        return Formula((), self.terms, self.has_intercept).factors

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping.of(*map(read_factor, self.grouping_sources))


@dataclass(frozen=True)
class Formula:
    """The sources of the responses and terms, main effects first, and the trees that they spell."""

    responses: tuple[str, ...]
    terms: tuple[Term, ...]
    has_intercept: bool
    extras: tuple[str, ...] = ()
    """The sources of its offsets, splines and autoregression."""
    groups: tuple[GroupSource, ...] = ()

    @cached_property
    def extra_nodes(self) -> tuple[Node, ...]:
        return tuple(map(read_factor, self.extras))

    @cached_property
    def group_terms(self) -> tuple[GroupFormula, ...]:
        return tuple(GroupFormula(*source) for source in self.groups)

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        return tuple(node for node in self.extra_nodes if isinstance(node, Smooth))

    @cached_property
    def autoregression(self) -> Autoregression | None:
        return next((node for node in self.extra_nodes if isinstance(node, Autoregression)), None)

    @cached_property
    def trials(self) -> Trials | None:
        return next((node for node in self.response_nodes if isinstance(node, Trials)), None)

    @cached_property
    def groupings(self) -> dict[str, Grouping]:
        """Those after a bar or a ``by=``, by their text."""
        nodes = [group.grouping for group in self.group_terms]
        nodes += [node.by for node in self.extra_nodes if isinstance(node, Special) and node.by]
        return {node.text: node for node in nodes}

    @cached_property
    def slope_factors(self) -> dict[str, Node]:
        """The factors before a bar, by their text."""
        return {text: node for group in self.group_terms for text, node in group.factors.items()}

    @cached_property
    def multilevel_nodes(self) -> tuple[Node, ...]:
        """All that is on the right and is not among the `factors`."""
        return (*self.extra_nodes, *self.slope_factors.values(), *self.groupings.values())

    @cached_property
    def response_nodes(self) -> tuple[Node, ...]:
        return tuple(map(read_factor, self.responses))

    @cached_property
    def response_names(self) -> tuple[str, ...]:
        return tuple(node.text for node in self.response_nodes)

    @cached_property
    def term_nodes(self) -> tuple[tuple[Node, ...], ...]:
        return tuple(tuple(map(read_factor, term)) for term in self.terms)

    @cached_property
    def factors(self) -> dict[str, Node]:
        """Those of the terms, by their text."""
        return {node.text: node for term in self.term_nodes for node in term}

    @cached_property
    def calls(self) -> dict[str, Node]:
        """Every node that has operands, on either side and at any depth, by its text."""
        roots = (*self.response_nodes, *self.factors.values(), *self.multilevel_nodes)
        nodes = (node for root in roots for node in root.walk() if not isinstance(node, Grouping))
        return {node.text: node for node in nodes if node.operands}

    @cached_property
    def is_bare(self) -> bool:
        """Whether each term is just a column."""
        return all(len(term) == 1 and isinstance(term[0], Column) for term in self.term_nodes)

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that the terms read."""
        nodes = self.factors.values()
        return tuple(dict.fromkeys(name for node in nodes for name in node.variables))


def named_factors(formula: str) -> tuple[tuple[Node, ...], bool]:
    """The factors that it spells out, and whether ``.`` asks for more."""
    tokens = list(_tokens(formula))
    nodes = tuple(map(read_factor, filter(_is_factor, tokens)))
    return nodes + _groupings(tokens), "." in tokens


def _groupings(tokens: list[str]) -> tuple[Grouping, ...]:
    """One for each factor that comes after a bar."""
    found, is_after = [], False
    for token in tokens:
        is_after = token in _BARS or (is_after and token != ")")
        if is_after and _is_factor(token):
            found.append(Grouping.of(read_factor(token)))
    return tuple(found)


def parse(formula: str, available: Iterable[str] = ()) -> Formula:
    """Expand a formula. ``.`` stands for the available columns that the response does not use."""
    tokens = list(_tokens(formula))
    if tokens.count("~") != 1 or "~" in (tokens[0], tokens[-1]):
        raise InputError(
            f"The formula '{formula}' must have a response, one ~ and then predictors, as in "
            "'y ~ x + z'. Write 'y ~ 1' for no predictors."
        )
    split = tokens.index("~")
    left = {} if "." in tokens[:split] else _Parser(formula, tokens[:split], ()).whole({})
    if not left or any(len(term) != 1 for term in left.values()):
        raise InputError(
            f"The left of '{formula}' must be columns or functions of them, joined by +. "
            "Put arithmetic inside I(), as in I(y / n)."
        )
    responses = tuple(term[0] for term in left.values())
    used = {name for source in responses for name in read_factor(source).variables}
    used |= {name for node in _groupings(tokens) for name in node.variables}
    parser = _Parser(formula, tokens[split + 1 :], [name for name in available if name not in used])
    right = parser.whole(_INTERCEPT)
    extras = _extras(formula, right)
    for node in map(read_factor, responses):
        if isinstance(node, Special) and (len(responses) > 1 or not isinstance(node, Trials)):
            raise InputError(f"{node.text} can't be one of the responses of '{formula}'.")
    if any(token in _BARS for token in tokens[:split]):
        raise InputError(f"Group terms belong on the right of the ~ in '{formula}'.")
    for key in left.keys() & right.keys():
        raise InputError(f"'{min(key)}' is on both sides of '{formula}'. Remove it from one.")
    groups = tuple(dict.fromkeys(parser.groups))
    return Formula(responses, _ordered(right), frozenset() in right, extras, groups)


def _ordered(terms: Terms) -> tuple[Term, ...]:
    return tuple(sorted(filter(None, terms.values()), key=len))


def _extras(formula: str, terms: Terms) -> tuple[str, ...]:
    """Take the special terms out of ``terms``. Each spline leaves its straight line there."""
    extras = []
    for key, term in list(terms.items()):
        for node in (node for node in map(read_factor, term) if isinstance(node, Special)):
            if isinstance(node, Trials):
                raise InputError(f"{node.text} belongs on the left of the ~ in '{formula}'.")
            if len(term) > 1:
                hint = " For a curve in each group, write s(x, by=group)." * isinstance(
                    node, Smooth
                )
                raise InputError(f"{node.text} can't be part of an interaction.{hint}")
            extras.append(terms.pop(key)[0])
    nodes = list(map(read_factor, extras))
    if sum(isinstance(node, Autoregression) for node in nodes) > 1:
        raise InputError(f"The formula '{formula}' has more than one ar1(). Keep one.")
    for node in (node for node in nodes if isinstance(node, Smooth)):
        line = _joined(_source(node.operands[0]))
        if node.by:
            (by,) = node.by.operands
            written = (source for term in terms.values() for source in term)
            alike = (each for each in written if _is_category_of(read_factor(each), by))
            groups = _joined(next(alike, _source(by)))
            line = line | groups | _interact(line, groups)
        _add(terms, line)
    return tuple(extras)


def _is_category_of(node: Node, by: Node) -> bool:
    return isinstance(node, Category) and labelled_column(node) == labelled_column(by)


def _source(node: Node) -> str:
    return column_source(node.text) if isinstance(node, Column) else f"{{{node.text}}}"


def _is_factor(token: str) -> bool:
    return len(token) > 1 and token[-1] in "`)}"


def _tokens(formula: str) -> Iterator[str]:
    """Operators, numbers, and the source of each factor, which is checked on the way."""
    check_limit("The formula's length", len(formula), MAX_FORMULA_CHARACTERS, "Use 'y ~ .'.")
    position = 0
    while found := _TOKEN.search(formula, position):
        token, position = found[0], found.end()
        is_name = re.fullmatch(r"[\w.]+", token) and not re.fullmatch(r"[\d.]+", token)
        if token == "{" or (is_name and formula[position:].lstrip(" ").startswith("(")):
            position = _closing(formula, found.start())
            token = formula[found.start() : position]
            node = read_factor(token)
            yield column_source(node.text) if isinstance(node, Column) else token
        else:
            yield column_source(token) if is_name else token


def _closing(formula: str, start: int) -> int:
    depth = 0
    for found in _BRACKETS.finditer(formula, start):
        if len(found[0]) == 1:
            depth += 1 if found[0] in "({[" else -1
            if depth == 0:
                return found.end()
    raise InputError(f"A bracket in the formula '{formula}' is never closed.")


def _joined(*factors: str) -> Terms:
    by_name = {read_factor(source).text: source for source in factors}
    return {frozenset(by_name): tuple(by_name.values())}


def _check_count(count: int) -> None:
    check_limit("The formula's number of terms", count, MAX_COLUMNS + 1, "Use fewer interactions.")


def _interact(left: Terms, right: Terms) -> Terms:
    products: Terms = {}
    for first_key, first in left.items():
        for second_key, second in right.items():
            if (key := first_key | second_key) not in products:
                products[key] = _joined(*first, *second)[key]
        _check_count(len(products))
    return products


def _add(terms: Terms, more: Terms) -> Terms:
    for key, term in more.items():
        terms.setdefault(key, term)
    _check_count(len(terms))
    return terms


class _Parser:
    """Recursive descent over one side, from the loosest operator to the tightest."""

    def __init__(self, formula: str, tokens: list[str], others: Sequence[str]) -> None:
        self.formula, self.others = formula, others
        self.ahead = ["", *reversed(tokens)]
        self.tokens, self.depth = tokens, 0
        self.groups: list[GroupSource] = []

    def whole(self, start: Terms) -> Terms:
        terms = self.sum(dict(start))
        if self.ahead[-1]:
            raise self.unexpected(self.ahead[-1])
        return terms

    def accept(self, *operators: str) -> str | None:
        return self.ahead.pop() if self.ahead[-1] in operators else None

    def sum(self, terms: Terms) -> Terms:
        while True:
            adds = True
            while sign := self.accept("+", "-"):
                adds ^= sign == "-"
            if self.accept("0"):
                adds, operand = not adds, _INTERCEPT
            else:
                operand = self.product()
            if adds:
                _add(terms, operand)
            else:
                for key in operand:
                    terms.pop(key, None)
            if self.ahead[-1] not in ("+", "-"):
                return terms

    def product(self) -> Terms:
        terms = self.interaction()
        while operator := self.accept("*", "/", "%in%"):
            other = self.interaction()
            if operator == "*":
                terms = _add(_add(dict(terms), other), _interact(terms, other))
            else:
                outer, inner = (terms, other) if operator == "/" else (other, terms)
                common = _joined(*(source for term in outer.values() for source in term))
                terms = _add(dict(outer), _interact(common, inner))
        return terms

    def interaction(self) -> Terms:
        terms = self.power()
        while self.accept(":"):
            terms = _interact(terms, self.power())
        return terms

    def power(self) -> Terms:
        terms = base = self.atom()
        if self.accept("**", "^"):
            order = self.ahead.pop()
            if len(base) == 1:
                name = ":".join(*base)
                raise InputError(
                    f"In a formula, a power of the single term '{name}' would be just '{name}'. "
                    f"Write I({name}**{order if order.isdecimal() else 2}) for arithmetic."
                )
            if not order.isdecimal() or not 0 < float(order) < 100:
                raise self.unexpected(order)
            for _ in range(min(int(order), len(base)) - 1):
                terms = _interact(terms, base)
        return terms

    def atom(self) -> Terms:
        token = self.ahead.pop()
        if token == "(" and self.opens_group():
            return self.group()
        if token == "(":
            self.depth += 1
            check_limit("The formula's nesting", self.depth, MAX_NESTING, "Use fewer brackets.")
            terms = self.sum({})
            if not self.accept(")"):
                raise self.unexpected(self.ahead[-1])
            self.depth -= 1
            return terms
        if token == "." and not self.others:
            raise InputError(
                f"The dot in '{self.formula}' stands for no column: the data have no other with a "
                "name. Write 'y ~ 1' for no predictors."
            )
        if token == ".":
            return {frozenset([name]): (column_source(name),) for name in self.others}
        if token == "1":
            return _INTERCEPT
        if _is_factor(token):
            return _joined(token)
        raise self.unexpected(token)

    def opens_group(self) -> bool:
        """Whether the bracket that was just read holds a bar."""
        depth = 0
        for token in reversed(self.ahead):
            depth += (token == "(") - (token == ")")
            if depth < 0 or (token in _BARS and not depth):
                return not depth
        return False

    def group(self) -> Terms:
        """Read a group term into `groups`. It gives the design no column."""
        before = self.tokens[: len(self.tokens) - len(self.ahead)][-1:]
        if self.depth or before not in ([], ["+"]):
            raise self.unexpected("|")
        self.depth += 1
        effects, bar = self.sum(dict(_INTERCEPT)), self.accept(*_BARS)
        groupings = self.sum({}) if bar else {}
        if not self.accept(")") or self.ahead[-1] not in ("", "+", "-"):
            raise self.unexpected("|")
        self.depth -= 1
        nodes = (read_factor(source) for term in (effects | groupings).values() for source in term)
        if not (effects and groupings and all(groupings)) or any(
            isinstance(node, Special) for node in nodes
        ):
            raise self.unexpected("|")
        for term in groupings.values():
            self.groups.append((_ordered(effects), frozenset() in effects, term, bar == "|"))
        return {}

    def unexpected(self, token: str) -> InputError:
        if token in _BARS:
            return InputError(
                f"The formula '{self.formula}' has a misplaced |. A group term is added by itself, "
                "in brackets, with effects before the bar and a column after it: 'y ~ x + (x | g)'."
            )
        fault = f"has an unexpected '{token.strip('`')}'" if token else "ends too soon"
        return InputError(
            f"The formula '{self.formula}' {fault}. Join terms with +, put arithmetic inside I(), "
            "and put backticks round names that hold spaces or symbols."
        )
