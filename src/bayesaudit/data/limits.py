"""Sizes past which an input is refused, before memory is taken for it."""

from bayesaudit.data.arrays import Array
from bayesaudit.errors import InputError

MOST_COLUMNS = 20_000
MOST_LEVELS = 10_000
MOST_BASIS_FUNCTIONS = 10_000
MOST_DEGREE = 30
MOST_NESTING = 50
MOST_CATEGORIES_IN_A_TERM = 8
MOST_FORMULA_CHARACTERS = 1_000_000
MOST_RATIO = 1e150
"""Variances are squares, which a float holds only for numbers between this and its inverse."""
MOST_SIZE = 1e120
"""The largest value of a response or a predictor. It leaves room for sums of many squares."""


def is_within(values: Array, most: float = MOST_SIZE) -> bool:
    """Whether every value is a number smaller than this."""
    return bool(not values.size or (-most < values.min() and values.max() < most))


def check_limit(what: str, size: float, most: int, remedy: str) -> None:
    """Refuse a size above its limit."""
    if size > most:
        raise InputError(f"{what} is {size:,.0f}, above the limit of {most:,}. {remedy}")
