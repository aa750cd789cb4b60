"""PyTensor's scalar operations, carried out on forms."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesaudit.inference.collapse import Obstacle
from bayesaudit.inference.collapse import instructions as code
from bayesaudit.inference.collapse.linear_forms import LinearForm, Value, positions_in, recorded
from bayesaudit.inference.collapse.tape import ONE, Tape
from bayesaudit.numerics.arrays import Array, Positions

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
    "ArcTan": code.ARCTAN,
}
_COMPARISONS = {"GT": code.GREATER, "GE": code.AT_LEAST, "EQ": code.EQUAL}
_FOLDED = {"Maximum": code.MAXIMUM, "Minimum": code.MINIMUM}
_LOGICAL = {"AND": code.MINIMUM, "OR": code.MAXIMUM}
_THROUGH = (code.EXP, code.SIGMOID, code.PRODUCT, code.RECIPROCAL)
_COMPLEMENTS = ((code.SIGMOID, -1), (code.EXP, -1), (code.EXP, 1), (code.ERFC, -0.5))
"""The f and w for which ln(1 + w·f(x)) has a better form."""
_NORMAL_TAILS = ((code.ERFC, -0.5, -1.0), (code.ERF, 1.0, -1.0), (code.ERF, -1.0, 1.0))
"""The f, w and d for which 1 + w·f(x) = |w|·erfc(d·x)."""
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
            case "Mul" if dtype == "bool":
                return _known(functools.reduce(self.product, inputs), dtype)
            case "Mul":
                return functools.reduce(self.product, inputs)
            case "TrueDiv" if isinstance(last, LinearForm):
                return self._quotient(first, last)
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
            case "GT" | "GE" | "EQ":
                return self._compared(_COMPARISONS[name], first, last)
            case "LT" | "LE":
                return self._compared(code.GREATER if name == "LT" else code.AT_LEAST, last, first)
            case "NEQ" | "IsNan":
                return _known(1.0 - self._compared(code.EQUAL, first, last), dtype)
            case "AND" | "OR" if len(inputs) == 2 and not isinstance(first, LinearForm):
                return self.apply(name, dtype, last, first)
            case "AND" | "OR" if len(inputs) == 2 and not isinstance(last, LinearForm):
                is_open = (last != 0) == (name == "AND")
                return _known(self.select(is_open, first, np.array(float(name == "OR"))), dtype)
            case "IsInf":
                return self.call(code.EQUAL, first, math.inf) + self.call(
                    code.EQUAL, first, -math.inf
                )
            case "Invert":
                return 1.0 - first
            case "Clip":
                return self.call(code.MINIMUM, self.call(code.MAXIMUM, first, inputs[1]), last)
        if instruction := (_FOLDED | _LOGICAL).get(name):
            return functools.reduce(functools.partial(self.call, instruction), inputs)
        if name in _INSTRUCTIONS:
            return self.call(_INSTRUCTIONS[name], *inputs)
        return self._unary(name, LinearForm.of(self.tape, first))

    def _compared(self, instruction: int, first: Value, second: Value) -> Value:
        """Most of PyMC's checks of a parameter hold at any point, and are left off the tape."""
        is_flipped = not isinstance(first, LinearForm)
        form, bound = (second, first) if is_flipped else (first, second)
        if isinstance(form, LinearForm) and not isinstance(bound, LinearForm) and form.size:
            is_positive, made = self._is_positive(form), self.tape.origins(form.rows.indices)[0]
            is_share = is_positive and form.rows.nnz == form.size and (made == code.SIGMOID).all()
            is_above = is_positive and (bound <= 0).all()
            if is_above or (is_share and (bound >= form.rows.data.max()).all()):
                holds = instruction != code.EQUAL and bool(is_above) != is_flipped
                return np.full(np.broadcast_shapes(form.shape, bound.shape), holds)
        return self.call(instruction, first, second)

    def _unary(self, name: str, value: LinearForm) -> LinearForm:
        match name:
            case "Log":
                return self.log(value)
            case "Log1p":
                return self.log1p(value)
            case "Log1mexp":
                return self.log(-self.call(code.EXPM1, value))
            case "Log2" | "Log10":
                return self.log(value) * (1 / math.log(int(name[3:])))
            case "Cosh" | "Sinh":
                rising, falling = self.call(code.EXPM1, value), self.call(code.EXPM1, -value)
                return (rising + falling + 2.0 if name == "Cosh" else rising - falling) * 0.5
            case "Abs" | "Sign" if self._is_positive(value):
                return value if name == "Abs" else LinearForm.of(self.tape, np.ones(value.shape))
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

    def _quotient(self, first: Value, second: LinearForm) -> Value:
        """eˣ / (1 + eˣ) is a sigmoid, whose tails `log` knows."""
        found = self._one_plus(second, code.EXP, 1.0)
        if found and isinstance(first, LinearForm) and first.shape == second.shape:
            made, operands = self.tape.origins(first.rows.indices)
            is_same = np.array_equal(operands, found[1].rows.indices) and (made == code.EXP).all()
            if is_same and (first.lengths == 1).all():
                weights = first.rows.data.reshape(first.shape) / found[0]
                return self.call(code.SIGMOID, found[1]) * weights
        return self.product(first, self.power(second, -1.0))

    def power(self, value: LinearForm, exponent: float) -> LinearForm:
        """Positive weights are taken outside, so that known weights on one scale stay known."""
        if exponent == -1 and (found := self._one_plus(value, code.EXP, 1.0)):
            return self.call(code.SIGMOID, -found[1]) * (1 / found[0])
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
        """Undoes exponentials and sigmoids, as PyTensor would, so that tails don't underflow."""
        if found := self._one_plus(value, code.SIGMOID, -1.0):
            return np.log(found[0]) - self.call(code.SOFTPLUS, found[1])
        if found := self._one_plus(value, code.EXP, -1.0):
            return np.log(found[0]) + self.log(-self.call(code.EXPM1, found[1]))
        for instruction, sign, direction in _NORMAL_TAILS:
            if found := self._one_plus(value, instruction, sign):
                tail = self.call(code.ERFC, found[1] * direction)
                return np.log(found[0] * abs(sign)) + self.log(tail)
        if value.rows.nnz > value.size and self._is_positive(value) and self._may_underflow(value):
            return self._log_sum(value)
        slots, weights = self._monomials(value)
        if not (weights > 0).all():
            return self.call(code.LOG, value)
        made, operands = self.tape.origins(slots)
        if (made == code.EXP).all():
            return LinearForm.of_slots(self.tape, operands) + np.log(weights)
        if (made == code.SIGMOID).all():
            negated = LinearForm.of_slots(self.tape, operands, -1.0)
            return np.log(weights) - self.call(code.SOFTPLUS, negated)
        if (slots == ONE).all():
            return LinearForm.of(self.tape, np.log(weights))
        if self.tape.is_positive(slots).all() and np.isin(made, _THROUGH).any():
            return self._log_by_kind(slots, made) + np.log(weights)
        return self._of(code.LOG, slots) + np.log(weights)

    def _log_by_kind(self, slots: Positions, made: Positions) -> LinearForm:
        """Of positive slots, through products and reciprocals, and each kind in its own way."""
        if np.ptp(made):
            order = np.argsort(made, axis=None, kind="stable")
            kinds = np.split(slots.ravel()[order], np.flatnonzero(np.diff(made.ravel()[order])) + 1)
            logs = [self.log(LinearForm.of_slots(self.tape, each)) for each in kinds]
            return LinearForm.joined(self.tape, logs).take(np.argsort(order).reshape(slots.shape))
        first, second, _ = np.moveaxis(self.tape.operands(slots), -1, 0)
        logs = [self.log(LinearForm.of_slots(self.tape, each)) for each in (first, second)]
        return logs[0] + logs[1] if made.flat[0] == code.PRODUCT else -logs[0]

    def _log_sum(self, value: LinearForm) -> LinearForm:
        """Of positive terms, from their logarithms."""
        rows, width = value.rows, value.lengths.max()
        logs = self.log(LinearForm.of_slots(self.tape, rows.indices, rows.data))
        padded = LinearForm.joined(self.tape, [logs, np.array([-np.inf])])
        at = rows.indptr[:-1] + np.arange(width)[:, None]
        layers = padded.take(np.where(at < rows.indptr[1:], at, rows.nnz))
        total = self.folded(functools.partial(self.call, code.LOG_ADD_EXP), layers)
        return total.take(positions_in(value.shape))

    def folded(self, combine: Callable[..., Value], value: LinearForm) -> LinearForm:
        """Its first axis reduced, by combining one half with the other until one entry is left."""
        while (count := value.shape[0]) > 1:
            at, half = positions_in(value.shape), count // 2
            parts = [combine(value.take(at[:half]), value.take(at[half : 2 * half]))]
            joined = LinearForm.joined(self.tape, [*parts, value.take(at[2 * half :])])
            value = joined.take(at[: count - half])
        return value.take(positions_in(value.shape[1:]))

    def log1p(self, value: LinearForm) -> LinearForm:
        """Likewise."""
        slots, weights = self._monomials(value)
        made = self.tape.origins(slots)[0]
        if value.size and any(((made == f) & (weights == w)).all() for f, w in _COMPLEMENTS):
            return self.log(value + 1.0)
        return self.call(code.LOG1P, value)

    def _one_plus(
        self, value: LinearForm, instruction: int, sign: float
    ) -> tuple[Array, LinearForm] | None:
        """c and x, if every entry is c·(1 + sign·f(x)) for this instruction f and a positive c."""
        if not (value.size and (value.lengths == 2).all()):
            return None
        rows = value.rows.sorted_indices()
        (ones, slots), (scales, weights) = rows.indices.reshape(-1, 2).T, rows.data.reshape(-1, 2).T
        made, operands = self.tape.origins(slots)
        is_each = (ones == ONE) & (made == instruction) & (scales > 0) & (weights == sign * scales)
        if not is_each.all():
            return None
        return scales.reshape(value.shape), LinearForm.of_slots(
            self.tape, operands.reshape(value.shape)
        )

    def _is_positive(self, value: LinearForm) -> bool:
        rows = value.rows
        is_each = (rows.data > 0) & self.tape.is_positive(rows.indices)
        return bool(value.lengths.all() and is_each.all())

    def _may_underflow(self, value: LinearForm) -> bool:
        """Whether a term is an exponential, or a multiple of one."""
        slots = value.rows.indices
        factors = self.tape.operands(slots[self.tape.origins(slots)[0] == code.PRODUCT])
        return bool((self.tape.origins(np.append(slots, factors))[0] == code.EXP).any())

    def select(self, condition: Value, chosen: Value, other: Value) -> Value:
        """A choice that the data make keeps both branches linear."""
        if isinstance(condition, LinearForm):
            return self.call(code.SELECT, chosen, other, condition)
        shape = np.broadcast_shapes(condition.shape, chosen.shape, other.shape)
        if condition.all() or not condition.any():
            return LinearForm.of(self.tape, chosen if condition.all() else other).broadcast(shape)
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


def _known(value: Value, dtype: str) -> Value:
    """As an array, if it is constant."""
    if not isinstance(value, LinearForm):
        return np.asarray(value).astype(dtype)
    if (value.rows.indices != ONE).any():
        return value
    return value.monomials()[1].reshape(value.shape).astype(dtype)
