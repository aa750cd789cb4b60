"""PyTensor's scalar operations, carried out on forms."""

import functools
import math
import operator
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse import instructions as code
from bayesaudit.inference.collapse.linear_forms import LinearForm, Value, positions_in, recorded
from bayesaudit.inference.collapse.tape import Tape

_INSTRUCTIONS = {
    "Exp": code.EXP,
    "Expm1": code.EXPM1,
    "Sigmoid": code.SIGMOID,
    "Softplus": code.SOFTPLUS,
    "Tanh": code.TANH,
    "Sin": code.SIN,
    "Cos": code.COS,
    "Erf": code.ERF,
    "Erfc": code.ERFC,
    "Erfcx": code.ERFCX,
    "GammaLn": code.LOG_GAMMA,
    "GT": code.GREATER,
    "GE": code.AT_LEAST,
    "EQ": code.EQUAL,
}
_FOLDED = {"Maximum": code.MAXIMUM, "Minimum": code.MINIMUM}
_LOGICAL = {"AND": code.MINIMUM, "OR": code.MAXIMUM}
_POWERS = {"Sqrt": 0.5, "Sqr": 2.0, "Reciprocal": -1.0}


@dataclass(frozen=True)
class Arithmetic:
    """How operations go on a tape."""

    tape: Tape
    max_distinct: float = math.inf
    """The most distinct values that one nonlinear operation may have."""
    multiplies_out: bool = False
    """True keeps a mean linear in each coefficient. Elsewhere it would only lose digits."""

    def apply(self, name: str, dtype: str, *inputs: Value) -> Value:
        """The scalar operation of this class name, whose result has this type."""
        if dtype not in ("float64", "bool") and name not in ("Switch", "Second", "Cast"):
            raise Obstacle(f"it does arithmetic in {dtype}")
        first, last = inputs[0], inputs[-1]
        match name:
            case "Add" if dtype != "bool":
                return functools.reduce(operator.add, (LinearForm.of(self.tape, x) for x in inputs))
            case "Sub":
                return first - last
            case "Neg":
                return -first
            case "Mul":
                return functools.reduce(self.product, inputs)
            case "TrueDiv" if isinstance(last, LinearForm):
                return self.product(first, self.power(last, -1.0))
            case "TrueDiv":
                return first * (1 / np.asarray(last, dtype=np.float64))
            case "Identity":
                return first
            case "Cast" if dtype == "float64":
                return first
            case "Second":
                shape = np.broadcast_shapes(first.shape, last.shape)
                is_form = isinstance(last, LinearForm)
                return last.broadcast(shape) if is_form else np.broadcast_to(last, shape)  # type: ignore[union-attr, arg-type]
            case "Switch":
                return self.select(*inputs)
            case "Pow" if (
                isinstance(first, LinearForm)
                and not isinstance(last, LinearForm)
                and last.size == 1
            ):
                return self.power(first, float(last.item()))
            case "Pow":
                return self.call(code.POWER, *inputs)
            case "LT" | "LE":
                return self.call(code.GREATER if name == "LT" else code.AT_LEAST, last, first)
            case "NEQ" | "IsNan":
                return 1.0 - self.call(code.EQUAL, first, last)
            case "IsInf":
                return self.call(code.EQUAL, self.call(code.ABS, first), math.inf)
            case "Invert":
                return 1.0 - first
            case "Clip":
                return self.call(code.MINIMUM, self.call(code.MAXIMUM, first, inputs[1]), last)
        if instruction := (_FOLDED | _LOGICAL).get(name):
            return functools.reduce(functools.partial(self.call, instruction), inputs)
        if name in _INSTRUCTIONS:
            return self.call(_INSTRUCTIONS[name], *inputs)
        return self._unary(name, LinearForm.of(self.tape, first))

    def _unary(self, name: str, value: LinearForm) -> LinearForm:
        match name:
            case "Log":
                return self.log(value)
            case "Log1p":
                return self.log1p(value)
            case "Log1mexp":
                return self.log(-self.call(code.EXPM1, value))
            case "Abs" | "Sign":
                slots, weights = self._monomials(value)
                instruction, scale = (code.ABS, np.abs) if name == "Abs" else (code.SIGN, np.sign)
                return self._of(instruction, slots) * scale(weights)
        if name not in _POWERS:
            raise Obstacle(f"it uses the operation {name}")
        return self.power(value, _POWERS[name])

    def call(self, instruction: int, *inputs: Value | float) -> LinearForm:
        """One instruction, entry by entry."""
        return self._of(
            instruction, *(LinearForm.of(self.tape, x).slots(self.max_distinct) for x in inputs)
        )

    def product(self, first: Value, second: Value) -> Value:
        """Entry by entry."""
        if not (isinstance(first, LinearForm) and isinstance(second, LinearForm)):
            return first * second  # type: ignore[operator]
        if self.multiplies_out:
            return first.times(second)
        return first.condensed(self.max_distinct).times(second.condensed(self.max_distinct))

    def power(self, value: LinearForm, exponent: float) -> LinearForm:
        """Positive weights are taken outside, so that known weights on one scale stay known."""
        slots, weights = self._monomials(value)
        if not (weights > 0).all():
            slots, weights = value.slots(self.max_distinct), np.ones(value.shape)
        if exponent == 2:
            raised = self._of(code.PRODUCT, slots, slots)
        elif exponent == -1:
            raised = self._of(code.RECIPROCAL, slots)
        else:
            raised = self._of(code.POWER, slots, LinearForm.of(self.tape, exponent).slots())
        return raised * weights**exponent

    def log(self, value: LinearForm) -> LinearForm:
        """Undoes an exponential or a sigmoid, as PyTensor would, so that tails don't underflow."""
        slots, weights = self._monomials(value)
        if not (weights > 0).all():
            return self.call(code.LOG, value)
        made, operands = self.tape.origins(slots)
        if (made == code.EXP).all():
            return LinearForm.of_slots(self.tape, operands) + np.log(weights)
        if (made == code.SIGMOID).all():
            negated = LinearForm.of_slots(self.tape, operands, -1.0)
            return np.log(weights) - self.call(code.SOFTPLUS, negated)
        return self._of(code.LOG, slots) + np.log(weights)

    def log1p(self, value: LinearForm) -> LinearForm:
        """Likewise."""
        slots, weights = self._monomials(value)
        made, operands = self.tape.origins(slots)
        if ((made == code.SIGMOID) & (weights == -1)).all():
            return -self._of(code.SOFTPLUS, operands)
        return self.call(code.LOG1P, value)

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        """A choice that the data make keeps both branches linear."""
        if isinstance(condition, LinearForm):
            return self.call(code.SELECT, chosen, other, condition)
        second = math.prod(chosen.shape) + positions_in(other.shape)
        positions = np.where(condition, positions_in(chosen.shape), second)
        return LinearForm.joined(self.tape, [chosen, other]).take(positions)

    def _monomials(self, value: LinearForm) -> tuple[np.ndarray, np.ndarray]:
        slots, weights = value.monomials(self.max_distinct)
        return slots.reshape(value.shape), weights.reshape(value.shape)

    def _of(self, instruction: int, *slots: np.ndarray) -> LinearForm:
        return LinearForm.of_slots(
            self.tape, recorded(self.tape, instruction, slots, self.max_distinct)
        )
