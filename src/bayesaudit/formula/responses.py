"""A transformed response: the slope that its density needs, and the way back to the column."""

from typing import Any

import numpy as np

from bayesaudit.errors import InputError
from bayesaudit.formula.evaluation import Scope
from bayesaudit.formula.functions import FUNCTIONS
from bayesaudit.formula.nodes import Call, Column, Learned, Node
from bayesaudit.numerics.arrays import Vector

_RISING = [FUNCTIONS[name] for name in ("log", "log2", "log10", "log1p", "logit", "arcsinh")]


def always_rises(node: Node) -> bool:
    """Whether it is known to be one-to-one without a look at the data."""
    if isinstance(node, Call) and node.function in _RISING:
        return always_rises(node.operands[0])
    return isinstance(node, Column)


def slope(scope: Scope, node: Node, column: str) -> Any:
    """The derivative of a node with respect to a column; NaN where it has none."""
    if column not in node.variables:
        return 0.0
    if isinstance(node, Column):
        return 1.0
    if isinstance(node, Learned):
        return slope(scope, node.operands[0], column) / scope.state[node.text]["scale"]
    if not isinstance(node, Call) or not node.function.slopes:
        return np.nan
    values = [scope.numbers(operand) for operand in node.operands]
    with np.errstate(all="ignore"):
        return sum(
            outer(*values) * slope(scope, operand, column)
            for outer, operand in zip(node.function.slopes, node.operands, strict=True)
            if column in operand.variables
        )


def inverted(
    scope: Scope, response: Node, column: str, values: Vector, *, strict: bool = True
) -> Vector:
    """The column that gives the response these values. Unless strict, NaN where none does."""
    node = response
    while not isinstance(node, Column):
        inner = [at for at, operand in enumerate(node.operands) if column in operand.variables]
        if isinstance(node, Learned):
            values = values * scope.state[node.text]["scale"] + scope.state[node.text]["centre"]
        elif isinstance(node, Call) and node.function.inverses and len(inner) == 1:
            others = [
                scope.numbers(part) for at, part in enumerate(node.operands) if at != inner[0]
            ]
            with np.errstate(all="ignore"):
                result, values = values, node.function.inverses[inner[0]](values, *others)
                again = node.function.apply(*others[: inner[0]], values, *others[inner[0] :])
            size = np.nanmax(np.abs(result), initial=0)
            fits = np.isclose(again, result, rtol=1e-6, atol=1e-9 * size)
            if strict and not fits.all():
                break
            values = np.where(fits, values, np.nan)
        else:
            break
        node = node.operands[inner[0]]
    else:
        return values
    raise InputError(
        f"The simulated values of {response.text} can't be turned back into a column. "
        "Store the transformed response as a column of its own, and model that."
    )
