"""Reading a hypothesis. It is parsed as a formula's terms are, and nothing in it is run as code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.errors import InputError, suggestion
from bayesaudit.formula.expressions import Call, Column, Constant, Node, read_factor
from bayesaudit.formula.functions import OPERATORS
from bayesaudit.numerics.arrays import Matrix, Vector

_RELATION = re.compile(r"[<>=!]=|[<>=]")
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_NAME = re.compile(r"`([^`]*)`|(?<![\w.])([^\W\d][\w.:]*(?:\[[^\]]*\])?)(?![\w.:]|\s*\()")
_EXAMPLE = "Write it like 'a - b > 0', with one of >, <, >=, <= and =."


@dataclass(frozen=True, eq=False)
class Statement:
    """A comparison of two expressions in the rows of `summary()`."""

    text: str
    relation: str
    difference: Node
    """The left side less the right. Its columns are named by their positions, as ``p3``."""
    n_labels: int

    @classmethod
    def read(cls, text: str, labels: Sequence[str]) -> Statement:
        """`InputError` unless it is one comparison of arithmetic in these labels."""
        if not isinstance(text, str):
            raise InputError(f"A hypothesis is text, not {text!r}. {_EXAMPLE}")
        source = _with_positions(text, labels).replace("≥", ">=").replace("≤", "<=")
        relations = _RELATION.findall(source)
        if len(relations) != 1 or relations == ["!="]:
            raise InputError(f"'{text}' is not one comparison. {_EXAMPLE}")
        left, right = _RELATION.split(source)
        if "^" in source:
            raise InputError(f"In '{text}': ^ is not a power here. Write **.")
        try:
            node = read_factor(f"{{({left}) - ({right})}}")
        except InputError:
            node = None
        is_whole = all(side.count("(") == side.count(")") for side in (left, right))
        if not (node and is_whole and all(map(_is_arithmetic, node.walk()))):
            raise InputError(
                f"'{text}' can't be read. It may hold numbers, arithmetic, functions such as exp, "
                "log and abs, and at least one row of summary(), in backticks if it has symbols."
            )
        return cls(text, relations[0].replace("==", "="), node, len(labels))

    @property
    def positions(self) -> list[int]:
        """Those of the labels that it uses."""
        return [int(name[1:]) for name in self.difference.variables]

    def values(self, draws: Matrix) -> Vector:
        """The left side less the right, for draws shaped (draws, labels)."""
        with np.errstate(all="ignore"):
            return np.asarray(_value(self.difference, draws), float)

    def linear_form(self) -> tuple[Vector, float] | None:
        """The weight of each label and the constant, if it is linear."""
        with np.errstate(all="ignore"):
            form = _form(self.difference, self.n_labels)
        return None if form is None or not np.isfinite(form).all() else (form[:-1], form[-1])

    def divides_by_zero(self, draws: Matrix) -> bool:
        """Whether some denominator takes both signs in these draws."""
        with np.errstate(all="ignore"):
            return any(
                np.ptp(np.sign(_value(node.operands[1], draws))) > 0
                for node in self.difference.walk()
                if isinstance(node, Call) and node.function is OPERATORS["Div"]
            )


def _with_positions(text: str, labels: Sequence[str]) -> str:
    """Each label as ``p`` and its position. Only one that reads as arithmetic needs backticks."""
    places = {label: at for at, label in enumerate(labels) if label in text}
    known = sorted(places, key=len, reverse=True)
    quoted = [f"`{re.escape(label)}`" for label in known]
    bare = [rf"(?<![\w.]){re.escape(label)}(?![\w.\[:(])" for label in known if _is_name(label)]

    def position(found: re.Match[str]) -> str:
        word = found[0]
        if (label := word if word in places else word[1:-1] if word[0] == "`" else word) in places:
            return f" p{places[label]} "
        raise InputError(f"summary() has no row '{label}'. {suggestion(label, labels)}")

    return re.sub("|".join([*quoted, *bare, _NAME.pattern]), position, text)


def _is_name(label: str) -> bool:
    while _BRACKETED.search(label):
        label = _BRACKETED.sub("_", label)
    return re.fullmatch(r"[^\W\d][\w.:]*", label) is not None


def _is_arithmetic(node: Node) -> bool:
    if isinstance(node, Column):
        return re.fullmatch(r"p\d+", node.text) is not None
    return isinstance(node, Call | Constant)


def _value(node: Node, draws: Matrix) -> Any:
    if isinstance(node, Call):
        return node.function.apply(*(_value(operand, draws) for operand in node.operands))
    return node.value if isinstance(node, Constant) else draws[:, int(node.text[1:])]


def _form(node: Node, size: int) -> Vector | None:
    """The weights and then the constant, or None if the node is not linear."""
    if not isinstance(node, Call):
        form = np.zeros(size + 1)
        if isinstance(node, Constant):
            form[-1] = node.value
        else:
            form[int(node.text[1:])] = 1.0
        return form
    forms = [own for operand in node.operands if (own := _form(operand, size)) is not None]
    if len(forms) < len(node.operands):
        return None
    function, last = node.function, node.operands[-1]
    if any(function is OPERATORS[name] for name in ("Add", "Sub", "USub", "UAdd")):
        return function.apply(*forms)
    if function in (OPERATORS["Mult"], OPERATORS["Div"]) and isinstance(last, Constant):
        return function.apply(forms[0], last.value)
    if function is OPERATORS["Mult"] and isinstance(first := node.operands[0], Constant):
        return first.value * forms[1]
    return None
