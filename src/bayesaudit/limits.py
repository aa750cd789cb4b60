"""Sizes past which an input is refused, before memory is taken for it."""

from bayesaudit.errors import InputError
from bayesaudit.numerics.arrays import Array

MAX_COLUMNS = 20_000
MAX_EXACT_COEFFICIENTS = 12_000
"""An exact regression holds three square matrices of this order, or more: 3.5 GB."""
MAX_DENSE_ORDER = 8_000
"""To diagonalise a matrix without structure it holds up to nine of this order: 4.6 GB."""
MAX_LEVELS = 10_000
MAX_GROUP_LEVELS = 1_000_000
MAX_KNOTS = 200
MAX_BASIS_FUNCTIONS = 10_000
MAX_DEGREE = 30
MAX_NESTING = 50
MAX_CATEGORIES_IN_A_TERM = 8
MAX_FORMULA_CHARACTERS = 1_000_000
MAX_RATIO = 1e150
"""Variances are squares, which a float holds only for numbers between this and its inverse."""
MAX_SIZE = 1e120
"""The largest value of a response or a predictor. It leaves room for sums of many squares."""


def is_within(values: Array, most: float = MAX_SIZE) -> bool:
    """Whether every value is a number smaller than this."""
    return bool(not values.size or (-most < values.min() and values.max() < most))


def check_limit(what: str, size: float, most: int, remedy: str) -> None:
    """Refuse a size above its limit."""
    if size > most:
        raise InputError(f"{what} is {size:,.0f}, above the limit of {most:,}. {remedy}")
