"""Sizes past which an input is refused, before memory is taken for it."""

from bayesaudit.errors import InputError

MOST_COLUMNS = 20_000
MOST_LEVELS = 10_000
MOST_BASIS_FUNCTIONS = 10_000
MOST_DEGREE = 30
MOST_NESTING = 50
MOST_CATEGORIES_IN_A_TERM = 8
MOST_FORMULA_CHARACTERS = 1_000_000


def check_limit(what: str, size: float, most: int, remedy: str) -> None:
    """Refuse a size above its limit."""
    if size > most:
        raise InputError(f"{what} is {size:,.0f}, above the limit of {most:,}. {remedy}")
