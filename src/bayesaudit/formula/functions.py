"""Everything that a formula may call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesaudit.formula import bases, transforms

type Elementwise = Callable[..., Any]


@dataclass(frozen=True)
class Function:
    """A function of each row alone. One that can transform a response has the last two fields."""

    apply: Elementwise
    arity: int = 1
    derivatives: tuple[Elementwise, ...] = ()
    """Its derivative in each argument, given all the arguments."""
    inverses: tuple[Elementwise, ...] = ()
    """Each argument, given the result and then the other argument."""


def _logarithm(apply: Elementwise, base: float) -> Function:
    return Function(apply, 1, (lambda x: 1 / (x * np.log(base)),), (lambda r: base**r,))


def _exponential(apply: Elementwise, base: float) -> Function:
    rate = np.log(base)
    return Function(apply, 1, (lambda x: rate * apply(x),), (lambda r: np.log(r) / rate,))


def _root(result: Any, power: Any) -> Any:
    return np.sign(result) * np.abs(result) ** (1 / power)


def _one(*_: Any) -> float:
    return 1.0


FUNCTIONS: dict[str, Function] = {
    "log": Function(np.log, 1, (np.reciprocal,), (np.exp,)),
    "log2": _logarithm(np.log2, 2.0),
    "log10": _logarithm(np.log10, 10.0),
    "log1p": Function(np.log1p, 1, (lambda x: 1 / (1 + x),), (np.expm1,)),
    "exp": Function(np.exp, 1, (np.exp,), (np.log,)),
    "exp2": _exponential(np.exp2, 2.0),
    "exp10": _exponential(lambda x: 10.0**x, 10.0),
    "expm1": Function(np.expm1, 1, (np.exp,), (np.log1p,)),
    "sqrt": Function(np.sqrt, 1, (lambda x: 0.5 / np.sqrt(x),), (np.square,)),
    "cbrt": Function(np.cbrt, 1, (lambda x: 1 / (3 * np.cbrt(x) ** 2),), (lambda r: r**3,)),
    "square": Function(np.square, 1, (lambda x: 2 * x,), (np.sqrt,)),
    "logit": Function(
        lambda x: np.log(x) - np.log1p(-x),
        1,
        (lambda x: 1 / (x * (1 - x)),),
        (lambda r: 1 / (1 + np.exp(-r)),),
    ),
    "tanh": Function(np.tanh, 1, (lambda x: np.cosh(x) ** -2,), (np.arctanh,)),
    "arcsinh": Function(np.arcsinh, 1, (lambda x: 1 / np.hypot(1, x),), (np.sinh,)),
    "arcsin": Function(np.arcsin, 1, (lambda x: (1 - x**2) ** -0.5,), (np.sin,)),
    "arctan": Function(np.arctan, 1, (lambda x: 1 / (1 + x**2),), (np.tan,)),
    **{name: Function(getattr(np, name)) for name in ("sin", "cos", "tan", "abs", "sign")},
    **{name: Function(getattr(np, name)) for name in ("floor", "ceil", "round")},
    "minimum": Function(np.minimum, 2),
    "maximum": Function(np.maximum, 2),
    "clip": Function(np.clip, 3),
    "where": Function(np.where, 3),
    "power": Function(
        np.power,
        2,
        (lambda x, k: k * x ** (k - 1), lambda x, k: x**k * np.log(x)),
        (_root, lambda r, x: np.log(r) / np.log(x)),
    ),
}

OPERATORS: dict[str, Function] = {
    "Add": Function(np.add, 2, (_one, _one), (np.subtract, np.subtract)),
    "Sub": Function(np.subtract, 2, (_one, lambda *_: -1.0), (np.add, lambda r, x: x - r)),
    "Mult": Function(np.multiply, 2, (lambda _, b: b, lambda a, _: a), (np.divide, np.divide)),
    "Div": Function(
        np.divide,
        2,
        (lambda _, b: 1 / b, lambda a, b: -a / b**2),
        (np.multiply, lambda r, x: x / r),
    ),
    "Pow": FUNCTIONS["power"],
    "Mod": Function(np.mod, 2),
    "FloorDiv": Function(np.floor_divide, 2),
    "USub": Function(np.negative, 1, (lambda _: -1.0,), (np.negative,)),
    "UAdd": Function(np.positive, 1, (_one,), (np.positive,)),
    "Eq": Function(np.equal, 2),
    "NotEq": Function(np.not_equal, 2),
    "Lt": Function(np.less, 2),
    "LtE": Function(np.less_equal, 2),
    "Gt": Function(np.greater, 2),
    "GtE": Function(np.greater_equal, 2),
    "BitAnd": Function(np.logical_and, 2),
    "BitOr": Function(np.logical_or, 2),
    "Invert": Function(np.logical_not),
}
"""By the name of Python's syntax node. ``&``, ``|`` and ``~`` are logical, never bitwise."""

TRANSFORMS: dict[str, Callable[..., transforms.Transform]] = {
    "center": transforms.center,
    "scale": transforms.Scale,
    "poly": transforms.Polynomial,
    "bs": bases.Spline,
    "gaussian": bases.Bumps,
    "sigmoid": bases.Sigmoids,
    "tanh": bases.Tanhs,
    "fourier": bases.Fourier,
    "wavelet": bases.Wavelets,
}
