"""The scalar instructions of a tape, and the compiled loops that run one forwards and backwards.

One interpreter, compiled once ever, serves every model: so a new model compiles nothing.
"""

import math

import numpy as np

from bayesaudit.inference.collapse.sparse_qr import add_to, dot
from bayesaudit.numerics.arrays import Array, Matrix, Positions, Vector
from bayesaudit.numerics.compilation import compiled, inner

SUM, PRODUCT, EXP, LOG, LOG1P, EXPM1, RECIPROCAL, POWER, ABS, SIGN, SIGMOID, SOFTPLUS = range(12)
TANH, SIN, COS, ERF, ERFC, ERFCX, LOG_GAMMA, LOG_RISING, MAXIMUM, MINIMUM = range(12, 22)
GREATER, AT_LEAST, EQUAL, SELECT, LOG_ADD_EXP, ARCTAN = range(22, 28)

STEP_WIDTH = 5
"""A step is (instruction, slot written, three slots read). `SUM` reads a range of terms instead."""


@compiled
def _digamma(x: float) -> float:
    if not x > 0:
        return math.nan
    total = 0.0
    while x < 12:
        total -= 1 / x
        x += 1
    r = 1 / (x * x)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * (1 / 240 - r / 132))))
    return total + math.log(x) - 0.5 / x - series


@compiled
def _special(instruction: int, a: float, b: float) -> tuple[float, float, float]:
    if instruction == LOG_GAMMA:
        return math.lgamma(a), _digamma(a), 0.0
    if instruction == LOG_RISING:
        # ln Γ(a + b) − ln Γ(a) for a fixed b. Stirling's series keeps the digits when a is huge.
        if a < 1e4:
            return math.lgamma(a + b) - math.lgamma(a), _digamma(a + b) - _digamma(a), 0.0
        growth, gap = math.log1p(b / a), b / a / (a + b)
        return (a - 0.5) * growth + b * (math.log(a + b) - 1) - gap / 12, growth + gap / 2, 0.0
    scale = 2 / math.sqrt(math.pi)
    if instruction == ERF:
        return math.erf(a), scale * math.exp(-a * a), 0.0
    if instruction == ERFC:
        return math.erfc(a), -scale * math.exp(-a * a), 0.0
    if a < 25:
        value = math.exp(a * a) * math.erfc(a)
        return value, 2 * a * value - scale, 0.0
    r = 0.5 / (a * a)
    shortfall = r * (1 - 3 * r * (1 - 5 * r * (1 - 7 * r * (1 - 9 * r))))
    return scale / (2 * a) * (1 - shortfall), -scale * shortfall, 0.0


@compiled
def apply(instruction: int, a: float, b: float, condition: float) -> tuple[float, float, float]:
    """The value, and its partial derivatives in ``a`` and ``b``."""
    if instruction == EXP:
        value = math.exp(a)
        return value, value, 0.0
    if instruction == LOG:
        return math.log(a), 1 / a, 0.0
    if instruction == LOG1P:
        return math.log1p(a), 1 / (1 + a), 0.0
    if instruction == EXPM1:
        return math.expm1(a), math.exp(a), 0.0
    if instruction == RECIPROCAL:
        return 1 / a, -1 / (a * a), 0.0
    if instruction == POWER:
        value = a**b
        return value, b * a ** (b - 1), value * math.log(a) if a > 0 else 0.0
    if instruction == ABS:
        return abs(a), np.sign(a), 0.0
    if instruction == SIGN:
        return np.sign(a), 0.0, 0.0
    if instruction == SIGMOID:
        value = 1 / (1 + math.exp(-a))
        return value, value / (1 + math.exp(a)), 0.0
    if instruction == SOFTPLUS:
        return max(a, 0.0) + math.log1p(math.exp(-abs(a))), 1 / (1 + math.exp(-a)), 0.0
    if instruction == TANH:
        return math.tanh(a), 1 / math.cosh(a) ** 2, 0.0
    if instruction == SIN:
        return math.sin(a), math.cos(a), 0.0
    if instruction == COS:
        return math.cos(a), -math.sin(a), 0.0
    if instruction < MAXIMUM:
        return _special(instruction, a, b)
    if instruction == GREATER:
        return 1.0 * (a > b), 0.0, 0.0
    if instruction == AT_LEAST:
        return 1.0 * (a >= b), 0.0, 0.0
    if instruction == EQUAL:
        return 1.0 * (a == b), 0.0, 0.0
    if instruction == ARCTAN:
        return math.atan(a), 1 / (1 + a * a), 0.0
    if instruction == LOG_ADD_EXP:
        gap = a - b if a != b else 0.0
        value = (a if gap > 0 else b) + math.log1p(math.exp(-abs(gap)))
        return value, 1 / (1 + math.exp(-gap)), 1 / (1 + math.exp(gap))
    if instruction == SELECT:
        is_first = condition != 0
    else:
        is_first = a != a or (a >= b if instruction == MAXIMUM else a <= b)
    return (a, 1.0, 0.0) if is_first else (b, 0.0, 1.0)


@inner
def run_forward(
    steps: Positions, terms: Positions, weights: Vector, values: Vector, partials: Array
) -> None:
    """Fill in ``values``, whose inputs are set, and each step's two ``partials``."""
    for step in range(len(partials)):
        at = step * STEP_WIDTH
        instruction, first, second = steps[at], steps[at + 2], steps[at + 3]
        if instruction == SUM:
            value = dot(weights, terms, np.intp(first), np.intp(second), values)
        elif instruction == PRODUCT:
            value = values[first] * values[second]
            partials[step, 0], partials[step, 1] = values[second], values[first]
        else:
            value, partials[step, 0], partials[step, 1] = apply(
                instruction, values[first], values[second], values[steps[at + 4]]
            )
        values[steps[at + 1]] = value


@compiled
def slot_values(
    steps: Positions,
    terms: Positions,
    weights: Vector,
    size: int,
    inputs: Positions,
    points: Matrix,
    slots: Positions,
) -> Matrix:
    """Shape (points, slots), on a tape of this size. Inputs that the points leave out are 1."""
    found, values = np.empty((len(points), len(slots))), np.ones(size)
    partials = np.empty((len(steps) // STEP_WIDTH, 2))
    for i in range(len(points)):
        for at in range(len(inputs)):
            values[1 + inputs[at]] = points[i, at]
        run_forward(steps, terms, weights, values, partials)
        for at in range(len(slots)):
            found[i, at] = values[slots[at]]
    return found


@inner
def run_backward(
    steps: Positions, terms: Positions, weights: Vector, partials: Array, adjoints: Vector
) -> None:
    """Carry the derivatives in ``adjoints`` back to the inputs."""
    for step in range(len(partials) - 1, -1, -1):
        at = step * STEP_WIDTH
        adjoint, first, second = adjoints[steps[at + 1]], steps[at + 2], steps[at + 3]
        # A branch that was not taken may have no finite derivative.
        if adjoint == 0:
            continue
        if steps[at] == SUM:
            add_to(weights, terms, np.intp(first), np.intp(second), adjoints, adjoint)
        else:
            adjoints[first] += adjoint * partials[step, 0]
            adjoints[second] += adjoint * partials[step, 1]
