"""The derivative of any factor of a formula with respect to a column. Steps count for nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.formula.bases import Bounded, Spline, Wavelets
from bayesaudit.formula.evaluation import Scope
from bayesaudit.formula.expressions import Call, Column, Node, Stateful
from bayesaudit.formula.transforms import Polynomial, Scale, State, Transform
from bayesaudit.numerics.arrays import Array, Vector

_STEP = 1e-7
"""Of a basis's range. Differences over it are good to about nine digits."""

_DERIVATIVES: dict[Any, tuple[Callable[..., Any] | None, ...]] = {
    np.sin: (np.cos,),
    np.cos: (lambda x: -np.sin(x),),
    np.tan: (lambda x: np.cos(x) ** -2,),
    np.abs: (np.sign,),
    # At a corner, the mean of the slopes on its two sides.
    np.minimum: (lambda a, b: np.heaviside(b - a, 0.5), lambda a, b: np.heaviside(a - b, 0.5)),
    np.maximum: (lambda a, b: np.heaviside(a - b, 0.5), lambda a, b: np.heaviside(b - a, 0.5)),
    np.clip: (
        lambda x, low, high: np.heaviside(x - low, 0.5) * np.heaviside(high - x, 0.5),
        lambda x, low, _: np.heaviside(low - x, 0.5),
        lambda x, _, high: np.heaviside(x - high, 0.5),
    ),
    np.where: (None, lambda test, *_: test != 0, lambda test, *_: test == 0),
    np.mod: (lambda *_: 1.0, lambda a, b: -np.floor(a / b)),
}
"""In each argument, for the functions that can't transform a response, and so list none."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Slope(Node):
    """The derivative of its one operand."""

    column: str

    @classmethod
    def of(cls, node: Node, column: str) -> "Slope":
        return cls(f"The slope of {node.text}", (node,), column=column)


class SlopeScope(Scope):
    """A scope in which a `Slope` has a value."""

    def numbers(self, node: Node, *, finite: bool = True) -> Any:
        if not isinstance(node, Slope):
            return super().numbers(node, finite=finite)
        with np.errstate(all="ignore"):
            return self._slope(node.operands[0], node.column) + np.zeros(len(self.index))

    def _slope(self, node: Node, column: str) -> Any:
        if isinstance(node, Column):
            return 1.0
        if isinstance(node, Stateful):
            inner = node.operands[0]
            outer = _basis_slope(node.transform, self.numbers(inner), self.state[node.text])
            return outer * self._slope(inner, column)
        values = [self.numbers(operand, finite=False) for operand in node.operands]
        total: Any = 0.0
        for derivative, operand in _smooth_operands(node, column):
            outer = derivative(*values)
            # The branch of where() that a row does not take may be undefined there.
            total = total + np.where(outer == 0, 0.0, outer * self._slope(operand, column))
        return total


def has_slope(node: Node, column: str) -> bool:
    """Whether it moves with the column otherwise than by steps."""
    if isinstance(node, Stateful):
        return not _is_steps(node.transform) and has_slope(node.operands[0], column)
    return node.text == column if isinstance(node, Column) else bool(_smooth_operands(node, column))


def _smooth_operands(node: Node, column: str) -> list[tuple[Callable[..., Any], Node]]:
    if not isinstance(node, Call):
        return []
    derivatives = node.function.derivatives or _DERIVATIVES.get(node.function.apply, ())
    pairs = zip(derivatives, node.operands, strict=False)
    return [(outer, operand) for outer, operand in pairs if outer and has_slope(operand, column)]


def _is_steps(transform: Transform) -> bool:
    if isinstance(transform, Wavelets):
        return transform.family in ("haar", "db1")
    return isinstance(transform, Spline) and transform.degree == 0


def _basis_slope(transform: Transform, values: Vector, state: State) -> Array:
    if isinstance(transform, Scale):
        return np.asarray(1 / state["scale"])
    if isinstance(transform, Polynomial) and transform.raw:
        powers = np.arange(1.0, transform.degree + 1)[:, None]
        return powers * values ** (powers - 1)
    low, high = transform.span(state) if isinstance(transform, Bounded) else (-np.inf, np.inf)
    width = high - low if isinstance(transform, Bounded) else 10 * state["norms"][0]
    step = np.maximum(_STEP * width, 4 * np.spacing(np.abs(values)))
    # Past its ends a basis may be flat or undefined, so a row at an end looks inwards.
    below = np.where(values >= low, np.maximum(values - step, low), values - step)
    above = np.where(values <= high, np.minimum(values + step, high), values + step)
    return (transform.apply(above, state) - transform.apply(below, state)) / (above - below)
