"""What the product raises and warns, and the checks of single arguments."""

import difflib
import math
import numbers
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType


class InputError(ValueError):
    """Bad data, formula, prior or option. The message names the cause and a remedy.

    It is a ``ValueError``.

    Examples
    --------
    >>> try:
    ...     ba.fit(ba.LinearRegression("body_mass ~ species"), ba.example("penguins"))
    ... except ba.InputError as error:
    ...     print(error)
    The data have no column 'body_mass'. Did you mean 'body_mass_g'?
    """


class InferenceWarning(UserWarning):
    """A result that should not be used without reading why it is doubtful.

    It also tells of rows that were left out. It is a ``UserWarning``, so the ``warnings`` module
    can silence it, or make it an error.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = ba.fit(ba.LinearRegression("body_mass_g ~ species"), ba.example("penguins"))
    >>> caught[0].category is ba.InferenceWarning
    True
    >>> print(caught[0].message)
    2 of 344 rows were left out for a missing value in 'body_mass_g'.
    """


def warn(message: str) -> None:
    """Raise an `InferenceWarning` that points at the user's line, not at ours."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("bayesaudit", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InferenceWarning, stacklevel=level)


@contextmanager
def within_memory() -> Iterator[None]:
    """Refuse work for which the system denies the memory. It also serves as a decorator."""
    try:
        yield
    except MemoryError as error:
        raise InputError(
            f"This needs more memory than the process may use. {str(error) or 'It ran out'}. Use "
            "fewer columns, categories or draws, or allow more memory."
        ) from None


def quoted(names: Iterable[object], most: int = 12) -> str:
    """List names for a message, cut short after ``most``."""
    shown = [f"'{name}'" for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def listed(names: Iterable[str]) -> str:
    """The names as they are listed in a sentence."""
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def first_line(error: Exception) -> str:
    """Of another library's error, to quote in a message. Its type, if it says nothing."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    by_lower_case = {str(option).lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    return f"Choose from {quoted(by_lower_case.values())}."


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of the named choices."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} is not known. {suggestion(value, choices)}")


def check_count(name: str, value: object, least: int = 1) -> None:
    """Refuse anything but a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    """Refuse anything but a finite number above zero."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 < float(value) < math.inf):  # type: ignore[arg-type]
        raise InputError(f"{name} must be a finite number above zero, not {value!r}.")


def check_fraction(name: str, value: object) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}.")
