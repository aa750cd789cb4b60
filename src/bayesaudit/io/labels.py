"""A column as its distinct values, and whether those are categories or spoilt numbers."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayesaudit.errors import InputError
from bayesaudit.io.dates import kind_of_text, parsed_days
from bayesaudit.numerics.arrays import Mask, Positions, Vector

type Level = str | int | float | bool

MAX_CODES = 30
"""More distinct numbers than this are measurements, not codes."""
_PUNCTUATED_NUMBER = re.compile(r"[+-]?[\d.,]*\d[.,]\d+")
_STARTS_AS_NUMBER = re.compile(r"[\s$€£¥(<>~+\-−]*[.,]?\d")
_OPEN_CLASS = re.compile(r"\d+\+")
_CURRENCY = r"([A-Z]{0,2}[$€£¥₹₩₽₺₪¢]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|kr\.?|zł)"
_DIGITS = r"[+\-−]?\d[\d.,'\s]*"
_AMOUNT = re.compile(rf"[(\-−]?({_CURRENCY}\s?{_DIGITS}|{_DIGITS}({_CURRENCY}|%))\)?")
_WITH_UNIT = re.compile(rf"{_DIGITS}\s([^\d\s]+)")


class TextError(InputError):
    """A column that must hold numbers has words. Its arguments are the fault and the remedy."""

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclass(frozen=True, eq=False)
class Labels:
    """A column as positions in its possible values, with -1 where it is missing."""

    codes: Positions
    values: tuple[Level, ...]
    is_ordered: bool = False
    """Whether the user chose the order of the values, as in a pandas category."""

    @classmethod
    def of(cls, column: Any) -> Labels:
        if isinstance(column.dtype, pd.CategoricalDtype):
            values = tuple(map(_level, column.dtype.categories))
            return cls(column.array.codes.astype(np.intp), values, True)
        codes, distinct = pd.factorize(getattr(column, "array", column))
        return cls(codes, tuple(map(_level, distinct.tolist())))

    def counts(self) -> Positions:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    @cached_property
    def time_kind(self) -> str | None:
        """``"dates"`` or ``"durations"``, if that is what most of the values spell."""
        early = [str(value).strip() for value in self.values[:1000]]
        kinds = [kind for text in early if (kind := kind_of_text(text))]
        return kinds[0] if 2 * len(kinds) > len(early) else None

    def _days(self, name: str, row_name: Callable[[int], str], kind: str) -> Vector:
        parsed = parsed_days([str(value).strip() for value in self.values], kind)
        numbers = np.append(parsed, np.nan)[self.codes]
        for row in np.flatnonzero(np.isnan(numbers) & (self.codes >= 0))[:1]:
            raise InputError(
                f"Column '{name}' holds {kind}, but '{self.values[self.codes[row]]}' in "
                f"{row_name(row)} is ambiguous or not valid. Write dates year first, as "
                f"2020-01-31, or convert them with pandas. For categories, write C({name})."
            )
        return numbers

    def _parsed(self, *, trusts_points: bool) -> tuple[Vector, Mask]:
        """The number that each value spells, or NaN, and whether it has a decimal mark."""
        numbers = np.full(len(self.values), np.nan)
        for at, value in enumerate(self.values):
            # Python reads 1_0 as ten, and a point as the decimal mark.
            text = value if isinstance(value, str) else ""
            if "_" not in text and (trusts_points or "." not in text):
                with suppress(ValueError, OverflowError):
                    numbers[at] = float(value)
        marked = [_PUNCTUATED_NUMBER.fullmatch(str(value)) is not None for value in self.values]
        return numbers, np.array(marked, dtype=bool)

    def numbers(self, name: str, row_name: Callable[[int], str], *, trusts_points: bool) -> Vector:
        """The column as the numbers that it spells. A word is refused."""
        if self.time_kind:
            return self._days(name, row_name, self.time_kind)
        parsed, is_marked = self._parsed(trusts_points=trusts_points)
        numbers = np.append(parsed, np.nan)[self.codes]
        words = np.flatnonzero(np.isnan(numbers) & (self.codes >= 0))
        if not len(words):
            return numbers
        row = words[np.argmin(is_marked[self.codes[words]])]
        word = self.values[self.codes[row]]
        fault = f"Column '{name}' must hold numbers, but {row_name(row)} has the text '{word}'."
        if is_marked[self.codes[row]]:
            raise InputError(
                f"{fault} Say which mark is the decimal one, with ba.read(path, decimal=...) or "
                "--decimal."
            )
        remedy = f"Correct or empty such cells, or write C({name}) for a predictor of categories."
        if len(words) == np.count_nonzero(self.codes >= 0):
            remedy = "Name only numeric columns; a response of words needs LogisticRegression."
        raise TextError(fault, remedy)

    def are_categories(self, name: str, *, trusts_points: bool) -> bool:
        """Whether a predictor is categorical. Spoilt numbers are never taken for categories."""
        if self.time_kind:
            return False
        values, counts = self.values, self.counts()
        alike = sum(bool(_STARTS_AS_NUMBER.match(str(value))) for value in values)
        numbers, is_marked = self._parsed(trusts_points=trusts_points)
        is_number = ~np.isnan(numbers)
        # Counts that end in an open class, as 0, 1, 2 and 3+ do.
        is_open = np.array([bool(_OPEN_CLASS.fullmatch(str(value))) for value in values], bool)
        if is_open.sum() == 1 and len(values) <= MAX_CODES and (numbers[~is_open] % 1 == 0).all():
            return True
        if is_number.all():
            if not all(isinstance(value, str) for value in values):
                return False
            if len(values) <= MAX_CODES and not (numbers % 1).any() and not is_marked.any():
                return True
        else:
            is_number |= is_marked
            if 2 * counts[is_number].sum() > counts.sum() or is_number.sum() > MAX_CODES:
                return False
            # A few recurring values such as '18-24' are categories; many are measurements.
            is_few = 2 * alike <= len(values) or alike <= min(MAX_CODES, max(5, counts.sum() / 2))
            if is_few and not _are_amounts([str(value).strip() for value in values]):
                return True
        raise InputError(
            f"Column '{name}' holds text that looks like numbers, such as '{values[0]}'. Convert "
            f"it to plain numbers, with no currency or unit, or write C({name}) for its "
            f"{len(values)} categories."
        )


def _are_amounts(texts: list[str]) -> bool:
    """Whether they are mostly prices or percentages, or all numbers in one unit."""
    units = {found and found[1] for found in map(_WITH_UNIT.fullmatch, texts)}
    is_priced = 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in texts) > len(texts)
    return is_priced or (len(units) == 1 and None not in units)


def _level(value: Any) -> Level:
    """A plain value. 2.0 is 2, so that a missing value elsewhere does not rename a level."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)
