"""One factor of a formula, such as ``log(x + 1)``, as a tree. Nothing in it is ever run as code."""

from __future__ import annotations

import ast
import inspect
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, quoted
from bayesaudit.formula.bases import PenalisedSpline
from bayesaudit.formula.functions import FUNCTIONS, OPERATORS, TRANSFORMS, Function
from bayesaudit.formula.transforms import Transform
from bayesaudit.io.labels import Level
from bayesaudit.limits import MAX_NESTING, check_limit

QUOTED = r"""`[^`]*`|'[^']*'|"[^"]*\""""
_WORDS = re.compile(rf"{QUOTED}|(?<![\w.])[^\W\d][\w.]*")
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e}
_CONTRASTS = {"Treatment": False, "contr.treatment": False, "Sum": True, "contr.sum": True}
_SPECIALS: dict[str, tuple[int, set[str], str]] = {
    "offset": (1, set(), "offset(log(exposure))"),
    "cbind": (2, set(), "cbind(successes, failures)"),
    "s": (1, {"by", "k", "lower_bound", "upper_bound"}, "s(x), s(x, by=group) or s(x, k=40)"),
    "ar1": (1, {"by"}, "ar1(time) or ar1(time, by=series)"),
}
"""How many operands each takes, its options, and how it is used."""


@dataclass(frozen=True, eq=False)
class Node:
    """A part of a factor, with the text that names it in results and messages."""

    text: str
    operands: tuple[Node, ...] = ()

    def walk(self) -> Iterator[Node]:
        """Every node of the tree, operands first."""
        for operand in self.operands:
            yield from operand.walk()
        yield self

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys(node.text for node in self.walk() if isinstance(node, Column)))


@dataclass(frozen=True, eq=False)
class Column(Node):
    """A column of the data, named by its text."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Node):
    """A number."""

    value: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Node):
    """An operator or a function of each row alone."""

    function: Function


@dataclass(frozen=True, eq=False, kw_only=True)
class Stateful(Node):
    """A transform or a basis of its one operand."""

    transform: Transform


@dataclass(frozen=True, eq=False, kw_only=True)
class Match(Node):
    """Whether its one operand, a column of labels, is (or is not) a given word."""

    word: str
    is_equal: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Category(Node):
    """``C(operand)``: each distinct value is a level."""

    levels: tuple[Level, ...] | None = None
    reference: Level | None = None
    sums_to_zero: bool = False


@dataclass(frozen=True, eq=False)
class Grouping(Node):
    """Each combination of its operands' values is a level, whatever their types."""

    @classmethod
    def of(cls, *factors: Node) -> Grouping:
        return cls(":".join(factor.text for factor in factors), factors)


@dataclass(frozen=True, eq=False)
class Special(Node):
    """A whole term, or a whole response, that gives the design no column."""

    @property
    def by(self) -> Grouping | None:
        """What its ``by=`` names."""
        return last if isinstance(last := self.operands[-1], Grouping) else None


@dataclass(frozen=True, eq=False)
class Offset(Special):
    """``offset(operand)``."""


@dataclass(frozen=True, eq=False)
class Autoregression(Special):
    """``ar1(time, by=series)``."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(Special, Stateful):
    """``s(x, by=group)``."""


@dataclass(frozen=True, eq=False)
class Trials(Special):
    """``cbind(successes, failures)``."""

    @cached_property
    def total(self) -> Node:
        """Their sum. That of ``cbind(k, n - k)`` is just n, which rows to predict may have."""
        for one, other in (self.operands, self.operands[::-1]):
            is_difference = isinstance(other, Call) and other.function is OPERATORS["Sub"]
            if is_difference and other.operands[1].text == one.text:
                return other.operands[0]
        text = " + ".join(each.text for each in self.operands)
        return Call(text, self.operands, function=OPERATORS["Add"])


def labelled_column(factor: Node) -> str | None:
    """The column whose cells are a categorical factor's levels: g for C(g), none for C(x > 0)."""
    inner = factor.operands[0] if isinstance(factor, Category) else factor
    return inner.text if isinstance(inner, Column) else None


@contextmanager
def blaming(text: str) -> Iterator[None]:
    """Say which part of the formula an error belongs to."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In {text[:200]}: {error}") from None


def column_source(name: str) -> str:
    """The source of the factor that is just this column."""
    return f"`{name}`"


@lru_cache(maxsize=65_536)
def read_factor(source: str) -> Node:
    """The tree of a `` `column` ``, a ``call(...)`` or an ``{expression}``."""
    if source.startswith("`"):
        return Column(source[1:-1])
    with blaming(source):
        tree = _syntax_tree(source[1:-1].strip() if source.startswith("{") else source)
        node = _node(tree)
        if not node.variables:
            raise InputError("a term must use a column.")
    if isinstance(node, Column) and not isinstance(tree, ast.Name):
        node = Call(node.text, (node,), function=OPERATORS["UAdd"])
    return node if isinstance(node, Column) else replace(node, text=ast.unparse(tree))


def _syntax_tree(source: str) -> ast.expr:
    """Python parses it with a stand-in for each name, so that any column name can be used."""
    names: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        word = found[0]
        if word[0] in "'\"" or word in ("True", "False", "None"):
            return word
        alias = f"_{len(names)}"
        names[alias] = word[1:-1] if word[0] == "`" and word[1:-1].isidentifier() else word
        return f" {alias} "

    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(_WORDS.sub(stand_in, source).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(
            "this can't be read. Use columns, numbers, arithmetic and listed functions, nested at "
            f"most {MAX_NESTING} deep, with backticks round names that hold spaces or symbols."
        ) from None
    layer: list[ast.AST] = [tree]
    for _ in range(MAX_NESTING + 1):
        for part in layer:
            for field in ("id", "arg", "attr"):
                if getattr(part, field, None) in names:
                    setattr(part, field, names[getattr(part, field)])
        layer = [child for part in layer for child in ast.iter_child_nodes(part)]
    check_limit("the nesting", MAX_NESTING + bool(layer), MAX_NESTING, "Make it a column first.")
    return tree


def _node(tree: ast.expr) -> Node:
    text = ast.unparse(tree)
    match tree:
        case ast.Name(id=name) if name in _CONSTANTS:
            return Constant(text, value=_CONSTANTS[name])
        case ast.Name(id=name):
            return Column(name.strip("`"))
        case ast.Constant(value=int() | float() as value) if abs(value) < 1e308:
            return Constant(text, value=float(value))
        case ast.BinOp(op=ast.BitXor()):
            powered = text.replace(" ^ ", "**")
            raise InputError(f"^ is not a power here. Write I({powered}).")
        case ast.Compare(
            ast.Name(id=name), [ast.Eq() | ast.NotEq() as test], [ast.Constant(value=str(word))]
        ):
            operands = (Column(name.strip("`")),)
            return Match(text, operands, word=word, is_equal=isinstance(test, ast.Eq))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
            type(operator).__name__ in OPERATORS
        ):
            return _call(text, OPERATORS[type(operator).__name__], [left, right])
        case ast.UnaryOp(sign, operand) if type(sign).__name__ in OPERATORS:
            return _call(text, OPERATORS[type(sign).__name__], [operand])
        case ast.Call(func=ast.Name(id=name)):
            return _named_call(text, name, tree)
    raise InputError(
        f"{text} is not allowed. A formula holds only columns, numbers, arithmetic, comparisons "
        "and listed functions."
    )


def _operand(tree: ast.expr) -> Node:
    node = _node(tree)
    if isinstance(node, Special):
        raise InputError(f"{node.text} must be a term of its own.")
    if isinstance(node, Category) or (isinstance(node, Stateful) and node.transform.suffixes):
        raise InputError(f"{node.text} gives several columns, so it must be a term of its own.")
    return node


def _call(text: str, function: Function, arguments: list[ast.expr]) -> Node:
    operands = tuple(_operand(argument) for argument in arguments)
    values = [operand.value for operand in operands if isinstance(operand, Constant)]
    if len(values) < len(operands):
        return Call(text, operands, function=function)
    with np.errstate(all="ignore"):
        value = float(function.apply(*np.array(values)))
    if not np.isfinite(value):
        raise InputError(f"{text} is not a finite number.")
    return Constant(text, value=value)


def _named_call(text: str, name: str, tree: ast.Call) -> Node:
    arguments, plain = tree.args, name.removeprefix("np.").removeprefix("numpy.")
    is_single = len(arguments) == 1 and not tree.keywords
    if name == "I" and is_single:
        return _node(arguments[0])
    if name == "Q" and is_single:
        return Column(str(_literal(arguments[0])))
    if name in _SPECIALS:
        return _special(text, name, tree)
    if plain in FUNCTIONS and (is_single or name not in TRANSFORMS):
        function = FUNCTIONS[plain]
        if len(arguments) != function.arity or tree.keywords:
            raise InputError(f"{name} takes {function.arity} unnamed argument(s).")
        return _call(text, function, arguments)
    if name != "C" and name not in TRANSFORMS:
        listed = quoted(dict.fromkeys(["I", "C", *_SPECIALS, *TRANSFORMS, *FUNCTIONS]), most=60)
        raise InputError(f"a formula can't call '{name}' like this. It can call {listed}.")
    if not arguments or not (operand := _operand(arguments[0])).variables:
        raise InputError(f"the first argument of {name} must be a column.")
    build = _coding if name == "C" else TRANSFORMS[name]
    options = [_literal(argument) for argument in arguments[1:]]
    named = {str(keyword.arg): _literal(keyword.value) for keyword in tree.keywords}
    signature = inspect.signature(build)
    try:
        signature.bind(*options, **named)
    except TypeError as error:
        takes = ", ".join(["a column", *signature.parameters])
        raise InputError(f"{error}. {name} takes {takes}.") from None
    built: Any = build(*options, **named)
    if name == "C":
        return Category(text, (operand,), **built)
    return Stateful(text, (operand,), transform=built)


def _special(text: str, name: str, tree: ast.Call) -> Node:
    count, options, usage = _SPECIALS[name]
    named = {str(keyword.arg): keyword.value for keyword in tree.keywords}
    if len(tree.args) != count or named.keys() - options:
        raise InputError(f"write {usage}.")
    operands = tuple(map(_operand, tree.args))
    if not operands[0].variables:
        raise InputError(f"the first argument of {name} must be a column.")
    if "by" in named:
        by = _node(named.pop("by"))
        if not labelled_column(by):
            raise InputError("by must be a column, without quotes.")
        operands += (Grouping.of(by),)
    if name == "s":
        spline = PenalisedSpline(**{key: _literal(value) for key, value in named.items()})
        return Smooth(text, operands, transform=spline)
    return {"offset": Offset, "ar1": Autoregression, "cbind": Trials}[name](text, operands)


def _coding(contrasts: Any = None, levels: Any = None, reference: Any = None) -> dict[str, Any]:
    if contrasts is not None and not isinstance(contrasts, dict):
        raise InputError("the contrasts must be Treatment('level') or Sum.")
    if levels is not None and not (
        isinstance(levels, tuple)
        and all(isinstance(level, str | int | float) for level in levels)
        and 0 < len(set(levels)) == len(levels)
    ):
        raise InputError("levels must be a list of distinct values.")
    return {"levels": levels, "reference": reference, **(contrasts or {})}


def _literal(tree: ast.expr) -> Any:
    """The value of an argument that is not a column."""
    match tree:
        case ast.Constant(value=str() | bool() | None as value):
            return value
        case ast.List(items) | ast.Tuple(items):
            return tuple(_literal(item) for item in items)
        case ast.Name(id=name) | ast.Call(ast.Name(id=name), [], []) if name in _CONTRASTS:
            return {"sums_to_zero": _CONTRASTS[name]}
        case ast.Call(ast.Name(id="Treatment" | "contr.treatment"), [level], []) | ast.Call(
            ast.Name(id="Treatment" | "contr.treatment"),
            [],
            [ast.keyword("base" | "reference", level)],
        ):
            return {"reference": _literal(level)}
    node = _node(tree)
    if not isinstance(node, Constant):
        raise InputError(f"{node.text} must be a number, a list, or a word in quotes.")
    return int(node.value) if node.value.is_integer() else node.value
