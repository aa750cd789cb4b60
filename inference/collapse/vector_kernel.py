"""A tape run a block at a time: one instruction over consecutive slots, on vector registers.

A pass is (kind, first slot written, count, a, b). Its operands are the slots from ``a`` and from
``b`` on, unless its kind says otherwise.
"""

import math

import numpy as np

from bayesaudit.inference.collapse import instructions as code
from bayesaudit.inference.collapse.instructions import STEP_WIDTH, run_backward, run_forward
from bayesaudit.numerics.arrays import Array, Positions, Vector
from bayesaudit.numerics.compilation import inner, vectorised
from bayesaudit.numerics.elementary import exp, log, log1p, log_gamma, softplus
from bayesaudit.numerics.native import kernel, part
from bayesaudit.numerics.vectors import copy, fill

STEPS, GATHER, SPREAD, CLEAR, ADD_RUN, ADD_ONE = range(-6, 0)
"""Scalar steps from the a-th on; the slots that the terms list from a on; copies of slot a; zeros;
and, with the weights from b on, the addition of the slots from a on, or of slot a alone."""
UNARY = (
    *(code.EXP, code.LOG, code.LOG1P, code.RECIPROCAL),
    *(code.SIGMOID, code.SOFTPLUS, code.LOG_GAMMA),
)
BINARY = (code.PRODUCT, code.POWER, code.LOG_ADD_EXP)
PASS_WIDTH = 5


@inner
def _unary(kind: int, x: Vector, out: Vector, by_x: Vector) -> None:
    if kind == code.EXP:
        for i in range(len(out)):
            out[i] = by_x[i] = exp(x[i])
    elif kind == code.RECIPROCAL:
        for i in range(len(out)):
            out[i] = inverse = 1 / x[i]
            by_x[i] = -inverse * inverse
    elif kind == code.SOFTPLUS:
        for i in range(len(out)):
            out[i], by_x[i] = softplus(x[i])
    elif kind == code.SIGMOID:
        for i in range(len(out)):
            small = exp(-abs(x[i]))
            large = 1 / (1 + small)
            out[i], by_x[i] = large if x[i] > 0 else small * large, small * large * large
    elif kind == code.LOG:
        for i in range(len(out)):
            out[i], by_x[i] = log(x[i]), 1 / x[i]
    elif kind == code.LOG1P:
        for i in range(len(out)):
            out[i], by_x[i] = log1p(x[i]), 1 / (1 + x[i])
    else:
        for i in range(len(out)):
            out[i], by_x[i] = log_gamma(x[i])


@inner
def _binary(kind: int, x: Vector, y: Vector, out: Vector, by_x: Vector, by_y: Vector) -> None:
    if kind == code.POWER:
        for i in range(len(out)):
            by_y[i] = log(x[i])
        for i in range(len(out)):
            out[i] = exp(y[i] * by_y[i])
        for i in range(len(out)):
            by_x[i], by_y[i] = out[i] * y[i] / x[i], out[i] * by_y[i]
    else:
        for i in range(len(out)):
            out[i], by_x[i] = softplus(-abs(x[i] - y[i]) if x[i] != y[i] else 0.0)
        for i in range(len(out)):
            is_first, share = x[i] > y[i], by_x[i]
            out[i] += x[i] if is_first else y[i]
            by_x[i], by_y[i] = 1 - share if is_first else share, share if is_first else 1 - share


@inner
def _redo_out_of_range(
    kind: int, x: Vector, y: Vector, out: Vector, by_x: Vector, by_y: Vector
) -> None:
    """Where an argument lies outside the range that the vectorised function is right in."""
    lowest, count = -1.0 if kind == code.LOG1P else 1e-300, 0
    for i in range(len(out)):
        count += (x[i] > lowest) & (x[i] < 1e300)
    for i in range(len(out) if count < len(out) else 0):
        if not lowest < x[i] < 1e300:
            out[i], by_x[i], by_y[i] = code.apply(kind, x[i], y[i], 0.0)


@inner
def _add_products(total: Vector, factors: Vector, x: Vector) -> None:
    """A factor of zero adds nothing: a branch that was not taken may have no finite value."""
    for i in range(len(total)):
        total[i] += factors[i] * x[i] if factors[i] != 0 else 0.0


@vectorised
def _sum_of_products(factors: Vector, x: Vector) -> float:
    total = 0.0
    for i in range(len(x)):
        product = factors[i] * x[i]
        total += product if factors[i] != 0 else 0.0
    return total


@vectorised
def _sum(x: Vector) -> float:
    total = 0.0
    for i in range(len(x)):
        total += x[i]
    return total


@inner
def _forward(program: tuple[Positions, Positions, Positions, Vector], work: Array) -> None:
    (passes, steps, terms, weights), (values, _, by_x, by_y, partials) = program, work
    for at in range(0, len(passes), PASS_WIDTH):
        kind, start, count = passes[at], passes[at + 1], passes[at + 2]
        a, b, out = passes[at + 3], passes[at + 4], values[start : start + count]
        x, y = values[a : a + count], values[b : b + count]
        if kind == STEPS:
            own = steps[a * STEP_WIDTH : (a + count) * STEP_WIDTH]
            run_forward(own, terms, weights, values, partials[a : a + count])
        elif kind == GATHER:
            sources = terms[a : a + count]
            for i in range(count):
                out[i] = values[sources[i]]
        elif kind in (SPREAD, CLEAR):
            fill(out, values[a] if kind == SPREAD else 0.0)
        elif kind == ADD_RUN:
            _add_products(out, weights[b : b + count], x)
        elif kind == ADD_ONE:
            value, factors = values[a], weights[b : b + count]
            for i in range(count):
                out[i] += factors[i] * value if factors[i] != 0 else 0.0
        elif kind == code.PRODUCT:
            for i in range(count):
                out[i] = x[i] * y[i]
        else:
            first, second = by_x[start : start + count], by_y[start : start + count]
            if kind in (code.POWER, code.LOG_ADD_EXP):
                _binary(kind, x, y, out, first, second)
            else:
                _unary(kind, x, out, first)
            if kind in (code.LOG, code.LOG1P, code.LOG_GAMMA, code.POWER):
                _redo_out_of_range(kind, x, y, out, first, second)


@inner
def _backward(program: tuple[Positions, Positions, Positions, Vector], work: Array) -> None:
    (passes, steps, terms, weights), (values, adjoints, by_x, by_y, partials) = program, work
    for at in range(len(passes) - PASS_WIDTH, -1, -PASS_WIDTH):
        kind, start, count = passes[at], passes[at + 1], passes[at + 2]
        a, b, own = passes[at + 3], passes[at + 4], adjoints[start : start + count]
        if kind == STEPS:
            some = steps[a * STEP_WIDTH : (a + count) * STEP_WIDTH]
            run_backward(some, terms, weights, partials[a : a + count], adjoints)
        elif kind == GATHER:
            sources = terms[a : a + count]
            for i in range(count):
                adjoints[sources[i]] += own[i]
        elif kind == SPREAD:
            adjoints[a] += _sum(own)
        elif kind == ADD_RUN:
            _add_products(adjoints[a : a + count], own, weights[b : b + count])
        elif kind == ADD_ONE:
            adjoints[a] += _sum_of_products(weights[b : b + count], own) if a else 0.0
        elif kind == code.PRODUCT:
            _add_products(adjoints[a : a + count], own, values[b : b + count])
            _add_products(adjoints[b : b + count], own, values[a : a + count])
        elif kind != CLEAR:
            _add_products(adjoints[a : a + count], own, by_x[start : start + count])
            if kind in (code.POWER, code.LOG_ADD_EXP):
                _add_products(adjoints[b : b + count], own, by_y[start : start + count])


@kernel
def vector_kernel(point: Vector, gradient: Vector, data: Vector) -> float:
    """``data`` is what `scheduled` gives. A longer ``gradient`` ends with the slots' own values."""
    size, n_steps, result = int(part(data, 0)[0]), int(part(data, 0)[1]), int(part(data, 0)[2])
    passes, steps = part(data, 1).view(np.int64), part(data, 2).view(np.uint32)
    program = passes, steps, part(data, 3).view(np.uint32), part(data, 4)
    space = np.empty(4 * size + 2 * n_steps)
    values, adjoints, partials = space[:size], space[size : 2 * size], space[4 * size :]
    by_x, by_y = space[2 * size : 3 * size], space[3 * size : 4 * size]
    work = values, adjoints, by_x, by_y, partials.reshape(n_steps, 2)
    values[0] = 1.0
    copy(values[1 : 1 + len(point)], point)
    _forward(program, work)
    fill(adjoints, 0.0)
    adjoints[result] = 1.0
    _backward(program, work)
    copy(gradient[: len(point)], adjoints[1:])
    for at in range(len(gradient) - len(point)):
        gradient[len(point) + at] = values[int(part(data, 5)[at])]
    return values[result] if math.isfinite(values[result]) else -math.inf
